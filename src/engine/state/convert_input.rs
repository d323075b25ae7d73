//! Conversions between the input stage's working structs and the latest stored form.

use super::convert::{convert_identical_fields, convert_to_thin_vec};
use super::stored;
use crate::engine::input::{
    ApProfile, ApProfiles, Assembler, FeedProfile, HeldRecords, PendingReading, PeriodEstimator,
    Source,
};
use crate::wire::Band;

convert_identical_fields!(
    ApProfile,
    stored::ApProfile,
    [ap, offset_ms, support, age, last_second, last_frame_tag]
);
convert_identical_fields!(
    PeriodEstimator,
    stored::PeriodEstimator,
    [
        period_ms,
        is_measured,
        has_late_reports,
        has_subsecond_timestamps,
        overlapping_span_count,
        contrary_span_count,
        late_aps
    ]
);

impl From<Band> for stored::Band {
    fn from(band: Band) -> Self {
        match band {
            Band::Ghz2_4 => Self::Ghz2_4,
            Band::Ghz5 => Self::Ghz5,
            Band::Ghz6 => Self::Ghz6,
        }
    }
}

impl From<stored::Band> for Band {
    fn from(stored: stored::Band) -> Self {
        match stored {
            stored::Band::Ghz2_4 => Self::Ghz2_4,
            stored::Band::Ghz5 => Self::Ghz5,
            stored::Band::Ghz6 => Self::Ghz6,
        }
    }
}

impl From<&Assembler> for stored::Assembler {
    fn from(assembler: &Assembler) -> Self {
        Self {
            pending: assembler.pending.iter().map(Into::into).collect(),
            profile: assembler.profile.as_deref().map(Into::into),
            recent_times_ms: assembler.recent_times_ms,
            recent_digests: assembler.recent_digests,
            evicted_until_ms: assembler.evicted_until_ms,
        }
    }
}

impl From<&stored::Assembler> for Assembler {
    fn from(stored: &stored::Assembler) -> Self {
        Self {
            pending: convert_to_thin_vec(&stored.pending),
            profile: stored.profile.as_ref().map(|profile| Box::new(profile.into())),
            recent_times_ms: stored.recent_times_ms,
            recent_digests: stored.recent_digests,
            evicted_until_ms: stored.evicted_until_ms,
        }
    }
}

impl From<&PendingReading> for stored::PendingReading {
    fn from(pending: &PendingReading) -> Self {
        Self {
            ts: pending.ts,
            reading: pending.reading.into(),
            seq: pending.seq,
            band: pending.band.map(Into::into),
            period_ms: pending.period_ms,
            source: pending.source.0,
        }
    }
}

impl From<&stored::PendingReading> for PendingReading {
    fn from(stored: &stored::PendingReading) -> Self {
        Self {
            ts: stored.ts,
            reading: stored.reading.into(),
            seq: stored.seq,
            band: stored.band.map(Into::into),
            period_ms: stored.period_ms,
            source: Source(stored.source),
            arrival_ms: 0,
        }
    }
}

impl From<&HeldRecords> for stored::HeldRecords {
    fn from(held: &HeldRecords) -> Self {
        Self { ts: held.ts, source: held.source.0, json_lines: held.json_lines.clone() }
    }
}

impl From<&stored::HeldRecords> for HeldRecords {
    fn from(stored: &stored::HeldRecords) -> Self {
        Self { ts: stored.ts, source: Source(stored.source), json_lines: stored.json_lines.clone() }
    }
}

impl From<&FeedProfile> for stored::FeedProfile {
    fn from(profile: &FeedProfile) -> Self {
        Self {
            aps: profile.aps.0.iter().map(Into::into).collect(),
            jitter_ms: profile.jitter_ms,
            period: (&profile.period).into(),
            early_reports: profile.early_reports.iter().map(Into::into).collect(),
        }
    }
}

impl From<&stored::FeedProfile> for FeedProfile {
    fn from(stored: &stored::FeedProfile) -> Self {
        Self {
            aps: ApProfiles(stored.aps.iter().map(Into::into).collect()),
            jitter_ms: stored.jitter_ms,
            period: (&stored.period).into(),
            early_reports: stored.early_reports.iter().map(Into::into).collect(),
        }
    }
}
