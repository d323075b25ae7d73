//! The deployment record: the pseudonym key's fingerprint and the number of key partitions.

use std::fs;

use super::fixtures::*;
use crate::support::*;

#[test]
fn deployment_record_accepts_only_its_own_key() {
    let deployment = restore_deployment();
    run_expecting_success(&mut deployment.create_command("check", "a"));

    let other_key = format!("v1:{}", "0".repeat(64));
    fs::write(deployment.directory.path().join("pseudonym.key"), other_key).unwrap();
    assert_contains(
        &run_expecting_failure(&mut deployment.create_command("check", "a")),
        KEY_FINGERPRINT,
    );
}

#[test]
fn deployment_record_requires_three_key_partitions() {
    let deployment = restore_deployment();
    deployment.create_topic_with_config("state", 2, &[("cleanup.policy", "compact")]);
    assert_contains(
        &run_expecting_failure(&mut deployment.create_command("check", "a")),
        &deployment.format_topic("state"),
    );

    deployment.add_partitions("state", 3);
    run_expecting_success(&mut deployment.create_command("check", "a"));
}
