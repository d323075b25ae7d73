//! Renders line charts and error maps as SVG.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;
use plotters::coord::types::RangedCoordf32;
use plotters::prelude::*;

use crate::site::Location;
use crate::stats::mean;

const WIDTH_PX: u32 = 560;
const HEIGHT_PX: u32 = 340;
const MARGIN_PX: u32 = 12;
const X_LABEL_AREA_PX: u32 = 40;
const Y_LABEL_AREA_PX: u32 = 52;
const FONT: (&str, u32) = ("sans-serif", 15);
/// A palette that colour-blind readers can distinguish.
const SERIES_COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(0, 158, 115), RGBColor(230, 159, 0), RGBColor(204, 121, 167)];
/// From zero error to the maximum. It must match the gradient of `.scale` in `style.css`.
const ERROR_GRADIENT: [RGBColor; 3] =
    [RGBColor(0x21, 0x66, 0xac), RGBColor(0xf0, 0xc8, 0x50), RGBColor(0xb2, 0x18, 0x2b)];
/// An error map groups its samples into square bins, with at most this many along the x axis.
const MAX_BINS_PER_ROW: f32 = 100.0;

pub struct Series {
    pub name: String,
    pub points: Vec<(f32, f32)>,
}

type Chart<'a> = ChartContext<'a, SVGBackend<'a>, Cartesian2d<RangedCoordf32, RangedCoordf32>>;

pub fn render_line_chart(axis_labels: [&str; 2], all_series: &[Series]) -> Result<String> {
    let points = all_series.iter().flat_map(|series| &series.points);
    let (max_x, max_y) =
        points.fold((1.0_f32, 1.0_f32), |(max_x, max_y), &(x, y)| (max_x.max(x), max_y.max(y)));
    // Keep the legend away from the first series.
    let legend_position = match all_series.first().and_then(|series| series.points.last()) {
        Some(&(_, last_y)) if last_y > max_y / 2.0 => SeriesLabelPosition::MiddleRight,
        _ => SeriesLabelPosition::UpperLeft,
    };
    render_chart(axis_labels, [0.0..max_x, 0.0..1.04 * max_y], |chart| {
        for (series, colour) in all_series.iter().zip(SERIES_COLOURS) {
            let style = colour.stroke_width(2);
            chart
                .draw_series(LineSeries::new(series.points.iter().copied(), style))?
                .label(&series.name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        Ok(chart
            .configure_series_labels()
            .position(legend_position)
            .label_font(FONT)
            .background_style(WHITE.mix(0.85))
            .draw()?)
    })
}

/// Draws the mean error at each location of one floor, to scale, in metres from the lower left
/// corner. The colour scale ends at `max_error_m`.
pub fn render_error_map(errors: &[(Location, f32)], max_error_m: f32) -> Result<String> {
    let find_bounds = |get_coordinate: fn(&Location) -> f64| {
        let coordinates = errors.iter().map(|(location, _)| get_coordinate(location));
        coordinates.minmax().into_option().unwrap_or_default()
    };
    let (min_x, max_x) = find_bounds(|location| location.x);
    let (min_y, max_y) = find_bounds(|location| location.y);
    let aspect_ratio = (WIDTH_PX - 2 * MARGIN_PX - Y_LABEL_AREA_PX) as f32
        / (HEIGHT_PX - 2 * MARGIN_PX - X_LABEL_AREA_PX) as f32;
    let height_m = ((max_y - min_y) as f32).max((max_x - min_x) as f32 / aspect_ratio).max(1.0);
    let padding_m = 0.05 * height_m;
    let bin_size_m = aspect_ratio * height_m / MAX_BINS_PER_ROW;

    let mut errors_by_bin: BTreeMap<[i32; 2], Vec<f32>> = BTreeMap::new();
    for &(location, error_m) in errors {
        let bin = [location.x - min_x, location.y - min_y]
            .map(|offset_m| (offset_m as f32 / bin_size_m).round() as i32);
        errors_by_bin.entry(bin).or_default().push(error_m);
    }
    let x_range = -aspect_ratio * padding_m..aspect_ratio * (height_m + padding_m);
    let y_range = -padding_m..height_m + padding_m;
    render_chart(["x (m)", "y (m)"], [x_range, y_range], |chart| {
        chart.draw_series(errors_by_bin.into_iter().map(|([column, row], errors_m)| {
            let colour = interpolate_gradient(mean(errors_m).unwrap_or_default() / max_error_m);
            Circle::new((column as f32 * bin_size_m, row as f32 * bin_size_m), 4, colour.filled())
        }))?;
        Ok(())
    })
}

fn render_chart(
    [x_label, y_label]: [&str; 2],
    [x_range, y_range]: [Range<f32>; 2],
    draw_content: impl FnOnce(&mut Chart<'_>) -> Result<()>,
) -> Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (WIDTH_PX, HEIGHT_PX)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(MARGIN_PX)
            .x_label_area_size(X_LABEL_AREA_PX)
            .y_label_area_size(Y_LABEL_AREA_PX)
            .build_cartesian_2d(x_range, y_range)?;
        chart
            .configure_mesh()
            .x_desc(x_label)
            .y_desc(y_label)
            .x_label_formatter(&f32::to_string)
            .y_label_formatter(&f32::to_string)
            .label_style(FONT)
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .draw()?;
        draw_content(&mut chart)?;
    }
    Ok(svg)
}

/// Returns the colour at `fraction` of `ERROR_GRADIENT`, clamped to its ends.
fn interpolate_gradient(fraction: f32) -> RGBColor {
    let position = 2.0 * fraction.clamp(0.0, 0.999);
    let low = ERROR_GRADIENT[position as usize];
    let high = ERROR_GRADIENT[position as usize + 1];
    let mix_channel = |low: u8, high: u8| {
        (f32::from(low) + (f32::from(high) - f32::from(low)) * position.fract()) as u8
    };
    RGBColor(mix_channel(low.0, high.0), mix_channel(low.1, high.1), mix_channel(low.2, high.2))
}
