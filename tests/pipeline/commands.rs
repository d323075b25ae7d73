//! Runs the offline commands on the files that `rssentry demo --out` writes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{CommandOutput, run_rssentry};

struct Demo {
    directory: PathBuf,
    stdout: String,
}

static DEMO: LazyLock<Demo> = LazyLock::new(|| {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("commands");
    fs::remove_dir_all(&directory).ok();
    fs::create_dir_all(&directory).unwrap();
    let output = run_rssentry(&directory, "demo --out .");
    assert!(output.succeeded, "{}", output.stderr);
    Demo { directory, stdout: output.stdout }
});

impl Demo {
    fn run_command(&self, arguments: &str) -> CommandOutput {
        run_rssentry(&self.directory, arguments)
    }

    fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.directory.join(name)).unwrap()
    }

    fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.directory.join(name), contents).unwrap();
    }

    fn create_subdirectory(&self, name: &str) {
        fs::create_dir(self.directory.join(name)).unwrap();
    }

    /// Returns the name and contents of each file in the subdirectory `name`, sorted by name.
    fn read_subdirectory(&self, name: &str) -> Vec<(String, Vec<u8>)> {
        let entries = fs::read_dir(self.directory.join(name)).unwrap().map(Result::unwrap);
        let mut files: Vec<_> = entries
            .map(|entry| {
                (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
            })
            .collect();
        files.sort();
        files
    }
}

#[test]
fn demo_alerts_on_the_attacker_and_tracks_the_victim() {
    let stdout = &DEMO.stdout;
    assert!(stdout.contains("visitor-1  ALERT mac_spoofing open"), "{stdout}");
    assert!(stdout.contains("visitor-1  is at the falcon"), "{stdout}");
    assert!(!stdout.contains("visitor-1  is at the eagle"), "{stdout}");
}

#[test]
fn train_is_deterministic_per_seed_and_replaces_an_existing_model() {
    let train_and_replay = |model: &str, seed: u32| {
        let output =
            DEMO.run_command(&format!("train survey.csv --steps 100 --out {model} --seed {seed}"));
        assert!(output.stdout.contains("held-out scans") && output.stdout.contains("mean error"));
        DEMO.run_command(&format!("replay readings.jsonl --model {model}")).parse_json_lines()
    };
    let first_events = train_and_replay("first", 1);
    assert_ne!(first_events, train_and_replay("second", 2));
    assert_eq!(first_events, train_and_replay("second", 1));
}

#[test]
fn train_rejects_an_output_directory_with_unrelated_files() {
    DEMO.create_subdirectory("photos");
    DEMO.write_file("photos/eagle.jpg", "image");
    DEMO.run_command("train survey.csv --out photos")
        .assert_fails_with(&["eagle.jpg", "new or empty directory"]);
    assert_eq!(DEMO.read_subdirectory("photos"), [("eagle.jpg".into(), b"image".to_vec())]);
}

