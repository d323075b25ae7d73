//! Devices that are excluded from visits and statistics.

use super::*;

fn count_phones_in_zones(service: &Service) -> u64 {
    service
        .get_array("/v1/zones", "zones")
        .iter()
        .map(|zone| zone["phones"].as_u64().unwrap())
        .sum()
}

#[test]
fn device_in_the_site_file_is_located_but_not_counted_and_its_address_stays_private() {
    let site = format!("[[excluded_device]]\nid = '{}'\nnote = 'printer'", MAC.to_uppercase());
    let directory = ServiceDirectory::with_site(&site);
    let service = directory.start_service();
    service.send_readings(&simulate_attack(MAC));
    assert_eq!(service.get_json(&format!("/v1/phones/{MAC}"))["position"]["status"], "ok");
    assert_eq!(service.get_json("/v1/alerts")["total"], 1);
    for report in ["zones", "heat"] {
        assert!(
            service
                .get_array(&format!("/v1/statistics/{report}?{FULL_TIME_RANGE}"), "rows")
                .is_empty()
        );
    }
    for path in ["/v1/excluded-devices", "/v1/site.toml"] {
        let text = service.get(path).1.to_lowercase();
        assert!(text.contains("ph-") && !text.contains(MAC), "{text}");
    }

    service.apply_change(&format!("DELETE /v1/excluded-devices/{MAC}"), "");
    service.send_readings(&simulate_stay(MAC, 0, 60..70));
    assert_eq!(count_phones_in_zones(&service), 1);
}

#[test]
fn device_that_never_leaves_is_suggested_and_its_exclusion_ends_its_visit_and_persists() {
    const END_S: Millis = 13 * 3600;
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let printer =
        (0..END_S).step_by(60).flat_map(|time_s| simulate_stay("printer", 0, time_s..time_s + 1));
    service.send_readings(
        &printer.chain(simulate_stay("visitor", 1, END_S - 20..END_S)).collect::<Vec<_>>(),
    );
    let suggested =
        json!([{ "id": "printer", "zone": get_exhibit_name(0), "since": to_timestamp(60) }]);
    assert_eq!(
        service.get_json("/v1/excluded-devices"),
        json!({ "excluded": [], "suggested": suggested })
    );

    service.apply_change("PUT /v1/excluded-devices/printer", r#"{"note":"office"}"#);
    service.send_readings(&simulate_stay("printer", 0, END_S..END_S + 4));
    assert_eq!(count_phones_in_zones(&service), 1);
    service.stop();
    let service = directory.start_service();
    let expected = json!({ "excluded": [{ "id": "printer", "note": "office" }], "suggested": [] });
    assert_eq!(service.get_json("/v1/excluded-devices"), expected);
    assert_eq!(
        service.get_array("/v1/audit?action=exclude_device", "entries")[0]["target"],
        "printer"
    );
}
