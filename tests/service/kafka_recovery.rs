//! Recovery on Kafka from expired offsets, stalled consumers, poll errors and fencing.

use std::ops::Range;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, Producer};
use rssentry::sim::START_MS;

use crate::sinks::harness::*;
use crate::support::*;

fn fetch_consumer_metric(service: &Service, name: &str, consumer: &str) -> usize {
    let key = format!("consumer_{name}{{consumer=\"{consumer}\"}}");
    service.fetch_metrics().get(&key).map_or(0, |&value| value as usize)
}

fn build_heartbeats(indices: Range<i64>) -> Vec<InputLine> {
    let format_json = |index| format!(r#"{{"ap":"AP01","ts":{}}}"#, START_MS + index);
    indices.map(|index| InputLine::from_json("AP01", format_json(index))).collect()
}

fn publish_zone_entries(deployment: &DeliverDeployment, indices: Range<usize>) {
    let events = Vec::from_iter(indices.map(|index| build_zone_entry(index, "p", "owl")));
    deployment.publish_events(&events);
}

/// Runs an instance until it has committed all input, and returns the number of records it read.
fn process_backlog(deployment: &Deployment) -> usize {
    let service = deployment.start_instance("a");
    wait_until("zero consumer lag", || deployment.fetch_lag() == 0);
    let read_count = wait_for("the metrics of the commit", || {
        Some(service.fetch_metric("records_read_total")).filter(|&count| count > 0)
    });
    service.stop();
    read_count
}

#[test]
fn workers_resume_from_their_last_commit_after_the_offsets_expire() {
    let deployment =
        Deployment { kafka_settings: "[engine]\ngrace_ms = 60000".into(), ..Deployment::new() };
    let mut lines = Workload::default().generate_lines();
    lines.insert(0, InputLine::from_json("p0", "invalid"));
    let (before, after) = lines.split_at(lines.len() / 2);
    deployment.send_readings(before);
    process_backlog(&deployment);
    deployment.delete_group("");

    deployment.send_readings(after);
    let service = deployment.start_instance("b");
    wait_until("the new records", || service.fetch_metric("records_read_total") >= after.len());
    assert_eq!(service.fetch_metric("records_read_total"), after.len());
    deployment.assert_output_matches_replay([service], &lines);
    assert_eq!(deployment.read_committed_json("rejected").len(), 1);
}

#[test]
fn recreated_input_topic_is_read_from_its_beginning() {
    let deployment = Deployment::new();
    deployment.send_readings(&build_heartbeats(0..10));
    assert_eq!(process_backlog(&deployment), 10);
    deployment.delete_group("");
    deployment.delete_topic("readings");
    deployment.create_topic("readings", 3);
    deployment.send_readings(&build_heartbeats(10..40));
    assert_eq!(process_backlog(&deployment), 30);
}

#[test]
fn sink_resumes_from_its_last_commit_after_the_offsets_expire() {
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let deployment = DeliverDeployment::new(&receiver.format_config("hook"));
    for indices in [0..300, 300..310] {
        let service = deployment.start_instance("a");
        publish_zone_entries(&deployment, indices.clone());
        wait_until("the events", || receiver.get_unique_events().len() == indices.end);
        service.stop();
        deployment.0.delete_group(".sink.hook");
    }
    assert_eq!(receiver.get_accepted_requests().len(), 310);
}

#[test]
fn events_that_expire_before_a_sink_reads_them_are_counted_and_logged() {
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let deployment = DeliverDeployment::new(&receiver.format_config("hook"));
    deployment.start_instance("a").stop();
    publish_zone_entries(&deployment, 0..300);
    deployment.0.delete_records("zones");
    publish_zone_entries(&deployment, 300..310);

    let service = deployment.start_instance("a");
    wait_until("the count", || {
        fetch_consumer_metric(&service, "expired_offsets_total", "sink.hook") == 300
    });
    wait_until("the later events", || receiver.get_unique_events().len() == 10);
    assert_contains(&service.stop(), "the sink.hook consumer has missed up to 300 records");
}

#[test]
fn fenced_sink_cannot_write_its_state_until_it_initializes_again() {
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let deployment = DeliverDeployment::new(&receiver.format_config("hook"));
    let service = deployment.start_instance("a");
    wait_until("the lease", || service.read_log().contains("serves the sink"));
    // The next lease holder does the same before it reads the checkpoint.
    let mut config = deployment.0.build_client_config();
    config.set("transactional.id", deployment.0.format_topic("sink.hook"));
    config.create::<BaseProducer>().unwrap().init_transactions(TEST_TIMEOUT).unwrap();

    deployment.publish_events(&[build_mac_spoofing_alert(0, "p", "open")]);
    wait_until("the alert", || !receiver.get_accepted_requests().is_empty());
    assert_contains(&service.stop(), "cannot write the sink's checkpoint: the producer was fenced");
    assert_eq!(receiver.get_accepted_requests().len(), 1);
}

/// With these options, a consumer stops fetching for 5 minutes once a record is in its queue.
#[test]
fn stalled_consumers_report_their_lag_and_are_restarted() {
    let options = "options = { 'queued.min.messages' = '1', 'fetch.queue.backoff.ms' = '300000' }";
    let deployment = Deployment { kafka_settings: options.into(), ..Deployment::new() };
    let zone_lines = |indices: Range<usize>| {
        let format_json = |index| build_zone_entry(index, "p", "owl").to_string();
        Vec::from_iter(indices.map(|index| InputLine::from_json("p", format_json(index))))
    };
    deployment.create_topic("zones", 3);
    let service = deployment.start_instance("a");
    // A consumer may stall before its first fetch or after it, so records keep arriving.
    let mut sent_count = 0;
    for metric in ["lag_offsets", "errors_total"] {
        wait_until(&format!("{metric} of both consumers"), || {
            deployment.send_readings(&build_heartbeats(sent_count as i64..sent_count as i64 + 5));
            deployment.send_to_topic(
                "zones",
                Partitioning::Murmur2,
                &zone_lines(sent_count..sent_count + 5),
            );
            sent_count += 5;
            ["locate", "history"]
                .iter()
                .all(|consumer| fetch_consumer_metric(&service, metric, consumer) > 0)
        });
    }
    for expected in [
        "cannot read the input topics: stalled for 24s",
        "restarting the history consumer: stalled for 24s",
    ] {
        wait_until(expected, || service.read_log().contains(expected));
    }
}

#[test]
fn poll_errors_of_history_and_the_shared_store_are_logged_and_counted() {
    // Otherwise the test's own clients would create the deleted topics again.
    let broker = Broker::start(19_112, &["auto.create.topics.enable=false".into()], "");
    let deployment = Deployment {
        kafka_settings: "options = { 'topic.metadata.propagation.max.ms' = '100' }".into(),
        ..Deployment::with_brokers(broker.address(), 3)
    };
    let service = deployment.start_instance("a");
    for (topic, consumer) in [("zones", "history"), ("board", "shared_store")] {
        deployment.delete_topic(topic);
        let expected = format!("restarting the {consumer} consumer");
        wait_until(&expected, || service.read_log().contains(&expected));
        assert!(fetch_consumer_metric(&service, "errors_total", consumer) > 0);
    }
}

#[test]
fn readiness_fails_from_the_loss_of_all_partitions_until_the_next_assignment() {
    let deployment = Deployment::new();
    let service = deployment.start_instance("a");
    service.send_signal("STOP");
    // This member is never polled, so it blocks the rebalance after its first assignment.
    let mut config = deployment.build_client_config();
    config.set("group.id", &deployment.prefix).set("client.id", "blocker");
    let blocker: BaseConsumer =
        config.set("partition.assignment.strategy", "cooperative-sticky").create().unwrap();
    blocker.subscribe(&[&deployment.format_topic("readings")]).unwrap();
    let client: BaseConsumer = deployment.build_client_config().create().unwrap();
    wait_until("the service to be evicted", || {
        let groups = client.fetch_group_list(Some(&deployment.prefix), TEST_TIMEOUT).unwrap();
        let group = &groups.groups()[0];
        group.state() == "Stable"
            && matches!(group.members(), [member] if member.client_id() == "blocker")
    });
    service.send_signal("CONT");
    wait_until("readiness to fail", || service.get("/readyz").1.contains("the consumer group"));
    drop(blocker);
    service.wait_until_ready().stop();
}
