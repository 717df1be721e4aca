//! What streams gain in a loop whose kernels are too small to fill a GPU:
//! `cargo bench --bench streams`.

use sinograph::ndarray::Array3;
use sinograph::{Angle, Bindings, Detector, Device, Graph, Options, Result, Scan, compile};

const TRIPS: usize = 1000;

fn main() -> Result<()> {
    let scan = Scan::parallel(Detector::new(1, 128, [1.0; 2]), Angle::degrees(180.0).split(128))?;
    let g = Graph::new();
    let a = g.projector(&scan, &scan.default_grid()?);
    let start = [1.0, 2.0, 3.0, 4.0].map(|number| g.full(a.domain(), number));
    // Four independent chains of two kernels.
    let [w, x, y, z] =
        g.repeat(TRIPS, start, |all| all.map(|x| 0.5 * x + 2e-5 * a.back(a.forward(x)) + 1.0));
    g.output("sum", w + x + y + z);

    let (device, mut sum) = (Device::auto(), Array3::zeros(a.domain()));
    for streams in [1, 2, 4] {
        let plan = compile(&g, &device.target()?, &Options::default().streams(streams))?;
        let mut loaded = device.load(&plan)?;
        loaded.run_with(Bindings::new().output("sum", &mut sum))?;
        let time = loaded.run_with(Bindings::new().output("sum", &mut sum))?.kernels;
        println!(
            "{:>8.1?} a trip on {}; {}",
            time / TRIPS as u32,
            device.description(),
            plan.summary()
        );
    }
    Ok(())
}
