//! Memory, restore time, throughput and latency of the built binary.
//!
//! Pass benchmark names as arguments to run only those.

mod ap_monitor;
mod baseline;
mod commands;
mod grid;
mod ingest;
mod memory;
mod queries;
mod sinks;
mod subscribers;
#[allow(dead_code, unused_imports, reason = "only the tests use some of the helpers")]
#[path = "../../tests/service/support/mod.rs"]
mod support;
mod timing;
mod traffic;

fn main() {
    let selected_names: Vec<_> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let benchmarks: [(&str, fn()); _] = [
        // These run first, because the later ones leave the broker busy with log compaction.
        ("latency", timing::measure_latency),
        ("idle", timing::measure_idle_cpu),
        ("start-up", timing::measure_startup_time),
        ("baseline", baseline::measure_throughput),
        ("ingest", ingest::measure_throughput),
        ("subscribers", subscribers::measure_overhead),
        ("queries", queries::measure_latency),
        ("sinks", sinks::measure_throughput),
        ("ap-monitor", ap_monitor::measure_cost),
        ("live-phones", memory::measure_live_phones),
        ("live-phones-on-kafka", memory::measure_live_phones_on_kafka),
        ("one-shot-ids", memory::measure_one_shot_ids),
        ("restore", timing::measure_restore_time),
        ("commands", commands::measure_scaling),
    ];
    for (name, run_benchmark) in benchmarks {
        if selected_names.is_empty() || selected_names.iter().any(|selected| selected == name) {
            run_benchmark();
        }
    }
}
