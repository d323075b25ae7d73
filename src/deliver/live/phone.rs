//! A live phone: its packed form in memory, and its views in the API.

use compact_str::CompactString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use super::tables::Interner;
use crate::wire::{Millis, Position, PositionStatus};

/// The fields of a position that many phones have in common, and that are therefore interned.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PositionLabels {
    pub position_id: Option<CompactString>,
    pub building: Option<CompactString>,
    pub floor: Option<i16>,
}

/// A position without its phone ID. NaN represents a missing `x`, `y` or `radius_m`.
#[derive(Clone, Copy)]
pub struct PackedPosition {
    pub ts: Millis,
    pub x: f64,
    pub y: f64,
    radius_m: f32,
    pub labels_index: u32,
    pub status: PositionStatus,
}

impl PackedPosition {
    /// Splits `position` into its phone ID and its packed form.
    pub fn pack(
        position: Position,
        labels: &mut Interner<PositionLabels>,
    ) -> (CompactString, Self) {
        let Position { phone, ts, status, position_id, building, floor, x, y, radius_m } = position;
        let (x, y) = x.zip(y).unwrap_or((f64::NAN, f64::NAN));
        let radius_m = radius_m.unwrap_or(f32::NAN);
        let labels_index = labels.intern(PositionLabels { position_id, building, floor });
        (phone, Self { ts, x, y, radius_m, labels_index, status })
    }

    pub fn unpack(&self, labels: &Interner<PositionLabels>) -> PositionView {
        let PositionLabels { position_id, building, floor } = labels[self.labels_index].clone();
        PositionView {
            ts: self.ts,
            status: self.status,
            position_id,
            building,
            floor,
            x: self.x.is_finite().then_some(self.x),
            y: self.y.is_finite().then_some(self.y),
            radius_m: self.radius_m.is_finite().then_some(self.radius_m),
        }
    }
}

pub struct PackedVisit {
    pub zone_index: u32,
    pub since_ms: Millis,
    pub has_dwelt: bool,
}

#[derive(Default)]
pub struct LivePhone {
    pub id: CompactString,
    /// `None` if a zone event arrived before the first position, which Kafka allows.
    pub position: Option<PackedPosition>,
    /// In order of entry.
    pub visits: ThinVec<PackedVisit>,
    /// When the last event was published, in Unix seconds.
    pub published_s: u32,
    /// When this instance received the last event, in Unix seconds.
    pub received_s: u32,
    /// The event time elapsed since the last sampled track point.
    pub since_track_point_ms: u32,
    /// Whether the phone has had more than one position.
    pub is_confirmed: bool,
    /// Whether the phone's latest alert is open.
    pub is_victim: bool,
}

const _: () = assert!(size_of::<LivePhone>() <= 88);

impl LivePhone {
    pub fn new(id: CompactString) -> Self {
        Self { id, ..Self::default() }
    }
}

// History stores this type as postcard in `track.point`, so its fields must keep their order.
/// A position, without the phone ID.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Point")]
pub struct PositionView {
    pub ts: Millis,
    pub status: PositionStatus,
    #[schemars(with = "Option<String>")]
    pub position_id: Option<CompactString>,
    #[schemars(with = "Option<String>")]
    pub building: Option<CompactString>,
    pub floor: Option<i16>,
    pub x: Option<f64>,
    pub y: Option<f64>,
    pub radius_m: Option<f32>,
}

impl PositionView {
    pub fn into_position(self, phone: CompactString) -> Position {
        let Self { ts, status, position_id, building, floor, x, y, radius_m } = self;
        Position { phone, ts, status, position_id, building, floor, x, y, radius_m }
    }
}

/// An open visit to a zone.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Stay")]
pub struct VisitView {
    #[schemars(with = "String")]
    pub zone: CompactString,
    pub since: Millis,
    /// Whether the visit's `dwell` event has been published.
    pub has_dwelt: bool,
}

/// A phone's current position and open visits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Presence {
    pub position: Option<PositionView>,
    /// The open visits, in order of entry.
    pub zones: Vec<VisitView>,
}
