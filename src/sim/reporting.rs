//! Simulates how APs report a phone's frames: as whole tuples, frame by frame, or periodically.

use std::collections::BTreeMap;

use rand::RngExt;

use super::{SeededRng, build_reading_record, build_tuple_record};
use crate::site::{ApTable, Reading, Scan};
use crate::wire::{Millis, Record};

/// A periodic report states the time of its reading at this resolution.
const PERIODIC_TIMESTAMP_RESOLUTION_MS: Millis = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReportingMode {
    /// Each AP reports every frame, with a timestamp from its own clock.
    Frames,
    /// Each frame is one tuple.
    Tuples,
    /// Every `period_ms`, each AP reports the last frame that it received in that period. Its
    /// records have the field `period_ms` if `declares_period` is set.
    Periodic { period_ms: u32, declares_period: bool },
}

/// One record of a feed, without its strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    /// Records reach the engine in the order of this time.
    pub arrival_ms: Millis,
    /// The index of the reported frame among its phone's frames.
    pub frame_index: usize,
    /// The timestamp and content of a reading record. `None` for a tuple.
    pub reading: Option<(Millis, Reading)>,
}

impl Report {
    pub fn from_tuple(frame_index: usize, frame: &Scan) -> Self {
        Self { arrival_ms: frame.ts_or_zero(), frame_index, reading: None }
    }

    /// A reading that arrives at the time of its timestamp.
    pub fn from_reading(frame_index: usize, ts: Millis, reading: Reading) -> Self {
        Self { arrival_ms: ts, frame_index, reading: Some((ts, reading)) }
    }

    /// `frame` is the frame at `frame_index`.
    pub fn build_record<'a>(
        &self,
        frame: &'a Scan,
        aps: &'a ApTable,
        declared_period_ms: Option<u32>,
    ) -> Record<'a> {
        let Some((ts, reading)) = self.reading else { return build_tuple_record(frame, aps) };
        let mut record = build_reading_record(&frame.phone, ts, reading, aps);
        if let Record::Reading { period_ms, .. } = &mut record {
            *period_ms = declared_period_ms;
        }
        record
    }
}

impl ReportingMode {
    /// The period that the records state.
    pub fn get_declared_period_ms(self) -> Option<u32> {
        match self {
            Self::Periodic { period_ms, declares_period: true } => Some(period_ms),
            _ => None,
        }
    }

    /// The interval between an AP's reports, or 0 if it reports every frame.
    pub fn get_period_ms(self) -> Millis {
        match self {
            Self::Periodic { period_ms, .. } => period_ms.into(),
            Self::Frames | Self::Tuples => 0,
        }
    }
}

/// The APs of one site, each with a constant clock offset or reporting phase.
pub struct Reporter {
    mode: ReportingMode,
    /// Indexed by AP.
    offsets_ms: Vec<Millis>,
}

impl Reporter {
    /// In [`ReportingMode::Frames`], each AP's clock is ahead by 0 to `max_clock_offset_ms`.
    pub fn new(
        mode: ReportingMode,
        ap_count: usize,
        max_clock_offset_ms: u32,
        rng: &mut SeededRng,
    ) -> Self {
        let max_offset_ms = match mode {
            ReportingMode::Periodic { period_ms, .. } => period_ms - 1,
            ReportingMode::Frames | ReportingMode::Tuples => max_clock_offset_ms,
        };
        let offsets_ms = (0..ap_count).map(|_| rng.random_range(0..=max_offset_ms).into());
        Self { mode, offsets_ms: offsets_ms.collect() }
    }

    /// `frames` yields the frames of one phone ID in time order, each with its index.
    pub fn schedule_reports<'a>(
        &self,
        frames: impl Iterator<Item = (usize, &'a Scan)>,
    ) -> Vec<Report> {
        if self.mode == ReportingMode::Tuples {
            return frames.map(|(index, frame)| Report::from_tuple(index, frame)).collect();
        }
        let readings = frames.flat_map(|(index, frame)| {
            frame.readings.iter().map(move |&reading| {
                (index, frame.ts_or_zero(), reading, self.offsets_ms[usize::from(reading.ap)])
            })
        });
        if self.mode == ReportingMode::Frames {
            let report_immediately = |(index, ts, reading, offset_ms): (_, Millis, _, Millis)| {
                Report::from_reading(index, ts + offset_ms, reading)
            };
            return readings.map(report_immediately).collect();
        }
        // A reading replaces the earlier one that the same AP would have sent in the same report.
        let mut reports = BTreeMap::new();
        for (frame_index, ts, reading, phase_ms) in readings {
            let arrival_ms = ts + (phase_ms - ts).rem_euclid(self.mode.get_period_ms());
            let rounded_ts = ts - ts.rem_euclid(PERIODIC_TIMESTAMP_RESOLUTION_MS);
            let report = Report { arrival_ms, frame_index, reading: Some((rounded_ts, reading)) };
            reports.insert((arrival_ms, reading.ap), report);
        }
        reports.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::sim::create_rng;

    const FRAME_INTERVAL_MS: Millis = 700;

    /// Schedules 100 frames, each received by 3 APs, and groups the reports by AP.
    fn schedule_by_ap(mode: ReportingMode) -> Vec<Vec<(Report, Millis)>> {
        let build_frame = |index| Scan {
            ts: Some(index * FRAME_INTERVAL_MS),
            readings: (0..3).map(|ap| Reading { ap, dbm: -50 }).collect(),
            ..Scan::default()
        };
        let frames = (0..100).map(build_frame).collect_vec();
        let reporter = Reporter::new(mode, 3, 300, &mut create_rng(1, "offsets"));
        let reports = reporter.schedule_reports(frames.iter().enumerate());
        let by_ap = reports.into_iter().map(|report| {
            let (ts, reading) = report.reading.unwrap();
            (reading.ap, (report, ts))
        });
        by_ap.into_group_map().into_values().collect()
    }

    #[test]
    fn each_ap_reports_every_frame_with_a_constant_clock_offset() {
        let offsets_ms = schedule_by_ap(ReportingMode::Frames).into_iter().map(|reports| {
            assert_eq!(reports.len(), 100);
            let offsets_ms = (reports.iter())
                .map(|(report, ts)| ts - report.frame_index as Millis * FRAME_INTERVAL_MS);
            offsets_ms.dedup().exactly_one().unwrap()
        });
        let offsets_ms = offsets_ms.unique().collect_vec();
        assert_eq!(offsets_ms.len(), 3);
        assert!(offsets_ms.iter().all(|offset_ms| (0..=300).contains(offset_ms)));
    }

    #[test]
    fn periodic_report_has_the_last_frame_before_it() {
        let mode = ReportingMode::Periodic { period_ms: 10_000, declares_period: true };
        for reports in schedule_by_ap(mode) {
            assert!((7..=8).contains(&reports.len()));
            for ((report, ts), (next_report, _)) in reports.into_iter().tuple_windows() {
                assert_eq!(next_report.arrival_ms - report.arrival_ms, 10_000);
                assert_eq!(report.frame_index as Millis, report.arrival_ms / FRAME_INTERVAL_MS);
                assert_eq!(ts, report.frame_index as Millis * FRAME_INTERVAL_MS / 1000 * 1000);
            }
        }
    }
}
