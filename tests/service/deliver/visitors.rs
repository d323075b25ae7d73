//! Visitor tokens and the routes that they authorize.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use itertools::Itertools;
use serde_json::json;

use super::*;

#[test]
fn token_tracks_its_phone_under_attack_without_exposing_its_id() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let token = service.issue_visitor_token(MAC);
    let mut stream = service.open_stream(&format!("/v1/visitor/events?token={token}"));
    assert_eq!(stream.next().unwrap(), json!({ "position": null, "zones": [] }));
    service.send_readings(&simulate_stay("other", 3, 0..60));
    for line in simulate_attack(MAC) {
        service.send_readings(&[line]);
    }
    let current_state = service.get_json(&format!("/v1/visitor?token={token}"));
    let mut phone = service.get_json(&format!("/v1/phones/{MAC}"));
    let pseudonym = phone.as_object_mut().unwrap().remove("phone").unwrap();
    assert_eq!(current_state, phone);
    let updates = stream.take_while_inclusive(|update| *update != current_state).collect_vec();
    let zones = updates.iter().flat_map(|update| update["zones"].as_array().unwrap());
    assert_eq!(zones.map(|visit| &visit["zone"]).dedup().collect_vec(), [get_exhibit_name(0)]);

    let ciphertext = URL_SAFE_NO_PAD.decode(token.strip_prefix("v1.").unwrap()).unwrap();
    let exposed_text = format!("{token}{}{updates:?}", String::from_utf8_lossy(&ciphertext));
    assert!(!exposed_text.contains(pseudonym.as_str().unwrap()) && !exposed_text.contains(MAC));
    assert!(!service.stop().contains(&token));
    directory.start_service().get_json(&format!("/v1/visitor?token={token}"));
    ServiceDirectory::new("").start_service().expect_error(
        &format!("GET /v1/visitor?token={token}"),
        "",
        403,
    );
}

#[test]
fn cross_origin_page_can_use_a_token_but_not_issue_one() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let cross_origin_headers =
        [("origin", "https://museum.example"), ("sec-fetch-site", "cross-site")];
    let token = service.issue_visitor_token("p");
    let service = service.with_token("");
    for (token, status) in [(&*token, 200), ("v1.forged", 403), ("", 403)] {
        for path in ["/v1/visitor", "/v1/visitor/events"] {
            let response = service.send_request(
                &format!("GET {path}?token={token}"),
                &cross_origin_headers,
                "",
            );
            assert_eq!(response.status(), status);
            assert_eq!(response.headers()["access-control-allow-origin"], "*");
        }
    }
    let response =
        service.send_request("POST /v1/visitor-tokens", &cross_origin_headers, r#"{"phone":"p"}"#);
    assert_eq!(response.status(), 401);
    assert!(!response.headers().contains_key("access-control-allow-origin"));
}

#[test]
fn token_expiry_ends_an_open_stream() {
    let directory = ServiceDirectory::new("deliver.visitor_token_minutes = 1");
    let service = directory.start_service();
    let issue_token = |seconds: u32| {
        service
            .request_json(
                "POST /v1/visitor-tokens",
                &json!({ "phone": "p", "seconds": seconds }).to_string(),
            )
            .1
    };
    let expires_ms = issue_token(u32::MAX)["expires"].as_i64().unwrap();
    assert!(expires_ms <= jiff::Timestamp::now().as_millisecond() + 60_000);
    let (route, mut response) = wait_for("a stream to open before its token expires", || {
        let route = format!("GET /v1/visitor/events?token={}", issue_token(1)["token"].as_str()?);
        let response = service.send_request(&route, &[], "");
        (response.status() == 200).then_some((route, response))
    });
    assert_contains(&response.body_mut().read_to_string().unwrap(), "event: expired");
    assert_contains(&service.expect_error(&route, "", 403), "expired");
}

#[test]
fn streams_are_limited_per_phone() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let create_stream_path =
        |phone| format!("/v1/visitor/events?token={}", service.issue_visitor_token(phone));
    let streams =
        (0..16).map(|_| service.open_stream(&create_stream_path("saturated"))).collect_vec();
    service.expect_error(&format!("GET {}", create_stream_path("saturated")), "", 429);
    let other_stream = service.open_stream(&create_stream_path("other"));
    service.stop();
    assert!(streams.into_iter().chain([other_stream]).all(|stream| stream.count() == 1));
}
