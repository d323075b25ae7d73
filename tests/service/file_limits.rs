//! Oversized input files are rejected within 1 GiB of memory, with a short error.

use std::fs;
use std::io::Write;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

use crate::support::*;

const MIB: usize = 1 << 20;
const MAX_OUTPUT_BYTES: usize = 5000;

/// Runs `rssentry ARGUMENTS` in `directory` with its heap limited to 1 GiB, and returns its output.
#[track_caller]
fn run_with_memory_limit(directory: &TempDir, arguments: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -d 1048576 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_rssentry")]);
    command.args(arguments.split(' ')).current_dir(directory).env("RSSENTRY_DATA_DIR", "data");
    let output = run_expecting_failure(&mut command);
    assert!(output.len() < MAX_OUTPUT_BYTES, "{arguments} printed {} bytes", output.len());
    output
}

#[track_caller]
fn check_site(directory: &TempDir, site: &str) -> String {
    fs::write(directory.path().join("site.toml"), site).unwrap();
    run_with_memory_limit(directory, "check --role ingest --site site.toml")
}

/// Writes `input.csv.gz`, which decompresses to `header` and about 3 GiB of repetitions of `text`.
fn write_gzip_bomb(directory: &TempDir, header: &str, text: &str) {
    let compress = |text: &str| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let members = compress(&text.repeat(MIB / text.len())).repeat(3 << 10);
    fs::write(directory.path().join("input.csv.gz"), [compress(header), members].concat()).unwrap();
}

#[test]
fn gzip_bombs_are_rejected_by_every_csv_reader() {
    const TRAIN: &str = "train input.csv.gz --out model";
    const OUTAGES: &str = "outages input.csv.gz";
    const CHECK: &str = "check --role ingest --site site.toml";
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("site.toml"), "inventory = 'input.csv.gz'").unwrap();
    let wide_header = format!("x,y{}\n", String::from_iter((0..45).map(|ap| format!(",ap{ap}"))));
    let wide_row = format!("0,0{}\n", ",-9".repeat(45));
    let long_label_row = format!("{},-50,-60,-70\n", "a".repeat(10_000));
    for (arguments, header, text, expected) in [
        (TRAIN, "", ",", "more than 25000 columns"),
        (TRAIN, "x,y,ap1\n", "0", "longer than 4 MiB"),
        (TRAIN, "x,y,ap1\n", ",", "longer than 4 MiB"),
        (TRAIN, "x,y,ap1\n\"", "0\n", "longer than 4 MiB"),
        (TRAIN, "x,y,ap1\n", "0,0,-50\n", "more than 2000000 rows"),
        (TRAIN, "x,y,time,ap,dbm\n", "0,0,0,a,-50\n", "more than 2000000 rows"),
        (TRAIN, &wide_header, &wide_row, "more than 256 MiB"),
        (TRAIN, "label,ap1,ap2,ap3\n", &long_label_row, "more than 256 MiB"),
        (OUTAGES, "time,online\n", "0", "longer than 4 MiB"),
        (OUTAGES, "time,online\n", "1700000000,\n", "more than 2000000 rows"),
        (CHECK, "name,mac\n", "0", "longer than 4 MiB"),
        (CHECK, "name,mac\n", "a,00005e00530*\n", "at most 1000000 MAC addresses"),
    ] {
        write_gzip_bomb(&directory, header, text);
        assert_contains(&run_with_memory_limit(&directory, arguments), expected);
    }
}

#[test]
fn oversized_site_and_config_files_are_rejected() {
    let directory = TempDir::new().unwrap();
    // A dotted key defines the most tables per token.
    let format_dotted_keys = |line_count| {
        String::from_iter((0..line_count).map(|index| format!("k{index}{}=1\n", ".a".repeat(70))))
    };
    let many_macs = format!("[[ap]]\nname = 'a'\nmacs = [{}]", "'00005e00530*',".repeat(270_000));
    for (site, expected) in [
        (format!("zone = [{}]", "{},".repeat(5 * MIB)), "larger than 4 MiB"),
        (format!("zone = [{}]", "{},".repeat(MIB)), "the maximum is 800000"),
        (many_macs, "at most 1000000 MAC addresses"),
        (format_dotted_keys(5590), "unknown field"),
        (format_dotted_keys(5600), "the maximum is 800000"),
    ] {
        assert_contains(&check_site(&directory, &site), expected);
    }
    let output = run_with_memory_limit(&directory, "check --config site.toml");
    assert_contains(&output, "the maximum is 800000");
}

#[test]
fn site_with_the_maximum_number_of_aps_and_points_is_within_the_limits() {
    let aps = (0..20_000).map(|index| {
        format!("[[ap]]\nname = 'ap{index}'\nmacs = ['00005e{index:05x}*']\nfloor = 1\nx = 1.5\ny = 2.5\n")
    });
    let points =
        (0..10_000).map(|index| format!("[[point]]\nname = 'p{index}'\nx = 1.5\ny = 2.5\n"));
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("site.toml");
    fs::write(&path, String::from_iter(aps.chain(points))).unwrap();
    assert_eq!(rssentry::site::Site::load(Some(&path)).unwrap().aps.len(), 20_000);
}

#[test]
fn error_that_quotes_a_long_value_keeps_its_location_and_cause() {
    let directory = TempDir::new().unwrap();
    let long_text = "é".repeat(400_000);
    let output = check_site(&directory, &format!("\nformat = '{long_text}'"));
    assert_contains(&output, "line 2, column 10");
    assert_contains(&output, "expected u32");

    // The ignored column is logged before the error.
    let survey = format!("x,y,{long_text}\n0,0,text\n");
    fs::write(directory.path().join("survey.csv"), survey).unwrap();
    let output = run_with_memory_limit(&directory, "train survey.csv --out model");
    assert_contains(&output, "ignoring columns");

    fs::write(directory.path().join("survey.csv"), format!("x,y,ap1\n{long_text},0,-50\n"))
        .unwrap();
    let output = run_with_memory_limit(&directory, "train survey.csv --out model");
    assert_contains(&output, "line 2");
    assert_contains(&output, "is not a number");
}

#[test]
fn plan_with_too_many_pixels_is_rejected() {
    let directory = TempDir::new().unwrap();
    for (width, height) in [(1_u32 << 31, 1_u32 << 31), (32_768, 1), (20_000, 20_000)] {
        let header = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR";
        let png = [header, &width.to_be_bytes()[..], &height.to_be_bytes(), b"\x08\0\0\0\0"];
        fs::write(directory.path().join("plan.png"), png.concat()).unwrap();
        let output = check_site(&directory, "[[floor]]\nplan = 'plan.png'\nmetres_per_pixel = 0.1");
        assert_contains(&output, &format!("{width} x {height} pixels, but the maximum is 32767"));
    }
}
