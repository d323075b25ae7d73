//! Chooses the window to locate a phone from, after its tracker has classified a tuple.

use super::classification::Classification;
use super::track::Window;
use crate::engine::ap_filter::Confidence;
use crate::engine::context::Context;
use crate::engine::input::TupleHeader;
use crate::engine::settings::FilterMode;
use crate::engine::state::{Phone, PublishedPosition};
use crate::model::Fix;

/// The position that a tuple is to yield.
pub enum PositionRequest {
    /// The tuple cannot be located.
    Unknown,
    Window {
        window: Window,
        /// The fix of the window's newest row alone, if the network has just computed it.
        newest_fix: Option<Fix>,
        trust: PositionTrust,
    },
}

#[derive(Clone, Copy)]
pub struct PositionTrust {
    /// Whether the victim may well be elsewhere.
    pub is_contested: bool,
    /// Whether the victim has sent more than one tuple. A randomized MAC address that is used only
    /// once visits no zone.
    pub is_confirmed: bool,
}

/// A span yields at most one position of the victim, after its last tuple. If fakes are only
/// flagged, each tuple yields its own.
pub fn request_position(
    Classification { selection, genuine, fake_count, .. }: Classification,
    header: &TupleHeader,
    phone: &mut Phone,
    context: &Context,
) -> Option<PositionRequest> {
    let drops_fakes = context.settings.mac_filter != FilterMode::FlagOnly;
    let is_only_tuple = header.ends_span && header.span_start_ms == header.ts;
    let is_low_confidence = match selection {
        _ if fake_count > 0 && drops_fakes => false,
        None if is_only_tuple => return Some(PositionRequest::Unknown),
        None => false,
        // Fakes are only flagged, so they are located too.
        Some(selection) if fake_count > 0 => {
            return Some(PositionRequest::Window {
                window: Window::from([selection.observation.row]),
                newest_fix: Some(selection.observation.fix),
                trust: PositionTrust { is_contested: true, is_confirmed: false },
            });
        }
        Some(selection) => selection.confidence == Confidence::Low,
    };

    let victim = phone.tracker.get_victim().filter(|_| header.ends_span || !drops_fakes)?;
    let newest = victim.window.first()?;
    let is_contested = is_low_confidence || phone.tracker.is_contested(phone.incident.is_some());
    let position = Some(PublishedPosition { tuple_ts: newest.ts, is_contested });
    // A dropped tuple yields a position only if it has changed the filter's estimate.
    if genuine.is_none() && phone.published_position == position {
        return None;
    }
    phone.published_position = position;
    let genuine = genuine.filter(|genuine| genuine.row.readings == newest.readings);
    Some(PositionRequest::Window {
        window: victim.window.clone(),
        newest_fix: genuine.map(|genuine| genuine.fix),
        trust: PositionTrust { is_contested, is_confirmed: victim.arrivals.count > 1 },
    })
}
