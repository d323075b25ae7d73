//! The flow report: how many phones moved from each zone to each other zone.

use std::cmp::Reverse;

use axum::response::Response;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::report::{ReportFormat, ReportPeriod, ReportRow};
use crate::deliver::api::State;
use crate::deliver::api::blocking::query_history;
use crate::deliver::api::extract::Query;
use crate::deliver::api::time_range::{TimeBounds, TimeParameter};
use crate::deliver::history::{History, ZonePair};
use crate::deliver::state::DeliverState;
use crate::http::ApiResult;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FlowQuery {
    from: Option<TimeParameter>,
    to: Option<TimeParameter>,
    format: Option<ReportFormat>,
}

#[derive(Serialize, JsonSchema)]
pub struct FlowRow {
    from: String,
    to: String,
    count: i64,
}

impl ReportRow for FlowRow {
    const REPORT_NAME: &str = "flows";
    const COLUMNS: &[&str] = &["from", "to", "count"];
}

pub async fn report_flows(state: State, Query(query): Query<FlowQuery>) -> ApiResult<Response> {
    let bounds = TimeBounds { from: query.from.as_ref(), to: query.to.as_ref() };
    let period = ReportPeriod::new(&bounds, state.get_time_zone())?;
    let build_report = move |_: &DeliverState, history: &History| {
        let rows = (history.count_flows(&period.time_range)?.into_iter())
            .sorted_by_cached_key(|(zones, count)| (Reverse(*count), zones.clone()))
            .map(|(ZonePair { source, target }, count)| FlowRow {
                from: source.into(),
                to: target.into(),
                count,
            });
        period.render_report(rows.collect(), query.format)
    };
    query_history(&state, build_report).await
}
