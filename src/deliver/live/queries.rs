//! Read-only queries on the live state.

use std::ops::Range;

use compact_str::CompactString;

use super::phone::{LivePhone, PackedVisit, VisitView};
use super::{LiveState, PositionView, Presence, to_unix_seconds};
use crate::deliver::history::TrackPoint;
use crate::deliver::query::{FloorFilter, Page};
use crate::wire::Millis;

impl LiveState {
    fn is_live(&self, phone: &LivePhone, now_ms: Millis) -> bool {
        !phone.visits.is_empty()
            || to_unix_seconds(now_ms).saturating_sub(phone.published_s) <= self.silence_timeout_s
    }

    fn find_live_phone(&self, id: &str, now_ms: Millis) -> Option<&LivePhone> {
        let phone = &self.phones[self.phones.find_index(id)?];
        self.is_live(phone, now_ms).then_some(phone)
    }

    pub fn has_phone(&self, id: &str, now_ms: Millis) -> bool {
        self.find_live_phone(id, now_ms).is_some()
    }

    pub fn get_presence(&self, id: &str, now_ms: Millis) -> Option<Presence> {
        let phone = self.find_live_phone(id, now_ms)?;
        Some(Presence {
            position: phone.position.map(|position| position.unpack(&self.position_labels)),
            zones: phone.visits.iter().map(|visit| self.unpack_visit(visit)).collect(),
        })
    }

    /// Lists the ID and position of up to `limit` live phones that match `filter`.
    pub fn list_positions(
        &self,
        filter: FloorFilter<'_>,
        limit: usize,
        now_ms: Millis,
    ) -> Page<(CompactString, PositionView)> {
        let is_match_by_index: Vec<bool> = (self.position_labels.as_slice().iter())
            .map(|labels| filter.matches(labels.building.as_deref(), labels.floor))
            .collect();
        let matches = (self.phones.iter())
            .filter(|phone| self.is_live(phone, now_ms))
            .filter_map(|phone| Some((&phone.id, phone.position.as_ref()?)))
            .filter(|(_, position)| is_match_by_index[position.labels_index as usize]);
        Page::from_matches(matches, limit, |(id, position)| {
            (id.clone(), position.unpack(&self.position_labels))
        })
    }

    /// The input for [`Self::restore_positions`].
    pub fn iter_last_positions(&self, now_ms: Millis) -> impl Iterator<Item = TrackPoint> {
        let live_phones = self.phones.iter().filter(move |phone| self.is_live(phone, now_ms));
        live_phones.filter_map(|phone| {
            Some(TrackPoint {
                phone: phone.id.clone(),
                published_ms: Millis::from(phone.published_s) * 1000,
                position: phone.position?.unpack(&self.position_labels),
            })
        })
    }

    /// Lists the ID and visit of up to `limit` phones in `zone`.
    pub fn list_zone_visitors(&self, zone: &str, limit: usize) -> Page<(CompactString, VisitView)> {
        let zone_index = self.zone_names.find_index(&zone.into());
        let matches = self.iter_visits().filter(|(_, visit)| Some(visit.zone_index) == zone_index);
        Page::from_matches(matches, limit, |(phone, visit)| {
            (phone.id.clone(), self.unpack_visit(visit))
        })
    }

    /// Yields each phone that has a visit of at least `min_duration_ms`, with the latest such visit.
    pub fn iter_long_visits(
        &self,
        min_duration_ms: Millis,
    ) -> impl Iterator<Item = (&CompactString, VisitView)> {
        self.phones.iter().filter_map(move |phone| {
            let max_since_ms = phone.position?.ts - min_duration_ms;
            let visit = phone.visits.iter().rfind(|visit| visit.since_ms <= max_since_ms)?;
            Some((&phone.id, self.unpack_visit(visit)))
        })
    }

    /// Omits the empty zones.
    pub fn count_phones_by_zone(&self) -> Vec<(CompactString, usize)> {
        let zone_names = self.zone_names.as_slice();
        let mut counts = vec![0; zone_names.len()];
        for (_, visit) in self.iter_visits() {
            counts[visit.zone_index as usize] += 1;
        }
        zone_names.iter().cloned().zip(counts).filter(|&(_, count)| count > 0).collect()
    }

    /// Lists, for each zone, the range from each open visit's entry to its phone's last position.
    pub fn list_open_visit_ranges(&self) -> Vec<(CompactString, Vec<Range<Millis>>)> {
        let zone_names = self.zone_names.as_slice();
        let mut ranges = vec![Vec::new(); zone_names.len()];
        for (phone, visit) in self.iter_visits() {
            if let Some(position) = phone.position {
                ranges[visit.zone_index as usize].push(visit.since_ms..position.ts);
            }
        }
        zone_names.iter().cloned().zip(ranges).collect()
    }

    fn iter_visits(&self) -> impl Iterator<Item = (&LivePhone, &PackedVisit)> {
        self.phones.iter().flat_map(|phone| phone.visits.iter().map(move |visit| (phone, visit)))
    }

    fn unpack_visit(&self, visit: &PackedVisit) -> VisitView {
        VisitView {
            zone: self.zone_names[visit.zone_index].clone(),
            since: visit.since_ms,
            has_dwelt: visit.has_dwelt,
        }
    }
}
