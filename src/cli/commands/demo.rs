//! `sinograph demo`

use std::path::PathBuf;

use crate::io::{Images, Preview, ScanFile};
use crate::ndarray::{Array3, Zip};
use crate::{Angle, Detector, Grid, Job, Purpose, Region, Scan, Sink};
use clap::Args;
use glam::DVec3;

use crate::cli::console::{Outcome, print};
use crate::cli::meter::shown_without_plan;
use crate::cli::options::{Choice, Options};

const SIZE: usize = 96;
const VIEWS: usize = 120;
const PHOTONS: f64 = 20_000.0;
const ITERATIONS: usize = 6;

/// Ellipsoids in a shell: the center and the semi-axes in mm, and the attenuation that each adds.
const PHANTOM: [([f64; 3], [f64; 3], f64); 7] = [
    ([0.0, 0.0, 0.0], [17.0, 21.0, 19.0], 0.05),
    ([0.0, 0.0, 0.0], [15.0, 19.0, 17.0], -0.03),
    ([-6.0, 0.0, 0.0], [3.5, 9.0, 6.0], -0.015),
    ([6.0, 1.0, 0.0], [3.0, 6.0, 9.0], -0.015),
    ([0.0, -11.0, 0.0], [4.0, 4.0, 4.0], 0.015),
    ([0.0, 13.0, 1.0], [2.0, 2.0, 2.0], 0.025),
    ([0.0, 0.0, 11.0], [2.5, 2.5, 2.5], 0.02),
];

#[derive(Args)]
pub struct Arguments {
    /// Where to write the picture
    #[arg(short, long, value_name = "FILE.png", default_value = "demo.png")]
    output: PathBuf,
    /// Replace the file even if it is not an earlier picture
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    options: Options<Self>,
}

impl Choice for Arguments {
    const PURPOSE: Purpose = Purpose::Machine;
}

pub fn run(arguments: Arguments) -> Outcome {
    let scan = Scan::cone(
        Detector::new(SIZE, SIZE, [1.0; 2]),
        200.0,
        400.0,
        Angle::degrees(360.0).split(VIEWS),
    )?;
    let grid = scan.default_grid()?;
    let mut preview = Preview::create(&arguments.output, &grid, arguments.overwrite)?;

    let recipe = (arguments.options.recipe()?)
        .with("white_level", PHOTONS)?
        .with("algorithm", "os-sart")?
        .with("iterations", ITERATIONS)?
        .with("subset_size", 8)?
        .with("relaxation_decay", 0.9)?;
    print(format!(
        "{VIEWS} noisy cone-beam views of {SIZE} x {SIZE}, {ITERATIONS} iterations of OS-SART"
    ))?;
    let counts = Images::from_source("the simulated counts", simulate(&scan))?;
    let (volume, summary) =
        shown_without_plan(Job::new(ScanFile::new("the demo", scan, counts)?, &recipe)?)
            .volume()?;

    let truth = sample(&grid);
    let error = ((&volume - &truth).pow2().sum() / truth.pow2().sum()).sqrt();
    preview.write(Region::new([0; 3], grid.shape()), volume.view())?;
    preview.finish()?;
    print(format!(
        "{}\nran in {:.2} s; relative RMS error {:.1}%\nwrote {}",
        summary.plan.summary(),
        summary.run.as_secs_f64(),
        100.0 * error,
        arguments.output.display()
    ))
}

fn centered(index: usize) -> f64 {
    index as f64 - (SIZE - 1) as f64 / 2.0
}

/// Counts from the exact chords, with the Gaussian that Poisson noise nears at this dose.
fn simulate(scan: &Scan) -> Array3<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    Array3::from_shape_fn(scan.shape(), |(view, row, column)| {
        let [source, detector, across, up] =
            [0, 3, 6, 9].map(|at| DVec3::from_slice(&scan.vectors()[view][at..]));
        let ray = (detector + centered(column) * across + centered(row) * up - source).normalize();
        let through = |&(center, axes, attenuation): &([f64; 3], [f64; 3], f64)| {
            let (start, step) =
                ((source - DVec3::from(center)) / DVec3::from(axes), ray / DVec3::from(axes));
            attenuation * 2.0 * (1.0 - start.reject_from(step).length_squared()).max(0.0).sqrt()
                / step.length()
        };
        let expected = PHOTONS * (-PHANTOM.iter().map(through).sum::<f64>()).exp();
        let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt()
            * (std::f64::consts::TAU * random.f64()).cos();
        (expected + expected.sqrt() * normal).round() as f32
    })
}

/// The phantom averaged over eight points in each voxel.
fn sample(grid: &Grid) -> Array3<f32> {
    let at = |point: DVec3| -> f64 {
        let inside = PHANTOM.iter().filter(|&&(center, axes, _)| {
            ((point - DVec3::from(center)) / DVec3::from(axes)).length_squared() < 1.0
        });
        inside.map(|ellipsoid| ellipsoid.2).sum()
    };
    let mut truth = Array3::zeros(grid.shape());
    Zip::indexed(&mut truth).par_for_each(|(z, y, x), voxel| {
        let corner = |corner: usize| {
            DVec3::from([1, 2, 4].map(|bit| if corner & bit == 0 { -0.25 } else { 0.25 }))
        };
        let center = DVec3::from([x, y, z].map(centered));
        *voxel = (0..8).map(|index| at((center + corner(index)) * grid.voxel_mm()[0])).sum::<f64>()
            as f32
            / 8.0;
    });
    truth
}
