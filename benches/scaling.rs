//! How a solver would scale over GPUs that this machine does not have:
//! `cargo bench --bench scaling -- SIZE COUNT...`, such as `1024 1 2 4 8`.
//!
//! It plans the benchmark's cone for so many ranks, and times some ranks' shares one at a time on
//! one GPU. The messages are not sent. Their bytes come from the plan.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::time::Instant;

use serde_json::Value;
use sinograph::algorithms::{Problem, Sart};
use sinograph::ndarray::{ArrayView3, ArrayViewMut3};
use sinograph::{
    Angle, Bindings, Detector, Device, Graph, Grid, Options, Plan, Region, Report, Result, Scan,
    Shape, Sink, Source, compile,
};

/// Bytes a second that each GPU is assumed to receive: by NVLink, through hosts and a fast network,
/// and as the benchmark `messages` has measured on a slow host.
const LINKS: [f64; 3] = [200e9, 10e9, 1.3e9];

/// An iteration is reported once the next is queued, so the last two reports come too close together.
const ITERATIONS: usize = 3;

/// Projections of ones, and a volume that nobody keeps.
struct Blank(Shape);

impl Source for Blank {
    fn shape(&self) -> Shape {
        self.0
    }

    fn read(&self, _: Region, mut into: ArrayViewMut3<'_, f32>) -> Result<()> {
        into.par_map_inplace(|number| *number = 1.0);
        Ok(())
    }
}

impl Sink for Blank {
    fn shape(&self) -> Shape {
        self.0
    }

    fn write(&mut self, _: Region, _: ArrayView3<'_, f32>) -> Result<()> {
        Ok(())
    }
}

fn main() -> Result<()> {
    let numbers = Vec::from_iter(std::env::args().filter_map(|word| word.parse::<usize>().ok()));
    let (&n, counts) = numbers.split_first().unwrap_or((&256, &[1, 2, 4]));
    let detector = Detector::new(n, n, [409.6 / n as f64; 2]);
    let scan = Scan::cone(detector, 1000.0, 1536.0, Angle::degrees(360.0).split(n))?;
    let (grid, device) = (Grid::new([n; 3], [256.0 / n as f64; 3])?, Device::auto());
    println!("cone-{n} on {}; an iteration, in s", device.description());

    let solvers = [Sart::sirt(ITERATIONS), Sart::new(ITERATIONS).subset_size(16)];
    for (name, solver) in ["SIRT", "OS-SART"].into_iter().zip(solvers) {
        let g = Graph::new();
        let (a, b) = (g.projector(&scan, &grid), g.input("b", scan.shape()));
        g.output("x", solver.solve(&Problem::new(&a, b))?);
        for &count in counts {
            let one = device.target()?;
            let target = one.clone().with_budgets(vec![one.budgets()[0]; count]).on_ranks();
            let plan = compile(&g, &target, &Options::default())?;
            // The cone is the same above and below its middle.
            let mut timed = vec![0, (count - 1) / 4, (count - 1) / 2];
            timed.dedup();
            let times = timed.iter().map(|&rank| iteration(&device, &plan.share_of(rank), n));
            let times = times.collect::<Result<Vec<_>>>()?;
            let (slowest, bytes) =
                (times.iter().copied().fold(0.0, f64::max), most_received(&plan));
            let predicted = LINKS.map(|rate| slowest + bytes / rate);
            println!(
                "{name} on {count}: ranks {timed:?} take {times:.4?}, and the busiest receives \
                 {:.3} GB; predicted {predicted:.4?}; peak {:.1} GiB",
                bytes / 1e9,
                plan.peak_device_bytes() as f64 / f64::from(1 << 30)
            );
        }
    }
    Ok(())
}

/// The seconds between the first two reports.
fn iteration(device: &Device, share: &Plan, n: usize) -> Result<f64> {
    let (ends, b, mut x) = (RefCell::new(Vec::new()), Blank([n; 3]), Blank([n; 3]));
    let note = |_: &Report| {
        ends.borrow_mut().push(Instant::now());
        ControlFlow::Continue(())
    };
    device
        .load(share)?
        .run_with(Bindings::new().input("b", &b).output("x", &mut x).reports(&note))?;
    let ends = ends.take();
    Ok((ends[1] - ends[0]).as_secs_f64())
}

/// The most bytes that one rank receives in an iteration.
fn most_received(plan: &Plan) -> f64 {
    let json: Value = serde_json::from_str(&plan.to_json()).expect("it is JSON");
    let mut received = vec![0.0; json["device_bytes"].as_array().map_or(0, Vec::len)];
    for step in json["steps"].as_array().into_iter().flatten() {
        if step["kind"] == "receive" && step["loops"][0] == ITERATIONS {
            let bytes = step["bytes"].as_f64().unwrap_or(0.0);
            received[step["device"].as_u64().unwrap_or(0) as usize] += bytes / ITERATIONS as f64;
        }
    }
    received.into_iter().fold(0.0, f64::max)
}
