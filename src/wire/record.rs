//! Parses and validates input records.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Band, Millis, RecordError, format_bssid_id, limits, parse_bssid_id};

/// FIND3's ID for a phone in a passive scan is this prefix and the phone's MAC address.
pub const FIND3_PHONE_PREFIX: &str = "wifi-";

/// A phone ID or an AP name. It borrows from the input unless it contains JSON escapes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Name<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<'a, T: Into<Cow<'a, str>>> From<T> for Name<'a> {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl Name<'_> {
    fn has_valid_length(&self) -> bool {
        (1..=limits::MAX_NAME_BYTES).contains(&self.0.len())
    }

    /// `field` is the JSON field to name in the error.
    fn validate_length(self, field: &'static str) -> Result<Self, RecordError> {
        if self.has_valid_length() { Ok(self) } else { Err(RecordError::InvalidNameLength(field)) }
    }

    fn validate_transmitter_id(self) -> Result<Self, RecordError> {
        let (field, value) = self.to_transmitter_field();
        Name::from(value).validate_length(field)?;
        Ok(self)
    }

    /// Returns the name and the value of the JSON field for this transmitter ID.
    fn to_transmitter_field(&self) -> (&'static str, &str) {
        parse_bssid_id(&self.0).map_or(("phone", &self.0), |bssid| ("bssid", bssid))
    }
}

/// A validated input record. `phone` is a transmitter ID: a phone ID, or a [`format_bssid_id`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Record<'a> {
    /// All readings of one phone at one time.
    Tuple {
        #[serde(flatten, serialize_with = "serialize_transmitter_id")]
        phone: Name<'a>,
        ts: Millis,
        #[serde(serialize_with = "serialize_rss")]
        rss: Vec<(Name<'a>, i8)>,
        #[serde(rename = "band_ghz", skip_serializing_if = "Option::is_none")]
        band: Option<Band>,
    },
    /// One AP's reading of one phone. The engine assembles these into tuples.
    Reading {
        #[serde(flatten, serialize_with = "serialize_transmitter_id")]
        phone: Name<'a>,
        ts: Millis,
        ap: Name<'a>,
        dbm: i8,
        #[serde(skip_serializing_if = "Option::is_none")]
        period_ms: Option<u32>,
        /// The frame's 802.11 sequence number, at most [`limits::MAX_SEQUENCE_NUMBER`].
        #[serde(rename = "wlan_seq", skip_serializing_if = "Option::is_none")]
        seq: Option<u16>,
        #[serde(rename = "band_ghz", skip_serializing_if = "Option::is_none")]
        band: Option<Band>,
    },
    /// An AP's liveness signal.
    Heartbeat { ap: Name<'a>, ts: Millis },
}

fn serialize_transmitter_id<S: Serializer>(
    id: &Name<'_>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map([id.to_transmitter_field()])
}

fn serialize_rss<S: Serializer>(rss: &[(Name<'_>, i8)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(rss.iter().map(|(ap, dbm)| (ap, dbm)))
}

/// One input record, in one of three forms: a tuple with all readings of a phone at one time
/// (`phone`, `rss`), a single reading from one access point (`phone`, `ap`, `dbm`), or an access
/// point's heartbeat (`ap`). If the transmitter is an access point, `bssid` replaces `phone`.
#[derive(Deserialize, JsonSchema)]
#[schemars(title = "Record")]
#[schemars(extend("oneOf" = [
    {"required": ["phone", "rss"], "properties": {"ap": false, "dbm": false}},
    {"required": ["phone", "ap", "dbm"], "properties": {"rss": false}},
    {"required": ["bssid", "rss"], "properties": {"phone": false, "ap": false, "dbm": false}},
    {"required": ["bssid", "ap", "dbm"], "properties": {"phone": false, "rss": false}},
    {"required": ["ap"], "properties": {"phone": false, "rss": false, "dbm": false}},
]))]
pub struct RecordFields<'a> {
    /// The phone's MAC address, or any other stable ID.
    #[serde(borrow)]
    #[schemars(with = "Option<String>", length(min = 1, max = limits::MAX_NAME_BYTES))]
    phone: Option<Name<'a>>,
    /// The transmitter of a beacon or of another frame from an access point: its BSSID, or its name
    /// in the site file. It is ignored in a record with `phone`, and in a heartbeat.
    #[serde(borrow)]
    #[schemars(with = "Option<String>", length(min = 1, max = limits::MAX_NAME_BYTES))]
    bssid: Option<&'a RawValue>,
    /// When the signal was measured, in Unix milliseconds.
    #[schemars(range(min = *limits::TS_RANGE.start(), max = *limits::TS_RANGE.end()))]
    ts: Millis,
    /// Received signal strength (RSS) in dBm, from -127 to 0, by AP name. Omit APs that have no
    /// reading.
    #[serde(borrow)]
    #[schemars(with = "Option<BTreeMap<String, f32>>")]
    rss: Option<RssObject<'a>>,
    /// The access point's name, as in the survey.
    #[serde(borrow)]
    #[schemars(with = "Option<String>", length(min = 1, max = limits::MAX_NAME_BYTES))]
    ap: Option<Name<'a>>,
    /// Received signal strength (RSS) in dBm.
    #[schemars(range(min = *limits::DBM_RANGE.start(), max = *limits::DBM_RANGE.end()))]
    dbm: Option<f32>,
    /// The AP's reporting interval in milliseconds. If it is omitted, a phone's readings within
    /// one second form one tuple.
    #[schemars(range(max = limits::MAX_PERIOD_MS))]
    period_ms: Option<u32>,
    /// The 802.11 sequence number of the frame that a reading measured, from 0 to 4095. Any other
    /// value is ignored.
    #[serde(default, deserialize_with = "deserialize_sequence_number")]
    #[schemars(range(max = limits::MAX_SEQUENCE_NUMBER))]
    wlan_seq: Option<u16>,
    /// The frequency band of a reading, or of all readings of a tuple: 2.4, 5 or 6. Any other value
    /// is ignored.
    #[serde(default, deserialize_with = "deserialize_band")]
    #[schemars(with = "Option<f32>", extend("enum" = [2.4, 5, 6, null]))]
    band_ghz: Option<Band>,
}

