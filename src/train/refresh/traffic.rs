//! Reads a recording of input records, and reduces it to a sample of each phone's tuples.

use std::collections::BTreeMap;
use std::io::BufRead;

use anyhow::{Result, ensure};
use compact_str::CompactString;
use itertools::Itertools;

use super::verdict::MIN_PHONES;
use crate::site::{ApTable, Reading, TUPLE_SPAN_MS, average_per_ap};
use crate::wire::{LineReader, MINUTE_MS, Millis, Record, is_bssid_id};

/// A phone's tuples are sampled at this interval.
const SAMPLE_INTERVAL_MS: Millis = 5_000;
/// Without a declared period, a tuple lasts until an AP reports again, or for this long.
const MAX_INFERRED_SPAN_MS: Millis = 90_000;
/// An ID with fewer samples, or a shorter life, may be one of a flood.
const MIN_TUPLES_PER_PHONE: usize = 5;
const MIN_PHONE_LIFETIME_MS: Millis = MINUTE_MS;
/// Fewer APs do not identify a location.
const MIN_APS_PER_TUPLE: usize = 3;
const MAX_LOADED_TUPLES: usize = 2_000_000;
/// Beyond this many, each phone's tuples are thinned.
const TARGET_TUPLE_COUNT: usize = 100_000;
/// The recording is divided into slots of this length, each of which has one vote.
const SLOT_MS: Millis = 5 * MINUTE_MS;

pub struct RecentTuple {
    pub phone_index: usize,
    pub slot: i64,
    pub readings: Vec<Reading>,
}

#[derive(Default)]
pub struct RecentTraffic {
    pub tuples: Vec<RecentTuple>,
    pub phone_count: usize,
    pub invalid_line_count: usize,
    /// The fraction of the readings whose AP is not in the survey.
    pub unknown_fraction: f32,
}

struct Sample {
    readings: Vec<Reading>,
    /// Whether an AP has reported again, which begins the next frame or period.
    is_complete: bool,
}

/// The samples of one phone, by their start time.
type Samples = BTreeMap<Millis, Sample>;

impl RecentTraffic {
    /// `input` has one record on each line. `aps` is the survey's table.
    pub fn read(input: impl BufRead, aps: &ApTable) -> Result<Self> {
        let mut traffic = Self::default();
        let mut samples_by_phone = BTreeMap::<CompactString, Samples>::new();
        let (mut tuple_count, mut reading_count, mut unknown_count) = (0, 0, 0);
        let mut lines = LineReader::new(input);
        while let Some((_, line)) = lines.next_line()? {
            let (phone, ts, rss, span_ms) = match Record::parse(line) {
                Ok(Record::Tuple { phone, ts, rss, .. }) => (phone, ts, rss, 0),
                Ok(Record::Reading { phone, ts, ap, dbm, period_ms, .. }) => {
                    let span_ms = period_ms.map_or(MAX_INFERRED_SPAN_MS, Millis::from);
                    (phone, ts, vec![(ap, dbm)], span_ms.max(TUPLE_SPAN_MS))
                }
                Ok(Record::Heartbeat { .. }) => continue,
                Err(_) => {
                    traffic.invalid_line_count += 1;
                    continue;
                }
            };
            if is_bssid_id(&phone.0) {
                continue;
            }
            let readings = (rss.iter())
                .filter_map(|(name, dbm)| Some(Reading { ap: aps.find_index(&name.0)?, dbm: *dbm }))
                .collect_vec();
            reading_count += rss.len();
            unknown_count += rss.len() - readings.len();
            let samples = samples_by_phone.entry(phone.0.as_ref().into()).or_default();
            tuple_count += usize::from(add_readings(samples, ts, span_ms, readings));
            ensure!(
                tuple_count <= MAX_LOADED_TUPLES,
                "the file has more than {MAX_LOADED_TUPLES} tuples at 5 s intervals; pass a shorter period"
            );
        }
        traffic.unknown_fraction = unknown_count as f32 / reading_count.max(1) as f32;
        let id_count = samples_by_phone.len();
        traffic.select_tuples(samples_by_phone.into_values());
        ensure!(
            !traffic.tuples.is_empty(),
            "no phone has {MIN_TUPLES_PER_PHONE} tuples of {MIN_APS_PER_TUPLE} surveyed APs over at least a minute \
             ({reading_count} readings, {unknown_count} of them from unknown APs; {} invalid lines). \
             The file must be uncompressed JSON Lines",
            traffic.invalid_line_count
        );
        // A recording of a single device is the user's own choice. Among others, one must not decide.
        ensure!(
            traffic.phone_count >= id_count.min(MIN_PHONES),
            "only {} of the {id_count} phone IDs last for {MIN_TUPLES_PER_PHONE} tuples and a minute; pass a longer recording",
            traffic.phone_count
        );
        Ok(traffic)
    }

    fn select_tuples(&mut self, phones: impl Iterator<Item = Samples>) {
        let phones = phones
            .map(|samples| {
                let tuples =
                    samples.into_iter().map(|(ts, sample)| (ts, average_per_ap(sample.readings)));
                tuples.filter(|(_, readings)| readings.len() >= MIN_APS_PER_TUPLE).collect_vec()
            })
            .filter(|tuples| {
                tuples.len() >= MIN_TUPLES_PER_PHONE
                    && tuples[tuples.len() - 1].0 - tuples[0].0 >= MIN_PHONE_LIFETIME_MS
            })
            .collect_vec();
        self.phone_count = phones.len();
        let step = phones.iter().map(Vec::len).sum::<usize>().div_ceil(TARGET_TUPLE_COUNT);
        for (phone_index, tuples) in phones.into_iter().enumerate() {
            self.tuples.extend(
                tuples.into_iter().step_by(step).map(|(ts, readings)| RecentTuple {
                    phone_index,
                    slot: ts / SLOT_MS,
                    readings,
                }),
            );
        }
    }
}

/// Adds `readings` to an incomplete sample that started less than `span_ms` before `ts`, or else starts
/// one if the sample interval has passed. Returns whether it has started one.
fn add_readings(
    samples: &mut Samples,
    ts: Millis,
    span_ms: Millis,
    readings: Vec<Reading>,
) -> bool {
    if let Some((start_ms, sample)) =
        samples.range_mut(..=ts + span_ms.min(TUPLE_SPAN_MS)).next_back()
    {
        let age_ms = ts - start_ms;
        sample.is_complete |= age_ms >= TUPLE_SPAN_MS
            && readings
                .first()
                .is_some_and(|new| sample.readings.iter().any(|old| old.cmp_by_ap(new).is_eq()));
        if age_ms < span_ms && !sample.is_complete {
            sample.readings.extend(readings);
            return false;
        }
        if age_ms < SAMPLE_INTERVAL_MS {
            return false;
        }
    }
    samples.insert(ts, Sample { readings, is_complete: false });
    true
}
