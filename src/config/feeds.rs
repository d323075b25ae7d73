//! The `[feeds]` table. A vendor's own table enables its feed, even if it is empty.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::wire::limits;

const PERIOD_SECONDS: RangeInclusive<u32> = 0..=limits::MAX_PERIOD_MS / 1000;
const RSSI_OFFSET: RangeInclusive<i8> = -127..=0;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Feeds")]
pub struct FeedsConfig {
    /// The rate limit for one client address, across all HTTP feeds.
    #[schemars(range(min = 1))]
    pub max_requests_per_second: u32,
    pub meraki: Option<MerakiConfig>,
    pub mist: Option<MistConfig>,
    pub aruba: Option<ArubaConfig>,
    pub find3: Option<Find3Config>,
}

/// Cisco Meraki's Scanning API, at `/v1/feeds/meraki`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Meraki")]
pub struct MerakiConfig {
    /// The file with the shared secret. The default is `meraki.secret` in the data directory.
    pub secret_file: Option<PathBuf>,
    /// The validator that the Meraki dashboard shows.
    pub validator: Option<String>,
    /// Added to the positive `rssi` of version 2, to give dBm.
    #[schemars(range(min = *RSSI_OFFSET.start(), max = *RSSI_OFFSET.end()))]
    pub rssi_offset: i8,
    /// How often each AP reports, in version 2.
    #[schemars(range(max = *PERIOD_SECONDS.end()))]
    pub period_seconds: u32,
}

/// Juniper Mist's raw Wi-Fi webhooks, at `/v1/feeds/mist`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Mist")]
pub struct MistConfig {
    /// The file with the shared secret. The default is `mist.secret` in the data directory.
    pub secret_file: Option<PathBuf>,
    /// How often each AP reports.
    #[schemars(range(max = *PERIOD_SECONDS.end()))]
    pub period_seconds: u32,
}

/// Aruba's RTLS feed, over UDP.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Aruba")]
pub struct ArubaConfig {
    /// The file with the RTLS key. The default is `aruba.secret` in the data directory.
    pub secret_file: Option<PathBuf>,
    /// The UDP address that the APs send to.
    pub listen: SocketAddr,
    /// The station message frequency that is set on the controller.
    #[schemars(range(max = *PERIOD_SECONDS.end()))]
    pub period_seconds: u32,
}

/// FIND3's clients, at `/data` and `/passive`. With this table, their family name is a secret.
/// Without it, they are authorized like `/v1/readings`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Find3")]
pub struct Find3Config {
    /// The file with the family name. The default is `find3.secret` in the data directory.
    pub secret_file: Option<PathBuf>,
    /// How long it takes all passive scanners to report.
    #[schemars(range(max = *PERIOD_SECONDS.end()))]
    pub period_seconds: u32,
}

impl Default for FeedsConfig {
    fn default() -> Self {
        Self { max_requests_per_second: 20_000, meraki: None, mist: None, aruba: None, find3: None }
    }
}

impl Default for MerakiConfig {
    fn default() -> Self {
        Self { secret_file: None, validator: None, rssi_offset: -95, period_seconds: 60 }
    }
}

impl Default for MistConfig {
    fn default() -> Self {
        Self { secret_file: None, period_seconds: 10 }
    }
}

impl Default for ArubaConfig {
    fn default() -> Self {
        Self { secret_file: None, listen: (Ipv4Addr::UNSPECIFIED, 8471).into(), period_seconds: 30 }
    }
}

impl Default for Find3Config {
    fn default() -> Self {
        Self { secret_file: None, period_seconds: 90 }
    }
}

impl FeedsConfig {
    /// Each enabled feed's name, with its `secret_file`.
    pub fn iter_secret_files(&self) -> impl Iterator<Item = (&'static str, Option<&Path>)> {
        let tables = [
            self.meraki.as_ref().map(|feed| ("meraki", &feed.secret_file)),
            self.mist.as_ref().map(|feed| ("mist", &feed.secret_file)),
            self.aruba.as_ref().map(|feed| ("aruba", &feed.secret_file)),
            self.find3.as_ref().map(|feed| ("find3", &feed.secret_file)),
        ];
        tables.into_iter().flatten().map(|(vendor, file)| (vendor, file.as_deref()))
    }

    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.max_requests_per_second > 0,
            "feeds.max_requests_per_second must be at least 1"
        );
        for (vendor, period) in [
            ("meraki", self.meraki.as_ref().map(|feed| feed.period_seconds)),
            ("mist", self.mist.as_ref().map(|feed| feed.period_seconds)),
            ("aruba", self.aruba.as_ref().map(|feed| feed.period_seconds)),
            ("find3", self.find3.as_ref().map(|feed| feed.period_seconds)),
        ] {
            ensure!(
                period.is_none_or(|period| PERIOD_SECONDS.contains(&period)),
                "feeds.{vendor}.period_seconds must be at most {}",
                PERIOD_SECONDS.end()
            );
        }
        ensure!(
            self.meraki.as_ref().is_none_or(|feed| RSSI_OFFSET.contains(&feed.rssi_offset)),
            "feeds.meraki.rssi_offset must be -127 to 0"
        );
        Ok(())
    }
}
