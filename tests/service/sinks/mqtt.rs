//! The MQTT sink.

use percent_encoding::percent_decode_str;
use serde_json::json;

use super::harness::*;
use crate::support::*;

#[test]
fn late_broker_receives_every_event_and_each_name_is_one_topic_level() {
    let mut broker = Mosquitto::new();
    let deployment =
        DeliverDeployment::new(&(broker.format_config("exhibits") + "topic = 'museum/wifi'"));
    let service = deployment.start_instance("a");
    let names =
        ["a/b", "+", "#", "100%2F", "new\nline\0", "é 鷲", "$SYS", "\u{ffff}\u{85}\u{fdd0}"];
    let mut events: Vec<_> = (0..1200)
        .map(|index| build_zone_entry(index, names[index % 8], names[index / 8 % 8]))
        .collect();
    events.push(build_mac_spoofing_alert(0, "a/b", "open"));
    deployment.publish_events(&events);
    wait_until("a backlog", || fetch_sink_metric(&service, "behind_seconds", "exhibits") > 0);
    assert_eq!(fetch_sink_metric(&service, "delivered_total", "exhibits"), 0);

    // The service is paused, so that it cannot publish before the subscription exists.
    service.send_signal("STOP");
    broker.start();
    broker.subscribe();
    service.send_signal("CONT");
    wait_until("every event", || broker.read_messages().len() >= events.len());
    let (alerts, entries): (Vec<_>, Vec<_>) =
        broker.read_messages().into_iter().partition(|(_, event)| event["type"] == "alert");
    for (topic, event) in &entries {
        let levels = topic.split('/').map(|level| percent_decode_str(level).decode_utf8().unwrap());
        let expected = json!(["museum", "wifi", "zones", event["zone"], event["phone"]]);
        assert_eq!(json!(Vec::from_iter(levels)), expected);
    }
    assert_same_events(
        &Vec::from_iter(entries.into_iter().map(|(_, event)| event)),
        &events[..1200],
    );
    let [(topic, alert)] = &alerts[..] else { panic!("expected one alert: {alerts:?}") };
    assert_eq!(topic, "museum/wifi/alerts/mac_spoofing");
    assert_eq!([&alert["severity"], &alert["technique"]], ["medium", "T1036"]);
    assert_eq!(alert["look_at"]["position_id"], "eagle");
    assert_eq!(alert["evidence"], events[1200]["evidence"]);
    assert!(!service.stop().contains("-horse"));
}

#[test]
fn message_that_causes_a_disconnect_does_not_block_other_phones() {
    let mut broker = Mosquitto::new();
    broker.start();
    broker.subscribe();
    let deployment = DeliverDeployment::new(&broker.format_config("exhibits"));
    let service = deployment.start_instance("a");
    let mut events: Vec<_> =
        (0..60).map(|index| build_zone_entry(index, &format!("p{index}"), "owl")).collect();
    // This message exceeds the broker's `max_packet_size`.
    events[9]["zone"] = "too long".repeat(500).into();
    deployment.publish_events(&events);
    let is_received = |event| broker.read_messages().iter().any(|(_, payload)| payload == event);
    wait_until("the other events", || {
        events.iter().filter(|event| is_received(*event)).count() == 59
    });
    wait_until("the delivery count", || {
        fetch_sink_metric(&service, "delivered_total", "exhibits") == 59
    });
    wait_until("the blocked event to show as lag", || {
        fetch_sink_metric(&service, "behind_seconds", "exhibits") > 0
    });
}
