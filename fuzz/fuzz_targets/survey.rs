//! A survey file is either rejected, or yields scans that each have coordinates or a label.
#![no_main]

use rssentry::site::survey::CsvOptions;
use rssentry::site::{Scan, Survey};

libfuzzer_sys::fuzz_target!(|csv: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, csv).unwrap();
    if let Ok(survey) = Survey::load(&[file.path().into()], &CsvOptions::default()) {
        for Scan { location, label, readings, .. } in survey.scans {
            let is_label_only = label.is_some() && location.x.is_nan() && location.y.is_nan();
            assert!(is_label_only || location.x.is_finite() && location.y.is_finite());
            assert!(readings.iter().all(|reading| usize::from(reading.ap) < survey.aps.len()));
        }
    }
});
