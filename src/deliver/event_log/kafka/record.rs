//! Extracts the event and the next offset from a record of an output topic.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::deliver::event_log::LoggedEvent;
use crate::kafka::offsets::Offsets;
use crate::kafka::topics::Topics;
use crate::runtime::get_wall_time;
use crate::wire::Event;
use crate::wire::limits::TS_RANGE;

/// Returns `None` unless `message` is a valid position, zone event or alert.
pub fn decode_event(message: &BorrowedMessage<'_>, topics: &Topics) -> Option<LoggedEvent> {
    let json = message.payload_view::<str>()?.ok()?;
    // The topic implies the type, which saves serde a pass over the records of the busiest topics.
    let event = match message.topic() {
        topic if topic == topics.positions => Event::Position(serde_json::from_str(json).ok()?),
        topic if topic == topics.zones => Event::Zone(serde_json::from_str(json).ok()?),
        _ => serde_json::from_str(json).ok()?,
    };
    let is_valid = match &event {
        Event::Position(position) => TS_RANGE.contains(&position.ts),
        Event::Zone(zone) => TS_RANGE.contains(&zone.since) && TS_RANGE.contains(&zone.duration_ms),
        Event::Alert(_) => true,
        Event::Verdict(_) => false,
    };
    let now_ms = get_wall_time().0;
    let published_ms = message.timestamp().to_millis().map_or(now_ms, |ts| ts.clamp(0, now_ms));
    is_valid.then_some(LoggedEvent { published_ms, event })
}

/// Sets the entry of `message`'s partition in `offsets` to the offset that follows it.
pub fn record_next_offset(offsets: &mut Offsets, message: &BorrowedMessage<'_>) {
    offsets.insert((message.topic().into(), message.partition()), message.offset() + 1);
}
