//! The AP filter stage: removes the readings that are inconsistent with the rest of their tuple,
//! such as those of a cloned AP, and those of APs that the AP monitor has excluded.
//!
//! A cost is a negative log-likelihood from the radio map, in nats.

use std::ops::Range;

use super::ap_stats::ApExclusion;
use super::context::Context;
use super::input::{Tuple, TupleHeader};
use super::settings::FilterMode;
use crate::model::{
    MIN_CLUSTER_READINGS, MIN_PREFERENCE_NATS, Model, OUTLIER_NATS, ReadingCluster, RegionIndex,
    split_tuple,
};
use crate::site::{ApIndex, ApTable, Reading};
use crate::wire::Millis;

/// Phones occasionally receive a distant AP, so only a reading's cost above this counts as evidence.
const TOLERATED_NATS: f32 = 5.0;
/// Outliers are reported as suspects once that evidence adds up to this,
const MIN_REPORTED_NATS: f32 = 2.5;
/// and to this per reading, because a longer tuple has more outliers by chance.
const MIN_REPORTED_NATS_PER_READING: f32 = 0.07;
/// What a cluster is charged for each reading that it attributes to another transmitter.
const SUSPECT_PENALTY_NATS: f32 = 4.0;
/// What it is charged if all of its region's signal is missing. Clones rarely include all the strongest
/// APs of a location.
const MISSING_SIGNAL_PENALTY_NATS: f32 = 20.0;
/// The cost differences between two clusters at which the confidence becomes low, and high.
const LOW_CONFIDENCE_NATS: f32 = 16.0;
const HIGH_CONFIDENCE_NATS: f32 = 24.0;
/// Fewer readings than this do not identify a region reliably enough for the AP statistics.
const MIN_REGION_READINGS: usize = 3;

/// How certain it is that the primary cluster, and not the secondary, is the phone's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confidence {
    Ambiguous,
    Low,
    High,
}

pub struct FilteredTuple {
    pub header: TupleHeader,
    /// The likeliest cluster.
    pub primary: ReadingCluster,
    /// The readings from a second location, if the tuple has any.
    pub secondary: Option<(ReadingCluster, Confidence)>,
    /// The region of `primary`, if the filter determined it.
    region: Option<RegionIndex>,
}

impl FilteredTuple {
    fn unfiltered(header: TupleHeader, readings: Vec<Reading>) -> Self {
        let primary = ReadingCluster { readings, suspects: Vec::new() };
        Self { header, primary, secondary: None, region: None }
    }

    /// The network's input rows: the readings of each non-empty cluster, primary first.
    pub fn iter_rows(&self) -> impl Iterator<Item = &[Reading]> {
        let secondary = self.secondary.as_ref().map(|(cluster, _)| cluster);
        let clusters = [&self.primary].into_iter().chain(secondary);
        clusters.map(|cluster| &cluster.readings[..]).filter(|readings| !readings.is_empty())
    }

    fn find_unambiguous_region(&self) -> Option<RegionIndex> {
        let primary_count = self.primary.readings.len();
        let is_unambiguous = self.secondary.as_ref().is_none_or(|(secondary, confidence)| {
            // An assembled tuple may mix two phones that share an ID, without any cloned AP.
            let may_be_two_phones =
                self.header.is_assembled && 2 * secondary.readings.len() >= primary_count;
            *confidence == Confidence::High && !may_be_two_phones
        });
        self.region.filter(|_| is_unambiguous && primary_count >= MIN_REGION_READINGS)
    }
}

#[derive(Default)]
pub struct ApFilter {
    /// By AP: the event times at which it is excluded. Empty while no AP is excluded.
    exclusions: Vec<Range<Millis>>,
    /// A reused copy of the current tuple. The AP statistics count excluded APs too.
    all_readings: Vec<Reading>,
}

impl ApFilter {
    /// Replaces all earlier exclusions. Names that are not in `aps` are ignored.
    pub fn set_exclusions(&mut self, exclusions: &[ApExclusion], aps: &ApTable) {
        self.exclusions.clear();
        for exclusion in exclusions {
            if let Some(ap) = aps.find_index(&exclusion.ap) {
                self.exclusions.resize(aps.len(), 0..0);
                self.exclusions[usize::from(ap)] =
                    exclusion.from_ms..exclusion.until_ms.unwrap_or(Millis::MAX);
            }
        }
    }

