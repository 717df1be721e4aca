//! The options that `reconstruct` and `plan` share, and the graph that they stand for.

mod algorithm;
mod center;
mod cleaning;
mod inputs;
mod scan;
mod setup;
mod solve;
mod window;

use std::ops::Range;
use std::path::{Path, PathBuf};

use clap::Args;
use sinograph::algorithms::{Fbp, Weighting, bin, share_outside_volume};
use sinograph::io::Images;
use sinograph::{Beam, Error, Graph, Grid, Result, Shape, Source};

pub use algorithm::{Algorithm, FbpOptions};
pub use inputs::Inputs;
pub use scan::{InputOptions, ScanOptions};
pub use setup::{Pixels, Setup, SetupOptions};

use crate::console::{Failure, Outcome};
use crate::values::{self, Span};
use algorithm::{AlgorithmOptions, Start};
use solve::Data;

/// The graph's outputs: two arrays, and scalars about the data.
pub const VOLUME: &str = "volume";
pub const UNCERTAINTY: &str = "uncertainty";
pub const MENDED: &str = "mended pixels";
pub const OUTSIDE: &str = "share outside";
pub const REGULARIZATION: &str = "regularization";
pub const NOISE: &str = "noise";
pub const RANK: &str = "rank";
pub const ROUNDING: &str = "rounding";

#[derive(Args)]
pub struct JobOptions {
    /// Reconstruct only these slices, from 0 and without B, and read only the rows that see them
    #[arg(long, value_name = "A:B", value_parser = values::span)]
    slices: Option<Span>,
    #[command(flatten)]
    setup: SetupOptions,
    #[command(flatten)]
    method: AlgorithmOptions,
}

/// A reconstruction's graph, and the files that its inputs stand for.
pub struct Job {
    pub setup: Setup,
    pub graph: Graph,
    pub inputs: Inputs,
    /// That of the volume which is written.
    pub grid: Grid,
    /// The graph's outputs besides the arrays.
    pub scalars: Vec<&'static str>,
    pub weighting: Option<Weighting>,
}

impl JobOptions {
    pub fn algorithm(&self) -> Algorithm {
        self.method.algorithm
    }

    pub fn uncertainty(&self) -> Option<&PathBuf> {
        self.method.error_bars.uncertainty.as_ref()
    }

    /// Checks the options against the algorithm, then opens the scan.
    pub fn job(&self, pixels: Pixels) -> Outcome<Job> {
        self.method.check()?;
        let mut setup = self.setup.open(pixels)?;
        let [wanted, solved] = self.slices(&mut setup).map_err(Failure::from_argument)?;
        let (graph, mut inputs) = (Graph::new(), Inputs::default());
        let a = graph.projector(&setup.scan, &setup.grid.sliced(solved.clone())?);
        let weighting =
            self.method.runs_fbp().then(|| Fbp::weighting(a.scan(), a.grid())).transpose()?;

        let (line_integrals, corrected) = setup.rays(&graph, &mut inputs)?;
        let mut others = Vec::from_iter(corrected.map(|corrected| (MENDED, corrected.mended)));
        // Without counts, the transmission stands for them.
        let weights =
            corrected.map_or((-line_integrals).exp(), |corrected| setup.kept(corrected.weights));

        let AlgorithmOptions { algorithm, solver, tv, .. } = &self.method;
        let mask = solver.mask.as_ref().map(|path| open_mask(path, &setup)).transpose()?;
        let mask = mask.map(|images| {
            setup.kept(bin(inputs.images(&graph, "mask", images).abs(), setup.window.bin))
        });
        let start = if let Some(Start::File(path)) = &solver.start { Some(path) } else { None };
        let mut volume = |name, path: Option<&PathBuf>| -> Outcome<_> {
            let images = path.map(|path| open_volume(path, setup.grid.shape(), solved.clone()));
            Ok(images.transpose()?.map(|images| inputs.images(&graph, name, images)))
        };
        let data = Data {
            line_integrals,
            weights: (*algorithm == Algorithm::Wls).then_some(weights),
            start: volume("start", start)?,
            reference: volume("reference", solver.reference.as_ref())?,
            prior: volume("prior", tv.prior.as_ref())?,
            mask,
        };
        if *algorithm != Algorithm::Fbp {
            let good = data.mask.map_or(line_integrals, |bad| bad.choose(0.0, line_integrals));
            others.push((OUTSIDE, share_outside_volume(&a, good)));
        }
        let volume =
            self.method.reconstruct(&a, data, &mut others).map_err(Failure::from_argument)?;
        others.iter().for_each(|&(name, scalar)| graph.output(name, scalar));
        graph
            .output(VOLUME, volume.crop(0, wanted.start - solved.start..wanted.end - solved.start));
        let scalars = others.iter().map(|&(name, _)| name).filter(|&name| name != UNCERTAINTY);
        let (scalars, grid) = (scalars.collect(), setup.grid.sliced(wanted)?);
        inputs.files = inputs.files.writing(grid.shape());
        Ok(Job { setup, graph, inputs, grid, scalars, weighting })
    }

    /// Those that are written, and those that are reconstructed: a solver must account for all that
    /// their rays pass through.
    fn slices(&self, setup: &mut Setup) -> Result<[Range<usize>; 2]> {
        // A direct method pairs rows with slices, so it must not be given others.
        let has_spare_rows = self.method.algorithm.is_direct()
            && setup.scan.beam() == Beam::Parallel
            && setup.scan.shape()[1] > setup.grid.shape()[0];
        let Some(slices) = self.slices.or(has_spare_rows.then_some(Span::ALL)) else {
            return Ok([(); 2].map(|()| 0..setup.grid.shape()[0]));
        };
        let (whole, wanted) = (setup.scan.clone(), setup.look_at(slices)?);
        let seen = match self.method.algorithm.is_iterative() {
            false => wanted.clone(),
            true => {
                whole.slices_seen(&setup.grid, whole.rows_seeing(&setup.grid, wanted.clone())?)?
            }
        };
        let solved = seen.start.min(wanted.start)..seen.end.max(wanted.end);
        Ok([wanted, solved])
    }
}

fn open_volume(path: &Path, shape: Shape, slices: Range<usize>) -> Result<Images> {
    let images = Images::open(path)?;
    match images.shape() {
        given if given == shape => images.cropped(slices, 0..shape[1], 0..shape[2]),
        given => Err(Error::file(
            path,
            format!(
                "it has the shape {given:?}, but the volume has {shape:?}; make it on the same \
                 grid"
            ),
        )),
    }
}

fn open_mask(path: &Path, Setup { file, window, .. }: &Setup) -> Result<Images> {
    let (images, range @ [_, rows, columns]) = (Images::open(path)?, file.scan().shape());
    let given = images.shape();
    if given == [1, rows, columns] {
        return window.frames(&images);
    }
    let message = format!(
        "it has the shape {given:?}; a mask needs the projections', {range:?}, or one image's"
    );
    let images = Some(images.into_projections()).filter(|images| images.shape() == range);
    window.projections(&images.ok_or_else(|| Error::file(path, message))?)
}
