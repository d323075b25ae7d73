//! Searches the MAC filter's [`TrackerParameters`] on data held out from the training surveys.
//!
//! Run `make tune`, or `cargo bench --bench tune -- --help`.

mod cases;
mod parameters;
mod recordings;
mod search;
mod sites;
mod walks;

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::Parser;
use regex::Regex;
use rssentry::engine::TrackerParameters;

use self::parameters::{SearchSpace, apply_assignments, parse_assignment};
use self::search::EvolutionStrategy;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Searches the MAC filter's parameters, and prints each case's metrics.
#[derive(Parser)]
struct Arguments {
    /// The directory that contains cu-wifi-monitors, ble-tracks and ujiindoorloc
    #[arg(long, value_name = "DIRECTORY")]
    sites: PathBuf,
    /// Caches the models, so delete it after a change to training. After each generation, its
    /// parameters.txt has the searched values in the format of --set
    #[arg(long, value_name = "DIRECTORY", default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/tune"))]
    work_directory: PathBuf,
    /// The number of generations. 0 only prints the metrics
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    generations: usize,
    /// Selects the cases of cases.txt whose name, such as "cu/long clean@tuples", matches
    #[arg(long, value_name = "REGEX", default_value = ".")]
    cases: Regex,
    /// The parameters to search [default: all that are not 0]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    parameters: Vec<String>,
    /// Overrides a parameter's default. The search starts from this value, and 0 stays 0
    #[arg(long, value_name = "NAME=VALUE,...", value_delimiter = ',', value_parser = parse_assignment)]
    set: Vec<(String, f32)>,
    /// The initial standard deviation of a parameter's natural logarithm
    #[arg(long, default_value_t = 0.3)]
    step_size: f32,
    /// The seed of the search. The models and the tuning sets do not depend on it
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// `cargo bench` appends this flag.
    #[arg(long = "bench", hide = true)]
    _is_bench: bool,
}

fn main() -> Result<()> {
    // `cargo bench` and `cargo test --all-targets` run every bench target with libtest's flags.
    if !env::args().any(|argument| argument.starts_with("--sites") || argument == "--help") {
        eprintln!("tune: skipped, because --sites is not set");
        return Ok(());
    }
    let arguments = Arguments::parse();
    let mut parameters = apply_assignments(TrackerParameters::default(), &arguments.set)?;
    let space = SearchSpace::new(parameters, &arguments.parameters)?;
    let cases = cases::load_cases(&arguments.cases, &arguments.sites, &arguments.work_directory)?;
    if arguments.generations > 0 {
        parameters = run_search(&arguments, &space, &cases)?;
        println!("{parameters:#?}");
    }
    cases::print_metrics(&cases, parameters);
    Ok(())
}

/// Returns the mean of the last generation's distribution.
fn run_search(
    arguments: &Arguments,
    space: &SearchSpace,
    cases: &[cases::Case],
) -> Result<TrackerParameters> {
    let compute_loss = |point: &[f32]| cases::compute_loss(cases, space.build_parameters(point)?);
    let checkpoint_file = arguments.work_directory.join("parameters.txt");
    let mut strategy =
        EvolutionStrategy::new(space.count_dimensions(), arguments.step_size, arguments.seed);
    println!("generation 0: loss {:.1}", compute_loss(strategy.mean())?);
    for generation in 1..=arguments.generations {
        let losses = strategy.run_generation(compute_loss)?;
        fs::write(&checkpoint_file, space.format_assignments(strategy.mean()))
            .with_context(|| format!("cannot write {}", checkpoint_file.display()))?;
        println!(
            "generation {generation}: loss {:.1} (candidates: minimum {:.1}, median {:.1})",
            compute_loss(strategy.mean())?,
            losses[0],
            losses[losses.len() / 2]
        );
    }
    space.build_parameters(strategy.mean())
}
