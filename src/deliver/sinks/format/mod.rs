//! Renders a message in the payload format of its sink.

mod cef;
pub mod fields;
pub mod json;
mod ocsf;

use super::message::{Message, Payload};
use crate::config::sinks::Format;

const PRODUCT_NAME: &str = "rssentry";
const PRODUCT_VERSION: &str = env!("CARGO_PKG_VERSION");

/// Returns one line of text. A zone event is always JSON.
pub fn render_message(message: &Message, format: Format) -> String {
    match &message.payload {
        Payload::Zone(event) => json::render_zone_event(event),
        Payload::Alert(notification) => match format {
            Format::Json => json::render_notification(&message.id, notification),
            Format::Cef => cef::render_notification(&message.id, notification),
            Format::Ocsf => ocsf::render_notification(&message.id, notification),
        },
    }
}
