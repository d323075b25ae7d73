//! Field-by-field conversions between the working structs and the latest stored form.

use thin_vec::ThinVec;

use super::convert_tracker::encode_tracker;
use super::phone::{Phone, PublishedPosition};
use super::stored;
use crate::engine::input::{PhoneRateLimiter, Source};
use crate::engine::mac_filter::{HypothesisTracker, Incident, LocationSample};
use crate::engine::zones::{Anchor, IndoorEvidence, Visit, Visits};
use crate::site::Reading;

/// Converts `items` without the spare capacity of `collect`, to keep each phone small.
pub fn convert_to_thin_vec<'a, S, T: From<&'a S>>(items: &'a [S]) -> ThinVec<T> {
    let mut converted = ThinVec::with_capacity(items.len());
    converted.extend(items.iter().map(T::from));
    converted
}

/// Implements `From<&A> for B` and `From<&B> for A`, for two structs with the same plain fields,
/// and optionally one `nested` field whose types have these conversions themselves.
macro_rules! convert_identical_fields {
    ($working:ty, $stored:ty, [$($field:ident),+] $(, $nested:ident)?) => {
        impl From<&$working> for $stored {
            fn from(working: &$working) -> Self {
                Self { $($field: working.$field.clone(),)+ $($nested: (&working.$nested).into())? }
            }
        }

        impl From<&$stored> for $working {
            fn from(stored: &$stored) -> Self {
                Self { $($field: stored.$field.clone(),)+ $($nested: (&stored.$nested).into())? }
            }
        }
    };
}
pub(super) use convert_identical_fields;

convert_identical_fields!(
    PhoneRateLimiter,
    stored::RateLimiter,
    [newest_second, lagging_second, record_count, max_similarity_level]
);
convert_identical_fields!(LocationSample, stored::LocationSample, [floor, x, y]);
convert_identical_fields!(Incident, stored::Incident, [opened_ms, last_notified_ms, last_fake_ms]);
convert_identical_fields!(PublishedPosition, stored::PublishedPosition, [tuple_ts, is_contested]);
convert_identical_fields!(Anchor, stored::Anchor, [centre_m, displacement_m, age_ms]);
convert_identical_fields!(
    Visit,
    stored::Visit,
    [
        zone,
        is_inside,
        crossed_ms,
        last_seen_ms,
        average_radii,
        exit_count,
        has_emitted_dwell,
        has_timed_out,
        sleep_ms,
        awake_ms
    ],
    anchor
);

pub fn encode_phone(phone: &Phone, model_fingerprint: u32) -> stored::Phone {
    stored::Phone {
        assembler: (&phone.assembler).into(),
        held_records: phone.held_records.as_deref().map(Into::into),
        rate_limiter: (&phone.rate_limiter).into(),
        tracker: encode_tracker(&phone.tracker, model_fingerprint),
        incident: phone.incident.as_deref().map(Into::into),
        visits: phone.visits.0.iter().map(Into::into).collect(),
        published_position: phone.published_position.as_ref().map(Into::into),
        last_seen_ms: phone.last_seen_ms,
        source: phone.source.0,
        is_established: phone.is_established,
        first_seen_ms: phone.first_seen_ms,
        erasure_epoch_ms: phone.erasure_epoch_ms,
        indoor_evidence_db: phone.indoor_evidence.0,
    }
}

/// `tracker` is the decoded form of `stored.tracker`.
pub fn decode_phone(stored: &stored::Phone, tracker: HypothesisTracker) -> Phone {
    Phone {
        assembler: (&stored.assembler).into(),
        held_records: stored.held_records.as_ref().map(|held| Box::new(held.into())),
        rate_limiter: (&stored.rate_limiter).into(),
        tracker,
        incident: stored.incident.as_ref().map(|incident| Box::new(incident.into())),
        visits: Visits(convert_to_thin_vec(&stored.visits)),
        published_position: stored.published_position.as_ref().map(Into::into),
        last_seen_ms: stored.last_seen_ms,
        source: Source(stored.source),
        is_established: stored.is_established,
        first_seen_ms: stored.first_seen_ms,
        erasure_epoch_ms: stored.erasure_epoch_ms,
        indoor_evidence: IndoorEvidence(stored.indoor_evidence_db),
    }
}

