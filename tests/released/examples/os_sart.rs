//! OS-SART written out in the DSL, on a simulated cone-beam scan. It prints the plan.

use sinograph::ndarray::Array3;
use sinograph::{Angle, Detector, Device, Graph, Options, Result, Scan, compile};

fn main() -> Result<()> {
    let detector = Detector::new(64, 64, [1.0, 1.0]);
    let scan = Scan::cone(detector, 300.0, 450.0, Angle::degrees(360.0).split(96))?;
    let grid = scan.default_grid()?;

    let g = Graph::new();
    let a = g.projector(&scan, &grid);
    let truth = g.input("phantom", a.domain());
    let b = a.forward(truth);
    let x = g.repeat(10, g.zeros(a.domain()), |x| {
        a.subsets_of(16).fold(x, |s, x| {
            let misfit = (s.select(b) - s.forward(x)).div_or_zero(s.row_sums());
            (x + s.back(misfit).div_or_zero(s.column_sums())).max(0.0)
        })
    });
    g.output("error", (x - truth).norm() / truth.norm());

    let device = Device::auto();
    let plan = compile(&g, &device.target()?, &Options::default())?;
    println!("{plan}\n");

    let cube = Array3::from_shape_fn(grid.shape(), |(z, y, x)| {
        if [z, y, x].iter().all(|index| (20..44).contains(index)) { 0.02 } else { 0.0 }
    });
    let outputs = device.load(&plan)?.run([("phantom", cube)])?;
    println!("relative error on {device}: {:.3}", outputs["error"][[0, 0, 0]]);
    Ok(())
}
