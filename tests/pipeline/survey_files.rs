//! Parsing of survey CSV files in the dialects that spreadsheets export.

use std::io::Write;

use rssentry::site::survey::{ColumnRole, CsvOptions};
use rssentry::site::{Location, Reading, Survey};

const WIDE_CSV: &str = "x,y,floor,label,one,two\n1.5,2,0,hall,-60,100\n11.5,2,1,café,-70,-45\n";

fn load_survey_with_options(bytes: &[u8], options: &CsvOptions) -> Result<Survey, String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    Survey::load(&[file.path().into()], options).map_err(|error| format!("{error:#}"))
}

fn load_survey(text: &str) -> Result<Survey, String> {
    load_survey_with_options(text.as_bytes(), &CsvOptions::default())
}

#[test]
fn wide_format_gives_one_scan_per_row() {
    let survey = load_survey(WIDE_CSV).unwrap();
    assert_eq!(survey.aps.find_index("TWO"), Some(1));
    assert_eq!(Vec::from(survey.aps), ["one", "two"]);
    assert_eq!(survey.scans[0].readings, [Reading { ap: 0, dbm: -60 }]);
    assert_eq!(survey.scans[1].location, Location { building: 0, floor: 1, x: 11.5, y: 2.0 });
    assert_eq!(survey.scans[1].label.as_deref(), Some("café"));
}

#[test]
fn csv_dialects_and_encodings_give_the_same_scans() {
    for text in [
        WIDE_CSV.replace(',', ";").replace('.', ","),
        WIDE_CSV.replace(',', "\t"),
        WIDE_CSV.replace(',', " , "),
        WIDE_CSV.replace('\n', "\r\n"),
        WIDE_CSV.replace('\n', "\r"),
        WIDE_CSV.replace('\n', "\n\n,,,,,\n"),
        WIDE_CSV.replace('\n', ",,\n"),
        WIDE_CSV.replace("100", ""),
        WIDE_CSV.replace("100", "-110"),
        WIDE_CSV.replace("100", "N/A"),
        WIDE_CSV.replace("-60", "\u{2212}60.0"),
        WIDE_CSV.replace("x,y,floor", "X (m),Y (m),FLOOR"),
        WIDE_CSV.replace("\n1", "\nalice,7,1").replace("x,", "surveyor,number,x,"),
        WIDE_CSV.replace("\n1", "\n-9.8,1").replace("x,", "accel_z,x,"),
        format!("\u{feff}{WIDE_CSV}"),
        format!("Survey of the east wing\n\n{WIDE_CSV}"),
    ] {
        assert_eq!(
            load_survey(&text).unwrap().scans,
            load_survey(WIDE_CSV).unwrap().scans,
            "{text}"
        );
    }
    let utf16: Vec<u8> =
        format!("\u{feff}{WIDE_CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(
        load_survey_with_options(&utf16, &CsvOptions::default()).unwrap().scans,
        load_survey(WIDE_CSV).unwrap().scans
    );
}

#[test]
fn long_format_groups_each_second_into_a_scan() {
    let text = "time_s,x,y,sensor,rssi\n10.5,1,1,AA:BB:CC:00:00:01,-62\n10.0,1,1,aabbcc000001,-60\n\
                10.9,1,1,other,-80\n11.0,1,1,other,-70\n";
    let scans = load_survey(text).unwrap().scans;
    assert_eq!(scans[0].readings, [Reading { ap: 0, dbm: -61 }, Reading { ap: 1, dbm: -80 }]);
    assert_eq!((scans.len(), scans[0].ts, scans[1].ts), (2, Some(10_900), Some(11_000)));
}

#[test]
fn relative_times_use_the_unit_in_the_header() {
    for (header, second_time) in [("Time (ms)", "1500"), ("time_s", "1.5"), ("time", "1.5")] {
        let text = format!("{header},x,y,ap,dbm\n0,1,1,one,-60\n{second_time},1,1,one,-70\n");
        assert_eq!(load_survey(&text).unwrap().scans[1].ts, Some(1500), "{header}");
    }
}

#[test]
fn columns_and_units_can_be_overridden() {
    let options = CsvOptions {
        column_overrides: vec![(ColumnRole::X, "Easting".into())],
        metres_per_unit: Some(2.0),
    };
    let survey =
        load_survey_with_options(WIDE_CSV.replace("x,", "easting,").as_bytes(), &options).unwrap();
    assert_eq!((survey.scans[0].location.x, survey.scans[0].location.y), (3.0, 4.0));
    let options = CsvOptions {
        column_overrides: vec![(ColumnRole::Dbm, "level".into())],
        ..CsvOptions::default()
    };
    let scan = &load_survey_with_options(b"time,x,y,bssid,level\n1,1,1,one,-60\n", &options)
        .unwrap()
        .scans[0];
    assert_eq!((scan.location.floor, scan.readings[0].dbm), (0, -60));
    let survey_in_feet = load_survey(&WIDE_CSV.replace("x,y", "x_ft,y_ft")).unwrap();
    assert_eq!(survey_in_feet.scans[0].location.y, 0.6096);
}

#[test]
fn invalid_file_gives_an_error_with_the_cause_and_line() {
    for (text, expected_fragment) in [
        (WIDE_CSV.replace("-70", "high"), r#"line 3: "high" in column one"#),
        (WIDE_CSV.replace("-70", "high").replace('\n', "\r"), "line 3:"),
        (WIDE_CSV.replace("-70", "70"), r#"line 3: "70" in column one"#),
        (format!("title\n\n{}", WIDE_CSV.replace("11.5", "")), r#"line 5: "" in column x"#),
        (WIDE_CSV.replace("\n11.5,2,1", "\r\n\r\n11.5,2,1.5"), "line 4: \"1.5\" in column floor"),
        (WIDE_CSV.replace(",-45", ""), "line 3: the row has 5 cells"),
        (WIDE_CSV.replace("x,y", "a,b").replace("label", "c"), "--column x=HEADER"),
        (WIDE_CSV.replace("x,y", "x,b"), "--column x=HEADER"),
        (WIDE_CSV.replace("x,y", "x_px,y_px"), "--metres-per-unit"),
        (WIDE_CSV.replace("11.5", "1.5002"), "degrees"),
        (WIDE_CSV.replace("100", "").replace('-', ""), "no row has an RSS"),
        ("x,y,ap,dbm\n1,1,one,-60\n".into(), "--column time=HEADER"),
        ("time,x,y,bssid,signal\n1,1,1,one,-60\n".into(), "--column dbm=HEADER"),
        (WIDE_CSV.replace("two", "ONE"), "two columns are named"),
        ("time,x,y,ap,dbm\n20251013060000,1,1,one,-60\n".into(), "is not a time in this century"),
        ("time_ms;x;y;ap;dbm\n1.500;1;1;one;-60\n".into(), "thousands separator"),
        (String::new(), "no header"),
        ("label,one,two\n,-60,-70\n".into(), "line 2: the row has neither x and y nor a label"),
        (
            "time;label;ap;dbm;period_ms\n1;a;one;-60;30,000\n".into(),
            r#"line 2: "30,000" in column period_ms is not a period"#,
        ),
    ] {
        let message = load_survey(&text).unwrap_err();
        assert!(
            message.contains(expected_fragment),
            "{message:?} does not contain {expected_fragment:?}"
        );
    }
}
