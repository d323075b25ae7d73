//! The Kafka pipeline on a public data set.

use rssentry::eval::{Scenario, ScenarioStream};
use rssentry::sim::{self, MacAttack};
use rssentry::site::Survey;
use rssentry::site::survey::CsvOptions;

use crate::data::find_data_set;
use crate::support::*;

#[test]
#[ignore = "needs the data set ujiindoorloc"]
fn kafka_output_matches_replay_on_attacked_ujiindoorloc_walks() {
    let data_directory = find_data_set("ujiindoorloc");
    let mut deployment = Deployment::new();
    deployment.model = deployment.directory.path().join("model");
    let survey = data_directory.join("trainingData.csv.gz");
    run_expecting_success(
        create_command()
            .args(["train", "--steps", "1500", "--out"])
            .arg(&deployment.model)
            .arg(survey),
    );

    let walks =
        Survey::load(&[data_directory.join("validationData.csv.gz")], &CsvOptions::default())
            .unwrap();
    let stream = ScenarioStream::new(&walks, Scenario::Mac(MacAttack::Parked, 0, 50), 1);
    let mut lines = Vec::new();
    for scan in stream.sent_scans().map(|sent_scan| &sent_scan.scan) {
        let build_line = |&reading| {
            InputLine::from_record(&sim::build_reading_record(
                &scan.phone,
                scan.ts_or_zero(),
                reading,
                &walks.aps,
            ))
        };
        lines.extend(scan.readings.iter().map(build_line));
    }
    lines.sort_by_key(|line| line.ts);
    lines.extend(build_flush_lines(&lines));

    deployment.send_readings(&lines);
    let events = deployment.assert_output_matches_replay([deployment.start_instance("a")], &lines);
    let open_alert_count = events.iter().filter(|event| event["state"] == "open").count();
    println!(
        "{} records from {} walks produced {} events and {open_alert_count} alerts",
        lines.len(),
        stream.phones.len(),
        events.len()
    );
    assert!(open_alert_count > stream.phones.len() / 2);
}
