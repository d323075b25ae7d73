//! Fits the signal map: kernel averages of the survey around each region's centre.

use itertools::Itertools;

use crate::model::{RegionSignal, SignalMap};
use crate::sim::ReferencePoints;
use crate::site::Location;

/// The kernel's width is at least this, and at least the distance to the centre's third nearest
/// reference point.
const MIN_KERNEL_SIGMA_M: f32 = 3.0;
const KERNEL_POINT_COUNT: usize = 3;
/// Reference points beyond this many widths are skipped.
const MAX_KERNEL_SIGMAS: f32 = 3.0;

pub fn fit_signal_map(
    points: &ReferencePoints<'_>,
    centres: &[Location],
    ap_count: usize,
) -> SignalMap {
    let signals_by_region =
        centres.iter().map(|centre| average_signals(points, centre, ap_count)).collect_vec();
    SignalMap::new(ap_count, centres.len(), |ap, region| signals_by_region[region][usize::from(ap)])
}

/// The result is indexed by AP.
fn average_signals(
    points: &ReferencePoints<'_>,
    centre: &Location,
    ap_count: usize,
) -> Vec<RegionSignal> {
    let neighbours = (points.iter().filter(|point| point.location.level() == centre.level()))
        .map(|point| (point.location.horizontal_distance_m(centre), point))
        .collect_vec();
    let nearest_m = neighbours
        .iter()
        .map(|&(distance_m, _)| distance_m)
        .k_smallest_by(KERNEL_POINT_COUNT, f32::total_cmp);
    let sigma_m = nearest_m.fold(MIN_KERNEL_SIGMA_M, f32::max);

    let mut total_weight = f32::MIN_POSITIVE;
    let mut sums = vec![(0.0, 0.0); ap_count];
    for (distance_m, point) in neighbours {
        let sigmas = distance_m / sigma_m;
        if sigmas > MAX_KERNEL_SIGMAS {
            continue;
        }
        let point_weight = (-sigmas * sigmas / 2.0).exp();
        total_weight += point_weight;
        let weight = point_weight / point.scans.len() as f32;
        for reading in point.scans.iter().flat_map(|scan| &scan.readings) {
            let (weight_sum, dbm_sum) = &mut sums[usize::from(reading.ap)];
            *weight_sum += weight;
            *dbm_sum += weight * f32::from(reading.dbm);
        }
    }
    let to_signal = |(weight_sum, dbm_sum): (f32, f32)| RegionSignal {
        detection_probability: weight_sum / total_weight,
        mean_dbm: dbm_sum / weight_sum.max(f32::MIN_POSITIVE),
    };
    sums.into_iter().map(to_signal).collect()
}
