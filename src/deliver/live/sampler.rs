//! Reduces positions to what history stores: downsampled tracks, and time per square metre.
//!
//! The size of neither grows with the position rate.

use compact_str::CompactString;
use foldhash::HashMap;

use super::phone::{LivePhone, PackedPosition, PositionLabels};
use super::tables::Interner;
use crate::deliver::calendar::SiteCalendar;
use crate::deliver::history::{HeatKey, PositionSamples, TrackPoint};
use crate::site::ExcludedDevices;
use crate::wire::{Millis, PositionStatus};

/// The refill rate of the track point budget, a token bucket that all phones share.
const POINTS_PER_SECOND: i64 = 500;
const MAX_BURST_POINTS: i64 = 40_000;
/// The part of the budget that only the victims of open alerts may use.
const VICTIM_RESERVE_POINTS: i64 = 10_000;
/// Points accumulate while history cannot be written. This is at least a quarter of an hour of them.
const MAX_UNWRITTEN_POINTS: usize = 500_000;
const MIN_POINT_INTERVAL_MS: Millis = 1000;

pub struct HistorySampler {
    pub calendar: SiteCalendar,
    pub excluded_devices: ExcludedDevices,
    silence_timeout_ms: Millis,
    budget_points: i64,
    /// When `budget_points` was last refilled, in Unix seconds.
    refilled_s: i64,
    points: Vec<PackedTrackPoint>,
    dropped_point_count: usize,
    heat_ms: HashMap<HeatCellKey, u64>,
}

struct PackedTrackPoint {
    phone: CompactString,
    published_ms: Millis,
    position: PackedPosition,
}

#[derive(PartialEq, Eq, Hash)]
struct HeatCellKey {
    hour_start_ms: Millis,
    labels_index: u32,
    cell: [i32; 2],
}

impl HistorySampler {
    pub fn new(silence_timeout_ms: Millis, calendar: SiteCalendar) -> Self {
        Self {
            calendar,
            excluded_devices: ExcludedDevices::default(),
            silence_timeout_ms,
            budget_points: MAX_BURST_POINTS,
            refilled_s: 0,
            points: Vec::new(),
            dropped_point_count: 0,
            heat_ms: HashMap::default(),
        }
    }

    pub fn refill_budget(&mut self, now_ms: Millis) {
        let now_s = now_ms / 1000;
        let added_points = (now_s - self.refilled_s).max(0) * POINTS_PER_SECOND;
        self.budget_points = (self.budget_points + added_points).min(MAX_BURST_POINTS);
        self.refilled_s = now_s;
    }

    /// Records that `phone`, one of `phone_count` live phones, moved from `previous` to `current`.
    /// Only moves are sampled, so a phone ID with a single position leaves no history.
    pub fn record_move(
        &mut self,
        phone: &mut LivePhone,
        previous: PackedPosition,
        current: PackedPosition,
        published_ms: Millis,
        phone_count: usize,
    ) {
        let elapsed_ms = current.ts - previous.ts;
        if !self.excluded_devices.contains(&phone.id) {
            self.add_heat(&previous, elapsed_ms);
        }
        if !phone.is_confirmed {
            phone.is_confirmed = true;
            self.try_add_point(phone, previous, published_ms);
        }
        let fair_interval_ms =
            if phone.is_victim { 0 } else { phone_count as i64 * 1000 / POINTS_PER_SECOND };
        let since_point_ms = Millis::from(phone.since_track_point_ms) + elapsed_ms;
        phone.since_track_point_ms = since_point_ms.try_into().unwrap_or(u32::MAX);
        if since_point_ms >= fair_interval_ms.max(MIN_POINT_INTERVAL_MS)
            && self.try_add_point(phone, current, published_ms)
        {
            phone.since_track_point_ms = 0;
        }
    }

    fn add_heat(&mut self, position: &PackedPosition, duration_ms: Millis) {
        if position.status == PositionStatus::Ok
            && position.x.is_finite()
            && duration_ms <= self.silence_timeout_ms
        {
            let key = HeatCellKey {
                hour_start_ms: self.calendar.find_hour_start(position.ts),
                labels_index: position.labels_index,
                cell: [position.x, position.y].map(|coordinate_m| coordinate_m.floor() as i32),
            };
            *self.heat_ms.entry(key).or_default() += duration_ms as u64;
        }
    }

    /// Returns whether the budget allowed the point.
    fn try_add_point(
        &mut self,
        phone: &LivePhone,
        position: PackedPosition,
        published_ms: Millis,
    ) -> bool {
        let reserved_points = if phone.is_victim { 0 } else { VICTIM_RESERVE_POINTS };
        let is_allowed = self.budget_points > reserved_points;
        if is_allowed {
            self.budget_points -= 1;
            if self.points.len() < MAX_UNWRITTEN_POINTS {
                self.points.push(PackedTrackPoint {
                    phone: phone.id.clone(),
                    published_ms,
                    position,
                });
            } else {
                self.dropped_point_count += 1;
            }
        }
        is_allowed
    }

    pub fn take_samples(&mut self, labels: &Interner<PositionLabels>) -> PositionSamples {
        let dropped_point_count = std::mem::take(&mut self.dropped_point_count);
        let mut samples = PositionSamples { dropped_point_count, ..PositionSamples::default() };
        samples.track_points.extend(self.points.drain(..).map(|point| TrackPoint {
            phone: point.phone,
            published_ms: point.published_ms,
            position: point.position.unpack(labels),
        }));
        for (HeatCellKey { hour_start_ms, labels_index, cell }, duration_ms) in self.heat_ms.drain()
        {
            if let PositionLabels { building: Some(building), floor: Some(floor), .. } =
                &labels[labels_index]
            {
                let key = HeatKey { hour_start_ms, building: building.clone(), floor: *floor };
                samples.heat.entry(key).or_default().push((cell, duration_ms));
            }
        }
        samples
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;
    use crate::wire::Position;

    /// Samples ten minutes of positions, in which the first phone is a victim. Returns the total
    /// number of track points, and the victim's.
    fn count_sampled_points(phone_count: usize, period_ms: usize) -> (i64, usize) {
        let mut sampler = HistorySampler::new(150_000, SiteCalendar::new(TimeZone::UTC));
        let mut phones: Vec<_> =
            (0..phone_count).map(|index| LivePhone::new(index.to_string().into())).collect();
        phones[0].is_victim = true;
        let (_, mut current) =
            PackedPosition::pack(Position::unknown("".into(), 0), &mut Interner::default());
        for ts in (0..=600_000).step_by(period_ms).skip(1) {
            sampler.refill_budget(ts);
            let previous = current;
            current.ts = ts;
            for phone in &mut phones {
                sampler.record_move(phone, previous, current, ts, phone_count);
            }
        }
        let victim_point_count = sampler.points.iter().filter(|point| point.phone == "0").count();
        (sampler.points.len() as i64, victim_point_count)
    }

    #[test]
    fn point_count_is_independent_of_the_position_rate() {
        assert_eq!(count_sampled_points(10, 1000), (6010, 601));
        assert_eq!(count_sampled_points(10, 50), (6010, 601));
    }

    #[test]
    fn many_phones_share_the_budget_but_a_victim_keeps_every_point() {
        let expected_range = 250_000..=MAX_BURST_POINTS + 600 * POINTS_PER_SECOND;
        for phone_count in [5000, 50_000] {
            let (point_count, victim_point_count) = count_sampled_points(phone_count, 2000);
            assert!(expected_range.contains(&point_count), "{point_count} points");
            assert_eq!(victim_point_count, 301);
        }
    }
}
