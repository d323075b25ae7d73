//! Splits JSON Lines input into records, buffering at most one record.

use std::io::{self, BufRead, Read};

use super::limits::MAX_RECORD_BYTES;

const BOM: &[u8] = "\u{feff}".as_bytes();
/// One byte more than the longest valid line, so that a truncated line is still too large.
const MAX_BUFFERED_BYTES: usize = MAX_RECORD_BYTES + BOM.len() + "\r\n".len() + 1;

pub struct LineReader<R> {
    reader: R,
    buffer: Vec<u8>,
    line_number: u64,
}

impl<R: BufRead> LineReader<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, buffer: Vec::new(), line_number: 0 }
    }

    pub fn reader(&self) -> &R {
        &self.reader
    }

    /// Returns the next non-blank line with its number, counted from 1. An oversized line is
    /// truncated just past [`MAX_RECORD_BYTES`], so that parsing still rejects it as too large.
    pub fn next_line(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        loop {
            self.buffer.clear();
            let mut limited_reader = self.reader.by_ref().take(MAX_BUFFERED_BYTES as u64);
            let byte_count = limited_reader.read_until(b'\n', &mut self.buffer)?;
            if byte_count == 0 {
                return Ok(None);
            }
            self.line_number += 1;
            if byte_count == MAX_BUFFERED_BYTES && !self.buffer.ends_with(b"\n") {
                self.reader.skip_until(b'\n')?;
                return Ok(Some((self.line_number, &self.buffer)));
            }
            if !self.trim_line().is_empty() {
                return Ok(Some((self.line_number, self.trim_line())));
            }
        }
    }

    fn trim_line(&self) -> &[u8] {
        self.buffer.strip_prefix(BOM).unwrap_or(&self.buffer).trim_ascii()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_lines_and_truncates_oversized_ones() {
        let text = format!("\u{feff}a\r\n\n  \n{}\nb", "x".repeat(10 * MAX_RECORD_BYTES));
        let mut lines = LineReader::new(text.as_bytes());
        assert_eq!(lines.next_line().unwrap(), Some((1, &b"a"[..])));
        let (line_number, truncated) = lines.next_line().unwrap().unwrap();
        assert_eq!(line_number, 4);
        assert!((MAX_RECORD_BYTES + 1..MAX_RECORD_BYTES + 10).contains(&truncated.len()));
        assert_eq!(lines.next_line().unwrap(), Some((5, &b"b"[..])));
        assert_eq!(lines.next_line().unwrap(), None);
    }
}