// Unknown fields are ignored, so a producer may use these two names for something else. Neither
// deserializer rejects a value.

fn deserialize_sequence_number<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<u16>, D::Error> {
    let number = serde_json::Value::deserialize(deserializer)?.as_u64();
    let number = number.and_then(|number| u16::try_from(number).ok());
    Ok(number.filter(|&number| number <= limits::MAX_SEQUENCE_NUMBER))
}

fn deserialize_band<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Band>, D::Error> {
    let ghz = serde_json::Value::deserialize(deserializer)?.as_f64();
    Ok(ghz.and_then(|ghz| Band::from_ghz(ghz as f32)))
}

/// The parsed `rss` object. It is also its own serde visitor.
struct RssObject<'a> {
    readings: Vec<(Name<'a>, i8)>,
    /// Kept here because a serde error would be reported as malformed JSON.
    first_error: Option<RecordError>,
}

impl<'de: 'a, 'a> Deserialize<'de> for RssObject<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self { readings: Vec::with_capacity(32), first_error: None })
    }
}

impl<'de: 'a, 'a> Visitor<'de> for RssObject<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object of AP names and dBm values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((ap, dbm)) = map.next_entry::<Name<'a>, f32>()? {
            if !ap.has_valid_length() {
                self.first_error.get_or_insert(RecordError::InvalidNameLength("rss key"));
            } else if let Some(rounded_dbm) = round_dbm(dbm) {
                self.readings.push((ap, rounded_dbm));
            } else {
                self.first_error.get_or_insert(RecordError::RssOutOfRange(dbm));
            }
        }
        Ok(self)
    }
}

/// Returns `None` if `dbm` is outside [`limits::DBM_RANGE`].
fn round_dbm(dbm: f32) -> Option<i8> {
    // The cast truncates towards zero, so this rounds without a call into libm.
    limits::DBM_RANGE.contains(&dbm).then_some((dbm - 0.5) as i8)
}

/// Converts `error`, removing the unexpected value that serde quotes: it may be a MAC address.
fn redact_json_error(error: serde_json::Error) -> RecordError {
    let message = error.to_string();
    RecordError::MalformedJson(match message.rsplit_once(", expected ") {
        Some((_, expected)) => format!("expected {expected}"),
        None => message,
    })
}

