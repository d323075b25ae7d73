//! Renders a floor plan of the exhibition as a greyscale PNG image.

use std::io;

use super::layout::{
    DOOR_WIDTH_M, DOOR_Y_M, EXHIBITS, HALL_LENGTH_M, ROOM_SIZE_M, ROOMS_PER_FLOOR, STAIRS_X_M,
    STAIRS_Y_M,
};

pub(super) const METRES_PER_PIXEL: f64 = 0.04;
/// The blank border around the building.
pub(super) const MARGIN_M: f64 = 1.0;

const COLUMN_COUNT: usize = to_pixel_index(HALL_LENGTH_M + MARGIN_M);
const ROW_COUNT: usize = to_pixel_index(ROOM_SIZE_M + MARGIN_M);

const BACKGROUND_GREY: u8 = 255;
const GRID_GREY: u8 = 245;
const FURNITURE_GREY: u8 = 232;
const OUTLINE_GREY: u8 = 185;
const WALL_GREY: u8 = 105;

const LINE_WIDTH_M: f64 = 0.08;
const INNER_WALL_WIDTH_M: f64 = 0.32;
const OUTER_WALL_WIDTH_M: f64 = 0.48;

/// Rows of pixels, in order of increasing y.
struct Canvas(Vec<[u8; COLUMN_COUNT]>);

pub fn format_file_name(floor: i16) -> String {
    format!("floor-{floor}.png")
}

pub fn render_png(floor: i16) -> io::Result<Vec<u8>> {
    let mut canvas = Canvas(vec![[BACKGROUND_GREY; COLUMN_COUNT]; ROW_COUNT]);
    canvas.draw_grid();
    canvas.draw_walls(floor);
    for (_, exhibit) in EXHIBITS.iter().filter(|(_, exhibit)| exhibit.floor == floor) {
        canvas.draw_furniture([exhibit.x, exhibit.y]);
    }
    for x in STAIRS_X_M {
        canvas.draw_stairs([x, STAIRS_Y_M]);
    }
    canvas.encode_png()
}

const fn to_pixel_index(coordinate_m: f64) -> usize {
    ((coordinate_m + MARGIN_M) / METRES_PER_PIXEL + 0.5) as usize
}

impl Canvas {
    /// Draws a line every 2 m along both axes.
    fn draw_grid(&mut self) {
        for offset_m in (0..HALL_LENGTH_M as u32).step_by(2).map(f64::from) {
            self.fill_rect([offset_m, ROOM_SIZE_M / 2.0], [LINE_WIDTH_M, ROOM_SIZE_M], GRID_GREY);
            let y = offset_m.min(ROOM_SIZE_M);
            self.fill_rect([HALL_LENGTH_M / 2.0, y], [HALL_LENGTH_M, LINE_WIDTH_M], GRID_GREY);
        }
    }

    /// Draws the walls with their windows and doorways.
    fn draw_walls(&mut self, floor: i16) {
        let long_wall_size_m = [HALL_LENGTH_M + OUTER_WALL_WIDTH_M, OUTER_WALL_WIDTH_M];
        for y in [0.0, ROOM_SIZE_M] {
            self.fill_rect([HALL_LENGTH_M / 2.0, y], long_wall_size_m, WALL_GREY);
        }
        for window_x in (4..HALL_LENGTH_M as u32).step_by(8).map(f64::from) {
            self.draw_outlined_rect([window_x, 0.0], [4.0, OUTER_WALL_WIDTH_M], BACKGROUND_GREY);
        }
        for wall_index in 0..=ROOMS_PER_FLOOR {
            let x = wall_index as f64 * ROOM_SIZE_M;
            let is_inner = wall_index % ROOMS_PER_FLOOR != 0;
            let has_entrance = floor == 0 && wall_index == 0;
            let width_m = if is_inner { INNER_WALL_WIDTH_M } else { OUTER_WALL_WIDTH_M };
            self.fill_rect([x, ROOM_SIZE_M / 2.0], [width_m, ROOM_SIZE_M], WALL_GREY);
            if is_inner || has_entrance {
                self.fill_rect([x, DOOR_Y_M], [0.8, DOOR_WIDTH_M + 0.8], WALL_GREY);
                self.fill_rect([x, DOOR_Y_M], [0.8, DOOR_WIDTH_M], BACKGROUND_GREY);
            }
        }
    }

    /// Draws the exhibit on its plinth, two benches, and four prints along the room's walls.
    fn draw_furniture(&mut self, [x, y]: [f64; 2]) {
        self.draw_outlined_rect([x, y], [6.4, 1.6], FURNITURE_GREY);
        self.fill_rect([x, y], [5.2, 0.32], WALL_GREY);
        for sign in [-1.0, 1.0] {
            let bench = [x, y + sign * 7.0];
            let back_wall_print = [x + sign * 2.6, ROOM_SIZE_M - 0.6];
            let side_wall_print = [x + sign * (ROOM_SIZE_M / 2.0 - 0.6), 14.5];
            self.draw_outlined_rect(bench, [4.0, 0.8], FURNITURE_GREY);
            self.draw_outlined_rect(back_wall_print, [3.2, 0.4], FURNITURE_GREY);
            self.draw_outlined_rect(side_wall_print, [0.4, 4.0], FURNITURE_GREY);
        }
    }

    fn draw_stairs(&mut self, [x, y]: [f64; 2]) {
        self.draw_outlined_rect([x, y], [5.6, 3.6], BACKGROUND_GREY);
        for tread_index in -6..=6 {
            let tread_x = x + f64::from(tread_index) * 0.4;
            self.fill_rect([tread_x, y], [LINE_WIDTH_M, 3.6], OUTLINE_GREY);
        }
        self.draw_outlined_rect([x, y], [4.8, 0.4], BACKGROUND_GREY);
    }

    fn draw_outlined_rect(&mut self, centre_m: [f64; 2], size_m: [f64; 2], grey: u8) {
        self.fill_rect(centre_m, size_m, OUTLINE_GREY);
        self.fill_rect(centre_m, size_m.map(|side_m| side_m - 2.0 * LINE_WIDTH_M), grey);
    }

    fn fill_rect(&mut self, centre_m: [f64; 2], size_m: [f64; 2], grey: u8) {
        let [columns, rows] = [0, 1].map(|axis| {
            let half_size_m = size_m[axis] / 2.0;
            to_pixel_index(centre_m[axis] - half_size_m)
                ..to_pixel_index(centre_m[axis] + half_size_m)
        });
        for row in &mut self.0[rows] {
            row[columns.clone()].fill(grey);
        }
    }

    fn encode_png(&self) -> io::Result<Vec<u8>> {
        let mut png_bytes = Vec::new();
        let top_down_rows: Vec<_> = self.0.iter().rev().copied().collect();
        let encoder = png::Encoder::new(&mut png_bytes, COLUMN_COUNT as u32, ROW_COUNT as u32);
        encoder.write_header()?.write_image_data(top_down_rows.as_flattened())?;
        Ok(png_bytes)
    }
}
