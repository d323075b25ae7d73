//! Tests of setting up a new site, from `rssentry init` to the first position.

mod commands;
mod labels;
mod manual;
mod site_files;
mod synthetic_survey;

use std::fs;
use std::io::Read;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// The header of a 2 x 1 PNG image. Validation reads no further.
const PNG_HEADER: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR\0\0\0\x02\0\0\0\x01\x08\0\0\0\0";

/// Returns the code blocks of `docs/site.md` that are tagged `language`.
fn iter_code_blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let fenced = include_str!("../../../docs/site.md").split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn create_directory_with(files: &[(&str, &[u8])]) -> TempDir {
    let directory = TempDir::new().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(directory.path().join(name), bytes).unwrap());
    directory
}

/// Spawns `rssentry survey`, and returns once it logs that it is recording.
fn start_survey(command: &mut Command) -> Child {
    let mut survey = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let stderr = survey.stderr.as_mut().unwrap();
    let mut output = Vec::new();
    while !output.ends_with(b"recording") {
        let mut byte = [0];
        assert_eq!(stderr.read(&mut byte).unwrap(), 1, "{}", String::from_utf8_lossy(&output));
        output.extend(byte);
    }
    survey
}
