//! Describes the role's HTTP routes for the OpenAPI document.

use serde_json::Value;

use crate::http::TokenRole;
use crate::http::openapi::{JSON, Operation, TEXT};
use crate::wire::{Receipt, RecordFields};

const JSON_LINES: &str = "application/x-ndjson";

pub fn describe_operations() -> impl Iterator<Item = Operation> {
    let operations = [
        Operation::new("sendReadings", "POST /v1/readings", "Submit records, one per line.")
            .with_role(TokenRole::Feed)
            .with_body::<RecordFields>(JSON_LINES)
            .with_response::<Receipt>(JSON),
        Operation::new(
            "tapReadings",
            "GET /v1/phones/{phone}/readings",
            "Stream a phone's records.",
        )
        .with_role(TokenRole::Admin)
        .with_response::<RecordFields>(JSON_LINES),
        describe_vendor_feed(
            "sendMeraki",
            "POST /v1/feeds/meraki",
            "Submit a Meraki Scanning API message, authenticated by its shared secret.",
        ),
        Operation::new("validateMeraki", "GET /v1/feeds/meraki", "Get the Meraki validator.")
            .with_response::<String>(TEXT),
        describe_vendor_feed(
            "sendMist",
            "POST /v1/feeds/mist",
            "Submit a Mist webhook message, authenticated by its signature.",
        ),
        describe_vendor_feed("sendFind3", "POST /data", "Submit a FIND3 device's own scan.")
            .with_role(TokenRole::Feed),
        describe_vendor_feed("sendFind3Passive", "POST /passive", "Submit a FIND3 passive scan.")
            .with_role(TokenRole::Feed),
    ];
    operations.into_iter().map(|operation| operation.with_tag("Feeds"))
}

/// The vendor defines the JSON of the request and of the response.
fn describe_vendor_feed(id: &'static str, route: &'static str, summary: &'static str) -> Operation {
    Operation::new(id, route, summary).with_body::<Value>(JSON).with_response::<Value>(JSON)
}
