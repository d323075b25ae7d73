//! Config loading and validation, through `rssentry check`.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::*;

fn create_check_command(directory: &TempDir, config: &str) -> Command {
    let config_file = directory.path().join("rssentry.toml");
    fs::write(&config_file, config).unwrap();
    let mut command = create_command();
    command.arg("check").arg("--config").arg(config_file).arg("--data-dir").arg(directory.path());
    command
}

#[test]
fn invalid_settings_are_reported_without_quoting_secrets() {
    let directory = TempDir::new().unwrap();
    let format_options =
        |option| format!("[kafka]\nbrokers = '127.0.0.1:19092'\noptions = {{ {option} }}");
    for (config, expected) in [
        ("modle = 'x'", "modle"),
        ("[engine]\nwindow = 3", "window"),
        ("[engine]\nwindow_tuples = 99", "window_tuples must be"),
        ("[kafka]\nworkers = 0", "kafka.workers must be"),
        ("[kafka]\nprefix = 'a b'", "is not a valid topic name"),
        (
            "[kafka.sasl]\nmechanism = 'PLAIN'\nusername = 'u'\npassword = 'hunter2'",
            "password_file",
        ),
        ("[kafka.sasl]\npassword=hunter2", "line 2, column 10"),
        ("[kafka.sasl]\nmechanism = 'hunter2'", "SCRAM-SHA-256"),
        ("[kafka]\nsasl = 'hunter2'", "kafka.sasl"),
        (&format_options("'sasl.password' = 12345678"), "expected a string"),
        (&format_options("'sasl.jaas.config' = 'password=hunter2'"), "sasl.jaas.config"),
        ("[kafka]\nreplication_factor = 0", "at least 1"),
        ("listen = 8470", "listen"),
        ("[http]\ncertificate_file = 'missing.crt'\nkey_file = 'missing.key'", "missing.crt"),
        ("[feeds.mist]\nsecret_file = 'missing.secret'", "missing.secret"),
        ("", "--model"),
        (&format_options("'isolation.level' = 'read_uncommitted'"), "delivery depends on it"),
        (&format_options("'sasl.password' = 'hunter2'"), "use kafka.sasl"),
        (&format_options("'lingr.ms' = '1'"), "lingr.ms"),
    ] {
        let output = run_expecting_failure(&mut create_check_command(&directory, config));
        assert_contains(&output, expected);
        assert!(!output.contains("hunter2") && !output.contains("12345678"), "{output}");
    }
    assert_contains(
        &run_expecting_failure(
            create_check_command(&directory, "").env("RSSENTRY_KAFKA__BROKER", "x"),
        ),
        "broker",
    );
    assert_contains(
        &run_expecting_failure(create_command().args(["check", "--config", "missing.toml"])),
        "missing.toml",
    );
    fs::write(directory.path().join("pseudonym.key"), "hunter2").unwrap();
    assert_contains(
        &run_expecting_failure(&mut create_check_command(&directory, "")),
        "64 hex digits",
    );
}

#[test]
fn flags_override_environment_and_environment_overrides_file() {
    let directory = TempDir::new().unwrap();
    let mut command = create_check_command(&directory, "model = 'from-file'");
    assert_contains(&run_expecting_failure(&mut command), "from-file");
    assert_contains(
        &run_expecting_failure(command.env("RSSENTRY_MODEL", "from-environment")),
        "from-environment",
    );
    assert_contains(
        &run_expecting_success(command.arg("--model").arg(get_model_directory())),
        "ok    model",
    );
    assert!(!directory.path().join("pseudonym.key").exists());
}

#[test]
fn environment_variables_accept_numeric_strings_and_lists() {
    let directory = TempDir::new().unwrap();
    let mut command = create_check_command(&directory, "");
    command.env("RSSENTRY_KAFKA__INSTANCE", "1").env("RSSENTRY_MODEL", "007");
    assert_contains(&run_expecting_failure(&mut command), "007");
    command.env("RSSENTRY_FEEDS__MERAKI__VALIDATOR", "123456");
    command.env("RSSENTRY_KAFKA__EXTRA_INPUTS", "[north.wifi,south]");
    assert_contains(
        &run_expecting_success(command.arg("--model").arg(get_model_directory())),
        "ok    config",
    );
}

#[test]
fn relative_paths_resolve_against_the_config_file_or_the_working_directory() {
    let directory = TempDir::new().unwrap();
    run_expecting_success(create_command().args(["init", "first"]).current_dir(&directory));
    fs::rename(directory.path().join("first"), directory.path().join("moved")).unwrap();
    std::os::unix::fs::symlink(get_model_directory(), directory.path().join("moved/model"))
        .unwrap();
    let mut command = create_command();
    command.args(["check", "--config", "moved/rssentry.toml"]).current_dir(&directory);
    assert_contains(&run_expecting_success(&mut command), "key has the fingerprint");
    run_expecting_success(
        command.env("RSSENTRY_SITE", "moved/site.toml").args(["--model", "moved/model"]),
    );
}

#[test]
fn check_covers_only_the_selected_roles_and_creates_no_files() {
    let directory = TempDir::new().unwrap();
    let config = "[feeds.mist]\n[sinks.one]\ntype = 'webhook'\nurl = 'http://127.0.0.1'";
    assert_contains(
        &run_expecting_failure(&mut create_check_command(&directory, config)),
        "FAIL  sinks",
    );
    let report =
        run_expecting_success(create_check_command(&directory, config).args(["--role", "ingest"]));
    assert_contains(&report, "feeds are json, mist");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn site_ap_missing_from_the_model_is_a_warning() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("site.toml"), "[[ap]]\nname = 'cellar'").unwrap();
    let output = create_check_command(&directory, "site = 'site.toml'")
        .arg("--model")
        .arg(get_model_directory())
        .output()
        .unwrap();
    assert!(output.status.success());
    assert_contains(str::from_utf8(&output.stderr).unwrap(), "the model lacks these APs: cellar");
}
