//! Encodes and decodes phones and clock skews under one model.
//!
//! Stored state identifies APs by a hash of their names, and holds the readings behind each fix. So
//! it can be decoded under any model.

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use sha2::{Digest, Sha256};

use super::clock_skews_v1 as stored_skews;
use super::codec::{self, Corruption, StateDecodeError};
use super::convert::{decode_phone, encode_phone};
use super::convert_tracker::TrackerDecoder;
use super::phone::Phone;
use super::stored::{ApKey, PhoneState};
use crate::engine::ap_stats::compute_model_fingerprint;
use crate::engine::input::{ApClock, ClockSkewEstimator, UNKNOWN_AP};
use crate::model::Model;
use crate::site::ApIndex;

/// Every other state has a phone's ID as its key, and no ID is empty.
pub const CLOCK_SKEWS_KEY: &str = "";

pub struct StateCodec {
    /// Equal for two models only if a fix of one is valid under the other.
    model_fingerprint: u32,
    /// By AP index.
    ap_keys: Vec<ApKey>,
    /// Surveyed APs only.
    aps_by_key: HashMap<ApKey, ApIndex>,
    /// Scratch space for [`Self::encode_phone`].
    used_aps: FixedBitSet,
    buffer: Vec<u8>,
}

fn compute_ap_key(canonical_name: &str) -> ApKey {
    *Sha256::digest(canonical_name).first_chunk().expect("a SHA-256 digest is longer than a key")
}

impl StateCodec {
    pub fn new(model: &Model) -> Self {
        let ap_keys: Vec<ApKey> = (0..model.aps.len() as ApIndex)
            .map(|ap| compute_ap_key(&model.aps.get_canonical_name(ap)))
            .collect();
        let aps_by_key = (ap_keys.iter().copied().zip(0..))
            .filter(|&(_, ap)| model.radio_map.is_surveyed(ap))
            .collect();
        let used_aps = FixedBitSet::with_capacity(ap_keys.len());
        let model_fingerprint = compute_model_fingerprint(model) ^ model.cells.centres.len() as u32;
        Self { model_fingerprint, ap_keys, aps_by_key, used_aps, buffer: Vec::new() }
    }

    pub fn encode_phone(&mut self, phone: &Phone) -> Vec<u8> {
        let state = PhoneState {
            phone: encode_phone(phone, self.model_fingerprint),
            ap_keys: self.list_used_ap_keys(phone),
        };
        codec::encode_into(&state, &mut self.buffer);
        // A driver holds many states until it commits them, so each is an exact-size copy.
        self.buffer.clone()
    }

    fn list_used_ap_keys(&mut self, phone: &Phone) -> Vec<(ApIndex, ApKey)> {
        let aps = phone.tracker.iter_aps().chain(phone.assembler.iter_aps());
        self.used_aps.clear();
        self.used_aps.extend(aps.filter(|&ap| ap != UNKNOWN_AP).map(usize::from));
        let mut used_keys = Vec::with_capacity(self.used_aps.count_ones(..));
        used_keys.extend(self.used_aps.ones().map(|ap| (ap as ApIndex, self.ap_keys[ap])));
        used_keys
    }

    /// Readings of APs that this model has not surveyed are dropped. If another model wrote the
    /// state, the result needs [`recompute_fixes`](crate::engine::positioning::recompute_fixes).
    pub fn decode_phone(&self, bytes: &[u8]) -> Result<Phone, StateDecodeError> {
        let PhoneState { phone: stored, ap_keys } = codec::decode(bytes)?;
        let find_ap = |stored_ap: ApIndex| {
            let index = ap_keys.binary_search_by_key(&stored_ap, |&(ap, _)| ap).ok()?;
            let (_, key) = &ap_keys[index];
            self.aps_by_key.get(key).copied()
        };
        let has_stale_fixes = stored.tracker.model_fingerprint != Some(self.model_fingerprint);
        let tracker = (TrackerDecoder { find_ap, has_stale_fixes }.decode_tracker(&stored.tracker))
            .filter(|tracker| tracker.is_valid(stored.incident.is_some()))
            .ok_or_else(|| {
                let corruption =
                    Corruption::InvalidValue("the MAC filter's hypotheses are inconsistent");
                StateDecodeError::new::<PhoneState>(bytes, corruption)
            })?;
        let mut phone = decode_phone(&stored, tracker);
        phone.assembler.remap_aps(find_ap);
        Ok(phone)
    }

    /// Returns `None` if there is nothing to store.
    pub fn encode_clock_skews(&self, skews: &ClockSkewEstimator) -> Option<Vec<u8>> {
        let encode_clock = |(ap, clock): (ApIndex, &ApClock)| stored_skews::ApClock {
            ap_key: self.ap_keys[usize::from(ap)],
            offset_ms: clock.offset_ms,
            residuals_ms: clock.residuals_ms.clone(),
        };
        let clocks: Vec<_> = skews.iter().map(encode_clock).collect();
        (!clocks.is_empty()).then(|| codec::encode(&stored_skews::ClockSkews(clocks)))
    }

    /// Omits the APs that this model has not surveyed.
    pub fn decode_clock_skews(&self, bytes: &[u8]) -> Result<ClockSkewEstimator, StateDecodeError> {
        let stored_skews::ClockSkews(clocks) = codec::decode(bytes)?;
        let decode_clock = |stored_skews::ApClock { ap_key, offset_ms, residuals_ms }| {
            Some((*self.aps_by_key.get(&ap_key)?, ApClock { offset_ms, residuals_ms }))
        };
        Ok(clocks.into_iter().filter_map(decode_clock).collect())
    }
}
