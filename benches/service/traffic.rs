//! Generates millions of tuples from a small pool of simulated scans.

use std::ops::Range;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use rssentry::sim::{self, EXHIBITS, START_MS};

use crate::support::*;

const TUPLES_PER_REQUEST: usize = 20_000;
const TUPLES_PER_KAFKA_FLUSH: usize = 200_000;
/// After this many tuples, each phone has entered its zone and had its dwell event.
const WARM_UP_TUPLES_PER_PHONE: usize = 6;

/// The `rss` objects of simulated scans, as JSON. Index `i` is from exhibit `i % EXHIBITS.len()`.
static RSS_POOL: LazyLock<Vec<String>> = LazyLock::new(|| {
    let rng = &mut sim::create_rng(1, "stock");
    let simulate_rss = |index| {
        let scan = simulate_scan_at("", index % EXHIBITS.len(), 0, rng);
        let tuple = serde_json::to_value(sim::build_tuple_record(&scan, &EXHIBITION.aps)).unwrap();
        tuple["rss"].to_string()
    };
    (0..1000 * EXHIBITS.len()).map(simulate_rss).collect()
});

pub fn compute_mean_aps_per_tuple() -> f32 {
    let reading_count: usize = RSS_POOL.iter().map(|rss| rss.matches(':').count()).sum();
    reading_count as f32 / RSS_POOL.len() as f32
}

/// An endless sequence of tuples from stationary phones, which report round-robin every 5 s.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub phone_count: usize,
}

impl Traffic {
    /// The number of tuples that [`Self::start_warm_service`] posts.
    pub const fn count_warm_up_tuples(self) -> usize {
        WARM_UP_TUPLES_PER_PHONE * self.phone_count
    }

    /// Builds the tuple at `index`. Its phone ID has the length of a pseudonym.
    pub fn build_line(self, index: usize) -> InputLine {
        let round = index / self.phone_count;
        let phone_index = index % self.phone_count;
        let rss = &RSS_POOL[(phone_index + round * EXHIBITS.len()) % RSS_POOL.len()];
        let phone = format!("visitor-{phone_index:011}");
        let ts = START_MS + (index * 5000 / self.phone_count) as i64;
        InputLine { json: format!(r#"{{"phone":"{phone}","ts":{ts},"rss":{rss}}}"#), phone, ts }
    }

    pub fn build_lines(self, indices: Range<usize>) -> Vec<InputLine> {
        indices.map(|index| self.build_line(index)).collect()
    }

    pub fn post_tuples(self, indices: Range<usize>, service: &Service) {
        for start in indices.clone().step_by(TUPLES_PER_REQUEST) {
            let lines = self.build_lines(start..indices.end.min(start + TUPLES_PER_REQUEST));
            let (status, receipt) = service.post_readings(&InputLine::to_json_lines(&lines));
            assert!(status == 200 && receipt["rejected"] == 0, "{receipt}");
        }
    }

    pub fn produce_tuples(self, tuple_count: usize, deployment: &Deployment) {
        for start in (0..tuple_count).step_by(TUPLES_PER_KAFKA_FLUSH) {
            let end = tuple_count.min(start + TUPLES_PER_KAFKA_FLUSH);
            deployment.send_readings(&self.build_lines(start..end));
        }
    }

    /// Starts an embedded service, posts the warm-up tuples, and waits until it is idle.
    pub fn start_warm_service(self) -> Service {
        let service = Service::start_embedded(get_model_directory(), "127.0.0.1:0");
        self.post_tuples(0..self.count_warm_up_tuples(), &service);
        // A query waits for the history writer, whose work must not overlap the measurement.
        service.get("/v1/alerts");
        thread::sleep(Duration::from_secs(1));
        service
    }
}
