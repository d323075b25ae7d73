//! The limits on a CSV file, which bound the memory and the time that reading it takes.

use std::io::{self, Read};

/// Applies to the text after decompression.
const MAX_TEXT_BYTES: u64 = 256 << 20;
/// Large enough for a header with the maximum number of APs.
pub const MAX_ROW_BYTES: u64 = 4 << 20;
/// The rows after the header, including blank ones.
pub const MAX_ROWS: u64 = 2_000_000;
/// Large enough for a survey with the maximum number of APs.
pub const MAX_COLUMNS: usize = 25_000;

/// Fails once the text exceeds [`MAX_TEXT_BYTES`], or the current row [`MAX_ROW_BYTES`].
pub struct LimitedReader<R> {
    reader: R,
    byte_count: u64,
    /// The `byte_count` when the current row started. It is off by at most the caller's buffer.
    row_start: u64,
}

impl<R> LimitedReader<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, byte_count: 0, row_start: 0 }
    }

    pub fn start_row(&mut self) {
        self.row_start = self.byte_count;
    }
}

impl<R: Read> Read for LimitedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read_count = self.reader.read(buffer)?;
        self.byte_count += read_count as u64;
        if self.byte_count > MAX_TEXT_BYTES {
            let max_mib = MAX_TEXT_BYTES >> 20;
            return Err(io::Error::other(format!("the file has more than {max_mib} MiB of text")));
        }
        if self.byte_count - self.row_start > MAX_ROW_BYTES {
            return Err(io::Error::other(format!(
                "a row is longer than {} MiB; check for an unclosed quote",
                MAX_ROW_BYTES >> 20
            )));
        }
        Ok(read_count)
    }
}
