//! Exactly-once output from three instances, while instances and the broker crash or stall, and
//! disks fill up.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use rand::RngExt;
use rand::seq::SliceRandom;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rssentry::sim;

use crate::support::*;

const PARTITION_COUNT: i32 = 6;
const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(10);
const SHORT_SESSION_TIMEOUT: Duration = Duration::from_secs(4);
/// Long enough for every client to become idle.
const IDLE_DURATION: Duration = Duration::from_secs(8);
/// One record in this many is truncated, and must be rejected exactly once.
const MALFORMED_RECORD_INTERVAL: usize = 5000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// Kills every instance at a moment when a transaction is known to be open.
    KillDuringTransaction,
    Kill,
    Freeze,
    AddInstance,
    RemoveInstance,
    CrashBroker,
    /// Between two batches, once all records are committed.
    CrashBrokerWhileIdle,
    /// Lasts until the end of the batch.
    FillDisk,
}

struct Scenario {
    broker: Broker,
    session_timeout: Duration,
    record_count: usize,
    kill_count: usize,
}

#[test]
fn short() {
    let broker = Broker::start(19_130, &[], "");
    run_chaos_scenario(&Scenario {
        broker,
        session_timeout: SHORT_SESSION_TIMEOUT,
        record_count: 60_000,
        kill_count: 3,
    });
}

#[test]
#[ignore = "takes minutes; run `make chaos`"]
fn full() {
    let broker = Broker::start(19_140, &[], "");
    run_chaos_scenario(&Scenario {
        broker,
        session_timeout: SHORT_SESSION_TIMEOUT,
        record_count: 1_000_000,
        kill_count: 20,
    });
}

#[test]
#[ignore = "takes minutes; run `make chaos`"]
fn full_with_stock_timings() {
    run_chaos_scenario(&Scenario {
        broker: Broker::start_with_stock_timings(19_142),
        session_timeout: DEFAULT_SESSION_TIMEOUT,
        record_count: 200_000,
        kill_count: 4,
    });
}

/// librdkafka's default recovery strategy leaves an idle producer with a stale coordinator, and its
/// next transaction blocks forever. The outage must be shorter than the session timeout, or the
/// worker would restart with a new producer.
#[test]
fn positions_resume_after_a_broker_restart_under_an_idle_service() {
    restart_broker_under_idle_service(19_150, "");
}

/// With librdkafka's default strategy, only the commit's own deadline ends that wait.
#[test]
fn commit_that_blocks_in_librdkafka_is_abandoned() {
    let settings = "options = { 'metadata.recovery.strategy' = 'rebootstrap' }";
    restart_broker_under_idle_service(19_148, settings);
}

/// Asserts that a position is published before and after the restart.
fn restart_broker_under_idle_service(port: u16, kafka_settings: &str) {
    let broker = Broker::start(port, &[], "");
    let deployment = Deployment {
        kafka_settings: kafka_settings.into(),
        ..Deployment::with_brokers(broker.address(), 3)
    };
    let mut command = deployment.create_command("run", "a");
    let service = Service::spawn(command.env("RSSENTRY_KAFKA__SESSION_TIMEOUT_MS", "45000"))
        .wait_until_ready();
    let rng = &mut sim::create_rng(1, "broker restart");
    let mut send_tuple = |phone| {
        let scan = simulate_scan_at(phone, 0, 0, rng);
        deployment.send_readings(&[InputLine::from_record(&sim::build_tuple_record(
            &scan,
            &EXHIBITION.aps,
        ))]);
        wait_until(&format!("the position of {phone}"), || {
            deployment
                .read_committed_json("positions")
                .iter()
                .any(|position| position["phone"] == phone)
        });
    };

    send_tuple("before");
    thread::sleep(IDLE_DURATION);
    broker.crash_and_restart();
    send_tuple("after");

    assert_eq!(deployment.read_committed_json("positions").len(), 2);
    service.stop();
}

