//! The settings of the topics that `run` creates, and the checks on existing ones.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::sinks::harness::*;
use crate::support::*;

const COMPACTED_TOPICS: [&str; 4] = ["state", "board", "watch", "offsets"];

fn fetch_topic_setting(deployment: &Deployment, name: &str, key: &str) -> String {
    let admin: AdminClient<_> = deployment.build_client_config().create().unwrap();
    let topic = deployment.format_topic(name);
    let resource = ResourceSpecifier::Topic(&topic);
    let request = admin.describe_configs([&resource], &AdminOptions::new());
    let config = pollster::block_on(request).unwrap().remove(0).unwrap();
    config.get(key).unwrap().value.clone().unwrap()
}

#[test]
fn check_and_run_list_every_setting_that_must_change() {
    let deployment = Deployment::new();
    for name in COMPACTED_TOPICS.into_iter().chain(["summaries", "alerts"]) {
        deployment.create_topic(name, 6);
    }
    deployment.create_topic_with_config("deployment", 6, &[("retention.bytes", "1")]);
    deployment.create_topic_with_config("zones", 6, &[("cleanup.policy", "compact")]);
    deployment.create_topic_with_config("positions", 6, &[("retention.ms", "1000")]);
    let mut expected_lines = vec![
        ("deployment", "6 partitions: recreate it with 1"),
        ("deployment", "retention.ms=604800000: set retention.ms=-1"),
        ("deployment", "retention.bytes=1: set retention.bytes=-1"),
        ("summaries", "6 partitions: recreate it with 1"),
        ("zones", "cleanup.policy=compact: set cleanup.policy=delete"),
        ("positions", "retention.ms=1000: set retention.ms=86400000"),
    ];
    expected_lines.extend(
        COMPACTED_TOPICS.map(|name| (name, "cleanup.policy=delete: set cleanup.policy=compact")),
    );
    for subcommand in ["check", "run"] {
        let output = run_expecting_failure(&mut deployment.create_command(subcommand, "a"));
        for (name, text) in &expected_lines {
            assert_contains(
                &output,
                &format!("topic {} has {text}", deployment.format_topic(name)),
            );
        }
        assert_eq!(output.matches("\n  topic ").count(), expected_lines.len(), "{output}");
    }
}

#[test]
fn new_topics_have_the_retention_of_history_and_existing_ones_keep_theirs() {
    let deployment = Deployment {
        kafka_settings: "[deliver]\nphone_history_hours = 2\nalert_days = 1".into(),
        ..Deployment::new()
    };
    let log = deployment.start_instance("a").stop();
    for (name, expected_hours) in
        [("readings", 168), ("positions", 2), ("zones", 2), ("rejected", 2), ("alerts", 24)]
    {
        let retention_ms = fetch_topic_setting(&deployment, name, "retention.ms");
        assert_eq!(retention_ms, (expected_hours * 3_600_000).to_string(), "{name}");
    }
    assert_eq!(fetch_topic_setting(&deployment, "positions", "segment.ms"), "3600000");
    assert_contains(&log, "readings has retention.ms=604800000");
    assert_eq!(log.matches("has retention.ms").count(), 1, "{log}");
}

#[test]
fn new_topics_are_replicated_on_a_cluster_of_three_brokers() {
    const CONTROLLER_NODE_PORT: u16 = 19_100;
    let controller_node = Broker::start(CONTROLLER_NODE_PORT, &[], "");
    let _other_nodes = [2, 3].map(|node_id| {
        let port = CONTROLLER_NODE_PORT + 2 * node_id;
        let properties = [
            "process.roles=broker".into(),
            format!("node.id={node_id}"),
            format!("listeners=PLAINTEXT://127.0.0.1:{port}"),
            format!("controller.quorum.voters=1@127.0.0.1:{}", CONTROLLER_NODE_PORT + 1),
        ];
        Broker::start(port, &properties, "")
    });
    for (settings, expected_replica_count, expected_min_in_sync) in
        [("", 3, "2"), ("replication_factor = 2", 2, "1")]
    {
        let deployment = Deployment {
            kafka_settings: settings.into(),
            ..Deployment::with_brokers(controller_node.address(), 3)
        };
        let client: BaseConsumer = deployment.build_client_config().create().unwrap();
        let fetch_metadata = || client.fetch_metadata(None, TEST_TIMEOUT).unwrap();
        wait_until("three brokers", || fetch_metadata().brokers().len() == 3);
        deployment.start_instance("a").stop();
        for name in ["positions", "state", "deployment"] {
            let metadata = fetch_metadata();
            let topic_name = deployment.format_topic(name);
            let topic = metadata.topics().iter().find(|topic| topic.name() == topic_name).unwrap();
            assert_eq!(topic.partitions()[0].replicas().len(), expected_replica_count);
            let min_in_sync = fetch_topic_setting(&deployment, name, "min.insync.replicas");
            assert_eq!(min_in_sync, expected_min_in_sync);
        }
    }
}

#[test]
fn partitions_added_to_the_lease_topic_do_not_duplicate_a_sink() {
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let options = "options = { 'topic.metadata.refresh.interval.ms' = '200' }\n";
    let deployment =
        DeliverDeployment::new(&(options.to_owned() + &receiver.format_config("hook")));
    let services = ["a", "b"].map(|instance| deployment.start_instance(instance));
    deployment.0.add_partitions("deployment", 6);
    let client: BaseConsumer = deployment.0.build_client_config().create().unwrap();
    wait_until("both instances to be assigned three partitions", || {
        let group_id = deployment.0.format_topic("sink.hook");
        let groups = client.fetch_group_list(Some(&group_id), TEST_TIMEOUT).unwrap();
        groups.groups().iter().any(|group| {
            // The topic name is followed by the number of its assigned partitions.
            let has_three_partitions =
                |bytes: &[u8]| bytes.windows(14).any(|window| window == b"deployment\0\0\0\x03");
            let members = group.members().iter();
            members.filter(|member| member.assignment().is_some_and(has_three_partitions)).count()
                == 2
        })
    });
    let published = Vec::from_iter((0..20).map(|index| build_zone_entry(index, "p", "owl")));
    deployment.publish_events(&published);
    wait_until("the events", || receiver.get_unique_events().len() == published.len());
    for service in services {
        service.stop();
    }
    assert_eq!(receiver.get_accepted_requests().len(), published.len());
}
