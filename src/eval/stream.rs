//! Builds the input stream of one scenario from labelled scans.

use compact_str::format_compact;
use itertools::Itertools;
use rand::RngExt;

use super::Scenario;
use super::recordings::{build_attacked_phones, build_clean_phones};
use super::walks::{Walks, make_timestamps_unique};
use crate::sim::{self, MacAttack, Report, Reporter, ReportingMode, START_MS, SeededRng};
use crate::site::{ApIndex, ApTable, BuildingNames, Scan, Survey};
use crate::wire::{Millis, Record};

/// On the feed `frames`, an AP's clock is ahead by at most this, unless the caller sets a limit.
pub const DEFAULT_MAX_CLOCK_OFFSET_MS: u32 = 40;
/// The number of genuine scans in a walk before its first fake.
pub const SCANS_BEFORE_ATTACK: usize = 2;
/// `min_attacker_distance_m` on a large site. On a smaller one it is a quarter of the diameter.
const LARGE_SITE_ATTACKER_DISTANCE_M: f32 = 40.0;
/// Each victim is compared with every scan that an attacker may send, so their number is bounded.
const MAX_SOURCE_SCANS: usize = 20_000;
/// Above `MAX_SOURCE_SCANS`, walks are subsampled in segments of this many scans.
const SOURCE_SEGMENT_SCANS: usize = 100;
/// The interval between independent scans, each of which has its own phone ID.
const INDEPENDENT_SCAN_INTERVAL_MS: Millis = 10_000;
/// Jitter delays a scan by less than this.
const MAX_JITTER_MS: Millis = 1000;
const MAX_JITTER_DB: i8 = 2;

/// A scan in a stream, with the ground truth of its attack.
#[derive(Clone)]
pub struct SentScan {
    pub scan: Scan,
    pub is_fake: bool,
    pub injected_aps: Vec<ApIndex>,
}

impl SentScan {
    pub(super) fn from_genuine(scan: Scan) -> Self {
        Self { scan, is_fake: false, injected_aps: Vec::new() }
    }

    pub(super) fn from_fake(scan: Scan) -> Self {
        Self { is_fake: true, ..Self::from_genuine(scan) }
    }
}

/// The records of one scenario, and their ground truth.
#[derive(Clone)]
pub struct ScenarioStream {
    pub aps: ApTable,
    pub buildings: BuildingNames,
    pub scenario: Scenario,
    /// The scans of each phone ID, in time order.
    pub phones: Vec<Vec<SentScan>>,
    /// Like `phones`, for IDs that several people shared. Only their alerts are scored.
    pub shared_ids: Vec<Vec<SentScan>>,
    /// Fakes are taken from beyond this distance from the victim's walk.
    pub min_attacker_distance_m: f32,
    pub(super) max_clock_offset_ms: u32,
    seed: u64,
    sends_fakes: bool,
    /// Each record with the index of its phone in [`Self::iter_phones`], in order of arrival.
    reports: Vec<(usize, Report)>,
}

impl ScenarioStream {
    pub fn new(survey: &Survey, scenario: Scenario, seed: u64) -> Self {
        let rng = &mut sim::create_rng(seed, &scenario.to_string());
        let scans = &survey.scans;
        let min_attacker_distance_m = compute_min_attacker_distance_m(scans);
        let mut shared_ids = Vec::new();
        let phones = match scenario {
            Scenario::Scans => assign_unique_phones(scans),
            Scenario::Ap(attack, strength) => {
                let mut phones = assign_unique_phones(scans);
                let readings = scans.iter().flat_map(|scan| &scan.readings);
                let surveyed_aps = readings.map(|reading| reading.ap).unique().collect_vec();
                for sent in phones.iter_mut().flatten() {
                    sent.injected_aps =
                        attack.apply_to_scan(strength, &mut sent.scan, scans, &surveyed_aps, rng);
                }
                phones
            }
            Scenario::Tracks => {
                let walks = Walks::from_scans(scans, seed);
                shared_ids = mark_genuine(walks.shared_id);
                mark_genuine(walks.single_person)
            }
            Scenario::Mac(attack, min_fakes, max_fakes) => {
                let walks = Walks::from_scans(scans, seed).single_person;
                let source_walks = select_source_walks(&walks);
                let attacker = MacAttacker { attack, source_walks, min_attacker_distance_m };
                walks
                    .iter()
                    .filter_map(|walk| {
                        attacker.attack_walk(walk, rng.random_range(min_fakes..=max_fakes), rng)
                    })
                    .collect()
            }
            Scenario::Clean(_) => build_clean_phones(survey, seed),
            Scenario::Pair(attack, _) => build_attacked_phones(survey, attack, seed),
        };
        let stream = Self {
            aps: survey.aps.clone(),
            buildings: survey.buildings.clone(),
            scenario,
            phones,
            shared_ids,
            min_attacker_distance_m,
            max_clock_offset_ms: DEFAULT_MAX_CLOCK_OFFSET_MS,
            seed,
            sends_fakes: true,
            reports: Vec::new(),
        };
        stream.with_scheduled_reports()
    }

