//! The tests that run anywhere, on whichever device `support::device` gives.

mod beamlines;
mod budgets;
mod centers;
mod checkpoints;
mod command_line;
mod conventions;
mod conveyor;
mod costs;
mod curved;
mod custom;
mod direct;
mod dsl;
mod fbp;
mod field_of_view;
mod files;
mod fourier;
mod fusion;
mod gradients;
mod helical;
mod host_steps;
mod imperfect;
mod inspection;
mod iterate;
mod jobs;
mod laminography;
mod lines;
mod losses;
mod matrices;
mod metrics;
mod nan_check;
mod plans;
mod preprocess;
mod projectors;
mod random_graphs;
#[cfg(unix)]
mod ranks;
mod recipes;
mod released;
mod resampled;
mod residency;
mod rotate;
mod running;
mod sart;
mod scan_toml;
mod separate;
mod shards;
mod slabs;
mod solver_options;
mod solvers;
mod streams;
mod stripes;
#[path = "../support/mod.rs"]
mod support;
mod tiles;
mod trips;
mod vendors;
mod windows;
mod zeiss;

use proptest::test_runner::{Config, RngSeed};

/// Property tests draw the same cases on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() }
}

fn snapshot(name: &str, text: impl ToString) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("../../snapshots");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    // Lines' numbers change with any edit above them.
    let text = text.to_string();
    let mut parts = text.split(".rs:");
    let first = parts.next().into_iter();
    let rest = parts.map(|part| part.trim_start_matches(|own: char| own.is_ascii_digit()));
    let text = Vec::from_iter(first.chain(rest)).join(".rs");
    settings.bind(|| insta::assert_snapshot!(name, text));
}