    pub fn is_excluded(&self, ap: ApIndex, ts: Millis) -> bool {
        self.exclusions.get(usize::from(ap)).is_some_and(|times| times.contains(&ts))
    }

    /// Filters `tuple` as the `ap_filter` setting says, and adds it to the AP statistics.
    pub fn filter_tuple(
        &mut self,
        tuple: Tuple,
        phone_id: &str,
        context: &mut Context,
    ) -> FilteredTuple {
        let Tuple { header, mut readings, .. } = tuple;
        let map = &context.model.radio_map;
        let mode = context.settings.ap_filter;

        self.all_readings.clone_from(&readings);
        if !self.exclusions.is_empty() {
            readings.retain(|reading| !self.is_excluded(reading.ap, header.ts));
        }
        let readings_to_keep = (mode == FilterMode::FlagOnly).then(|| readings.clone());
        let mut filtered = match mode {
            FilterMode::Drop | FilterMode::FlagOnly => {
                cluster_readings(&context.model, header, readings)
            }
            FilterMode::Off => FilteredTuple::unfiltered(header, readings),
        };
        let region = filtered.find_unambiguous_region();
        context.ap_stats.record_tuple(phone_id, header.ts, &self.all_readings, region, map);

        if let Some(readings) = readings_to_keep {
            filtered.primary.readings = readings;
            filtered.secondary = None;
        }
        filtered
    }
}

/// Splits `tuple` between two locations if that explains it much better. Otherwise removes its
/// outliers, if any.
fn cluster_readings(model: &Model, header: TupleHeader, tuple: Vec<Reading>) -> FilteredTuple {
    let map = &model.radio_map;
    let region = map.find_likeliest_region(&tuple);
    let get_cost = |&reading: &Reading| map.get_negative_log_likelihood(reading, region);

    // Only a reading that costs at least `MIN_PREFERENCE_NATS` here can prefer a second region.
    let (costly_count, max_cost) =
        tuple.iter().map(get_cost).fold((0, 0.0), |(count, max_cost), cost| {
            let is_costly = cost >= MIN_PREFERENCE_NATS;
            (count + usize::from(is_costly), if cost > max_cost { cost } else { max_cost })
        });
    if costly_count < MIN_CLUSTER_READINGS && max_cost < OUTLIER_NATS {
        return FilteredTuple { region: Some(region), ..FilteredTuple::unfiltered(header, tuple) };
    }

    if let Some(split) = split_tuple(map, &tuple, region)
        && split.gain >= map.min_split_gain
    {
        return rank_clusters(model, header, &tuple, split.clusters);
    }

    let (readings, mut suspects): (Vec<_>, Vec<_>) =
        tuple.iter().partition(|reading| get_cost(reading) < OUTLIER_NATS);
    if readings.is_empty() {
        return FilteredTuple::unfiltered(header, tuple);
    }
    let excess_cost: f32 =
        tuple.iter().map(|reading| (get_cost(reading) - TOLERATED_NATS).max(0.0)).sum();
    if excess_cost < MIN_REPORTED_NATS.max(MIN_REPORTED_NATS_PER_READING * tuple.len() as f32) {
        suspects.clear();
    }
    let primary = ReadingCluster { readings, suspects };
    FilteredTuple { header, primary, secondary: None, region: Some(region) }
}

/// Makes the cluster with the lower cost the primary one.
fn rank_clusters(
    model: &Model,
    header: TupleHeader,
    tuple: &[Reading],
    [first, second]: [ReadingCluster; 2],
) -> FilteredTuple {
    let map = &model.radio_map;
    let compute_cost = |cluster: &ReadingCluster| {
        let region = map.find_likeliest_region(&cluster.readings);
        map.compute_cluster_cost(&cluster.readings, tuple)
            + SUSPECT_PENALTY_NATS * cluster.suspects.len() as f32
            + MISSING_SIGNAL_PENALTY_NATS * model.measure_fit(tuple, region).missing_fraction
    };
    let cost_difference = compute_cost(&second) - compute_cost(&first);
    let confidence = match cost_difference.abs() {
        ..LOW_CONFIDENCE_NATS => Confidence::Ambiguous,
        LOW_CONFIDENCE_NATS..HIGH_CONFIDENCE_NATS => Confidence::Low,
        _ => Confidence::High,
    };
    let (primary, secondary) =
        if cost_difference >= 0.0 { (first, second) } else { (second, first) };
    let region = Some(map.find_likeliest_region(&primary.readings));
    FilteredTuple { header, primary, secondary: Some((secondary, confidence)), region }
}