    /// On the feed `frames`, sets each AP's clock ahead by a constant 0 to `max_clock_offset_ms`.
    /// It has no effect on other streams.
    pub fn with_max_clock_offset(self, max_clock_offset_ms: u32) -> Self {
        if self.scenario.get_feed() != Some(ReportingMode::Frames) {
            return self;
        }
        Self { max_clock_offset_ms, ..self }.with_scheduled_reports()
    }

    /// Keeps at most `max_phone_count` phone IDs, evenly spread, so that scoring takes less time.
    pub fn with_max_phones(mut self, max_phone_count: usize) -> Self {
        let step = self.phones.len().div_ceil(max_phone_count).max(1);
        self.phones = self.phones.into_iter().step_by(step).collect();
        self.with_scheduled_reports()
    }

    /// Returns the control stream: it has the same ground truth and AP clocks, and no record of a
    /// fake.
    pub fn without_fakes(&self) -> Self {
        Self { sends_fakes: false, ..self.clone() }.with_scheduled_reports()
    }

    /// Yields the scans of each phone ID, including the shared IDs.
    pub fn iter_phones(&self) -> impl Iterator<Item = &[SentScan]> {
        self.phones.iter().chain(&self.shared_ids).map(Vec::as_slice)
    }

    pub fn sent_scans(&self) -> impl Iterator<Item = &SentScan> {
        self.iter_phones().flatten()
    }

    /// Builds the wire records, in order of arrival.
    pub fn build_records(&self) -> Vec<Record<'_>> {
        self.iter_records().collect()
    }

    pub(super) fn iter_records(&self) -> impl Iterator<Item = Record<'_>> {
        let phones = self.iter_phones().collect_vec();
        let period_ms = self.scenario.get_feed().and_then(ReportingMode::get_declared_period_ms);
        self.reports.iter().map(move |&(phone_index, report)| {
            report.build_record(&phones[phone_index][report.frame_index].scan, &self.aps, period_ms)
        })
    }

    fn with_scheduled_reports(self) -> Self {
        let reporter = self.scenario.get_feed().map(|feed| {
            let rng = &mut sim::create_rng(self.seed, "clocks");
            Reporter::new(feed, self.aps.len(), self.max_clock_offset_ms, rng)
        });
        let mut reports = Vec::new();
        for (phone_index, phone) in self.iter_phones().enumerate() {
            let scans = (phone.iter().enumerate())
                .filter(|(_, sent)| self.sends_fakes || !sent.is_fake)
                .map(|(index, sent)| (index, &sent.scan));
            let own_reports = match &reporter {
                Some(reporter) => reporter.schedule_reports(scans),
                None => scans.flat_map(|(index, scan)| self.schedule_scan(index, scan)).collect(),
            };
            reports.extend(own_reports.into_iter().map(|report| (phone_index, report)));
        }
        reports.sort_by_key(|(_, report)| report.arrival_ms);
        Self { reports, ..self }
    }

    /// In [`Scenario::Tracks`], a scan whose readings have different timestamps becomes one record
    /// per reading. Any other scan becomes one tuple.
    fn schedule_scan(&self, scan_index: usize, scan: &Scan) -> Vec<Report> {
        let rows = scan.timed_readings.iter();
        if self.scenario == Scenario::Tracks && !rows.clone().map(|row| row.ts).all_equal() {
            rows.map(|row| Report::from_reading(scan_index, row.ts, row.reading)).collect()
        } else {
            vec![Report::from_tuple(scan_index, scan)]
        }
    }
}

struct MacAttacker<'a> {
    attack: MacAttack,
    source_walks: Vec<&'a [Scan]>,
    min_attacker_distance_m: f32,
}

