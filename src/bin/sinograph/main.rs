//! The command line. It uses only the library's public API.

mod checkpoints;
mod commands;
mod console;
mod device;
mod facts;
mod host;
mod job;
mod json_file;
mod meter;
mod outputs;
mod values;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use commands::{bench, demo, devices, info, plan, project, reconstruct, sweep};
use console::Failure;

/// CT reconstruction, compiled for a CUDA GPU or the CPU.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Simulate a noisy cone-beam scan, reconstruct it and write a picture
    Demo(demo::Arguments),
    /// Reconstruct a volume from a scan
    Reconstruct(Box<reconstruct::Arguments>),
    /// Print the schedule that `reconstruct` would run; reads no pixels
    Plan(Box<plan::Arguments>),
    /// Draw one slice at a range of centers, to choose one by eye
    Sweep(Box<sweep::Arguments>),
    /// Project a volume
    Project(project::Arguments),
    /// Apply the exact adjoint of `project` to projections
    Backproject(project::Arguments),
    /// Show what was understood of a scan
    Info(info::Arguments),
    /// List the devices and the CUDA libraries
    Devices,
    /// Time the operators and solvers; prints one JSON line a job
    Bench(bench::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Demo(arguments) => demo::run(arguments),
        Command::Reconstruct(arguments) => reconstruct::run(*arguments),
        Command::Plan(arguments) => plan::run(*arguments),
        Command::Sweep(arguments) => sweep::run(*arguments),
        Command::Project(arguments) => project::forward(arguments),
        Command::Backproject(arguments) => project::adjoint(arguments),
        Command::Info(arguments) => info::run(arguments),
        Command::Devices => devices::run(),
        Command::Bench(arguments) => bench::run(arguments),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
