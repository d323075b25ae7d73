//! Every message that a vendor parser accepts yields valid JSON Lines, with RSS values in range.
#![no_main]

use hmac::{Hmac, KeyInit, Mac};
use rssentry::ingest::vendors::aruba::ArubaParser;
use rssentry::ingest::vendors::find3::Find3Parser;
use rssentry::ingest::vendors::meraki::MerakiParser;
use rssentry::ingest::vendors::mist::MistParser;
use rssentry::sim::START_MS;
use rssentry::wire::{Record, RecordError};

const SECRET: &str = "s";

/// Signs the input, because the fuzzer cannot find a valid signature by mutation.
fn compute_signature<M: Mac + KeyInit>(message: &[u8]) -> Vec<u8> {
    let hmac = <M as KeyInit>::new_from_slice(SECRET.as_bytes()).unwrap();
    hmac.chain_update(message).finalize().into_bytes().to_vec()
}

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    let meraki = MerakiParser { secret: SECRET.into(), rssi_offset: -95, period_ms: 60_000 };
    let mist = MistParser::new(SECRET, 10_000);
    let find3 = Find3Parser { family: None, period_ms: 90_000 };
    let aruba = ArubaParser::new(SECRET, 30_000);
    let mist_signature = hex::encode(compute_signature::<Hmac<sha2::Sha256>>(message));
    let datagram = [message, &compute_signature::<Hmac<sha1::Sha1>>(message)].concat();
    let batches = [
        meraki.parse_body(message, START_MS),
        mist.parse_body(message, mist_signature.as_bytes(), START_MS),
        find3.parse_active_scan(message, START_MS),
        find3.parse_passive_scan(message, START_MS),
        aruba.parse_datagram(&datagram, START_MS).map(|parsed| parsed.batch),
    ];
    for batch in batches.into_iter().flatten() {
        for line in batch.json_lines.split_inclusive(|&byte| byte == b'\n') {
            assert!(!matches!(
                Record::parse(line),
                Err(RecordError::MalformedJson(_) | RecordError::RssOutOfRange(_))
            ));
        }
    }
});
