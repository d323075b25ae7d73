//! Limits the length of error messages and log lines, which may quote input of any size.

use std::borrow::Cow;
use std::io::{self, Write};

const MAX_MESSAGE_BYTES: usize = 4000;

/// Removes the middle of a long `message`. Its start has the location, and its end the cause.
pub fn truncate_message(message: &str) -> Cow<'_, str> {
    if message.len() <= MAX_MESSAGE_BYTES {
        return message.into();
    }
    let start = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES / 4)];
    let end = &message[message.ceil_char_boundary(message.len() - MAX_MESSAGE_BYTES / 4)..];
    let omitted_count = message.len() - start.len() - end.len();
    format!("{start} [{omitted_count} bytes omitted] {end}").into()
}

/// Writes to standard error. `tracing_subscriber` passes each log line in one call.
pub struct TruncatingLogWriter;

impl Write for TruncatingLogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(truncate_message(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
