//! The command line: argument parsing and output. Results go to stdout, and logs to stderr.

mod alert;
mod args;
mod audit;
mod capture;
mod check;
mod completions;
mod demo;
mod evaluate;
mod init;
mod outages;
mod output;
mod pseudonym;
mod replay;
mod run;
mod schema;
mod service_client;
mod survey;
mod token;
mod train;
mod truncate;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use self::truncate::{TruncatingLogWriter, truncate_message};

/// Indoor positioning from Wi-Fi signal strength, resistant to MAC and AP spoofing
#[derive(Parser)]
#[command(version, after_help = "Example:\n  rssentry demo")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::DemoArgs),
    Init(init::InitArgs),
    Survey(survey::SurveyArgs),
    Train(train::TrainArgs),
    Evaluate(evaluate::EvaluateArgs),
    Replay(replay::ReplayArgs),
    Run(run::RunArgs),
    Check(check::CheckArgs),
    Capture(capture::CaptureArgs),
    Outages(outages::OutagesArgs),
    Pseudonym(pseudonym::PseudonymArgs),
    Alert(alert::AlertArgs),
    Token(token::TokenArgs),
    Audit(audit::AuditArgs),
    Schema(schema::SchemaArgs),
    Completions(completions::CompletionsArgs),
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    init_logging();
    match run_command(command) {
        // A broken pipe is not a failure: a reader such as `head` exits early.
        Err(error) if !is_broken_pipe(&error) => {
            eprintln!("{}", truncate_message(&format!("error: {error:#}")));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn init_logging() {
    let filter =
        EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| TruncatingLogWriter)
        .with_target(false)
        // Reporting a failed write to stderr would panic, as when the log is on a full disk.
        .log_internal_errors(false)
        .init();
}

fn run_command(command: Command) -> Result<()> {
    match command {
        Command::Demo(args) => args.run_command(),
        Command::Init(args) => args.run_command(),
        Command::Survey(args) => args.run_command(),
        Command::Train(args) => args.run_command(),
        Command::Evaluate(args) => args.run_command(),
        Command::Replay(args) => args.run_command(),
        Command::Run(args) => args.run_command(),
        Command::Check(args) => args.run_command(),
        Command::Capture(args) => args.run_command(),
        Command::Outages(args) => args.run_command(),
        Command::Pseudonym(args) => args.run_command(),
        Command::Alert(args) => args.run_command(),
        Command::Token(args) => args.run_command(),
        Command::Audit(args) => args.run_command(),
        Command::Schema(args) => args.run_command(),
        Command::Completions(args) => args.run_command(),
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    /// Extracts each `rssentry` invocation from a command's help, without shell syntax.
    fn extract_examples(command: &clap::Command) -> Vec<String> {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        help.lines()
            .filter_map(|line| line[line.find("rssentry ")?..].split(['>', ')', '#', '|']).next())
            .map(Into::into)
            .collect()
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        let mut pending_commands = vec![(Cli::command(), "rssentry".to_owned())];
        while let Some((command, full_name)) = pending_commands.pop() {
            let examples = extract_examples(&command);
            assert!(
                examples.iter().any(|example| example.starts_with(&full_name)),
                "`{full_name}` has no example"
            );
            for example in examples {
                if let Err(error) = Cli::try_parse_from(example.split_whitespace()) {
                    panic!("cannot parse `{example}`: {error}");
                }
            }
            pending_commands.extend(command.get_subcommands().map(|subcommand| {
                (subcommand.clone(), format!("{full_name} {}", subcommand.get_name()))
            }));
        }
    }
}
