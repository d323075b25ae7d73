//! Raises `ap_outage` with `whole_feed` when no records arrive at all.

use super::DetectorContext;
use super::outage::{OutageDetector, list_floors};
use crate::ap_monitor::calendar::{Calendar, SLOT_MS, iter_surrounding_slots};
use crate::ap_monitor::count_history::CountHistory;
use crate::wire::{Alert, AlertState, ApOutage, Evidence, MINUTE_MS, Millis, derive_event_id};

/// Longer than the step by which a few records with wrong timestamps can advance the watermark.
const MIN_FEED_TIMEOUT_MS: Millis = 4 * MINUTE_MS;
/// The timeout of a feed without heartbeats. It applies only at times that are normally busy.
const READING_FEED_TIMEOUT_MS: Millis = 10 * MINUTE_MS;
/// A time is normally busy if a history of at least this many days predicts so.
const MIN_HISTORY_DAYS: i64 = 7;
/// This many slots before and after that time must be busy too.
const BUSY_RADIUS_SLOTS: i64 = 6;
/// A slot is busy if this many of its five minutes have records.
const MIN_BUSY_MINUTES: f32 = 4.5;

#[derive(Default)]
pub struct FeedOutageDetector {
    /// The start of the running timeout: the last window with records, or a later reset.
    pub idle_since_ms: Millis,
    /// Bit `n` is set if minute `n` of the current slot had records.
    pub active_minute_mask: u8,
    /// The number of minutes with records, per slot.
    pub history: CountHistory,
    pub incident: Option<FeedOutageIncident>,
}

pub struct FeedOutageIncident {
    pub since_ms: Millis,
    pub opened_ms: Millis,
    /// The number of monitored APs when the alert opened.
    pub expected_count: u32,
}

impl FeedOutageDetector {
    pub fn is_down(&self) -> bool {
        self.incident.is_some()
    }

    /// Records that the current window has records, and closes the alert if it is open. The
    /// closing alert reports `online_count` APs as online.
    pub fn record_activity(&mut self, online_count: u32, context: &mut DetectorContext<'_>) {
        let now_ms = context.now_ms;
        if let Some(incident) = self.incident.take() {
            let alert = incident.build_alert(AlertState::Closed, online_count, context);
            context.alerts.push(alert);
            // The APs reappear one by one, and their timeouts were caused by the feed.
            context.liveness.clear_overdue_since(self.idle_since_ms);
            context.liveness.reset_timeouts(now_ms);
        }
        self.idle_since_ms = now_ms;
        self.active_minute_mask |= 1 << ((now_ms - 1).rem_euclid(SLOT_MS) / MINUTE_MS);
    }

    /// Ends the slot at `ts`, and adds its number of active minutes to the history.
    pub fn record_sample(&mut self, ts: Millis) {
        self.history.record_count(ts, std::mem::take(&mut self.active_minute_mask).count_ones());
    }

    /// Opens the alert if the feed is idle in a way that an empty building does not explain.
    pub fn update_alert(
        &mut self,
        outage_detector: &mut OutageDetector,
        context: &mut DetectorContext<'_>,
    ) {
        if self.is_down() || !self.has_timed_out(outage_detector, context) {
            return;
        }
        let incident = self.incident.insert(FeedOutageIncident {
            since_ms: self.idle_since_ms,
            opened_ms: context.now_ms,
            expected_count: outage_detector.monitored_count,
        });
        let alert = incident.build_alert(AlertState::Open, 0, context);
        context.alerts.push(alert);
    }

    fn has_timed_out(
        &mut self,
        outage_detector: &mut OutageDetector,
        context: &DetectorContext<'_>,
    ) -> bool {
        let DetectorContext { now_ms, inventory, .. } = *context;
        let idle_ms = now_ms - self.idle_since_ms;
        if idle_ms < MIN_FEED_TIMEOUT_MS {
            return false;
        }
        let shortest_heartbeat_timeout_ms = context
            .liveness
            .iter(inventory)
            .filter(|(name, liveness)| {
                liveness.has_heartbeat_period() && !outage_detector.is_down(name)
            })
            .map(|(_, liveness)| liveness.timeout_ms())
            .min();
        match shortest_heartbeat_timeout_ms {
            Some(timeout_ms) => {
                let forecast = outage_detector.forecast_online_count(now_ms, &inventory.calendar);
                idle_ms >= timeout_ms && forecast.is_shortfall(0)
            }
            None => {
                idle_ms >= READING_FEED_TIMEOUT_MS
                    && self.is_normally_busy(now_ms, &inventory.calendar)
            }
        }
    }

    fn is_normally_busy(&mut self, now_ms: Millis, calendar: &Calendar) -> bool {
        if self.history.count_days() < MIN_HISTORY_DAYS {
            return false;
        }
        let baseline = self.history.get_baseline(calendar);
        iter_surrounding_slots(now_ms, BUSY_RADIUS_SLOTS)
            .all(|ts| baseline.forecast_count(ts) >= MIN_BUSY_MINUTES)
    }
}

impl FeedOutageIncident {
    fn build_alert(
        &self,
        state: AlertState,
        online_count: u32,
        context: &DetectorContext<'_>,
    ) -> Alert {
        let aps: Vec<String> = context
            .liveness
            .iter(context.inventory)
            .filter(|(_, liveness)| liveness.is_monitored())
            .map(|(name, _)| name.into())
            .collect();
        Alert {
            id: derive_event_id(b"ap_outage", self.since_ms, &[]),
            state,
            // Event time may have jumped back since the alert opened.
            ts: context.now_ms.max(self.opened_ms),
            phone: None,
            evidence: Evidence::ApOutage(ApOutage {
                since: self.since_ms,
                floors: list_floors(&aps, context.inventory),
                online: online_count,
                expected: self.expected_count,
                whole_feed: true,
            }),
            aps,
        }
    }
}
