//! Fits a site's [`Refinement`], and decides on held-out scans how much of it to apply.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use smartcore::linalg::basic::arrays::Array;
use smartcore::linalg::basic::matrix::DenseMatrix;
use smartcore::linalg::traits::lu::LUDecomposable;

use super::benchmark::Benchmark;
use super::validation::ValidationModel;
use crate::model::{Cells, Distances, Fingerprint, LocalRegression, Query, Refinement};
use crate::sim::{ReferencePoint, ReferencePoints};
use crate::site::Location;
use crate::stats::median;

/// A cell's regression is over this many points: the nearest on its floor.
const POINTS_PER_CELL: usize = 24;
/// The ridge term, which is added to each point's similarity with itself.
const REGULARIZATION: f32 = 0.015;
/// Larger ones can win on held-out scans, which are from the same days as their neighbours.
const FRACTIONS: [f32; 2] = [0.25, 0.5];

fn compute_fingerprint(point: &ReferencePoint<'_>) -> Fingerprint {
    let mut signals = BTreeMap::new();
    for reading in point.scans.iter().flat_map(|scan| &scan.readings) {
        *signals.entry(reading.ap).or_default() +=
            Fingerprint::scale_rss(reading.dbm) / point.scans.len() as f32;
    }
    Fingerprint(signals.into_iter().collect())
}

fn fit_regression(
    centre: &Location,
    points: &ReferencePoints<'_>,
    fingerprints: &[Fingerprint],
    ap_count: usize,
) -> Result<Option<LocalRegression>> {
    let indices = (points.iter().positions(|point| point.location.level() == centre.level()))
        .k_smallest_by_key(POINTS_PER_CELL, |&index| {
            (points[index].location.horizontal_distance_m(centre).to_bits(), index)
        })
        .collect_vec();
    let count = indices.len();
    if count == 0 {
        return Ok(None);
    }
    let locations = indices.iter().map(|&index| points[index].location);
    let origin = (locations.clone().zip(1_u8..)).fold(*centre, |mean, (location, rank)| {
        mean.interpolate(&location, f32::from(rank).recip())
    });
    let offsets_m = locations.flat_map(|it| [(it.x - origin.x) as f32, (it.y - origin.y) as f32]);
    let kernel = indices.iter().flat_map(|&row| {
        let query = Query::new(fingerprints[row].0.iter().copied(), ap_count);
        indices.iter().map(move |&column| {
            1.0 - query.compute_distances(&fingerprints[column]).all_aps
                + REGULARIZATION * f32::from(row == column)
        })
    });
    let solution = DenseMatrix::new(count, count, kernel.collect(), false)?
        .lu_solve_mut(DenseMatrix::new(count, 2, offsets_m.collect(), false)?)?;
    let coefficients_m = (indices.iter().enumerate())
        .map(|(row, &index)| (index as u32, [0, 1].map(|axis| *solution.get((row, axis)))));
    Ok(Some(LocalRegression { origin, coefficients_m: coefficients_m.collect() }))
}

/// The result moves no fix, until [`Refinement::fraction`] is set.
pub fn fit_refinement(
    points: &ReferencePoints<'_>,
    cells: &Cells,
    ap_count: usize,
) -> Result<Refinement> {
    let fingerprints = points.iter().map(compute_fingerprint).collect_vec();
    let regressions = (cells.centres.iter())
        .map(|centre| fit_regression(centre, points, &fingerprints, ap_count))
        .try_collect()?;
    Ok(Refinement {
        fraction: 0.0,
        typical_distances: Distances::default(),
        ap_count,
        fingerprints,
        regressions,
    })
}

/// Sets the best fraction. Returns `None` if it does not beat the network alone.
pub fn tune_refinement(
    mut refinement: Refinement,
    model: &ValidationModel<'_>,
    benchmark: &Benchmark<'_>,
) -> Option<Refinement> {
    let estimates = benchmark.compute_estimates(&model.network, model.cells);
    let fixes = estimates.into_iter().map(|it| model.calibration.compute_fix(it)).collect_vec();
    let cases = || fixes.iter().zip(benchmark.iter_tuples());
    let matches =
        cases().filter_map(|(fix, readings)| refinement.match_tuple(readings, fix.cell_index));
    let distances = matches.step_by(Benchmark::CASES_PER_SCAN).map(|it| it.distances).collect_vec();
    refinement.typical_distances = Distances {
        all_aps: median(distances.iter().map(|it| it.all_aps))?,
        received_aps: median(distances.iter().map(|it| it.received_aps))?,
    };
    let results = FRACTIONS.map(|fraction| {
        refinement.fraction = fraction;
        let locations =
            cases().map(|(fix, readings)| refinement.refine_fix(fix, readings, 1).location);
        (fraction, benchmark.measure_errors(locations))
    });
    let (fraction, errors) =
        results.into_iter().min_by_key(|(_, errors)| errors.compute_mean_m().to_bits())?;
    let baseline = benchmark.measure_errors(fixes.iter().map(|fix| fix.location));
    errors.is_below(&baseline).then_some(Refinement { fraction, ..refinement })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Fix, TrainingSource};
    use crate::sim::make_location;
    use crate::site::{Reading, Scan};
    use crate::train::cell_grid::build_cells;
    use crate::train::recipe::Recipe;

    /// One AP is at each end of a corridor of 40 m.
    fn build_readings(x_m: i8) -> Vec<Reading> {
        vec![Reading { ap: 0, dbm: -40 - x_m }, Reading { ap: 1, dbm: -80 + x_m }]
    }

    #[test]
    fn fix_moves_towards_the_matching_location_unless_the_tuple_is_atypical() {
        let scans = (0..=40).step_by(4).map(|x_m| Scan {
            location: make_location(0, x_m.into(), 0.0),
            readings: build_readings(x_m),
            ..Scan::default()
        });
        let scans = scans.collect_vec();
        let points = ReferencePoints::new(&scans);
        let cells = build_cells(&points, TrainingSource::Coordinates, Recipe::default());
        let refinement = Refinement {
            fraction: 0.5,
            typical_distances: Distances { all_aps: 0.06, received_aps: 0.06 },
            ..fit_refinement(&points, &cells, 2).unwrap()
        };
        let fix = Fix { location: make_location(0, 10.0, 0.0), radius_m: 5.0, ..Fix::default() };

        for (row_count, expected_x_m) in [(1, 14.0), (2, 12.0)] {
            let refined = refinement.refine_fix(&fix, &build_readings(18), row_count);
            assert!((refined.location.x - expected_x_m).abs() < 0.3, "{refined:?}");
            assert_eq!(refined.radius_m, 5.0);
        }
        let atypical = [0, 1].map(|ap| Reading { ap, dbm: -85 });
        let refined = refinement.refine_fix(&fix, &atypical, 1);
        assert!((refined.location.x - 10.0).abs() < 0.3, "{refined:?}");
        assert_eq!(refined.radius_m, 10.0);
    }
}
