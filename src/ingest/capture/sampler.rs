//! Reduces the frames of phones' downloads and of APs to a rate that is useful for positioning.

use foldhash::{HashMap, HashSet};
use tinyvec::ArrayVec;

use super::frame::BeaconTiming;
use crate::wire::{Mac, Millis};

/// A sampler forgets all transmitters when it has this many.
const MAX_TRANSMITTERS: usize = 4096;
/// A download is thousands of data frames a second. One for each phone in this interval is enough.
const DATA_SAMPLE_INTERVAL_MS: Millis = 250;
/// The 802.11 time unit (TU).
const TIME_UNIT_US: u64 = 1024;
/// One beacon is selected in this interval of its transmitter's timer.
const BEACON_SAMPLE_INTERVAL_TU: u64 = 1000;
const DEFAULT_BEACON_INTERVAL_TU: u16 = 100;
/// Two beacons are from one timer if its offset from the capture's clock changed by at most this.
const TIMER_TOLERANCE_MS: u64 = 50;
const MAX_TIMERS_PER_BSSID: usize = 4;
/// An AP's other management frames are selected if their sequence number is a multiple of this.
const SEQUENCE_NUMBER_STRIDE: u16 = 8;
/// Leaves room for the real AP beside a clone whose ten beacons a second are all selected.
const MAX_FRAMES_PER_BSSID_PER_SECOND: u8 = 12;

/// Selects each phone's first data frame in every [`DATA_SAMPLE_INTERVAL_MS`].
#[derive(Default)]
pub struct DataFrameSampler {
    interval_index: i64,
    sampled_phones: HashSet<Mac>,
}

/// Selects an AP's frames by their content, and not by their arrival time. All sniffers therefore
/// select the same frames whatever their clocks, and a clone is sampled independently of the real AP.
#[derive(Default)]
pub struct ApFrameSampler {
    bssids: HashMap<Mac, BssidState>,
}

#[derive(Default)]
struct BssidState {
    /// For each recent transmitter, its timer minus the capture's clock. The latest is first.
    timer_offsets_ms: ArrayVec<[Millis; MAX_TIMERS_PER_BSSID]>,
    current_second: i64,
    /// The frames that were selected in `current_second`.
    selected_count: u8,
}

impl DataFrameSampler {
    /// Returns whether the frame that `phone` sent at `ts` is selected.
    pub fn sample_frame(&mut self, phone: Mac, ts: Millis) -> bool {
        let interval_index = ts / DATA_SAMPLE_INTERVAL_MS;
        if self.interval_index != interval_index || self.sampled_phones.len() == MAX_TRANSMITTERS {
            self.interval_index = interval_index;
            self.sampled_phones.clear();
        }
        self.sampled_phones.insert(phone)
    }
}

impl ApFrameSampler {
    /// Returns whether the beacon is selected. So is every beacon that continues no known timer,
    /// because a replayed or forged one might never reach a selected value.
    pub fn sample_beacon(&mut self, bssid: Mac, ts: Millis, timing: BeaconTiming) -> bool {
        let state = self.find_or_insert_state(bssid);
        let is_known_timer = state.record_timer(timing.timer_us, ts);
        let phase_tu = timing.timer_us / TIME_UNIT_US % BEACON_SAMPLE_INTERVAL_TU;
        let is_due = phase_tu < timing.interval_tu.max(DEFAULT_BEACON_INTERVAL_TU).into();
        (is_due || !is_known_timer) && state.try_count_frame(ts)
    }

    /// Returns whether a management frame without a timer, such as a deauthentication, is selected.
    pub fn sample_other_frame(&mut self, bssid: Mac, ts: Millis, seq: u16) -> bool {
        seq.is_multiple_of(SEQUENCE_NUMBER_STRIDE)
            && self.find_or_insert_state(bssid).try_count_frame(ts)
    }

    fn find_or_insert_state(&mut self, bssid: Mac) -> &mut BssidState {
        if self.bssids.len() == MAX_TRANSMITTERS {
            self.bssids.clear();
        }
        self.bssids.entry(bssid).or_default()
    }
}

impl BssidState {
    /// Returns whether `timer_us` at `ts` continues the timer of a recent beacon.
    fn record_timer(&mut self, timer_us: u64, ts: Millis) -> bool {
        let offset_ms = (timer_us / 1000).cast_signed().wrapping_sub(ts);
        let offsets_ms = &mut self.timer_offsets_ms;
        let initial_count = offsets_ms.len();
        offsets_ms.retain(|known_ms| known_ms.abs_diff(offset_ms) > TIMER_TOLERANCE_MS);
        let is_known = offsets_ms.len() < initial_count;
        offsets_ms.truncate(MAX_TIMERS_PER_BSSID - 1);
        offsets_ms.insert(0, offset_ms);
        is_known
    }

    /// Returns `false` if the second that contains `ts` has reached its limit.
    fn try_count_frame(&mut self, ts: Millis) -> bool {
        if self.current_second != ts / 1000 {
            self.current_second = ts / 1000;
            self.selected_count = 0;
        }
        let has_room = self.selected_count < MAX_FRAMES_PER_BSSID_PER_SECOND;
        self.selected_count += u8::from(has_room);
        has_room
    }
}
