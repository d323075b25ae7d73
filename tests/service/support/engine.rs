//! An in-process engine and simulated input for it.

use std::sync::{Arc, LazyLock};

use rssentry::engine::{Engine, Settings};
use rssentry::model::Model;
use rssentry::sim::{self, EXHIBITS, Exhibition, START_MS, SeededRng};
use rssentry::site::Scan;
use rssentry::wire::{Event, Millis, Position};

use super::get_model_directory;

pub static EXHIBITION: LazyLock<Exhibition> = LazyLock::new(Exhibition::default);

/// Creates an engine without a service around it, for tests that control the clock.
pub fn create_engine(settings: Settings) -> Engine {
    static MODEL: LazyLock<Arc<Model>> =
        LazyLock::new(|| Arc::new(Model::load(get_model_directory()).unwrap()));
    Engine::new(Arc::clone(&MODEL), settings)
}

/// Simulates a scan at `EXHIBITS[exhibit_index]`, `offset_ms` after [`START_MS`].
pub fn simulate_scan_at(
    phone: &str,
    exhibit_index: usize,
    offset_ms: Millis,
    rng: &mut SeededRng,
) -> Scan {
    EXHIBITION.simulate_scan(phone, START_MS + offset_ms, EXHIBITS[exhibit_index].1, rng)
}

/// Returns whether `engine` accepted the tuple.
pub fn push_tuple(engine: &mut Engine, scan: &Scan) -> bool {
    engine.push(&sim::build_tuple_record(scan, &EXHIBITION.aps)).is_ok()
}

pub fn drain_positions(engine: &mut Engine) -> Vec<Position> {
    engine.flush();
    let into_position =
        |event| if let Event::Position(position) = event { Some(position) } else { None };
    engine.drain().events.filter_map(into_position).collect()
}
