//! Regroups the rows of a long file into frames. A frame is every AP's reading of one transmission.

use itertools::Itertools;

use super::long::is_same_location;
use super::{Scan, Survey, TimedReading};
use crate::site::{Location, average_per_ap};
use crate::wire::Millis;

/// The readings of one frame are less than this apart.
const FRAME_SPAN_MS: Millis = 200;

impl Survey {
    /// Returns one scan per frame, ordered by phone and time, with the time and location of its
    /// first row. A scan of a long file averages about a second of frames; these are not averaged.
    /// The result is empty for a wide file.
    pub fn split_into_frames(&self) -> Vec<Scan> {
        let rows = (self.scans.iter())
            .flat_map(|scan| scan.timed_readings.iter().map(move |row| (scan, row)))
            .sorted_by_key(|(scan, row)| (&scan.phone, row.ts));
        let mut frames: Vec<Scan> = Vec::new();
        for (scan, row) in rows {
            let row_scan = build_row_scan(scan, row);
            match frames.last_mut() {
                Some(frame) if is_same_frame(frame, &row_scan) => frame.readings.push(row.reading),
                _ => frames.push(Scan { readings: vec![row.reading], ..row_scan }),
            }
        }
        // Two BSSIDs of one AP can both report a frame.
        let sort_readings =
            |frame: Scan| Scan { readings: average_per_ap(frame.readings), ..frame };
        frames.into_iter().map(sort_readings).collect()
    }
}

/// Builds a scan with `row` as its only reading, and the phone and label of `scan`.
fn build_row_scan(scan: &Scan, row: &TimedReading) -> Scan {
    let [x, y] = row.coordinates;
    // A row with only a label has the location that the label of its scan was resolved to.
    let has_coordinates = scan.location.has_coordinates() && !x.is_nan();
    Scan {
        readings: vec![row.reading],
        location: if has_coordinates { Location { x, y, ..scan.location } } else { scan.location },
        label: scan.label.clone(),
        phone: scan.phone.clone(),
        ts: Some(row.ts),
        timed_readings: Vec::new(),
    }
}

/// A later reading from an AP that `frame` already has belongs to another transmission.
fn is_same_frame(frame: &Scan, row_scan: &Scan) -> bool {
    let delay_ms = row_scan.ts_or_zero() - frame.ts_or_zero();
    let is_repeated_ap =
        frame.readings.iter().any(|reading| reading.cmp_by_ap(&row_scan.readings[0]).is_eq());
    frame.phone == row_scan.phone
        && (delay_ms == 0 || (delay_ms < FRAME_SPAN_MS && !is_repeated_ap))
        && is_same_location(frame, row_scan)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::survey::CsvOptions;

    const START_MS: i64 = 1_700_000_000_000;

    #[test]
    fn frames_keep_their_own_readings_and_locations() {
        // Phone, time, AP, RSS and x. The frame at 990 ms spans the end of the first scan.
        let rows = [
            ("p", 0, "a", -40, 1.0),
            ("p", 3, "b", -50, 1.0),
            ("q", 5, "c", -90, 1.0),
            ("p", 100, "a", -60, 1.5),
            ("p", 400, "b", -70, 2.0),
            ("p", 990, "b", -41, 2.5),
            ("p", 1010, "a", -51, 2.5),
        ];
        let lines = rows.iter().map(|(phone, delay_ms, ap, dbm, x)| {
            format!("{},{phone},{ap},{dbm},{x},7,0", START_MS + delay_ms)
        });
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("walks.csv");
        std::fs::write(&path, format!("time_ms,phone,ap,dbm,x,y,floor\n{}", lines.format("\n")))
            .unwrap();
        let survey = Survey::load(&[path], &CsvOptions::default()).unwrap();
        assert_eq!(survey.scans.len(), 3);

        let frames = survey.split_into_frames().into_iter().map(|frame| {
            let rss = frame.readings.iter().map(|reading| reading.dbm).collect_vec();
            (frame.ts_or_zero() - START_MS, rss, frame.location.x)
        });
        let expected = [
            (0, vec![-40, -50], 1.0),
            (100, vec![-60], 1.5),
            (400, vec![-70], 2.0),
            (990, vec![-51, -41], 2.5),
            (5, vec![-90], 1.0),
        ];
        assert_eq!(frames.collect_vec(), expected);
    }
}
