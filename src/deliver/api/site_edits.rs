//! Endpoints that edit zones and survey points. The edits override the site file.

use anyhow::{Result, ensure};
use axum::Extension;
use axum::http::StatusCode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::blocking::run_blocking;
use super::extract::{JsonBody, Path, reject_body, reject_input};
use super::{Endpoint, State};
use crate::deliver::audit::AuditAction;
use crate::deliver::state::DeliverState;
use crate::http::openapi::{JSON, Operation};
use crate::http::{ApiError, ApiResult, Caller, TokenRole};
use crate::model::Model;
use crate::runtime::assets::{POINT_EDIT_KEYS, ZONE_EDIT_KEYS};
use crate::runtime::shared_store::KeyPrefix;
use crate::site::{Site, SurveyPoint, Zone};
use crate::sync::lock;

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new("putZone", "PUT /v1/zones/{zone}", "Create or replace a zone.")
            .with_role(TokenRole::Admin)
            .with_body::<Zone>(JSON)
            .with_handler(put_item::<Zone>),
        Operation::new("deleteZone", "DELETE /v1/zones/{zone}", "Delete a zone.")
            .with_role(TokenRole::Admin)
            .with_handler(delete_item::<Zone>),
        Operation::new("putPoint", "PUT /v1/points/{point}", "Create or move a survey point.")
            .with_role(TokenRole::Admin)
            .with_body::<SurveyPoint>(JSON)
            .with_handler(put_item::<SurveyPoint>),
        Operation::new("deletePoint", "DELETE /v1/points/{point}", "Delete a survey point.")
            .with_role(TokenRole::Admin)
            .with_handler(delete_item::<SurveyPoint>),
    ]
}

/// A named part of the site that the API can edit.
pub(super) trait SiteItem: Clone + Serialize + DeserializeOwned + Send + 'static {
    /// The item's kind, for error messages.
    const KIND: &str;
    /// The edits by item name. A value of `None` is a deletion.
    const EDIT_KEYS: KeyPrefix<Option<Self>>;
    const PUT_ACTION: AuditAction;
    const DELETE_ACTION: AuditAction;
    /// Whether the name identifies a person. Its deletion is then stored only if it must override the
    /// site file.
    const IS_PERSONAL: bool = false;

    fn name(&self) -> &str;

    fn get_items_mut(site: &mut Site) -> &mut Vec<Self>;

    /// Rejects a reference to an unknown label or floor, with which the item would have no effect.
    fn validate_references(&self, _site: &Site, _model: &Model) -> Result<()> {
        Ok(())
    }
}

impl SiteItem for Zone {
    const KIND: &str = "zone";
    const EDIT_KEYS: KeyPrefix<Option<Self>> = ZONE_EDIT_KEYS;
    const PUT_ACTION: AuditAction = AuditAction::PutZone;
    const DELETE_ACTION: AuditAction = AuditAction::DeleteZone;

    fn name(&self) -> &str {
        &self.name
    }

    fn get_items_mut(site: &mut Site) -> &mut Vec<Self> {
        &mut site.zones
    }

    fn validate_references(&self, site: &Site, model: &Model) -> Result<()> {
        let Self { building, floor, labels, polygon, .. } = self;
        for label in labels {
            let is_surveyed = model.cells.labels.iter().any(|(_, surveyed)| surveyed == label);
            ensure!(is_surveyed, "the survey has no label {label:?}");
        }
        let level = model.find_building(building).map(|building_index| (building_index, *floor));
        let is_floor_known = model.cells.centres.iter().any(|centre| Some(centre.level()) == level)
            || site.floors.iter().any(|entry| entry.building == *building && entry.floor == *floor);
        ensure!(
            is_floor_known || polygon.is_empty(),
            "the site has no floor {floor} in building {building:?}"
        );
        Ok(())
    }
}

impl SiteItem for SurveyPoint {
    const KIND: &str = "survey point";
    const EDIT_KEYS: KeyPrefix<Option<Self>> = POINT_EDIT_KEYS;
    const PUT_ACTION: AuditAction = AuditAction::PutPoint;
    const DELETE_ACTION: AuditAction = AuditAction::DeletePoint;

    fn name(&self) -> &str {
        &self.name
    }

    fn get_items_mut(site: &mut Site) -> &mut Vec<Self> {
        &mut site.points
    }
}

async fn put_item<T: SiteItem>(
    state: State,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    JsonBody(mut fields): JsonBody<Map<String, Value>>,
) -> ApiResult<StatusCode> {
    if *fields.entry("name").or_insert_with(|| name.clone().into()) != name {
        return Err(ApiError::bad_request("`name` differs from the name in the path"));
    }
    let item: T = serde_json::from_value(fields.into()).map_err(|error| reject_body(&error))?;
    run_blocking(&state, move |state| apply_edit(state, &caller, &name, Some(item))).await
}

async fn delete_item<T: SiteItem>(
    state: State,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    run_blocking(&state, move |state| apply_edit::<T>(state, &caller, &name, None)).await
}

/// Replaces the item called `name` with `item`, or deletes it, if the resulting site is valid.
pub(super) fn apply_edit<T: SiteItem>(
    state: &DeliverState,
    caller: &Caller,
    name: &str,
    item: Option<T>,
) -> ApiResult<StatusCode> {
    let _edit_guard = lock(&state.site_edit_lock);
    let mut site = Site::clone(&state.get_site());
    let items = T::get_items_mut(&mut site);
    let removed_count = items.extract_if(.., |existing| existing.name() == name).count();
    if removed_count == 0 && item.is_none() {
        return Err(ApiError::not_found(format!("the site has no {} with this name", T::KIND)));
    }
    items.extend(item.clone());
    site.validate().map_err(reject_input)?;
    if let Some(item) = &item
        && let Some(model) = state.get_model()
    {
        item.validate_references(&site, &model).map_err(reject_input)?;
    }
    let action = if item.is_some() { T::PUT_ACTION } else { T::DELETE_ACTION };
    state.audit_log.record_action(caller, action, name)?;
    let key = T::EDIT_KEYS.to_key(name);
    if item.is_none() && T::IS_PERSONAL {
        state.runtime.shared_store.delete_value(&key)?;
        state.runtime.apply_site_edits();
        let mut site = Site::clone(&state.get_site());
        if T::get_items_mut(&mut site).iter().all(|existing| existing.name() != name) {
            return Ok(StatusCode::NO_CONTENT);
        }
    }
    state.runtime.shared_store.set_value(&key, &item)?;
    state.runtime.apply_site_edits();
    Ok(StatusCode::NO_CONTENT)
}
