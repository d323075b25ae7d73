//! The committed JSON Schemas match the Rust types.

use std::fs;

use crate::support::*;

#[test]
fn schema_files_match_generated_schemas() {
    for name in ["record", "event", "rejection", "receipt", "config", "site"] {
        let committed = fs::read_to_string(format!("schemas/{name}.json")).unwrap();
        assert!(
            run_expecting_success(create_command().args(["schema", name])) == committed,
            "{name}.json is out of date; run `make schemas`"
        );
    }
}
