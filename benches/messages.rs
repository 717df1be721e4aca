//! How fast two ranks exchange arrays, from device to device:
//! `mpirun -n 2 cargo bench --features mpi --bench messages`.

use std::time::Instant;

use sinograph::ndarray::Array3;
use sinograph::{Boundary, Device, Graph, Options, Ranks, Result};

fn main() -> Result<()> {
    let ranks = Ranks::world()?;
    let device = Device::auto().among(&ranks)?;
    for (mebibytes, trips) in [(1, 2000), (16, 200), (512, 10)] {
        let x = Array3::<f32>::ones([2, 256 * mebibytes, 1024]);
        let seconds = |trips: usize| {
            // Each rank has one of the two planes, and needs the other on each trip.
            let g = Graph::new();
            let start = g.input("x", [2, 256 * mebibytes, 1024]);
            g.output("sum", g.repeat(trips, start, |x| x.shift(0, 1, Boundary::Wrap)).sum());
            let mut loaded = device.prepare(&g, &device.target()?, &Options::default())?;
            let began = Instant::now();
            loaded.run([("x", x.view())]).map(|_| began.elapsed().as_secs_f64())
        };
        let each = (seconds(2 + trips)? - seconds(2)?) / trips as f64;
        if ranks.rank() == 0 {
            let rate = (mebibytes << 20) as f64 / each / 1e9;
            println!("{mebibytes} MiB each way on {device}: {:.2} ms, {rate:.2} GB/s", 1e3 * each);
        }
    }
    Ok(())
}
