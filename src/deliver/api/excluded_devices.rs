//! Endpoints that exclude devices, such as printers and staff phones, from visits and statistics.

use axum::http::StatusCode;
use axum::{Extension, Json};
use compact_str::CompactString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::blocking::run_blocking;
use super::extract::{JsonBody, PhoneId, pseudonymize_input};
use super::site_edits::{SiteItem, apply_edit};
use super::{Endpoint, State};
use crate::deliver::audit::AuditAction;
use crate::deliver::state::DeliverState;
use crate::http::openapi::{JSON, Operation};
use crate::http::{ApiResult, Caller, TokenRole};
use crate::runtime::assets::DEVICE_EDIT_KEYS;
use crate::runtime::shared_store::KeyPrefix;
use crate::site::{ExcludedDevice, ExcludedDevices, Site};
use crate::wire::{HOUR_MS, Millis};

/// No visitor stays in one zone for this long.
const MIN_STATIONARY_MS: Millis = 12 * HOUR_MS;
const MAX_SUGGESTIONS: usize = 1000;

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new(
            "listExcludedDevices",
            "GET /v1/excluded-devices",
            "List the excluded devices, and those that never leave a zone.",
        )
        .with_role(TokenRole::Viewer)
        .with_response::<ExcludedDeviceList>(JSON)
        .with_handler(list_devices),
        Operation::new(
            "excludeDevice",
            "PUT /v1/excluded-devices/{phone}",
            "Exclude a device from visits and statistics.",
        )
        .with_role(TokenRole::Admin)
        .with_optional_body::<ExclusionRequest>(JSON)
        .with_handler(exclude_device),
        Operation::new(
            "includeDevice",
            "DELETE /v1/excluded-devices/{phone}",
            "Count a device again.",
        )
        .with_role(TokenRole::Admin)
        .with_handler(include_device),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ExclusionRequest {
    note: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct ExcludedDeviceList {
    excluded: Vec<ExcludedDevice>,
    /// The other devices that have been in one zone for at least 12 hours.
    suggested: Vec<StationaryDevice>,
}

#[derive(Serialize, JsonSchema)]
struct StationaryDevice {
    #[schemars(with = "String")]
    id: CompactString,
    #[schemars(with = "String")]
    zone: CompactString,
    since: Millis,
}

impl SiteItem for ExcludedDevice {
    const KIND: &str = "excluded device";
    const EDIT_KEYS: KeyPrefix<Option<Self>> = DEVICE_EDIT_KEYS;
    const PUT_ACTION: AuditAction = AuditAction::ExcludeDevice;
    const DELETE_ACTION: AuditAction = AuditAction::IncludeDevice;
    const IS_PERSONAL: bool = true;

    fn name(&self) -> &str {
        &self.id
    }

    fn get_items_mut(site: &mut Site) -> &mut Vec<Self> {
        &mut site.excluded_devices
    }
}

async fn list_devices(state: State) -> ApiResult<Json<ExcludedDeviceList>> {
    let build_list = |state: &DeliverState| {
        let site = state.get_site();
        let excluded_ids = ExcludedDevices::new(&site);
        let suggested = (state.lock_live().iter_long_visits(MIN_STATIONARY_MS))
            .filter(|(id, _)| !excluded_ids.contains(id))
            .map(|(id, visit)| StationaryDevice {
                id: id.clone(),
                zone: visit.zone,
                since: visit.since,
            })
            .take(MAX_SUGGESTIONS)
            .collect();
        Ok(Json(ExcludedDeviceList { excluded: site.excluded_devices.clone(), suggested }))
    };
    run_blocking(&state, build_list).await
}

async fn exclude_device(
    state: State,
    Extension(caller): Extension<Caller>,
    PhoneId(id): PhoneId,
    JsonBody(ExclusionRequest { note }): JsonBody<ExclusionRequest>,
) -> ApiResult<StatusCode> {
    let note = note.map(|note| pseudonymize_input(&state, note));
    let device = ExcludedDevice { id: id.clone(), note };
    run_blocking(&state, move |state| apply_edit(state, &caller, &id, Some(device))).await
}

async fn include_device(
    state: State,
    Extension(caller): Extension<Caller>,
    PhoneId(id): PhoneId,
) -> ApiResult<StatusCode> {
    run_blocking(&state, move |state| apply_edit::<ExcludedDevice>(state, &caller, &id, None)).await
}
