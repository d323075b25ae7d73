//! `rssentry pseudonym`: converts between MAC addresses and pseudonyms.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::Args;

use super::args::ConfigArgs;
use crate::runtime::{Pseudonymizer, Secret};

/// Print the pseudonym that the service uses for a MAC address
#[derive(Args)]
#[command(after_help = "Example:\n  rssentry pseudonym a4:c3:f0:85:ac:02")]
pub struct PseudonymArgs {
    /// MAC address in any notation, or an ID that contains one, such as wifi-<MAC>
    #[arg(value_name = "MAC", required = true)]
    ids: Vec<String>,
    /// Convert pseudonyms back to MAC addresses
    #[arg(long)]
    reverse: bool,
    #[command(flatten)]
    config: ConfigArgs,
}

impl PseudonymArgs {
    pub fn run_command(self) -> Result<()> {
        let key = Secret::read(&self.config.load_config()?.key_file()?)
            .context("cannot load the service's pseudonym key; pass its --config or --data-dir")?;
        let pseudonymizer = Pseudonymizer::new(&key);
        for id in &self.ids {
            let converted_id = if self.reverse {
                pseudonymizer
                    .unmask_text(id)
                    .with_context(|| format!("{id} is not a pseudonym under this key"))?
            } else {
                pseudonymizer.pseudonymize_text(id).with_context(|| {
                    format!("{id} contains no MAC address, so the service uses it unchanged")
                })?
            };
            writeln!(io::stdout(), "{converted_id}")?;
        }
        Ok(())
    }
}
