//! `rssentry audit`: prints the audit log of a running service.

use std::io;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Method;

use super::output::{format_time, print_table, write_json_lines};
use super::service_client::ConnectionArgs;
use crate::deliver::{AuditAction, AuditEntry, AuditEntryList};

/// Print who acknowledged, silenced, unmasked, erased or edited what, oldest first
#[derive(Args)]
#[command(after_help = "Examples:\n  \
    rssentry audit --config rssentry.toml\n  \
    rssentry audit --action unmask --from 2026-05-01 --json")]
pub struct AuditArgs {
    /// Print only the entries of the token with this name
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Print only the entries with this action
    #[arg(long)]
    action: Option<AuditAction>,
    /// Start of the time range: Unix milliseconds, RFC 3339, or a date in the site's time zone
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// End of the time range, exclusive
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Print at most the newest N entries
    #[arg(long, value_name = "N", default_value_t = 200)]
    limit: u32,
    /// Print JSON Lines instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl AuditArgs {
    pub fn run_command(self) -> Result<()> {
        let client = self.connection.create_client()?;
        let parameters = [
            ("actor", self.actor),
            ("action", self.action.map(AuditAction::to_name)),
            ("from", self.from),
            ("to", self.to),
            ("limit", Some(self.limit.to_string())),
        ];
        let format_parameter = |(name, value): (&str, Option<String>)| {
            Some(format!("{name}={}", utf8_percent_encode(&value?, NON_ALPHANUMERIC)))
        };
        let query = parameters.into_iter().filter_map(format_parameter).join("&");
        let AuditEntryList { total, entries } =
            client.request_json(Method::GET, &format!("/v1/audit?{query}"), &[])?;
        if total > entries.len() {
            tracing::warn!("printing the newest {} of {total} entries; see --limit", entries.len());
        }

        let entries = entries.into_iter().rev();
        if self.json {
            return Ok(write_json_lines(entries, io::stdout().lock())?);
        }
        let rows = entries.map(|AuditEntry { ts, actor, role, action, target }| {
            [format_time(ts), actor, role.to_string(), action.to_name(), target]
        });
        Ok(print_table(["TIME", "ACTOR", "ROLE", "ACTION", "TARGET"], rows)?)
    }
}
