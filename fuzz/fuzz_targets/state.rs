//! The engine either rejects a corrupt phone state, or continues from it without panicking.
//!
//! The input is a list of (offset, byte) mutations of the stored state of a phone under attack.
#![no_main]

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rssentry::engine::{Engine, Settings};
use rssentry::model::Model;
use rssentry::sim::{self, EXHIBITS, Exhibition, START_MS};
use rssentry::site::Scan;

struct Fixture {
    exhibition: Exhibition,
    model: Arc<Model>,
    state: Vec<u8>,
    /// The scans to push after `state` is restored.
    later_scans: Vec<Scan>,
}

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| {
    let exhibition = Exhibition::default();
    let rng = &mut sim::create_rng(1, "fuzz");
    let model = Arc::new(Model::load(Path::new("target/fuzz-demo/model")).unwrap());
    let mut scans: Vec<_> = (0..20)
        .map(|step| {
            let is_attacker = step > 4 && step % 2 == 0;
            let (_, location) = EXHIBITS[if is_attacker { 7 } else { 0 }];
            exhibition.simulate_scan("p", START_MS + step * 2500, location, rng)
        })
        .collect();
    let later_scans = scans.split_off(18);
    let mut engine = Engine::new(Arc::clone(&model), Settings::default());
    for scan in &scans {
        engine.push(&sim::build_tuple_record(scan, &exhibition.aps)).unwrap();
    }
    // A single reading, so that the state also has a pending tuple.
    let reading = later_scans[0].readings[0];
    engine
        .push(&sim::build_reading_record("p", START_MS + 44_000, reading, &exhibition.aps))
        .unwrap();
    let (_, state) = engine.snapshot_states().next().unwrap();
    Fixture { exhibition, model, state, later_scans }
});

libfuzzer_sys::fuzz_target!(|mutations: Vec<(u16, u8)>| {
    let Fixture { exhibition, model, state, later_scans } = &*FIXTURE;
    let mut corrupt_state = state.clone();
    for (offset, byte) in mutations {
        corrupt_state[usize::from(offset) % state.len()] = byte;
    }
    let mut engine = Engine::new(Arc::clone(model), Settings::default());
    let errors = engine.restore_states([("p", corrupt_state)]);
    assert_eq!(engine.phone_count() + errors.len(), 1);
    for scan in later_scans {
        engine.push(&sim::build_tuple_record(scan, &exhibition.aps)).ok();
    }
    engine.finish();
    assert_eq!((engine.counts().pending, engine.open_alert_count()), (0, 0));
});
