//! Opens each stored format as release 0.1.0 wrote it, and asserts its contents.
//!
//! `tests/fixtures/0.1.0/README.md` describes the fixtures and the simulation behind the values.

mod ap_monitor;
mod deployment_record;
mod fixtures;
mod history;
mod model;
mod phone_state;
mod secrets;
mod shared_store;
mod sinks;
mod site_file;
