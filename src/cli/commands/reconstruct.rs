//! `sinograph reconstruct`

use std::path::PathBuf;

use crate::{Job, Purpose, Summary};
use clap::Args;

use super::INPUT;
use crate::cli::console::{Outcome, note};
use crate::cli::meter::shown;
use crate::cli::options::{Choice, Options};

#[derive(Args)]
pub struct Arguments {
    #[arg(help = INPUT)]
    input: PathBuf,
    /// A .npy, .tif or .h5 file, or a folder/ for TIFF slices. A preview and notes go beside it
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    options: Options<Self>,
}

impl Choice for Arguments {
    const PURPOSE: Purpose = Purpose::Reconstruct;
}

pub fn run(Arguments { input, output, options }: Arguments) -> Outcome {
    let summary = shown(Job::open(input, &options.recipe()?)?).write(&output)?;
    let Summary { figures, files, grid, .. } = &summary;
    for (name, number) in figures {
        note(match name.as_str() {
            "rank" => {
                format!("kept {number} of {} eigenvectors", grid.shape()[1] * grid.shape()[2])
            }
            "mended pixels" => format!("replaced {number} pixels from their neighbours"),
            _ => format!("{name}, from the data: {number}"),
        });
    }
    files
        .values()
        .filter(|&path| *path != output)
        .for_each(|path| note(format!("wrote {}", path.display())));
    summary.last_iteration.inspect(|last| {
        note(format!("finished after {last} iteration{}", if *last == 1 { "" } else { "s" }))
    });
    let seconds = (summary.read + summary.compile + summary.run + summary.write).as_secs_f64();
    let preview = summary.preview.unwrap_or_default();
    note(format!("wrote {} and {} in {seconds:.2} s", output.display(), preview.display()));
    summary.profile.inspect(|profile| note(profile));
    Ok(())
}
