//! A parsed record round-trips through JSON, as forwarding to its key partition requires.
#![no_main]

use rssentry::wire::{Record, RecordError};

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    match Record::parse(json) {
        Ok(record) => {
            let forwarded_json = serde_json::to_vec(&record).unwrap();
            assert_eq!(Record::parse(&forwarded_json), Ok(record));
        }
        Err(error) => assert!(RecordError::CODES.contains(&error.code())),
    }
});
