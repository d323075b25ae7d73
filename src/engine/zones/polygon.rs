//! Planar geometry of a polygon, given as a non-empty list of vertices in metres.

use crate::site::Location;

pub type Vertex = [f64; 2];

/// Includes the edge from the last vertex to the first.
fn iter_edges(vertices: &[Vertex]) -> impl Iterator<Item = (Vertex, Vertex)> {
    vertices.iter().copied().zip(vertices[1..].iter().chain(&vertices[..1]).copied())
}

/// By the shoelace formula.
pub fn compute_area(vertices: &[Vertex]) -> f64 {
    iter_edges(vertices).map(|([x1, y1], [x2, y2])| (x2 - x1) * (y1 + y2) / 2.0).sum::<f64>().abs()
}

/// By ray casting, with the even-odd rule.
pub fn contains_point(vertices: &[Vertex], &Location { x, y, .. }: &Location) -> bool {
    let crosses_ray = |&([x1, y1], [x2, y2]): &(Vertex, Vertex)| {
        (y1 > y) != (y2 > y) && x < x1 + (y - y1) / (y2 - y1) * (x2 - x1)
    };
    iter_edges(vertices).filter(crosses_ray).count() % 2 == 1
}

pub fn compute_boundary_distance_m(vertices: &[Vertex], &Location { x, y, .. }: &Location) -> f32 {
    let compute_squared_distance = |([x1, y1], [x2, y2]): (Vertex, Vertex)| {
        let [edge_x, edge_y] = [x2 - x1, y2 - y1];
        let [point_x, point_y] = [x - x1, y - y1];
        let squared_length = (edge_x * edge_x + edge_y * edge_y).max(1e-12);
        let fraction = ((point_x * edge_x + point_y * edge_y) / squared_length).clamp(0.0, 1.0);
        (point_x - fraction * edge_x).powi(2) + (point_y - fraction * edge_y).powi(2)
    };
    iter_edges(vertices).map(compute_squared_distance).fold(f64::INFINITY, f64::min).sqrt() as f32
}
