//! Compares one published position with the ground truth.

use crate::site::{Location, Scan};
use crate::wire::{Position, PositionStatus};

/// The error that `mean_with_floors_m` adds per wrong floor, as the AP-spoofing paper does.
const FLOOR_PENALTY_M: f32 = 3.0;

/// The position that a subscriber holds at one instant, and the scan that it is compared with.
pub struct Sample<'a> {
    pub position: Option<&'a Position>,
    pub truth: &'a Scan,
    pub true_building: &'a str,
}

impl Sample<'_> {
    pub fn compute_error_m(&self) -> Option<f32> {
        let position = self.position?;
        let predicted = Location { x: position.x?, y: position.y?, ..self.truth.location };
        Some(predicted.horizontal_distance_m(&self.truth.location))
    }

    pub fn compute_error_with_floors_m(&self) -> Option<f32> {
        let floor_error = self.position?.floor?.abs_diff(self.truth.location.floor);
        Some(self.compute_error_m()? + FLOOR_PENALTY_M * f32::from(floor_error))
    }

    pub fn is_on_correct_floor(&self) -> bool {
        self.position.is_some_and(|position| {
            position.building.as_deref() == Some(self.true_building)
                && position.floor == Some(self.truth.location.floor)
        })
    }

    /// The 3D distance of the position from the truth.
    pub fn compute_distance_m(&self) -> Option<f32> {
        let Position { x, y, floor, .. } = *self.position?;
        let predicted = Location { x: x?, y: y?, floor: floor?, ..self.truth.location };
        Some(predicted.distance_m(&self.truth.location))
    }

    pub fn is_status_ok(&self) -> bool {
        self.position.is_some_and(|position| position.status == PositionStatus::Ok)
    }

    /// `None` if the true scan has no label.
    pub fn has_correct_label(&self) -> Option<bool> {
        let label = self.truth.label.as_ref()?;
        Some(self.position.is_some_and(|position| position.position_id.as_ref() == Some(label)))
    }

    pub fn is_within_radius(&self) -> Option<bool> {
        Some(self.compute_error_m()? <= self.position?.radius_m?)
    }
}
