//! The tap, `/v1/phones/{phone}/readings`, which streams one phone's input records.

use itertools::Itertools;
use rssentry::ingest::FeedReading;
use rssentry::sim::START_MS;
use serde_json::json;

use super::harness::*;
use super::payloads::*;
use crate::support::*;

#[test]
fn tap_streams_one_phone_from_every_feed_without_duplicate_messages() {
    let (service, directory) = start_ingest(ALL_FEEDS);
    let records = open_tap(&service, "A4C3.F000.0001");
    let socket = connect_aruba_socket(&service);
    let ap = make_ap_mac(1);
    let phone = make_phone_mac(1);
    let other_phone_reading = FeedReading { phone: make_phone_mac(2), ..make_reading(-40) };
    for _ in 0..2 {
        for (path, body) in [
            ("/v1/feeds/meraki", encode_meraki_v2(ap, &[make_reading(-51)])),
            ("/v1/feeds/meraki", encode_meraki_v2(ap, &[])),
            ("/v1/feeds/meraki", encode_meraki_v3(&[make_reading(-52), other_phone_reading])),
            ("/v1/feeds/mist", encode_mist(&[make_reading(-53)])),
        ] {
            assert_eq!(post_signed(&service, path, &body).0, 200);
        }
        socket.send(&encode_aruba_compound(7, ap, &[make_reading(-54)], START_MS)).unwrap();
        wait_until("the datagram", || fetch_message_count(&service, "aruba", "taken") == 1);
    }
    wait_until("the duplicate datagram", || {
        fetch_message_count(&service, "aruba", "repeated") == 1
    });
    post_signed(&service, "/passive", &encode_find3(ap, START_MS, [(phone, -55)]));
    let duplicate_counts =
        ["meraki", "mist"].map(|feed| fetch_message_count(&service, feed, "repeated"));
    assert_eq!(duplicate_counts, [2, 1]);
    service.stop();

    let run_pseudonym_command = |args: &[&str]| {
        run_expecting_success(
            create_command().arg("pseudonym").args(args).arg("--data-dir").arg(directory.path()),
        )
    };
    let pseudonym = run_pseudonym_command(&["a4-c3-f0-00-00-01"]).trim().to_owned();
    assert_eq!(run_pseudonym_command(&["--reverse", &pseudonym]), format!("{phone}\n"));
    let actual = records
        .map(|record| {
            json!([record["phone"], record["dbm"], record["period_ms"], record["band_ghz"]])
        })
        .collect_vec();
    let expected = json!([
        [pseudonym, -51, 60_000, null],
        [pseudonym, -52, null, null],
        [pseudonym, -53, 10_000, 5],
        [pseudonym, -54, 30_000, 5],
        [format!("wifi-{pseudonym}"), -55, 90_000, null]
    ]);
    assert_eq!(json!(actual), expected);
}

#[test]
fn tap_matches_a_find3_device_name_in_its_original_case() {
    let (service, _directory) = start_ingest(ALL_FEEDS);
    let mut tuples = open_tap(&service, "Pixel7");
    let scan = json!({ "f": SECRET, "d": "Pixel7", "s": { "wifi": { "hall": -50 } } });
    assert_eq!(post_signed(&service, "/data", scan.to_string().as_bytes()).0, 200);
    assert_eq!(tuples.next().unwrap()["phone"], "pixel7");
}
