//! Saves and restores the engine's state: that of each phone, and the APs' clock skews.

use std::sync::Arc;

use super::Engine;
use super::ap_filter::ApFilter;
use super::ap_stats::{ApStatsCollector, compute_model_fingerprint};
use super::positioning::recompute_fixes;
use super::state::{CLOCK_SKEWS_KEY, Phone, StateCodec, StateDecodeError};
use crate::model::{BATCH_SIZE, Model};

/// How many phones are decoded before their fixes are recomputed together.
const RESTORE_BATCH_PHONES: usize = 4 * BATCH_SIZE;

impl Engine {
    /// From now on, reports the states that change in [`Output::state_changes`](super::Output).
    pub fn enable_change_tracking(&mut self) {
        self.phones.enable_change_tracking();
    }

    /// Reports the clock skews, and `count` phones from slot `start_index` on, as changed. Returns the
    /// index to continue from, or `None` at the end. A phone keeps its slot, and a new phone is reported
    /// anyway.
    pub fn mark_states_changed(&mut self, start_index: usize, count: usize) -> Option<usize> {
        let has_clock_skews = self.input.clock_skews.iter().next().is_some();
        self.input.clock_skews.is_dirty |= start_index == 0 && has_clock_skews;
        self.phones.mark_changed(start_index, count)
    }

    /// Reports the state under `key`, which has not been restored, as removed.
    pub fn mark_state_removed(&mut self, key: &str) {
        if key == CLOCK_SKEWS_KEY {
            self.input.clock_skews.is_dirty = true;
        } else {
            self.phones.mark_id_changed(key);
        }
    }

    /// Flushes, and yields every encoded state with its key.
    pub fn snapshot_states(&mut self) -> impl Iterator<Item = (&str, Vec<u8>)> {
        self.flush();
        let codec = &mut self.codec;
        let clock_skews = codec.encode_clock_skews(&self.input.clock_skews);
        let phones = self.phones.iter().map(|entry| (&*entry.id, codec.encode_phone(&entry.phone)));
        phones.chain(clock_skews.map(|state| (CLOCK_SKEWS_KEY, state)))
    }

    /// Adds encoded `states` by their keys, and returns those that cannot be decoded.
    ///
    /// # Panics
    ///
    /// If the engine already has one of the phones.
    pub fn restore_states<Id: AsRef<str>, State: AsRef<[u8]>>(
        &mut self,
        states: impl IntoIterator<Item = (Id, State)>,
    ) -> Vec<(Id, StateDecodeError)> {
        let mut decoded = Vec::new();
        let mut errors = Vec::new();
        for (id, state) in states {
            if id.as_ref() == CLOCK_SKEWS_KEY {
                match self.codec.decode_clock_skews(state.as_ref()) {
                    Ok(clock_skews) => self.input.clock_skews = clock_skews,
                    Err(error) => errors.push((id, error)),
                }
                continue;
            }
            match self.codec.decode_phone(state.as_ref()) {
                Ok(phone) => decoded.push((id, phone)),
                Err(error) => errors.push((id, error)),
            }
            if decoded.len() == RESTORE_BATCH_PHONES {
                self.insert_restored_phones(std::mem::take(&mut decoded));
            }
        }
        self.insert_restored_phones(decoded);
        errors
    }

    fn insert_restored_phones(&mut self, mut phones: Vec<(impl AsRef<str>, Phone)>) {
        recompute_fixes(phones.iter_mut().map(|(_, phone)| phone), &self.context.model);
        for (id, phone) in phones {
            #[cfg(test)]
            assert_ne!(phone.last_seen_ms, super::POISON_TS + 1, "injected");
            assert!(self.phones.find(id.as_ref()).is_none(), "restored phone already exists");
            self.context.counts.pending += phone.count_pending_records() as u64;
            self.mac_filter.open_alert_count += usize::from(phone.incident.is_some());
            let key = self.phones.insert(id.as_ref(), phone, self.input.wall_time);
            if let Some(held) = &self.phones[key].phone.held_records {
                self.input.holding_phones.insert(key, held);
            }
            self.phones.schedule_timers(key, &self.context.settings);
        }
    }

    /// Replaces the model, and keeps every phone's hypotheses, open tuples and timers.
    pub fn switch_model(&mut self, model: Arc<Model>) {
        self.flush();
        let mut old_codec = std::mem::replace(&mut self.codec, StateCodec::new(&model));
        if compute_model_fingerprint(&model) != self.context.ap_stats.model_fingerprint() {
            self.context.ap_stats = ApStatsCollector::new(&model);
            self.ap_filter = ApFilter::default();
        }
        self.context.model = model;
        self.set_site(Arc::clone(&self.site));

        // Stored state is independent of the model, so a round trip converts it.
        if let Some(state) = old_codec.encode_clock_skews(&self.input.clock_skews) {
            self.input.clock_skews =
                self.codec.decode_clock_skews(&state).expect("freshly encoded state decodes");
            self.input.clock_skews.is_dirty = true;
        }
        for keys in self.phones.list_keys().chunks(RESTORE_BATCH_PHONES) {
            let converted = keys.iter().map(|&key| {
                let state = old_codec.encode_phone(&self.phones[key].phone);
                self.codec.decode_phone(&state).expect("freshly encoded state decodes")
            });
            let mut phones: Vec<Phone> = converted.collect();
            recompute_fixes(phones.iter_mut(), &self.context.model);
            for (&key, phone) in keys.iter().zip(phones) {
                self.phones.replace_untracked(key, phone);
            }
        }
    }
}
