//! Tests of the engine and the offline commands, on a simulated exhibition and on real surveys.

mod ap_filter;
mod ap_monitor;
mod building_limits;
mod cloned_aps;
mod commands;
#[path = "../common/data.rs"]
mod data;
mod evaluation;
mod false_alerts;
mod mac_spoofing;
mod outages_command;
mod properties;
mod reading_feeds;
mod real_data;
mod real_zones;
mod refresh;
mod support;
mod survey_files;
mod time_jumps;
mod zones;
