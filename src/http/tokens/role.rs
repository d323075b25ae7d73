//! The roles that a token can have, and which of them a route accepts.

use std::fmt;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Config;

/// What a token permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum TokenRole {
    /// Read phones by pseudonym, zones, alerts and statistics.
    Viewer,
    /// Also acknowledge alerts, silence phones, and convert between MAC addresses and pseudonyms.
    Analyst,
    /// Everything.
    Admin,
    /// Send readings.
    Feed,
    /// Exchange a MAC address for a visitor token.
    Portal,
}

impl TokenRole {
    pub const ALL: [Self; 5] = [Self::Viewer, Self::Analyst, Self::Admin, Self::Feed, Self::Portal];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Analyst => "analyst",
            Self::Admin => "admin",
            Self::Feed => "feed",
            Self::Portal => "portal",
        }
    }

    /// The file in the data directory that holds a token with this role. It is also that token's name.
    pub fn token_file(self) -> Option<&'static str> {
        match self {
            Self::Viewer => Some("read.token"),
            Self::Analyst => None,
            Self::Admin => Some(Config::TOKEN_FILE),
            Self::Feed => Some("feed.token"),
            Self::Portal => Some("portal.token"),
        }
    }

    /// Whether this role has every permission of `required`.
    pub fn includes(self, required: Self) -> bool {
        self == required
            || matches!((self, required), (Self::Admin, _) | (Self::Analyst, Self::Viewer))
    }

    /// Lists the roles that include this one.
    pub fn list_sufficient_roles(self) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |role| role.includes(self))
    }
}

impl fmt::Display for TokenRole {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}
