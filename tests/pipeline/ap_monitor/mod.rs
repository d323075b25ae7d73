//! Tests of the AP monitor on simulated days and on real surveys, and their shared helpers.

mod life_cycle;
mod outages;
mod real_data;
mod spoofing;
mod state;

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use rssentry::ap_monitor::ApMonitor;
use rssentry::engine::Settings;
use rssentry::eval::OfflineDriver;
use rssentry::sim::{Exhibition, Fault, MultiDayScenario};
use rssentry::site::{ApIndex, Site};
use rssentry::wire::{Alert, AlertState, ApHealth, Event, Millis, Record, Verdict};

use crate::support::{EXHIBITION, MODEL, create_engine};

const UPPER_FLOOR_APS: Range<ApIndex> = Exhibition::UPPER_FLOOR_APS;

struct MonitorOutput {
    /// The alerts about APs, without those about phones.
    alerts: Vec<Alert>,
    verdicts: Vec<Verdict>,
    monitor: ApMonitor,
}

impl MonitorOutput {
    fn list_opened_alerts(&self) -> Vec<&Alert> {
        self.alerts.iter().filter(|alert| alert.state == AlertState::Open).collect()
    }

    /// Asserts that exactly one alert opened, that it is of `kind`, and that it closed. Returns its
    /// opening and closing events.
    #[track_caller]
    fn expect_single_alert(&self, kind: &str) -> (&Alert, &Alert) {
        let alerts = &self.alerts;
        let opened_kinds = self.list_opened_alerts().into_iter().map(Alert::kind).collect_vec();
        assert_eq!(opened_kinds, [kind], "{alerts:#?}");
        let opened = &alerts[0];
        let closed = alerts.last().unwrap();
        assert!(alerts.iter().all(|alert| alert.id == opened.id));
        assert_eq!(closed.state, AlertState::Closed, "{alerts:#?}");
        (opened, closed)
    }

    fn get_ap_health(&self, ap: ApIndex) -> ApHealth {
        let mut aps = self.monitor.get_health().aps.into_iter();
        aps.find(|health| health.name == EXHIBITION.aps.get_name(ap)).unwrap()
    }
}

fn create_monitor() -> ApMonitor {
    ApMonitor::new(Arc::clone(&MODEL), &Site::default())
}

/// Partitions `records` by phone over `engine_count` engines, which all report to `monitor`.
fn run_monitor(monitor: ApMonitor, engine_count: usize, records: &[Record<'_>]) -> MonitorOutput {
    let engines = (0..engine_count).map(|_| create_engine(Settings::default()));
    let mut driver: OfflineDriver = OfflineDriver::new(engines, monitor);
    for record in records {
        driver.push_record(record).unwrap();
    }
    driver.finish();
    let mut alerts = Vec::new();
    let mut verdicts = Vec::new();
    for event in driver.drain_events() {
        match event {
            Event::Alert(alert) if alert.phone.is_none() => alerts.push(*alert),
            Event::Verdict(verdict) => verdicts.push(verdict),
            _ => {}
        }
    }
    verdicts.sort_by_key(|verdict| (verdict.ts, verdict.phone.clone()));
    MonitorOutput { alerts, verdicts, monitor: driver.into_monitor() }
}

/// Runs `records` through one engine and a new monitor.
fn run_records(records: &[Record<'_>]) -> MonitorOutput {
    run_monitor(create_monitor(), 1, records)
}

fn run_scenario(scenario: &MultiDayScenario) -> MonitorOutput {
    run_records(&scenario.build_records(&scenario.simulate_scans(&EXHIBITION), &EXHIBITION))
}

/// Returns a one-day scenario with heartbeats and visitors.
fn create_day_scenario(
    faults: impl IntoIterator<Item = (Range<Millis>, Fault)>,
    seed: u64,
) -> MultiDayScenario {
    MultiDayScenario {
        faults: faults.into_iter().collect(),
        ..MultiDayScenario::without_faults(1, seed)
    }
}

/// Returns a scenario with heartbeats and no visitors.
fn create_heartbeat_scenario(
    day_count: Millis,
    faults: Vec<(Range<Millis>, Fault)>,
) -> MultiDayScenario {
    MultiDayScenario {
        visitors_per_day: 0,
        faults,
        ..MultiDayScenario::without_faults(day_count, 1)
    }
}

fn to_scenario_time(day_index: Millis, hour: Millis, minute: Millis) -> Millis {
    MultiDayScenario::to_timestamp(day_index, hour, minute)
}

fn to_time_range(day_index: Millis, hours: Range<Millis>) -> Range<Millis> {
    to_scenario_time(day_index, hours.start, 0)..to_scenario_time(day_index, hours.end, 0)
}

fn get_ap_names(aps: impl IntoIterator<Item = ApIndex>) -> Vec<String> {
    aps.into_iter().map(|ap| EXHIBITION.aps.get_name(ap).to_owned()).collect()
}

#[test]
fn output_is_independent_of_the_engine_count() {
    let scenario = MultiDayScenario::with_two_weeks_of_faults(3);
    let scans = scenario.simulate_scans(&EXHIBITION);
    let mut records = scenario.build_records(&scans, &EXHIBITION);
    records.retain(|record| record.ts() >= to_scenario_time(8, 0, 0));
    let [single, partitioned] =
        [1, 3].map(|engine_count| run_monitor(create_monitor(), engine_count, &records));
    assert_eq!(single.list_opened_alerts().into_iter().map(Alert::kind).unique().count(), 3);
    assert_eq!(single.alerts, partitioned.alerts);
    assert_eq!(single.verdicts, partitioned.verdicts);
    assert_eq!(single.monitor.get_health(), partitioned.monitor.get_health());
}
