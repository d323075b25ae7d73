//! The `alert` table: the latest event of each alert.

use std::ops::Range;

use anyhow::Result;
use rusqlite::{Connection, Params, Row, params};

use super::History;
use crate::deliver::query::Page;
use crate::wire::{Alert, AlertState, Millis};

pub struct AlertFilter {
    pub is_open: Option<bool>,
    pub kind: Option<String>,
    pub phone: Option<String>,
    /// Matches the alerts that were open at some time in this range.
    pub time_range: Range<Millis>,
}

/// Stores `alert`, unless the table has a later event of it. Redelivery is therefore harmless.
pub fn upsert_alert(database: &Connection, alert: &Alert, published_ms: Millis) -> Result<()> {
    let mut upsert = database.prepare_cached(
        "INSERT INTO alert SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8
         -- Updating or closing an erased alert must not store its phone ID again.
         WHERE ?9 OR ?2 IS NULL OR ?1 IN (SELECT id FROM alert)
         ON CONFLICT DO UPDATE SET is_open = ?4, since = ?5, ts = ?6, stored = ?7, json = ?8
         WHERE is_open AND (ts <= ?6 OR NOT ?4)",
    )?;
    upsert.execute((
        &alert.id,
        alert.phone.as_deref(),
        alert.kind(),
        alert.state != AlertState::Closed,
        alert.since(),
        alert.ts,
        published_ms,
        serde_json::to_string(alert)?,
        alert.state == AlertState::Open,
    ))?;
    Ok(())
}

impl History {
    pub fn find_alert(&self, id: &str) -> Result<Option<Alert>> {
        Ok(self.select_alerts("WHERE id = ?", [id])?.pop())
    }

    /// Lists up to `limit` alerts that match `filter`: open ones first, then newest first.
    pub fn list_alerts(&self, filter: &AlertFilter, limit: u32) -> Result<Page<Alert>> {
        const WHERE_CLAUSE: &str = "WHERE (?1 IS NULL OR is_open = ?1)
            AND (?2 IS NULL OR kind = ?2) AND (?3 IS NULL OR phone = ?3)
            AND (is_open OR ts >= ?4) AND since < ?5";
        let AlertFilter { is_open, kind, phone, time_range } = filter;
        let parameters = params![is_open, kind, phone, time_range.start, time_range.end, limit];
        let total_count: u32 = self
            .database
            .prepare_cached(&format!("SELECT count(*) FROM alert {WHERE_CLAUSE}"))?
            .query_one(&parameters[..5], |row| row.get(0))?;
        let clauses = format!("{WHERE_CLAUSE} ORDER BY is_open DESC, since DESC LIMIT ?6");
        let items = self.select_alerts(&clauses, parameters)?;
        Ok(Page { items, total_count: total_count as usize })
    }

    pub fn list_recent_ap_alerts(&self) -> Result<Vec<Alert>> {
        self.select_alerts("WHERE phone IS NULL ORDER BY stored DESC LIMIT 1000", ())
    }

    /// Builds a `closed` event for each open alert about a phone.
    pub(super) fn build_alert_closures(&self) -> Result<Vec<Alert>> {
        let mut alerts = self.select_alerts("WHERE is_open = true AND phone NOT NULL", ())?;
        for alert in &mut alerts {
            alert.state = AlertState::Closed;
        }
        Ok(alerts)
    }

    fn select_alerts(&self, clauses: &str, parameters: impl Params) -> Result<Vec<Alert>> {
        let mut select =
            self.database.prepare_cached(&format!("SELECT json FROM alert {clauses}"))?;
        let parse_alert = |row: &Row<'_>| Ok(serde_json::from_str(row.get_ref(0)?.as_str()?)?);
        select.query_and_then(parameters, parse_alert)?.collect()
    }
}
