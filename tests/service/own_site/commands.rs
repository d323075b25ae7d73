//! The `init` and `survey` commands, in cases that `docs/site.md` does not cover.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use itertools::Itertools;
use jiff::Timestamp;
use rssentry::site::survey::CsvOptions;
use rssentry::site::{Location, Site, Survey};
use serde_json::json;
use tempfile::TempDir;

use super::{create_directory_with, start_survey};
use crate::support::{
    Service, assert_contains, create_command, get_model_directory, run_expecting_failure,
    run_expecting_success, wait_until,
};

const SITE_TOML: &[u8] = b"[[point]]\nname = 'Desk'\nfloor = 2\nx = 3\ny = -4.5\n\
                      [[ap]]\nname = 'lobby'\nmacs = ['00-00-5E-00-53-0*']\n";

/// An initialized site directory, and a service that runs in it.
struct SurveyFixture {
    directory: TempDir,
    service: Service,
}

impl SurveyFixture {
    fn start(options: &[&str]) -> Self {
        let directory = create_directory_with(&[("site.toml", SITE_TOML)]);
        run_expecting_success(create_command().arg("init").arg(directory.path()));
        let mut command = create_command();
        command.args(["run", "--config", "rssentry.toml", "--listen", "127.0.0.1:0"]).args(options);
        Self {
            service: Service::spawn(command.current_dir(&directory)).wait_until_ready(),
            directory,
        }
    }

    fn create_survey_command(&self, arguments: &[&str]) -> Command {
        let mut survey = create_command();
        survey.args(["survey", "--phone", "my phone", "--config", "rssentry.toml", "--url"]);
        survey.arg(self.service.format_url("")).args(arguments).current_dir(&self.directory);
        survey
    }

    /// Each of `readings` is an offset from now in seconds, the last byte of the AP's MAC, and dBm.
    fn post_readings(
        &self,
        phone: &str,
        period_ms: u32,
        readings: impl IntoIterator<Item = (i64, u8, i8)>,
    ) {
        let now_ms = Timestamp::now().as_millisecond();
        let build_record = |(offset_s, ap, dbm)| {
            let ts = now_ms + 1000 * offset_s;
            let ap = format!("00:00:5e:00:53:{ap:02x}");
            json!({"phone": phone, "ts": ts, "ap": ap, "dbm": dbm, "period_ms": period_ms})
        };
        assert_eq!(
            self.service.post_readings(&readings.into_iter().map(build_record).join("\n")).0,
            200
        );
    }

    fn load_survey(&self) -> Option<Survey> {
        Survey::load(&[self.directory.path().join("survey.csv")], &CsvOptions::default()).ok()
    }
}

#[test]
fn init_creates_private_secrets_and_never_overwrites_a_file() {
    let [first, second] = [(); 2].map(|()| TempDir::new().unwrap());
    let run_init = |directory: &TempDir| {
        run_expecting_success(create_command().arg("init").arg(directory.path()))
    };
    let read_secrets = |directory: &TempDir| {
        let files =
            fs::read_dir(directory.path().join("data")).unwrap().map(|entry| entry.unwrap().path());
        let is_private = |file: &_| fs::metadata(file).unwrap().permissions().mode() & 0o077 == 0;
        files
            .sorted()
            .inspect(|file| assert!(is_private(file)))
            .map(|file| fs::read(file).unwrap())
            .collect_vec()
    };
    assert_contains(&run_init(&first), "meraki.secret");
    run_init(&second);
    let original_secrets = read_secrets(&first);
    assert!(
        original_secrets.len() >= 6
            && original_secrets.iter().chain(&read_secrets(&second)).all_unique()
    );

    fs::write(first.path().join("site.toml"), SITE_TOML).unwrap();
    assert_contains(&run_init(&first), "Kept");
    assert_eq!(fs::read(first.path().join("site.toml")).unwrap(), SITE_TOML);
    assert_eq!(read_secrets(&first), original_secrets);
}

