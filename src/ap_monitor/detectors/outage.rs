//! Raises `ap_outage` for APs that become overdue together, unless the baseline predicts it, as it
//! does for a nightly power-off.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use compact_str::CompactString;
use itertools::Itertools;

use super::DetectorContext;
use crate::ap_monitor::baseline::CountSample;
use crate::ap_monitor::calendar::{Calendar, iter_surrounding_slots};
use crate::ap_monitor::count_history::CountHistory;
use crate::ap_monitor::inventory::ApInventory;
use crate::ap_monitor::liveness::ApLiveness;
use crate::stats::median;
use crate::wire::{Alert, AlertState, ApOutage, Evidence, MINUTE_MS, Millis, derive_event_id};

/// APs that become overdue within this time of each other form one incident.
const GROUPING_WINDOW_MS: Millis = 15 * MINUTE_MS;
/// An AP that fails again within this time is flapping. It must then stay online for as long.
const FLAP_WINDOW_MS: Millis = 30 * MINUTE_MS;
/// Phones can miss one or two APs for a while. A smaller group without heartbeats is therefore
/// reported only after [`GROUPING_WINDOW_MS`].
const MIN_GROUP_SIZE: usize = 3;
/// The forecast is corrected by its error over the last hour, so that APs added since the fit
/// cannot mask an outage.
const RECENT_SAMPLE_COUNT: usize = 12;
/// A recurring power-off may start or end this many slots early or late.
const SCHEDULE_TOLERANCE_SLOTS: i64 = 2;

#[derive(Default)]
pub struct OutageDetector {
    /// `online_count`, per slot.
    pub history: CountHistory,
    /// The latest values of [`Self::count_accounted_aps`].
    pub recent_samples: VecDeque<CountSample>,
    pub incidents: Vec<OutageIncident>,
    /// By AP name: when its incident closed, within the last [`FLAP_WINDOW_MS`].
    pub recovery_times_ms: BTreeMap<CompactString, Millis>,
    pub monitored_count: u32,
    /// The monitored APs that are not overdue.
    pub online_count: u32,
}

pub struct OutageIncident {
    pub alert_id: String,
    pub since_ms: Millis,
    pub opened_ms: Millis,
    /// Every AP that has been part of the incident.
    pub affected_aps: BTreeSet<CompactString>,
    /// The affected APs that are still overdue.
    pub down_aps: BTreeSet<CompactString>,
    /// When one of the APs was last down. `Some` only if they are flapping.
    pub last_flap_ms: Option<Millis>,
}

pub struct OnlineForecast {
    /// How many APs should be online at least.
    expected_count: f32,
    /// How many fewer may be online by chance.
    tolerance: f32,
}

impl OnlineForecast {
    pub fn is_shortfall(&self, online_count: u32) -> bool {
        self.expected_count - online_count as f32 > self.tolerance
    }
}

impl OutageDetector {
    pub fn is_down(&self, ap_name: &str) -> bool {
        self.incidents.iter().any(|incident| incident.down_aps.contains(ap_name))
    }

    pub fn count_open_alerts(&self) -> usize {
        self.incidents.len()
    }

    /// The APs that are online or already reported in an open incident.
    fn count_accounted_aps(&self) -> u32 {
        let down_count: usize = self.incidents.iter().map(|incident| incident.down_aps.len()).sum();
        self.online_count + down_count as u32
    }

    pub fn update_counts(&mut self, context: &DetectorContext<'_>) {
        let (mut monitored_count, mut online_count) = (0, 0);
        for (_, liveness) in context.liveness.iter(context.inventory) {
            if liveness.is_monitored() {
                monitored_count += 1;
                online_count += u32::from(!liveness.is_overdue());
            }
        }
        // APs that start or stop being monitored must not change the number of missing APs.
        for sample in &mut self.recent_samples {
            sample.count = (sample.count + monitored_count).saturating_sub(self.monitored_count);
        }
        self.monitored_count = monitored_count;
        self.online_count = online_count;
    }

