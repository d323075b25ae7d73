//! A synthetic hall of any size, with APs on a square grid. No constant was tuned on it.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use itertools::{Itertools, iproduct};
use rand::RngExt;
use rssentry::sim::{self, START_MS, SeededRng};

const AP_SPACING_M: f64 = 12.0;
/// Only APs within this many rows and columns of a phone can receive it.
const RANGE_CELLS: i64 = 2;
/// The distance that a phone moves between two tuples.
const STEP_M: f64 = 4.0;

pub struct Grid {
    pub ap_count: i64,
}

/// The parameters of a generated record stream.
#[derive(Clone, Copy)]
pub struct StreamLoad {
    pub phone_count: usize,
    pub tuple_count: usize,
    pub attacked_percent: usize,
    /// Whether to write one record per reading, instead of one per tuple.
    pub is_per_ap: bool,
}

impl Grid {
    fn count_columns(&self) -> i64 {
        (self.ap_count as f64).sqrt().ceil() as i64
    }

    fn sample_location(&self, rng: &mut SeededRng) -> [f64; 2] {
        [self.count_columns(), self.ap_count / self.count_columns()]
            .map(|cell_count| rng.random_range(0.0..cell_count as f64 * AP_SPACING_M))
    }

    /// Returns the index and RSS in dBm of each AP that receives a phone at `[x, y]`.
    fn simulate_scan(&self, [x, y]: [f64; 2], rng: &mut SeededRng) -> Vec<(i64, i64)> {
        let column_count = self.count_columns();
        let list_cells_in_range = |coordinate_m: f64| {
            let cell = (coordinate_m / AP_SPACING_M) as i64;
            cell - RANGE_CELLS..=cell + RANGE_CELLS
        };
        let simulate_reading = |(row, column): (i64, i64)| {
            let ap = row * column_count + column;
            let [dx, dy] = [(column, x), (row, y)]
                .map(|(cell, coordinate_m)| (cell as f64 + 0.5) * AP_SPACING_M - coordinate_m);
            let dbm = -36.0 - 34.0 * (dx.hypot(dy) + 1.0).log10() + rng.random_range(-4.0..4.0);
            let exists = (0..column_count).contains(&column) && (0..self.ap_count).contains(&ap);
            (exists && dbm > -87.0).then_some((ap, dbm as i64))
        };
        iproduct!(list_cells_in_range(y), list_cells_in_range(x))
            .filter_map(simulate_reading)
            .collect()
    }

    /// Writes a survey in the long format, with one stationary phone per location.
    pub fn write_survey(&self, scan_count: usize, scans_per_location: usize, path: &Path) {
        let mut writer = BufWriter::new(File::create(path).unwrap());
        let rng = &mut sim::create_rng(scan_count as u64, "grid");
        writeln!(writer, "phone,ts,x,y,ap,dbm").unwrap();
        for phone_index in 0..scan_count / scans_per_location {
            let [x, y] = self.sample_location(rng);
            for scan_index in 0..scans_per_location {
                let ts = START_MS + 5000 * (phone_index * scans_per_location + scan_index) as i64;
                for (ap, dbm) in self.simulate_scan([x, y], rng) {
                    writeln!(writer, "p{phone_index},{ts},{x:.1},{y:.1},AP{ap},{dbm}").unwrap();
                }
            }
        }
    }

    /// Writes JSON Lines in which each phone walks between random waypoints and reports every 5 s.
    /// From its third tuple on, half of an attacked phone's tuples come from random locations.
    pub fn write_stream(&self, load: StreamLoad, path: &Path) {
        let mut writer = BufWriter::new(File::create(path).unwrap());
        let rng = &mut sim::create_rng(1, "stream");
        let mut walks = (0..load.phone_count)
            .map(|_| [(); 2].map(|()| self.sample_location(rng)))
            .collect_vec();
        for tuple_index in 0..load.tuple_count {
            let round = tuple_index / load.phone_count;
            let phone_index = tuple_index % load.phone_count;
            let [current, waypoint] = &mut walks[phone_index];
            let remaining_m = (waypoint[0] - current[0]).hypot(waypoint[1] - current[1]);
            if remaining_m < STEP_M {
                *waypoint = self.sample_location(rng);
            } else {
                *current = [0, 1].map(|axis| {
                    current[axis] + (waypoint[axis] - current[axis]) * STEP_M / remaining_m
                });
            }
            let is_attacked = phone_index * 100 < load.attacked_percent * load.phone_count;
            let is_fake = round >= 2 && is_attacked && rng.random();
            let location = if is_fake { self.sample_location(rng) } else { *current };
            let ts = START_MS + (tuple_index * 5000 / load.phone_count) as i64;
            let prefix = format!(r#"{{"phone":"p{phone_index}","ts":{ts}"#);
            let readings = self.simulate_scan(location, rng).into_iter();
            if load.is_per_ap {
                for (ap, dbm) in readings {
                    writeln!(writer, r#"{prefix},"ap":"AP{ap}","dbm":{dbm}}}"#).unwrap();
                }
            } else {
                let rss = readings
                    .format_with(",", |(ap, dbm), write| write(&format_args!(r#""AP{ap}":{dbm}"#)));
                writeln!(writer, r#"{prefix},"rss":{{{rss}}}}}"#).unwrap();
            }
        }
    }
}
