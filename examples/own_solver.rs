//! A solver that Sinograph does not ship, SIRT with momentum, which a job runs on arrays like any
//! other.

use sinograph::algorithms::{Algorithm, Problem, Solver};
use sinograph::io::{Images, ScanFile};
use sinograph::ndarray::Array3;
use sinograph::{Angle, Detector, Job, Recipe, Result, Scan, Setting, Tensor};

struct HeavyBall {
    iterations: usize,
    momentum: f32,
}

impl<'g> Solver<'g> for HeavyBall {
    fn solve(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
        let (a, start) = (problem.projector(), problem.bounded_start());
        let name = format!("heavy ball, momentum {}", self.momentum);
        problem.iterate(&name, self.iterations, (start, start), |x, previous| {
            let misfit = problem.misfit(a, x).div_or_zero(a.row_sums());
            let step = a.back(misfit).div_or_zero(a.column_sums());
            (problem.clamp(x + step + self.momentum * (x - previous)), x)
        })
    }
}

const MOMENTUM: Setting<f32> =
    Setting::number("momentum", "SHARE", "How much of the last step is added").default("0.5");

fn main() -> Result<()> {
    let algorithm = Algorithm::iterative("heavy-ball", "SIRT with momentum", 30, |task| {
        Ok(Box::new(HeavyBall { iterations: task.iterations()?, momentum: task.get(&MOMENTUM)? }))
    });
    let recipe = Recipe::new()
        .with_algorithm(algorithm.takes(&MOMENTUM))?
        .with("momentum", 0.8)?
        .with("max", 0.05)?
        .with("metrics", "residual")?;

    // The chords through a rod with a radius of 20 mm and an attenuation of 0.02 per mm.
    let scan = Scan::parallel(Detector::new(4, 64, [1.0; 2]), Angle::degrees(180.0).split(90))?;
    let chords = Array3::from_shape_fn(scan.shape(), |(_, _, column)| {
        0.02 * 2.0 * (400.0 - (column as f32 - 31.5).powi(2)).max(0.0).sqrt()
    });
    let file = ScanFile::new("a rod", scan, Images::from_source("its chords", chords)?)?;

    let (volume, summary) = Job::new(file, &recipe)?.volume()?;
    summary.iterations.iter().for_each(|report| println!("{report:?}"));
    println!("the middle of the rod has {:.4} per mm", volume[[2, 32, 32]]);
    Ok(())
}
