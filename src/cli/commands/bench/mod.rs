//! `sinograph bench`
//!
//! A "device" job is timed by the device's clock, from the end of the upload to the start of the
//! download, so changes of layout count. An iteration is the difference between two runs.

mod jobs;
mod workload;

use crate::algorithms::{AsdPocs, Fbp, Krylov, Sart};
use crate::{Model, Purpose};
use clap::Args;
use serde_json::json;

use crate::cli::console::{Failure, Outcome, note, print};
use crate::cli::options::{Choice, Options};
use jobs::{ADJOINT, Bench, Clock, Operation};
use workload::Workload;

#[derive(Args)]
pub struct Arguments {
    /// tooth, par-N, fan-N, helix-N, cone-N, or a variant such as cone-512-helix
    #[arg(value_parser = Workload::parse)]
    workload: Workload,
    /// Run only the jobs that start with these words
    #[arg(long, value_name = "JOB,..", value_delimiter = ',')]
    #[arg(value_parser = ["fp", "bp", "fdk", "sirt", "cgls", "ossart", "sart", "asdpocs", "adjoint"])]
    only: Vec<String>,
    /// The projector's model; fourier takes a parallel beam
    #[arg(long, value_name = "NAME", value_parser = ["direct", "fourier"], default_value = "direct")]
    projector: String,
    /// Work on an upright detector in place of a rolled one
    #[arg(long, value_name = "NAME", value_parser = ["always", "never"], conflicts_with = "projector")]
    resample: Option<String>,
    #[command(flatten)]
    options: Options<Self>,
}

impl Choice for Arguments {
    const PURPOSE: Purpose = Purpose::Machine;
}

const FDK: Operation<'static> = &|a, y| Fbp::default().reconstruct(a, y);

type Job = fn(&Bench) -> Outcome<f64>;

const JOBS: [(&str, Job); 11] = [
    ("fp device", |bench| bench.forward()),
    ("bp device", |bench| bench.backward(&|a, y| Ok(a.back(y)), Clock::Device)),
    ("bp device matched", |bench| bench.backward(ADJOINT, Clock::Device)),
    ("fdk device", |bench| bench.backward(FDK, Clock::Device)),
    ("fdk host", |bench| bench.backward(FDK, Clock::Host)),
    ("sirt iteration", |bench| bench.iteration(&|count, problem| Sart::sirt(count).solve(problem))),
    ("cgls iteration", |bench| {
        bench.iteration(&|count, problem| Krylov::cgls(count).solve(problem))
    }),
    ("ossart iteration", |bench| {
        bench.iteration(&|count, problem| Sart::new(count).subset_size(16).solve(problem))
    }),
    ("sart iteration", |bench| bench.iteration(&|count, problem| Sart::new(count).solve(problem))),
    ("asdpocs iteration", |bench| {
        bench.iteration(&|count, problem| {
            AsdPocs::new(Sart::new(count).subset_size(16)).solve(problem)
        })
    }),
    ("adjoint gap", |bench| bench.adjoint_gap()),
];

pub fn run(Arguments { workload, only, projector, resample, options }: Arguments) -> Outcome {
    let (model, peer) = match (projector.as_str(), resample.as_deref()) {
        ("fourier", _) => (Model::Fourier, "sinograph-fourier"),
        (_, Some("always")) => (Model::Resampled, "sinograph-resampled"),
        _ => (Model::Direct, "sinograph"),
    };
    let bench = Bench::new(&workload, model, options.recipe()?)?;
    let updates =
        workload.grid.shape().iter().product::<usize>() as f64 * workload.scan.shape()[0] as f64;
    for (name, job) in JOBS {
        let kind = name.split(' ').next().unwrap_or(name);
        if !only.is_empty() && !only.iter().any(|word| word == kind) {
            continue;
        } else if let ("fdk", Err(refusal)) = (kind, Fbp::weighting(&workload.scan, &workload.grid))
        {
            note(format!("no {name}: {refusal}"));
            continue;
        }
        let value = job(&bench).map_err(|failure| match failure {
            Failure::Failed(message) => Failure::Failed(format!("{name}: {message}")),
            other => other,
        })?;
        let mut row = json!({"peer": peer, "workload": workload.name, "job": name});
        match kind {
            "adjoint" => {
                row["value"] = format!("{value:.2e}").parse::<f64>().unwrap_or(value).into()
            }
            _ => row["ms"] = ((value * 1e5).round() / 100.0).into(),
        }
        // Most of a helix's views cannot see a given voxel.
        if matches!(kind, "fp" | "bp") && !workload.name.starts_with("helix") {
            row["gups"] = ((updates / value / 1e9).round() as u64).into();
        }
        print(row)?;
    }
    Ok(())
}