#[test]
fn commented_examples_in_generated_files_are_valid() {
    let directory =
        create_directory_with(&[("aps.csv", b"name,mac\n"), ("ground.png", super::PNG_HEADER)]);
    run_expecting_success(create_command().arg("init").arg(directory.path()));
    let is_example = |line: &&str| line.starts_with('[') || line.split(' ').nth(1) == Some("=");
    let uncomment_examples = |name| {
        let file = directory.path().join(name);
        let text = fs::read_to_string(&file).unwrap();
        let mut lines =
            text.lines().map(|line| line.strip_prefix("# ").filter(is_example).unwrap_or(line));
        fs::write(&file, lines.join("\n")).unwrap();
        file
    };
    let Site { floors, zones, aps, points, .. } =
        Site::load(Some(&uncomment_examples("site.toml"))).unwrap();
    assert_eq!([floors.len(), zones.len(), aps.len(), points.len()], [1, 2, 1, 1]);
    // The certificate files do not exist. Reaching the token file shows that every key is valid.
    let mut survey = create_command();
    survey.args(["survey", "here", "--phone", "p", "--token-file", "absent", "--config"]);
    assert_contains(
        &run_expecting_failure(
            survey.arg(uncomment_examples("rssentry.toml")).current_dir(&directory),
        ),
        "cannot read absent",
    );
}

#[test]
fn survey_on_a_slow_feed_records_complete_scans_of_its_phone_after_the_start() {
    let fixture = SurveyFixture::start(&["--role", "ingest"]);
    let survey = start_survey(&mut fixture.create_survey_command(&["desk"]));
    fixture.post_readings("another phone", 30_000, [(60, 0x20, -30)]);
    // The second reading aggregates a period that began before the recording.
    fixture.post_readings("my phone", 30_000, [(-40, 0x20, -30), (5, 0x20, -30)]);
    let rounds = (0..8).cartesian_product([(0, 0x01, -50), (7, 0x20, -60), (14, 0x30, -70)]);
    fixture.post_readings(
        "my phone",
        30_000,
        rounds.map(|(round, (offset_s, ap, dbm))| (40 + 30 * round + offset_s, ap, dbm)),
    );

    let output = String::from_utf8(survey.wait_with_output().unwrap().stdout).unwrap();
    assert_contains(&output, "-50 dBm  lobby");
    let scans = fixture.load_survey().unwrap().scans;
    assert_eq!(scans.len(), 5);
    for scan in &scans {
        assert_eq!(scan.readings.iter().map(|reading| reading.dbm).collect_vec(), [-50, -60, -70]);
        assert_eq!(scan.location, Location { building: 0, floor: 2, x: 3.0, y: -4.5 });
        assert_eq!(scan.label.as_deref(), Some("Desk"));
    }
}

#[test]
fn survey_scan_limit_leaves_no_partial_scan() {
    let fixture = SurveyFixture::start(&["--role", "ingest"]);
    let mut survey = start_survey(&mut fixture.create_survey_command(&["desk", "--scans", "4"]));
    let scans = (2..12).cartesian_product([0x01, 0x20, 0x30]);
    fixture.post_readings("my phone", 0, scans.map(|(offset_s, ap)| (offset_s, ap, -50)));
    assert!(survey.wait().unwrap().success());
    let scans = fixture.load_survey().unwrap().scans;
    assert_eq!(scans.iter().map(|scan| scan.readings.len()).collect_vec(), [3; 4]);
}

#[test]
fn survey_averages_readings_with_the_same_timestamp() {
    let fixture = SurveyFixture::start(&["--role", "ingest"]);
    let mut survey = start_survey(&mut fixture.create_survey_command(&["desk", "--scans", "1"]));
    fixture.post_readings("my phone", 0, [(2, 1, -50), (2, 1, -60)]);
    assert!(survey.wait().unwrap().success());
    assert_eq!(fixture.load_survey().unwrap().scans[0].readings[0].dbm, -55);
}

#[test]
fn survey_labels_are_case_insensitive() {
    let rows = b"label,a,b\nOWL,-50,-60\nOwl,-51,-61\neagle,-70,-40\nOwl,-52,-62\n";
    let directory = create_directory_with(&[("survey.csv", rows)]);
    let survey =
        Survey::load(&[directory.path().join("survey.csv")], &CsvOptions::default()).unwrap();
    let labels = survey.scans.into_iter().filter_map(|scan| scan.label).collect_vec();
    assert_eq!(labels, ["Owl", "Owl", "eagle", "Owl"]);
}

