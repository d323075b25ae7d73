//! The pseudonym key, the API tokens, a feed secret and a visitor token.

use serde_json::{Value, json};

use super::fixtures::*;
use crate::deliver::ApiClient;
use crate::support::*;

#[test]
fn pseudonym_key_gives_the_same_pseudonyms() {
    let directory = DataDirectory::with_files(&[]);
    let convert_id = |arguments: &[&str]| {
        run_expecting_success(
            create_command()
                .arg("pseudonym")
                .args(arguments)
                .arg("--data-dir")
                .arg(directory.path()),
        )
    };
    assert_eq!(convert_id(&[VISITOR_MAC]).trim(), VISITOR_PSEUDONYM);
    assert_eq!(convert_id(&["--reverse", VISITOR_PSEUDONYM]).trim(), VISITOR_MAC);
}

#[test]
fn each_api_token_grants_its_own_access() {
    let tuple = build_tuple("p1", to_event_time(0)).json;
    let requests = [
        ("DELETE /v1/phones/p2", ""),
        ("GET /v1/zones", ""),
        ("POST /v1/readings", &*tuple),
        ("POST /v1/visitor-tokens", r#"{"phone":"p1"}"#),
    ];
    let cases = [
        ("api.token", [204, 200, 200, 200]),
        ("read.token", [403, 200, 403, 403]),
        ("feed.token", [403, 403, 200, 403]),
        ("portal.token", [403, 403, 403, 200]),
    ];
    let directory = DataDirectory::with_files(&cases.map(|(file_name, _)| file_name));
    let service = directory.start_service("deliver.tokens_on_loopback = true");
    for (file_name, expected_statuses) in cases {
        let header = format!("Bearer {}", read_fixture(&format!("data/{file_name}")).trim());
        let statuses = requests.map(|(route, body)| {
            service.send_request(route, &[("authorization", &header)], body).status().as_u16()
        });
        assert_eq!(statuses, expected_statuses, "{file_name}");
    }
}

/// The secrets of all vendors have one format, so FIND3 stands for the others.
#[test]
fn feed_secret_authenticates_its_feed() {
    let directory = DataDirectory::with_files(&["find3.secret"]);
    let service = directory.start_service("[feeds.find3]");
    let post_scan = |secret_file: &str| {
        let family = read_fixture(secret_file);
        let scan = json!({ "f": family.trim(), "d": "p1", "s": { "wifi": { "AP01": -50 } } });
        service.request_json("POST /data", &scan.to_string()).0
    };
    assert_eq!(post_scan("data/find3.secret"), 200);
    assert_eq!(post_scan("data/mist.secret"), 401);
}

#[test]
fn visitor_token_identifies_its_phone() {
    let response: Value = serde_json::from_str(&read_fixture("visitor-token.json")).unwrap();
    let path = format!("/v1/visitor?token={}", response["token"].as_str().unwrap());
    let directory = DataDirectory::with_files(&[]);
    let service = directory.start_service("");
    assert_eq!(service.get_json(&path)["position"], Value::Null);

    service.send_readings(&[
        build_tuple(VISITOR_MAC, to_event_time(1)),
        build_tuple("p1", to_event_time(2)),
    ]);
    let position = &service.get_json(&path)["position"];
    assert_eq!(position["ts"], to_event_time(1));
    assert_eq!(position["position_id"], "shop");
}
