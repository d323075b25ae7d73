//! Streams one phone's records from the service into a survey file, and shows the progress.

use std::cmp::Reverse;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use jiff::fmt::rfc2822::DateTimeParser;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::BodyReader;
use ureq::http::{Method, StatusCode, header};

use crate::cli::service_client::ServiceClient;
use crate::site::ApTable;
use crate::site::survey::{SurveyRecorder, SurveyStation};
use crate::train::MIN_SCANS_PER_LOCATION;
use crate::wire::limits::MAX_RECORD_BYTES;
use crate::wire::{Millis, Record};

const DEFAULT_SCAN_COUNT: usize = 30;
/// Once the scans span this long, `MIN_SCANS_PER_LOCATION` is enough. This bounds a slow feed.
const SLOW_FEED_SPAN_MS: Millis = 120_000;
/// The service sends a blank line for each idle second. A warning is logged after this many
/// without a new record.
const IDLE_WARNING_SECONDS: usize = 90;

pub struct Recording<'a> {
    /// The phone's records, as JSON Lines.
    stream: BufReader<BodyReader<'static>>,
    recorder: SurveyRecorder,
    survey_file: &'a Path,
    inventory: ApTable,
}

impl<'a> Recording<'a> {
    /// Subscribes to the records of `phone`, and opens `survey_file` for appending.
    pub fn start(
        client: &ServiceClient,
        phone: &str,
        station: SurveyStation,
        survey_file: &'a Path,
        inventory: ApTable,
    ) -> Result<Self> {
        let path = format!("/v1/phones/{}/readings", utf8_percent_encode(phone, NON_ALPHANUMERIC));
        let (head, mut body) = client.send_request(Method::GET, &path, &[])?.into_parts();
        ensure!(
            head.status != StatusCode::NOT_FOUND,
            "the service does not ingest readings; start it with --role ingest"
        );
        if !head.status.is_success() {
            return Err(client.build_status_error(head.status, &body.read_to_string()?));
        }
        // Use the service's clock, because the local one may be wrong. Round up, because the header
        // has a resolution of one second.
        let date = head.headers.get(header::DATE).context("the response has no Date header")?;
        let arrival_ms = DateTimeParser::new().parse_timestamp(date)?.as_millisecond() + 1000;
        let recorder = SurveyRecorder::open(survey_file, station, arrival_ms)
            .with_context(|| format_append_error(survey_file))?;
        Ok(Self { stream: BufReader::new(body.into_reader()), recorder, survey_file, inventory })
    }

    /// Records until there are `target_count` scans, or the default number. Returns the scan count.
    pub fn record_scans(&mut self, target_count: Option<usize>) -> Result<usize> {
        let style = ProgressStyle::with_template("{elapsed} {pos} scans, RSS: {wide_msg}")?;
        let progress = ProgressBar::no_length().with_style(style).with_message("none yet");
        let mut line = Vec::new();
        let mut idle_seconds = 0;
        while self.recorder.scan_count() < target_count.unwrap_or(self.get_default_scan_count()) {
            self.read_line(&mut line)?;
            progress.tick();
            let describe_error = || format_append_error(self.survey_file);
            if line.trim_ascii().is_empty() {
                self.recorder.flush_idle_scans().with_context(describe_error)?;
                idle_seconds += 1;
                if idle_seconds == IDLE_WARNING_SECONDS {
                    progress.suspend(|| tracing::warn!("{}", self.diagnose_idle_feed()));
                }
            } else {
                let record = Record::parse(&line)?;
                let is_new = self.recorder.add_record(&record).with_context(describe_error)?;
                if is_new {
                    idle_seconds = 0;
                }
            }
            let latest_rss = self.list_latest_rss().into_iter();
            progress.set_message(latest_rss.map(|(name, dbm)| format!("{name} {dbm}")).join(", "));
            progress.set_position(self.recorder.scan_count() as u64);
        }
        self.recorder.sync_file()?;
        progress.finish_and_clear();
        Ok(self.recorder.scan_count())
    }

    /// Lists each AP's inventory name and latest RSS in dBm, strongest first.
    pub fn list_latest_rss(&self) -> Vec<(String, i8)> {
        let latest_rss = self.recorder.readings_by_ap.iter().filter_map(|(feed_name, readings)| {
            let inventory_name =
                self.inventory.find_index(feed_name).map(|ap| self.inventory.get_name(ap));
            // A name from the feed must not inject terminal escape sequences.
            let name = inventory_name.unwrap_or(feed_name).replace(char::is_control, " ");
            let &(_, dbm) = readings.last()?;
            Some((name, dbm))
        });
        latest_rss
            .sorted_by_key(|&(_, dbm)| Reverse(dbm))
            .unique_by(|(name, _)| name.clone())
            .collect()
    }

    fn get_default_scan_count(&self) -> usize {
        let is_slow_feed = self.recorder.span_ms() >= SLOW_FEED_SPAN_MS;
        if is_slow_feed { MIN_SCANS_PER_LOCATION } else { DEFAULT_SCAN_COUNT }
    }

    /// Replaces `line` with the next line of the stream.
    fn read_line(&mut self, line: &mut Vec<u8>) -> Result<()> {
        line.clear();
        let result = self.stream.by_ref().take(MAX_RECORD_BYTES as u64 + 1).read_until(b'\n', line);
        ensure!(
            result.is_ok() && line.ends_with(b"\n"),
            "lost the connection to the service after {} scans, which are saved in {}",
            self.recorder.scan_count(),
            self.survey_file.display()
        );
        Ok(())
    }

    fn diagnose_idle_feed(&self) -> &'static str {
        if !self.recorder.readings_by_ap.is_empty() {
            "the phone has stopped transmitting; wake it and generate traffic, such as video"
        } else if self.recorder.early_record_count > 0 {
            "all readings so far are older than the start of this recording. A slow feed needs \
             a few minutes; after that, check the APs' clocks"
        } else {
            "no readings for this phone. Check that the feed is running. A phone uses a different \
             private MAC address on each network: take it from this network's Wi-Fi settings"
        }
    }
}

fn format_append_error(survey_file: &Path) -> String {
    format!("cannot append to {}", survey_file.display())
}
