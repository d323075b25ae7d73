//! One engine of the offline driver, with the buffer that receives its events.

use crate::engine::{Engine, prefetch};
use crate::wire::{Event, Record, RecordError};

pub struct ParsedLine<'a> {
    pub line_number: u64,
    pub shard_index: usize,
    pub text: &'a [u8],
    pub record: Result<Record<'a>, RecordError>,
}

/// The alignment prevents false sharing between the engines of two threads.
#[repr(align(128))]
pub struct Shard<Buffer> {
    pub engine: Engine,
    pub buffer: Buffer,
    pub rejected_line_count: u64,
}

impl<Buffer: Extend<Event> + Default> Shard<Buffer> {
    pub fn new(engine: Engine) -> Self {
        Self { engine, buffer: Buffer::default(), rejected_line_count: 0 }
    }

    pub fn push_record(&mut self, record: &Record<'_>) -> Result<(), RecordError> {
        let result = self.engine.push(record);
        self.buffer_events();
        result
    }

    /// With `should_flush`, the engine also processes its incomplete batch.
    pub fn push_lines<'a>(
        &mut self,
        lines: impl Iterator<Item = &'a ParsedLine<'a>>,
        should_flush: bool,
    ) {
        let mut lines = lines.peekable();
        while let Some(ParsedLine { line_number, record, .. }) = lines.next() {
            // The next line may be in the cache of another core, which parsed it.
            if let Some(ParsedLine { text, record: Ok(next_record), .. }) = lines.peek() {
                prefetch(*text);
                self.engine.prefetch_record(next_record);
            }
            let result =
                record.as_ref().map_err(Clone::clone).and_then(|record| self.engine.push(record));
            if let Err(error) = result {
                tracing::warn!("line {line_number} rejected: {error}");
                self.rejected_line_count += 1;
            }
        }
        if should_flush {
            self.engine.flush();
        }
        self.buffer_events();
    }

    pub fn finish(&mut self) {
        self.engine.finish();
        self.buffer_events();
    }

    fn buffer_events(&mut self) {
        self.buffer.extend(self.engine.drain().events);
    }
}
