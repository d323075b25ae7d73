//! Offline runs of the production engine: replay of recorded streams, and measurement of accuracy
//! and attack resistance on labelled scans.
//!
//! A measurement has two steps, so that a parameter search can repeat only the second:
//!
//! ```no_run
//! # use std::{path::Path, sync::Arc};
//! # use rssentry::engine::{Engine, Settings};
//! # use rssentry::eval::{EvaluationData, ScenarioStream};
//! # use rssentry::{model::Model, site::Site, site::survey::CsvOptions};
//! # fn main() -> anyhow::Result<()> {
//! let model = Arc::new(Model::load(Path::new("model"))?);
//! let (file, options) = (Path::new("walks.csv"), CsvOptions::default());
//! let test_set = EvaluationData::load(file, None, &options, &model, &Site::default())?.test_set;
//!
//! // 1. Build the records and the ground truth of any scenario. The stream owns them, and is
//! //    `Send` and `Sync`.
//! let scenario = "pair:20-40".parse().map_err(anyhow::Error::msg)?;
//! let stream = ScenarioStream::new(&test_set, scenario, 1).with_max_clock_offset(300);
//!
//! // 2. Score a new engine, on the calling thread.
//! let create_engine = || Engine::new(Arc::clone(&model), Settings::default());
//! let metrics = stream.score_engine(create_engine(), &model);
//! println!("{:?}", metrics.get_value("hijacked"));
//!
//! // Optionally, score the control run: the same victims and ground truth, with no fakes sent.
//! let control_metrics = stream.without_fakes().score_engine(create_engine(), &model);
//! # Ok(())
//! # }
//! ```

mod align;
pub mod baselines;
pub mod driver;
mod evaluation;
mod metrics;
pub mod outages;
mod predictions;
mod recordings;
pub mod replay;
mod report;
mod scenario;
mod scoring;
mod stream;
mod table;
mod walks;

pub use self::align::EvaluationData;
pub use self::driver::OfflineDriver;
pub use self::evaluation::Evaluation;
pub use self::metrics::ScenarioMetrics;
pub use self::report::render_report;
pub use self::scenario::{PairAttack, Scenario};
pub use self::stream::{DEFAULT_MAX_CLOCK_OFFSET_MS, ScenarioStream, SentScan};
pub use self::table::Table;
