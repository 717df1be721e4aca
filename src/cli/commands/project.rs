//! `sinograph project` and `sinograph backproject`

use std::path::{Path, PathBuf};

use crate::io::Images;
use crate::{Job, Purpose, Result};
use clap::Args;

use crate::cli::console::{Outcome, note};
use crate::cli::meter::shown;
use crate::cli::options::{Choice, Options};

#[derive(Args)]
pub struct Arguments {
    /// The volume or the projections: a .npy, .tif, .mrc or .h5 file, or a folder of TIFFs
    input: PathBuf,
    /// The scan.toml or scanner's file that gives the geometry and the volume's grid
    #[arg(long, value_name = "scan.toml")]
    scan: PathBuf,
    /// A .npy, .tif or .h5 file, or a folder/ for TIFF slices
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    options: Options<Self>,
}

impl Choice for Arguments {
    const PURPOSE: Purpose = Purpose::Project;
}

pub fn forward(arguments: Arguments) -> Outcome {
    run(arguments, |job, volume, output| job.project(volume, output))
}

pub fn adjoint(arguments: Arguments) -> Outcome {
    run(arguments, |job, projections, output| job.backproject(projections, output))
}

fn run(arguments: Arguments, apply: fn(Job<'_>, Images, &Path) -> Result<Vec<String>>) -> Outcome {
    let (recipe, input) = (arguments.options.recipe()?, Images::open(&arguments.input)?);
    apply(shown(Job::open(&arguments.scan, &recipe)?), input, &arguments.output)?;
    note(format!("wrote {}", arguments.output.display()));
    Ok(())
}
