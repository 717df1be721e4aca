//! The tests that run anywhere, on whichever device `support::device` gives.

mod command_line;
mod dsl;
mod fbp;
mod files;
mod plans;
mod preprocess;
mod projectors;
mod random_graphs;
mod running;
mod sart;
#[path = "../support/mod.rs"]
mod support;

use proptest::test_runner::{Config, RngSeed};

/// Property tests draw the same cases on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() }
}

fn snapshot(name: &str, text: impl ToString) {
    insta::with_settings!({snapshot_path => "../../snapshots", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, text.to_string());
    });
}
