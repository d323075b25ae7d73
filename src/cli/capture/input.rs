//! Reads capture files on a background thread, merged in time order.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::{iter, thread};

use anyhow::{Context, Error, Result};
use flate2::bufread::MultiGzDecoder;
use itertools::Itertools;

use crate::ingest::RecordBatch;
use crate::ingest::capture::{CaptureReader, CaptureRecord};

/// When this many records are waiting for upload, reading blocks until the service responds.
const MAX_QUEUED_RECORDS: usize = 1 << 19;
const MAX_BATCH_RECORDS: usize = 10_000;
const GZIP_FIRST_BYTE: u8 = 0x1f;

type CaptureInput = Box<dyn Read + Send>;
/// A record with the index of its file, or the error that ended a file.
type QueueItem = Result<(usize, CaptureRecord)>;

pub struct MergedCaptures {
    receiver: Receiver<QueueItem>,
    /// By file index.
    ap_names: Vec<String>,
    errors: Vec<Error>,
}

impl MergedCaptures {
    pub fn open(files: Vec<PathBuf>, ap_names: Vec<String>) -> Result<Self> {
        let mut inputs = Vec::new();
        for file in files {
            inputs.push((open_input(&file).with_context(|| format_read_error(&file))?, file));
        }
        let (sender, receiver) = sync_channel(MAX_QUEUED_RECORDS);
        thread::spawn(move || send_merged_records(inputs, &sender));
        Ok(Self { receiver, ap_names, errors: Vec::new() })
    }

    /// Blocks for one record, then adds those that are already queued. Returns `None` once every
    /// file has ended.
    pub fn receive_batch(&mut self) -> Option<RecordBatch> {
        let first_item = self.receiver.recv().ok()?;
        let mut batch = RecordBatch::default();
        for item in iter::once(first_item).chain(self.receiver.try_iter()).take(MAX_BATCH_RECORDS) {
            match item {
                Ok((file_index, record)) => {
                    record.push_to_batch(&mut batch, &self.ap_names[file_index])
                }
                Err(error) => self.errors.push(error),
            }
        }
        Some(batch)
    }

    /// Returns the errors of the files that could not be read to their end.
    pub fn into_errors(self) -> Vec<Error> {
        self.errors
    }
}

fn open_input(file: &Path) -> io::Result<CaptureInput> {
    let input: CaptureInput =
        if file == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut input = BufReader::new(input);
    Ok(match input.fill_buf()? {
        [GZIP_FIRST_BYTE, ..] => Box::new(MultiGzDecoder::new(input)),
        _ => Box::new(input),
    })
}

/// A corrupt file ends at its first error, and the other files continue.
fn send_merged_records(inputs: Vec<(CaptureInput, PathBuf)>, sender: &SyncSender<QueueItem>) {
    let readers = inputs.into_iter().enumerate().map(|(file_index, (input, file))| {
        CaptureReader::new(input)
            .map(move |record| Ok((file_index, record.with_context(|| format_read_error(&file))?)))
    });
    let get_sort_key =
        |item: &QueueItem| item.as_ref().ok().map(|(file_index, record)| (record.ts, *file_index));
    let send_item = |item| sender.send(item).ok();
    // A merge reads one item ahead, which would delay the latest frame of a single live capture.
    match readers.exactly_one() {
        Ok(mut reader) => reader.try_for_each(send_item),
        Err(readers) => {
            readers.kmerge_by(|a, b| get_sort_key(a) < get_sort_key(b)).try_for_each(send_item)
        }
    };
}

fn format_read_error(file: &Path) -> String {
    format!("cannot read {}", file.display())
}
