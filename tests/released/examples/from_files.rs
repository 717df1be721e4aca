//! FBP from files to a file: `cargo run --release --example from_files -- scan.toml volume.tif`.

use sinograph::algorithms::{Fbp, Filter, correct};
use sinograph::io::{OutputFile, ScanFile, Values};
use sinograph::{Bindings, Device, Graph, Options, Source, compile};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [input, output] = &arguments[..] else {
        return Err("usage: from_files SCAN.toml OUT".into());
    };
    let file = ScanFile::open(input)?;

    let g = Graph::new();
    let a = g.projector(file.scan(), &file.grid()?);
    let mut b = g.input("projections", a.range());
    let mut bindings = Bindings::new().input("projections", file.projections()?);
    let white = if let Values::CountsWithWhiteLevel(level) = file.values()? { level } else { 1.0 };
    let (mut flats, mut darks) = (g.scalar(white), g.scalar(0.0));
    for (name, images, tensor) in
        [("flats", file.flats()?, &mut flats), ("darks", file.darks()?, &mut darks)]
    {
        if let Some(images) = images {
            *tensor = g.input(name, images.shape());
            bindings = bindings.input(name, images);
        }
    }
    if file.values()? != Values::LineIntegrals {
        b = correct(b, flats, darks).line_integrals;
    }
    g.output("volume", Fbp::default().filter(Filter::Hann).reconstruct(&a, b)?);

    let device = Device::auto();
    let plan = compile(&g, &device.target()?, &Options::default())?;
    file.warnings()
        .iter()
        .chain(plan.warnings())
        .for_each(|warning| eprintln!("warning: {warning}"));
    let mut volume = OutputFile::create(output, a.domain(), false)?;
    let timings = device.load(&plan)?.run_with(bindings.output("volume", &mut volume))?;
    volume.finish()?;
    println!("{timings:#?}");
    Ok(())
}
