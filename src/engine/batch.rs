//! The queue of tuples that wait to share one forward pass of the network.

use super::ap_filter::FilteredTuple;
use super::mac_filter::AssociatedReports;
use super::state::PhoneKey;
use crate::model::BATCH_SIZE;
use crate::site::Reading;

/// In unit tests, a tuple with this timestamp makes its whole batch panic. One that is a
/// millisecond later makes the restore of its phone panic.
#[cfg(test)]
pub const POISON_TS: crate::wire::Millis = 1_600_000_000_000;

pub struct QueuedTuple {
    pub key: PhoneKey,
    pub tuple: FilteredTuple,
    /// Only a periodic tuple has them.
    pub reports: Option<AssociatedReports<Vec<Reading>>>,
}

impl QueuedTuple {
    /// The network's input rows, in the order in which the positioning stage consumes them.
    fn iter_rows(&self) -> impl Iterator<Item = &[Reading]> {
        let splits = self.reports.iter().flat_map(|reports| &reports.split);
        let split_rows = splits.flat_map(|split| [&split.victim[..], &split.attacker]);
        self.tuple.iter_rows().chain(split_rows.filter(|readings| !readings.is_empty()))
    }
}

#[derive(Default)]
pub struct TupleBatch {
    tuples: Vec<QueuedTuple>,
    /// At most [`BATCH_SIZE`].
    reserved_row_count: usize,
}

/// An empty tuple counts as one row, so that the number of queued tuples is bounded too.
fn count_reserved_rows(tuple: &QueuedTuple) -> usize {
    tuple.iter_rows().count().max(1)
}

impl TupleBatch {
    pub fn len(&self) -> usize {
        self.tuples.len()
    }

    pub fn has_room_for(&self, tuple: &QueuedTuple) -> bool {
        self.reserved_row_count + count_reserved_rows(tuple) <= BATCH_SIZE
    }

    pub fn push(&mut self, tuple: QueuedTuple) {
        self.reserved_row_count += count_reserved_rows(&tuple);
        self.tuples.push(tuple);
    }

    /// The network's input: the rows of all tuples, in queue order.
    pub fn list_rows(&self) -> Vec<&[Reading]> {
        #[cfg(test)]
        assert!(self.tuples.iter().all(|queued| queued.tuple.header.ts != POISON_TS), "injected");
        self.tuples.iter().flat_map(QueuedTuple::iter_rows).collect()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = QueuedTuple> {
        self.reserved_row_count = 0;
        self.tuples.drain(..)
    }
}
