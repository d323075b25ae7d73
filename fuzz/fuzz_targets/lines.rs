//! `LineReader` reports correct line numbers for every buffer size.
#![no_main]

use std::io::BufReader;

use rssentry::wire::LineReader;
use rssentry::wire::limits::MAX_RECORD_BYTES;

libfuzzer_sys::fuzz_target!(|input: (u8, u16, &[u8])| {
    let (extra_capacity, padding_bytes, text) = input;
    // Without padding, the fuzzer would rarely produce a line near `MAX_RECORD_BYTES`.
    let text = [&vec![b'x'; padding_bytes.into()], text].concat();
    let expected_lines: Vec<_> = text.split(|&byte| byte == b'\n').collect();
    let capacity = 64 + usize::from(extra_capacity);
    let mut reader = LineReader::new(BufReader::with_capacity(capacity, &*text));
    while let Some((line_number, line)) = reader.next_line().unwrap() {
        let expected = expected_lines[line_number as usize - 1];
        if line.len() <= MAX_RECORD_BYTES {
            assert!(!line.is_empty() && expected.trim_ascii_end().ends_with(line));
        } else {
            assert!(expected.len() > MAX_RECORD_BYTES);
        }
    }
});
