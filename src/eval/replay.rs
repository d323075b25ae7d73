//! Streams a JSON Lines file through the offline driver, and writes the events as JSON Lines.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZero;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::thread::available_parallelism;

use anyhow::{Context, Result};
use rayon::ThreadPoolBuilder;

use super::driver::{Block, BlockReader, OfflineDriver};
use crate::ap_monitor::ApMonitor;
use crate::engine::{Engine, Settings};
use crate::model::Model;
use crate::site::Site;
use crate::wire::Event;

pub const MAX_THREADS: u16 = 64;
/// A file up to this size takes less than 0.2 s on one thread.
const MAX_SINGLE_THREAD_FILE_BYTES: u64 = 8 << 20;

pub type ReplayDriver = OfflineDriver<JsonLinesBuffer>;

/// Serializes events on the thread of the engine that produced them.
#[derive(Default)]
pub struct JsonLinesBuffer(Vec<u8>);

impl Extend<Event> for JsonLinesBuffer {
    fn extend<I: IntoIterator<Item = Event>>(&mut self, events: I) {
        for event in events {
            serde_json::to_writer(&mut self.0, &event).expect("an event serializes to JSON");
            self.0.push(b'\n');
        }
    }
}

pub struct Replay {
    pub model: Arc<Model>,
    pub site: Arc<Site>,
    pub settings: Settings,
    pub emits_verdicts: bool,
    /// `None` selects one thread per core for a large file, and otherwise one thread.
    pub thread_count: Option<usize>,
}

impl Replay {
    /// Replays `path`, or standard input if it is `-`. Returns the finished driver, for its
    /// counters and its monitor. It configures rayon's global pool, so a process can call it once.
    pub fn process_file(
        &self,
        path: &Path,
        output: &mut (impl Write + Send),
    ) -> Result<ReplayDriver> {
        let describe_error = || format!("cannot read {}", path.display());
        let input = open_input(path).with_context(describe_error)?;
        let thread_count = self.select_thread_count(&input)?;
        let mut driver = self.create_driver(thread_count);
        let mut reader = BlockReader::new(input, thread_count).with_context(describe_error)?;
        ThreadPoolBuilder::new().num_threads(thread_count).use_current_thread().build_global()?;

        let mut next_block = reader.read_block();
        while let Some(block) = next_block.with_context(describe_error)? {
            if block.is_input_drained {
                // The next read may block indefinitely, and must not delay this block's events.
                process_block(&mut driver, &block, output)?;
                next_block = reader.read_block();
            } else {
                let write_result;
                (write_result, next_block) = rayon::join(
                    || process_block(&mut driver, &block, output),
                    || reader.read_block(),
                );
                write_result?;
            }
        }
        driver.finish();
        write_events(&mut driver, output)?;
        Ok(driver)
    }

    fn select_thread_count(&self, input: &File) -> io::Result<usize> {
        Ok(match self.thread_count {
            Some(thread_count) => thread_count,
            None if input.metadata()?.len() <= MAX_SINGLE_THREAD_FILE_BYTES => 1,
            None => available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS.into()),
        })
    }

    /// The engines divide `settings.max_phones` between them.
    fn create_driver(&self, engine_count: usize) -> ReplayDriver {
        let max_phones = self.settings.max_phones.div_ceil(engine_count);
        let engines = (0..engine_count).map(|_| {
            let settings = Settings { max_phones, ..self.settings };
            let mut engine = Engine::new(Arc::clone(&self.model), settings);
            engine.set_site(Arc::clone(&self.site));
            engine.with_verdicts(self.emits_verdicts)
        });
        OfflineDriver::new(engines, ApMonitor::new(Arc::clone(&self.model), &self.site))
    }
}

fn open_input(path: &Path) -> io::Result<File> {
    if path == "-" {
        Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
    } else {
        File::open(path)
    }
}

fn process_block(
    driver: &mut ReplayDriver,
    block: &Block,
    output: &mut impl Write,
) -> io::Result<()> {
    driver.push_block(block);
    write_events(driver, output)
}

fn write_events(driver: &mut ReplayDriver, output: &mut impl Write) -> io::Result<()> {
    for JsonLinesBuffer(bytes) in driver.iter_buffers() {
        output.write_all(bytes)?;
        bytes.clear();
    }
    Ok(())
}
