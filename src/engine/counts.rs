//! Counters of what became of each record.

/// Running totals. Every pushed record is counted in exactly one of the first eight fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Records in a tuple that was accepted.
    pub used: u64,
    /// Records in a tuple that was dropped as a fake.
    pub dropped: u64,
    /// Records that arrived too long after newer records of their phone, or whose jump ahead in time
    /// the phone's later records refuted.
    pub late: u64,
    /// Records that repeat a recent one.
    pub duplicate: u64,
    /// Records for which `push` returned an error.
    pub rejected: u64,
    pub heartbeats: u64,
    /// Records of frames from an AP that is not in the inventory.
    pub unknown_bssids: u64,
    /// Records that wait for their jump in time to be confirmed, their span to close or their batch
    /// to fill. This is a gauge.
    pub pending: u64,

    pub tuples: u64,
    /// Tuples that the MAC filter classified as fake, whether or not they were dropped.
    pub fake_tuples: u64,
    /// Readings that were skipped because their AP is not in the model.
    pub unknown_aps: u64,
    /// Readings that the AP filter reported as suspect.
    pub suspect_aps: u64,
    /// Tentative phones that were evicted because `max_phones` was reached.
    pub evicted_phones: u64,
}

impl Counts {
    /// The records that were pushed, plus those that were pending in restored phones.
    pub fn sum_records(&self) -> u64 {
        let processed = self.used + self.dropped + self.late + self.duplicate;
        processed + self.rejected + self.heartbeats + self.unknown_bssids + self.pending
    }
}
