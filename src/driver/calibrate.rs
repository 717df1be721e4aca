//! Measures what each cache gains on a device: a short solve in tiles is timed at a few hit rates,
//! and a line is fitted through its time over the bytes that it missed.

use ndarray::Array3;

use crate::algorithms::{Problem, Sart};
use crate::error::Result;
use crate::passes::compile_tiled;
use crate::plan::{Kind, Slopes};
use crate::{Angle, Bindings, Detector, Device, Graph, Options, Scan, Target};

/// Large enough for the bus to reach its speed.
const SIDE: usize = 192;
const BUDGET: u64 = 256 << 20;
const CACHED: [f64; 3] = [0.0, 0.5, 1.0];

/// None if that would pass the target's budgets, or fails. The constants serve then.
pub(super) fn slopes(device: &Device, target: &Target) -> Option<Slopes> {
    if target.budgets()[0].min(target.host_budget()) < BUDGET {
        return None;
    }
    let slopes = measure(device).ok()?;
    slopes.iter().all(|slope| slope.is_normal() && *slope > 0.0).then_some(slopes)
}

fn measure(device: &Device) -> Result<Slopes> {
    let scan = Scan::cone(
        Detector::new(SIDE, SIDE, [1.5; 2]),
        1000.0,
        1500.0,
        Angle::degrees(360.0).split(SIDE),
    )?;
    let g = Graph::new();
    let a = g.projector(&scan, &scan.default_grid()?);
    g.output("sum", Sart::sirt(4).solve(&Problem::new(&a, a.row_sums()))?.sum());

    let mut slopes = [0.0; 2];
    for kind in Kind::ALL {
        let mut points = Vec::new();
        for share in CACHED {
            let options = Options::default()
                .cache_at_most(Kind::ALL.map(|own| if own == kind { share } else { 0.0 }));
            let plan = compile_tiled(&g, &Target::new(device.kind(), BUDGET), &options)?;
            let (mut loaded, mut sum) = (device.load(&plan)?, Array3::zeros([1; 3]));
            let mut seconds = f64::INFINITY;
            for _ in 0..3 {
                seconds = seconds.min(
                    loaded.run_with(Bindings::new().output("sum", &mut sum))?.total.as_secs_f64(),
                );
            }
            points.push([plan.traffic_of(&plan.body, kind).missed(), seconds]);
        }
        slopes[kind as usize] = fit(&points);
    }
    Ok(slopes)
}

/// The slope of the least-squares line.
fn fit(points: &[[f64; 2]]) -> f64 {
    let mean =
        |axis: usize| points.iter().map(|point| point[axis]).sum::<f64>() / points.len() as f64;
    let moment = |axis: usize| {
        points.iter().map(|point| (point[0] - mean(0)) * (point[axis] - mean(axis))).sum::<f64>()
    };
    moment(1) / moment(0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_is_fitted_through_scatter() {
        assert_eq!(super::fit(&[[0.0, 1.0], [1.0, 5.0], [2.0, 5.0]]), 2.0);
    }
}
