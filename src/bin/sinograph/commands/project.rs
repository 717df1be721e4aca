//! `sinograph project` and `sinograph backproject`

use std::path::PathBuf;

use clap::Args;
use sinograph::io::{Images, OutputFile};
use sinograph::{Bindings, Error, Graph, Projector, Shape, Source, Tensor};

use crate::console::{Failure, Outcome, note};
use crate::device::DeviceOptions;
use crate::job::ScanOptions;
use crate::meter::Meter;

#[derive(Args)]
pub struct Arguments {
    /// The volume or the projections: a .npy or .tif file, or a folder of TIFFs
    input: PathBuf,
    /// The scan.toml that gives the geometry and the volume's grid
    #[arg(long, value_name = "scan.toml")]
    scan: PathBuf,
    /// A .npy or .tif file, or a folder/ for TIFF slices
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Replace existing output
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    overrides: ScanOptions,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn forward(arguments: Arguments) -> Outcome {
    let volume = Images::open(&arguments.input)?;
    let mend = "give its shape under [volume] or with --shape";
    run(&arguments, &volume, |a| (a.domain(), mend), |a, volume| a.forward(volume))
}

pub fn adjoint(arguments: Arguments) -> Outcome {
    let projections = Images::open(&arguments.input)?.into_projections();
    let mend = "its axes must be (view, row, column)";
    run(&arguments, &projections, |a| (a.range(), mend), |a, projections| a.adjoint(projections))
}

fn run(
    arguments: &Arguments,
    input: &Images,
    expected: impl Fn(&Projector<'_>) -> (Shape, &'static str),
    apply: impl for<'g> Fn(&Projector<'g>, Tensor<'g>) -> Tensor<'g>,
) -> Outcome {
    let file = arguments.overrides.open(&arguments.scan)?;
    let graph = Graph::new();
    let a = graph.projector(file.scan(), &file.grid()?);
    let (shape, mend) = expected(&a);
    if input.shape() != shape {
        let message =
            format!("it has the shape {:?}, but the scan needs {shape:?}; {mend}", input.shape());
        return Err(Error::file(&arguments.input, message).into());
    }
    let result = apply(&a, graph.input("input", shape));
    graph.output("output", result);
    let mut output = OutputFile::create(&arguments.output, result.shape(), arguments.overwrite)
        .map_err(Failure::from_argument)?;

    let device = arguments.device.open(Some(&arguments.output))?;
    let mut loaded = arguments.device.load(&device, &graph, &[shape, result.shape()])?;
    let meter = Meter::start(loaded.plan(), false)?;
    loaded.run_with(
        Bindings::new()
            .input("input", input)
            .output("output", &mut output)
            .progress(&|done| meter.progress(done)),
    )?;
    drop(meter);
    output.finish()?;
    note(format!("wrote {}", arguments.output.display()));
    Ok(())
}
