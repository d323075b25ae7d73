//! A method's output for one stream, indexed by phone and timestamp.

use std::collections::BTreeMap;

use compact_str::CompactString;
use foldhash::HashMap;

use crate::site::Scan;
use crate::wire::{Event, Millis, Position, PositionStatus, Verdict};

#[derive(Default)]
struct PhonePredictions {
    positions: BTreeMap<Millis, Position>,
    verdicts: BTreeMap<Millis, Verdict>,
    first_alert_ms: Option<Millis>,
}

pub struct Predictions(HashMap<CompactString, PhonePredictions>);

impl FromIterator<Event> for Predictions {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Self {
        let mut by_phone: HashMap<_, PhonePredictions> = HashMap::default();
        for event in events {
            let Some(phone_id) = event.phone() else { continue };
            let phone = by_phone.entry(phone_id.into()).or_default();
            match event {
                Event::Position(position) => drop(phone.positions.insert(position.ts, position)),
                Event::Verdict(verdict) => drop(phone.verdicts.insert(verdict.ts, verdict)),
                Event::Alert(alert) => _ = phone.first_alert_ms.get_or_insert(alert.ts),
                Event::Zone(_) => {}
            }
        }
        Self(by_phone)
    }
}

impl Predictions {
    /// Returns the position that a subscriber holds at `ts`: the phone's latest one, unless its
    /// status is unknown.
    pub fn find_position(&self, phone: &str, ts: Millis) -> Option<&Position> {
        let (_, position) = self.0.get(phone)?.positions.range(..=ts).next_back()?;
        Some(position).filter(|position| position.status != PositionStatus::Unknown)
    }

    pub fn find_verdict(&self, scan: &Scan) -> Option<&Verdict> {
        self.0.get(&scan.phone)?.verdicts.get(&scan.ts_or_zero())
    }

    pub fn has_alert(&self, phone: &str) -> bool {
        self.find_first_alert_ms(phone).is_some()
    }

    pub fn find_first_alert_ms(&self, phone: &str) -> Option<Millis> {
        self.0.get(phone)?.first_alert_ms
    }
}
