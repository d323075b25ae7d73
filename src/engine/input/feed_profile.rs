//! What one phone's readings have shown about their feed and its APs.
//!
//! These are properties of the site, but each phone learns and stores its own copy. Its events then
//! depend neither on other phones nor on restarts.

use super::pending_reading::PendingReading;
use super::period::PeriodEstimator;
use crate::site::ApIndex;

/// An AP is forgotten after this many transmissions that it did not report.
const MAX_AP_AGE: u8 = 200;
/// Beyond this many APs, the older half is forgotten.
const MAX_AP_COUNT: usize = 256;
/// The timestamp jitter that is assumed until it has been measured.
const INITIAL_JITTER_MS: u16 = 24;

#[derive(Clone, Debug)]
pub struct FeedProfile {
    pub aps: ApProfiles,
    /// By how much the corrected timestamps of one frame typically differ.
    pub jitter_ms: u16,
    pub period: PeriodEstimator,
    /// The last span's readings, if it may have been the start of a period. If the feed then turns
    /// out to be periodic, they are used again, so that its first period is complete.
    pub early_reports: Vec<PendingReading>,
}

impl Default for FeedProfile {
    fn default() -> Self {
        Self {
            aps: ApProfiles::default(),
            jitter_ms: INITIAL_JITTER_MS,
            period: PeriodEstimator::default(),
            early_reports: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ApProfile {
    pub ap: ApIndex,
    /// How far its clock is ahead. Only differences between a phone's APs have a meaning.
    pub offset_ms: i16,
    /// How many recent frames support `offset_ms`.
    pub support: u8,
    /// How many transmissions ago it last reported the phone, or `u8::MAX` if it never has.
    pub age: u8,
    /// The wrapping Unix second of that report.
    pub last_second: u16,
    /// Identifies the last frame that it received, or is 0.
    pub last_frame_tag: u16,
}

impl ApProfile {
    fn new(ap: ApIndex) -> Self {
        Self { ap, offset_ms: 0, support: 0, age: u8::MAX, last_second: 0, last_frame_tag: 0 }
    }
}

/// Sorted by AP, without unknown APs.
#[derive(Clone, Debug, Default)]
pub struct ApProfiles(pub Vec<ApProfile>);

impl ApProfiles {
    fn find_index(&self, ap: ApIndex) -> Result<usize, usize> {
        self.0.binary_search_by_key(&ap, |profile| profile.ap)
    }

    pub fn get_or_default(&self, ap: ApIndex) -> ApProfile {
        self.find_index(ap).map_or(ApProfile::new(ap), |index| self.0[index])
    }

    pub fn get_or_insert(&mut self, ap: ApIndex) -> &mut ApProfile {
        let index = self.find_index(ap).unwrap_or_else(|index| {
            self.0.insert(index, ApProfile::new(ap));
            index
        });
        &mut self.0[index]
    }

    /// The largest difference between two clock offsets, or `None` before any is learned.
    pub fn compute_offset_range_ms(&self) -> Option<i16> {
        let supported = self.0.iter().filter(|profile| profile.support > 0);
        let offsets_ms = supported.map(|profile| profile.offset_ms);
        Some(offsets_ms.clone().max()? - offsets_ms.min()?)
    }

    pub fn remove_stale_aps(&mut self) {
        self.0.retain(|profile| profile.age <= MAX_AP_AGE);
        if self.0.len() > MAX_AP_COUNT {
            self.0.sort_by_key(|profile| profile.age);
            self.0.truncate(MAX_AP_COUNT / 2);
            self.0.sort_by_key(|profile| profile.ap);
        }
    }

    /// Translates the AP indices to those of another model, and removes the APs that it lacks.
    pub fn remap_aps(&mut self, find_ap: impl Fn(ApIndex) -> Option<ApIndex>) {
        self.0.retain_mut(|profile| find_ap(profile.ap).map(|ap| profile.ap = ap).is_some());
        self.0.sort_by_key(|profile| profile.ap);
    }
}
