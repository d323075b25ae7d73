//! Reads a JSON Lines file or pipe in blocks of whole lines.

use std::fs::File;
use std::io::{self, BufReader};
use std::ops::Range;

use encoding_rs_io::DecodeReaderBytes;

use crate::wire::LineReader;

/// The block size with one thread. It fits in the CPU cache.
const SINGLE_THREAD_BLOCK_BYTES: usize = 32 << 10;
/// Threads synchronize after each block, so their blocks must be larger.
const BLOCK_BYTES_PER_THREAD: usize = 512 << 10;
const READ_BUFFER_BYTES: usize = 32 << 10;

pub struct Block {
    pub(super) text: Vec<u8>,
    /// Each line's number in the input, and its byte range in `text`.
    pub(super) lines: Vec<(u64, Range<usize>)>,
    /// Whether the input is a pipe with no further complete line buffered, so that the next read
    /// may block.
    pub is_input_drained: bool,
}

pub struct BlockReader {
    line_reader: LineReader<BufReader<DecodeReaderBytes<File, Vec<u8>>>>,
    is_pipe: bool,
    block_bytes: usize,
}

impl BlockReader {
    pub fn new(input: File, thread_count: usize) -> io::Result<Self> {
        let is_pipe = !input.metadata()?.is_file();
        let reader = BufReader::with_capacity(READ_BUFFER_BYTES, DecodeReaderBytes::new(input));
        let block_bytes = match thread_count {
            1 => SINGLE_THREAD_BLOCK_BYTES,
            _ => thread_count * BLOCK_BYTES_PER_THREAD,
        };
        Ok(Self { line_reader: LineReader::new(reader), is_pipe, block_bytes })
    }

    /// Returns `None` at the end of the input.
    pub fn read_block(&mut self) -> io::Result<Option<Block>> {
        // The last line extends past `block_bytes`.
        let text = Vec::with_capacity(self.block_bytes + READ_BUFFER_BYTES);
        let mut block = Block { text, lines: Vec::new(), is_input_drained: false };
        while block.text.len() < self.block_bytes
            && !block.is_input_drained
            && let Some((line_number, line)) = self.line_reader.next_line()?
        {
            let start = block.text.len();
            block.text.extend_from_slice(line);
            block.lines.push((line_number, start..block.text.len()));
            block.is_input_drained = self.is_pipe && !self.has_buffered_line();
        }
        Ok(Some(block).filter(|block| !block.lines.is_empty()))
    }

    fn has_buffered_line(&self) -> bool {
        self.line_reader.reader().buffer().trim_ascii_start().contains(&b'\n')
    }
}
