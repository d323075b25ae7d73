//! What all reports share: the reporting period, and rendering as JSON or CSV.

use std::ops::Range;

use anyhow::Result;
use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::deliver::api::time_range::TimeBounds;
use crate::deliver::calendar::SiteCalendar;
use crate::http::{ApiError, ApiResult};
use crate::runtime::get_wall_time;
use crate::site::escape_formula;
use crate::wire::{HOUR_MS, Millis};

pub const CSV: &str = "text/csv; charset=utf-8";
pub const MAX_ROWS: usize = 200_000;
const DEFAULT_PERIOD_MS: Millis = 24 * HOUR_MS;
/// Without it, Excel decodes the CSV with a legacy code page.
const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Format")]
pub enum ReportFormat {
    Json,
    Csv,
}

pub trait ReportRow: Serialize {
    /// The CSV file's name, without the extension.
    const REPORT_NAME: &str;
    /// The names of the serialized fields, in CSV column order.
    const COLUMNS: &[&str];
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}s")]
pub struct Report<T> {
    from: Millis,
    to: Millis,
    time_zone: String,
    rows: Vec<T>,
}

pub struct ReportPeriod {
    /// Starts and ends on hour boundaries in `time_zone`.
    pub time_range: Range<Millis>,
    time_zone: TimeZone,
}

impl ReportPeriod {
    /// Widens `bounds` to whole hours. By default, the period ends with the current hour.
    pub fn new(bounds: &TimeBounds<'_>, time_zone: TimeZone) -> ApiResult<Self> {
        let mut calendar = SiteCalendar::new(time_zone.clone());
        let default_end_ms = calendar.find_hour_start(get_wall_time().0) + HOUR_MS;
        let compute_default_start = |end_ms| end_ms - DEFAULT_PERIOD_MS;
        let range =
            bounds.parse_with_defaults(&time_zone, compute_default_start, default_end_ms)?;
        let start_ms = calendar.find_hour_start(range.start);
        let end_ms = calendar.find_hour_start(range.end - 1) + HOUR_MS;
        Ok(Self { time_range: start_ms..end_ms, time_zone })
    }

    /// The default `format` is JSON.
    pub fn render_report<T: ReportRow>(
        &self,
        rows: Vec<T>,
        format: Option<ReportFormat>,
    ) -> ApiResult<Response> {
        if rows.len() > MAX_ROWS {
            return Err(ApiError::bad_request(format!(
                "the report has more than {MAX_ROWS} rows; request a shorter period or coarser rows"
            )));
        }
        Ok(match format.unwrap_or(ReportFormat::Json) {
            ReportFormat::Json => {
                let Range { start: from, end: to } = self.time_range;
                let time_zone = self.time_zone.iana_name().unwrap_or("UTC").into();
                Json(Report { from, to, time_zone, rows }).into_response()
            }
            ReportFormat::Csv => {
                let disposition = format!("attachment; filename=\"{}.csv\"", T::REPORT_NAME);
                let headers =
                    [(header::CONTENT_TYPE, CSV), (header::CONTENT_DISPOSITION, &disposition)];
                (headers, encode_csv(&rows)?).into_response()
            }
        })
    }
}

fn encode_csv<T: ReportRow>(rows: &[T]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::from(BYTE_ORDER_MARK));
    writer.write_record(T::COLUMNS)?;
    for row in rows {
        let fields = serde_json::to_value(row)?;
        writer.write_record(T::COLUMNS.iter().map(|&column| match &fields[column] {
            Value::Null => String::new(),
            Value::String(text) => escape_formula(text).into(),
            number => number.to_string(),
        }))?;
    }
    Ok(writer.into_inner()?)
}
