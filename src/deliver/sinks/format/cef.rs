//! The `cef` format: an alert as one line of the Common Event Format.

use itertools::Itertools;

use super::fields::{
    extract_evidence, format_description, format_source_location, get_technique_id, to_variant_name,
};
use super::{PRODUCT_NAME, PRODUCT_VERSION};
use crate::deliver::sinks::notification::Notification;
use crate::wire::Severity;

// Both apply before escaping. They keep a typical line within rsyslog's limit of 8 KB.
const MAX_NAME_BYTES: usize = 512;
const MAX_VALUE_BYTES: usize = 1023;

pub fn render_notification(message_id: &str, notification: &Notification) -> String {
    let kind = notification.alert.kind();
    let name = escape_text(&notification.title, '|', MAX_NAME_BYTES);
    let severity = match notification.severity() {
        Severity::Low => 3,
        Severity::Medium => 5,
        Severity::High => 8,
        Severity::Critical => 10,
    };
    let extensions = format_standard_extensions(notification)
        .chain(format_custom_extensions(message_id, notification))
        .join(" ");
    let device = format_args!("{PRODUCT_NAME}|{PRODUCT_NAME}|{PRODUCT_VERSION}");
    format!("CEF:0|{device}|{kind}|{name}|{severity}|{extensions}")
}

fn format_standard_extensions(notification: &Notification) -> impl Iterator<Item = String> {
    let alert = &notification.alert;
    let reason = match notification.close_reason {
        Some(close_reason) => Some(close_reason.as_str()),
        None => notification.is_acknowledged.then_some("acknowledged"),
    };
    let extensions = [
        ("externalId", Some(alert.id.clone())),
        ("rt", Some(alert.ts.to_string())),
        ("start", Some(alert.since().to_string())),
        ("act", Some(to_variant_name(alert.state))),
        ("reason", reason.map(Into::into)),
        ("cat", notification.is_test.then(|| "test".into())),
        ("cnt", notification.group.as_ref().map(|group| group.incident_count.to_string())),
        ("duser", alert.phone.as_deref().map(Into::into)),
        ("duid", notification.unmasked_phone.clone()),
        ("request", notification.console_link.clone()),
        ("msg", Some(format_description(notification))),
    ];
    extensions
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key}={}", escape_value(&value?))))
}

/// Formats `cs1` to `cs6`. Each label keeps its number when others are absent.
fn format_custom_extensions(
    message_id: &str,
    notification: &Notification,
) -> impl Iterator<Item = String> {
    let alert = &notification.alert;
    let extensions = [
        ("messageId", Some(message_id.into())),
        ("technique", get_technique_id(alert).map(Into::into)),
        ("lookAt", format_source_location(alert)),
        ("site", notification.site_name.clone()),
        ("accessPoints", (!alert.aps.is_empty()).then(|| alert.aps.join(","))),
        ("evidence", Some(extract_evidence(alert).to_string())),
    ];
    extensions.into_iter().zip(1..).filter_map(|((label, value), number)| {
        Some(format!("cs{number}Label={label} cs{number}={}", escape_value(&value?)))
    })
}

fn escape_value(value: &str) -> String {
    escape_text(value, '=', MAX_VALUE_BYTES)
}

/// Truncates `text` to `max_bytes` and escapes `separator`. Any character that a parser could treat
/// as a line break becomes a space.
fn escape_text(text: &str, separator: char, max_bytes: usize) -> String {
    let mut escaped = String::new();
    for character in text[..text.floor_char_boundary(max_bytes)].chars() {
        if character == separator || character == '\\' {
            escaped.push('\\');
        }
        let may_break_line = character.is_control() || matches!(character, '\u{2028}' | '\u{2029}');
        escaped.push(if may_break_line { ' ' } else { character });
    }
    escaped
}
