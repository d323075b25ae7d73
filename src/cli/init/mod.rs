//! `rssentry init`: creates a site directory with a config, a site file and secrets.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;

use crate::config::Config;
use crate::http::create_token_files;
use crate::ingest;
use crate::runtime::Secret;

const CONFIG_FILE: &str = "rssentry.toml";
const SITE_FILE: &str = "site.toml";
/// Each file's name and initial contents.
const TEMPLATES: [(&str, &str); 2] =
    [(CONFIG_FILE, include_str!("rssentry.toml")), (SITE_FILE, include_str!("site.toml"))];

/// Create a config file, a site file and new secrets
#[derive(Args)]
#[command(after_help = "Example:\n  rssentry init museum")]
pub struct InitArgs {
    /// Output directory. Existing files are not overwritten
    #[arg(default_value = ".", value_name = "DIR")]
    directory: PathBuf,
}

impl InitArgs {
    pub fn run_command(self) -> Result<()> {
        let directory = &self.directory;
        fs::create_dir_all(directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
        let mut stdout = io::stdout();
        for (file_name, contents) in TEMPLATES {
            let path = directory.join(file_name);
            let is_created = create_file_if_absent(&path, contents)
                .with_context(|| format!("cannot write {}", path.display()))?;
            writeln!(stdout, "{} {}", if is_created { "Wrote" } else { "Kept " }, path.display())?;
        }

        let config = Config::read(Some(&directory.join(CONFIG_FILE)))?;
        Secret::read_or_create(&config.key_file()?)?;
        create_token_files(&config)?;
        let iter_secret_files = ingest::secrets::create_default_secrets(&config)?;
        writeln!(stdout, "\nConfigure your Wi-Fi controller with the secret for its feed:")?;
        for path in iter_secret_files {
            writeln!(stdout, "  {}", path.display())?;
        }
        writeln!(stdout, "\nThen run these commands in {}:", directory.display())?;
        writeln!(stdout, "  rssentry run --config {CONFIG_FILE} --role ingest")?;
        writeln!(
            stdout,
            "  rssentry survey LABEL --phone MAC --config {CONFIG_FILE}   # at each location"
        )?;
        Ok(writeln!(stdout, "  rssentry train survey.csv --site {SITE_FILE} --out model")?)
    }
}

/// Returns whether the file was created.
fn create_file_if_absent(path: &Path, contents: &str) -> io::Result<bool> {
    match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        file => file?.write_all(contents.as_bytes()).map(|()| true),
    }
}
