//! Wi-Fi frequency bands.

use serde::{Serialize, Serializer};

/// A Wi-Fi frequency band. Its JSON form is the number 2.4, 5 or 6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Band {
    Ghz2_4,
    Ghz5,
    Ghz6,
}

impl Band {
    /// Returns `None` unless `ghz` is 2.4, 5 or 6.
    pub fn from_ghz(ghz: f32) -> Option<Self> {
        match ghz {
            2.4 => Some(Self::Ghz2_4),
            5.0 => Some(Self::Ghz5),
            6.0 => Some(Self::Ghz6),
            _ => None,
        }
    }

    /// Returns the band of a channel's centre frequency.
    pub fn from_mhz(mhz: u16) -> Option<Self> {
        match mhz {
            2400..2500 => Some(Self::Ghz2_4),
            4900..5925 => Some(Self::Ghz5),
            5925..=7125 => Some(Self::Ghz6),
            _ => None,
        }
    }
}

impl Serialize for Band {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Ghz2_4 => serializer.serialize_f64(2.4),
            Self::Ghz5 => serializer.serialize_u8(5),
            Self::Ghz6 => serializer.serialize_u8(6),
        }
    }
}
