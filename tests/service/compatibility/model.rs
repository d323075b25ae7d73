//! The model directory.

use serde_json::json;

use super::fixtures::*;
use crate::support::*;

#[test]
fn model_gives_the_positions_of_the_release() {
    // The third scan names its APs by the MAC addresses that `train --site` stored in the model.
    let scans = [
        json!({ "AP01": -68, "AP02": -48, "AP03": -64 }),
        json!({ "AP04": -77, "AP05": -61, "AP06": -46, "AP07": -67, "AP08": -75 }),
        json!({
            "00:00:5e:00:53:08": -71, "00:00:5e:00:53:09": -67, "00:00:5e:00:53:10": -51,
            "00:00:5e:00:53:11": -64, "00:00:5e:00:53:12": -77,
        }),
        json!({ "AP12": -76, "AP13": -66, "AP14": -45, "AP15": -66 }),
    ];
    let positions = [
        ("eagle", 10.01, 1.65),
        ("falcon", 49.02, 2.08),
        ("heron", 90.05, 1.84),
        ("owl", 130.07, 1.58),
    ];
    let ts = to_event_time(0);
    let mut lines = Vec::new();
    let mut expected = Vec::new();
    for (rss, (label, x, radius_m)) in scans.iter().zip(positions) {
        lines.push(InputLine::from_json(
            label,
            json!({ "phone": label, "ts": ts, "rss": rss }).to_string(),
        ));
        expected.push(json!({
            "type": "position", "phone": label, "ts": ts, "status": "ok", "position_id": label,
            "building": "0", "floor": 0, "x": x, "y": 4.0, "radius_m": radius_m,
        }));
    }
    assert_same_events(&run_replay(&get_fixture_path("model"), &lines), &expected);
}

#[test]
fn forest_predicts_from_the_stored_trees() {
    // The expected log-odds come from a traversal of `forest.bin` that does not use smartcore.
    let cases = [
        ([0.25; 9], 0.40757),
        ([1.5; 9], 0.68885),
        ([4.0; 9], -0.30840),
        ([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0], -0.94429),
        ([9.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0], -0.37839),
    ];
    let model = load_model();
    for (features, expected) in cases {
        // Format 3 has nine features. The later ones must have no effect.
        let padded = std::array::from_fn(|index| features.get(index).copied().unwrap_or(f32::NAN));
        let actual = model.forest.predict_log_odds(vec![padded])[0];
        assert!((actual - expected).abs() < 1e-4, "{features:?}: {actual}, expected {expected}");
    }
}

#[test]
fn model_separates_an_attacker_on_whole_tuples_and_on_a_periodic_feed() {
    let victim = json!({ "AP01": -68, "AP02": -48, "AP03": -64, "AP04": -78 });
    let attacker = json!({ "AP12": -76, "AP13": -66, "AP14": -45, "AP15": -66 });
    for is_periodic in [false, true] {
        let mut lines = Vec::new();
        for second in (0..200).step_by(5) {
            let is_fake = second >= 60 && second % 10 == 0;
            let ts = to_event_time(second);
            let mut rss = (if is_fake { &attacker } else { &victim }).as_object().unwrap().clone();
            // Without noise, each tuple would be a cached scan.
            let first_dbm = rss.values_mut().next().unwrap();
            *first_dbm = (first_dbm.as_i64().unwrap() + second % 3).into();
            let to_reading = |(ap, dbm)| json!({ "phone": "p", "ts": ts, "ap": ap, "dbm": dbm, "period_ms": 10_000 });
            let records = match is_periodic {
                true => rss.into_iter().map(to_reading).collect(),
                false => vec![json!({ "phone": "p", "ts": ts, "rss": rss })],
            };
            lines
                .extend(records.iter().map(|record| InputLine::from_json("p", record.to_string())));
        }
        let events = run_replay(&get_fixture_path("model"), &lines);
        let alert = events.iter().find(|event| event["kind"] == "mac_spoofing").unwrap();
        assert_eq!(alert["evidence"]["attacker_last"]["position_id"], "owl");
        let mut positions = events.iter().filter(|event| event["type"] == "position");
        assert!(positions.all(|position| position["position_id"] == "eagle"), "{events:?}");
    }
}