    pub fn record_sample(&mut self, ts: Millis) {
        if self.monitored_count > 0 {
            self.history.record_count(ts, self.online_count);
        }
        self.recent_samples.retain(|sample| sample.ts < ts);
        let excess_count = self.recent_samples.len().saturating_sub(RECENT_SAMPLE_COUNT - 1);
        self.recent_samples.drain(..excess_count);
        self.recent_samples.push_back(CountSample { ts, count: self.count_accounted_aps() });
    }

    pub fn forecast_online_count(&mut self, now_ms: Millis, calendar: &Calendar) -> OnlineForecast {
        let baseline = self.history.get_baseline(calendar);
        let residuals = self
            .recent_samples
            .iter()
            .map(|sample| sample.count as f32 - baseline.forecast_count(sample.ts));
        let lowest_forecast = iter_surrounding_slots(now_ms, SCHEDULE_TOLERANCE_SLOTS)
            .map(|ts| baseline.forecast_count(ts))
            .fold(f32::MAX, f32::min);
        let corrected = median(residuals).map_or(f32::MAX, |residual| lowest_forecast + residual);
        OnlineForecast {
            expected_count: corrected.min(self.monitored_count as f32),
            tolerance: baseline.get_tolerance(now_ms),
        }
    }

    /// Opens, updates and closes alerts. The feed last had records at `feed_active_ms`.
    pub fn update_alerts(&mut self, feed_active_ms: Millis, context: &mut DetectorContext<'_>) {
        let DetectorContext { now_ms, inventory, .. } = *context;
        let is_overdue = |name: &str| {
            context.liveness.find_by_name(name, inventory).is_some_and(ApLiveness::is_overdue)
        };
        let mut changed_ids = BTreeSet::new();
        for incident in &mut self.incidents {
            if incident.update_down_aps(now_ms, is_overdue) {
                changed_ids.insert(incident.alert_id.clone());
            }
        }
        self.recovery_times_ms.retain(|_, recovered_ms| now_ms - *recovered_ms < FLAP_WINDOW_MS);
        let failed_aps = self.find_new_failures(feed_active_ms, context);
        if let Some(incident) = self.add_to_incident(&failed_aps, now_ms) {
            changed_ids.insert(incident.alert_id.clone());
        }
        for incident in &self.incidents {
            if changed_ids.contains(&incident.alert_id) {
                context.alerts.push(self.build_alert(incident, now_ms, inventory));
            }
        }
        for incident in self.incidents.extract_if(.., |incident| incident.has_ended(now_ms)) {
            self.recovery_times_ms
                .extend(incident.affected_aps.into_iter().map(|name| (name, now_ms)));
        }
    }

