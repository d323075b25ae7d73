//! `rssentry schema`: prints the machine-readable description of an interface.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
use schemars::schema_for;

use crate::config::Config;
use crate::service;
use crate::site::Site;
use crate::wire::{Event, Receipt, RecordFields, Rejection};

/// Print the JSON Schema of a data format, or the OpenAPI document
#[derive(Args)]
#[command(after_help = "Example:\n  rssentry schema event")]
pub struct SchemaArgs {
    name: SchemaName,
}

#[derive(Clone, Copy, ValueEnum)]
enum SchemaName {
    /// An input record: a tuple, a reading or a heartbeat
    Record,
    /// An output event: a position, a zone event, an alert or a verdict
    Event,
    /// A record on the Kafka topic for rejected input
    Rejection,
    /// The response to POST /v1/readings
    Receipt,
    /// The config file of `run`
    Config,
    /// The site file
    Site,
    /// The HTTP API, in OpenAPI 3.1
    Openapi,
}

impl SchemaArgs {
    pub fn run_command(self) -> Result<()> {
        let schema = match self.name {
            SchemaName::Record => schema_for!(RecordFields),
            SchemaName::Event => schema_for!(Event),
            SchemaName::Rejection => schema_for!(Rejection),
            SchemaName::Receipt => schema_for!(Receipt),
            SchemaName::Config => schema_for!(Config),
            SchemaName::Site => schema_for!(Site),
            SchemaName::Openapi => service::build_openapi_document().try_into()?,
        };
        Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&schema)?)?)
    }
}
