//! The offline driver: runs a recorded stream through one or more engines and one AP monitor.
//!
//! Each phone is assigned to one engine by a hash of its ID. The monitor takes its time from the
//! whole stream, so the number of engines changes neither a phone's events nor the AP alerts.

mod block;
mod monitor;
mod shard;

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use rayon::prelude::*;

pub use self::block::{Block, BlockReader};
use self::monitor::OfflineMonitor;
use self::shard::{ParsedLine, Shard};
use crate::ap_monitor::ApMonitor;
use crate::engine::{Counts, Engine};
use crate::model::Model;
use crate::site::{BssidTable, Site};
use crate::wire::{Alert, Event, Record, RecordError};

/// Fewer lines are processed faster than another thread wakes up.
const MIN_LINES_PER_THREAD: usize = 128;

/// Each engine's events accumulate in its own `Buffer`. The AP alerts go to the first engine's.
pub struct OfflineDriver<Buffer = Vec<Event>> {
    shards: Vec<Shard<Buffer>>,
    monitor: OfflineMonitor,
    bssids: BssidTable,
}

impl OfflineDriver {
    /// Creates a driver with one engine, and a monitor for `model` with no site file.
    pub fn with_default_site(engine: Engine, model: &Arc<Model>) -> Self {
        Self::new([engine], ApMonitor::new(Arc::clone(model), &Site::default()))
    }

    /// Removes and yields the events so far, engine by engine.
    pub fn drain_events(&mut self) -> impl Iterator<Item = Event> {
        self.iter_buffers().flat_map(|events| events.drain(..))
    }
}

impl<Buffer: Extend<Event> + Default + Send> OfflineDriver<Buffer> {
    /// `engines` must not be empty, and must have one site. They start with the AP exclusions of `monitor`.
    pub fn new(engines: impl IntoIterator<Item = Engine>, monitor: ApMonitor) -> Self {
        let shards: Vec<_> = engines.into_iter().map(Shard::new).collect();
        let bssids = BssidTable::new(shards[0].engine.site(), |_| None);
        let mut driver = Self { shards, monitor: OfflineMonitor::new(monitor), bssids };
        driver.apply_exclusions();
        driver
    }

    /// Processes one record on the calling thread. Its timestamp advances the monitor even if the
    /// engine rejects it.
    pub fn push_record(&mut self, record: &Record<'_>) -> Result<(), RecordError> {
        let mut record = Cow::Borrowed(record);
        if self.bssids.find_transmitter_id(&record).is_some() {
            self.bssids.resolve_record(record.to_mut());
        }
        let shard_index = select_shard(record.phone(), self.shards.len());
        let result = self.shards[shard_index].push_record(&record);
        if self.monitor.observe_timestamp(record.ts()) {
            self.advance_monitor();
        }
        result
    }

    /// Parses and processes the lines of `block` on rayon's thread pool. Each rejected line is
    /// logged and counted.
    pub fn push_block(&mut self, block: &Block) {
        let shard_count = self.shards.len();
        let bssids = &self.bssids;
        let lines: Vec<ParsedLine<'_>> = block
            .lines
            .par_iter()
            .with_min_len(MIN_LINES_PER_THREAD)
            .map(|(line_number, byte_range)| {
                let text = &block.text[byte_range.clone()];
                let mut record = Record::parse(text);
                if let Ok(record) = &mut record {
                    bssids.resolve_record(record);
                }
                let phone = record.as_ref().ok().and_then(Record::phone);
                let shard_index = select_shard(phone, shard_count);
                ParsedLine { line_number: *line_number, shard_index, text, record }
            })
            .collect();
        let mut pushed_count = 0;
        for (index, line) in lines.iter().enumerate() {
            if line.record.as_ref().is_ok_and(|record| self.monitor.observe_timestamp(record.ts()))
            {
                self.push_lines(&lines[pushed_count..=index], false);
                self.advance_monitor();
                pushed_count = index + 1;
            }
        }
        // The threads' loads are only balanced if no engine carries a batch over to the next block.
        self.push_lines(&lines[pushed_count..], block.is_input_drained || shard_count > 1);
        lines.into_par_iter().with_min_len(MIN_LINES_PER_THREAD).for_each(drop);
    }

    /// Ends the stream: every phone times out, and the monitor evaluates its remaining windows.
    /// Open AP alerts stay open.
    pub fn finish(&mut self) {
        self.shards.par_iter_mut().for_each(Shard::finish);
        self.collect_ap_stats();
        let alerts = self.monitor.finish();
        self.buffer_alerts(alerts);
    }

    pub fn iter_buffers(&mut self) -> impl Iterator<Item = &mut Buffer> {
        self.shards.iter_mut().map(|shard| &mut shard.buffer)
    }

    pub fn monitor(&self) -> &ApMonitor {
        &self.monitor.ap_monitor
    }

    pub fn into_monitor(self) -> ApMonitor {
        self.monitor.ap_monitor
    }

    /// Counts the lines of all blocks that failed to parse or that an engine rejected.
    pub fn count_rejected_lines(&self) -> u64 {
        self.shards.iter().map(|shard| shard.rejected_line_count).sum()
    }

    /// Sums one counter over all engines.
    pub fn sum_counts(&self, select_count: impl Fn(Counts) -> u64) -> u64 {
        self.shards.iter().map(|shard| select_count(shard.engine.counts())).sum()
    }

    fn push_lines(&mut self, lines: &[ParsedLine<'_>], should_flush: bool) {
        let min_shards_per_thread = if lines.len() < MIN_LINES_PER_THREAD { usize::MAX } else { 1 };
        self.shards.par_iter_mut().enumerate().with_min_len(min_shards_per_thread).for_each(
            |(shard_index, shard)| {
                let own_lines = lines.iter().filter(|line| line.shard_index == shard_index);
                shard.push_lines(own_lines, should_flush);
            },
        );
    }

    fn advance_monitor(&mut self) {
        self.collect_ap_stats();
        let alerts = self.monitor.evaluate_complete_windows();
        // The exclusions only change together with an alert.
        if !alerts.is_empty() {
            self.apply_exclusions();
        }
        self.buffer_alerts(alerts);
    }

    fn collect_ap_stats(&mut self) {
        for shard in &mut self.shards {
            shard
                .engine
                .drain()
                .ap_stats
                .for_each(|stats| self.monitor.ap_monitor.add_stats(stats));
        }
    }

    fn apply_exclusions(&mut self) {
        let exclusions = self.monitor.ap_monitor.get_exclusions();
        self.shards.iter_mut().for_each(|shard| shard.engine.apply_exclusions(&exclusions));
    }

    fn buffer_alerts(&mut self, alerts: Vec<Alert>) {
        self.shards[0].buffer.extend(alerts.into_iter().map(Event::from));
    }
}

/// The hash has a fixed seed, so the order of the output is reproducible.
fn select_shard(phone: Option<&str>, shard_count: usize) -> usize {
    (FixedState::default().hash_one(phone) % shard_count as u64) as usize
}
