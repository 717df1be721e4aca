//! The command line. It turns arguments into a recipe, has the library do the work, and prints.
//! It uses only the public API, and is in the library so that the Python package can run it too.

mod commands;
mod console;
mod meter;
mod options;
mod signals;

use std::ffi::OsString;
use std::sync::OnceLock;

use clap::{Parser, Subcommand};

use commands::{bench, demo, devices, info, plan, preprocess, project, reconstruct, sweep};
use console::{Failure, Outcome};

/// CT reconstruction, compiled for a CUDA GPU or the CPU.
#[derive(Parser)]
#[command(version, bin_name = "sinograph")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Simulate a noisy cone-beam scan, reconstruct it and write a picture
    Demo(demo::Arguments),
    /// Reconstruct a volume from a scan
    Reconstruct(reconstruct::Arguments),
    /// Print the schedule that `reconstruct` would run; reads no pixels
    Plan(plan::Arguments),
    /// Write a scan's cleaned line integrals, and a scan.toml for them
    Preprocess(preprocess::Arguments),
    /// Draw one slice at a range of centers, to choose one by eye
    Sweep(sweep::Arguments),
    /// Project a volume
    Project(project::Arguments),
    /// Apply the exact adjoint of `project` to projections
    Backproject(project::Arguments),
    /// Show what was understood of a scan
    Info(info::Arguments),
    /// List the devices and the CUDA libraries
    Devices,
    /// Time the operators and solvers; prints one JSON line a job
    Bench(Box<bench::Arguments>),
}

static WORDS: OnceLock<Vec<OsString>> = OnceLock::new();

/// Runs a process's one command line, which starts with the program's name, and returns the exit
/// status. It takes over the process's signals.
pub fn run(words: Vec<OsString>) -> u8 {
    let Arguments { command } = Arguments::parse_from(WORDS.get_or_init(|| words));
    dispatch(command).map_or_else(Failure::report, |()| 0)
}

/// The line, without the program's name.
fn words() -> impl Iterator<Item = &'static OsString> {
    WORDS.get().into_iter().flatten().skip(1)
}

fn dispatch(command: Command) -> Outcome {
    signals::listen()?;
    match command {
        Command::Demo(arguments) => demo::run(arguments),
        Command::Reconstruct(arguments) => reconstruct::run(arguments),
        Command::Plan(arguments) => plan::run(arguments),
        Command::Preprocess(arguments) => preprocess::run(arguments),
        Command::Sweep(arguments) => sweep::run(arguments),
        Command::Project(arguments) => project::forward(arguments),
        Command::Backproject(arguments) => project::adjoint(arguments),
        Command::Info(arguments) => info::run(arguments),
        Command::Devices => devices::run(),
        Command::Bench(arguments) => bench::run(*arguments),
    }
}
