//! `sinograph project` and `sinograph backproject`

use std::path::PathBuf;

use clap::Args;
use sinograph::io::{Images, OutputFile, ScanFile};
use sinograph::{Bindings, Error, Graph, Projector, Shape, Source, Tensor};

use crate::console::{Failure, Outcome, note, warn};
use crate::device::DeviceOptions;
use crate::facts::notes;
use crate::host::Files;
use crate::job::ScanOptions;
use crate::meter::Meter;
use crate::values::Center;

#[derive(Args)]
pub struct Arguments {
    /// The volume or the projections: a .npy, .tif, .mrc or .h5 file, or a folder of TIFFs
    input: PathBuf,
    /// The scan.toml or scanner's file that gives the geometry and the volume's grid
    #[arg(long, value_name = "scan.toml")]
    scan: PathBuf,
    /// A .npy, .tif or .h5 file, or a folder/ for TIFF slices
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
    run(&arguments, &volume, false, |a| (a.domain(), mend), |a, volume| a.forward(volume))
}

pub fn adjoint(arguments: Arguments) -> Outcome {
    let projections = Images::open(&arguments.input)?.into_projections();
    let mend = "its axes must be (view, row, column)";
    run(
        &arguments,
        &projections,
        true,
        |a| (a.range(), mend),
        |a, projections| a.adjoint(projections),
    )
}

/// `is_volume` is said of the result.
fn run(
    arguments: &Arguments,
    input: &Images,
    is_volume: bool,
    expected: impl Fn(&Projector<'_>) -> (Shape, &'static str),
    apply: impl for<'g> Fn(&Projector<'g>, Tensor<'g>) -> Tensor<'g>,
) -> Outcome {
    if arguments.overrides.center == Some(Center::Auto) {
        return Err(Failure::Usage(
            "only a reconstruction finds its center; give --center a column".into(),
        ));
    }
    let file = arguments.overrides.apply(ScanFile::open(&arguments.scan)?)?;
    warn(file.warnings());
    let (graph, grid) = (Graph::new(), file.grid()?);
    let a = graph.projector(file.scan(), &grid);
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
    if is_volume {
        output = output.with_voxel_mm(grid.voxel_mm());
    }
    output = output.with_notes(&notes(&file, file.scan(), &grid).to_string())?;

    let device = arguments.device.open(Some(&arguments.output))?;
    let mut loaded = arguments.device.load(
        &device,
        &graph,
        Files::default().reading(input).writing(result.shape()),
    )?;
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
