//! The clock skews of one engine's APs, format 1. The field order and field types are the format.

use serde::{Deserialize, Serialize};

use super::codec::StoredForm;
use super::v2::ApKey;

#[derive(Serialize, Deserialize)]
pub struct ClockSkews(pub Vec<ApClock>);

#[derive(Serialize, Deserialize)]
pub struct ApClock {
    pub ap_key: ApKey,
    pub offset_ms: i64,
    pub residuals_ms: Vec<i64>,
}

impl StoredForm for ClockSkews {
    const NAME: &'static str = "clock skews";
    const VERSION: u8 = 1;
    const HAS_CHECKSUM: bool = true;
    type Previous = Self;
}
