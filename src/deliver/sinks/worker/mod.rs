//! One sink's thread: reads the event log, sends the due messages, and commits its progress.

mod health;
mod lease;

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;

use self::health::SinkHealth;
use self::lease::LeaseState;
use super::enricher::Enricher;
use super::metrics::SinkMetrics;
use super::notifier::{NotifyContext, Suppressions};
use super::transport::Transport;
use crate::config::Config;
use crate::config::sinks::{EventCategory, SinkConfig};
use crate::deliver::erasure::remove_erased_events;
use crate::deliver::event_log::{EventLogCursor, LoggedEvent};
use crate::deliver::{ErasedPhones, find_acknowledgement, find_silence};
use crate::runtime::{Runtime, SharedStore, get_wall_time};
use crate::telemetry::Heartbeat;
use crate::wire::{Alert, Event};

const POLL_TIMEOUT: Duration = Duration::from_millis(500);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
/// This and one last batch fit within the service's shutdown timeout.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

pub struct SinkWorker<'a> {
    name: &'a str,
    sink: &'a SinkConfig,
    runtime: &'a Runtime,
    cursor: Box<dyn EventLogCursor>,
    transport: Box<dyn Transport>,
    enricher: Enricher<'a>,
    health: SinkHealth<'a>,
    erased_phones: watch::Receiver<ErasedPhones>,
    keepalive_at: Instant,
    /// When to commit, or `None` if nothing has changed since the last commit.
    commit_at: Option<Instant>,
    /// Whether the service has stopped and the event log has no events left.
    is_log_closed: bool,
}

impl Suppressions for SharedStore {
    fn is_acknowledged(&self, alert: &Alert) -> bool {
        find_acknowledgement(self, alert).is_some()
    }

    fn is_silenced(&self, alert: &Alert) -> bool {
        find_silence(self, alert).is_some()
    }
}

impl<'a> SinkWorker<'a> {
    pub fn new(
        name: &'a str,
        config: &'a Config,
        runtime: &'a Runtime,
        cursor: Box<dyn EventLogCursor>,
        transport: Box<dyn Transport>,
        metrics: SinkMetrics,
        erased_phones: watch::Receiver<ErasedPhones>,
    ) -> Self {
        let sink = &config.sinks.0[name];
        Self {
            name,
            sink,
            runtime,
            cursor,
            transport,
            enricher: Enricher { sink, runtime, show_macs: config.deliver.show_macs },
            health: SinkHealth::new(name, metrics),
            erased_phones,
            keepalive_at: Instant::now(),
            commit_at: None,
            is_log_closed: false,
        }
    }

    /// Runs until shutdown. Every error is retried with backoff, so a sink never stops the service.
    pub fn run(mut self, heartbeat: &Heartbeat) {
        let mut lease = None;
        let mut drain_deadline = None;
        loop {
            heartbeat.report_ready();
            let is_idle = self.run_iteration(&mut lease).unwrap_or_else(|error| {
                self.health.record_failure(&format!("{error:#}"), Duration::ZERO);
                self.runtime.sleep_unless_stopping(self.health.remaining_backoff());
                true
            });
            if self.runtime.is_stopping() {
                let deadline =
                    *drain_deadline.get_or_insert_with(|| Instant::now() + DRAIN_TIMEOUT);
                let can_deliver = lease.is_some() && !self.health.is_failing();
                let is_drained = self.is_log_closed && is_idle;
                if !can_deliver || is_drained || Instant::now() > deadline {
                    break;
                }
            }
        }
        if let Some(lease) = &mut lease
            && self.commit_at.is_some()
            && let Err(error) = (lease.fits_in_final_checkpoint())
                .and_then(|includes_outbox| self.commit_progress(lease, includes_outbox))
        {
            tracing::warn!(
                "sink {}: cannot commit at shutdown, so messages may be sent again: {error:#}",
                self.name
            );
        }
    }

    /// Returns whether the iteration was idle: it attempted to send no message.
    fn run_iteration(&mut self, lease: &mut Option<LeaseState>) -> Result<bool> {
        let Some(lease) = self.refresh_lease(lease)? else {
            self.health.reset();
            self.commit_at = None;
            self.runtime.sleep_unless_stopping(POLL_TIMEOUT);
            return Ok(true);
        };
        if self.commit_at.is_some_and(|commit_at| commit_at <= Instant::now()) {
            self.commit_progress(lease, false)?;
        }
        let has_read_all_alerts = self.read_events(lease)?;
        self.process_events(lease, has_read_all_alerts)?;
        self.health.record_lag(&lease.outbox, get_wall_time().0);
        if self.health.is_in_backoff() {
            return Ok(true);
        }
        let has_sent = self.send_batch(lease);
        if self.keepalive_at <= Instant::now()
            && !self.health.is_in_backoff()
            && !self.runtime.is_stopping()
        {
            self.send_keepalive(lease)?;
        }
        Ok(!has_sent)
    }

