//! The versioned binary codec for phone state, AP statistics records and AP monitor state.
//!
//! An encoded value is a version byte, an optional checksum of the payload, and the payload in
//! postcard. postcard stores no field names, so renaming a field of a stored form is safe. Adding,
//! removing, reordering or retyping one needs a new version.
//!
//! To add version N + 1 of a stored form:
//!
//! 1. Leave the types of version N unchanged, and define the new ones in a new module.
//! 2. Implement `From<N>` for the new root type.
//! 3. Implement [`StoredForm`] for it, with version N as its `Previous`.
//! 4. Encode and decode the new type. [`decode`] then migrates every earlier version to it.

use std::convert::Infallible;
use std::fmt;

use postcard::{DeserializerError, UnexpectedEnd};
use serde::Serialize;
use serde::de::DeserializeOwned;

const CHECKSUM_BYTES: usize = 4;

/// The root type of one version of a stored format.
pub trait StoredForm: Serialize + DeserializeOwned {
    /// What the value is, for error messages: "phone state".
    const NAME: &'static str;
    const VERSION: u8;
    /// Whether a checksum follows the version byte.
    const HAS_CHECKSUM: bool;
    /// The version that this one replaces, or `Self` for the first released version.
    type Previous: StoredForm + Into<Self>;
}

/// Why stored bytes cannot be decoded.
#[derive(Debug)]
pub struct StateDecodeError {
    name: &'static str,
    version: Option<u8>,
    byte_count: usize,
    kind: DecodeErrorKind,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeErrorKind {
    #[error("corrupt data: {0}")]
    Corrupt(#[from] Corruption),
    #[error("no release wrote this format; the oldest supported format is {oldest_version}")]
    UnreleasedVersion { oldest_version: u8 },
    #[error("the newest supported format is {newest_version}; upgrade rssentry")]
    NewerVersion { newest_version: u8 },
}

#[derive(Debug, thiserror::Error)]
pub enum Corruption {
    #[error("truncated header")]
    TruncatedHeader,
    #[error("checksum mismatch")]
    ChecksumMismatch,
    #[error("invalid payload: {0}")]
    InvalidPayload(DeserializerError<UnexpectedEnd, Infallible>),
    /// The payload parses, but its value violates the named invariant.
    #[error("{0}")]
    InvalidValue(&'static str),
}

impl StateDecodeError {
    /// An error about `bytes`, which were to be decoded as `T`.
    pub fn new<T: StoredForm>(bytes: &[u8], kind: impl Into<DecodeErrorKind>) -> Self {
        Self {
            name: T::NAME,
            version: bytes.first().copied(),
            byte_count: bytes.len(),
            kind: kind.into(),
        }
    }

    /// The version byte, or `None` if the input is empty.
    pub fn version(&self) -> Option<u8> {
        self.version
    }

    pub fn kind(&self) -> &DecodeErrorKind {
        &self.kind
    }

    /// Whether a later release wrote the bytes. The caller must then stop rather than discard
    /// them. After any other error, no release can read them.
    pub fn is_newer_version(&self) -> bool {
        matches!(self.kind, DecodeErrorKind::NewerVersion { .. })
    }
}

impl fmt::Display for StateDecodeError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, version, byte_count, kind } = self;
        write!(formatter, "cannot decode {name} (")?;
        if let Some(version) = version {
            write!(formatter, "format {version}, ")?;
        }
        write!(formatter, "{byte_count} bytes): {kind}")
    }
}

impl std::error::Error for StateDecodeError {}

fn compute_checksum(payload: &[u8]) -> [u8; CHECKSUM_BYTES] {
    murmur2::murmur2(payload, 0).to_le_bytes()
}

pub fn encode<T: StoredForm>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

/// Replaces the contents of `buffer`, and reuses its allocation.
pub fn encode_into<T: StoredForm>(value: &T, buffer: &mut Vec<u8>) {
    let header_length = if T::HAS_CHECKSUM { 1 + CHECKSUM_BYTES } else { 1 };
    buffer.clear();
    buffer.resize(header_length, 0);
    buffer[0] = T::VERSION;
    postcard::to_extend(value, buffer).expect("a stored form serializes into a Vec without error");
    if T::HAS_CHECKSUM {
        let (header, payload) = buffer.split_at_mut(header_length);
        header[1..].copy_from_slice(&compute_checksum(payload));
    }
}

