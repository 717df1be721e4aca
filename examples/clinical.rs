//! A clinical scanner: a curved detector of 736 columns with a quarter-pixel offset, on a helix. It
//! scans a simulated body with noise, and FBP gives the volume in Hounsfield units.
//!
//! With a file's name as its argument, it also writes that volume.

use glam::{DMat3, DVec3};
use sinograph::algorithms::{Fbp, Filter};
use sinograph::io::OutputFile;
use sinograph::ndarray::{Array3, Zip, s};
use sinograph::{
    Angle, Detector, Device, Graph, Grid, Options, Region, Result, Scan, Sink, compile,
};

/// At 70 keV, in 1/mm. A real scanner calibrates it with a water phantom.
const WATER: f64 = 0.0193;
/// In each pixel of the open beam.
const PHOTONS: f64 = 1e6;

/// Ellipsoids, each with its center and half axes in mm, and what it adds in Hounsfield units.
const BODY: [(&str, [f64; 3], [f64; 3], f64); 5] = [
    ("water", [0.0, 0.0, 0.0], [170.0, 115.0, 900.0], 1000.0),
    ("lung", [-85.0, 10.0, 0.0], [45.0, 60.0, 70.0], -800.0),
    ("liver", [80.0, 15.0, 4.0], [50.0, 45.0, 30.0], 60.0),
    ("fat", [0.0, 75.0, -3.0], [30.0, 18.0, 12.0], -100.0),
    ("bone", [0.0, -70.0, 0.0], [20.0, 18.0, 11.0], 900.0),
];

fn main() -> Result<()> {
    let detector = Detector::new(16, 736, [2.2, 1.3]).curved().center_column(367.25);
    let angles = Angle::degrees(3.0 * 360.0).split(3 * 576);
    let scan = Scan::cone(detector, 595.0, 1085.0, angles)?.rising(19.0)?;
    let grid = Grid::new([32, 256, 256], [1.25, 1.5, 1.5])?;

    let g = Graph::new();
    let (a, fbp) = (g.projector(&scan, &grid), Fbp::default().filter(Filter::Hann));
    let attenuation = fbp.reconstruct(&a, g.input("rays", a.range()))?;
    g.output("hounsfield", 1000.0 * (attenuation / WATER as f32 - 1.0));

    let device = Device::auto();
    let plan = compile(&g, &device.target()?, &Options::default())?;
    let volume = &device.load(&plan)?.run([("rays", measure(&scan))])?["hounsfield"];
    if let Some(path) = std::env::args().nth(1) {
        let mut file = OutputFile::create(path, grid.shape(), false)?;
        file.write(Region::new([0; 3], grid.shape()), volume.view())?;
        file.finish()?;
    }

    let found = BODY.map(|(name, [x, y, _], _, added)| {
        let [y, x] = [y, x].map(|mm| (mm / 1.5 + 128.0) as usize);
        let mean = volume.slice(s![14..18, y - 5..y + 5, x - 5..x + 5]).mean().unwrap_or(f32::NAN);
        format!("{name} {} ({})", mean.round() as i32, if name == "water" { 0.0 } else { added })
    });
    println!("Hounsfield units, found (true): {}", found.join(", "));
    Ok(())
}

/// The exact line integrals, with about the noise that counting photons has.
fn measure(scan: &Scan) -> Array3<f32> {
    let ([_, rows, columns], mut rays) = (scan.shape(), Array3::zeros(scan.shape()));
    Zip::indexed(rays.outer_iter_mut()).par_for_each(|view, mut image| {
        let [source, detector, across, up] =
            [0, 3, 6, 9].map(|at| DVec3::from_slice(&scan.vectors()[view][at..]));
        let mut random = fastrand::Rng::with_seed(view as u64);
        let from_middle = |index: usize, count: usize| index as f64 - (count - 1) as f64 / 2.0;
        for ((row, column), ray) in image.indexed_iter_mut() {
            // The columns run clockwise about the source, seen from above.
            let angle = -from_middle(column, columns) * across.length() / source.distance(detector);
            let way =
                DMat3::from_rotation_z(angle) * (detector - source) + from_middle(row, rows) * up;
            let through = |&(_, center, axes, added): &(&str, [f64; 3], [f64; 3], f64)| {
                let [start, step] = [source - DVec3::from(center), way.normalize()]
                    .map(|own| own / DVec3::from(axes));
                let chord = 2.0 * (1.0 - start.reject_from(step).length_squared()).max(0.0).sqrt()
                    / step.length();
                chord * WATER * added / 1000.0
            };
            let integral: f64 = BODY.iter().map(through).sum();
            let noise = (random.f64() - random.f64()) * (6.0 * integral.exp() / PHOTONS).sqrt();
            *ray = (integral + noise) as f32;
        }
    });
    rays
}
