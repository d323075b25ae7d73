//! Updates a survey from recent traffic whose locations are unknown.
//!
//! Each recent tuple is matched to the survey's most similar points, which tell what it should have
//! had. The differences reveal the APs that are gone, have moved, or transmit at another power.

mod fingerprints;
mod traffic;
mod verdict;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use itertools::Itertools;

use self::fingerprints::FingerprintIndex;
pub use self::traffic::RecentTraffic;
pub use self::verdict::ApChange;
use self::verdict::judge_ap;
use crate::site::{ApIndex, Survey};

/// The smallest change of power that counts, in each pass. The first pass finds the APs that may have
/// changed, and the second matches the tuples without them: a changed AP pulls the match to where it
/// looks unchanged. Differences below the second value also arise from errors in the match.
const MIN_POWER_CHANGES_DB: [f32; 2] = [2.5, 5.0];

/// Applies the changes that `traffic` shows to `survey`, and returns them with each AP's name.
pub fn refresh_survey(
    survey: &mut Survey,
    traffic: &RecentTraffic,
) -> Result<Vec<(String, ApChange)>> {
    let changes = find_changes(survey, traffic);
    let is_removed = |ap| matches!(changes.get(&ap), Some(ApChange::Absent | ApChange::Moved));
    let named_changes =
        changes.iter().map(|(&ap, &change)| (survey.aps.get_name(ap).into(), change)).collect();
    for reading in survey.scans.iter_mut().flat_map(|scan| &mut scan.readings) {
        if let Some(&ApChange::Power { offset_db }) = changes.get(&{ reading.ap }) {
            reading.dbm = reading.dbm.saturating_add(offset_db).min(-1);
        }
    }
    let scan_count = survey.scans.len();
    survey.map_aps(|ap, name| (!is_removed(ap)).then(|| name.into()))?;
    ensure!(
        2 * survey.scans.len() > scan_count,
        "most of the survey's scans have only APs that are gone; survey the site again"
    );
    Ok(named_changes)
}

fn find_changes(survey: &Survey, traffic: &RecentTraffic) -> BTreeMap<ApIndex, ApChange> {
    // An AP that nobody hears must not make the points around it look dissimilar.
    let mut is_heard = vec![false; survey.aps.len()];
    for reading in traffic.tuples.iter().flat_map(|tuple| &tuple.readings) {
        is_heard[usize::from(reading.ap)] = true;
    }
    let mut changes = BTreeMap::new();
    for min_power_change_db in MIN_POWER_CHANGES_DB {
        let is_trusted = |ap| is_heard[usize::from(ap)] && !changes.contains_key(&ap);
        let index = FingerprintIndex::new(survey, is_trusted);
        let comparisons = traffic.tuples.iter().flat_map(|tuple| index.compare_tuple(tuple));
        changes = (comparisons.into_group_map().into_iter())
            .filter_map(|(ap, comparisons)| {
                Some((ap, judge_ap(&comparisons, traffic.phone_count, min_power_change_db)?))
            })
            .collect();
    }
    changes
}
