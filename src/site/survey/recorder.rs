//! Appends the scans of one survey station to a long-format survey file.
//!
//! A scan is written only when it is complete. A partial scan would teach the model that the
//! missing APs cannot detect a phone at this location.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::mem;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::site::{TUPLE_SPAN_MS, escape_formula};
use crate::wire::{Millis, Record};

const HEADER: &str = "label,building,floor,x,y,phone,time,ap,dbm,period_ms";
const MAX_HEADER_BYTES: u64 = 1024;

/// Where the surveyor stands. It has a label, coordinates or both.
#[derive(Clone, Debug)]
pub struct SurveyStation {
    pub label: Option<String>,
    pub building: String,
    pub floor: i16,
    pub coordinates_m: Option<[f64; 2]>,
}

pub struct SurveyRecorder {
    file: File,
    station: SurveyStation,
    arrival_ms: Millis,
    /// Each AP's distinct pairs of timestamp and dBm. The timestamp alone is not unique, because
    /// Mist gives one timestamp to all packets of a message.
    pub readings_by_ap: BTreeMap<String, BTreeSet<(Millis, i8)>>,
    /// The rows of incomplete scans, by timestamp.
    pending_rows: BTreeMap<Millis, PendingRows>,
    /// The end time of each written scan, by its start time.
    written_scans: BTreeMap<Millis, Millis>,
    /// The number of records that were measured, at least in part, before `arrival_ms`.
    pub early_record_count: usize,
}

/// The rows that share one timestamp.
#[derive(Default)]
struct PendingRows {
    csv: Vec<u8>,
    /// The span of a scan that starts with these rows.
    span_ms: Millis,
}

impl SurveyRecorder {
    /// `arrival_ms` is when the surveyor arrived, by the clock of the records' timestamps.
    pub fn open(path: &Path, station: SurveyStation, arrival_ms: Millis) -> Result<Self> {
        Ok(Self {
            file: open_for_append(path)?,
            station,
            arrival_ms,
            readings_by_ap: BTreeMap::new(),
            pending_rows: BTreeMap::new(),
            written_scans: BTreeMap::new(),
            early_record_count: 0,
        })
    }

    /// Returns whether `record` contained a new reading for this station.
    pub fn add_record(&mut self, record: &Record<'_>) -> Result<bool> {
        let (phone, readings, period_ms) = match record {
            Record::Tuple { phone, rss, .. } => (phone, rss.clone(), None),
            Record::Reading { phone, ap, dbm, period_ms, .. } => {
                (phone, vec![(ap.clone(), *dbm)], *period_ms)
            }
            Record::Heartbeat { .. } => return Ok(false),
        };
        let ts = record.ts();
        // A slow feed's reading may aggregate the whole period before its timestamp.
        let aggregation_ms = Millis::from(period_ms.unwrap_or_default());
        if ts - aggregation_ms < self.arrival_ms {
            self.early_record_count += 1;
            return Ok(false);
        }

        let SurveyStation { label, building, floor, coordinates_m } = &self.station;
        let [x, y] = coordinates_m.map_or([None; 2], |coordinates| coordinates.map(Some));
        let mut writer = csv::Writer::from_writer(Vec::new());
        for (ap, dbm) in readings {
            // Controllers repeat a reading until they have a newer one.
            if self.readings_by_ap.entry(ap.0.to_string()).or_default().insert((ts, dbm)) {
                writer.serialize((
                    label.as_deref().map(escape_formula),
                    escape_formula(building),
                    floor,
                    x,
                    y,
                    escape_formula(&phone.0),
                    Timestamp::from_millisecond(ts)?,
                    escape_formula(&ap.0),
                    dbm,
                    period_ms,
                ))?;
            }
        }
        let csv = writer.into_inner()?;
        if csv.is_empty() {
            return Ok(false);
        }
        self.add_rows(ts, aggregation_ms.max(TUPLE_SPAN_MS), csv)?;
        Ok(true)
    }

    /// Writes the pending scans of a feed without a reporting period. Call it after one second
    /// without records, by which time every AP of such a feed has reported.
    pub fn flush_idle_scans(&mut self) -> Result<()> {
        self.write_complete_scans(|_, span_ms| span_ms == TUPLE_SPAN_MS)
    }

    /// Returns the number of written scans.
    pub fn scan_count(&self) -> usize {
        self.written_scans.len()
    }

    /// Returns the time between the starts of the first and the last written scan.
    pub fn span_ms(&self) -> Millis {
        let first_and_last =
            self.written_scans.first_key_value().zip(self.written_scans.last_key_value());
        first_and_last.map_or(0, |((first_ms, _), (last_ms, _))| last_ms - first_ms)
    }

    pub fn sync_file(&self) -> Result<()> {
        Ok(self.file.sync_all()?)
    }

    fn add_rows(&mut self, ts: Millis, span_ms: Millis, csv: Vec<u8>) -> Result<()> {
        let previous_scan = self.written_scans.range(..ts + span_ms).next_back();
        if previous_scan.is_some_and(|(_, &end_ms)| ts < end_ms) {
            // These rows are late, and belong to a scan that is already written.
            self.file.write_all(&csv)?;
        } else {
            let rows = self.pending_rows.entry(ts).or_default();
            rows.csv.extend(csv);
            rows.span_ms = span_ms;
        }
        self.write_complete_scans(|start_ms, span_ms| start_ms + span_ms <= ts)
    }

    /// Groups the pending rows into scans as `train` does, and writes each scan in one call.
    /// `is_complete` receives a scan's start time and span.
    fn write_complete_scans(&mut self, is_complete: impl Fn(Millis, Millis) -> bool) -> Result<()> {
        while let Some((&start_ms, &PendingRows { span_ms, .. })) =
            self.pending_rows.first_key_value()
            && is_complete(start_ms, span_ms)
        {
            let end_ms = start_ms + span_ms;
            let later_rows = self.pending_rows.split_off(&end_ms);
            let scan_rows = mem::replace(&mut self.pending_rows, later_rows).into_values();
            self.file.write_all(&scan_rows.flat_map(|rows| rows.csv).collect::<Vec<u8>>())?;
            self.written_scans.insert(start_ms, end_ms);
        }
        Ok(())
    }
}

/// Opens or creates the file, and ensures that it starts with [`HEADER`] and ends with a newline.
fn open_for_append(path: &Path) -> Result<File> {
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    let Some(last_byte_offset) = file.metadata()?.len().checked_sub(1) else {
        file.write_all(format!("{HEADER}\n").as_bytes())?;
        return Ok(file);
    };
    let mut header = Vec::new();
    BufReader::new((&file).take(MAX_HEADER_BYTES)).read_until(b'\n', &mut header)?;
    ensure!(
        String::from_utf8_lossy(&header).trim_start_matches('\u{feff}').trim() == HEADER,
        "the file's header is not {HEADER:?}; choose a new file with --out, \
         and pass both to `train`"
    );
    let mut last_byte = [0];
    file.read_exact_at(&mut last_byte, last_byte_offset)?;
    if last_byte != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(file)
}
