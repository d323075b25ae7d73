//! `rssentry token`: manages the API tokens of a running service.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, Subcommand};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Method;

use super::output::{format_time, print_table};
use super::service_client::{ConnectionArgs, ServiceClient};
use crate::console::format_sign_in_link;
use crate::deliver::{IssuedToken, NewTokenRequest, SignInCode, TokenList};
use crate::http::{TokenInfo, TokenRole};

const CREATE_EXAMPLE: &str =
    "Example:\n  rssentry token create night-shift --role analyst > night-shift.token";

/// Create, list and revoke the API tokens of a running service, and sign in to its console
#[derive(Args)]
#[command(after_help = CREATE_EXAMPLE)]
pub struct TokenArgs {
    #[command(subcommand)]
    command: TokenCommand,
}

#[derive(Subcommand)]
enum TokenCommand {
    /// Create a token and print it. It cannot be retrieved again
    #[command(after_help = CREATE_EXAMPLE)]
    Create {
        /// The person or program that uses the token. The audit log shows this name
        name: String,
        /// What the token permits
        #[arg(long)]
        role: TokenRole,
        #[command(flatten)]
        connection: ConnectionArgs,
    },
    /// List the names and roles of the valid tokens
    #[command(after_help = "Example:\n  rssentry token list --config rssentry.toml")]
    List(ConnectionArgs),
    /// Revoke a token on every instance, and end its sessions and streams
    #[command(after_help = "Example:\n  rssentry token revoke night-shift")]
    Revoke {
        /// A name from `rssentry token list`
        name: String,
        #[command(flatten)]
        connection: ConnectionArgs,
    },
    /// Print a link that signs in to the console once, as the token that this command uses
    #[command(after_help = "Example:\n  rssentry token link --url https://wifi.example.org")]
    Link(ConnectionArgs),
}

impl TokenArgs {
    pub fn run_command(self) -> Result<()> {
        match self.command {
            TokenCommand::Create { name, role, connection } => {
                create_token(&connection.create_client()?, &NewTokenRequest { name, role })
            }
            TokenCommand::List(connection) => list_tokens(&connection.create_client()?),
            TokenCommand::Revoke { name, connection } => {
                revoke_token(&connection.create_client()?, &name)
            }
            TokenCommand::Link(connection) => print_sign_in_link(&connection.create_client()?),
        }
    }
}

fn create_token(client: &ServiceClient, request: &NewTokenRequest) -> Result<()> {
    let IssuedToken { token } =
        client.request_json(Method::POST, "/v1/tokens", &serde_json::to_vec(request)?)?;
    Ok(writeln!(io::stdout(), "{token}")?)
}

fn list_tokens(client: &ServiceClient) -> Result<()> {
    let TokenList { tokens } = client.request_json(Method::GET, "/v1/tokens", &[])?;
    let rows = tokens.into_iter().map(|TokenInfo { name, role, created_ms }| {
        [name, role.to_string(), created_ms.map_or("-".into(), format_time)]
    });
    Ok(print_table(["NAME", "ROLE", "CREATED"], rows)?)
}

fn revoke_token(client: &ServiceClient, name: &str) -> Result<()> {
    let path = format!("/v1/tokens/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
    client.send_checked_request(Method::DELETE, &path, &[])?;
    Ok(writeln!(io::stdout(), "Revoked {name}")?)
}

fn print_sign_in_link(client: &ServiceClient) -> Result<()> {
    let SignInCode { code } = client.request_json(Method::POST, "/v1/sign-in-codes", &[])?;
    Ok(writeln!(io::stdout(), "{}", format_sign_in_link(client.base_url(), &code))?)
}
