//! `rssentry outages`: runs outage detection on a recorded time series of online-AP counts.

use std::io::{self, BufWriter};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use jiff::civil::Date;
use serde::Serialize;

use super::output::{write_file, write_json_lines};
use crate::ap_monitor::calendar::Calendar;
use crate::eval::outages::{DetectionMethod, read_samples, render_plot};
use crate::site::Site;
use crate::wire::Millis;

/// Detect outages in a time series of online-AP counts
#[derive(Args)]
#[command(after_help = "Example:\n  \
    rssentry outages online.csv --time-zone Europe/Paris --plot online.svg")]
pub struct OutagesArgs {
    /// CSV or CSV.gz file with the columns `time` and `online`
    file: PathBuf,
    /// Detection method
    #[arg(long, value_enum, default_value_t)]
    method: DetectionMethod,
    /// Site file, for its time zone and closed days
    #[arg(long, value_name = "FILE")]
    site: Option<PathBuf>,
    /// IANA time zone name [default: the site's, otherwise UTC]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Additional days on which the site is closed, such as 2025-12-25,2025-12-26
    #[arg(long, value_name = "DATES", value_delimiter = ',')]
    closed_days: Vec<Date>,
    /// Also plot the time series to this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Serialize)]
struct OutputRow {
    ts: Millis,
    online: u32,
    expected: f32,
    anomalous: bool,
}

impl OutagesArgs {
    pub fn run_command(self) -> Result<()> {
        let plot_extension = self.plot.as_ref().and_then(|file| file.extension());
        ensure!(
            plot_extension.is_none_or(|extension| extension.eq_ignore_ascii_case("svg")),
            "--plot writes SVG; use a file name that ends in .svg"
        );
        let mut site = Site::load(self.site.as_deref())?;
        site.time_zone = self.time_zone.or(site.time_zone);
        site.closed_days.extend(self.closed_days);
        let calendar = Calendar::from_site(&site)?;
        let samples = read_samples(&self.file, &calendar.time_zone)?;
        let results = self.method.detect_anomalies(&samples, &calendar)?;
        if let Some(file) = &self.plot {
            write_file(file, &render_plot(&samples, &results, &calendar.time_zone)?)?;
        }
        let rows = samples.iter().zip(results).map(|(sample, result)| OutputRow {
            ts: sample.ts,
            online: sample.count,
            expected: (result.expected_count * 10.0).round() / 10.0,
            anomalous: result.is_anomalous,
        });
        Ok(write_json_lines(rows, BufWriter::new(io::stdout().lock()))?)
    }
}
