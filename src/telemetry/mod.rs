//! Health status and Prometheus metrics of a running service.

mod health;
mod metrics;
mod storage;

pub use self::health::{Health, Heartbeat};
pub use self::metrics::{Metrics, Stage};
pub use self::storage::{StorageFile, StorageHealth};
