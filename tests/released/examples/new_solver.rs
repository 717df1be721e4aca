//! A solver that Sinograph does not ship: SIRT with Nesterov's momentum, which reports its misfit
//! and stops when that is small.

use std::ops::ControlFlow;

use sinograph::ndarray::Array3;
use sinograph::{Angle, Bindings, Detector, Device, Graph, Options, Report, Result, Scan, compile};

fn main() -> Result<()> {
    let scan = Scan::parallel(Detector::new(4, 64, [1.0; 2]), Angle::degrees(180.0).split(90))?;
    let g = Graph::new();
    let a = g.projector(&scan, &scan.default_grid()?);
    let b = a.forward(g.indices(2, 64).less(20.0).broadcast(a.domain()));

    let start = (g.zeros(a.domain()), g.zeros(a.domain()), g.scalar(0.0));
    let (x, ..) = g.iterate("nesterov", 200, start, |iteration, (old, ahead, k)| {
        let misfit = b - a.forward(ahead);
        let step = a.back(misfit.div_or_zero(a.row_sums())).div_or_zero(a.column_sums());
        let x = (ahead + step).max(0.0);
        iteration.report("misfit", misfit.norm() / b.norm());
        iteration.stop_if(misfit.norm().less(0.005 * b.norm()));
        (x, x + k / (k + 3.0) * (x - old), k + 1.0)
    });
    g.output("volume", x);

    let (device, mut volume) = (Device::auto(), Array3::zeros(a.domain()));
    let mut plan = device.load(&compile(&g, &device.target()?, &Options::default())?)?;
    let print = |report: &Report| {
        println!("{}: {:?}", report.iteration, report.scalars);
        ControlFlow::Continue(())
    };
    plan.run_with(Bindings::new().output("volume", &mut volume).reports(&print)).map(drop)
}
