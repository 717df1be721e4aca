//! FDK of 2048^3 voxels in 8 GiB. The projections are worked out as they are read, and the volume
//! is compared with the phantom as it is written, so neither is ever whole.

use glam::DVec3;
use sinograph::algorithms::Fbp;
use sinograph::ndarray::{ArrayView1, ArrayView3, ArrayViewMut3, Zip};
use sinograph::{Bindings, Device, Graph, Options, Region, Result, Scan, Shape, Sink, Source};

use crate::{GIB, cone};

const SIDE: usize = 2048;
const VIEWS: usize = 1024;

/// Balls whose density falls as `(1 - r^2)^2`, each with its center, radius in mm and peak.
const BALLS: [([f64; 3], f64, f64); 3] = [
    ([0.0, 0.0, 0.0], 115.0, 0.01),
    ([40.0, -30.0, 10.0], 25.0, 0.02),
    ([-20.0, 50.0, -35.0], 12.0, 0.03),
];

fn centered(index: usize) -> f64 {
    index as f64 - (SIDE - 1) as f64 / 2.0
}

struct Chords(Scan);

impl Source for Chords {
    fn shape(&self) -> Shape {
        self.0.shape()
    }

    fn read(&self, region: Region, into: ArrayViewMut3<'_, f32>) -> Result<()> {
        Zip::indexed(into).par_for_each(|(view, row, column), pixel| {
            let [source, detector, across, up] = [0, 3, 6, 9]
                .map(|at| DVec3::from_slice(&self.0.vectors()[region.origin[0] + view][at..]));
            let ray = detector
                + centered(region.origin[2] + column) * across
                + centered(region.origin[1] + row) * up
                - source;
            let chord = |(center, radius, peak): ([f64; 3], f64, f64)| {
                let distance = (DVec3::from(center) - source).cross(ray).length_squared()
                    / ray.length_squared();
                let inside = (1.0 - distance / (radius * radius)).max(0.0);
                peak * radius * 16.0 / 15.0 * inside * inside * inside.sqrt()
            };
            *pixel = BALLS.map(chord).iter().sum::<f64>() as f32;
        });
        Ok(())
    }
}

/// Each slice's squared error and squared size.
struct Errors(Vec<(f64, f64)>);

impl Sink for Errors {
    fn shape(&self) -> Shape {
        [SIDE; 3]
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        for (slice, z) in from.outer_iter().zip(region.range(0)) {
            let row = |(error, size): (f64, f64), y: usize, voxels: ArrayView1<'_, f32>| {
                voxels.indexed_iter().fold((error, size), |(error, size), (x, &found)| {
                    let point = DVec3::from([x, y, z].map(centered)) * 256.0 / SIDE as f64;
                    let density = |(center, radius, peak): ([f64; 3], f64, f64)| {
                        peak * (1.0 - point.distance_squared(center.into()) / (radius * radius))
                            .max(0.0)
                            .powi(2)
                    };
                    // Not every view sees the corners.
                    let (truth, is_seen) =
                        (BALLS.map(density).iter().sum::<f64>(), point.length() < 120.0);
                    (
                        error + f64::from(is_seen) * (f64::from(found) - truth).powi(2),
                        size + truth * truth,
                    )
                })
            };
            self.0.push(Zip::indexed(slice.rows()).par_fold(
                || (0.0, 0.0),
                row,
                |a, b| (a.0 + b.0, a.1 + b.1),
            ));
        }
        Ok(())
    }
}

pub fn run(device: &Device) -> Result<()> {
    let ((scan, grid), g) = (cone(SIDE, VIEWS)?, Graph::new());
    let a = g.projector(&scan, &grid);
    g.output("x", Fbp::default().reconstruct(&a, g.input("b", a.range()))?);

    let (free, _) = device.memory()?;
    let mut loaded = device.prepare(
        &g,
        &device.target()?.with_budgets([8 << 30]),
        &Options::default().streams(3),
    )?;
    let (chords, mut errors) = (Chords(scan), Errors(Vec::new()));
    let timings = loaded.run_with(Bindings::new().input("b", &chords).output("x", &mut errors))?;
    let taken = (free - device.memory()?.0) as f64 / GIB;

    let (error, size) =
        errors.0.iter().fold((0.0, 0.0), |sum, slice| (sum.0 + slice.0, sum.1 + slice.1));
    let (error, worst) =
        ((error / size).sqrt(), errors.0.iter().fold(0.0, |worst, slice| slice.0.max(worst)));
    println!("{SIDE}^3 FDK of {VIEWS} views: {timings:.1?}\n    {}", loaded.plan().summary());
    println!(
        "    the driver shows {taken:.3} GiB taken; error {error:.2e}, in the worst slice {:.2e} of the mean one's norm",
        (worst / size * SIDE as f64).sqrt()
    );
    assert!(errors.0.len() == SIDE && error < 0.01);
    Ok(())
}
