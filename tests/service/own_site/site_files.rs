//! Parsing and validation of site files and AP inventories.

use rand::RngExt;
use rssentry::model::Model;
use rssentry::sim;
use rssentry::site::survey::CsvOptions;
use rssentry::site::{ApTable, Location, Reading, Site, Survey, Zone};
use rssentry::train::find_coverage_gaps;

use super::{PNG_HEADER, create_directory_with, iter_code_blocks};
use crate::support::{assert_contains, get_model_directory};

fn get_documented_example(language: &str) -> &'static str {
    iter_code_blocks(language).next().unwrap()
}

fn load_site_with_inventory(site: &[u8], inventory: &str) -> Result<Site, String> {
    let files =
        [("site.toml", site), ("aps.csv", inventory.as_bytes()), ("ground.png", PNG_HEADER)];
    let directory = create_directory_with(&files);
    let mut site = Site::load(Some(&directory.path().join("site.toml")))
        .map_err(|error| format!("{error:#}"))?;
    site.floors.iter_mut().for_each(|floor| floor.plan = None);
    Ok(site)
}

fn load_site(site: &str) -> Result<Site, String> {
    load_site_with_inventory(site.as_bytes(), get_documented_example("csv"))
}

fn load_survey(text: &str) -> Survey {
    let directory = create_directory_with(&[("survey.csv", text.as_bytes())]);
    Survey::load(&[directory.path().join("survey.csv")], &CsvOptions::default()).unwrap()
}

#[test]
fn site_file_encodings_and_notations_give_the_same_site() {
    let text = get_documented_example("toml");
    let canonical = load_site(text).unwrap();
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace("12.0", "12"),
        text.replace("2025-12-25", "'2025-12-25'"),
        text.replace("[[zone]]", "[[zone]]\nbuilding = 0"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(
            load_site_with_inventory(&bytes, get_documented_example("csv")).unwrap(),
            canonical
        );
    }
}

