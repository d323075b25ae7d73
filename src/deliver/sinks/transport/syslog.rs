//! The syslog sink: RFC 5424 messages over UDP, TCP or TLS.
//!
//! Syslog has no acknowledgements, and a write to a dead connection succeeds. So each batch uses
//! its own connection and closes it: the receiver's kernel responds with a reset unless the
//! receiver has read every byte.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, Stream};

use super::{IO_TIMEOUT, SendOutcome, Transport, get_host_and_port};
use crate::config::sinks::{Format, SinkConfig};
use crate::deliver::sinks::format::fields::{format_event_type, format_rfc3339};
use crate::deliver::sinks::format::render_message;
use crate::deliver::sinks::message::Message;
use crate::http::client;
use crate::wire::Severity;

const DEFAULT_PORT: u16 = 514;
const DEFAULT_TLS_PORT: u16 = 6514;
/// The facility that firewalls commonly use.
const FACILITY_LOCAL4: u8 = 20;
/// How long to wait for an ICMP "port unreachable" after the last datagram.
const ICMP_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_DATAGRAM_BYTES: usize = 65_000;
const MAX_DRAINED_BYTES: u64 = 64 << 10;
const CLOSE_POLL_INTERVAL: Duration = Duration::from_millis(2);
const UNCONFIRMED_ERROR: &str = "the receiver did not read all data and close the connection";

pub struct SyslogTransport {
    host: String,
    port: u16,
    protocol: Protocol,
    format: Format,
    local_hostname: String,
}

enum Protocol {
    Udp,
    Tcp,
    Tls { config: Arc<ClientConfig>, server_name: ServerName<'static> },
}

impl SyslogTransport {
    pub fn new(sink: &SinkConfig) -> Result<Self> {
        let uri = sink.parse_url()?;
        let is_tls = uri.scheme_str() == Some("tls");
        let (host, port) =
            get_host_and_port(&uri, if is_tls { DEFAULT_TLS_PORT } else { DEFAULT_PORT });
        let protocol = match uri.scheme_str() {
            Some("udp") => Protocol::Udp,
            Some("tcp") => Protocol::Tcp,
            _ => Protocol::Tls {
                config: client::build_tls_config(sink.ca_file.as_deref())?,
                server_name: host.clone().try_into()?,
            },
        };
        let local_hostname = (hostname::get()?.to_string_lossy())
            .replace(|character: char| !character.is_ascii_graphic(), "-");
        Ok(Self { host, port, protocol, format: sink.format(), local_hostname })
    }

    fn format_line(&self, message: &Message) -> String {
        let priority = FACILITY_LOCAL4 * 8 + get_syslog_severity(message);
        let timestamp = format_rfc3339(message.ts());
        let hostname = &self.local_hostname;
        let event_type = format_event_type(message);
        let payload = render_message(message, self.format);
        format!("<{priority}>1 {timestamp} {hostname} rssentry - {event_type} - {payload}")
    }

    fn send_lines(&self, lines: &[String]) -> Result<()> {
        match &self.protocol {
            Protocol::Udp => self.try_each_address(|address| send_over_udp(address, lines)),
            Protocol::Tcp => send_over_tcp(self.connect_tcp()?, lines),
            Protocol::Tls { config, server_name } => {
                let session = ClientConnection::new(Arc::clone(config), server_name.clone())?;
                send_over_tls(self.connect_tcp()?, session, lines)
            }
        }
    }

    fn connect_tcp(&self) -> Result<TcpStream> {
        let tcp =
            self.try_each_address(|address| TcpStream::connect_timeout(&address, IO_TIMEOUT))?;
        tcp.set_read_timeout(Some(IO_TIMEOUT))?;
        tcp.set_write_timeout(Some(IO_TIMEOUT))?;
        tcp.set_nodelay(true)?;
        Ok(tcp)
    }

    /// Resolves the host, and returns the first success of `attempt`, or its last error.
    fn try_each_address<T>(&self, attempt: impl Fn(SocketAddr) -> io::Result<T>) -> Result<T> {
        let mut result = Err(ErrorKind::AddrNotAvailable.into());
        for address in (self.host.as_str(), self.port).to_socket_addrs()? {
            result = result.or_else(|_| attempt(address));
        }
        Ok(result?)
    }
}

impl Transport for SyslogTransport {
    fn send_messages(&mut self, messages: &[&Message]) -> Vec<SendOutcome> {
        let lines: Vec<_> = messages.iter().map(|message| self.format_line(message)).collect();
        let outcome = match self.send_lines(&lines) {
            Ok(()) => SendOutcome::Delivered,
            Err(error) => SendOutcome::unavailable(error),
        };
        vec![outcome; messages.len()]
    }
}

/// Returns 2 (critical) to 5 (notice) for an open alert, and otherwise 6 (informational).
fn get_syslog_severity(message: &Message) -> u8 {
    match message.notification().filter(|notification| !notification.is_closed()) {
        None => 6,
        Some(notification) => match notification.severity() {
            Severity::Low => 5,
            Severity::Medium => 4,
            Severity::High => 3,
            Severity::Critical => 2,
        },
    }
}

fn send_over_udp(address: SocketAddr, lines: &[String]) -> io::Result<()> {
    let socket = match address {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
    };
    socket.connect(address)?;
    socket.set_read_timeout(Some(ICMP_TIMEOUT))?;
    for line in lines {
        socket.send(&line.as_bytes()[..line.floor_char_boundary(MAX_DATAGRAM_BYTES)])?;
    }
    match socket.recv(&mut [0]) {
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Ok(()),
    }
}

/// Uses newline framing.
fn send_over_tcp(mut tcp: TcpStream, lines: &[String]) -> Result<()> {
    tcp.write_all((lines.join("\n") + "\n").as_bytes())?;
    close_and_confirm(tcp)
}

/// Uses octet-counting framing.
fn send_over_tls(
    mut tcp: TcpStream,
    mut session: ClientConnection,
    lines: &[String],
) -> Result<()> {
    let frames: String = lines.iter().map(|line| format!("{} {line}", line.len())).collect();
    let mut tls = Stream::new(&mut session, &mut tcp);
    tls.write_all(frames.as_bytes())?;
    tls.conn.send_close_notify();
    tls.flush()?;
    tls.sock.shutdown(Shutdown::Write)?;
    // A receiver that requires a client certificate reports that only in response to this read.
    match tls.read(&mut [0]) {
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => {
            Err(error).context(UNCONFIRMED_ERROR)
        }
        _ => close_and_confirm(tcp),
    }
}

/// Returns once both sides have closed, and the receiver has acknowledged every byte.
fn close_and_confirm(mut tcp: TcpStream) -> Result<()> {
    // This fails if the connection is already closed, and the following calls then report why.
    tcp.shutdown(Shutdown::Write).ok();
    io::copy(&mut (&mut tcp).take(MAX_DRAINED_BYTES), &mut io::sink())
        .context(UNCONFIRMED_ERROR)?;
    // A proxy without a backend closes first, and its reset arrives one round trip later.
    let deadline = Instant::now() + IO_TIMEOUT;
    while tcp.peer_addr().is_ok() {
        ensure!(Instant::now() < deadline, UNCONFIRMED_ERROR);
        thread::sleep(CLOSE_POLL_INTERVAL);
    }
    tcp.take_error()?.map_or(Ok(()), Err).context(UNCONFIRMED_ERROR)
}
