//! Named tokens: creation, listing and revocation, through the API and the command line.

use itertools::Itertools;

use super::kafka::start_deliver_instance;
use super::*;

fn fetch_access_status(service: &Service, token: &str) -> u16 {
    service.with_token(token).request_json("GET /v1/access", "").0
}

#[test]
fn commands_create_list_and_revoke_a_token_that_survives_restarts_and_is_never_stored() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let create_arguments = ["token", "create", "night-shift", "--role", "analyst"];
    let output = run_expecting_success(&mut service.create_cli_command(&create_arguments));
    let token = output.trim();
    assert_eq!(service.with_token(token).get_json("/v1/access")["role"], "analyst");
    assert_contains(
        &run_expecting_failure(&mut service.create_cli_command(&create_arguments)),
        "a token named night-shift exists",
    );
    let table = run_expecting_success(&mut service.create_cli_command(&["token", "list"]));
    assert_eq!(
        table.lines().map(|line| line.split_whitespace().take(2).join(" ")).join(", "),
        "NAME ROLE, api.token admin, feed.token feed, night-shift analyst, portal.token portal, \
         read.token viewer"
    );
    let secret_digits = token.strip_prefix("v1:").unwrap();
    assert!(
        !service.stop().contains(secret_digits) && !is_on_disk(directory.path(), secret_digits)
    );

    let service = directory.start_service();
    assert_eq!(fetch_access_status(&service, token), 200);
    let token_file = directory.path().join("night-shift.token");
    fs::write(&token_file, &output).unwrap();
    let list_as_analyst = || {
        let mut command = service.create_cli_command(&["token", "list"]);
        run_expecting_failure(command.arg("--token-file").arg(&token_file))
    };
    assert_contains(
        &list_as_analyst(),
        "needs the role admin, but night-shift has the role analyst",
    );
    run_expecting_success(&mut service.create_cli_command(&["token", "revoke", "night-shift"]));
    assert_contains(&list_as_analyst(), "rejected the token in");

    // A new token with the same name does not revive the old one.
    let new_token = service.create_token("night-shift", "viewer");
    drop(service);
    let service = directory.start_service();
    assert_eq!([token, &new_token].map(|token| fetch_access_status(&service, token)), [401, 200]);
}

#[test]
fn command_without_a_token_names_the_options_that_supply_one() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let empty_directory = TempDir::new().unwrap();
    for arguments in
        [&["token", "list"][..], &["capture", "-"], &["survey", "hall", "--phone", "p"]]
    {
        let mut command = create_command();
        command.args(arguments).args(["--url", &service.format_url(""), "--data-dir", "."]);
        let output = run_expecting_failure(command.current_dir(&empty_directory));
        assert_contains(&output, "has no api.token; pass the service's --config or --data-dir");
    }
}

#[test]
fn invalid_names_and_roles_are_rejected() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let long_name = "n".repeat(65);
    for name in ["", "a/b", "..", "-a", "a b", "a\u{1b}", "é", &long_name, "loopback", "api.token"]
    {
        let body = json!({ "name": name, "role": "viewer" }).to_string();
        assert_contains(&service.expect_error("POST /v1/tokens", &body, 400), "name");
    }
    let message = service.expect_error("POST /v1/tokens", r#"{"name":"a","role":"root"}"#, 400);
    assert_contains(&message, "`viewer`, `analyst`, `admin`");
    service.expect_error("DELETE /v1/tokens/unknown", "", 404);
    assert_eq!(service.get_array("/v1/tokens", "tokens").len(), 4);
    assert_eq!(service.get_json("/v1/audit")["total"], 0);
}

