//! `sinograph sweep`

use std::path::PathBuf;

use clap::Args;
use sinograph::io::Sheet;
use sinograph::ndarray::{Array3, Axis};
use sinograph::{Error, Graph, Scan};

use crate::console::{Failure, Outcome, note};
use crate::device::DeviceOptions;
use crate::job::{FbpOptions, Inputs, Pixels, SetupOptions};
use crate::meter::Meter;
use crate::values::{self, Series, Span};

#[derive(Args)]
pub struct Arguments {
    /// Where to write the picture
    #[arg(short, long, value_name = "FILE.png")]
    output: PathBuf,
    /// The columns to try [default: 9 around the scan's center, a binned pixel apart]
    #[arg(long, value_name = "FIRST:LAST[:STEP]", value_parser = values::series, conflicts_with = "center")]
    centers: Option<Series>,
    /// The slice, from 0 [default: the middle one]
    #[arg(long, value_name = "N")]
    slice: Option<usize>,
    /// Replace the file even if it is not an earlier picture
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    setup: SetupOptions,
    #[command(flatten)]
    fbp: FbpOptions,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(arguments: Arguments) -> Outcome {
    let path = &arguments.output;
    if path.extension().is_none_or(|ending| !ending.eq_ignore_ascii_case("png")) {
        return Err(Failure::Usage(format!("{}: the sheet must end in .png", path.display())));
    }
    let (sheet, mut setup) =
        (Sheet::create(path, arguments.overwrite)?, arguments.setup.open(Pixels::Read)?);
    let slice = Span::one(arguments.slice.unwrap_or(setup.grid.shape()[0] / 2));
    let slices = setup.look_at(slice).map_err(Failure::from_argument)?;
    let (grid, pixel) = (setup.grid.sliced(slices)?, setup.window.bin[1] as f64);
    let Some((own, orbit)) = setup.file.scan().orbit().zip(setup.scan.orbit()) else {
        return Err(Error::file(
            setup.file.path(),
            "a scan given by vectors has no center to vary",
        )
        .into());
    };
    let own = own.detector.center_column;
    let around = || (-4..=4).map(|steps| own + f64::from(steps) * pixel).collect();
    let centers: Vec<f64> = arguments.centers.map_or_else(around, |series| series.0);

    let (g, mut inputs) = (Graph::new(), Inputs::default());
    let (rays, _) = setup.rays(&g, &mut inputs)?;
    let mut slices = Vec::new();
    for (index, center) in centers.iter().enumerate() {
        let mut orbit = orbit.clone();
        orbit.detector.center_column += (center - own) / pixel;
        let (name, a) = (format!("slice {index}"), g.projector(&Scan::from_orbit(orbit)?, &grid));
        g.output(&name, arguments.fbp.build().reconstruct(&a, rays)?);
        slices.push((name, Array3::zeros(grid.shape())));
    }

    let device = arguments.device.open(Some(path))?;
    let mut loaded = arguments.device.load(&device, &g, inputs.files.writing(grid.shape()))?;
    let meter = Meter::start(loaded.plan(), false)?;
    let progress = |done| meter.progress(done);
    let bindings = inputs.bindings().progress(&progress);
    loaded.run_with(
        slices.iter_mut().fold(bindings, |bindings, (name, slice)| bindings.output(name, slice)),
    )?;
    drop(meter);
    let slices = slices.into_iter().map(|(_, slice)| slice.remove_axis(Axis(0)));
    sheet.finish(&Vec::from_iter(centers.into_iter().zip(slices)))?;
    note(format!("wrote {}; give --center the number over the sharpest slice", path.display()));
    Ok(())
}