#[test]
fn missing_corrupt_or_newer_model_gives_a_one_line_error() {
    let run_replay =
        |model: &str| DEMO.run_command(&format!("replay readings.jsonl --model {model}"));
    run_replay("missing")
        .assert_fails_with(&["no model in the directory missing (model.json", "rssentry train"]);

    let model_files = DEMO.read_subdirectory("model");
    let restore_copy = || {
        for (name, bytes) in &model_files {
            DEMO.write_file(&format!("copy/{name}"), bytes);
        }
    };
    DEMO.create_subdirectory("copy");
    for (name, bytes) in &model_files {
        restore_copy();
        DEMO.write_file(&format!("copy/{name}"), &bytes[..bytes.len() / 2]);
        run_replay("copy").assert_fails_with(&["is corrupt", name, "rssentry train"]);
    }
    restore_copy();
    DEMO.write_file("copy/model.json", r#"{"format": 99}"#);
    run_replay("copy").assert_fails_with(&["format 99", "upgrade"]);
}

#[test]
fn replay_rejects_invalid_records_and_processes_the_rest() {
    let valid_records = DEMO.read_file("readings.jsonl");
    let (first_record, other_records) = valid_records.split_once('\n').unwrap();
    let oversized_record =
        format!(r#"{{"phone":"p","ts":1,"rss":{{}},"note":"{}"}}"#, "x".repeat(100_000));
    let invalid_records = [
        "{invalid",
        r#"{"ts":1,"rss":{"AP01":-50}}"#,
        r#"{"phone":"p","ts":1,"rss":{"AP01":9}}"#,
        &oversized_record,
    ]
    .join("\n");

    DEMO.write_file("mixed.jsonl", format!("{first_record}\n{invalid_records}\n{other_records}"));
    let output = DEMO.run_command("replay mixed.jsonl --model model --explain");
    let expected_output = DEMO.run_command("replay readings.jsonl --model model --explain");
    assert_eq!(output.parse_json_lines(), expected_output.parse_json_lines());
    for expected_message in [
        "line 2 rejected: malformed JSON",
        "line 3 rejected: a record with `rss` or `dbm` needs a `phone`",
        "line 4 rejected: RSS 9 is out of range",
        "line 5 rejected: the record is too large",
    ] {
        assert!(output.stderr.contains(expected_message), "{}", output.stderr);
    }

    DEMO.write_file("invalid.jsonl", invalid_records);
    assert!(!DEMO.run_command("replay invalid.jsonl --model model").succeeded);
}

#[test]
fn evaluate_prints_the_metrics_of_each_scenario() {
    let rows = DEMO
        .run_command("evaluate walks.csv --model model --json --scenario tracks,mac-parked:20-30")
        .parse_json_lines();
    assert_eq!(rows[0]["scenario"], "tracks");
    assert_eq!(rows[0]["walks"], 3);
    assert!((0.5..4.0).contains(&rows[0]["mean_m"].as_f64().unwrap()));
    assert_eq!(rows[1]["victims_alerted"], 100);
}

#[test]
fn evaluate_scores_recordings_on_each_feed() {
    let scenarios = "clean,clean@bare-period:10,pair:15-100x2@tuples,pair:900-999";
    let output = DEMO.run_command(&format!(
        "evaluate walks.csv --model model --json --max-clock-offset-ms 300 --scenario {scenarios}"
    ));
    let rows = output.parse_json_lines();
    let names: Vec<_> = rows.iter().map(|row| row["scenario"].as_str().unwrap()).collect();
    assert_eq!(names.join(","), scenarios);
    assert_eq!((&rows[0]["phones"], &rows[0]["false_alerts"]), (&3.into(), &0.into()));
    assert!((0.5..5.0).contains(&rows[0]["mean_m"].as_f64().unwrap()), "{}", rows[0]);
    assert_ne!(rows[1]["mean_m"], rows[0]["mean_m"]);
    assert_eq!(rows[2]["alerted"], 100, "{}", rows[2]);
    assert!(rows[2]["control_mean_m"].as_f64().unwrap() < 5.0, "{}", rows[2]);
    assert_eq!(rows[3]["pairs"], 0);
    assert!(output.stderr.contains("pair:900-999 has nothing to score"), "{}", output.stderr);

    DEMO.run_command("evaluate walks.csv --model model --papers survey.csv --scenario clean")
        .assert_fails_with(&["clean cannot be combined with --papers"]);
}

#[test]
fn evaluate_warns_if_a_scenario_has_nothing_to_score() {
    let walks = DEMO.read_file("walks.csv");
    let single_walk: Vec<_> = walks
        .lines()
        .filter(|line| !line.contains("visitor-2") && !line.contains("visitor-3"))
        .collect();
    DEMO.write_file("single.csv", single_walk.join("\n"));
    let output =
        DEMO.run_command("evaluate single.csv --model model --json --scenario mac-parked:50-100");
    assert!(output.parse_json_lines()[0]["floor"].is_null());
    assert!(output.stderr.contains("nothing to score"), "{}", output.stderr);
}

#[test]
fn evaluate_writes_a_self_contained_report_with_escaped_names() {
    for (source, target) in [("survey.csv", "markup.csv"), ("walks.csv", "<b>.csv")] {
        DEMO.write_file(target, DEMO.read_file(source).replace("hall", "<script>"));
    }
    DEMO.run_command("evaluate <b>.csv --model model")
        .assert_fails_with(&["no building \"<script>\"", "hall"]);
    assert!(DEMO.run_command("train markup.csv --steps 100 --out markup").succeeded);
    let output = DEMO.run_command("evaluate <b>.csv --model markup --report report.html");
    assert!(output.stdout.contains("mac-walker:0-50"), "{}", output.stderr);
    let report = DEMO.read_file("report.html");
    assert!(report.matches("<svg").count() >= 5 && report.contains("&lt;script&gt;"));
    assert!(!report.contains("<script") && !report.contains("<b>") && !report.contains("src="));
}

#[test]
fn evaluate_scores_the_baseline_methods() {
    let options =
        "--papers survey.csv --epochs 3 --json --scenario scans,mac-parked:50-100,ap-random:3";
    let rows =
        DEMO.run_command(&format!("evaluate walks.csv --model model {options}")).parse_json_lines();
    let get_metric = |method: &str, scenario: &str, name: &str| {
        let row = rows.iter().find(|row| row["method"] == method && row["scenario"] == scenario);
        row.unwrap()[name].as_f64().unwrap()
    };
    assert!(get_metric("KNN", "scans", "mean_m") < 6.0);
    assert!(get_metric("CNN, T = 3", "scans", "floor") > 90.0);
    assert!(get_metric("KNN", "ap-random:3", "mean_m") > get_metric("KNN", "scans", "mean_m"));
    assert!(get_metric("KNN", "mac-parked:50-100", "hijacked") > 90.0);
}

#[test]
fn thread_count_does_not_change_the_events_of_any_phone() {
    // Enough copies of the demo's phones to fill several input blocks.
    const COPY_COUNT: usize = 60;
    let copy_record = |line: &str| -> String {
        (0..COPY_COUNT).map(|index| line.replace("visitor-", &format!("{index}-")) + "\n").collect()
    };
    let records: String = DEMO.read_file("readings.jsonl").lines().map(copy_record).collect();
    DEMO.write_file("copies.jsonl", records);
    let [single_threaded, multi_threaded] = [1, 3].map(|thread_count| {
        let arguments =
            format!("replay copies.jsonl --model model --explain --threads {thread_count}");
        let mut events = DEMO.run_command(&arguments).parse_json_lines();
        events.sort_by_cached_key(|event| event["phone"].to_string());
        events
    });
    let is_opened_alert = |event: &&Value| event["state"] == "open";
    assert_eq!(single_threaded.iter().filter(is_opened_alert).count(), COPY_COUNT);
    assert!(single_threaded == multi_threaded, "the events differ between 1 and 3 threads");
}

#[test]
fn shell_completions_list_every_subcommand() {
    let help = run_rssentry(Path::new("."), "--help");
    let completions = run_rssentry(Path::new("."), "completions bash");
    let (_, command_section) = help.stdout.split_once("Commands:\n").unwrap();
    let subcommands: Vec<_> = command_section
        .lines()
        .map_while(|line| line.split_whitespace().next())
        .filter(|&subcommand| subcommand != "help")
        .collect();
    assert!(subcommands.len() > 10);
    for subcommand in subcommands {
        assert!(completions.stdout.contains(subcommand), "{subcommand}");
    }
}
