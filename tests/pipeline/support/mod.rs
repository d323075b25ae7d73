//! Fixtures and helpers shared by the pipeline tests.

mod command;
mod exhibition;
mod replay;

use rssentry::sim::{self, SeededRng};

pub use self::command::*;
pub use self::exhibition::*;
pub use self::replay::*;

pub fn create_test_rng(seed: u64) -> SeededRng {
    sim::create_rng(seed, "test")
}

/// Runs `trial` with each seed in `0..seed_count`. The last seed printed is the one that failed.
pub fn for_each_seed(seed_count: u64, trial: impl Fn(&mut SeededRng)) {
    for seed in 0..seed_count {
        println!("seed {seed}");
        trial(&mut create_test_rng(seed));
    }
}

/// For outcomes that RSS noise can change: `trial` must return true for 27 of 30 seeds. A panic
/// fails the test on any seed.
pub fn assert_passes_on_most_seeds(trial: impl Fn(&mut SeededRng) -> bool) {
    let failed_seeds: Vec<u64> =
        (0..30).filter(|&seed| !trial(&mut create_test_rng(seed))).collect();
    assert!(failed_seeds.len() <= 3, "failed on seeds {failed_seeds:?}");
}
