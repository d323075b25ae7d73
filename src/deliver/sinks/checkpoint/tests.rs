//! Tests that the stored format and the message IDs stay compatible.

use serde_json::json;

use super::*;

/// An excerpt of a checkpoint that rssentry 0.1.0 wrote.
const V1_SAMPLE: &str = include_str!("v1-sample.json");

fn decode_sample() -> Checkpoint {
    decode_checkpoint(serde_json::from_str(V1_SAMPLE).unwrap()).unwrap()
}

#[test]
fn encodes_format_1_byte_for_byte() {
    let Checkpoint { notifier, messages } = decode_sample();
    assert_eq!(encode_checkpoint(&notifier, &messages).unwrap().get(), V1_SAMPLE.trim_end());
}

#[test]
fn derives_stored_message_id_from_notification() {
    let messages = decode_sample().messages;
    let notifications: Vec<_> = messages.iter().filter_map(Message::notification).collect();
    assert!(!notifications.is_empty());
    for notification in notifications {
        assert!(messages.contains(&notification.clone().into()), "{notification:?}");
    }
}

#[test]
fn rejects_newer_format() {
    let error = decode_checkpoint(json!({ "format": current::FORMAT + 1 })).err().unwrap();
    assert!(error.to_string().contains("upgrade rssentry"), "{error}");
}
