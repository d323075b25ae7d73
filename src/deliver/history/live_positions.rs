//! The `live_position` table: each live phone's last position, from a shutdown until the next start.

use anyhow::Result;
use itertools::Itertools;

use super::tracks::parse_track_point;
use super::{History, TrackPoint};

impl History {
    pub fn store_live_positions(&mut self, points: impl Iterator<Item = TrackPoint>) -> Result<()> {
        let transaction = self.database.transaction()?;
        transaction.execute("DELETE FROM live_position", ())?;
        let mut insert = transaction.prepare("INSERT INTO live_position VALUES (?, ?, ?)")?;
        for TrackPoint { phone, published_ms, position } in points {
            insert.execute((phone.as_str(), published_ms, postcard::to_vec(&position)?))?;
        }
        drop(insert);
        Ok(transaction.commit()?)
    }

    /// Returns the stored positions. The first retention run deletes them, so after a crash there are
    /// none. It then returns each phone's last track point.
    pub fn list_live_positions(&self) -> Result<Vec<TrackPoint>> {
        let points: Vec<TrackPoint> = (self.database)
            .prepare("SELECT phone, stored, point FROM live_position")?
            .query_and_then((), parse_track_point)?
            .try_collect()?;
        if points.is_empty() {
            return Ok(self.find_last_track_points()?.into_values().collect());
        }
        Ok(points)
    }
}
