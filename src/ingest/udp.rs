//! The UDP listener of the Aruba feed.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::UdpSocket;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

use super::IngestError;
use super::feed::{Feed, FeedFactory, PendingBatch};
use super::secrets::load_secret;
use super::vendors::aruba::{self, ArubaParser, ParsedDatagram};
use crate::role::RoleContext;
use crate::runtime::{Runtime, get_wall_time};

/// An AP does not retransmit, so batches are queued while the writer is slow, up to this size.
const MAX_QUEUED_BYTES: usize = 64 << 20;
const MAX_BATCHES_PER_WRITE: usize = 4096;
const MAX_DATAGRAM_BYTES: usize = 1 << 16;
const SHUTDOWN_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A batch, and its share of [`MAX_QUEUED_BYTES`].
type QueuedBatch = (PendingBatch, OwnedSemaphorePermit);

struct ArubaListener {
    socket: UdpSocket,
    parser: ArubaParser,
    feed: Arc<Feed>,
    queue: mpsc::UnboundedSender<QueuedBatch>,
    /// One permit for each byte that the queue can still hold.
    queue_capacity: Arc<Semaphore>,
}

/// Does nothing unless the config has `[feeds.aruba]`.
pub fn start_aruba_listener(context: &mut RoleContext, feeds: &FeedFactory) -> Result<()> {
    let Some(feed_config) = &context.config.feeds.aruba else { return Ok(()) };
    let secret = load_secret(&context.config, aruba::NAME, feed_config.secret_file.as_deref())?;
    let address = feed_config.listen;
    let socket = Handle::current().block_on(UdpSocket::bind(address)).with_context(|| {
        format!("cannot listen on UDP {address}; choose another feeds.aruba.listen")
    })?;
    tracing::info!("listening for Aruba RTLS on udp://{}", socket.local_addr()?);

    let feed = Arc::new(feeds.create_feed(aruba::NAME).with_deduplication(Duration::MAX));
    let (queue_sender, queue_receiver) = mpsc::unbounded_channel();
    let listener = ArubaListener {
        socket,
        parser: ArubaParser::new(&secret, feed_config.period_seconds * 1000),
        feed: Arc::clone(&feed),
        queue: queue_sender,
        queue_capacity: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)),
    };
    let listener_task = tokio::spawn(listener.receive_datagrams(Arc::clone(&context.runtime)));
    context.spawn(move |_| {
        Handle::current().block_on(async {
            write_queued_batches(&feed, queue_receiver).await;
            listener_task.await?
        })
    });
    Ok(())
}

impl ArubaListener {
    /// Runs until shutdown or a socket error, and then closes the queue.
    async fn receive_datagrams(self, runtime: Arc<Runtime>) -> Result<()> {
        let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
        while !runtime.is_stopping() {
            let receive = self.socket.recv_from(&mut buffer);
            let Ok(result) = timeout(SHUTDOWN_POLL_INTERVAL, receive).await else { continue };
            let (byte_count, peer) = result.context("cannot receive from the Aruba UDP socket")?;
            if let Err(error) = self.handle_datagram(&buffer[..byte_count], peer).await {
                self.feed.report_error(&error, 1, Some(peer.ip()));
            }
        }
        Ok(())
    }

    async fn handle_datagram(&self, datagram: &[u8], peer: SocketAddr) -> Result<(), IngestError> {
        let ParsedDatagram { batch, acknowledgement } =
            self.parser.parse_datagram(datagram, get_wall_time().0)?;
        if let Some(acknowledgement) = acknowledgement {
            // The AP repeats its notification if the acknowledgement is lost.
            self.socket.send_to(&acknowledgement, peer).await.ok();
        }
        let Some(batch) = self.feed.admit_batch(datagram, batch)? else { return Ok(()) };
        let permit = Arc::clone(&self.queue_capacity)
            .try_acquire_many_owned(batch.byte_count() as u32)
            .map_err(|_| IngestError::overloaded())?;
        self.queue.send((batch, permit)).map_err(|_| IngestError::stopping())
    }
}

/// Runs until `queue` is closed and empty.
async fn write_queued_batches(feed: &Feed, mut queue: mpsc::UnboundedReceiver<QueuedBatch>) {
    let mut received = Vec::new();
    while queue.recv_many(&mut received, MAX_BATCHES_PER_WRITE).await > 0 {
        let (batches, permits): (Vec<_>, Vec<_>) = received.drain(..).unzip();
        if let Err(error) = feed.write_batches(batches).await {
            feed.report_error(&error, permits.len(), None);
        }
    }
}
