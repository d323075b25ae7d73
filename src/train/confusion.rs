//! Finds the surveyed locations that the validation network mistakes for other locations.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use compact_str::CompactString;
use itertools::Itertools;

use super::survey_coverage::format_location;
use crate::model::{Cells, Fix};
use crate::site::{BuildingNames, Scan};

/// A larger error counts as a different location, and not as an imprecise fix.
const MAX_IMPRECISION_M: f32 = 15.0;
/// A location is confused with another if at least this fraction of its scans is located there.
const MIN_CONFUSED_FRACTION: f32 = 0.1;
const MAX_REPORTED_CONFUSIONS: usize = 5;

/// The most frequent wrong prediction for the held-out scans of one location.
#[derive(Clone, Debug, PartialEq)]
pub struct Confusion {
    pub actual: String,
    pub predicted: String,
    pub confused_scan_count: usize,
    pub total_scan_count: usize,
}

/// Returns the confusions with the most scans. A scan is compared by its label if that is in
/// `trained_labels`, and otherwise by its coordinates.
pub fn find_confusions<'a>(
    fixes: impl Iterator<Item = (&'a Scan, Fix)>,
    trained_labels: &HashSet<&CompactString>,
    cells: &Cells,
    buildings: &BuildingNames,
) -> Vec<Confusion> {
    // By actual location: each scan's wrong prediction, or `None` for a correct one.
    let mut outcomes_by_location: BTreeMap<String, Vec<Option<String>>> = BTreeMap::new();
    for (scan, fix) in fixes {
        let (actual, outcome) =
            match scan.label.as_ref().filter(|label| trained_labels.contains(label)) {
                Some(label) => {
                    let predicted = cells.find_position_id(&fix, buildings);
                    (format!("{label:?}"), (predicted != *label).then(|| format!("{predicted:?}")))
                }
                None => {
                    let is_wrong = fix.location.level() != scan.location.level()
                        || fix.location.horizontal_distance_m(&scan.location) > MAX_IMPRECISION_M;
                    let predicted = &cells.centres[usize::from(fix.cell_index)];
                    (
                        format_location(&scan.location, buildings),
                        is_wrong.then(|| format_location(predicted, buildings)),
                    )
                }
            };
        outcomes_by_location.entry(actual).or_default().push(outcome);
    }
    outcomes_by_location
        .into_iter()
        .filter_map(|(actual, outcomes)| find_most_frequent_confusion(actual, &outcomes))
        .sorted_by_key(|confusion| Reverse(confusion.confused_scan_count))
        .take(MAX_REPORTED_CONFUSIONS)
        .collect()
}

fn find_most_frequent_confusion(actual: String, outcomes: &[Option<String>]) -> Option<Confusion> {
    let counts = outcomes.iter().flatten().counts();
    let (predicted, confused_scan_count) =
        counts.into_iter().max_by_key(|&(predicted, count)| (count, predicted))?;
    let total_scan_count = outcomes.len();
    (confused_scan_count as f32 >= MIN_CONFUSED_FRACTION * total_scan_count as f32).then(|| {
        Confusion { actual, predicted: predicted.clone(), confused_scan_count, total_scan_count }
    })
}
