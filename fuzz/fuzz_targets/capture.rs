//! A capture yields the same records whether it arrives in one read or in two.
#![no_main]

use std::io::Read;

use rssentry::ingest::capture::{CaptureReader, CaptureRecord};

fn read_records(capture: impl Read) -> Vec<CaptureRecord> {
    CaptureReader::new(capture).flatten().collect()
}

libfuzzer_sys::fuzz_target!(|capture: &[u8]| {
    let (first, second) = capture.split_at(capture.len() / 3);
    assert_eq!(read_records(first.chain(second)), read_records(capture));
});