/// Decodes `T`, or any earlier released version, which is then migrated to `T`.
pub fn decode<T: StoredForm>(bytes: &[u8]) -> Result<T, StateDecodeError> {
    let result = match *bytes {
        [] => Err(Corruption::TruncatedHeader.into()),
        [version, ..] if version > T::VERSION => {
            Err(DecodeErrorKind::NewerVersion { newest_version: T::VERSION })
        }
        [version, ref body @ ..] => decode_and_migrate(version, body),
    };
    result.map_err(|kind| StateDecodeError::new::<T>(bytes, kind))
}

fn decode_and_migrate<T: StoredForm>(version: u8, body: &[u8]) -> Result<T, DecodeErrorKind> {
    if version == T::VERSION {
        Ok(decode_body(body)?)
    } else if T::Previous::VERSION < T::VERSION {
        decode_and_migrate::<T::Previous>(version, body).map(Into::into)
    } else {
        Err(DecodeErrorKind::UnreleasedVersion { oldest_version: T::VERSION })
    }
}

/// `body` is everything after the version byte.
fn decode_body<T: StoredForm>(body: &[u8]) -> Result<T, Corruption> {
    let mut payload = body;
    if T::HAS_CHECKSUM {
        let checksum;
        (checksum, payload) = body.split_first_chunk().ok_or(Corruption::TruncatedHeader)?;
        if *checksum != compute_checksum(payload) {
            return Err(Corruption::ChecksumMismatch);
        }
    }
    postcard::from_bytes(payload).map_err(Corruption::InvalidPayload)
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct CounterV2(u8);

    #[derive(Serialize, Deserialize)]
    struct CounterV3(u32);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct CounterV4(String);

    impl StoredForm for CounterV2 {
        const NAME: &'static str = "counter";
        const VERSION: u8 = 2;
        const HAS_CHECKSUM: bool = false;
        type Previous = Self;
    }

    impl StoredForm for CounterV3 {
        const NAME: &'static str = "counter";
        const VERSION: u8 = 3;
        const HAS_CHECKSUM: bool = true;
        type Previous = CounterV2;
    }

    impl StoredForm for CounterV4 {
        const NAME: &'static str = "counter";
        const VERSION: u8 = 4;
        const HAS_CHECKSUM: bool = true;
        type Previous = CounterV3;
    }

    impl From<CounterV2> for CounterV3 {
        fn from(CounterV2(count): CounterV2) -> Self {
            Self(count.into())
        }
    }

    impl From<CounterV3> for CounterV4 {
        fn from(CounterV3(count): CounterV3) -> Self {
            Self(count.to_string())
        }
    }

    #[test]
    fn every_released_version_migrates_to_the_latest() {
        let expected = CounterV4("7".into());
        for bytes in [encode(&CounterV2(7)), encode(&CounterV3(7)), encode(&expected)] {
            assert_eq!(decode::<CounterV4>(&bytes).unwrap(), expected);
        }
    }

    #[test]
    fn errors_name_the_version_the_byte_count_and_the_cause() {
        let cases: [(&[u8], &str); 6] = [
            (&[], "(0 bytes): corrupt data: truncated header"),
            (&[1, 7], "(format 1, 2 bytes): no release wrote this format"),
            (&[2], "(format 2, 1 bytes): corrupt data: invalid payload"),
            (&[3, 0], "(format 3, 2 bytes): corrupt data: truncated header"),
            (&[3, 0, 0, 0, 0, 7], "(format 3, 6 bytes): corrupt data: checksum mismatch"),
            (&[5, 7], "(format 5, 2 bytes): the newest supported format is 4; upgrade rssentry"),
        ];
        for (bytes, expected) in cases {
            let error = decode::<CounterV4>(bytes).unwrap_err();
            let message = error.to_string();
            assert!(message.starts_with(&format!("cannot decode counter {expected}")), "{message}");
            assert_eq!(error.is_newer_version(), bytes.first() == Some(&5));
        }
    }

    #[test]
    fn encode_into_replaces_the_buffer_contents() {
        let mut buffer = vec![0xff; 64];
        encode_into(&CounterV2(7), &mut buffer);
        assert_eq!(buffer, [2, 7]);
    }
}
