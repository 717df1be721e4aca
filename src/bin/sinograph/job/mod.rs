//! The options that `reconstruct` and `plan` share, and the graph that they stand for.

mod algorithm;
mod scan;
mod solve;

use std::path::{Path, PathBuf};

use clap::Args;
use sinograph::algorithms::{Fbp, Weighting, correct, share_outside_volume};
use sinograph::io::{Images, ScanFile, Values};
use sinograph::ndarray::Array3;
use sinograph::{Error, Graph, Shape, Source};

pub use algorithm::Algorithm;
pub use scan::ScanOptions;

use crate::console::{Failure, Outcome};
use algorithm::{AlgorithmOptions, Start};
use solve::Data;

/// The graph's outputs: the volume, and scalars about the data.
pub const VOLUME: &str = "volume";
pub const MENDED: &str = "mended pixels";
pub const OUTSIDE: &str = "share outside";
pub const REGULARIZATION: &str = "regularization";

#[derive(Args)]
pub struct JobOptions {
    /// A scan.toml, or the folder that holds it
    input: PathBuf,
    #[command(flatten)]
    scan: ScanOptions,
    #[command(flatten)]
    method: AlgorithmOptions,
}

/// A reconstruction's graph, and the files that its inputs stand for.
pub struct Job {
    pub file: ScanFile,
    pub graph: Graph,
    /// The graph's outputs besides the volume.
    pub scalars: Vec<&'static str>,
    pub weighting: Option<Weighting>,
    /// The inputs besides the scan's images. Checkpoints know inputs by their names.
    others: Vec<(&'static str, Box<dyn Source>)>,
}

impl Job {
    pub fn inputs(&self) -> Outcome<Vec<(&'static str, &dyn Source)>> {
        let stacks = [
            ("projections", Some(self.file.projections()?)),
            ("flats", self.file.flats()?),
            ("darks", self.file.darks()?),
        ];
        let stacks =
            stacks.into_iter().filter_map(|(name, images)| Some((name, images? as &dyn Source)));
        Ok(stacks.chain(self.others.iter().map(|(name, source)| (*name, &**source))).collect())
    }
}

impl JobOptions {
    pub fn algorithm(&self) -> Algorithm {
        self.method.algorithm
    }

    /// Checks the options against the algorithm, then opens the scan.
    pub fn open(&self) -> Outcome<ScanFile> {
        self.method.check()?;
        self.scan.open(&self.input)
    }

    pub fn job(&self, file: ScanFile) -> Outcome<Job> {
        let graph = Graph::new();
        let a = graph.projector(file.scan(), &file.grid()?);
        let weighting =
            self.method.runs_fbp().then(|| Fbp::weighting(a.scan(), a.grid())).transpose()?;
        let (mut others, mut scalars) = (Vec::new(), Vec::new());
        let mut input = |name, source: Box<dyn Source>| {
            let tensor = graph.input(name, source.shape());
            others.push((name, source));
            tensor
        };

        let mut line_integrals = graph.input("projections", a.range());
        let [flats, darks] = [("flats", file.flats()?), ("darks", file.darks()?)]
            .map(|(name, images)| images.map(|images| graph.input(name, images.shape())));
        let open_beam = match file.values() {
            // An input, so that a checkpoint knows of it.
            Ok(Values::CountsWithWhiteLevel(level)) => {
                Some(input("white level", Box::new(Array3::from_elem([1; 3], level))))
            }
            // A geometry alone can be planned, as if for line integrals.
            Err(error) if file.projections().is_ok() => return Err(error.into()),
            _ => flats,
        };
        let corrected =
            open_beam.map(|beam| correct(line_integrals, beam, darks.unwrap_or(graph.scalar(0.0))));
        if let Some(corrected) = corrected {
            line_integrals = corrected.line_integrals;
            scalars.push((MENDED, corrected.mended));
        }
        // Without counts, the transmission stands for them.
        let weights = corrected.map_or((-line_integrals).exp(), |corrected| corrected.weights);

        let AlgorithmOptions { algorithm, solver, tv, .. } = &self.method;
        let start = if let Some(Start::File(path)) = &solver.start { Some(path) } else { None };
        let mut volume = |name, path: Option<&PathBuf>| -> Outcome<_> {
            Ok(path
                .map(|path| open_volume(path, a.domain()))
                .transpose()?
                .map(|images| input(name, Box::new(images))))
        };
        let data = Data {
            line_integrals,
            weights: (*algorithm == Algorithm::Wls).then_some(weights),
            start: volume("start", start)?,
            reference: volume("reference", solver.reference.as_ref())?,
            prior: volume("prior", tv.prior.as_ref())?,
            mask: solver
                .mask
                .as_ref()
                .map(|path| open_mask(path, a.range()))
                .transpose()?
                .map(|images| input("mask", Box::new(images))),
        };
        if *algorithm != Algorithm::Fbp {
            let good = data.mask.map_or(line_integrals, |bad| bad.choose(0.0, line_integrals));
            scalars.push((OUTSIDE, share_outside_volume(&a, good)));
        }
        let volume =
            self.method.reconstruct(&a, data, &mut scalars).map_err(Failure::from_argument)?;
        scalars.iter().for_each(|&(name, scalar)| graph.output(name, scalar));
        graph.output(VOLUME, volume);
        let scalars = scalars.into_iter().map(|(name, _)| name).collect();
        Ok(Job { file, graph, scalars, weighting, others })
    }
}

fn open_volume(path: &Path, shape: Shape) -> sinograph::Result<Images> {
    let images = Images::open(path)?;
    match images.shape() {
        given if given == shape => Ok(images),
        given => Err(Error::file(
            path,
            format!(
                "it has the shape {given:?}, but the volume has {shape:?}; make it on the same \
                 grid"
            ),
        )),
    }
}

fn open_mask(path: &Path, range @ [_, rows, columns]: Shape) -> sinograph::Result<Images> {
    let images = Images::open(path)?;
    let given = images.shape();
    if given == [1, rows, columns] {
        return Ok(images);
    }
    let message = format!(
        "it has the shape {given:?}; a mask needs the projections', {range:?}, or one image's"
    );
    Some(images.into_projections())
        .filter(|images| images.shape() == range)
        .ok_or_else(|| Error::file(path, message))
}
