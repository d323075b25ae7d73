//! Bounds the size of the phone state changelog, without pausing the engine.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::deliver::EngineCommitter;
use crate::locate::engine_driver::EngineDriver;

/// A compaction starts once this many bytes have been appended since the last one,
const MIN_APPENDED_BYTES: usize = 16 << 20;
/// and this many for each phone, which is a few times the size of its state.
const MIN_APPENDED_BYTES_PER_PHONE: usize = 2048;
/// It also starts after this long, which bounds how long a removed phone's state stays on disk.
const MAX_INTERVAL: Duration = Duration::from_secs(600);
/// Bounds the delay that a compaction adds to one commit.
const PHONES_PER_COMMIT: usize = 500;

/// A compaction stores every phone again, over many commits, and then discards the earlier changes.
#[derive(Default)]
pub struct Compactor {
    progress: Option<Progress>,
    /// When the last compaction ended, and the committer's byte count then.
    last_end: Option<(Instant, usize)>,
}

struct Progress {
    /// The changelog's end when the compaction started.
    start_position: i64,
    /// `None` once every phone has been marked as changed.
    next_phone_index: Option<usize>,
}

impl Compactor {
    /// Call it after each successful commit.
    pub fn advance_compaction(
        &mut self,
        engine: &mut EngineDriver<'_>,
        committer: &EngineCommitter,
    ) -> Result<()> {
        let byte_count = committer.state_byte_count();
        match &mut self.progress {
            Some(Progress { next_phone_index: next @ Some(_), .. }) => {
                *next = next.and_then(|index| engine.mark_states_changed(index, PHONES_PER_COMMIT));
            }
            Some(Progress { start_position, next_phone_index: None }) => {
                committer.discard_changes_until(*start_position);
                *self = Self { progress: None, last_end: Some((Instant::now(), byte_count)) };
            }
            None => {
                let min_byte_count =
                    MIN_APPENDED_BYTES.max(MIN_APPENDED_BYTES_PER_PHONE * engine.phone_count());
                let is_due = self.last_end.is_none_or(|(ended_at, last_byte_count)| {
                    byte_count - last_byte_count >= min_byte_count
                        || ended_at.elapsed() >= MAX_INTERVAL
                });
                if is_due {
                    let start_position = committer.find_changelog_end()?;
                    self.progress = Some(Progress { start_position, next_phone_index: Some(0) });
                }
            }
        }
        Ok(())
    }
}
