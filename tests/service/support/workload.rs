//! Simulated input records, and the model that locates them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rssentry::sim::{self, EXHIBITS, START_MS};
use rssentry::wire::{Millis, Record};

use super::{EXHIBITION, create_command, run_expecting_success};

const SCAN_INTERVAL_MS: Millis = 5000;

/// Returns the directory of the simulated exhibition's model. The first call trains it.
pub fn get_model_directory() -> &'static Path {
    static MODEL_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let demo_directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("service-demo");
        run_expecting_success(create_command().arg("demo").arg("--out").arg(&demo_directory));
        demo_directory.join("model")
    });
    &MODEL_DIRECTORY
}

/// One serialized input record, with its Kafka key (`phone`) and event time.
#[derive(Clone)]
pub struct InputLine {
    pub phone: String,
    pub ts: Millis,
    pub json: String,
}

impl InputLine {
    pub fn from_record(record: &Record<'_>) -> Self {
        let phone = record.phone().unwrap_or_default().into();
        Self { phone, ts: record.ts(), json: serde_json::to_string(record).unwrap() }
    }

    pub fn from_json(phone: &str, json: impl Into<String>) -> Self {
        Self { phone: phone.into(), ts: START_MS, json: json.into() }
    }

    pub fn to_json_lines(lines: &[Self]) -> String {
        lines.iter().flat_map(|line| [&line.json, "\n"]).collect()
    }
}

/// Phones that each move from one exhibit to the next and report every 5 s. Every third phone is
/// spoofed from 22.5 s on. Even-numbered phones send tuples, and odd-numbered ones single readings.
pub struct Workload {
    pub phone_count: usize,
    pub duration_s: Millis,
    pub format_phone_id: fn(usize) -> String,
}

impl Default for Workload {
    fn default() -> Self {
        Self { phone_count: 24, duration_s: 90, format_phone_id: |index| format!("p{index}") }
    }
}

impl Workload {
    /// Returns the records in time order, followed by those of [`build_flush_lines`].
    pub fn generate_lines(&self) -> Vec<InputLine> {
        let mut lines = self.generate_unflushed_lines();
        lines.extend(build_flush_lines(&lines));
        lines
    }

    /// After these records, tuples and alerts are still open.
    pub fn generate_unflushed_lines(&self) -> Vec<InputLine> {
        let rng = &mut sim::create_rng(1, "crowd");
        let mut lines = Vec::new();
        for index in 0..self.phone_count {
            let phone = (self.format_phone_id)(index);
            let start_ms =
                START_MS + index as Millis * SCAN_INTERVAL_MS / self.phone_count as Millis;
            let end_ms = start_ms + self.duration_s * 1000;
            let [origin, destination, attacker_location] =
                [0, 1, 6].map(|offset| EXHIBITS[(index / 6 % 2 * 4 + offset) % 8].1);
            let path = [(start_ms, origin), (end_ms, destination)];
            let mut scans = EXHIBITION.simulate_walk(&phone, &path, SCAN_INTERVAL_MS, rng);
            if index % 3 == 0 {
                let path = [(start_ms + 22_500, attacker_location), (end_ms, attacker_location)];
                scans.extend(EXHIBITION.simulate_walk(&phone, &path, SCAN_INTERVAL_MS, rng));
            }
            for scan in &scans {
                if index % 2 == 0 {
                    let record = sim::build_tuple_record(scan, &EXHIBITION.aps);
                    lines.push(InputLine::from_record(&record));
                    continue;
                }
                for (&reading, delay_ms) in scan.readings.iter().zip((0..).step_by(10)) {
                    let ts = scan.ts_or_zero() + delay_ms;
                    let record = sim::build_reading_record(&phone, ts, reading, &EXHIBITION.aps);
                    lines.push(InputLine::from_record(&record));
                }
            }
        }
        lines.sort_by_key(|line| line.ts);
        lines
    }
}

/// Builds two empty tuples for each phone, one hour after the last of `lines`. These advance event
/// time to close everything that `replay` closes at end of file, so no test waits for an alert's
/// timeout. The second confirms the jump in time.
pub fn build_flush_lines(lines: &[InputLine]) -> Vec<InputLine> {
    let ts = lines.iter().map(|line| line.ts).max().unwrap() + 3_600_000;
    let phones: BTreeSet<&str> = lines.iter().map(|line| &*line.phone).collect();
    itertools::iproduct!([ts, ts + 1000], &phones)
        .map(|(ts, &phone)| {
            InputLine::from_record(&Record::Tuple {
                phone: phone.into(),
                ts,
                rss: Vec::new(),
                band: None,
            })
        })
        .collect()
}

/// Builds enough heartbeats at `ts` to advance one engine's event time to it, which ends every phone
/// that has timed out by then.
pub fn build_time_advance(ts: Millis) -> Vec<InputLine> {
    vec![InputLine::from_record(&Record::Heartbeat { ap: "AP01".into(), ts }); 512]
}
