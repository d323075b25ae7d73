//! The Alertmanager sink.

use super::harness::*;
use crate::support::*;

/// An ID with characters that JSON escapes.
const PHONE: &str = "p\"1\n";

#[test]
fn alerts_fire_update_and_resolve_across_restarts_of_both_sides() {
    let alertmanager = Alertmanager::new();
    let deployment = DeliverDeployment::new(&alertmanager.format_config());
    let process = alertmanager.start();
    let first_instance = deployment.start_instance("a");
    deployment.publish_events(&[
        build_mac_spoofing_alert(1, PHONE, "open"),
        build_outage_alert("open", false),
    ]);
    alertmanager.wait_until_firing(&["ap_outage high", "mac_spoofing medium"]);
    let alerts = alertmanager.fetch_firing_alerts();
    let spoofing_alert = alerts.iter().find(|alert| alert["labels"]["technique"] == "T1036");
    let annotations = &spoofing_alert.unwrap()["annotations"];
    assert_eq!(annotations["phone"], PHONE);
    assert_contains(annotations["look_at"].as_str().unwrap(), "eagle");
    deployment.publish_events(&[build_outage_alert("updated", true)]);
    alertmanager.wait_until_firing(&["ap_outage critical", "mac_spoofing medium"]);
    deployment.publish_events(&[build_ap_spoofing_alert("open")]);
    alertmanager.wait_until_firing(&[
        "ap_outage critical",
        "ap_spoofing high",
        "mac_spoofing medium",
    ]);
    deployment.publish_events(&[build_ap_spoofing_alert("closed")]);
    alertmanager.wait_until_firing(&["ap_outage critical", "mac_spoofing medium"]);
    // No event is redelivered after a graceful stop, so only the checkpoint can restore the alerts.
    first_instance.stop();

    drop(process);
    let _process = alertmanager.start();
    let second_instance = deployment.start_instance("b");
    alertmanager.wait_until_firing(&["ap_outage critical", "mac_spoofing medium"]);
    drop(second_instance);
    deployment.publish_events(&[
        build_mac_spoofing_alert(1, PHONE, "closed"),
        build_outage_alert("closed", true),
    ]);
    let _third_instance = deployment.start_instance("c");
    alertmanager.wait_until_firing(&[]);
}

#[test]
fn alert_that_closes_before_its_first_delivery_still_fires() {
    let alertmanager = Alertmanager::new();
    let deployment = DeliverDeployment::new(&alertmanager.format_config());
    let service = deployment.start_instance("a");
    deployment.publish_events(&[build_ap_spoofing_alert("open")]);
    wait_until("a failed delivery", || fetch_sink_metric(&service, "failing", "pager") == 1);
    let _process = alertmanager.start();
    deployment.publish_events(&[build_ap_spoofing_alert("closed")]);
    wait_until("both deliveries", || fetch_sink_metric(&service, "delivered_total", "pager") == 2);
    let alerts = alertmanager.fetch_firing_alerts();
    let [alert] = &alerts[..] else { panic!("expected one firing alert: {alerts:?}") };
    assert_eq!(alert["annotations"]["state"], "closed");
}