#[test]
fn invalid_site_file_gives_an_error_with_the_cause() {
    for (valid, invalid, expected_fragment) in [
        ("4.5", "4,5", "line 23"),
        ("4.5", "nan", r#"AP "hall-1": coordinate NaN"#),
        ("x = 4.5", "", "both `x` and `y`"),
        ("Europe/Paris", "Paris", "`time_zone`"),
        ("2025-12-25", "'25/12/2025'", "is not a date"),
        ("ground.png", "first.png", "plan first.png"),
        ("ground.png", "aps.csv", "not a PNG or JPEG"),
        ("metres_per_pixel = 0.05", "", "`plan` requires `metres_per_pixel`"),
        ("0.05", "0", "`metres_per_pixel` must be"),
        (", [8, 5], [0, 5]", "", "three vertices"),
        ("[8, 5], [0, 5]", "[0, 5], [8, 5]", "edges cross"),
        ("[8, 5], [0, 5]", "[9, 0]", "no area"),
        ("[8, 5]", &["[8, 5]"; 300].join(","), "the maximum is 256"),
        ("labels = [\"eagle\", \"falcon\"]", "", "either a `polygon` or `labels`"),
        ("polygon = [[0, 0], [8, 0], [8, 5], [0, 5]]", "labels = ['eagle']", "in two zones"),
        ("shop", "Raptors", "listed twice"),
        ("shop", "", "1 to 128 bytes"),
        ("shop", "a\\u0007", "control character"),
        ("00:00:5e:00:53:01", "00005e005321", r#"00:00:5e:00:53:21 is listed under two APs"#),
        ("00:00:5e:00:53:01", "00:00:5e:00:53", "is not a MAC address"),
        ("[[point]]", "[[points]]", "unknown field `points`"),
        ("name = \"Museum of Birds\"", "format = 2", "format 2"),
    ] {
        assert_contains(
            &load_site(&get_documented_example("toml").replace(valid, invalid)).unwrap_err(),
            expected_fragment,
        );
    }
}

#[test]
fn polygon_is_valid_in_either_winding_order_and_at_large_coordinates() {
    let rng = &mut sim::create_rng(1, "polygons");
    for _ in 0..200 {
        let [x, y] = [(); 2].map(|()| rng.random_range(-5e6..5e6));
        let vertex_count = rng.random_range(4..40);
        let step_radians =
            if rng.random() { 1.0 } else { -1.0 } * std::f64::consts::TAU / f64::from(vertex_count);
        let create_vertex = |index| {
            let radius = rng.random_range(1.0..50.0);
            let angle = step_radians * f64::from(index);
            [x + radius * angle.cos(), y + radius * angle.sin()]
        };
        let polygon: Vec<_> = (0..vertex_count).map(create_vertex).collect();
        let zone: Zone =
            serde_json::from_value(serde_json::json!({"name": "z", "polygon": polygon})).unwrap();
        Site { zones: vec![zone], ..Site::default() }.validate().unwrap();
    }
}

#[test]
fn inventory_export_formats_give_the_same_aps() {
    let load_aps =
        |text: &str| load_site_with_inventory(b"inventory = 'aps.csv'", text).map(|site| site.aps);
    let canonical = "name,x,y,mac,bssid\nhall,1.5,2,00:00:5e:00:53:01,00:00:5e:00:53:11\n";
    for text in [
        canonical.replace(',', ";").replace('.', ",").replace('\n', "\r\n"),
        format!("\u{feff}Wireless MAC\n\n{canonical},,,,\n"),
        canonical.replace("name,x,y,mac", "AP Name,X (m),Y (m),Ethernet MAC Address"),
        canonical.replace(",bssid", "").replace("01,", "01 "),
        canonical.replace(",bssid", "").replace("01,", "01\nHALL,,,"),
        canonical.replace("name,", "model,name,").replace("hall,", "MR46,hall,"),
    ] {
        assert_eq!(load_aps(&text).unwrap(), load_aps(canonical).unwrap(), "{text}");
    }
    for (text, expected_fragment) in [
        (canonical.replace("00:00:5e:00:53:01", "5.3E+11"), "line 2: \"5.3E+11\" is not a MAC"),
        (canonical.replace("1.5", "east"), "line 2: \"east\" in column x"),
        (canonical.replace("x,y", "x_px,y_px"), "pixels"),
        (format!("{canonical}hall,9,9,,\n"), "line 3: AP \"hall\" has a different location"),
        (format!("{canonical}Total,1.5,2,,\n"), "line 3: \"Total\" is a row of totals"),
        (format!("{canonical}shop,1.5001,2,,\n"), "degrees"),
        ("model,serial\nMR46,1\n".into(), "no header"),
    ] {
        assert_contains(&load_aps(&text).unwrap_err(), expected_fragment);
    }
}

#[test]
fn bssids_of_one_radio_are_merged_into_one_ap() {
    let mut survey = load_survey("x,y,00005E005310,other,00:00:5e:00:53:1F\n1,1,-50,-70,-54\n");
    survey
        .merge_ap_aliases(
            &ApTable::from_site(&load_site(get_documented_example("toml")).unwrap()).unwrap(),
        )
        .unwrap();
    assert_eq!(
        survey.scans[0].readings,
        [Reading { ap: 0, dbm: -52 }, Reading { ap: 1, dbm: -70 }]
    );
    assert_eq!(survey.aps.find_index("00-00-5e-00-53-01"), Some(0));
    assert_eq!(Vec::from(survey.aps), ["hall-1", "other"]);
}

#[test]
fn labels_resolve_to_survey_points_and_partial_coordinates_are_rejected() {
    let site = load_site(get_documented_example("toml")).unwrap();
    let text = "label,x,y,one,two\nEagle,,,-50,-60\nowl,30,12,-60,-50\n";
    let mut resolved = load_survey(text);
    resolved.resolve_label_locations(&site).unwrap();
    assert_eq!(resolved.scans[0].location, Location { x: 12.0, y: 12.0, ..Location::default() });
    let error =
        load_survey(&text.replace("Eagle", "swift")).resolve_label_locations(&site).unwrap_err();
    assert_contains(&error.to_string(), r#"with label "swift" have none"#);
}

#[test]
fn survey_coverage_gaps_are_reported() {
    let site = load_site(get_documented_example("toml")).unwrap();
    let repeat_row = |row: &str, count| format!("{row}\n").repeat(count);
    let valid = repeat_row("hall,0,0,-50,-60,-70", 5) + &repeat_row("shop,3,0,-50,-60,-70", 1);
    let text = format!("label,x,y,a,b,c\n{valid}{}", repeat_row("cellar,40,0,-80,,", 4));
    assert_eq!(
        find_coverage_gaps(&load_survey(&text), &site),
        [
            "fewer than 5 scans: (40.0, 0.0) on 0/0",
            "fewer than 3 APs: (40.0, 0.0) on 0/0",
            "no other point within 10 m: (40.0, 0.0) on 0/0",
            r#"marked, but not surveyed: "eagle""#,
        ]
    );
    assert_eq!(
        find_coverage_gaps(&load_survey(&text.replace("x,y", "z,noise")), &Site::default()),
        [r#"fewer than 5 scans: "cellar", "shop""#, r#"fewer than 3 APs: "cellar""#]
    );
}

#[test]
fn mismatches_between_site_and_model_are_reported() {
    let model = Model::load(get_model_directory()).unwrap();
    let valid = get_documented_example("toml")
        .replace("hall-1", "ap01")
        .replace("inventory", "# inventory");
    assert_eq!(model.find_site_mismatches(&load_site(&valid).unwrap()), [""; 0]);
    for (original, replacement, expected_fragment) in [
        ("falcon", "flacon", r#"labels, which the model lacks: "flacon""#),
        ("polygon", "floor = 7\npolygon", r#"a floor that the model lacks: "shop""#),
        ("[[0, 0], [8, 0], [8, 5], [0, 5]]", "[[0, 500], [8, 500], [8, 505]]", "outside the area"),
        ("floor = 0", "floor = 3", "floors: 0/3"),
        ("ap01", "cellar", "APs: cellar"),
    ] {
        let mismatches =
            model.find_site_mismatches(&load_site(&valid.replace(original, replacement)).unwrap());
        assert_eq!(mismatches.len(), 1);
        assert_contains(&mismatches[0], expected_fragment);
    }
}
