//! The `locate` role on Kafka: partitioning, state restore, rejections and start-up checks.

use rssentry::sim::START_MS;
use serde_json::Value;

use crate::support::*;

fn count_alerts(events: &[Value], state: &str) -> usize {
    events.iter().filter(|event| event["state"] == state).count()
}

/// Starts an instance whose 60 s grace period keeps tuples open between a test's sends.
fn start_with_long_grace_period(deployment: &Deployment, instance: &str) -> Service {
    Service::spawn(
        deployment.create_command("run", instance).env("RSSENTRY_ENGINE__GRACE_MS", "60000"),
    )
    .wait_until_ready()
}

#[test]
fn two_workers_match_replay_and_forward_nothing() {
    let deployment = Deployment::new();
    let lines = Workload::default().generate_lines();
    deployment.send_readings(&lines);
    let service = Service::spawn(deployment.create_command("run", "a").args(["--workers", "2"]))
        .wait_until_ready();
    wait_until("every record", || service.fetch_metric("records_read_total") == lines.len());
    // Nothing is forwarded, so the service's key partitioning agrees with librdkafka's.
    assert_eq!(service.fetch_outcome_count("forwarded"), 0);
    assert_eq!(service.get("/healthz").0, 200);
    wait_until("zero consumer lag", || service.fetch_metric("lag_offsets") == 0);
    let events = deployment.assert_output_matches_replay([service], &lines);
    assert!(count_alerts(&events, "open") > 0 && count_alerts(&events, "closed") > 0);
}

#[test]
fn tracks_pending_tuples_and_alerts_survive_sigkill() {
    let deployment = Deployment::new();
    let lines = Workload::default().generate_lines();
    let (before, after) = lines.split_at(lines.partition_point(|line| line.ts < START_MS + 60_000));
    deployment.send_readings(before);
    let first_instance = start_with_long_grace_period(&deployment, "a");
    wait_until("the records before the kill", || {
        first_instance.fetch_metric("records_read_total") == before.len()
    });
    assert!(
        first_instance.fetch_metric("open_alerts") > 0
            && first_instance.fetch_metric("records_held") > 0
    );
    drop(first_instance);
    deployment.send_readings(after);
    let second_instance = start_with_long_grace_period(&deployment, "b");
    assert!(second_instance.fetch_metric("records_inherited") > 0);
    deployment.assert_output_matches_replay([second_instance], &lines);
}

#[test]
fn backlog_on_the_wrong_partitions_is_forwarded() {
    let deployment = Deployment::new();
    let lines =
        Workload { phone_count: 60, duration_s: 1500, ..Workload::default() }.generate_lines();
    deployment.send_to_topic("readings", Partitioning::Crc32, &lines);
    let services = ["a", "b"].map(|instance| deployment.start_instance(instance));
    wait_until("forwarding", || {
        services.iter().any(|service| service.fetch_outcome_count("forwarded") > 0)
    });
    deployment.assert_output_matches_replay(services, &lines);
}

#[test]
fn instance_joining_during_a_backlog_reprocesses_no_record() {
    let deployment = Deployment::new();
    let lines =
        Workload { phone_count: 400, duration_s: 1200, ..Workload::default() }.generate_lines();
    deployment.send_readings(&lines);
    let services = ["a", "b"].map(|instance| deployment.start_instance(instance));
    wait_until("both instances to own partitions", || {
        services.iter().all(|service| service.fetch_metric("partitions") > 0)
    });
    let sum_metric =
        |name| services.iter().map(|service| service.fetch_metric(name)).sum::<usize>();
    wait_until("every record", || sum_metric("records_read_total") == lines.len());
    assert_eq!(
        [sum_metric("latency_seconds_count"), sum_metric("reconnects_total")],
        [lines.len(), 0]
    );
    deployment.assert_output_matches_replay(services, &lines);
}