    /// The overdue APs, with their names, that are in no incident yet and must be reported now.
    fn find_new_failures<'a>(
        &mut self,
        feed_active_ms: Millis,
        context: &'a DetectorContext<'_>,
    ) -> Vec<(&'a str, &'a ApLiveness)> {
        let DetectorContext { now_ms, inventory, .. } = *context;
        let accounted_count = self.count_accounted_aps();
        if accounted_count >= self.monitored_count
            || !self
                .forecast_online_count(now_ms, &inventory.calendar)
                .is_shortfall(accounted_count)
        {
            return Vec::new();
        }
        // A timeout is attributed to the AP only if the feed has had records since.
        let unreported = context.liveness.iter(inventory).filter(|(name, liveness)| {
            liveness.overdue_since_ms.is_some_and(|since_ms| since_ms <= feed_active_ms)
                && !self.is_down(name)
        });
        let (recent, older): (Vec<_>, Vec<_>) = unreported.partition(|(_, liveness)| {
            liveness.overdue_duration_ms(now_ms)
                <= Some(GROUPING_WINDOW_MS + liveness.grouping_delay_ms())
        });
        if recent.is_empty() && now_ms - feed_active_ms <= MINUTE_MS {
            // For example, APs that were powered off on schedule but have not come back.
            return older;
        }
        let is_group_complete = recent.iter().any(|(_, liveness)| {
            liveness.overdue_duration_ms(now_ms) >= Some(liveness.grouping_delay_ms())
        });
        let is_conclusive = recent.len() >= MIN_GROUP_SIZE
            || recent.iter().any(|(_, liveness)| liveness.has_heartbeat_period());
        if is_group_complete && is_conclusive { recent } else { Vec::new() }
    }

    /// Adds `failed_aps` to the latest incident or to a new one, and returns that incident.
    /// Returns `None` if `failed_aps` is empty.
    fn add_to_incident(
        &mut self,
        failed_aps: &[(&str, &ApLiveness)],
        now_ms: Millis,
    ) -> Option<&OutageIncident> {
        let since_ms = failed_aps.iter().map(|(_, liveness)| liveness.idle_since_ms).min()?;
        let names = failed_aps.iter().map(|&(name, _)| name).collect_vec();
        let is_flapping = names.iter().all(|&name| self.recovery_times_ms.contains_key(name));
        let can_join_latest = self.incidents.last().is_some_and(|latest| {
            now_ms - latest.opened_ms <= GROUPING_WINDOW_MS
                && latest.last_flap_ms.is_some() == is_flapping
        });
        if !can_join_latest {
            self.incidents.push(OutageIncident {
                alert_id: derive_event_id(b"ap_outage", now_ms, &names),
                since_ms,
                opened_ms: now_ms,
                affected_aps: BTreeSet::new(),
                down_aps: BTreeSet::new(),
                last_flap_ms: is_flapping.then_some(now_ms),
            });
        }
        let incident = self.incidents.last_mut()?;
        incident.affected_aps.extend(names.iter().copied().map(CompactString::from));
        incident.down_aps.extend(names.into_iter().map(CompactString::from));
        Some(incident)
    }

    fn build_alert(
        &self,
        incident: &OutageIncident,
        now_ms: Millis,
        inventory: &ApInventory,
    ) -> Alert {
        let (state, ap_names) = if incident.down_aps.is_empty() {
            (AlertState::Closed, &incident.affected_aps)
        } else if now_ms == incident.opened_ms {
            (AlertState::Open, &incident.down_aps)
        } else {
            (AlertState::Updated, &incident.down_aps)
        };
        let aps = ap_names.iter().map(CompactString::to_string).collect_vec();
        Alert {
            id: incident.alert_id.clone(),
            state,
            ts: now_ms,
            phone: None,
            evidence: Evidence::ApOutage(ApOutage {
                since: incident.since_ms,
                floors: list_floors(&aps, inventory),
                online: self.online_count,
                expected: self.count_accounted_aps(),
                whole_feed: false,
            }),
            aps,
        }
    }
}

impl OutageIncident {
    /// Updates `down_aps`, and returns whether the change must be reported. For flapping APs, only
    /// the end of the incident is.
    fn update_down_aps(&mut self, now_ms: Millis, is_overdue: impl Fn(&str) -> bool) -> bool {
        let Some(last_flap_ms) = &mut self.last_flap_ms else {
            let previous_count = self.down_aps.len();
            self.down_aps.retain(|name| is_overdue(name));
            return self.down_aps.len() < previous_count;
        };
        self.down_aps = self.affected_aps.iter().filter(|name| is_overdue(name)).cloned().collect();
        if !self.down_aps.is_empty() {
            *last_flap_ms = now_ms;
        }
        self.has_ended(now_ms)
    }

    fn has_ended(&self, now_ms: Millis) -> bool {
        self.down_aps.is_empty()
            && self.last_flap_ms.is_none_or(|flap_ms| now_ms - flap_ms >= FLAP_WINDOW_MS)
    }
}

/// The distinct floors of the APs in `ap_names`, sorted.
pub(super) fn list_floors(ap_names: &[String], inventory: &ApInventory) -> Vec<String> {
    let floors = ap_names.iter().filter_map(|name| inventory.find_floor(name));
    floors.sorted().dedup().map_into().collect()
}
