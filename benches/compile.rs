//! How compile time grows with a graph: `cargo bench --bench compile`.

use std::time::Instant;

use sinograph::{
    Angle, Boundary, Detector, DeviceKind, Graph, Options, Result, Scan, Target, compile,
};

/// Rounds of ten operations. Each has a fork of projectors, a stencil and a reduction, and reads
/// the two rounds before it, so fusion leaves several kernels and buffers of each.
fn graph(scan: &Scan, operations: usize) -> Result<Graph> {
    let g = Graph::new();
    let a = g.projector(scan, &scan.default_grid()?);

    let (mut older, mut x) = (g.input("older", a.domain()), g.input("x", a.domain()));
    for _ in 0..operations / 10 {
        let difference = x.shift(2, 1, Boundary::Clamp) - older;
        let next = a.back(a.forward(older) - a.forward(x)) + difference / difference.dot(x);
        (older, x) = (x, next);
    }
    g.output("x", x);
    Ok(g)
}

fn main() -> Result<()> {
    let scan = Scan::parallel(Detector::new(16, 32, [1.0; 2]), Angle::degrees(180.0).split(24))?;
    for streams in [1, 4] {
        for operations in [10_000, 100_000] {
            let g = graph(&scan, operations)?;
            let start = Instant::now();
            let plan = compile(
                &g,
                &Target::new(DeviceKind::Cuda, u64::MAX),
                &Options::default().streams(streams),
            )?;
            let compiled = start.elapsed();
            plan.check()?;
            println!(
                "{operations:>7} operations: {compiled:>8.2?}, checked in {:>8.2?}; {}",
                start.elapsed() - compiled,
                plan.summary()
            );
        }
    }
    Ok(())
}
