//! Scaling of `train`, `evaluate` and `replay`: each on one input, and on one ten times its size.

use std::process::{Command, Stdio};
use std::time::Instant;

use tempfile::TempDir;

use crate::grid::{Grid, StreamLoad};

/// Runs `rssentry ARGUMENTS` pinned to `cpu_list`, and returns its wall time in seconds.
fn time_command(directory: &TempDir, cpu_list: &str, arguments: &str) -> f64 {
    let mut command = Command::new("taskset");
    command.args(["-c", cpu_list, env!("CARGO_BIN_EXE_rssentry")]).args(arguments.split(' '));
    let start_time = Instant::now();
    let output = command.current_dir(directory).stdout(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    start_time.elapsed().as_secs_f64()
}

pub fn measure_scaling() {
    let directory = &TempDir::new().unwrap();
    let [survey_file, stream_file] =
        ["survey.csv", "stream.jsonl"].map(|name| directory.path().join(name));
    for (ap_count, scan_count) in [(12, 500), (4249, 4000)] {
        let grid = Grid { ap_count };
        let evaluate_arguments =
            "evaluate survey.csv --model model --scenario scans,tracks,mac-parked:0-50";
        // The step count is fixed, so that the time depends only on the survey's size.
        for (name, arguments, scan_count, scans_per_location) in [
            ("train, 1,000 steps", "train survey.csv --out model --steps 1000", scan_count, 2),
            ("evaluate", evaluate_arguments, 1000, 10),
        ] {
            let [small_s, large_s] = [scan_count, 10 * scan_count].map(|scan_count| {
                grid.write_survey(scan_count, scans_per_location, &survey_file);
                time_command(directory, "0,1", arguments)
            });
            println!(
                "{ap_count} APs, {name}: {scan_count} scans in {small_s:.2} s, \
                 ten times as many in {large_s:.2} s"
            );
        }
        let default_load = StreamLoad {
            phone_count: 20_000,
            tuple_count: 500_000,
            attacked_percent: 0,
            is_per_ap: false,
        };
        for (name, load) in [
            ("20,000 phones", default_load),
            ("ten phones", StreamLoad { phone_count: 10, ..default_load }),
            ("half the phones under attack", StreamLoad { attacked_percent: 50, ..default_load }),
            (
                "one record per reading",
                StreamLoad { is_per_ap: true, tuple_count: 200_000, ..default_load },
            ),
            (
                "a million phones",
                StreamLoad { phone_count: 1_000_000, tuple_count: 3_000_000, ..default_load },
            ),
        ] {
            let small_load = StreamLoad {
                phone_count: (load.phone_count / 10).max(10),
                tuple_count: load.tuple_count / 10,
                ..load
            };
            let [small_rate, large_rate] = [small_load, load].map(|load| {
                grid.write_stream(load, &stream_file);
                load.tuple_count as f64
                    / time_command(directory, "0", "replay stream.jsonl --model model")
            });
            println!(
                "{ap_count} APs, replay, {name}: {large_rate:.0} tuples/s, \
                 and {small_rate:.0} on a tenth of the input"
            );
        }
    }
}
