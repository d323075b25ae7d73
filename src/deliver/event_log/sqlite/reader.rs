//! Tracks one sink's read positions and committed positions in the [`EventStore`].

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::store::{EventStore, SinkPositions};
use crate::config::sinks::EventCategory;
use crate::deliver::event_log::LoggedEvent;

const SINK_READ_EVENTS: usize = 500;

pub struct SinkReader {
    store: Arc<EventStore>,
    sink_name: String,
    read_positions: SinkPositions,
    committed_positions: SinkPositions,
}

impl SinkReader {
    pub fn open(store: Arc<EventStore>, sink_name: &str) -> Result<Self> {
        let positions = store.register_sink(sink_name)?;
        Ok(Self {
            store,
            sink_name: sink_name.into(),
            read_positions: positions,
            committed_positions: positions,
        })
    }

    pub fn sink_name(&self) -> &str {
        &self.sink_name
    }

    /// Waits up to `timeout` for events. Returns `None` once the store is closed and fully read.
    pub fn poll_events(
        &mut self,
        categories: &[EventCategory],
        timeout: Duration,
    ) -> Result<Option<Vec<LoggedEvent>>> {
        // Copied, so that an error advances neither position.
        let mut positions = self.read_positions;
        let oldest_position = categories.iter().map(|&category| positions[category as usize]).min();
        let end = self.store.wait_for_batch_after(oldest_position.unwrap_or(i64::MAX), timeout);
        if positions.iter().all(|&position| end.last_batch_number <= position) {
            return Ok((!end.is_closed).then(Vec::new));
        }
        let mut events = Vec::new();
        for &category in categories {
            let position = &mut positions[category as usize];
            events.extend(self.store.read_events(position, Some(category), SINK_READ_EVENTS)?);
        }
        self.read_positions = positions;
        Ok(Some(events))
    }

    pub fn commit_positions(&mut self, categories: &[EventCategory]) -> Result<()> {
        let mut positions = self.committed_positions;
        for &category in categories {
            positions[category as usize] = self.read_positions[category as usize];
        }
        if positions != self.committed_positions {
            self.store.commit_sink_positions(&self.sink_name, positions)?;
            self.committed_positions = positions;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use prometheus::IntCounter;
    use rand::RngExt;
    use tempfile::TempDir;

    use super::super::store::EngineCommit;
    use super::*;
    use crate::wire::{Event, ZoneChange, ZoneEvent};

    /// Returns the store and its counter of dropped events.
    fn open_store(directory: &TempDir, max_bytes: i64) -> (Arc<EventStore>, IntCounter) {
        let dropped_count = IntCounter::new("dropped", "Dropped events.").unwrap();
        let path = directory.path().join("journal.sqlite");
        let store = EventStore::open(&path, max_bytes, dropped_count.clone()).unwrap();
        (Arc::new(store), dropped_count)
    }

    /// Opens a reader for `sink_name` as the only configured sink.
    fn open_reader(store: &Arc<EventStore>, sink_name: &str) -> SinkReader {
        store.retain_sinks(&[sink_name.into()]).unwrap();
        SinkReader::open(Arc::clone(store), sink_name).unwrap()
    }

    /// Builds a zone entry for each of `timestamps`, cycling through three phones.
    fn build_entries(timestamps: Range<i64>) -> Vec<Event> {
        let build_entry = |ts: i64| {
            let phone = format!("p{}", ts % 3).into();
            Event::Zone(ZoneEvent::new(phone, "z".into(), ZoneChange::Enter, ts, ts..ts))
        };
        timestamps.map(build_entry).collect()
    }

    fn append_events(store: &EventStore, events: Vec<Event>) {
        store.commit_engine_output(&EngineCommit { events, ..EngineCommit::default() }, 0).unwrap();
    }

    fn poll_once(reader: &mut SinkReader) -> Option<Vec<Event>> {
        let events = reader.poll_events(&EventCategory::ALL, Duration::ZERO).unwrap()?;
        Some(events.into_iter().map(|logged| logged.event).collect())
    }

    fn read_to_end(reader: &mut SinkReader) -> Vec<Event> {
        reader.store.close();
        std::iter::from_fn(|| poll_once(reader)).flatten().collect()
    }

    /// Trims `store` as if history had committed every batch.
    fn trim_store(store: &EventStore) {
        store.trim_batches(store.get_last_batch_number()).unwrap();
    }

    #[test]
    fn events_arrive_in_order_and_only_uncommitted_ones_repeat_after_a_restart() {
        let directory = TempDir::new().unwrap();
        let mut rng = crate::sim::create_rng(1, "journal");
        let mut appended_count = 0;
        let mut committed_count = 0;
        for _restart in 0..20 {
            let (store, _) = open_store(&directory, i64::MAX);
            let mut reader = open_reader(&store, "siem");
            let mut read_count = committed_count;
            for _ in 0..20 {
                match rng.random_range(0..4) {
                    0 => {
                        let end = appended_count + rng.random_range(0..700);
                        append_events(&store, build_entries(appended_count..end));
                        appended_count = end;
                    }
                    1 => {
                        let events = poll_once(&mut reader).unwrap();
                        let end = read_count + events.len() as i64;
                        assert_eq!(events.is_empty(), read_count == appended_count);
                        assert_eq!(events, build_entries(read_count..end));
                        read_count = end;
                    }
                    2 => {
                        reader.commit_positions(&EventCategory::ALL).unwrap();
                        committed_count = read_count;
                    }
                    _ => trim_store(&store),
                }
            }
        }
        assert!(committed_count > 10_000);
    }

    #[test]
    fn new_sink_starts_at_the_end_and_removed_sink_does_not_block_trimming() {
        let directory = TempDir::new().unwrap();
        let (store, _) = open_store(&directory, i64::MAX);
        open_reader(&store, "removed");
        append_events(&store, build_entries(0..5));
        let mut reader = open_reader(&store, "new");
        append_events(&store, build_entries(5..9));
        trim_store(&store);
        assert_eq!(store.query_integer("SELECT sum(size) FROM batch", ()).unwrap(), 4);
        assert_eq!(read_to_end(&mut reader), build_entries(5..9));
    }

    #[test]
    fn exceeding_the_size_limit_drops_and_counts_the_oldest_events() {
        let directory = TempDir::new().unwrap();
        let (store, dropped_count) = open_store(&directory, 2 << 20);
        let mut reader = open_reader(&store, "stalled");
        append_events(&store, build_entries(0..40_000));
        trim_store(&store);
        let dropped_count = dropped_count.get() as i64;
        assert!((1..40_000).contains(&dropped_count));
        assert_eq!(read_to_end(&mut reader), build_entries(dropped_count..40_000));
    }

    #[test]
    fn erasing_a_phone_keeps_the_events_of_other_phones() {
        let directory = TempDir::new().unwrap();
        let (store, _) = open_store(&directory, i64::MAX);
        let mut reader = open_reader(&store, "stalled");
        let mut events = build_entries(0..1200);
        append_events(&store, events.clone());
        store.erase_phone("p1", 0).unwrap();
        events.retain(|event| event.phone() != Some("p1"));
        assert_eq!(read_to_end(&mut reader), events);
    }
}
