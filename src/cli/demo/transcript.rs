//! Runs the scripted scenario offline, and prints its room changes and alerts.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;

use crate::engine::{Engine, Settings};
use crate::eval::OfflineDriver;
use crate::model::Model;
use crate::sim::{Exhibition, START_MS, ScriptedScenario};
use crate::wire::{
    Alert, AlertState, Event, Evidence, Millis, Position, PositionStatus, TimedLocation,
};

/// The transcript omits an alert's updates within this time of the last one that it printed.
const UPDATE_INTERVAL_MS: Millis = 60_000;

pub fn write_transcript(
    scenario: &ScriptedScenario,
    venue: &Exhibition,
    model: &Arc<Model>,
    output: &mut impl Write,
) -> Result<()> {
    let engine = Engine::new(Arc::clone(model), Settings::default());
    let mut driver = OfflineDriver::with_default_site(engine, model);
    for record in scenario.build_records(venue) {
        driver.push_record(&record)?;
    }
    driver.finish();

    writeln!(
        output,
        "\nThree visitors tour a photo exhibition. While {} walks from the heron to the falcon,\n\
         an attacker at the eagle sends {} tuples under that visitor's ID.\n",
        ScriptedScenario::VICTIM_PHONE,
        scenario.count_fakes()
    )?;
    let mut room_by_phone = HashMap::default();
    let mut next_update_ms = START_MS;
    for event in driver.drain_events() {
        match event {
            Event::Position(position) if position.status == PositionStatus::Ok => {
                let room = &position.position_id;
                let previous_room = room_by_phone.insert(position.phone.clone(), room.clone());
                if previous_room.as_ref() != Some(room) {
                    write_position(&position, output)?;
                }
            }
            Event::Alert(alert)
                if alert.state != AlertState::Updated || alert.ts >= next_update_ms =>
            {
                next_update_ms = alert.ts + UPDATE_INTERVAL_MS;
                write_spoofing_alert(&alert, output)?;
            }
            _ => {}
        }
    }
    Ok(writeln!(
        output,
        "\nThe engine received {} tuples, and dropped {} of them as spoofed.",
        driver.sum_counts(|counts| counts.tuples),
        driver.sum_counts(|counts| counts.fake_tuples)
    )?)
}

fn write_position(position: &Position, output: &mut impl Write) -> io::Result<()> {
    writeln!(
        output,
        "{}  {}  is at the {:8} x {:4.1}  y {:4.1}  within {:.1} m",
        format_elapsed_time(position.ts),
        position.phone,
        position.position_id.as_deref().unwrap_or_default(),
        position.x.unwrap_or_default(),
        position.y.unwrap_or_default(),
        position.radius_m.unwrap_or_default()
    )
}

fn write_spoofing_alert(alert: &Alert, output: &mut impl Write) -> io::Result<()> {
    let Evidence::MacSpoofing(evidence) = &alert.evidence else { return Ok(()) };
    let format_location = |TimedLocation { location, ts }: &TimedLocation| {
        format!("the {} at {}", location.position_id, format_elapsed_time(*ts))
    };
    let details = match alert.state {
        AlertState::Open => format!(
            "open: seen at {} and {}, which implies {:.0} m/s",
            format_location(&evidence.victim),
            format_location(&evidence.attacker),
            evidence.implied_speed_mps.unwrap_or_default()
        ),
        AlertState::Updated => format!(
            "updated: {} spoofed tuples so far, the latest from {}",
            evidence.fake_tuples,
            format_location(&evidence.attacker_last)
        ),
        AlertState::Closed => format!("closed after {} spoofed tuples", evidence.fake_tuples),
    };
    let phone = alert.phone.as_deref().unwrap_or_default();
    writeln!(output, "{}  {phone}  ALERT mac_spoofing {details}", format_elapsed_time(alert.ts))
}

/// Formats the time since `START_MS` as `m:ss`.
fn format_elapsed_time(ts: Millis) -> String {
    let elapsed_s = (ts - START_MS) / 1000;
    format!("{}:{:02}", elapsed_s / 60, elapsed_s % 60)
}