    /// Returns the state of the current lease, or `None` while another instance serves the sink.
    fn refresh_lease<'l>(
        &mut self,
        lease: &'l mut Option<LeaseState>,
    ) -> Result<Option<&'l mut LeaseState>> {
        let lease_id = self.cursor.poll_lease()?;
        lease.take_if(|lease| Some(lease.id) != lease_id);
        if let Some(lease_id) = lease_id
            && lease.is_none()
        {
            self.keepalive_at = Instant::now();
            // The checkpoint may name a phone that was erased since it was written.
            self.erased_phones.mark_changed();
            let restored = lease.insert(LeaseState::restore(lease_id, &*self.cursor)?);
            // The checkpoint may be from an earlier config, in which the sink got zone events.
            if !self.sink.subscribes_to(EventCategory::Zones) {
                restored.outbox.retain_mut(|message| message.notification().is_some());
            }
        }
        Ok(lease.as_mut())
    }

    /// Reads events of each category for which `lease` has capacity. This is where the thread blocks
    /// when it has no work. Returns whether the event log was polled for alerts and had none.
    fn read_events(&mut self, lease: &mut LeaseState) -> Result<bool> {
        let has_work = lease.has_work(Instant::now());
        let timeout =
            if has_work { self.health.remaining_backoff().min(POLL_TIMEOUT) } else { POLL_TIMEOUT };
        let categories = filter_categories(|category| {
            lease.can_commit(category) || (!has_work && lease.can_read_ahead(category))
        });
        if self.is_log_closed || categories.is_empty() {
            self.runtime.sleep_unless_stopping(timeout);
            return Ok(false);
        }
        let events = self.cursor.poll_events(&categories, timeout)?;
        self.is_log_closed = events.is_none();
        let mut events = events.unwrap_or_default();
        let has_alert = events.iter().any(|logged| matches!(logged.event, Event::Alert(_)));
        if !events.is_empty() {
            self.schedule_commit();
        }
        remove_erased_events(&self.erased_phones.borrow(), &mut events);
        for LoggedEvent { event, .. } in events {
            if self.sink.subscribes_to(EventCategory::of_event(&event)) {
                lease.add_event(event);
            }
        }
        Ok(categories.contains(&EventCategory::Alerts) && !has_alert)
    }

    /// Converts pending alerts to messages, and checkpoints new notifications before they are sent.
    fn process_events(&mut self, lease: &mut LeaseState, has_read_all_alerts: bool) -> Result<()> {
        if self.erased_phones.has_changed().unwrap_or(false) {
            lease.remove_erased_phones(&self.erased_phones.borrow_and_update());
        }
        let context = NotifyContext {
            suppressions: &self.runtime.shared_store,
            roll_up_after: self.sink.roll_up_after(),
            now_ms: get_wall_time().0,
            notifications: Vec::new(),
        };
        lease.fill_outbox(has_read_all_alerts, context);
        if lease.needs_checkpoint {
            lease.write_checkpoint(&mut *self.cursor)?;
        }
        Ok(())
    }

    /// Returns whether any message was due.
    fn send_batch(&mut self, lease: &mut LeaseState) -> bool {
        let (indices, messages): (Vec<_>, Vec<_>) = (lease.outbox.select_batch(Instant::now()))
            .into_iter()
            .map(|(index, message)| (index, self.enricher.enrich_message(message)))
            .unzip();
        if messages.is_empty() {
            return false;
        }
        let messages: Vec<_> = messages.iter().map(AsRef::as_ref).collect();
        let outcomes: Vec<_> =
            indices.into_iter().zip(self.transport.send_messages(&messages)).collect();
        let report = lease.outbox.apply_outcomes(&outcomes, Instant::now());
        self.schedule_commit();
        self.health.record_batch(&report, outcomes.iter().map(|(_, outcome)| outcome));
        true
    }

    fn send_keepalive(&mut self, lease: &LeaseState) -> Result<()> {
        let open_notifications = (lease.notifier.open_notifications())
            .map(|notification| self.enricher.enrich_notification(notification))
            .collect();
        self.transport.send_keepalive(open_notifications)?;
        if lease.outbox.is_empty() {
            self.health.record_success();
        }
        self.keepalive_at = Instant::now() + KEEPALIVE_INTERVAL;
        Ok(())
    }

    fn schedule_commit(&mut self) {
        self.commit_at.get_or_insert_with(|| Instant::now() + COMMIT_INTERVAL);
    }

    /// Commits the position of each category whose undelivered messages fit in the checkpoint.
    /// With `includes_outbox`, the zone events do so however many they are.
    fn commit_progress(&mut self, lease: &mut LeaseState, includes_outbox: bool) -> Result<()> {
        let categories = filter_categories(|category| {
            lease.can_commit(category) || (includes_outbox && category == EventCategory::Zones)
        });
        if categories.contains(&EventCategory::Zones) {
            lease.outbox.mark_all_checkpointed();
        }
        lease.write_checkpoint(&mut *self.cursor)?;
        self.cursor.commit_positions(&categories)?;
        if categories == EventCategory::ALL {
            self.commit_at = None;
        }
        Ok(())
    }
}

fn filter_categories(predicate: impl Fn(EventCategory) -> bool) -> Vec<EventCategory> {
    EventCategory::ALL.into_iter().filter(|&category| predicate(category)).collect()
}
