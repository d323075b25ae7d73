//! The settings with which each topic is created, and those that an existing topic must have.

use super::topics::Topics;
use crate::config::Config;
use crate::wire::{DAY_MS, HOUR_MS, MINUTE_MS, Millis};

/// With less, records can be deleted unread during a restart.
const MIN_RETENTION_MS: Millis = 10 * MINUTE_MS;
/// The value of `retention.ms` for no limit.
const UNLIMITED_RETENTION_MS: Millis = -1;

pub struct TopicSpec<'a> {
    pub name: &'a str,
    partitioning: Partitioning,
    cleanup: Cleanup,
}

#[derive(Clone, Copy)]
enum Partitioning {
    /// Created with this count. Any other works too.
    Keyed(u32),
    /// Only partition 0 is used.
    Single,
    /// A consumer group elects its leader by the only partition. The topic is safe to recreate.
    Lease,
}

#[derive(Clone, Copy)]
enum Cleanup {
    Compact,
    DeleteAfter(Millis),
    Never,
}

/// The settings of an existing topic.
pub struct TopicSettings {
    pub partition_count: u32,
    pub cleanup_policy: String,
    pub retention_ms: Millis,
    /// Negative if there is no limit.
    pub retention_bytes: i64,
}

/// The records that name a phone are kept for as long as the history that is derived from them.
pub fn list_topic_specs<'a>(
    topics: &'a Topics,
    config: &Config,
    key_partition_count: u32,
) -> [TopicSpec<'a>; 11] {
    let keyed = Partitioning::Keyed(config.kafka.partitions);
    let phone_retention = Cleanup::DeleteAfter(config.deliver.phone_history_ms());
    [
        (topics.readings(), keyed, phone_retention),
        (&topics.positions, keyed, phone_retention),
        (&topics.zones, keyed, phone_retention),
        (&topics.alerts, keyed, Cleanup::DeleteAfter(config.deliver.alert_retention_ms())),
        (&topics.rejected, keyed, phone_retention),
        (&topics.phone_state, Partitioning::Keyed(key_partition_count), Cleanup::Compact),
        (&topics.deployment, Partitioning::Lease, Cleanup::Never),
        (&topics.shared_store, Partitioning::Single, Cleanup::Compact),
        (&topics.ap_stats, Partitioning::Lease, Cleanup::DeleteAfter(DAY_MS)),
        (&topics.monitor_state, Partitioning::Single, Cleanup::Compact),
        (&topics.offset_backup, Partitioning::Single, Cleanup::Compact),
    ]
    .map(|(name, partitioning, cleanup)| TopicSpec { name, partitioning, cleanup })
}

impl TopicSpec<'_> {
    pub fn get_partition_count(&self) -> u32 {
        if let Partitioning::Keyed(count) = self.partitioning { count } else { 1 }
    }

    /// Returns the topic-level configuration of a new topic.
    pub fn build_config(&self, replication_factor: usize) -> Vec<(&'static str, String)> {
        let numbers: &[(&str, i64)] = match self.cleanup {
            Cleanup::Compact => &[
                // The active segment is never compacted, so its size bounds the obsolete records.
                ("segment.bytes", 64 << 20),
                ("segment.ms", 10 * MINUTE_MS),
                // Bounds how long a removed phone's state stays in a closed segment.
                ("max.compaction.lag.ms", 6 * HOUR_MS),
                ("delete.retention.ms", HOUR_MS),
            ],
            // Retention deletes whole segments, so a record can exceed it by `segment.ms`.
            Cleanup::DeleteAfter(ms) => &[("retention.ms", ms), ("segment.ms", HOUR_MS)],
            Cleanup::Never => &[("retention.ms", UNLIMITED_RETENTION_MS), ("retention.bytes", -1)],
        };
        // With three replicas, a write is on two brokers, and continues while one is down.
        let min_in_sync_count = if replication_factor >= 3 { 2 } else { 1 };
        let mut config = vec![
            ("cleanup.policy", self.get_cleanup_policy().into()),
            ("min.insync.replicas", min_in_sync_count.to_string()),
        ];
        config.extend(numbers.iter().map(|(key, value)| (*key, value.to_string())));
        config
    }

    /// Returns the change that is required for each setting that would lose or repeat data.
    pub fn list_errors(&self, settings: &TopicSettings) -> Vec<String> {
        let &TopicSettings { partition_count, ref cleanup_policy, retention_ms, .. } = settings;
        let mut errors = Vec::new();
        if matches!(self.partitioning, Partitioning::Lease) && partition_count > 1 {
            errors.push(format!("has {partition_count} partitions: recreate it with 1"));
        }
        let expected_policy = self.get_cleanup_policy();
        if cleanup_policy != expected_policy {
            errors.push(format!(
                "has cleanup.policy={cleanup_policy}: set cleanup.policy={expected_policy}"
            ));
        }
        let expected_retention_ms = match self.cleanup {
            _ if retention_ms < 0 => None,
            Cleanup::Never => Some(UNLIMITED_RETENTION_MS),
            Cleanup::DeleteAfter(ms) if retention_ms < MIN_RETENTION_MS => Some(ms),
            _ => None,
        };
        if let Some(expected) = expected_retention_ms {
            errors.push(format!("has retention.ms={retention_ms}: set retention.ms={expected}"));
        }
        if let (Cleanup::Never, bytes @ 0..) = (self.cleanup, settings.retention_bytes) {
            errors.push(format!("has retention.bytes={bytes}: set retention.bytes=-1"));
        }
        errors
    }

    /// Returns the differences from a new topic that are safe, and that `run` leaves unchanged.
    pub fn list_warnings(&self, settings: &TopicSettings) -> Vec<String> {
        let &TopicSettings { partition_count, retention_ms, .. } = settings;
        let mut warnings = Vec::new();
        if matches!(self.partitioning, Partitioning::Single) && partition_count > 1 {
            warnings.push(format!("has {partition_count} partitions, of which only one is used"));
        }
        if let (Partitioning::Keyed(_), Cleanup::DeleteAfter(ms)) =
            (self.partitioning, self.cleanup)
            && !(0..=ms).contains(&retention_ms)
        {
            warnings.push(format!(
                "has retention.ms={retention_ms}, and keeps records for longer than history does; \
                 to match it, set retention.ms={ms} and segment.ms={HOUR_MS}"
            ));
        }
        if let (Cleanup::DeleteAfter(_), bytes @ 0..) = (self.cleanup, settings.retention_bytes) {
            warnings.push(format!("has retention.bytes={bytes}, which can delete unread records"));
        }
        warnings
    }

    fn get_cleanup_policy(&self) -> &'static str {
        if let Cleanup::Compact = self.cleanup { "compact" } else { "delete" }
    }
}
