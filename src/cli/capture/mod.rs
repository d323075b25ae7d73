//! `rssentry capture`: converts radiotap captures to records, and prints or uploads them.

mod input;
mod upload;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use itertools::Itertools;

use self::input::MergedCaptures;
use super::service_client::ConnectionArgs;
use crate::wire::Mac;
use crate::wire::limits::MAX_NAME_BYTES;

/// Convert radiotap packet captures to readings
#[derive(Args)]
#[command(after_help = "Examples:\n  \
    rssentry capture hall.pcap stairs.pcapng > readings.jsonl\n  \
    tcpdump -U -i wlan0mon -w - | rssentry capture - --ap hall --send")]
pub struct CaptureArgs {
    /// One pcap or pcapng file per sniffer, optionally gzipped. Use - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// AP name of the sniffer. Pass it once for all files, or once per file [default: the file
    /// name without its extensions, or the host name for standard input]
    #[arg(long = "ap", value_name = "NAME")]
    aps: Vec<String>,
    /// Send the readings to the running service instead of printing them. Implied by --url
    #[arg(long)]
    send: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl CaptureArgs {
    pub fn run_command(self) -> Result<()> {
        let ap_names = self.resolve_ap_names()?;
        let should_upload = self.send || self.connection.url.is_some();
        let client = should_upload.then(|| self.connection.create_client()).transpose()?;
        if let Some(client) = &client {
            upload::check_connection(client)?;
        }
        let mut captures = MergedCaptures::open(self.files, ap_names)?;
        while let Some(batch) = captures.receive_batch() {
            match &client {
                Some(client) => upload::upload_with_retry(client, &batch.json_lines)?,
                None => io::stdout().write_all(&batch.json_lines)?,
            }
        }
        let errors = captures.into_errors();
        ensure!(errors.is_empty(), "{:#}", errors.iter().format("; "));
        Ok(())
    }

    /// Returns one AP name per file. A name that is a MAC address is put in canonical notation.
    fn resolve_ap_names(&self) -> Result<Vec<String>> {
        let names = match &self.aps[..] {
            [] => self.files.iter().map(|file| derive_ap_name(file)).collect::<Result<_>>()?,
            [name] => vec![name.clone(); self.files.len()],
            names => names.into(),
        };
        ensure!(names.len() == self.files.len(), "pass --ap once, or once for each file");
        ensure!(
            !self.aps.is_empty() || names.iter().all_unique(),
            "two files have the same name; name their sniffers with --ap"
        );
        ensure!(
            names.iter().all(|name| (1..=MAX_NAME_BYTES).contains(&name.len())),
            "--ap must be 1 to {MAX_NAME_BYTES} bytes long"
        );
        let canonicalize_name =
            |name: String| Mac::parse(&name).map_or(name, |mac| mac.to_string());
        Ok(names.into_iter().map(canonicalize_name).collect())
    }
}

fn derive_ap_name(file: &Path) -> Result<String> {
    if file == "-" {
        return Ok(hostname::get()?.display().to_string());
    }
    let file_name = file.file_name().unwrap_or_default().to_string_lossy();
    let uncompressed_name = Path::new(file_name.trim_end_matches(".gz"));
    Ok(uncompressed_name.file_stem().unwrap_or_default().display().to_string())
}
