//! `rssentry completions`: prints a shell completion script.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Cli;

/// Print a shell completion script
#[derive(Args)]
#[command(after_help = "Example:\n  source <(rssentry completions bash)")]
pub struct CompletionsArgs {
    shell: Shell,
}

impl CompletionsArgs {
    pub fn run_command(self) -> Result<()> {
        // Buffer the script, because `generate` panics on a broken pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "rssentry", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
