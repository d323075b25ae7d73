//! Zone events on the real walks of ble-tracks, with its office divided into four zones.
//! `--nocapture` prints the metrics.

use std::fs::{self, File};
use std::path::Path;

use flate2::read::GzDecoder;
use itertools::{Itertools, iproduct};
use rssentry::wire::Millis;
use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

use crate::data::find_data_set;
use crate::support::run_rssentry;

const ROOM_SIZE_M: [f64; 2] = [20.66, 17.64];
/// The delay of an entry that no visit matches.
const MISSED_DELAY_MS: Millis = Millis::MAX;

/// A grid of equal zones, given as the zone count along x and along y.
#[derive(Clone, Copy, Debug)]
struct ZoneGrid([usize; 2]);

impl ZoneGrid {
    /// Returns the name of the zone that contains the true location of `packet`.
    fn find_zone(self, packet: &Packet) -> String {
        let find_index = |axis: usize, coordinate_m: f64| {
            let zone_count = self.0[axis];
            ((coordinate_m / ROOM_SIZE_M[axis] * zone_count as f64) as usize).min(zone_count - 1)
        };
        format!("{}-{}", find_index(0, packet.x), find_index(1, packet.y))
    }

    /// The outer zones extend beyond the walls, because some position estimates do.
    fn format_site_file(self) -> String {
        let get_boundary_m = |axis: usize, index: usize| match index {
            0 => -99.0,
            _ if index == self.0[axis] => 99.0,
            _ => ROOM_SIZE_M[axis] * index as f64 / self.0[axis] as f64,
        };
        let format_zone = |(i, j)| {
            let vertices = [(i, j), (i + 1, j), (i + 1, j + 1), (i, j + 1)]
                .map(|(i, j)| [get_boundary_m(0, i), get_boundary_m(1, j)]);
            format!("[[zone]]\nname = '{i}-{j}'\npolygon = {vertices:?}\n")
        };
        iproduct!(0..self.0[0], 0..self.0[1]).map(format_zone).collect()
    }
}

/// A row of `tracks.csv.gz`.
#[derive(Deserialize)]
struct Packet {
    track: String,
    time_s: f64,
    sensor: String,
    rssi: i32,
    x: f64,
    y: f64,
}

impl Packet {
    fn to_timestamp(&self) -> Millis {
        (self.time_s * 1000.0).round() as Millis
    }
}

struct EntryMetrics {
    /// The median delay from a true entry to its event.
    median_delay_ms: Millis,
    events_per_true_entry: f64,
    missed_count: usize,
}

fn open_gzipped_csv(path: &Path) -> csv::Reader<GzDecoder<File>> {
    csv::Reader::from_reader(GzDecoder::new(File::open(path).unwrap()))
}

/// Returns a directory with `packets` as readings, and a model trained on the first survey set.
fn prepare_replay_directory(data_directory: &Path, packets: &[Packet]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let mut reader = open_gzipped_csv(&data_directory.join("survey.csv.gz"));
    let mut writer = csv::Writer::from_path(directory.path().join("survey.csv")).unwrap();
    writer.write_record(reader.headers().unwrap()).unwrap();
    for row in reader.records().map(Result::unwrap).filter(|row| &row[0] == "1") {
        writer.write_record(&row).unwrap();
    }
    writer.flush().unwrap();

    let to_record = |packet: &Packet| {
        let ts = packet.to_timestamp();
        json!({"phone": packet.track, "ts": ts, "ap": packet.sensor, "dbm": packet.rssi})
    };
    let records = packets.iter().map(to_record).join("\n");
    fs::write(directory.path().join("readings.jsonl"), records).unwrap();
    assert!(run_rssentry(directory.path(), "train survey.csv --out model").succeeded);
    directory
}

fn measure_entries(grid: ZoneGrid, directory: &Path, packets: &[Packet]) -> EntryMetrics {
    fs::write(directory.join("site.toml"), grid.format_site_file()).unwrap();
    let events = run_rssentry(directory, "replay readings.jsonl --model model --site site.toml")
        .parse_json_lines();
    let visits = events.iter().filter(|event| event["change"] == "exit").collect_vec();

    let mut delays_ms = Vec::new();
    for (track, track_packets) in packets.iter().into_group_map_by(|packet| &packet.track) {
        let true_entries = track_packets
            .into_iter()
            .dedup_by(|a, b| grid.find_zone(a) == grid.find_zone(b))
            .collect_vec();
        for (index, entry) in true_entries.iter().enumerate() {
            let entry_ms = entry.to_timestamp();
            let exit_ms =
                true_entries.get(index + 1).map_or(Millis::MAX, |next| next.to_timestamp());
            // A reported visit matches if it overlaps the true visit.
            let delay_ms = visits
                .iter()
                .filter(|visit| visit["phone"] == **track && visit["zone"] == grid.find_zone(entry))
                .map(|visit| ["since", "ts"].map(|field| visit[field].as_i64().unwrap()))
                .find(|&[since_ms, until_ms]| since_ms < exit_ms && until_ms > entry_ms)
                .map_or(MISSED_DELAY_MS, |[since_ms, _]| (since_ms - entry_ms).max(0));
            delays_ms.push(delay_ms);
        }
    }
    delays_ms.sort_unstable();
    let true_count = delays_ms.len();
    let reported_count = visits.len();
    let median_delay_ms = delays_ms[true_count / 2];
    let missed_count = delays_ms.iter().filter(|&&delay_ms| delay_ms == MISSED_DELAY_MS).count();
    println!(
        "{grid:?}: {reported_count} entries for {true_count} true ones, {missed_count} missed, \
         median delay {median_delay_ms} ms"
    );
    let events_per_true_entry = reported_count as f64 / true_count as f64;
    EntryMetrics { median_delay_ms, events_per_true_entry, missed_count }
}

#[test]
#[ignore = "needs the data set ble-tracks"]
fn entry_delay_excess_entries_and_misses_are_within_bounds() {
    let data_directory = find_data_set("ble-tracks");
    let mut packets: Vec<Packet> = open_gzipped_csv(&data_directory.join("tracks.csv.gz"))
        .deserialize()
        .try_collect()
        .unwrap();
    packets.sort_by_key(Packet::to_timestamp);
    let directory = prepare_replay_directory(&data_directory, &packets);
    // These are regression bounds. Five of the nine walks follow a boundary of the 2 x 2 grid.
    for (zone_counts, max_events_per_true_entry, max_missed_count) in
        [([4, 1], 1.25, 4), ([1, 4], 1.1, 9), ([2, 2], 1.55, 5)]
    {
        let metrics = measure_entries(ZoneGrid(zone_counts), directory.path(), &packets);
        assert!(metrics.median_delay_ms <= 3000);
        assert!(metrics.events_per_true_entry <= max_events_per_true_entry);
        assert!(metrics.missed_count <= max_missed_count);
    }
}
