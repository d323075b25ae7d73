//! `rssentry run`: starts the service.

use anyhow::Result;
use clap::Args;

use super::args::ServiceArgs;
use crate::config::Role;
use crate::console::format_sign_in_link;
use crate::deliver::SIGN_IN_CODE_LIFETIME_MS;
use crate::role::RoleContext;
use crate::runtime::get_wall_time;
use crate::service;
use crate::wire::MINUTE_MS;

/// Run the service: ingest readings, locate phones and deliver events
#[derive(Args)]
#[command(after_help = "Examples:\n  \
    rssentry run --model model\n  \
    rssentry run --model model --brokers 127.0.0.1:9092")]
pub struct RunArgs {
    #[command(flatten)]
    service: ServiceArgs,
}

impl RunArgs {
    pub fn run_command(self) -> Result<()> {
        service::run(self.service.into_config()?, |context| {
            log_sign_in_link(context);
            Ok(())
        })
    }
}

fn log_sign_in_link(context: &RoleContext) {
    let expires_ms = get_wall_time().0 + SIGN_IN_CODE_LIFETIME_MS;
    if context.config.has_role(Role::Deliver)
        && let Some(code) = context.authorizer.create_admin_sign_in_code(expires_ms)
    {
        tracing::info!(
            "sign in to the console with this link, which works once within {} minutes: {}",
            SIGN_IN_CODE_LIFETIME_MS / MINUTE_MS,
            format_sign_in_link(&context.format_local_url(), &code)
        );
    }
}
