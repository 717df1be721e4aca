//! Laminography of a flat board: the beam leans against the axis, so a cone of directions is never
//! measured. Total variation makes up for much of that.

use sinograph::algorithms::{Fbp, FistaTv, Problem, Sart};
use sinograph::ndarray::Array3;
use sinograph::{Angle, Beam, Device, Graph, Grid, Options, Result, Scan, compile};

fn main() -> Result<()> {
    let (rise, run) = Angle::degrees(30.0).to_radians().sin_cos();
    let views = Angle::degrees(360.0).split(40).map(|angle| {
        let (sin, cos) = angle.to_radians().sin_cos();
        let ray = [run * sin, -run * cos, rise];
        let view = [ray, [0.0; 3], [cos, sin, 0.0], [-rise * sin, rise * cos, run]];
        std::array::from_fn(|index| view[index / 3][index % 3])
    });
    let scan = Scan::from_vectors(Beam::Parallel, 36, 48, views)?;
    let grid = Grid::new([12, 32, 32], [1.0; 3])?;

    let g = Graph::new();
    let a = g.projector(&scan, &grid);
    let truth = g.input("board", a.domain());
    let problem = Problem::new(&a, a.forward(truth));
    let fbp = Fbp::default().reconstruct(&a, a.forward(truth))?;
    for (name, volume) in [
        ("FBP", fbp),
        ("SIRT", Sart::sirt(60).solve(&problem)?),
        ("FISTA-TV", FistaTv::new(60).solve(&problem)?),
    ] {
        g.output(name, (volume - truth).norm() / truth.norm());
    }

    // Two layers of tracks that cross.
    let board = Array3::from_shape_fn(grid.shape(), |(z, y, x)| {
        f32::from((2..4).contains(&z) && y % 10 < 3 || (8..10).contains(&z) && x % 12 < 4)
    });
    let device = Device::auto();
    let plan = compile(&g, &device.target()?, &Options::default())?;
    let errors = device.load(&plan)?.run([("board", board)])?;
    let [fbp, sirt, fista] = ["FBP", "SIRT", "FISTA-TV"].map(|name| errors[name][[0; 3]]);
    println!("relative error: {fbp:.3} by FBP, {sirt:.3} by SIRT, {fista:.3} by FISTA-TV");
    Ok(())
}