#[test]
fn survey_rejects_a_malformed_mac_or_url() {
    let data_directory = TempDir::new().unwrap();
    for (phone, url, expected_fragment) in [
        ("00:00:5e:00:53", "http://127.0.0.1:0", "six pairs"),
        ("00-00-5e-00-53-xf", "http://127.0.0.1:0", "six pairs"),
        (" ", "http://127.0.0.1:0", "six pairs"),
        ("00:00:5e:00:53:af", "127.0.0.1:0", "https://HOST:PORT"),
    ] {
        let mut survey = create_command();
        survey.args(["survey", "desk", "--phone", phone, "--url", url, "--data-dir"]);
        let output = survey.arg(data_directory.path()).output().unwrap();
        assert_contains(str::from_utf8(&output.stderr).unwrap(), expected_fragment);
    }
}

#[test]
fn interrupted_survey_keeps_its_recorded_scans() {
    let fixture = SurveyFixture::start(&["--role", "ingest"]);
    let label = "=cmd|\"a, b\"";
    for (run_number, arguments) in [(1, &[label][..]), (2, &["--at", "-1,2", "--floor", "-1"])] {
        let mut survey = start_survey(&mut fixture.create_survey_command(arguments));
        fixture.post_readings("my phone", 0, [(2, 1, -50), (2, 1, -50), (4, 1, -52)]);
        wait_until("the rows", || {
            fixture.load_survey().is_some_and(|saved| saved.scans.len() == 2 * run_number)
        });
        // SIGTERM, because a shell's background job ignores SIGINT.
        run_expecting_success(Command::new("kill").args(["-s", "TERM", &survey.id().to_string()]));
        survey.wait().unwrap();
    }
    let text = fs::read_to_string(fixture.directory.path().join("survey.csv")).unwrap();
    assert_eq!(text.lines().count(), 5);
    assert_contains(&text, "\n\"'=cmd");
    let scans = fixture.load_survey().unwrap().scans;
    assert_eq!(scans.iter().filter(|scan| scan.label.as_deref() == Some(label)).count(), 2);
    assert!(
        scans
            .iter()
            .any(|scan| scan.location == Location { building: 0, floor: -1, x: -1.0, y: 2.0 })
    );
}

#[test]
fn survey_uses_the_coordinates_of_a_point_created_through_the_api() {
    let fixture = SurveyFixture::start(&["--model", get_model_directory().to_str().unwrap()]);
    let point = json!({"name": "door", "x": 7.5, "y": 1.0}).to_string();
    let request = fixture
        .service
        .create_client()
        .put(fixture.service.format_url("/v1/points/door"))
        .content_type("application/json");
    assert!(request.send(point).unwrap().status().is_success());
    wait_until("the point", || fixture.service.get("/v1/site").1.contains("door"));
    let mut survey = start_survey(&mut fixture.create_survey_command(&["door", "--scans", "1"]));
    fixture.post_readings("my phone", 0, [(2, 1, -50)]);
    assert!(survey.wait().unwrap().success());
    assert_eq!(
        fixture.load_survey().unwrap().scans[0].location,
        Location { x: 7.5, y: 1.0, ..Location::default() }
    );
}

#[test]
fn survey_failure_reports_its_cause() {
    let fixture = SurveyFixture::start(&["--role", "ingest"]);
    let incompatible_file = fixture.directory.path().join("incompatible.csv");
    fs::write(&incompatible_file, "x;y;one\n").unwrap();
    assert_contains(
        &run_expecting_failure(&mut fixture.create_survey_command(&[
            "desk",
            "--out",
            "incompatible.csv",
        ])),
        "--out",
    );
    assert_eq!(fs::read_to_string(incompatible_file).unwrap(), "x;y;one\n");
    assert_contains(
        &run_expecting_failure(&mut fixture.create_survey_command(&["a\nb"])),
        "control character",
    );

    let survey = start_survey(&mut fixture.create_survey_command(&["desk"]));
    fixture.service.send_signal("TERM");
    let output = survey.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(str::from_utf8(&output.stderr).unwrap(), "lost the connection to the service");
}
