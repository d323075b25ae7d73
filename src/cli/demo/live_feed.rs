//! Posts the live scenario's records to the demo's own service over HTTP, like any other feed.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

use super::routes::build_routes;
use crate::cli::output::write_json_lines;
use crate::cli::service_client::ServiceClient;
use crate::console::format_sign_in_link;
use crate::role::RoleContext;
use crate::runtime::{Runtime, get_wall_time};
use crate::sim::{Exhibition, LiveScenario, PresetSchedule};
use crate::wire::{MINUTE_MS, Millis};

/// The feed first backfills up to this much history, so that the statistics pages have data.
const MAX_BACKFILL_MS: Millis = 6 * 60 * MINUTE_MS;
/// A larger crowd gets a proportionally shorter backfill, which bounds the startup time.
const MAX_FULL_BACKFILL_VISITORS: Millis = 100;
/// The crowd grows linearly from this fraction of its size during the backfill.
const INITIAL_CROWD_FRACTION: f64 = 0.25;
const BACKFILL_SCAN_PERIOD_MS: Millis = 20_000;
const LIVE_SCAN_PERIOD_MS: Millis = 3000;
/// The last part of the backfill, which uses `LIVE_SCAN_PERIOD_MS`.
const RECENT_SPAN_MS: Millis = 2 * MINUTE_MS;
/// A request covers as many scan periods as fit in this many tuples, and at least one.
const TARGET_BATCH_TUPLES: Millis = 10_000;
const MAX_PERIODS_PER_BATCH: Millis = 3;
const SEND_INTERVAL: Duration = Duration::from_millis(500);

struct LiveFeed {
    scenario: LiveScenario,
    visitor_count: usize,
    schedule: watch::Receiver<PresetSchedule>,
    sent_until_ms: Millis,
    client: ServiceClient,
}

/// Adds the demo's routes and starts its feed. With `run_duration`, the service stops that long
/// after the backfill has finished.
pub fn start_feed(
    context: &mut RoleContext,
    venue: Exhibition,
    visitor_count: usize,
    run_duration: Option<Duration>,
) -> Result<()> {
    let (schedule_sender, schedule) = watch::channel(PresetSchedule::default());
    context.add_routes(build_routes(&context.authorizer, schedule_sender));
    let base_url = context.format_local_url();
    // The link is printed to a terminal and grants access to simulated data, so it does not expire.
    let code = context.authorizer.create_admin_sign_in_code(Millis::MAX);
    let link = format_sign_in_link(&base_url, &code.context("api.token is revoked")?);
    let data_dir = context.config.data_dir()?;
    let backfill_ms =
        MAX_BACKFILL_MS.min(MAX_BACKFILL_MS * MAX_FULL_BACKFILL_VISITORS / visitor_count as Millis);
    let mut feed = LiveFeed {
        scenario: LiveScenario::new(venue),
        visitor_count,
        schedule,
        sent_until_ms: get_wall_time().0 - backfill_ms,
        client: ServiceClient::new(&base_url, None, Some(&context.config.token_file()?))?,
    };
    context.spawn(move |runtime| {
        feed.send_until_now(runtime, INITIAL_CROWD_FRACTION)?;
        writeln!(
            io::stdout(),
            "\nThe simulation is now live. The console has a button for each attack. \
             Ctrl-C stops it.\n\
             Token files for the API: {}\n\
             Open the console: {link}",
            data_dir.display()
        )?;
        let start_time = Instant::now();
        while !runtime.is_stopping()
            && run_duration.is_none_or(|limit| start_time.elapsed() < limit)
        {
            runtime.sleep_unless_stopping(SEND_INTERVAL);
            feed.send_until_now(runtime, 1.0)?;
        }
        runtime.request_stop();
        Ok(())
    });
    Ok(())
}

impl LiveFeed {
    /// Sends all records up to the wall clock time, while the crowd grows from
    /// `initial_crowd_fraction` of `visitor_count` to all of it.
    fn send_until_now(&mut self, runtime: &Runtime, initial_crowd_fraction: f64) -> Result<()> {
        let start_ms = self.sent_until_ms;
        let now_ms = get_wall_time().0;
        let periods_per_batch =
            (TARGET_BATCH_TUPLES / self.visitor_count as Millis).clamp(1, MAX_PERIODS_PER_BATCH);
        while self.sent_until_ms < now_ms && !runtime.is_stopping() {
            let is_recent = now_ms - self.sent_until_ms <= RECENT_SPAN_MS;
            let period_ms = if is_recent { LIVE_SCAN_PERIOD_MS } else { BACKFILL_SCAN_PERIOD_MS };
            let span =
                self.sent_until_ms..now_ms.min(self.sent_until_ms + period_ms * periods_per_batch);
            self.sent_until_ms = span.end;

            let progress = (span.end - start_ms) as f64 / (now_ms - start_ms) as f64;
            let crowd_fraction = 1.0 - (1.0 - initial_crowd_fraction) * (1.0 - progress);
            let crowd_size = (self.visitor_count as f64 * crowd_fraction) as usize;
            let faults = self.schedule.borrow().build_faults();
            let records = self.scenario.simulate_span(span, crowd_size, period_ms, &faults);
            let mut json_lines = Vec::new();
            write_json_lines(records, &mut json_lines)?;

            let response = self.client.post_records(&json_lines)?;
            ensure!(
                response.status().is_success() || runtime.is_stopping(),
                "the service rejected the demo's readings with {}: {}",
                response.status(),
                response.body()
            );
        }
        Ok(())
    }
}
