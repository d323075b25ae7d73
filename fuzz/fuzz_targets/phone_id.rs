//! A pseudonymized ID contains no MAC address, so a forwarded record is not pseudonymized twice.
#![no_main]

use rssentry::runtime::{Pseudonymizer, Secret};

libfuzzer_sys::fuzz_target!(|id: &str| {
    let pseudonymizer = Pseudonymizer::new(&Secret([7; 32]));
    if let Some(pseudonym) = pseudonymizer.pseudonymize_text(id) {
        assert_eq!(
            pseudonymizer.pseudonymize_text(&pseudonym),
            None,
            "{id:?} became {pseudonym:?}"
        );
    }
});
