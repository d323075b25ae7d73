//! Lenient JSON deserialization: an invalid value discards only its own observation.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::ingest::IngestError;
use crate::wire::{Mac, Name};

/// Parses a whole message. The error names `format_name` and the position, and omits serde's own
/// text, which would quote a value.
pub fn parse_json<'a, T: Deserialize<'a>>(
    json: &'a [u8],
    format_name: &str,
) -> Result<T, IngestError> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    serde_json::from_slice(json).map_err(|error| {
        let cause = if error.is_data() { "missing or invalid field" } else { "malformed JSON" };
        IngestError::Malformed(format!(
            "cannot parse {format_name}: {cause} at line {}, column {}",
            error.line(),
            error.column()
        ))
    })
}

/// Contains `None` if the JSON value is not a `T`.
pub struct Lenient<T>(pub Option<T>);

impl<T> Default for Lenient<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(serde_json::from_str(<&RawValue>::deserialize(deserializer)?.get()).ok()))
    }
}

/// An array that may be missing or null, and whose items may be invalid.
#[derive(Deserialize)]
pub struct LenientList<T>(Option<Vec<Lenient<T>>>);

impl<T> Default for LenientList<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> LenientList<T> {
    /// Yields `None` for each invalid item.
    pub fn into_items(self) -> impl ExactSizeIterator<Item = Option<T>> {
        self.0.unwrap_or_default().into_iter().map(|item| item.0)
    }
}

/// A JSON number, or a string that contains one.
pub struct Number(pub f32);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(deserializer)?.get();
        text.trim_matches('"').parse().map(Self).map_err(D::Error::custom)
    }
}

/// A string in any notation that [`Mac::parse`] accepts.
pub struct MacString(pub Mac);

impl<'de> Deserialize<'de> for MacString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mac = Mac::parse(&Name::deserialize(deserializer)?.0);
        mac.map(Self).ok_or_else(|| D::Error::custom("invalid MAC address"))
    }
}
