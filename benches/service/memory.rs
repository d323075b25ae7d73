//! Peak memory with a million live phones, and under a flood of one-shot IDs.

use std::fs;

use crate::support::*;
use crate::traffic::{Traffic, compute_mean_aps_per_tuple};

const MILLION: usize = 1_000_000;
/// One more than the window length, so that every phone's state reaches its full size.
const TUPLES_PER_PHONE: usize = 4;

/// Returns the peak resident set size of the process.
fn read_peak_memory_mib(service: &Service) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", service.pid())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    kib.unwrap().trim().parse::<usize>().unwrap() / 1024
}

fn print_peak_memory(mode: &str, service: &Service) {
    let phone_count = service.fetch_metric("phones");
    let peak_memory_mib = read_peak_memory_mib(service);
    println!(
        "{phone_count} live phones, {:.1} APs per tuple, {mode}: peak {peak_memory_mib} MiB",
        compute_mean_aps_per_tuple()
    );
}

pub fn measure_live_phones() {
    let service = Service::start_embedded(get_model_directory(), "127.0.0.1:0");
    Traffic { phone_count: MILLION }.post_tuples(0..TUPLES_PER_PHONE * MILLION, &service);
    print_peak_memory("embedded", &service);
}

pub fn measure_live_phones_on_kafka() {
    let deployment = Deployment::with_partitions(6);
    Traffic { phone_count: MILLION }.produce_tuples(TUPLES_PER_PHONE * MILLION, &deployment);
    // `max_phones` is split evenly between partitions but phones are not, hence the 2% margin.
    let service = Service::spawn(
        deployment.create_command("run", "a").env("RSSENTRY_ENGINE__MAX_PHONES", "1020000"),
    );
    wait_until("every record", || {
        service.fetch_metric("records_read_total") == TUPLES_PER_PHONE * MILLION
    });
    print_peak_memory("on 6 partitions", &service);
}

pub fn measure_one_shot_ids() {
    let service = Service::start_embedded(get_model_directory(), "127.0.0.1:0");
    let traffic = Traffic { phone_count: 10 * MILLION };
    for (start_millions, end_millions) in [(0, 1), (1, 2), (2, 5), (5, 10)] {
        traffic.post_tuples(start_millions * MILLION..end_millions * MILLION, &service);
        println!(
            "{end_millions} million one-shot IDs: {} in memory, peak {} MiB",
            service.fetch_metric("phones"),
            read_peak_memory_mib(&service)
        );
    }
}
