//! `rssentry alert test`: sends a test alert to the configured sinks.

use std::thread;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use itertools::Itertools;

use super::args::ConfigArgs;
use super::output::print_check_results;
use crate::deliver::sinks::send_test_messages;
use crate::runtime::get_wall_time;

const EXAMPLE: &str = "Example:\n  rssentry alert test --config rssentry.toml";

/// Test alert delivery to the sinks
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct AlertArgs {
    #[command(subcommand)]
    command: AlertCommand,
}

#[derive(Subcommand)]
enum AlertCommand {
    Test(TestArgs),
}

/// Open and close a test alert on every sink. This does not need a running service
#[derive(Args)]
#[command(after_help = EXAMPLE)]
struct TestArgs {
    /// Send only to the sinks with these names
    #[arg(value_name = "SINK")]
    sink_names: Vec<String>,
    #[command(flatten)]
    config: ConfigArgs,
}

impl AlertArgs {
    pub fn run_command(self) -> Result<()> {
        let AlertCommand::Test(TestArgs { sink_names, config }) = self.command;
        let sinks_config = config.load_config()?.sinks;
        sinks_config.validate()?;
        let mut sinks = sinks_config.0;
        ensure!(
            !sinks.is_empty(),
            "there are no sinks; add a [sinks.NAME] table to the file that --config names"
        );
        for name in &sink_names {
            ensure!(
                sinks.contains_key(name),
                "no sink is named {name:?}; the config has {}",
                sinks.keys().join(", ")
            );
        }
        sinks.retain(|name, _| sink_names.is_empty() || sink_names.contains(name));

        let now_ms = get_wall_time().0;
        let results = thread::scope(|scope| {
            let threads = sinks
                .values()
                .map(|sink| scope.spawn(move || send_test_messages(sink, now_ms)))
                .collect_vec();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a sink test thread does not panic"))
                .collect_vec()
        });
        print_check_results("sinks", sinks.keys().map(String::as_str).zip(results))
    }
}
