//! Kafka throughput on load.py's stream: rssentry, baseline.py, and a plain transactional copy as
//! the upper bound.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message};
use rssentry::wire::Record;

use crate::support::*;

/// Uses the model and the stream that benches/speed.sh writes.
pub fn measure_throughput() {
    let output = run_expecting_success(&mut Command::new("scripts/ujiindoorloc.sh"));
    let data_directory = fs::canonicalize(output.trim()).unwrap();
    let stream =
        fs::read_to_string(data_directory.join("load.jsonl")).expect("run benches/speed.sh first");
    let lines: Vec<_> = stream
        .lines()
        .map(|json| InputLine::from_record(&Record::parse(json.as_bytes()).unwrap()))
        .collect();
    let create_filled_deployment = || {
        let deployment =
            Deployment { model: data_directory.join("model"), ..Deployment::with_partitions(6) };
        deployment.create_topic("copies", 6);
        deployment.send_readings(&lines);
        deployment
    };

    let deployment = create_filled_deployment();
    let mut command = Command::new("scripts/python.sh");
    command
        .arg("benches/tools/baseline.py")
        .arg(data_directory.join("trainingData.csv"))
        .arg("--kafka");
    command.args([
        deployment.brokers.clone(),
        deployment.format_topic("readings"),
        deployment.format_topic("copies"),
    ]);
    command
        .arg(lines.len().to_string())
        .env_remove("OPENBLAS_CORETYPE")
        .env_remove("OPENBLAS_L2_SIZE");
    let log = String::from_utf8(command.output().unwrap().stderr).unwrap();
    let baseline_rate: f64 = log.lines().last().unwrap().parse().expect(&log);
    println!("baseline.py on Kafka, at least once: {baseline_rate:.0} tuples/s");

    let print_rate = |name: &str, rate: f64| {
        println!("{name}: {rate:.0} tuples/s, {:.1}x baseline.py", rate / baseline_rate)
    };
    print_rate("plain transactional copy", measure_copy_rate(&deployment, lines.len()));
    for flags in [
        &[][..],
        &["--workers", "2"],
        &["--role", "locate"],
        &["--role", "locate", "--workers", "2"],
    ] {
        print_rate(
            &format!("run {}", flags.join(" ")),
            measure_backlog_rate(&create_filled_deployment(), flags, lines.len()),
        );
    }
}

/// Returns the records per second at which `run` drains its backlog, timed from when it is ready.
fn measure_backlog_rate(deployment: &Deployment, flags: &[&str], record_count: usize) -> f64 {
    let service =
        Service::spawn(deployment.create_command("run", "a").args(flags)).wait_until_ready();
    let start_time = Instant::now();
    let initial_count = service.fetch_metric("records_read_total");
    wait_until("every record", || service.fetch_metric("records_read_total") == record_count);
    (record_count - initial_count) as f64 / start_time.elapsed().as_secs_f64()
}

/// Returns the records per second of a consume-produce loop that does no processing.
fn measure_copy_rate(deployment: &Deployment, record_count: usize) -> f64 {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &deployment.brokers);
    let producer: BaseProducer = (config.clone().set("transactional.id", &deployment.prefix))
        .set("queue.buffering.max.messages", "0")
        .create()
        .unwrap();
    let consumer: BaseConsumer = (config.set("group.id", deployment.format_topic("copier")))
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest")
        .set("fetch.queue.backoff.ms", "10")
        .create()
        .unwrap();
    producer.init_transactions(TEST_TIMEOUT).unwrap();
    consumer.subscribe(&[&deployment.format_topic("readings")]).unwrap();
    let topic = deployment.format_topic("copies");
    let mut messages = consumer.iter().map(Result::unwrap).take(record_count).peekable();
    // The timing excludes joining the consumer group.
    messages.peek();
    let start_time = Instant::now();
    while messages.peek().is_some() {
        producer.begin_transaction().unwrap();
        for message in messages.by_ref().take(100_000) {
            let record = BaseRecord::to(&topic).key(message.key().unwrap());
            producer.send(record.payload(message.payload().unwrap())).unwrap();
        }
        let offsets = consumer.position().unwrap();
        let group_metadata = consumer.group_metadata().unwrap();
        producer.send_offsets_to_transaction(&offsets, &group_metadata, TEST_TIMEOUT).unwrap();
        // The flush inside `commit_transaction` would poll only every 100 ms.
        while producer.in_flight_count() > 0 {
            producer.poll(Duration::from_millis(1));
        }
        producer.commit_transaction(TEST_TIMEOUT).unwrap();
    }
    record_count as f64 / start_time.elapsed().as_secs_f64()
}
