//! Endpoints for visitor statistics, computed from history's hourly rollups.

mod flows;
mod heat;
mod report;
mod zones;

use self::flows::{FlowQuery, FlowRow};
use self::heat::{HeatQuery, HeatRow};
use self::report::{CSV, Report};
use self::zones::{ZoneQuery, ZoneRow};
use super::Endpoint;
use crate::http::TokenRole;
use crate::http::openapi::{JSON, Operation};

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new(
            "countVisits",
            "GET /v1/statistics/zones",
            "Report visits, dwell time and occupancy by zone.",
        )
        .with_role(TokenRole::Viewer)
        .with_query::<ZoneQuery>()
        .with_response::<Report<ZoneRow>>(JSON)
        .with_response::<String>(CSV)
        .with_handler(zones::report_zones),
        Operation::new("countFlows", "GET /v1/statistics/flows", "Report moves between zones.")
            .with_role(TokenRole::Viewer)
            .with_query::<FlowQuery>()
            .with_response::<Report<FlowRow>>(JSON)
            .with_response::<String>(CSV)
            .with_handler(flows::report_flows),
        Operation::new(
            "getHeatMap",
            "GET /v1/statistics/heat",
            "Report the time that phones spent in each grid cell.",
        )
        .with_role(TokenRole::Viewer)
        .with_query::<HeatQuery>()
        .with_response::<Report<HeatRow>>(JSON)
        .with_response::<String>(CSV)
        .with_handler(heat::report_heat),
    ]
}