impl<'a> Record<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self, RecordError> {
        if json.len() > limits::MAX_RECORD_BYTES {
            return Err(RecordError::TooLarge);
        }
        let text = str::from_utf8(json)
            .map_err(|_| RecordError::MalformedJson("the record is not UTF-8".into()))?;
        // serde would also deserialize a struct from an array.
        if !text.trim_ascii_start().starts_with('{') {
            return Err(RecordError::MalformedJson("a record must be one JSON object".into()));
        }
        // serde_json skips unknown fields at any depth. It enforces its recursion limit on them
        // only when it parses a `Value`.
        if memchr::memchr2_iter(b'{', b'[', json).nth(limits::MAX_NESTING_DEPTH).is_some() {
            serde_json::from_str::<serde_json::Value>(text).map_err(redact_json_error)?;
        }
        let fields: RecordFields<'a> = serde_json::from_str(text).map_err(redact_json_error)?;
        fields.try_into()
    }

    pub fn ts(&self) -> Millis {
        let (Self::Tuple { ts, .. } | Self::Reading { ts, .. } | Self::Heartbeat { ts, .. }) = self;
        *ts
    }

    /// The transmitter ID, which is also the partition key.
    pub fn phone(&self) -> Option<&str> {
        match self {
            Self::Tuple { phone, .. } | Self::Reading { phone, .. } => Some(&phone.0),
            Self::Heartbeat { .. } => None,
        }
    }

    /// The transmitter ID or, for a heartbeat, the AP's name.
    pub fn subject_id(&self) -> &str {
        match self {
            Self::Tuple { phone: id, .. }
            | Self::Reading { phone: id, .. }
            | Self::Heartbeat { ap: id, .. } => &id.0,
        }
    }

    /// Replaces the phone ID with `id`. A heartbeat is left unchanged.
    pub fn set_phone(&mut self, id: String) -> Result<(), RecordError> {
        if let Self::Tuple { phone, .. } | Self::Reading { phone, .. } = self {
            *phone = Name::from(id).validate_transmitter_id()?;
        }
        Ok(())
    }
}

