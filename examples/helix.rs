//! A helical scan from vectors, reconstructed by CGLS. `clinical.rs` has one with FBP.

use std::f64::consts::TAU;

use sinograph::algorithms::{Krylov, Problem};
use sinograph::ndarray::Array3;
use sinograph::{Beam, Device, Graph, Grid, Options, Result, Scan, compile};

fn main() -> Result<()> {
    let helix = (0..120).map(|view| {
        let turns = f64::from(view) / 40.0;
        let ((sin, cos), z) = ((TAU * turns).sin_cos(), 16.0 * (turns - 1.5));
        let (source, detector) = ([100.0 * sin, -100.0 * cos, z], [-50.0 * sin, 50.0 * cos, z]);
        let view = [source, detector, [1.5 * cos, 1.5 * sin, 0.0], [0.0, 0.0, 1.5]];
        std::array::from_fn(|index| view[index / 3][index % 3])
    });
    let scan = Scan::from_vectors(Beam::Cone, 24, 48, helix)?;
    let grid = Grid::new([48, 32, 32], [1.0; 3])?;

    let g = Graph::new();
    let a = g.projector(&scan, &grid);
    let truth = g.input("phantom", a.domain());
    let volume = Krylov::cgls(20).solve(&Problem::new(&a, a.forward(truth)))?;
    g.output("error", (volume - truth).norm() / truth.norm());

    let device = Device::auto();
    let plan = compile(&g, &device.target()?, &Options::default())?;
    let rod = Array3::from_shape_fn(grid.shape(), |(z, y, x)| {
        f32::from(x.abs_diff(8 + z / 3) + y.abs_diff(16) < 7)
    });
    let outputs = device.load(&plan)?.run([("phantom", rod)])?;
    println!("{}\nrelative error: {:.3}", plan.summary(), outputs["error"][[0, 0, 0]]);
    Ok(())
}
