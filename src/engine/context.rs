//! The state that all stages share: the model, the settings, and the pending output.

use std::collections::VecDeque;
use std::sync::Arc;

use super::ap_stats::ApStatsCollector;
use super::counts::Counts;
use super::mac_filter::TrackerParameters;
use super::settings::Settings;
use crate::model::Model;
use crate::wire::Event;

pub struct Context {
    pub model: Arc<Model>,
    pub settings: Settings,
    pub parameters: TrackerParameters,
    pub counts: Counts,
    pub ap_stats: ApStatsCollector,
    /// Emitted, and not yet drained.
    pub events: VecDeque<Event>,
}

impl Context {
    pub fn new(model: Arc<Model>, settings: Settings) -> Self {
        Self {
            ap_stats: ApStatsCollector::new(&model),
            model,
            settings,
            parameters: TrackerParameters::default(),
            counts: Counts::default(),
            events: VecDeque::new(),
        }
    }
}
