//! The simulated feed: applies faults to scans, and encodes scans and heartbeats as wire records.

use std::ops::Range;

use super::exhibition::PATH_LOSS_DB_PER_DECADE;
use super::spoofer::Spoofer;
use super::visitor::Visitor;
use super::{Exhibition, Fault, ScheduledFault, SeededRng};
use crate::site::{ApIndex, ApTable, Reading, Scan};
use crate::wire::{Millis, Record};

const FAKE_SCAN_PERIOD_MS: Millis = 1300;

/// What the APs of `venue` report under a schedule of `faults`.
#[derive(Clone, Copy)]
pub struct Feed<'venue, 'faults> {
    pub venue: &'venue Exhibition,
    pub faults: &'faults [ScheduledFault],
}

impl<'venue> Feed<'venue, '_> {
    /// Simulates the scans that the [`Fault::MacSpoofing`] attackers transmit during `span`.
    pub fn simulate_fake_scans(
        &self,
        visitors: &[Visitor],
        span: &Range<Millis>,
        rng: &mut SeededRng,
    ) -> Vec<Scan> {
        let mut scans = Vec::new();
        for (attack_span, fault) in self.faults {
            let Fault::MacSpoofing { attack, victim_index } = *fault else { continue };
            let victim = &visitors[victim_index];
            let spoofer = Spoofer { attack, victim, attack_span };
            let overlap = span.start.max(attack_span.start)..span.end.min(attack_span.end);
            for ts in iter_periodic_times(&overlap, FAKE_SCAN_PERIOD_MS, 0) {
                let location = spoofer.sample_location(ts, rng);
                let mut scan = self.venue.simulate_scan(&victim.phone, ts, location, rng);
                self.apply_ap_faults(&mut scan, rng);
                scans.push(scan);
            }
        }
        scans
    }

    /// Alters the readings of `scan` by the AP faults that are active at its time. This can remove
    /// every reading.
    pub fn apply_ap_faults(&self, scan: &mut Scan, rng: &mut SeededRng) {
        let ts = scan.ts_or_zero();
        for fault in self.iter_active_faults(ts) {
            let (ap, ap_location) = match *fault {
                Fault::ClonedAp(ap, location) | Fault::MovedAp(ap, location) => (ap, location),
                // A higher transmit power is equivalent to a shorter distance.
                Fault::PowerIncrease(ap, gain_db) => {
                    let distance_ratio = 10_f32.powf(-gain_db / PATH_LOSS_DB_PER_DECADE);
                    let mounted = self.venue.ap_location(ap);
                    (ap, mounted.interpolate(&scan.location, 1.0 - distance_ratio))
                }
                Fault::ApOutage(_) | Fault::FeedOutage | Fault::MacSpoofing { .. } => continue,
            };
            if !matches!(fault, Fault::ClonedAp(..)) {
                scan.readings.retain(|reading| reading.ap != ap);
            }
            let reading = self.venue.sample_relocated_reading(ap, ap_location, scan.location, rng);
            scan.readings.extend(reading);
            // Keep the strongest reading of each AP.
            scan.readings.sort_by_key(|reading| (reading.ap, -reading.dbm));
            scan.readings.dedup_by_key(|reading| reading.ap);
        }
        scan.readings.retain(|reading| self.is_ap_online(reading.ap, ts));
    }

    /// Builds a tuple for each scan that has readings, and a heartbeat for each entry of
    /// `heartbeats` whose AP is online at that time. The result is in time order.
    pub fn build_records(
        &self,
        scans: &'venue [Scan],
        heartbeats: impl IntoIterator<Item = (ApIndex, Millis)>,
    ) -> Vec<Record<'venue>> {
        let aps = &self.venue.aps;
        let tuples = scans
            .iter()
            .filter(|scan| !scan.readings.is_empty())
            .map(|scan| build_tuple_record(scan, aps));
        let heartbeats = heartbeats
            .into_iter()
            .filter(|&(ap, ts)| self.is_ap_online(ap, ts))
            .map(|(ap, ts)| Record::Heartbeat { ap: aps.get_name(ap).into(), ts });
        let mut records: Vec<_> = tuples.chain(heartbeats).collect();
        records.sort_by_key(Record::ts);
        records
    }

    fn iter_active_faults(&self, ts: Millis) -> impl Iterator<Item = &Fault> {
        self.faults.iter().filter(move |(span, _)| span.contains(&ts)).map(|(_, fault)| fault)
    }

    fn is_ap_online(&self, ap: ApIndex, ts: Millis) -> bool {
        !self.iter_active_faults(ts).any(|fault| fault.disables_ap(ap))
    }
}

/// Yields the times in `span` that equal `phase_ms` modulo `period_ms`.
pub fn iter_periodic_times(
    span: &Range<Millis>,
    period_ms: Millis,
    phase_ms: Millis,
) -> impl Iterator<Item = Millis> + use<> {
    let first_ms = span.start + (phase_ms - span.start).rem_euclid(period_ms);
    (first_ms..span.end).step_by(period_ms as usize)
}

/// Encodes `scan` as one tuple record.
pub fn build_tuple_record<'a>(scan: &'a Scan, aps: &'a ApTable) -> Record<'a> {
    let rss = scan.readings.iter().map(|reading| (aps.get_name(reading.ap).into(), reading.dbm));
    Record::Tuple {
        phone: scan.phone.as_str().into(),
        ts: scan.ts_or_zero(),
        rss: rss.collect(),
        band: None,
    }
}

/// Encodes one AP's `reading` of `phone` as a record.
pub fn build_reading_record<'a>(
    phone: &'a str,
    ts: Millis,
    reading: Reading,
    aps: &'a ApTable,
) -> Record<'a> {
    let ap = aps.get_name(reading.ap).into();
    Record::Reading {
        phone: phone.into(),
        ts,
        ap,
        dbm: reading.dbm,
        period_ms: None,
        seq: None,
        band: None,
    }
}
