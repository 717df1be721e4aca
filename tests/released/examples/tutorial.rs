//! The program of `docs/tutorial.md`: SIRT with a few steps down the total variation after each
//! update, from the DSL to its schedule to a snapshot of that.

use sinograph::ndarray::Array3;
use sinograph::{
    Angle, Boundary, Detector, Device, Graph, Options, Projector, Result, Scan, Tensor, compile,
};

fn tv_gradient(x: Tensor<'_>) -> Tensor<'_> {
    let [dy, dx] = [1, 2].map(|axis| x.shift(axis, 1, Boundary::Clamp) - x);
    let size = (dy * dy + dx * dx + 1e-8).sqrt();
    let (y, x) = (dy / size, dx / size);
    y.shift(1, -1, Boundary::Zero) - y + x.shift(2, -1, Boundary::Zero) - x
}

fn sirt_tv<'g>(a: &Projector<'g>, b: Tensor<'g>) -> Tensor<'g> {
    let g = a.graph();
    g.repeat(100, g.zeros(a.domain()), |old| {
        let misfit = (b - a.forward(old)).div_or_zero(a.row_sums());
        let new = (old + a.back(misfit).div_or_zero(a.column_sums())).max(0.0);
        let step = 0.1 * (new - old).norm();
        g.repeat(5, new, |x| {
            let gradient = tv_gradient(x);
            x - step * gradient.div_or_zero(gradient.norm())
        })
    })
}

fn graph() -> Result<Graph> {
    let scan = Scan::parallel(Detector::new(4, 64, [1.0; 2]), Angle::degrees(180.0).split(12))?;
    let g = Graph::new();
    let a = g.projector(&scan, &scan.default_grid()?);
    let truth = g.input("phantom", a.domain());
    g.output("error", (sirt_tv(&a, a.forward(truth)) - truth).norm() / truth.norm());
    Ok(g)
}

fn main() -> Result<()> {
    let device = Device::auto();
    let plan = compile(&graph()?, &device.target()?, &Options::default().streams(2))?;
    println!("{plan}\n");

    let disc = |(_, y, x): (usize, usize, usize)| {
        f32::from((y as f32 - 30.0).hypot(x as f32 - 35.0) < 15.0)
    };
    let outputs =
        device.load(&plan)?.run([("phantom", Array3::from_shape_fn([4, 64, 64], disc))])?;
    println!("relative error from 12 views: {:.3}", outputs["error"][[0, 0, 0]]);
    Ok(())
}

#[test]
fn the_schedule_stays_as_it_is() -> Result<()> {
    let gpu = sinograph::Target::new(sinograph::DeviceKind::Cuda, 8 << 30);
    let plan = compile(&graph()?, &gpu, &Options::default().streams(2))?;
    insta::with_settings!({snapshot_path => "../snapshots"}, { insta::assert_snapshot!(plan) });
    Ok(())
}
