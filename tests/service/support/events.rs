//! Compares events with the output of `rssentry replay`.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{InputLine, create_command, run_expecting_success};

/// Returns the events that `rssentry replay` outputs for `lines`.
pub fn run_replay(model: &Path, lines: &[InputLine]) -> Vec<Value> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, InputLine::to_json_lines(lines)).unwrap();
    let output = run_expecting_success(
        create_command().arg("replay").arg(file.path()).arg("--model").arg(model),
    );
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Asserts that each phone has the same events of each type in the same order. Floating-point
/// values may differ by 0.01, which is 1 cm for coordinates.
#[track_caller]
pub fn assert_same_events(actual: &[Value], expected: &[Value]) {
    assert!(!expected.is_empty(), "`expected` is empty");
    let sort_by_stream = |events| {
        let stream_key = |event: &&Value| (event["phone"].to_string(), event["type"].to_string());
        <[Value]>::iter(events).sorted_by_cached_key(stream_key)
    };
    for (actual_event, expected_event) in sort_by_stream(actual).zip(sort_by_stream(expected)) {
        assert!(
            are_approximately_equal(actual_event, expected_event),
            "{} events, expected {}; first mismatch:\n  actual: {actual_event}\nexpected: {expected_event}",
            actual.len(),
            expected.len()
        );
    }
    assert_eq!(actual.len(), expected.len());
}

fn are_approximately_equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter()
                    .all(|(key, a)| b.get(key).is_some_and(|b| are_approximately_equal(a, b)))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() => {
            (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 0.0101
        }
        _ => a == b,
    }
}