#[test]
fn unkeyed_readings_are_assembled_into_one_tuple() {
    let deployment = Deployment::new();
    let service = deployment.start_instance("a");
    let lines = Workload { phone_count: 2, duration_s: 0, ..Workload::default() }.generate_lines();
    let readings: Vec<_> = lines.into_iter().filter(|line| line.json.contains("dbm")).collect();
    deployment.send_to_topic("readings", Partitioning::RoundRobin, &readings);
    // No later record arrives, so only the wall-clock timer can close this tuple.
    assert_same_events(
        &deployment.wait_for_events(1),
        &run_replay(get_model_directory(), &readings),
    );
    wait_until("every reading to be used", || {
        service.fetch_outcome_count("used") == readings.len()
    });
    assert_eq!(service.fetch_outcome_count("forwarded"), readings.len());
}

#[test]
fn track_continues_across_input_topics() {
    let mut deployment = Deployment::new();
    let lines = Workload::default().generate_lines();
    deployment.kafka_settings = format!("extra_inputs = [{:?}]", deployment.format_topic("annex"));
    deployment.create_topic("annex", 2);
    let (before, after) = lines.split_at(lines.len() / 2);
    deployment.send_readings(before);
    let service = start_with_long_grace_period(&deployment, "a");
    deployment.send_to_topic("annex", Partitioning::Murmur2, after);
    wait_until("forwarding", || service.fetch_outcome_count("forwarded") == after.len());
    deployment.assert_output_matches_replay([service], &lines);
}

#[test]
fn tracks_survive_added_partitions() {
    let mut deployment = Deployment::new();
    let lines = Workload::default().generate_lines();
    deployment.kafka_settings = "options = { 'topic.metadata.refresh.interval.ms' = '500' }".into();
    let (before, after) = lines.split_at(lines.len() / 2);
    let service = start_with_long_grace_period(&deployment, "a");
    deployment.send_readings(before);
    deployment.add_partitions("readings", 5);
    deployment.send_readings(after);
    wait_until("forwarding", || service.fetch_outcome_count("forwarded") > 0);
    deployment.assert_output_matches_replay([service], &lines);
}

