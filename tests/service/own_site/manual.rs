//! Runs the commands of `docs/site.md` against a simulated Meraki feed.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use itertools::Itertools;
use jiff::Timestamp;
use rssentry::sim::{self, EXHIBITS, SeededRng};
use rssentry::site::Survey;
use rssentry::site::survey::CsvOptions;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{iter_code_blocks, start_survey};
use crate::support::{
    Service, assert_contains, create_command, create_http_client, run_expecting_success,
    simulate_scan_at,
};

const SURVEYOR_MAC: &str = "00:00:5e:00:53:af";

/// Executes the documented commands, and simulates the feed.
struct ManualRunner {
    directory: PathBuf,
    service: Option<Service>,
    rng: SeededRng,
}

fn find_exhibit_index(name: &str) -> usize {
    EXHIBITS.iter().position(|&(exhibit, _)| exhibit == name).unwrap()
}

impl ManualRunner {
    /// Overrides the documented port through the environment, because it may be in use.
    fn build_command(&self, arguments: &[&str]) -> Command {
        let port = self.service.as_ref().map_or(0, |service| service.port);
        let mut command = create_command();
        command.args(arguments).current_dir(&self.directory);
        command.env("RSSENTRY_LISTEN", format!("127.0.0.1:{port}"));
        command
    }

    /// Posts a Meraki v3 batch, newest first. Each stay is an exhibit index and seconds from now.
    fn post_meraki_batch(&mut self, phone: &str, stays: &[(usize, std::ops::Range<i64>)]) {
        let now_s = Timestamp::now().as_second();
        let samples = stays.iter().flat_map(|(exhibit_index, stay)| {
            stay.clone().map(move |offset_s| (*exhibit_index, offset_s))
        });
        let locations = samples.rev().map(|(exhibit_index, offset_s)| {
            let scan = simulate_scan_at(phone, exhibit_index, 0, &mut self.rng);
            let records = scan.readings.into_iter().map(|reading| {
                let ap_mac = format!("00:00:5e:00:53:{:02x}", { reading.ap });
                json!({"apMac": ap_mac, "rssi": reading.dbm})
            });
            let time = Timestamp::from_second(now_s + offset_s).unwrap();
            json!({"time": time, "rssiRecords": records.collect_vec()})
        });
        let observation = json!({"clientMac": phone, "locations": locations.collect_vec()});
        let secret = fs::read_to_string(self.directory.join("data/meraki.secret")).unwrap();
        let batch = json!({
            "version": "3.0", "secret": secret.trim(), "type": "WiFi",
            "data": {"observations": [observation]},
        });
        let url = self.service.as_ref().unwrap().format_url("/v1/feeds/meraki");
        assert_eq!(create_http_client().post(url).send(batch.to_string()).unwrap().status(), 200);
    }

    /// The batch also has readings from before the recording, at another exhibit.
    fn run_survey(&mut self, arguments: &[&str]) {
        assert!(arguments.contains(&SURVEYOR_MAC));
        let survey = start_survey(&mut self.build_command(arguments));
        self.post_meraki_batch(
            SURVEYOR_MAC,
            &[(find_exhibit_index("kestrel"), -60..-20), (find_exhibit_index(arguments[1]), 2..32)],
        );
        let output = survey.wait_with_output().unwrap();
        assert!(output.status.success());
        assert_contains(str::from_utf8(&output.stdout).unwrap(), "Recorded 30 scans");
    }

    /// Executes one documented command. Returns the process if the command is `curl`.
    fn execute_line(&mut self, line: &str) -> Option<Child> {
        match line.split_whitespace().collect_vec()[..] {
            ["cd", directory] => self.directory.push(directory),
            ["rssentry", "run", ref rest @ ..] => {
                self.service.take().map(Service::stop);
                self.service = Some(
                    Service::spawn(self.build_command(&["run"]).args(rest)).wait_until_ready(),
                );
            }
            ["rssentry", ref arguments @ ..] if arguments[0] == "survey" => {
                self.run_survey(arguments)
            }
            ["rssentry", ref arguments @ ..] => {
                drop(run_expecting_success(&mut self.build_command(arguments)))
            }
            ["curl", ..] => {
                let port = self.service.as_ref().unwrap().port.to_string();
                let script = format!("{} --noproxy '*' -D - -m 150", line.replace("8470", &port));
                let mut shell = Command::new("sh");
                shell.args(["-c", &script]).current_dir(&self.directory);
                return Some(shell.stdout(Stdio::piped()).spawn().unwrap());
            }
            _ => panic!("unsupported command `{line}`"),
        }
        None
    }
}

fn assert_survey_contents(file: &Path) {
    let survey = Survey::load(&[file.into()], &CsvOptions::default()).unwrap();
    let counts = survey.scans.iter().counts_by(|scan| scan.label.clone().unwrap());
    assert_eq!(counts.into_values().collect_vec(), [30, 30, 30]);
    let mut lines = BufReader::new(File::open(file).unwrap()).lines();
    assert!(lines.all(|line| !line.unwrap().contains(SURVEYOR_MAC)));
}

#[test]
fn documented_commands_lead_from_init_to_correct_position_ids() {
    let directory = TempDir::new().unwrap();
    let mut runner = ManualRunner {
        directory: directory.path().into(),
        service: None,
        rng: sim::create_rng(1, "manual"),
    };
    let commands = iter_code_blocks("sh").flat_map(str::lines);
    let mut curl =
        commands.filter_map(|line| runner.execute_line(line)).exactly_one().ok().unwrap();
    assert_survey_contents(&runner.directory.join("survey.csv"));

    let mut lines = BufReader::new(curl.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_contains(&lines.next().unwrap(), "200 OK");
    let events =
        lines.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    let mut positions = events.filter(|event| event["type"] == "position");
    for (index, name) in ["falcon", "eagle", "owl"].into_iter().enumerate() {
        runner.post_meraki_batch(
            &format!("00:00:5e:00:53:b{index}"),
            &[(find_exhibit_index(name), -1..0)],
        );
        let position = positions.next().unwrap();
        let actual = ["status", "position_id", "x", "radius_m"].map(|field| &position[field]);
        assert_eq!(json!(actual), json!(["ok", name, null, null]));
    }
    runner.service.unwrap().stop();
    curl.wait().unwrap();
}
