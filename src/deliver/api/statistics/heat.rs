//! The heat map report: the time that phones spent in each grid cell.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::ops::Range;

use anyhow::Result;
use axum::response::Response;
use foldhash::HashMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::report::{ReportFormat, ReportPeriod, ReportRow};
use crate::deliver::api::State;
use crate::deliver::api::blocking::query_history;
use crate::deliver::api::extract::Query;
use crate::deliver::api::time_range::{TimeBounds, TimeParameter};
use crate::deliver::history::History;
use crate::deliver::query::FloorFilter;
use crate::deliver::state::DeliverState;
use crate::http::ApiResult;
use crate::wire::Millis;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HeatQuery {
    from: Option<TimeParameter>,
    to: Option<TimeParameter>,
    format: Option<ReportFormat>,
    building: Option<String>,
    floor: Option<i16>,
    /// The side length of a grid cell, in whole metres. The default is 1.
    cell_m: Option<NonZeroU16>,
}

/// One grid cell. `x` and `y` are its centre.
#[derive(Serialize, JsonSchema)]
pub struct HeatRow {
    building: String,
    floor: i16,
    x: f64,
    y: f64,
    seconds: f64,
}

impl ReportRow for HeatRow {
    const REPORT_NAME: &str = "heat";
    const COLUMNS: &[&str] = &["building", "floor", "x", "y", "seconds"];
}

pub async fn report_heat(state: State, Query(query): Query<HeatQuery>) -> ApiResult<Response> {
    let bounds = TimeBounds { from: query.from.as_ref(), to: query.to.as_ref() };
    let period = ReportPeriod::new(&bounds, state.get_time_zone())?;
    let build_report = move |_: &DeliverState, history: &History| {
        let filter = FloorFilter { building: query.building.as_deref(), floor: query.floor };
        let cell_size_m = i32::from(query.cell_m.map_or(1, NonZeroU16::get));
        let rows = compute_rows(history, &period.time_range, filter, cell_size_m)?;
        period.render_report(rows, query.format)
    };
    query_history(&state, build_report).await
}

/// Sums history's 1 m cells over `time_range`, into cells of `cell_size_m`.
fn compute_rows(
    history: &History,
    time_range: &Range<Millis>,
    filter: FloorFilter<'_>,
    cell_size_m: i32,
) -> Result<Vec<HeatRow>> {
    let mut totals_by_floor = BTreeMap::<_, HashMap<[i32; 2], u64>>::new();
    history.scan_heat(time_range, filter, |key, cells| {
        let totals_ms = totals_by_floor.entry((key.building, key.floor)).or_default();
        for (corner, duration_ms) in cells {
            let cell = corner.map(|coordinate_m| coordinate_m.div_euclid(cell_size_m));
            *totals_ms.entry(cell).or_default() += duration_ms;
        }
    })?;
    let mut rows = Vec::new();
    for ((building, floor), totals_ms) in totals_by_floor {
        for (cell, total_ms) in totals_ms.into_iter().sorted_unstable() {
            let [x, y] = cell.map(|index| (f64::from(index) + 0.5) * f64::from(cell_size_m));
            let seconds = total_ms as f64 / 1000.0;
            rows.push(HeatRow { building: building.to_string(), floor, x, y, seconds });
        }
    }
    Ok(rows)
}
