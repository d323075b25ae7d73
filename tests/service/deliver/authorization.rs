//! Token and origin checks on every route in the OpenAPI document.

use super::openapi::{fill_path_parameters, list_operations};
use super::*;

/// Returns each route that requires a token, with the security schemes that it accepts.
pub fn list_protected_routes() -> Vec<(String, Vec<String>)> {
    let routes = list_operations().into_iter().map(|(route, operation)| {
        let schemes = operation["security"].as_array().unwrap().iter();
        (
            fill_path_parameters(&route),
            schemes.flat_map(|scheme| scheme.as_object().unwrap().keys().cloned()).collect(),
        )
    });
    routes.filter(|(_, token_files): &(_, Vec<_>)| !token_files.is_empty()).collect()
}

#[test]
fn only_probe_sign_in_visitor_and_vendor_routes_require_no_bearer_token() {
    let public_operations =
        list_operations().into_iter().filter(|(_, operation)| operation["security"][0].is_null());
    assert_eq!(
        public_operations.map(|(route, _)| route).collect::<Vec<_>>().join(", "),
        "GET /healthz, GET /metrics, GET /readyz, GET /v1/feeds/meraki, POST /v1/feeds/meraki, \
         POST /v1/feeds/mist, POST /v1/sessions, GET /v1/visitor, GET /v1/visitor/events"
    );
    for (route, token_files) in list_protected_routes() {
        let is_read_only = route.starts_with("GET") || route == "POST /v1/sign-in-codes";
        assert!(is_read_only || !token_files.contains(&"read.token".into()), "{route}");
    }
}

#[test]
fn each_token_authorizes_only_its_own_routes() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    fs::write(directory.path().join("analyst"), service.create_token("triage", "analyst")).unwrap();
    let read_bearer_header = |file| {
        format!("Bearer {}", fs::read_to_string(directory.path().join(file)).unwrap().trim())
    };
    let fetch_status = |route: &str, credentials: &str| {
        service.send_request(route, &[("authorization", credentials)], "").status().as_u16()
    };
    let issued = service.send_request(
        "POST /v1/visitor-tokens",
        &[("authorization", &read_bearer_header("portal.token"))],
        r#"{"phone":"0"}"#,
    );
    let issued: Value = serde_json::from_reader(issued.into_body().into_reader()).unwrap();
    let visitor_token = issued["token"].as_str().unwrap();
    service.get_json(&format!("/v1/visitor?token={visitor_token}"));
    for (route, token_files) in list_protected_routes() {
        for invalid_credentials in [
            "",
            "Bearer ",
            &read_bearer_header("api.token")[..40],
            &format!("Bearer {visitor_token}"),
            &read_bearer_header("pseudonym.key"),
        ] {
            assert_eq!(fetch_status(&route, invalid_credentials), 401, "{route}");
        }
        for file in ["api.token", "read.token", "feed.token", "portal.token", "analyst"] {
            let status = fetch_status(&route, &read_bearer_header(file));
            assert_eq!(status != 403, token_files.contains(&file.into()), "{route} with {file}");
            assert!(status != 401 && status < 500, "{route} with {file}: {status}");
        }
    }
    for (file, expected_body) in [
        ("api.token", r#"{"admin":true,"name":"api.token","role":"admin"}"#),
        ("read.token", r#"{"admin":false,"name":"read.token","role":"viewer"}"#),
        ("analyst", r#"{"admin":false,"name":"triage","role":"analyst"}"#),
    ] {
        let response = service.send_request(
            "GET /v1/access",
            &[("authorization", &read_bearer_header(file))],
            "",
        );
        assert_eq!(response.into_body().read_to_string().unwrap(), expected_body);
    }
}

#[test]
fn an_analyst_may_also_acknowledge_silence_and_unmask_and_nothing_else() {
    let analyst_routes = list_protected_routes().into_iter().filter(|(_, schemes)| {
        schemes.contains(&"analyst".into()) && !schemes.contains(&"read.token".into())
    });
    assert_eq!(
        analyst_routes.map(|(route, _)| route).collect::<Vec<_>>().join(", "),
        "DELETE /v1/alerts/0/acknowledgement, PUT /v1/alerts/0/acknowledgement, \
         GET /v1/phones/0/mac, DELETE /v1/silences/0, PUT /v1/silences/0"
    );
}

#[test]
fn a_viewer_cannot_link_a_mac_address_to_a_phone() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(&simulate_attack(MAC));
    let read_token = fs::read_to_string(service.get_data_file("read.token")).unwrap();
    let viewer = service.with_token(read_token.trim());
    let analyst = service.with_token(&service.create_token("triage", "analyst"));
    let pseudonym = analyst.get_json(&format!("/v1/phones/{MAC}"))["phone"].clone();
    let pseudonym = pseudonym.as_str().unwrap();

    for template in ["/v1/phones/@", "/v1/phones/@/track", "/v1/alerts?phone=@"] {
        let path = template.replace('@', pseudonym);
        assert_contains(&viewer.get_json(&path).to_string(), pseudonym);
        assert_eq!(analyst.get_json(&template.replace('@', MAC)), viewer.get_json(&path));
        // An unknown address gets the same response, which therefore reveals no phone's presence.
        for id in [MAC, "A4C3F085AC02", "wifi-a4c3.f085.ac02", "02:00:00:00:00:09"] {
            let route = format!("GET {}", template.replace('@', &percent_encode(id)));
            assert_contains(&viewer.expect_error(&route, "", 403), "analyst or admin");
        }
    }
    // An error message that quotes the request does not translate the address either.
    for path in ["/v1/phones?@=1", "/v1/alerts?state=@", "/v1/plans/hall/@"] {
        let message = viewer.expect_error(&format!("GET {}", path.replace('@', MAC)), "", 400);
        assert!(message.contains("<MAC>") && !message.contains(pseudonym), "{message}");
    }

    let unmask_path = format!("/v1/phones/{pseudonym}/mac");
    viewer.expect_error(&format!("GET {unmask_path}"), "", 403);
    assert_eq!(analyst.get_json(&unmask_path)["mac"], MAC);
    analyst.expect_error("GET /v1/phones/p1/mac", "", 404);

    let portal = service.with_token(&service.create_token("guide", "portal"));
    let visitor_path = format!("/v1/visitor?token={}", portal.issue_visitor_token(MAC));
    assert!(service.with_token("").get_json(&visitor_path)["position"].is_object());
}

#[test]
fn trusted_loopback_rejects_cross_site_requests_except_navigation_to_public_routes() {
    let directory = ServiceDirectory::new("deliver.tokens_on_loopback = false");
    let service = directory.start_service();
    let service = service.with_token("");
    assert_eq!(service.get_json("/v1/access")["name"], "loopback");
    let navigation_headers = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
    for (route, _) in list_protected_routes() {
        for headers in [
            &[("origin", "https://elsewhere.example")][..],
            &[("host", "elsewhere.example")],
            &[("sec-fetch-site", "same-site")],
            &navigation_headers,
        ] {
            let response = service.send_request(&route, headers, "");
            assert_eq!(response.status(), 403, "{route} with {headers:?}");
            assert!(!response.headers().contains_key("access-control-allow-origin"));
        }
    }
    assert_eq!(service.send_request("GET /healthz", &navigation_headers, "").status(), 200);
    assert_eq!(
        service
            .send_request(
                "GET /metrics",
                &[navigation_headers[1], ("host", "elsewhere.example")],
                ""
            )
            .status(),
        403
    );
}