#[test]
fn invalid_records_are_rejected_individually_and_every_record_is_counted() {
    let deployment = Deployment::new();
    let build_tuple = |seconds: i64| {
        InputLine::from_json(
            "p",
            format!(
                r#"{{"phone":"p","ts":{},"rss":{{"AP01":-50,"new":-60}}}}"#,
                START_MS + seconds * 1000
            ),
        )
    };
    let invalid_records = [
        (r#"{"phone":"p","#.into(), "broken_json"),
        (r#"{"ts":1,"ap":"AP01","dbm":-50}"#.into(), "no_phone"),
        (r#"{"phone":"p","ts":1,"rss":{"AP01":100}}"#.into(), "rss_out_of_range"),
        (r#"{"phone":"p","ts":1700000000,"rss":{}}"#.into(), "bad_time"),
        (r#"{"phone":"p","ts":99999999999999,"rss":{}}"#.into(), "bad_time"),
        (" ".repeat(100_000), "too_large"),
    ];
    let mut lines: Vec<_> = invalid_records
        .iter()
        .map(|(json, _): &(String, _)| InputLine::from_json("p", json))
        .collect();
    lines.extend([10, 20, 20, 30, 0].map(build_tuple));
    lines.push(InputLine::from_json("p", r#"{"ap":"AP01","ts":1700000030000}"#));
    deployment.send_readings(&lines);
    let service = deployment.start_instance("a");
    wait_until("every record", || service.fetch_metric("records_read_total") == lines.len());

    let outcomes = ["rejected", "used", "duplicate", "late", "heartbeat"];
    assert_eq!(
        outcomes.map(|outcome| service.fetch_outcome_count(outcome)),
        [invalid_records.len(), 3, 1, 1, 1]
    );
    assert_eq!(service.fetch_metric("unknown_ap_readings_total"), 3);
    service.assert_records_add_up();
    let mut rejected = wait_for("rejections", || {
        Some(deployment.read_committed_json("rejected"))
            .filter(|rejections| rejections.len() >= invalid_records.len())
    });
    rejected.sort_by_key(|rejection| rejection["offset"].as_i64());
    assert_eq!(rejected.len(), invalid_records.len());
    for (offset, (rejection, (_, code))) in rejected.iter().zip(&invalid_records).enumerate() {
        assert_eq!((&rejection["code"], &rejection["offset"]), (&(*code).into(), &offset.into()));
        assert_eq!(rejection["topic"], deployment.format_topic("readings"));
    }
    assert_eq!(
        deployment.wait_for_events(4).iter().filter(|event| event["type"] == "position").count(),
        3
    );
}

#[test]
fn mismatched_pseudonym_key_is_an_error_that_names_the_file() {
    let deployment = Deployment::new();
    assert_contains(
        &run_expecting_success(&mut deployment.create_command("check", "a")),
        "will create",
    );
    deployment.start_instance("a").stop();
    assert_contains(
        &run_expecting_success(&mut deployment.create_command("check", "a")),
        "has every topic",
    );
    for subcommand in ["check", "run"] {
        let other_data_dir = deployment.directory.path().join("elsewhere");
        let output = run_expecting_failure(
            deployment.create_command(subcommand, "b").arg("--data-dir").arg(other_data_dir),
        );
        assert_contains(&output, "copy pseudonym.key");
    }
}

#[test]
fn state_topic_with_a_delete_policy_is_rejected() {
    for policy in ["delete", "compact,delete"] {
        let deployment = Deployment::new();
        deployment.create_topic_with_config("state", 3, &[("cleanup.policy", policy)]);
        for subcommand in ["check", "run"] {
            assert_contains(
                &run_expecting_failure(&mut deployment.create_command(subcommand, "a")),
                "set cleanup.policy=compact",
            );
        }
    }
}

#[test]
fn check_and_run_reject_the_same_kafka_settings() {
    let mut deployment = Deployment::new();
    for (settings, expected) in [
        ("options = { 'max.in.flight' = '10' }", "the producer rejects"),
        ("options = { 'max.poll.interval.ms' = '1000' }", "max.poll.interval.ms"),
        ("replication_factor = 3", "live brokers, which is 1"),
        ("extra_inputs = ['misspelt']", "topic misspelt"),
    ] {
        deployment.kafka_settings = settings.into();
        for subcommand in ["run", "check"] {
            assert_contains(
                &run_expecting_failure(&mut deployment.create_command(subcommand, "a")),
                expected,
            );
        }
    }
}

#[test]
fn corrupt_state_is_skipped_and_a_newer_format_is_fatal() {
    let deployment = Deployment::new();
    deployment.start_instance("a").stop();
    deployment.send_to_topic("state", Partitioning::Murmur2, &[InputLine::from_json("p", "\u{1}")]);
    let service = deployment.start_instance("a");
    assert_eq!(
        [service.fetch_metric("damaged_states_total"), service.fetch_metric("phones")],
        [1, 0]
    );
    service.stop();
    deployment.send_to_topic(
        "state",
        Partitioning::Murmur2,
        &[InputLine::from_json("p", "\u{7f}")],
    );
    assert_contains(
        &run_expecting_failure(&mut deployment.create_command("run", "a")),
        "upgrade rssentry",
    );
}

#[test]
fn broker_outage_fails_readiness_but_not_liveness_or_shutdown() {
    let broker = Broker::start(19_110, &[], "");
    let deployment = Deployment::with_brokers(broker.address(), 3);
    let service = deployment.start_instance("a");
    drop(broker);
    wait_until("readiness to fail", || service.get("/readyz").1.contains("the brokers"));
    assert_eq!(service.get("/healthz").0, 200);
    service.stop();
    let output = run_expecting_failure(&mut deployment.create_command("check", "a"));
    assert_contains(&output, "cannot reach Kafka");
    assert!(output.matches("librdkafka: FAIL").count() < 10, "{output}");
}