impl From<Reading> for stored::Reading {
    fn from(Reading { ap, dbm }: Reading) -> Self {
        Self { ap, dbm }
    }
}

impl From<stored::Reading> for Reading {
    fn from(stored::Reading { ap, dbm }: stored::Reading) -> Self {
        Self { ap, dbm }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::input::PendingReading;
    use crate::engine::state::convert_tracker::TrackerDecoder;
    use crate::engine::state::{decode, encode, v2};

    /// Format 2, written with plain tuples so that it is independent of the stored types. Every
    /// optional part is present, and neighbouring fields have different values.
    fn build_format_2_bytes() -> Vec<u8> {
        let pending = vec![(1_000_i64, (300_u16, -50_i8), 60_000_u32, 200_u8)];
        let assembler = (pending, [900_i64, 800, 700], [1_u32, 2, u32::MAX], 600_i64);
        let rate_limiter = (40_000_u16, 130_u8, 150_u16, 160_u8);
        let observations = vec![(900_i64, vec![(3_u16, -60_i8)]), (800, vec![(300, -70)])];
        let tracks = vec![(1_u8, 140_u8, true)];
        let attacker = (tracks, 141_u32, 7_u32, 500_i64, (0_u8, 1_u8), false, 170_u16, 9_u32);
        let hypothesis =
            (-0.5_f32, vec![0_u8], 180_u32, 100_i64, Some(2e3_f32), true, Some(attacker));
        let history = (450_i64, [Some((-1_i16, 1.5_f32, 2.5_f32)), None]);
        let tracker = (observations, vec![hypothesis], history, 900_i64, 1_u8, 1.25_f32);
        let incident = Some((510_i64, 520_i64, 530_i64));
        let visits = vec![("lobby", true, 110_i64, 900_i64, 0.75_f32, 190_u8, false)];
        let published_position = Some((900_i64, true));
        let activity = (1_000_i64, 200_u8, true, 90_i64);
        let phone =
            (assembler, rate_limiter, tracker, incident, visits, published_position, activity);
        let ap_keys = vec![(3_u16, [3_u8; 6]), (300, [250; 6])];
        postcard::to_vec(&(2_u8, phone, ap_keys)).unwrap()
    }

    #[test]
    fn format_2_survives_a_round_trip_through_the_working_structs() {
        let bytes = build_format_2_bytes();
        let state: stored::PhoneState = decode(&bytes).unwrap();
        let decoder = TrackerDecoder { find_ap: Some, has_stale_fixes: true };
        let phone =
            decode_phone(&state.phone, decoder.decode_tracker(&state.phone.tracker).unwrap());
        assert!(phone.tracker.is_valid(true));
        let attacker = &phone.tracker.get_attacker().unwrap().track;
        assert_eq!((attacker.arrivals.count, attacker.window[0].ts), (141, 800));
        let migrated = encode(&state);
        let mut reencoded = encode_phone(&phone, 0);
        reencoded.tracker.model_fingerprint = None;
        assert_eq!(encode(&stored::PhoneState { phone: reencoded, ..state }), migrated);
        assert_eq!(encode(&decode::<v2::PhoneState>(&bytes).unwrap()), bytes);
        let PendingReading { ts, period_ms, source, seq, band, .. } = phone.assembler.pending[0];
        assert_eq!((ts, period_ms, source, seq, band), (1_000, 60_000, Source(200), None, None));
        assert_eq!(phone.assembler.recent_times_ms, [900, 800, 700]);
    }
}
