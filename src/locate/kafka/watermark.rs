//! Computes the group's watermark: a wall time before which every record that was sent has been
//! processed. It stalls during a backlog, an instance failure or a broker outage, so that none of
//! those is mistaken for phones that have stopped transmitting.
//!
//! A *round* takes a snapshot of the end offsets of all input partitions, and completes when the
//! group has committed up to them. The records that were forwarded during one round precede the end
//! offsets of the next. So when two consecutive rounds have completed, every record that was sent
//! before the start of the first has reached its task, and that start becomes the watermark.

use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::Result;
use rdkafka::consumer::Consumer;

use super::{ThreadContext, dependency};
use crate::engine::WallTime;
use crate::kafka::client::{KafkaConsumer, REQUEST_TIMEOUT, drain_client_events};
use crate::kafka::offsets::{Offsets, collect_offsets, fetch_nonempty_ranges, fetch_partitions};
use crate::runtime::get_wall_time;

const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// A longer gap between two responses counts as a broker outage.
const MAX_RESPONSE_GAP_MS: i64 = 2000;
/// The time that producers have after an outage to send the records that they buffered.
const RECOVERY_GRACE_MS: i64 = 15_000;

/// The latest watermark, which all threads of an instance read.
#[derive(Default)]
pub struct GroupWatermark(AtomicI64);

impl GroupWatermark {
    /// Returns time 0 until the first two rounds have completed.
    pub fn get(&self) -> WallTime {
        WallTime(self.0.load(Ordering::Acquire))
    }

    fn set(&self, watermark: WallTime) {
        self.0.store(watermark.0, Ordering::Release);
    }
}

/// Updates the watermark and the lag metric until the service stops.
pub fn run(context: ThreadContext<'_>) -> Result<()> {
    let ThreadContext { runtime, cluster, watermark, heartbeat } = context;
    let client = cluster.clients.create_offset_client()?;
    let mut rounds = RoundTracker::default();
    let mut previous_response_at = get_wall_time();
    while !runtime.is_stopping() {
        let response = fetch_group_progress(&client, &cluster.topics.inputs);
        let now = get_wall_time();
        if response.is_err() || now.0 - previous_response_at.0 > MAX_RESPONSE_GAP_MS {
            rounds = RoundTracker::after_outage(now);
        }
        previous_response_at = now;
        match response {
            Ok((committed_offsets, snapshot)) => {
                heartbeat.report_ready();
                runtime.metrics.lag.set(snapshot.compute_lag(&committed_offsets));
                if let Some(time) = rounds.advance_round(&committed_offsets, snapshot) {
                    watermark.set(time);
                }
            }
            Err(error) => {
                heartbeat.report_waiting(dependency::BROKERS);
                tracing::debug!("cannot fetch the group's offsets: {error:#}");
            }
        }
        drain_client_events(&client);
        runtime.sleep_unless_stopping(POLL_INTERVAL);
    }
    Ok(())
}

/// Fetches the group's committed offsets, and then a snapshot of the inputs. In this order, the
/// snapshot includes every record that was forwarded by those commits.
fn fetch_group_progress(
    client: &KafkaConsumer,
    input_topics: &[String],
) -> Result<(Offsets, OffsetSnapshot)> {
    let partitions = fetch_partitions(client, input_topics)?;
    let committed_offsets =
        collect_offsets(client.committed_offsets(partitions.clone(), REQUEST_TIMEOUT))?;
    let taken_at = get_wall_time();
    let ranges = fetch_nonempty_ranges(client, &partitions)?;
    Ok((committed_offsets, OffsetSnapshot { taken_at, ranges }))
}

/// The offset ranges of the input partitions, which include every record sent before `taken_at`.
struct OffsetSnapshot {
    taken_at: WallTime,
    ranges: Offsets<Range<i64>>,
}

impl OffsetSnapshot {
    /// Returns the number of offsets in the snapshot that the group has not committed.
    fn compute_lag(&self, committed_offsets: &Offsets) -> i64 {
        let partition_lags = self.ranges.iter().map(|(partition, &Range { start, end })| {
            end - committed_offsets.get(partition).map_or(start, |&offset| offset.clamp(start, end))
        });
        partition_lags.sum()
    }
}

#[derive(Default)]
struct RoundTracker {
    current_round: Option<OffsetSnapshot>,
    /// The start of the last completed round.
    previous_round_start: Option<WallTime>,
    /// An earlier watermark could miss records that producers buffered during an outage.
    min_watermark_ms: i64,
}

impl RoundTracker {
    fn after_outage(now: WallTime) -> Self {
        Self { min_watermark_ms: now.0 + RECOVERY_GRACE_MS, ..Self::default() }
    }

    /// If `committed_offsets` complete the current round, starts the next one with `snapshot`.
    /// Returns the new watermark, if there is one.
    fn advance_round(
        &mut self,
        committed_offsets: &Offsets,
        snapshot: OffsetSnapshot,
    ) -> Option<WallTime> {
        let completed_round =
            self.current_round.take_if(|round| round.compute_lag(committed_offsets) == 0);
        self.current_round.get_or_insert(snapshot);
        let watermark = self.previous_round_start.replace(completed_round?.taken_at)?;
        (watermark.0 >= self.min_watermark_ms).then_some(watermark)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reports the progress of a single partition at `now_ms`, and returns the new watermark.
    fn advance_round(
        tracker: &mut RoundTracker,
        now_ms: i64,
        committed: i64,
        end: i64,
    ) -> Option<i64> {
        let partition = || ("readings".to_owned(), 0);
        let snapshot =
            OffsetSnapshot { taken_at: WallTime(now_ms), ranges: [(partition(), 0..end)].into() };
        tracker
            .advance_round(&[(partition(), committed)].into(), snapshot)
            .map(|watermark| watermark.0)
    }

    #[test]
    fn the_watermark_advances_after_two_completed_rounds() {
        let tracker = &mut RoundTracker::default();
        assert_eq!(advance_round(tracker, 100, 0, 10), None);
        assert_eq!(advance_round(tracker, 200, 9, 20), None);
        assert_eq!(advance_round(tracker, 300, 10, 30), None);
        assert_eq!(advance_round(tracker, 400, 29, 40), None);
        assert_eq!(advance_round(tracker, 500, 30, 50), Some(100));
        assert_eq!(advance_round(tracker, 600, 50, 50), Some(300));
    }

    #[test]
    fn the_watermark_stalls_for_the_grace_period_after_an_outage() {
        let tracker = &mut RoundTracker::after_outage(WallTime(0));
        for now_ms in [RECOVERY_GRACE_MS - 1, RECOVERY_GRACE_MS, RECOVERY_GRACE_MS + 1] {
            assert_eq!(advance_round(tracker, now_ms, 10, 10), None);
        }
        assert_eq!(advance_round(tracker, RECOVERY_GRACE_MS + 2, 10, 10), Some(RECOVERY_GRACE_MS));
    }
}
