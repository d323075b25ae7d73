//! Priority queues of the phones' deadlines, in event time and in wall time.
//!
//! A queue item is never updated or removed early. It becomes stale when its phone is rescheduled
//! or removed, and stale items are skipped, or dropped by compaction.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::mem;

use super::entry::{PhoneEntry, PhoneHandle, PhoneKey, PhoneSlab};
use crate::engine::input::Source;
use crate::engine::settings::Settings;

pub const NEVER: i64 = i64::MAX;
/// The queues are compacted beyond this many items per phone. At most two per phone are current.
const MAX_ITEMS_PER_PHONE: usize = 3;
/// Indices into [`PhoneEntry::scheduled_ms`].
const EVENT_TIMER_INDEX: usize = 0;
const WALL_TIMER_INDEX: usize = 1;

/// The clock that a deadline is measured on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Event(Source),
    Wall,
}

impl Timer {
    fn to_index(self) -> usize {
        match self {
            Self::Event(_) => EVENT_TIMER_INDEX,
            Self::Wall => WALL_TIMER_INDEX,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TimerItem {
    due_ms: i64,
    phone: PhoneHandle,
}

impl TimerItem {
    fn is_current(self, timer: Timer, slab: &PhoneSlab) -> bool {
        slab.resolve_handle(self.phone).is_some_and(|entry| {
            list_timers(entry).contains(&timer)
                && entry.scheduled_ms[timer.to_index()] == self.due_ms
        })
    }
}

fn list_timers(entry: &PhoneEntry) -> [Timer; 2] {
    [Timer::Event(entry.scheduled_source), Timer::Wall]
}

#[derive(Default)]
pub struct TimerQueues {
    queues: BTreeMap<Timer, BinaryHeap<Reverse<TimerItem>>>,
    /// Over all queues, including stale items.
    item_count: usize,
}

impl TimerQueues {
    /// Ensures that both timers of the phone fire no later than its deadline.
    pub fn schedule(&mut self, slab: &mut PhoneSlab, key: PhoneKey, settings: &Settings) {
        let phone = slab.get_handle(key);
        let entry = &mut slab[key];
        if entry.scheduled_source != entry.phone.source {
            entry.scheduled_source = entry.phone.source;
            entry.scheduled_ms[EVENT_TIMER_INDEX] = NEVER;
        }
        let event_deadline_ms = entry.phone.compute_deadline(settings);
        let wall_deadline_ms =
            entry.compute_max_lag_ms().map_or(NEVER, |lag_ms| event_deadline_ms + lag_ms);
        for (timer, due_ms) in
            list_timers(entry).into_iter().zip([event_deadline_ms, wall_deadline_ms])
        {
            let scheduled_ms = &mut entry.scheduled_ms[timer.to_index()];
            if due_ms < *scheduled_ms {
                *scheduled_ms = due_ms;
                self.queues.entry(timer).or_default().push(Reverse(TimerItem { due_ms, phone }));
                self.item_count += 1;
            }
        }
        if self.item_count > MAX_ITEMS_PER_PHONE * slab.len() {
            self.compact(slab);
        }
    }

    fn compact(&mut self, slab: &PhoneSlab) {
        for (&timer, queue) in &mut self.queues {
            let mut items = mem::take(queue).into_vec();
            items.retain(|Reverse(item)| item.is_current(timer, slab));
            // A phone may have been rescheduled to a time at which it already had an item.
            items.sort_unstable();
            items.dedup();
            *queue = items.into();
        }
        self.item_count = self.queues.values().map(BinaryHeap::len).sum();
    }

    /// Unschedules the phones that may be due on `timer` at `now_ms`, and returns them, earliest
    /// first. The caller must reschedule or remove each.
    pub fn take_due_keys(
        &mut self,
        slab: &mut PhoneSlab,
        timer: Timer,
        now_ms: i64,
    ) -> Vec<PhoneKey> {
        let queue = self.queues.entry(timer).or_default();
        let mut due_keys = Vec::new();
        while let Some(&Reverse(item)) = queue.peek()
            && item.due_ms <= now_ms
        {
            queue.pop();
            self.item_count -= 1;
            if item.is_current(timer, slab) {
                slab[item.phone.key].scheduled_ms[timer.to_index()] = NEVER;
                due_keys.push(item.phone.key);
            }
        }
        due_keys
    }
}