#[test]
fn token_file_can_be_revoked_unless_it_is_the_only_admin_and_then_replaced() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let old_token = service.admin_token.clone();
    assert_contains(&service.expect_error("DELETE /v1/tokens/api.token", "", 409), "only admin");
    service.create_token("operations", "admin");
    service.apply_change("DELETE /v1/tokens/api.token", "");
    assert_eq!(fetch_access_status(&service, &old_token), 401);
    drop(service);

    let service = directory.start_service();
    assert_eq!(fetch_access_status(&service, &old_token), 401);
    assert_contains(&service.stop(), "api.token is revoked");

    for suffix in ["", "-wal", "-shm"] {
        fs::remove_file(directory.path().join(format!("board.sqlite{suffix}"))).ok();
    }
    assert_eq!(fetch_access_status(&directory.start_service(), &old_token), 401);

    fs::remove_file(directory.path().join("api.token")).unwrap();
    let service = directory.start_service();
    let statuses =
        [&old_token, &service.admin_token].map(|token| fetch_access_status(&service, token));
    assert_eq!(statuses, [401, 200]);
}

#[test]
fn revocation_ends_the_open_streams_of_that_token_only() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let [revoked_client, valid_client] =
        ["revoked", "valid"].map(|name| service.with_token(&service.create_token(name, "admin")));
    let [revoked_events, mut valid_events] =
        [&revoked_client, &valid_client].map(|client| client.open_stream("/v1/events"));
    let revoked_tap = revoked_client.send_request("GET /v1/phones/p/readings", &[], "");
    assert_eq!(revoked_tap.status(), 200);

    service.apply_change("DELETE /v1/tokens/revoked", "");
    service.send_readings(&simulate_stay("p", 0, 0..10));
    assert_eq!(valid_events.next().unwrap()["phone"], "p");
    assert_eq!(revoked_events.count(), 0);
    assert_eq!(revoked_tap.into_body().read_to_string().unwrap().trim(), "");
}

#[test]
fn token_whose_stored_role_was_edited_is_rejected() {
    let directory = ServiceDirectory::new("");
    let token = directory.start_service().create_token("lobby", "viewer");
    let edit_sql =
        "UPDATE notice SET json = json_set(json, '$.role', 'admin') WHERE key = 'token/lobby'";
    assert_eq!(directory.open_shared_store().execute(edit_sql, ()), Ok(1));
    let service = directory.start_service();
    assert_eq!(fetch_access_status(&service, &token), 401);
    assert_contains(&service.stop(), "ignoring token \"lobby\"");
}

#[test]
fn tokens_sessions_and_audit_entries_apply_to_every_instance_without_a_restart() {
    let deployment = Deployment::new();
    let [first, second] = ["a", "b"].map(|name| start_deliver_instance(&deployment, name));
    let ingest = Service::spawn(deployment.create_command("run", "c").args(["--role", "ingest"]));
    let analyst_token = first.create_token("triage", "analyst");
    let feed_token = first.create_token("sniffer", "feed");
    let session_token = sign_in::start_session(&first, &analyst_token);
    let fetch_statuses = || {
        [
            fetch_access_status(&second, &analyst_token),
            fetch_access_status(&second, &session_token),
            ingest.with_token(&feed_token).request_json("POST /v1/readings", "").0,
        ]
    };
    wait_until("the tokens to replicate", || fetch_statuses() == [200; 3]);

    second.with_token(&session_token).apply_change("PUT /v1/silences/p", "");
    first.apply_change("DELETE /v1/tokens/triage", "");
    first.apply_change("DELETE /v1/tokens/sniffer", "");
    wait_until("the revocations to replicate", || fetch_statuses() == [401; 3]);

    let added = start_deliver_instance(&deployment, "d");
    assert_eq!(fetch_access_status(&added, &analyst_token), 401);
    let expected = [
        "api.token admin create_token triage",
        "api.token admin create_token sniffer",
        "triage analyst sign_in triage",
        "triage analyst silence p",
        "api.token admin revoke_token triage",
        "api.token admin revoke_token sniffer",
    ];
    for service in [&first, &second, &added] {
        wait_until("the audit log to replicate", || audit::fetch_entries(service, "") == expected);
    }
}
