//! A scan's files as the input of a graph of your own, here FBP that keeps no negative voxel:
//! `cargo run --release --example from_files -- scan.toml volume.tif`.

use sinograph::algorithms::{Fbp, Filter};
use sinograph::io::{OutputFile, ScanFile};
use sinograph::{Device, Graph, Options, compile};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [input, output] = &arguments[..] else {
        return Err("usage: from_files SCAN.toml OUT".into());
    };
    let file = ScanFile::open(input)?;

    let g = Graph::new();
    let a = g.projector(file.scan(), &file.grid()?);
    let (b, inputs) = file.line_integrals(&g)?;
    g.output("volume", Fbp::default().filter(Filter::Hann).reconstruct(&a, b)?.max(0.0));

    let device = Device::auto();
    let plan = compile(&g, &device.target()?, &Options::default())?;
    file.warnings()
        .iter()
        .chain(plan.warnings())
        .for_each(|warning| eprintln!("warning: {warning}"));
    let mut volume = OutputFile::create(output, a.domain(), false)?;
    let timings = device.load(&plan)?.run_with(inputs.bindings().output("volume", &mut volume))?;
    volume.finish()?;
    println!("{timings:#?}");
    Ok(())
}
