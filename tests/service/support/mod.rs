//! Helpers shared by the service tests and the benchmarks.

mod broker;
mod certificate;
mod daemon;
mod deployment;
mod engine;
mod events;
mod service;
mod workload;

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

pub use self::broker::Broker;
pub use self::certificate::create_certificate;
pub use self::daemon::{Daemon, find_free_port};
pub use self::deployment::{Deployment, Partitioning};
pub use self::engine::{EXHIBITION, create_engine, drain_positions, push_tuple, simulate_scan_at};
pub use self::events::{assert_same_events, run_replay};
pub use self::service::{Service, create_http_client};
pub use self::workload::{
    InputLine, Workload, build_flush_lines, build_time_advance, get_model_directory,
};

/// The timeout of every wait. It is long because only a failing test reaches it.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(150);

/// Creates a command that runs the `rssentry` binary under test.
pub fn create_command() -> Command {
    Command::new(env!("CARGO_BIN_EXE_rssentry"))
}

/// Asserts that `command` succeeds, and returns its standard output.
#[track_caller]
pub fn run_expecting_success(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Asserts that `command` exits with code 1, and returns its standard output and standard error.
#[track_caller]
pub fn run_expecting_failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{command:?}: {output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} not found in:\n{text}");
}

/// Calls `poll` until it returns a value, and panics after [`TEST_TIMEOUT`].
#[track_caller]
pub fn wait_for<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start_time = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start_time.elapsed() < TEST_TIMEOUT, "timed out waiting for {description}");
        thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for(description, || condition().then_some(()));
}
