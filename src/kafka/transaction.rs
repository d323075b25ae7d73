//! Writes records and consumer offsets atomically, in one Kafka transaction, within a deadline.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::util::Timeout;

use super::Cluster;
use super::client::{KafkaConsumer, KafkaProducer, REQUEST_TIMEOUT};
use super::deadline::{BoundedDrop, call_with_deadline};

const INIT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ATTEMPTS: u32 = 4;
/// The delay after the Nth aborted attempt is N times this.
const BACKOFF_STEP: Duration = Duration::from_millis(100);
/// librdkafka keeps a copy of each record until it is delivered. To bound that memory, records are
/// produced in chunks of this size, with at most two chunks in flight.
const RECORDS_PER_CHUNK: usize = 8192;
const DELIVERY_POLL_INTERVAL: Duration = Duration::from_micros(500);

/// After any error it must be dropped, because its transaction may still be in progress.
pub struct TransactionalProducer {
    /// Shared with a call that has exceeded its deadline.
    producer: Arc<BoundedDrop<KafkaProducer>>,
    /// Covers all attempts of one commit.
    commit_timeout: Duration,
}

/// One attempt to commit.
pub struct Transaction<'a> {
    producer: &'a Arc<BoundedDrop<KafkaProducer>>,
    deadline: Instant,
    record_count: usize,
}

impl TransactionalProducer {
    /// Fences any earlier producer with `transactional_id`, and ends its open transaction.
    pub fn new(cluster: &Cluster, transactional_id: &str) -> Result<Self> {
        let producer = cluster.clients.create_producer(Some(transactional_id))?;
        let producer = Arc::new(BoundedDrop::new(producer));
        Transaction::new(&producer, Instant::now() + INIT_TIMEOUT + REQUEST_TIMEOUT)
            .call_producer("init_transactions", |producer| producer.init_transactions(INIT_TIMEOUT))
            .with_context(|| format!("cannot initialize transactions for {transactional_id}"))?;
        Ok(Self {
            producer,
            commit_timeout: cluster.config.session_timeout() + 2 * REQUEST_TIMEOUT,
        })
    }

    /// Commits the records that `produce` sends, and `offsets` on behalf of the group member
    /// `consumer`. The broker verifies that membership only if `offsets` is not empty.
    ///
    /// A rebalance among other members can abort an attempt, which calls `on_abort` and retries.
    /// That is correct only if the assignment of `consumer` cannot change until this returns.
    pub fn commit_transaction(
        &self,
        consumer: &KafkaConsumer,
        offsets: &TopicPartitionList,
        produce: impl Fn(&mut Transaction<'_>) -> Result<()>,
        on_abort: impl Fn(),
    ) -> Result<()> {
        let deadline = Instant::now() + self.commit_timeout;
        let mut attempt_count = 0;
        loop {
            let group = consumer.group_metadata().context("the consumer has no group metadata")?;
            // An evicted member may have empty metadata, which the broker accepts without fencing.
            ensure!(!consumer.assignment_lost(), "the consumer has lost its partitions");
            attempt_count += 1;
            let mut transaction = Transaction::new(&self.producer, deadline);
            let Err(error) = transaction.commit(&produce, offsets.clone(), group) else {
                return Ok(());
            };
            match error.downcast_ref() {
                Some(KafkaError::Transaction(cause))
                    if cause.txn_requires_abort() && attempt_count < MAX_ATTEMPTS =>
                {
                    tracing::warn!("transaction attempt {attempt_count} failed, retrying: {cause}");
                    transaction.abort().context("cannot abort a transaction")?;
                    on_abort();
                    thread::sleep(BACKOFF_STEP * attempt_count);
                }
                Some(KafkaError::Transaction(cause))
                    if cause.code() == RDKafkaErrorCode::Fenced =>
                {
                    return Err(error.context(
                        "the producer was fenced: a transaction timed out, another instance took \
                         over, or two instances have the same kafka.instance",
                    ));
                }
                _ => return Err(error.context("cannot commit a transaction")),
            }
        }
    }
}

impl<'a> Transaction<'a> {
    fn new(producer: &'a Arc<BoundedDrop<KafkaProducer>>, deadline: Instant) -> Self {
        Self { producer, deadline, record_count: 0 }
    }

    pub fn send_record(&mut self, record: BaseRecord<'_, str, [u8]>) -> Result<()> {
        self.record_count += 1;
        if self.record_count.is_multiple_of(RECORDS_PER_CHUNK) {
            self.await_deliveries(RECORDS_PER_CHUNK)?;
        }
        Ok(self.producer.send(record).map_err(|(error, _)| error)?)
    }

    fn commit(
        &mut self,
        produce: impl Fn(&mut Transaction<'_>) -> Result<()>,
        offsets: TopicPartitionList,
        group: ConsumerGroupMetadata,
    ) -> Result<()> {
        self.call_producer("begin_transaction", KafkaProducer::begin_transaction)?;
        let produce_result = produce(self);
        // If the transaction has failed meanwhile, producing reports only an invalid state. The
        // next call reports the cause, so its error takes precedence.
        self.call_producer("send_offsets_to_transaction", move |producer| {
            producer.send_offsets_to_transaction(&offsets, &group, REQUEST_TIMEOUT)
        })?;
        produce_result?;
        self.await_deliveries(0)?;
        // This fails if any record was not delivered. librdkafka takes `Timeout::Never` as the
        // time that remains until the transaction times out.
        self.call_producer("commit_transaction", |producer| {
            producer.commit_transaction(Timeout::Never)
        })
    }

    fn abort(&self) -> Result<()> {
        self.await_deliveries(0)?;
        self.call_producer("abort_transaction", |producer| {
            producer.abort_transaction(Timeout::Never)
        })
    }

    fn call_producer(
        &self,
        name: &str,
        call: impl FnOnce(&KafkaProducer) -> KafkaResult<()> + Send + 'static,
    ) -> Result<()> {
        let producer = Arc::clone(self.producer);
        let result = call_with_deadline(self.deadline, move || call(&producer));
        Ok(result.with_context(|| format!("deadline exceeded in {name}"))??)
    }

    /// Blocks until at most `max_in_flight` records are undelivered. rust-rdkafka's `flush` would
    /// wait in 100 ms steps.
    fn await_deliveries(&self, max_in_flight: usize) -> Result<()> {
        while let in_flight_count = self.producer.in_flight_count()
            && in_flight_count as usize > max_in_flight
        {
            ensure!(
                Instant::now() < self.deadline,
                "deadline exceeded with {in_flight_count} records undelivered"
            );
            self.producer.poll(Duration::ZERO);
            if self.producer.in_flight_count() == in_flight_count {
                thread::sleep(DELIVERY_POLL_INTERVAL);
            }
        }
        Ok(())
    }
}