impl<'a> TryFrom<RecordFields<'a>> for Record<'a> {
    type Error = RecordError;

    fn try_from(fields: RecordFields<'a>) -> Result<Self, RecordError> {
        let RecordFields {
            phone,
            bssid,
            ts,
            rss,
            ap,
            dbm,
            period_ms,
            wlan_seq: seq,
            band_ghz: band,
        } = fields;
        if !limits::TS_RANGE.contains(&ts) {
            return Err(RecordError::TsOutOfRange(ts));
        }
        if limits::SECONDS_TS_RANGE.contains(&ts) {
            return Err(RecordError::TsInSeconds(ts));
        }
        if let Some(period_ms) = period_ms.filter(|&period_ms| period_ms > limits::MAX_PERIOD_MS) {
            return Err(RecordError::PeriodTooLong(period_ms));
        }
        let parse_bssid = || {
            let bssid = bssid.filter(|_| rss.is_some() || dbm.is_some())?;
            let Name(bssid) = serde_json::from_str(bssid.get()).ok()?;
            Some(format_bssid_id(&bssid).into())
        };
        let phone = phone.or_else(parse_bssid).map(Name::validate_transmitter_id).transpose()?;
        let ap = ap.map(|ap| ap.validate_length("ap")).transpose()?;
        match (phone, rss, ap, dbm) {
            (None, Some(_), ..) | (None, .., Some(_)) => Err(RecordError::MissingPhone),
            (_, Some(RssObject { first_error: Some(error), .. }), ..) => Err(error),
            (_, Some(rss), ..) if rss.readings.len() > limits::MAX_APS_PER_TUPLE => {
                Err(RecordError::TooManyAps(rss.readings.len()))
            }
            (Some(phone), Some(rss), None, None) => {
                Ok(Self::Tuple { phone, ts, rss: rss.readings, band })
            }
            (Some(phone), None, Some(ap), Some(dbm)) => {
                let dbm = round_dbm(dbm).ok_or(RecordError::RssOutOfRange(dbm))?;
                Ok(Self::Reading { phone, ts, ap, dbm, period_ms, seq, band })
            }
            (None, None, Some(ap), None) => Ok(Self::Heartbeat { ap, ts }),
            _ => Err(RecordError::InvalidFieldCombination),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_record_form_round_trips() {
        for json in [
            r#"{"phone":"p1","ts":1700000000000,"rss":{"WAP013":-72,"a\"b":-73}}"#,
            r#"{"phone":"p1","ts":1700000000000,"ap":"WAP013","dbm":-72,"period_ms":30000}"#,
            r#"{"phone":"p1","ts":1,"rss":{"WAP013":-72},"band_ghz":2.4}"#,
            r#"{"phone":"p1","ts":1,"ap":"WAP013","dbm":-72,"wlan_seq":4095,"band_ghz":5}"#,
            r#"{"phone":"p1","ts":1,"ap":"WAP013","dbm":-72,"wlan_seq":0,"band_ghz":6}"#,
            r#"{"bssid":"00:00:5e:00:53:01","ts":1,"ap":"WAP013","dbm":-72}"#,
            r#"{"bssid":"hall","ts":1,"rss":{"WAP013":-72}}"#,
            r#"{"ap":"WAP013","ts":1700000000000}"#,
        ] {
            let record = Record::parse(json.as_bytes()).unwrap();
            assert_eq!(serde_json::to_string(&record).unwrap(), json);
        }
    }

    #[test]
    fn unknown_fields_and_invalid_frame_metadata_are_ignored() {
        let fields = r#""phone":"p1","ts":1,"ap":"a","dbm":-72"#;
        for extra_fields in [
            r#""seq":7,"band":5"#,
            r#""bssid":"00:00:5e:00:53:01""#,
            r#""bssid":[7]"#,
            r#""wlan_seq":4096,"band_ghz":60"#,
            r#""wlan_seq":-1,"band_ghz":"n78""#,
            r#""wlan_seq":{"first":1},"band_ghz":[2.4,5]"#,
            r#""wlan_seq":null,"band_ghz":null"#,
        ] {
            let json = format!("{{{fields},{extra_fields}}}");
            let record = Record::parse(json.as_bytes()).unwrap();
            assert_eq!(serde_json::to_string(&record).unwrap(), format!("{{{fields}}}"));
        }
    }

    #[test]
    fn heartbeat_with_a_bssid_is_a_heartbeat() {
        let record = Record::parse(br#"{"ap":"a","ts":1,"bssid":"00:00:5e:00:53:01"}"#);
        assert_eq!(record, Ok(Record::Heartbeat { ap: "a".into(), ts: 1 }));
    }

    #[test]
    fn fractional_dbm_is_rounded() {
        let rounded = [-72.4, -72.6, 0.0, -127.0].map(|dbm| round_dbm(dbm).unwrap());
        assert_eq!(rounded, [-72, -73, 0, -127]);
    }

    #[test]
    fn error_message_states_each_violation() {
        let long_name = format!(r#"{{"phone":"{}","ts":1,"rss":{{}}}}"#, "x".repeat(129));
        let readings: Vec<_> = (0..1025).map(|ap| format!(r#""{ap}":-1"#)).collect();
        let too_many_aps = format!(r#"{{"phone":"p","ts":1,"rss":{{{}}}}}"#, readings.join(","));
        let build_nested = |depth| {
            format!(r#"{{"ap":"a","ts":1,"x":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1))
        };
        assert!(Record::parse(build_nested(limits::MAX_NESTING_DEPTH).as_bytes()).is_ok());
        for (json, expected) in [
            (r#"{"phone":"p1","#, "malformed JSON"),
            (r#"["p",1,{},null,null,null]"#, "one JSON object"),
            (r#"{"phone":"p","rss":{}}"#, "missing field `ts`"),
            (r#"{"ts":1,"rss":{"a":-1}}"#, "needs a `phone`"),
            (r#"{"ts":1,"ap":"a","dbm":-1}"#, "needs a `phone`"),
            (r#"{"phone":"p","ts":1,"ap":"a"}"#, "`ap` and `dbm`"),
            (r#"{"phone":"","ts":1,"rss":{}}"#, "`phone` must be 1 to 128"),
            (r#"{"bssid":"","ts":1,"rss":{}}"#, "`bssid` must be 1 to 128"),
            (r#"{"bssid":7,"ts":1,"rss":{}}"#, "needs a `phone`"),
            (r#"{"phone":"p","ts":1,"rss":{"a":100}}"#, "RSS 100 is out of range"),
            (r#"{"phone":"p","ts":1,"ap":"a","dbm":-128}"#, "RSS -128 is out of range"),
            (r#"{"ap":"a","ts":1700000000}"#, "looks like seconds"),
            (r#"{"ap":"a","ts":1700000000000000}"#, "out of range"),
            (r#"{"ap":"a","ts":1,"period_ms":300001}"#, "`period_ms`"),
            (&long_name, "`phone` must be 1 to 128"),
            (&build_nested(limits::MAX_NESTING_DEPTH + 1), "recursion limit"),
            (r#"{"phone":"p","ts":"a, expected b"}"#, "malformed JSON: expected i64 at line 1"),
            (&too_many_aps, "1025 APs"),
            (&" ".repeat(limits::MAX_RECORD_BYTES + 1), "too large"),
        ] {
            let message = Record::parse(json.as_bytes()).unwrap_err().to_string();
            assert!(message.contains(expected), "{message:?} does not contain {expected:?}");
        }
    }
}
