//! Which of the instance's files cannot be written. The service continues without them.

use std::sync::atomic::{AtomicBool, Ordering};

use prometheus::{IntGauge, IntGaugeVec, Opts};

use super::Metrics;

#[derive(Clone, Copy)]
pub enum StorageFile {
    History,
    Journal,
    SharedStore,
    MonitorState,
}

impl StorageFile {
    const ALL: [Self; 4] = [Self::History, Self::Journal, Self::SharedStore, Self::MonitorState];

    pub const fn name(self) -> &'static str {
        match self {
            Self::History => "history.sqlite",
            Self::Journal => "journal.sqlite",
            Self::SharedStore => "board.sqlite",
            Self::MonitorState => "watch.state",
        }
    }
}

pub struct StorageHealth {
    /// By [`StorageFile`]: whether its last write failed, and the gauge that shows it.
    statuses: [(AtomicBool, IntGauge); StorageFile::ALL.len()],
}

impl StorageHealth {
    pub fn register(metrics: &Metrics) -> prometheus::Result<Self> {
        let options = Opts::new("storage_failing", "1 while a file cannot be written.");
        let gauges = metrics.register(IntGaugeVec::new(options, &["file"])?)?;
        let create_status =
            |file: StorageFile| (AtomicBool::new(false), gauges.with_label_values(&[file.name()]));
        Ok(Self { statuses: StorageFile::ALL.map(create_status) })
    }

    /// Records the `result` of a write to `file`, and logs when a failure starts or ends.
    pub fn record_write<T>(&self, file: StorageFile, result: anyhow::Result<T>) -> Option<T> {
        let (is_failing, gauge) = &self.statuses[file as usize];
        gauge.set(result.is_err().into());
        match (is_failing.swap(result.is_err(), Ordering::Relaxed), &result) {
            (false, Err(error)) => {
                tracing::error!("cannot write {}, will retry: {error:#}", file.name());
            }
            (true, Ok(_)) => tracing::info!("{} is writable again", file.name()),
            _ => {}
        }
        result.ok()
    }

    pub fn is_failing(&self, file: StorageFile) -> bool {
        self.statuses[file as usize].0.load(Ordering::Relaxed)
    }

    pub fn list_failing_names(&self) -> Vec<&'static str> {
        let files = StorageFile::ALL.into_iter();
        files.filter(|&file| self.is_failing(file)).map(StorageFile::name).collect()
    }
}
