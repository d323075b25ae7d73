//! Reading, editing and exporting the site through the API.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::*;

/// A 1 x 1 image in base64.
const PNG_BASE64: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const SITE_TOML: &str = "name = 'Museum'
    [[floor]]\nbuilding = 'main hall'\nplan = 'plan.png'\nmetres_per_pixel = 100.0\norigin = [-10.0, -20.0]
    [[zone]]\nname = 'birds'\nlabels = ['eagle']";
/// A zone that covers the whole ground floor.
pub const WHOLE_FLOOR_ZONE: &str =
    r#"{"building":"hall","polygon":[[-99,-99],[199,-99],[199,199],[-99,199]]}"#;

fn create_museum_directory() -> ServiceDirectory {
    let directory = ServiceDirectory::with_site(SITE_TOML);
    fs::write(directory.path().join("plan.png"), STANDARD.decode(PNG_BASE64).unwrap()).unwrap();
    directory
}

#[test]
fn site_combines_the_site_file_and_the_model() {
    let directory = create_museum_directory();
    let service = directory.start_service();
    let site = service.get_json("/v1/site");
    let [floor, _upper_floor] = &site["floors"].as_array().unwrap()[..] else { panic!("{site}") };
    assert_eq!([&site["name"], &floor["building"]], ["Museum", "hall"]);
    assert_eq!(floor["extent"], json!([-10.0, -20.0, 94.0, 80.0]));
    assert_eq!(floor["labels"][0], json!({ "name": "eagle", "x": 12.0, "y": 12.0 }));
    assert!(site["has_coordinates"] == true && floor["survey"].as_array().unwrap().len() > 8);
    let labels = site["label_zones"].as_array().unwrap();
    assert!(labels.contains(&"falcon".into()) && !labels.contains(&"eagle".into()));
    assert!(!site.to_string().contains(directory.path().to_str().unwrap()));
    let plan =
        service.send_request(&format!("GET {}", floor["plan"]["url"].as_str().unwrap()), &[], "");
    assert_eq!(plan.headers()["content-type"], "image/png");
    assert_eq!(STANDARD.encode(plan.into_body().read_to_vec().unwrap()), PNG_BASE64);
    service.expect_error("GET /v1/plans/0/7", "", 404);
    assert!(service.get_json("/v1/aps")["aps"].is_array());
}

#[test]
fn site_edit_takes_effect_survives_a_crash_and_round_trips_through_export() {
    let directory = create_museum_directory();
    let name = r#"café/<b>"; DROP TABLE visit; --"#;
    let service = directory.start_service();
    let zone_path = format!("/v1/zones/{}", percent_encode(name));
    service.apply_change(&format!("PUT {zone_path}"), WHOLE_FLOOR_ZONE);
    service.apply_change("PUT /v1/points/door", r#"{"x":1.5,"y":2}"#);
    service.apply_change("DELETE /v1/zones/birds", "");
    service.send_readings(&simulate_stay("p", 0, 0..10));
    assert_eq!(service.get_json(&zone_path)["phones"][0]["phone"], "p");
    let site = service.get_json("/v1/site");
    assert_eq!([&site["zones"][0]["name"], &site["points"][0]["name"]], [name, "door"]);
    assert_eq!(site["zones"].as_array().unwrap().len(), 1);
    drop(service);

    let service = directory.start_service();
    assert_eq!(service.get_json("/v1/site"), site);
    let other_directory = create_museum_directory();
    let exported_toml = service.get("/v1/site.toml").1;
    assert_contains(&exported_toml, r#"plan = "plan.png""#);
    fs::write(other_directory.path().join("site.toml"), exported_toml).unwrap();
    assert_eq!(other_directory.start_service().get_json("/v1/site"), site);
}

#[test]
fn invalid_site_edit_is_rejected_with_its_cause_and_changes_nothing() {
    let directory = create_museum_directory();
    let service = directory.start_service();
    let site = service.get_json("/v1/site");
    for (body, expected_fragment) in [
        (r#"{"polygon":[[0,0],[1,1]]}"#, "vertices"),
        (r#"{"poligon":[]}"#, "poligon"),
        (r#"{"name":"other","labels":["eagle"]}"#, "differs"),
        (r#"{"labels":["egle"]}"#, "egle"),
        (r#"{"building":"hall","floor":7,"polygon":[[0,0],[5,0],[5,5]]}"#, "floor 7"),
        ("[", "invalid request body"),
        ("", "polygon"),
    ] {
        assert_contains(&service.expect_error("PUT /v1/zones/new", body, 400), expected_fragment);
    }
    service.expect_error("DELETE /v1/points/nothing", "", 404);
    assert_contains(&service.expect_error("PUT /v1/zone/new", "", 404), "schema openapi");
    assert_contains(&service.expect_error("POST /v1/zones/new", "", 405), "method");
    assert_eq!(service.get_json("/v1/site"), site);
}
