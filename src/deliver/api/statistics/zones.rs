//! The zone report: visits, dwell time and occupancy, by zone and time bucket.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use axum::response::Response;
use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::report::{MAX_ROWS, ReportFormat, ReportPeriod, ReportRow};
use crate::deliver::api::State;
use crate::deliver::api::blocking::query_history;
use crate::deliver::api::extract::Query;
use crate::deliver::api::time_range::{TimeBounds, TimeParameter};
use crate::deliver::calendar::SiteCalendar;
use crate::deliver::history::{History, RollupBatch, ZoneHourKey, ZoneHourStats};
use crate::deliver::state::DeliverState;
use crate::http::ApiResult;
use crate::runtime::get_wall_time;
use crate::wire::{HOUR_MS, MINUTE_MS, Millis};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ZoneQuery {
    from: Option<TimeParameter>,
    to: Option<TimeParameter>,
    format: Option<ReportFormat>,
    by: Option<Granularity>,
    zone: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Step")]
enum Granularity {
    Hour,
    Day,
    Total,
}

impl Granularity {
    /// Returns the bucket within `time_range` that contains the hour at `hour_start_ms`.
    fn find_bucket(
        self,
        hour_start_ms: Millis,
        time_range: &Range<Millis>,
        calendar: &SiteCalendar,
    ) -> Range<Millis> {
        match self {
            Self::Hour => hour_start_ms..hour_start_ms + HOUR_MS,
            Self::Day => intersect_ranges(&calendar.find_day_range(hour_start_ms), time_range),
            Self::Total => time_range.clone(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ZoneRow {
    start: Millis,
    /// `start` in the site's time zone.
    local_time: String,
    zone: String,
    /// The number of visits that began in the period.
    visits: u64,
    /// How many of those visits lasted at least the zone's `dwell_seconds`.
    dwells: u64,
    /// The mean duration of those visits that have ended.
    mean_dwell_seconds: Option<f64>,
    /// The mean number of phones in the zone, over the elapsed part of the period.
    mean_occupancy: f64,
    /// The mean number of phones in the zone during the period's busiest minute.
    peak_occupancy: f64,
}

impl ReportRow for ZoneRow {
    const REPORT_NAME: &str = "zones";
    const COLUMNS: &[&str] = &[
        "start",
        "local_time",
        "zone",
        "visits",
        "dwells",
        "mean_dwell_seconds",
        "mean_occupancy",
        "peak_occupancy",
    ];
}

/// The sum of one zone's hourly statistics over one bucket.
#[derive(Default)]
struct BucketTotals {
    visit_count: u64,
    dwell_count: u64,
    ended_visit_count: u64,
    ended_visit_ms: u64,
    occupancy_ms: u64,
    peak_minute_occupancy_ms: u64,
    /// The end of the last minute in which the zone had a phone.
    occupied_until_ms: Millis,
}

impl BucketTotals {
    fn add_hour(&mut self, hour_start_ms: Millis, stats: &ZoneHourStats) {
        self.visit_count += stats.visit_count;
        self.dwell_count += stats.dwell_count;
        self.ended_visit_count += stats.ended_visit_count;
        self.ended_visit_ms += stats.ended_visit_ms;
        for &occupancy_ms in &stats.occupancy_ms_by_minute {
            self.occupancy_ms += occupancy_ms;
            self.peak_minute_occupancy_ms = self.peak_minute_occupancy_ms.max(occupancy_ms);
        }
        let minute_count = stats.occupancy_ms_by_minute.len().max(1) as Millis;
        self.occupied_until_ms =
            self.occupied_until_ms.max(hour_start_ms + minute_count * MINUTE_MS);
    }

    fn to_row(&self, zone: String, bucket: Range<Millis>, calendar: &SiteCalendar) -> ZoneRow {
        // The future part of a bucket must not count as unoccupied.
        let elapsed_end_ms = bucket.end.min(get_wall_time().0.max(self.occupied_until_ms));
        let mean_visit_ms = self.ended_visit_ms.checked_div(self.ended_visit_count);
        ZoneRow {
            start: bucket.start,
            local_time: calendar.to_local_time(bucket.start).strftime("%F %R").to_string(),
            zone,
            visits: self.visit_count,
            dwells: self.dwell_count,
            mean_dwell_seconds: mean_visit_ms.map(|mean_ms| compute_ratio(mean_ms, 1000)),
            mean_occupancy: compute_ratio(self.occupancy_ms, elapsed_end_ms - bucket.start),
            peak_occupancy: compute_ratio(self.peak_minute_occupancy_ms, MINUTE_MS),
        }
    }
}

pub async fn report_zones(state: State, Query(query): Query<ZoneQuery>) -> ApiResult<Response> {
    let bounds = TimeBounds { from: query.from.as_ref(), to: query.to.as_ref() };
    let period = ReportPeriod::new(&bounds, state.get_time_zone())?;
    let build_report = move |state: &DeliverState, history: &History| {
        let granularity = query.by.unwrap_or(Granularity::Hour);
        let zone = query.zone.as_deref();
        let rows = compute_rows(state, history, &period.time_range, zone, granularity)?;
        period.render_report(rows, query.format)
    };
    query_history(&state, build_report).await
}

/// Stops at one row more than [`MAX_ROWS`], which is enough for the report to be rejected.
fn compute_rows(
    state: &DeliverState,
    history: &History,
    time_range: &Range<Millis>,
    zone: Option<&str>,
    granularity: Granularity,
) -> Result<Vec<ZoneRow>> {
    // History records a visit's occupancy only at its exit, so add that of the open visits.
    let mut rollup_calendar = state.create_calendar();
    let mut open_visits = RollupBatch::new(&mut rollup_calendar);
    let visit_ranges_by_zone = state.lock_live().list_open_visit_ranges();
    for (zone, visit_ranges) in visit_ranges_by_zone {
        for visit_range in visit_ranges {
            open_visits.record_occupancy(&zone, intersect_ranges(&visit_range, time_range));
        }
    }
    let calendar = state.create_calendar();
    let mut buckets_by_hour = HashMap::default();
    let mut totals_by_row = BTreeMap::<_, BucketTotals>::new();
    history.scan_zone_hours(time_range, zone, open_visits, |key, stats| {
        let ZoneHourKey { hour_start_ms, zone } = key;
        let bucket = buckets_by_hour
            .entry(hour_start_ms)
            .or_insert_with(|| granularity.find_bucket(hour_start_ms, time_range, &calendar));
        if totals_by_row.len() <= MAX_ROWS {
            let totals = totals_by_row.entry((bucket.start, zone, bucket.end)).or_default();
            totals.add_hour(hour_start_ms, &stats);
        }
    })?;
    let rows = totals_by_row.into_iter().map(|((start_ms, zone, end_ms), totals)| {
        totals.to_row(zone.into(), start_ms..end_ms, &calendar)
    });
    Ok(rows.collect())
}

fn intersect_ranges(first: &Range<Millis>, second: &Range<Millis>) -> Range<Millis> {
    first.start.max(second.start)..first.end.min(second.end)
}

/// Rounds to three decimal places.
fn compute_ratio(numerator_ms: u64, denominator_ms: Millis) -> f64 {
    (numerator_ms as f64 / denominator_ms as f64 * 1000.0).round() / 1000.0
}
