//! One-time sign-in links, and the sessions that they start.

use super::*;

fn redeem_link(service: &Service, link: &str) -> (u16, Value) {
    let (_, code) = link.trim().split_once("/#/sign-in/").unwrap();
    service.with_token("").request_json("POST /v1/sessions", &json!({ "code": code }).to_string())
}

/// Returns the bearer token of a new session as `token`.
pub fn start_session(service: &Service, token: &str) -> String {
    let (_, code) = service.with_token(token).request_json("POST /v1/sign-in-codes", "");
    let (_, session) = service.with_token("").request_json("POST /v1/sessions", &code.to_string());
    session["token"].as_str().unwrap().into()
}

#[test]
fn logged_link_works_once_and_its_session_survives_a_restart() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let link = service.find_sign_in_link();
    assert!(link.starts_with(&service.format_url("/#/sign-in/")), "{link}");
    assert_eq!(redeem_link(&service, "/#/sign-in/0").0, 403);
    let (_, session) = redeem_link(&service, &link);
    let session_token = session["token"].as_str().unwrap();
    assert!(!session_token.contains(&service.admin_token[3..]));
    assert_eq!(redeem_link(&service, &link).0, 403);
    drop(service);

    let service = directory.start_service();
    assert_eq!(redeem_link(&service, &link).0, 403);
    assert_eq!(service.with_token(session_token).get_json("/v1/access")["role"], "admin");
}

#[test]
fn session_has_the_role_of_its_token_cannot_renew_itself_and_ends_with_the_token() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let token_file = directory.path().join("lobby.token");
    fs::write(&token_file, service.create_token("lobby", "viewer")).unwrap();
    let [link, unused_link] = [(); 2].map(|()| {
        let mut command = service.create_cli_command(&["token", "link"]);
        run_expecting_success(command.arg("--token-file").arg(&token_file))
    });
    let session = service.with_token(redeem_link(&service, &link).1["token"].as_str().unwrap());
    let expected = json!({ "admin": false, "name": "lobby", "role": "viewer" });
    assert_eq!(session.get_json("/v1/access"), expected);
    session.expect_error("PUT /v1/silences/p", "", 403);
    assert_contains(&session.expect_error("POST /v1/sign-in-codes", "", 403), "a session cannot");

    service.apply_change("DELETE /v1/tokens/lobby", "");
    session.expect_error("GET /v1/access", "", 401);
    assert_eq!(redeem_link(&service, &unused_link).0, 403);
}

#[test]
fn documented_log_filter_omits_the_link() {
    let directory = ServiceDirectory::new("");
    let mut command = directory.create_run_command();
    let log = Service::spawn(command.env("RUST_LOG", "info,rssentry::cli::run=off")).stop();
    assert!(!log.contains("sign-in"), "{log}");
}
