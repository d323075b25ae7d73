//! The route of each HTTP feed: its path, parser, authentication and response format.

use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::http::{HeaderMap, HeaderValue};
use axum::routing::{MethodRouter, any};

use super::handler::FeedRouteState;
use super::response::{to_find3_response, to_receipt_response, to_vendor_response};
use crate::config::{Config, feeds};
use crate::http::{ApiError, TokenRole};
use crate::ingest::RecordBatch;
use crate::ingest::feed::{FeedFactory, JSON_FEED_NAME};
use crate::ingest::secrets::load_secret;
use crate::ingest::vendors::find3::{self, Find3Parser};
use crate::ingest::vendors::meraki::{self, MerakiParser};
use crate::ingest::vendors::mist::{self, MistParser};
use crate::role::RoleContext;
use crate::wire::Millis;

/// A Mist body has no timestamp or ID, so a new one can eventually equal an earlier one.
const MIST_DEDUPLICATION_TTL: Duration = Duration::from_secs(600);

struct RouteBuilder<'a> {
    config: &'a Config,
    feeds: &'a FeedFactory,
    state: Arc<FeedRouteState>,
}

/// A feed with its own secret authenticates in its parser, so it also works behind a proxy. The
/// others require [`TokenRole::Feed`].
pub fn build_routes(context: &RoleContext, feeds: &FeedFactory) -> Result<Router> {
    let config = &context.config;
    let builder = RouteBuilder { config, feeds, state: Arc::new(FeedRouteState::new(config)) };
    let require_feed_role = |routes| context.authorizer.require_role(TokenRole::Feed, routes);

    let json_routes = Router::new().route("/v1/readings", builder.build_json_route());
    let mut find3_routes = builder.build_find3_routes()?;
    if config.feeds.find3.is_none() {
        find3_routes = require_feed_role(find3_routes);
    }
    Ok(require_feed_role(json_routes)
        .merge(find3_routes)
        .route("/v1/feeds/meraki", builder.build_meraki_route()?)
        .route("/v1/feeds/mist", builder.build_mist_route()?))
}

impl RouteBuilder<'_> {
    /// The body is already in the output format. The writer validates each line.
    fn build_json_route(&self) -> MethodRouter {
        self.state.build_post_route(
            self.feeds.create_feed(JSON_FEED_NAME),
            |_, body, _| Ok(RecordBatch { json_lines: body.into(), ..RecordBatch::default() }),
            to_receipt_response,
        )
    }

    fn build_meraki_route(&self) -> Result<MethodRouter> {
        let Some(feed_config) = &self.config.feeds.meraki else {
            return Ok(build_disabled_route(meraki::NAME));
        };
        let parser = MerakiParser {
            secret: load_secret(self.config, meraki::NAME, feed_config.secret_file.as_deref())?,
            rssi_offset: feed_config.rssi_offset,
            period_ms: feed_config.period_seconds * 1000,
        };
        let post_route = self.state.build_post_route(
            self.feeds.create_feed(meraki::NAME).with_deduplication(Duration::MAX),
            move |_, body, received_ms| parser.parse_body(body, received_ms),
            to_vendor_response,
        );
        // The Meraki dashboard verifies the URL with a GET that must return the validator.
        let validator = feed_config.validator.clone();
        Ok(post_route.get(async move || {
            validator.ok_or_else(|| ApiError::not_found("set feeds.meraki.validator"))
        }))
    }

    fn build_mist_route(&self) -> Result<MethodRouter> {
        let Some(feed_config) = &self.config.feeds.mist else {
            return Ok(build_disabled_route(mist::NAME));
        };
        let secret = load_secret(self.config, mist::NAME, feed_config.secret_file.as_deref())?;
        let parser = MistParser::new(&secret, feed_config.period_seconds * 1000);
        Ok(self.state.build_post_route(
            self.feeds.create_feed(mist::NAME).with_deduplication(MIST_DEDUPLICATION_TTL),
            move |headers: &HeaderMap, body, received_ms| {
                let signature = headers.get(mist::SIGNATURE_HEADER).map(HeaderValue::as_bytes);
                parser.parse_body(body, signature.unwrap_or_default(), received_ms)
            },
            to_vendor_response,
        ))
    }

    /// These routes exist without `[feeds.find3]` too, and then accept any family name.
    fn build_find3_routes(&self) -> Result<Router> {
        let parser = Arc::new(match &self.config.feeds.find3 {
            Some(feed_config) => {
                let secret_path = feed_config.secret_file.as_deref();
                let family = load_secret(self.config, find3::NAME, secret_path)?;
                Find3Parser { family: Some(family), period_ms: feed_config.period_seconds * 1000 }
            }
            None => {
                let period_ms = feeds::Find3Config::default().period_seconds * 1000;
                Find3Parser { family: None, period_ms }
            }
        });
        let build_route = |parse_scan: fn(&Find3Parser, &[u8], Millis) -> _| {
            let parser = Arc::clone(&parser);
            self.state.build_post_route(
                self.feeds.create_feed(find3::NAME),
                move |_, body, received_ms| parse_scan(&parser, body, received_ms),
                to_find3_response,
            )
        };
        Ok(Router::new()
            .route("/data", build_route(Find3Parser::parse_active_scan))
            .route("/passive", build_route(Find3Parser::parse_passive_scan)))
    }
}

/// Responds with 404, and logs the first request, since a controller does not show responses.
fn build_disabled_route(vendor: &'static str) -> MethodRouter {
    let warning = Arc::new(Once::new());
    any(async move || {
        let message = format!("feed {vendor} is disabled; add [feeds.{vendor}] to the config");
        warning.call_once(|| tracing::warn!("rejected a message: {message}"));
        ApiError::not_found(message)
    })
}
