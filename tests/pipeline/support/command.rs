//! Runs the `rssentry` binary and captures its output.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

pub struct CommandOutput {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Asserts that the command succeeded, and parses each line of `stdout`.
    #[track_caller]
    pub fn parse_json_lines(&self) -> Vec<Value> {
        assert!(self.succeeded, "{}", self.stderr);
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts that the command failed and printed only one error line, with all of `fragments`.
    #[track_caller]
    pub fn assert_fails_with(&self, fragments: &[&str]) {
        assert!(!self.succeeded && self.stdout.is_empty());
        assert_eq!(self.stderr.lines().count(), 1, "{}", self.stderr);
        assert!(fragments.iter().all(|fragment| self.stderr.contains(fragment)), "{}", self.stderr);
    }
}

/// Runs `rssentry` in `directory`. `arguments` is split at spaces.
pub fn run_rssentry(directory: &Path, arguments: &str) -> CommandOutput {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rssentry"));
    let output = command.current_dir(directory).args(arguments.split(' ')).output().unwrap();
    CommandOutput {
        succeeded: output.status.success(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}
