//! Locates the public data sets.
//!
//! A test that needs one is `#[ignore]`d, so that without the data it is reported as ignored and
//! not as passed. `make test` includes those tests when the data is present.

use std::env;
use std::path::PathBuf;

/// Returns the directory of the data set `name`, and panics if it is missing.
pub fn find_data_set(name: &str) -> PathBuf {
    let root = PathBuf::from(env::var_os("TEST_DATA").unwrap_or("../shared/data".into()));
    let directory = root.join(name);
    assert!(directory.exists(), "{} is missing; set TEST_DATA", directory.display());
    directory
}
