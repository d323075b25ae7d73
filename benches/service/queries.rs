//! Response times of the API's history and live-state queries.

use std::time::Instant;

use itertools::Itertools;
use rand::RngExt;
use rssentry::sim::{self, EXHIBITS, START_MS};
use rssentry::wire::{DAY_MS, HOUR_MS};

use crate::support::*;
use crate::traffic::Traffic;

const VISITORS_PER_DAY: i64 = 1000;
const LIVE_TRAFFIC: Traffic = Traffic { phone_count: 20_000 };
const TRIAL_COUNT: usize = 11;

pub fn measure_latency() {
    let service = Service::start_embedded(get_model_directory(), "127.0.0.1:0");
    for day_index in 0..30 {
        assert_eq!(
            service.post_readings(&InputLine::to_json_lines(&simulate_day(day_index))).0,
            200
        );
    }
    for path in [
        "statistics/zones?by=hour",
        "statistics/zones?by=hour&format=csv",
        "statistics/zones?by=day",
        "statistics/flows?format=json",
        "statistics/heat?cell_m=1",
        "alerts?limit=200",
        "phones/v0-500/track?limit=1000",
    ] {
        let [day_result, month_result] = [1, 30].map(|day_count| {
            let end_ms = START_MS + day_count * DAY_MS;
            time_query(&service, &format!("{path}&from={START_MS}&to={end_ms}"))
        });
        println!(
            "{path}, {VISITORS_PER_DAY} visitors a day: 1 day {day_result}, 30 days {month_result}"
        );
    }

    let service = LIVE_TRAFFIC.start_warm_service();
    for path in ["phones?limit=5000", "phones/visitor-00000000007", "zones", "zones/eagle", "site"]
    {
        let result = time_query(&service, path);
        println!("{path}, {} live phones: {result}", LIVE_TRAFFIC.phone_count);
    }
}

/// Simulates visitors who arrive over ten hours and spend one minute at each of four exhibits.
/// One in a hundred is spoofed.
fn simulate_day(day_index: i64) -> Vec<InputLine> {
    let rng = &mut sim::create_rng(day_index as u64, "day");
    let mut lines = Vec::new();
    for visitor_index in 0..VISITORS_PER_DAY {
        let phone = format!("v{day_index}-{visitor_index}");
        let first_exhibit = rng.random_range(0..2) * 4;
        let arrival_ms = day_index * DAY_MS + visitor_index * 10 * HOUR_MS / VISITORS_PER_DAY;
        let visitor_scans = (0..24).map(|step| (first_exhibit + step as usize / 6, step * 10_000));
        let attacker_scans = (3..12)
            .map(|step| ((first_exhibit + 6) % EXHIBITS.len(), step * 10_000 + 1000))
            .filter(|_| visitor_index % 100 == 0);
        for (exhibit_index, offset_ms) in visitor_scans.chain(attacker_scans) {
            let scan = simulate_scan_at(&phone, exhibit_index, arrival_ms + offset_ms, rng);
            lines.push(InputLine::from_record(&sim::build_tuple_record(&scan, &EXHIBITION.aps)));
        }
    }
    lines.sort_by_key(|line| line.ts);
    lines
}

/// Returns the median response time of `/v1/PATH` and the response's size, formatted for output.
fn time_query(service: &Service, path: &str) -> String {
    let client = service.create_client();
    let run_trial = |_| {
        let start_time = Instant::now();
        let mut response = client.get(service.format_url(&format!("/v1/{path}"))).call().unwrap();
        assert_eq!(response.status(), 200, "{path}");
        let byte_count = response.body_mut().read_to_vec().unwrap().len();
        (start_time.elapsed(), byte_count)
    };
    let (median, byte_count) =
        (0..TRIAL_COUNT).map(run_trial).sorted().nth(TRIAL_COUNT / 2).unwrap();
    format!("{median:.1?} for {:.1} kB", byte_count as f64 / 1000.0)
}
