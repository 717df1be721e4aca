//! From a scan's file to a volume's, as `sinograph reconstruct SCAN -o OUT --center auto --rings`
//! does: `cargo run --release --example reconstruct -- tooth.h5 tooth.tif`.

use sinograph::{Job, Recipe};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [scan, output] = &arguments[..] else { return Err("usage: reconstruct SCAN OUT".into()) };
    let recipe = Recipe::new().with("center", "auto")?.with("rings", true)?;
    let summary = Job::open(scan, &recipe)?.write(output)?;
    summary.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    println!("center {:?}, on {}", summary.center_column, summary.device);
    Ok(())
}