impl MacAttacker<'_> {
    /// Interleaves `fake_count` fakes with `walk`. Returns `None` if the walk is too short, or if
    /// no source scan is far enough from it.
    fn attack_walk(
        &self,
        walk: &[Scan],
        fake_count: usize,
        rng: &mut SeededRng,
    ) -> Option<Vec<SentScan>> {
        let start_ms = walk.get(SCANS_BEFORE_ATTACK - 1)?.ts_or_zero() + MAX_JITTER_MS;
        let end_ms = walk.last()?.ts_or_zero();
        if start_ms >= end_ms {
            return None;
        }
        let sources = self.attack.select_source_scans(
            fake_count,
            walk,
            &self.source_walks,
            self.min_attacker_distance_m,
            rng,
        );
        if sources.len() < fake_count {
            return None;
        }
        let timestamps = sources.iter().map(|_| rng.random_range(start_ms..=end_ms)).sorted();
        let fakes = sources.into_iter().zip(timestamps).map(|(source, ts)| {
            SentScan::from_fake(Scan {
                phone: walk[0].phone.clone(),
                ts: Some(ts),
                ..source.clone()
            })
        });
        let mut sent_scans =
            walk.iter().cloned().map(SentScan::from_genuine).chain(fakes).collect_vec();
        sent_scans.iter_mut().for_each(|sent| add_jitter(&mut sent.scan, rng));
        sent_scans.sort_by_key(|sent| sent.scan.ts);
        make_timestamps_unique(sent_scans.iter_mut().map(|sent| &mut sent.scan));
        Some(sent_scans)
    }
}

fn assign_unique_phones(scans: &[Scan]) -> Vec<Vec<SentScan>> {
    let assign_phone = |(scan_index, scan): (usize, &Scan)| {
        let phone = format_compact!("scan-{scan_index}");
        let ts = Some(START_MS + scan_index as Millis * INDEPENDENT_SCAN_INTERVAL_MS);
        vec![SentScan::from_genuine(Scan { phone, ts, ..scan.clone() })]
    };
    scans.iter().enumerate().map(assign_phone).collect()
}

fn mark_genuine(walks: Vec<Vec<Scan>>) -> Vec<Vec<SentScan>> {
    walks.into_iter().map(|walk| walk.into_iter().map(SentScan::from_genuine).collect()).collect()
}

fn compute_min_attacker_distance_m(scans: &[Scan]) -> f32 {
    let find_farthest = |origin: &Scan| {
        scans.iter().max_by_key(|scan| scan.location.distance_m(&origin.location).to_bits())
    };
    // Two farthest-point searches approximate the site's diameter.
    let diameter_m = scans.first().and_then(find_farthest).and_then(|first_end| {
        Some(first_end.location.distance_m(&find_farthest(first_end)?.location))
    });
    (diameter_m.unwrap_or(f32::INFINITY) / 4.0).min(LARGE_SITE_ATTACKER_DISTANCE_M)
}

/// Returns the walks that attackers take scans from: all of them, or evenly spaced segments.
fn select_source_walks(walks: &[Vec<Scan>]) -> Vec<&[Scan]> {
    let scan_count: usize = walks.iter().map(Vec::len).sum();
    if scan_count <= MAX_SOURCE_SCANS {
        return walks.iter().map(Vec::as_slice).collect();
    }
    let segments = walks.iter().flat_map(|walk| walk.chunks(SOURCE_SEGMENT_SCANS));
    segments.step_by(scan_count.div_ceil(MAX_SOURCE_SCANS)).collect()
}

/// Applies to genuine scans and fakes alike, so that neither round timestamps nor repeated RSS
/// values distinguish them.
fn add_jitter(scan: &mut Scan, rng: &mut SeededRng) {
    scan.ts = Some(scan.ts_or_zero() + rng.random_range(0..MAX_JITTER_MS));
    for reading in &mut scan.readings {
        reading.dbm = (reading.dbm + rng.random_range(-MAX_JITTER_DB..=MAX_JITTER_DB)).min(-1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_walks_are_bounded_and_span_the_whole_file() {
        for (walk_count, walk_length) in [(2000, 10), (10_000, 10), (2, 50_000)] {
            let scans = (0..walk_count * walk_length)
                .map(|scan_index| Scan { ts: Some(scan_index as Millis), ..Scan::default() })
                .collect_vec();
            let walks = scans.chunks(walk_length).map(<[Scan]>::to_vec).collect_vec();
            let sources = select_source_walks(&walks).concat();
            assert_eq!(sources.len(), MAX_SOURCE_SCANS);
            let last_scan_index = sources[MAX_SOURCE_SCANS - 1].ts_or_zero() as usize;
            assert!(last_scan_index > scans.len() * 99 / 100);
        }
    }
}