fn run_chaos_scenario(scenario: &Scenario) {
    let &Scenario { ref broker, session_timeout, record_count, kill_count } = scenario;
    let seed = env::var("CHAOS_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("CHAOS_SEED={seed}");
    let rng = &mut sim::create_rng(seed, "chaos");
    let mut faults = vec![Fault::Kill; kill_count];
    faults.extend([Fault::Freeze, Fault::AddInstance, Fault::RemoveInstance, Fault::FillDisk]);
    faults.extend([Fault::CrashBroker, Fault::CrashBrokerWhileIdle]);
    faults.shuffle(rng);
    // First, while the group is stable and so is processing records.
    faults.insert(0, Fault::KillDuringTransaction);

    // At this interval a worker is inside a transaction most of the time.
    let deployment = Deployment {
        kafka_settings: "commit_interval_ms = 5".into(),
        ..Deployment::with_brokers(broker.address(), PARTITION_COUNT)
    };
    let start_instance = |name: &'static str| {
        let mut command = deployment.create_command("run", name);
        command.env("RSSENTRY_KAFKA__SESSION_TIMEOUT_MS", session_timeout.as_millis().to_string());
        (name, Service::spawn_for_disk_faults(&command).wait_until_ready())
    };
    let mut instances = Vec::from(["a", "b", "c"].map(start_instance));
    let lines = generate_workload(record_count);
    let probe = TransactionProbe::new(&deployment);

    // Each fault is injected while its own batch of the records is being sent.
    for (&fault, batch) in faults.iter().zip(split_into_batches(&lines, faults.len())) {
        if fault == Fault::CrashBrokerWhileIdle {
            wait_until("zero consumer lag", || deployment.fetch_lag() == 0);
            thread::sleep(IDLE_DURATION);
            broker.crash_and_restart();
        }
        let sent_count = AtomicUsize::new(0);
        let inject_after_count = rng.random_range(batch.len() / 4..batch.len() / 2);
        let target_index = rng.random_range(0..instances.len());
        let duration =
            Duration::from_secs(if fault == Fault::KillDuringTransaction { 12 } else { 2 });
        thread::scope(|scope| {
            scope.spawn(|| {
                let paced_lines = pace_lines(batch, duration, &sent_count);
                deployment.send_to_topic("readings", Partitioning::Murmur2, paced_lines);
            });
            wait_until("the time of the fault", || {
                sent_count.load(Ordering::Relaxed) >= inject_after_count
            });
            println!("{fault:?}");
            match fault {
                Fault::KillDuringTransaction => {
                    wait_until("an open transaction", || probe.freeze_in_transaction(&instances));
                    let names: Vec<_> = instances.drain(..).map(|(name, _)| name).collect();
                    instances.extend(names.into_iter().map(start_instance));
                }
                Fault::Kill => {
                    let (name, service) = instances.remove(target_index);
                    drop(service);
                    instances.push(start_instance(name));
                }
                Fault::Freeze => {
                    instances[target_index].1.send_signal("STOP");
                    thread::sleep(2 * session_timeout);
                    instances[target_index].1.send_signal("CONT");
                }
                Fault::AddInstance => instances.push(start_instance("d")),
                Fault::RemoveInstance => drop(instances.remove(target_index).1.stop()),
                Fault::CrashBroker => broker.crash_and_restart(),
                Fault::CrashBrokerWhileIdle => {}
                Fault::FillDisk => instances[target_index].1.set_disk_full(true),
            }
        });
        // A later kill must not hide a stall.
        if matches!(fault, Fault::CrashBrokerWhileIdle | Fault::FillDisk) {
            wait_until("zero consumer lag", || deployment.fetch_lag() == 0);
        }
        if fault == Fault::FillDisk {
            let (_, service) = &instances[target_index];
            wait_until("a failed write", || service.get("/healthz").1.contains("history.sqlite"));
            service.set_disk_full(false);
        }
    }

    assert_history_has_every_visit(&deployment, &instances, &lines);
    let services = instances.into_iter().map(|(_, service)| service);
    let events = deployment.assert_output_matches_replay(services, &lines);
    let malformed_count = lines.iter().filter(|line| !line.json.ends_with('}')).count();
    assert_eq!(deployment.read_committed_json("rejected").len(), malformed_count);
    let count_aborted = |topic| {
        deployment.read_topic(topic, "read_uncommitted").len()
            - deployment.read_topic(topic, "read_committed").len()
    };
    let aborted_count: usize =
        ["readings", "positions", "alerts", "state"].map(count_aborted).iter().sum();
    assert!(aborted_count > 0, "no fault interrupted a transaction");
    println!(
        "{record_count} records gave {} events and {malformed_count} rejections: none lost, none \
         repeated. {aborted_count} records are in aborted transactions.",
        events.len()
    );
}

