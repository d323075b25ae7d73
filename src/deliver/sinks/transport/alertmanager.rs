//! The Prometheus Alertmanager sink. Alertmanager expires an alert unless it is resent.

use std::collections::HashMap;

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use super::http::HttpEndpoint;
use super::{SendOutcome, Transport, send_sequentially};
use crate::config::sinks::SinkConfig;
use crate::deliver::sinks::format::fields::{
    extract_evidence, format_description, format_rfc3339, format_source_location, get_technique_id,
    to_variant_name,
};
use crate::deliver::sinks::message::Message;
use crate::deliver::sinks::notification::Notification;
use crate::runtime::get_wall_time;
use crate::wire::{AlertState, Millis};

const ALERTS_PATH: &str = "/api/v2/alerts";
/// How long an alert fires unless it is resent. It exceeds the default `group_interval`.
const ALERT_TTL_MS: Millis = 360_000;
/// Alertmanager's documentation asks clients to resend a resolved alert for this long.
const RESOLVED_RESEND_DURATION_MS: Millis = 300_000;
/// An alert that opens within this long after a failed request is treated as delayed.
const BACKLOG_WINDOW_MS: Millis = 60_000;
/// A delayed alert fires at least this long. If it were resolved at once, nobody would be paged.
const MIN_DELAYED_FIRING_MS: Millis = 60_000;

pub struct AlertmanagerTransport {
    endpoint: HttpEndpoint,
    open_by_id: HashMap<String, OpenAlert>,
    resolved: Vec<ResolvedAlert>,
    backlog_until_ms: Millis,
}

struct OpenAlert {
    /// As it was last sent.
    notification: Notification,
    /// The wall time before which a closing does not resolve it, or 0 if it was not delayed.
    fire_until_ms: Millis,
}

struct ResolvedAlert {
    notification: Notification,
    resolved_ms: Millis,
}

impl AlertmanagerTransport {
    pub fn new(sink: &SinkConfig) -> Result<Self> {
        let base_url = sink.url.trim_end_matches('/').trim_end_matches(ALERTS_PATH);
        let endpoint = HttpEndpoint::new(sink, format!("{base_url}{ALERTS_PATH}").parse()?)?;
        Ok(Self { endpoint, open_by_id: HashMap::new(), resolved: Vec::new(), backlog_until_ms: 0 })
    }

    fn post_alerts(&mut self, alerts: &[Value]) -> SendOutcome {
        let outcome = self.endpoint.post_json(&[], &json!(alerts).to_string());
        if outcome.failure_cause().is_some() {
            self.backlog_until_ms = get_wall_time().0 + BACKLOG_WINDOW_MS;
        }
        outcome
    }

    /// `is_closed_in_batch` says that the current batch also closes the alert.
    fn send_notification(
        &mut self,
        notification: &Notification,
        is_closed_in_batch: bool,
    ) -> SendOutcome {
        let id = &notification.alert.id;
        let now_ms = get_wall_time().0;
        let previous = self.open_by_id.get(id);
        let is_delayed = notification.alert.state == AlertState::Open
            && (is_closed_in_batch || now_ms < self.backlog_until_ms);
        let fire_until_ms = if is_delayed {
            now_ms + MIN_DELAYED_FIRING_MS
        } else {
            previous.map_or(0, |open| open.fire_until_ms)
        };
        let is_suppressed = notification.is_acknowledged || notification.close_reason.is_some();
        let is_firing = !is_suppressed && (!notification.is_closed() || now_ms < fire_until_ms);

        // Labels identify an alert, so if they have changed, the previous alert must be resolved.
        let labels = build_labels(notification);
        let superseded = previous
            .map(|open| &open.notification)
            .filter(|previous| build_labels(previous) != labels);
        let newly_resolved: Vec<_> = (superseded.into_iter())
            .chain((!is_firing).then_some(notification))
            .map(|notification| ResolvedAlert {
                notification: notification.clone(),
                resolved_ms: now_ms,
            })
            .collect();
        let mut alerts: Vec<_> = newly_resolved.iter().map(ResolvedAlert::to_json).collect();
        alerts.extend(is_firing.then(|| build_alert(notification, now_ms, now_ms + ALERT_TTL_MS)));

        let outcome = self.post_alerts(&alerts);
        if outcome.is_delivered() {
            self.resolved.retain(|resolved| build_labels(&resolved.notification) != labels);
            self.resolved.extend(newly_resolved);
            if notification.is_closed() {
                self.open_by_id.remove(id);
            } else {
                let open = OpenAlert { notification: notification.clone(), fire_until_ms };
                self.open_by_id.insert(id.clone(), open);
            }
        }
        outcome
    }
}

