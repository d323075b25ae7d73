//! CPU time and state size of the AP monitor, with as many APs as the outage paper's site.

use std::sync::Arc;
use std::time::Instant;

use rssentry::ap_monitor::ApMonitor;
use rssentry::engine::ap_stats::{
    ApWindowStats, UnknownApStats, WINDOW_MS, compute_model_fingerprint,
};
use rssentry::model::Model;
use rssentry::sim::MultiDayScenario;
use rssentry::site::Site;

use crate::support::get_model_directory;

const AP_COUNT: i64 = 4249;
/// These APs go offline at noon on the last day.
const OUTAGE_AP_COUNT: i64 = 30;
const DAY_COUNT: i64 = 7;
const HEARTBEAT_INTERVAL_WINDOWS: i64 = 6;

pub fn measure_cost() {
    let model = Arc::new(Model::load(get_model_directory()).unwrap());
    let model_fingerprint = compute_model_fingerprint(&model);
    let mut monitor = ApMonitor::new(model, &Site::default());
    let build_heartbeat = |ap| {
        let stats = UnknownApStats { has_heartbeat: true, ..UnknownApStats::default() };
        (format!("AP-{ap}").into(), stats)
    };
    let outage_start_ms = MultiDayScenario::to_timestamp(DAY_COUNT - 1, 12, 0);
    let end_ms = MultiDayScenario::to_timestamp(DAY_COUNT, 0, 0);
    let start_time = Instant::now();
    for latest_ms in (MultiDayScenario::START_MS..end_ms).step_by(WINDOW_MS as usize) {
        let offline_count = if latest_ms >= outage_start_ms { OUTAGE_AP_COUNT } else { 0 };
        let phase = latest_ms / WINDOW_MS % HEARTBEAT_INTERVAL_WINDOWS;
        let due_aps =
            (offline_count..AP_COUNT).filter(|ap| ap % HEARTBEAT_INTERVAL_WINDOWS == phase);
        monitor.add_stats(ApWindowStats {
            model_fingerprint,
            latest_ms,
            unknown_aps: due_aps.map(build_heartbeat).collect(),
            ..ApWindowStats::default()
        });
        monitor.advance_to(latest_ms);
    }
    let seconds_per_day = start_time.elapsed().as_secs_f64() / DAY_COUNT as f64;
    let alert_ap_counts: Vec<_> =
        monitor.take_alerts().iter().map(|alert| alert.aps.len()).collect();
    assert_eq!(alert_ap_counts, [OUTAGE_AP_COUNT as usize]);
    println!(
        "AP monitor, {AP_COUNT} APs with one heartbeat per minute: \
         {seconds_per_day:.2} s per simulated day, {} KB of state",
        monitor.encode_state().len() / 1000
    );
}
