//! Read-only endpoints for the site: its map, site file, floor plans and AP health.

use std::fs;

use anyhow::Context;
use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use imagesize::ImageType;

use super::blocking::run_blocking;
use super::extract::Path;
use super::site_map::SiteMap;
use super::{Endpoint, State};
use crate::deliver::state::DeliverState;
use crate::http::openapi::{JSON, Operation};
use crate::http::{ApiError, ApiResult, TokenRole};
use crate::site::Site;
use crate::wire::SiteHealth;

const TOML: &str = "application/toml";

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new("getSite", "GET /v1/site", "Get the floors, zones, APs and survey points.")
            .with_role(TokenRole::Viewer)
            .with_response::<SiteMap>(JSON)
            .with_handler(get_site_map),
        Operation::new("exportSite", "GET /v1/site.toml", "Export the site file, including edits.")
            .with_role(TokenRole::Viewer)
            .with_response::<String>(TOML)
            .with_handler(export_site),
        Operation::new("getPlan", "GET /v1/plans/{building}/{floor}", "Get a floor plan image.")
            .with_role(TokenRole::Viewer)
            .with_response::<String>("image/*")
            .with_handler(get_floor_plan),
        Operation::new("getApHealth", "GET /v1/aps", "Get the health of each AP.")
            .with_role(TokenRole::Viewer)
            .with_response::<SiteHealth>(JSON)
            .with_handler(get_ap_health),
    ]
}

async fn get_site_map(state: State) -> ApiResult<Json<SiteMap>> {
    let build_map = |state: &DeliverState| {
        Ok(Json(SiteMap::new(Site::clone(&state.get_site()), state.get_model().as_deref())))
    };
    run_blocking(&state, build_map).await
}

/// Makes the floor plan paths relative to the site file again.
async fn export_site(state: State) -> ApiResult<impl IntoResponse> {
    let mut site = Site::clone(&state.get_site());
    let site_directory =
        state.site_file.as_ref().map(|path| path.with_file_name("")).unwrap_or_default();
    for plan_path in site.floors.iter_mut().filter_map(|floor| floor.plan.as_mut()) {
        *plan_path = plan_path.strip_prefix(&site_directory).unwrap_or(plan_path).into();
    }
    let text = toml::to_string(&site).context("cannot serialize the site as TOML")?;
    Ok(([(header::CONTENT_TYPE, TOML)], text))
}

async fn get_floor_plan(
    state: State,
    Path((building, floor_number)): Path<(String, i16)>,
) -> ApiResult<impl IntoResponse> {
    let load_plan = move |state: &DeliverState| {
        let site = state.get_site();
        let plan_path = (site.floors.iter())
            .find(|floor| floor.building == building && floor.floor == floor_number)
            .and_then(|floor| floor.plan.as_ref())
            .ok_or_else(|| ApiError::not_found(format!("floor {floor_number} has no plan")))?;
        let bytes = fs::read(plan_path).context("cannot read the floor plan")?;
        let media_type = match imagesize::image_type(&bytes) {
            Ok(ImageType::Png) => "image/png",
            Ok(ImageType::Jpeg) => "image/jpeg",
            _ => {
                return Err(ApiError::not_found("the floor plan is no longer a PNG or JPEG image"));
            }
        };
        Ok(([(header::CONTENT_TYPE, media_type)], bytes))
    };
    run_blocking(&state, load_plan).await
}

async fn get_ap_health(state: State) -> Json<SiteHealth> {
    Json(state.runtime.shared_store.get_site_health().unwrap_or_default())
}