impl Transport for AlertmanagerTransport {
    fn send_messages(&mut self, messages: &[&Message]) -> Vec<SendOutcome> {
        // The config allows no zone events for this sink type.
        let notifications: Vec<_> =
            messages.iter().filter_map(|message| message.notification()).collect();
        send_sequentially(notifications.len(), |index| {
            let notification = notifications[index];
            let is_closed_in_batch = (notifications[index..].iter())
                .any(|later| later.is_closed() && later.alert.id == notification.alert.id);
            self.send_notification(notification, is_closed_in_batch)
        })
    }

    /// Resends the recently resolved alerts, and the open ones that are not acknowledged.
    fn send_keepalive(&mut self, open_notifications: Vec<Notification>) -> Result<()> {
        let now_ms = get_wall_time().0;
        self.resolved
            .retain(|resolved| now_ms - resolved.resolved_ms < RESOLVED_RESEND_DURATION_MS);
        let mut alerts: Vec<_> = self.resolved.iter().map(ResolvedAlert::to_json).collect();
        for notification in open_notifications.into_iter().filter(|open| !open.is_acknowledged) {
            alerts.push(build_alert(&notification, now_ms, now_ms + ALERT_TTL_MS));
            self.open_by_id
                .entry(notification.alert.id.clone())
                .or_insert(OpenAlert { notification, fire_until_ms: 0 });
        }
        if !alerts.is_empty()
            && let Some(cause) = self.post_alerts(&alerts).failure_cause()
        {
            bail!("{cause}");
        }
        Ok(())
    }
}

impl ResolvedAlert {
    fn to_json(&self) -> Value {
        build_alert(&self.notification, self.resolved_ms, self.resolved_ms)
    }
}

fn build_alert(notification: &Notification, now_ms: Millis, end_ms: Millis) -> Value {
    let alert = &notification.alert;
    let annotations = build_string_map([
        ("summary", Some(notification.title.clone())),
        ("description", Some(format_description(notification))),
        ("state", Some(to_variant_name(alert.state))),
        ("acknowledged", notification.is_acknowledged.then(|| "true".into())),
        ("phone", alert.phone.as_deref().map(Into::into)),
        ("mac", notification.unmasked_phone.clone()),
        ("aps", Some(alert.aps.join(", "))),
        ("look_at", format_source_location(alert)),
        ("evidence", Some(extract_evidence(alert).to_string())),
    ]);
    json!({
        "labels": build_labels(notification),
        "annotations": annotations,
        // A feed's clock may be ahead, and `endsAt` must not precede `startsAt`.
        "startsAt": format_rfc3339(alert.since().min(now_ms - 1)),
        "endsAt": format_rfc3339(end_ms),
        "generatorURL": notification.console_link,
    })
}

fn build_labels(notification: &Notification) -> Map<String, Value> {
    build_string_map([
        ("alertname", Some(notification.alert.kind().into())),
        ("source", Some("rssentry".into())),
        ("alert_id", Some(notification.alert.id.clone())),
        ("severity", Some(to_variant_name(notification.severity()))),
        ("technique", get_technique_id(&notification.alert).map(Into::into)),
        ("site", notification.site_name.clone()),
        ("storm", notification.group.as_ref().map(|_| "true".into())),
        ("test", notification.is_test.then(|| "true".into())),
    ])
}

/// Omits the entries whose value is `None`.
fn build_string_map<const N: usize>(entries: [(&str, Option<String>); N]) -> Map<String, Value> {
    entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))).collect()
}