/// Asserts that each instance's history ends up with the visits of `replay`, each once.
fn assert_history_has_every_visit(
    deployment: &Deployment,
    instances: &[(&str, Service)],
    lines: &[InputLine],
) {
    let events = deployment.compute_expected_events(&deployment.model, lines);
    let expected_count = events.iter().filter(|event| event["change"] == "enter").count() as i64;
    for (name, service) in instances {
        let path = service.get_data_file(&format!("{}-{name}/history.sqlite", deployment.prefix));
        let history = rusqlite::Connection::open(path).unwrap();
        wait_until(&format!("{expected_count} visits in the history of {name}"), || {
            history.query_one("SELECT count(*) FROM visit", (), |row| row.get(0))
                == Ok(expected_count)
        });
    }
}

/// Detects an open transaction on the readings topic, which workers forward records to, from the
/// gap between a partition's last stable offset and its high watermark.
struct TransactionProbe {
    topic: String,
    committed_consumer: BaseConsumer,
    uncommitted_consumer: BaseConsumer,
}

impl TransactionProbe {
    fn new(deployment: &Deployment) -> Self {
        let create_consumer = |isolation_level| {
            let consumer = deployment.create_consumer("readings", isolation_level);
            consumer.unassign().unwrap();
            consumer
        };
        Self {
            topic: deployment.format_topic("readings"),
            committed_consumer: create_consumer("read_committed"),
            uncommitted_consumer: create_consumer("read_uncommitted"),
        }
    }

    /// Returns true and leaves all instances frozen if one has an open transaction. Otherwise it
    /// resumes them.
    fn freeze_in_transaction(&self, instances: &[(&str, Service)]) -> bool {
        instances.iter().for_each(|(_, service)| service.send_signal("STOP"));
        let is_open = (0..PARTITION_COUNT).any(|partition| self.has_open_transaction(partition));
        if !is_open {
            instances.iter().for_each(|(_, service)| service.send_signal("CONT"));
        }
        is_open
    }

    fn has_open_transaction(&self, partition: i32) -> bool {
        let fetch_end_offset = |consumer: &BaseConsumer| {
            consumer.fetch_watermarks(&self.topic, partition, TEST_TIMEOUT).unwrap().1
        };
        let high_watermark = fetch_end_offset(&self.uncommitted_consumer);
        let is_blocked = || fetch_end_offset(&self.committed_consumer) < high_watermark;
        // The delay lets the broker complete a commit that it had already received.
        is_blocked() && {
            thread::sleep(Duration::from_millis(500));
            is_blocked()
        }
    }
}

/// Half of the phones have MAC addresses as IDs, so their records are forwarded.
fn generate_workload(record_count: usize) -> Vec<InputLine> {
    let format_phone_id =
        |index| if index % 4 < 2 { format!("p{index}") } else { format!("02a5{index:08x}") };
    let phone_count = record_count / 400;
    let mut lines =
        Workload { phone_count, duration_s: 240, format_phone_id }.generate_unflushed_lines();
    assert!(lines.len() >= record_count);
    let mut flush_lines = build_flush_lines(&lines);
    lines.truncate(record_count - flush_lines.len());
    lines.iter_mut().step_by(MALFORMED_RECORD_INTERVAL).for_each(|line| line.json.truncate(20));
    lines.append(&mut flush_lines);
    lines
}

/// Splits `lines` into batches of about equal size. One scan's readings stay in one batch, since
/// the pause between two batches would close its tuple.
fn split_into_batches(lines: &[InputLine], batch_count: usize) -> Vec<Vec<&InputLine>> {
    let mut batches = vec![Vec::new(); batch_count];
    let mut open_scans = foldhash::HashMap::default();
    for (index, line) in lines.iter().enumerate() {
        let new_scan = (line.ts, index * batch_count / lines.len());
        let (start_ms, batch_index) = open_scans.entry(&line.phone).or_insert(new_scan);
        if line.ts - *start_ms >= 1000 {
            (*start_ms, *batch_index) = new_scan;
        }
        batches[*batch_index].push(line);
    }
    batches
}

/// Yields `lines` evenly over `duration`, and counts them in `sent_count`.
fn pace_lines<'a>(
    lines: Vec<&'a InputLine>,
    duration: Duration,
    sent_count: &AtomicUsize,
) -> impl Iterator<Item = &'a InputLine> {
    let (start, interval) = (Instant::now(), duration / lines.len() as u32);
    lines.into_iter().inspect(move |_| {
        let send_time = interval * sent_count.fetch_add(1, Ordering::Relaxed) as u32;
        thread::sleep(send_time.saturating_sub(start.elapsed()));
    })
}
