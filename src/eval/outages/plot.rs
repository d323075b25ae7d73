//! Renders a count history and its anomalies as an SVG chart.

use anyhow::Result;
use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use plotters::prelude::*;

use crate::ap_monitor::baseline::{AnomalyResult, CountSample};
use crate::stats::median;
use crate::wire::{DAY_MS, MINUTE_MS, Millis};

const WIDTH_PX: u32 = 1400;
const HEIGHT_PX: u32 = 480;
const ONLINE_COLOR: RGBColor = RGBColor(0, 114, 178);
const EXPECTED_COLOR: RGBColor = RGBColor(170, 170, 170);
const ANOMALY_COLOR: RGBColor = RGBColor(213, 94, 0);
const FONT: (&str, u32) = ("sans-serif", 15);
/// A line is broken at a gap of more than this many sample intervals, and as many pixels.
const MAX_GAP_INTERVALS: f64 = 3.0;

/// A result of [`to_local_days`] and a count, as plotters takes them.
type Point = (f64, f32);

#[derive(Default)]
struct Series {
    online: Vec<Point>,
    expected: Vec<Point>,
    anomalies: Vec<Point>,
}

/// `results` has one entry per sample.
pub fn render_plot(
    samples: &[CountSample],
    results: &[AnomalyResult],
    time_zone: &TimeZone,
) -> Result<String> {
    let mut series = Series::default();
    for (sample, result) in samples.iter().zip(results).sorted_by_key(|(sample, _)| sample.ts) {
        let day = to_local_days(sample.ts, time_zone);
        series.online.push((day, sample.count as f32));
        series.expected.push((day, result.expected_count));
        if result.is_anomalous {
            series.anomalies.push((day, sample.count as f32));
        }
    }
    let mut svg = String::new();
    draw_chart(&series, &mut svg)?;
    Ok(svg)
}

fn draw_chart(series: &Series, svg: &mut String) -> Result<()> {
    let points = series.online.iter().chain(&series.expected);
    let (first_day, last_day) =
        points.clone().map(|&(day, _)| day).minmax().into_option().unwrap_or_default();
    let (min_count, max_count) =
        points.map(|&(_, count)| count).minmax().into_option().unwrap_or_default();
    let count_margin = 1.0 + (max_count - min_count) / 20.0;
    let last_day = last_day.max(first_day + 0.01);
    let days_per_pixel = (last_day - first_day) / f64::from(WIDTH_PX);
    let interval_days = median(series.online.windows(2).map(|pair| (pair[1].0 - pair[0].0) as f32));
    let max_gap_days =
        MAX_GAP_INTERVALS * days_per_pixel.max(interval_days.unwrap_or_default().into());

    let area = SVGBackend::with_string(svg, (WIDTH_PX, HEIGHT_PX)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .margin_right(64)
        .x_label_area_size(28)
        .y_label_area_size(64)
        .build_cartesian_2d(
            first_day..last_day,
            min_count - count_margin..max_count + count_margin,
        )?;
    chart
        .configure_mesh()
        .y_desc("APs")
        .x_labels(8)
        .x_label_formatter(&format_day)
        .y_label_formatter(&f32::to_string)
        .label_style(FONT)
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .draw()?;
    for (label, points, color) in
        [("expected", &series.expected, EXPECTED_COLOR), ("online", &series.online, ONLINE_COLOR)]
    {
        let lines = points
            .chunk_by(|a, b| b.0 - a.0 <= max_gap_days)
            .flat_map(|segment| LineSeries::new(downsample_points(segment, days_per_pixel), color));
        chart
            .draw_series(lines)?
            .label(label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], color));
    }
    let markers = downsample_points(&series.anomalies, days_per_pixel)
        .map(|point| Circle::new(point, 2, ANOMALY_COLOR.filled()));
    chart
        .draw_series(markers)?
        .label("anomalous")
        .legend(|(x, y)| Circle::new((x + 8, y), 2, ANOMALY_COLOR.filled()));
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerRight)
        .background_style(WHITE.mix(0.8))
        .label_font(FONT)
        .draw()?;
    Ok(())
}

/// Days since the epoch in local time, so that whole numbers are midnights.
fn to_local_days(ts: Millis, time_zone: &TimeZone) -> f64 {
    let offset_s = Timestamp::from_millisecond(ts)
        .map_or(0, |timestamp| time_zone.to_offset(timestamp).seconds());
    (ts + 1000 * Millis::from(offset_s)) as f64 / DAY_MS as f64
}

fn format_day(day: &f64) -> String {
    let minutes = (day * (DAY_MS / MINUTE_MS) as f64).round() as Millis;
    let format = if day.fract() == 0.0 { "%F" } else { "%F %R" };
    let timestamp = Timestamp::from_millisecond(minutes * MINUTE_MS);
    timestamp.map(|timestamp| timestamp.strftime(format).to_string()).unwrap_or_default()
}

/// Keeps the lowest and the highest point of each pixel column.
fn downsample_points(points: &[Point], days_per_pixel: f64) -> impl Iterator<Item = Point> {
    let to_column = move |&(day, _): &Point| (day / days_per_pixel).floor();
    points.chunk_by(move |a, b| to_column(a) == to_column(b)).flat_map(|column| {
        let extremes = column.iter().copied().minmax_by(|a, b| a.1.total_cmp(&b.1)).into_option();
        extremes
            .into_iter()
            .flat_map(<[Point; 2]>::from)
            .sorted_by(|a, b| a.0.total_cmp(&b.0))
            .dedup()
    })
}
