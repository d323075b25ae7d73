//! Declares HTTP operations, and builds the OpenAPI 3.1 document from them.
//!
//! Each role declares its own [`Operation`]s. An [`Endpoint`] adds a handler, so that one
//! declaration yields the route, its authorization and its description.

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodRouter, on};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::{Authorizer, TokenRole};

pub const JSON: &str = "application/json";
pub const TEXT: &str = "text/plain";

/// The component name of the error response.
const ERROR_RESPONSE_NAME: &str = "Refusal";

type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

/// The body of a request or a response, in one media type.
struct Content {
    media_type: &'static str,
    generate_schema: SchemaFn,
}

impl Content {
    fn new<T: JsonSchema>(media_type: &'static str) -> Self {
        Self { media_type, generate_schema: SchemaGenerator::subschema_for::<T> }
    }
}

/// The description of one method on one path.
pub struct Operation {
    id: &'static str,
    method: Method,
    path: &'static str,
    summary: &'static str,
    tag: &'static str,
    /// `None` if the operation needs no API token, or checks a secret of its own.
    required_role: Option<TokenRole>,
    generate_query_schema: Option<SchemaFn>,
    request_body: Option<Content>,
    is_body_required: bool,
    /// The media types of the 200 response. With none, the operation responds with 204.
    responses: Vec<Content>,
}

impl Operation {
    /// # Panics
    /// If `route` is not a method, a space and a path, such as `GET /v1/site`.
    pub fn new(id: &'static str, route: &'static str, summary: &'static str) -> Self {
        let (method, path) = route.split_once(' ').expect("`route` has a method and a path");
        Self {
            id,
            method: method.parse().expect("`route` starts with an HTTP method"),
            path,
            summary,
            tag: "",
            required_role: None,
            generate_query_schema: None,
            request_body: None,
            is_body_required: false,
            responses: Vec::new(),
        }
    }

    pub fn with_role(self, role: TokenRole) -> Self {
        Self { required_role: Some(role), ..self }
    }

    pub fn with_tag(self, tag: &'static str) -> Self {
        Self { tag, ..self }
    }

    /// Each field of `T` is a query parameter.
    pub fn with_query<T: JsonSchema>(self) -> Self {
        Self { generate_query_schema: Some(T::json_schema), ..self }
    }

    pub fn with_body<T: JsonSchema>(self, media_type: &'static str) -> Self {
        Self { request_body: Some(Content::new::<T>(media_type)), is_body_required: true, ..self }
    }

    pub fn with_optional_body<T: JsonSchema>(self, media_type: &'static str) -> Self {
        Self { is_body_required: false, ..self.with_body::<T>(media_type) }
    }

    /// Adds a media type to the 200 response. For a stream, `T` is one item.
    pub fn with_response<T: JsonSchema>(mut self, media_type: &'static str) -> Self {
        self.responses.push(Content::new::<T>(media_type));
        self
    }

    pub fn with_handler<T: 'static, S>(self, handler: impl Handler<T, S>) -> Endpoint<S>
    where
        S: Clone + Send + Sync + 'static,
    {
        let method = self.method.clone().try_into().expect("axum can route the method");
        Endpoint { operation: self, handler: on(method, handler) }
    }

    fn to_json(&self, generator: &mut SchemaGenerator) -> Value {
        let responses = self.describe_responses(generator);
        let mut operation = json!({
            "operationId": self.id,
            "summary": self.summary,
            "tags": [self.tag],
            "security": self.describe_security(),
            "parameters": self.describe_parameters(generator),
            "responses": responses,
        });
        if let Some(Content { media_type, generate_schema }) = self.request_body {
            operation["requestBody"] = json!({
                "required": self.is_body_required,
                "content": { media_type: { "schema": generate_schema(generator) } },
            });
        }
        operation
    }

    fn describe_security(&self) -> Vec<Value> {
        let roles = self.required_role.into_iter().flat_map(TokenRole::list_sufficient_roles);
        roles.map(|role| json!({ get_scheme_name(role): [] })).collect()
    }

    fn describe_parameters(&self, generator: &mut SchemaGenerator) -> Vec<Value> {
        let path_names = self.path.split(['{', '}']).skip(1).step_by(2);
        let path_parameters = path_names.map(|name| {
            json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } })
        });
        let query_schema: Value = (self.generate_query_schema)
            .map(|generate_schema| generate_schema(generator).into())
            .unwrap_or_default();
        let required_names = query_schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let properties = query_schema["properties"].as_object().into_iter().flatten();
        let query_parameters = properties.map(|(name, schema)| {
            let is_required = required_names.iter().any(|required_name| required_name == name);
            json!({ "name": name, "in": "query", "required": is_required, "schema": schema })
        });
        path_parameters.chain(query_parameters).collect()
    }

    fn describe_responses(&self, generator: &mut SchemaGenerator) -> Value {
        let error = json!({ "$ref": format!("#/components/responses/{ERROR_RESPONSE_NAME}") });
        let mut responses = json!({ "4XX": error, "5XX": error });
        let status = if self.responses.is_empty() { "204" } else { "200" };
        responses[status]["description"] = "Success.".into();
        for Content { media_type, generate_schema } in &self.responses {
            responses[status]["content"][media_type]["schema"] = generate_schema(generator).into();
        }
        responses
    }
}

/// An operation and its handler, whose router state is `S`.
pub struct Endpoint<S> {
    operation: Operation,
    handler: MethodRouter<S>,
}

impl<S: Clone + Send + Sync + 'static> Endpoint<S> {
    pub fn into_operation(self) -> Operation {
        self.operation
    }

    /// Builds the route, which enforces the operation's role. An operation without one must
    /// check a token of its own, because any origin may call it.
    pub fn into_router(self, state: S, authorizer: &Authorizer) -> Router {
        let router = Router::new().route(self.operation.path, self.handler).with_state(state);
        match self.operation.required_role {
            Some(role) => authorizer.require_role(role, router),
            None => Authorizer::allow_any_origin(router),
        }
    }
}

pub fn build_document(operations: impl IntoIterator<Item = Operation>) -> Value {
    let mut generator = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let mut paths = json!({});
    for operation in operations {
        let method = operation.method.as_str().to_lowercase();
        paths[operation.path][method] = operation.to_json(&mut generator);
    }
    let error_schema = json!({ "type": "object", "properties": { "error": { "type": "string" } } });
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "rssentry",
            "version": "1",
            "description": "Times are Unix milliseconds. \
                From an analyst or an admin, a phone's MAC address is accepted in place of its \
                pseudonym.",
        },
        "servers": [{ "url": "http://127.0.0.1:8470" }],
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": describe_security_schemes(),
            "responses": {
                ERROR_RESPONSE_NAME: {
                    "description": "The request failed. `error` gives the reason.",
                    "content": { JSON: { "schema": error_schema } },
                },
            },
        },
    })
}

fn get_scheme_name(role: TokenRole) -> &'static str {
    role.token_file().unwrap_or(role.as_str())
}

fn describe_security_schemes() -> Value {
    let mut schemes = json!({});
    for role in TokenRole::ALL {
        let description = match role.token_file() {
            Some(file) => {
                format!("A token with the role {role}, such as {file} in the data directory.")
            }
            None => format!("A token with the role {role}."),
        };
        schemes[get_scheme_name(role)] =
            json!({ "type": "http", "scheme": "bearer", "description": description });
    }
    schemes
}
