//! The options that `reconstruct` and `plan` share, and the graph that they stand for.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use sinograph::algorithms::{Fbp, Filter, Sart, correct, share_outside_volume};
use sinograph::io::{Images, ScanFile, Values};
use sinograph::{Graph, Projector, Shape, Source, Tensor};

use crate::console::{Failure, Outcome, warn};

/// The graph's outputs: the volume, and two scalars about the data.
pub const VOLUME: &str = "volume";
pub const MENDED: &str = "mended pixels";
pub const OUTSIDE: &str = "share outside";

/// Overrides of what a scan's file says.
#[derive(Args)]
pub struct ScanOptions {
    /// The detector column, from 0, that the central ray hits
    #[arg(long, value_name = "COLUMN", allow_negative_numbers = true, value_parser = column)]
    center: Option<f64>,
    /// The volume's size in voxels
    #[arg(long, value_name = "Z,Y,X", value_parser = shape)]
    shape: Option<Shape>,
    /// A voxel's size: one length, or Z,Y,X
    #[arg(long, value_name = "MM", value_parser = voxel)]
    voxel_mm: Option<[f64; 3]>,
}

#[derive(Args)]
pub struct JobOptions {
    /// A scan.toml, or the folder that holds it
    input: PathBuf,
    #[arg(long, value_enum, default_value = "fbp")]
    algorithm: Algorithm,
    /// Sweeps over all views [default: 100 for sirt, 5 for sart, 10 for os-sart]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(i32::MAX)))]
    iterations: Option<u32>,
    /// Views in a subset of os-sart [default: 16]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    subset_size: Option<u32>,
    /// Scales each update; between 0 and 2 [default: 1]
    #[arg(long, value_name = "FACTOR", allow_negative_numbers = true)]
    relaxation: Option<f32>,
    /// Multiplies the relaxation after each iteration [default: 1]
    #[arg(long, value_name = "FACTOR", allow_negative_numbers = true)]
    relaxation_decay: Option<f32>,
    /// Do not keep the volume non-negative
    #[arg(long)]
    allow_negative: bool,
    /// The filter of fbp [default: ram-lak]
    #[arg(long, value_enum)]
    filter: Option<FilterName>,
    #[command(flatten)]
    scan: ScanOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Algorithm {
    /// Filtered backprojection; `fdk` is the same
    #[value(alias = "fdk")]
    Fbp,
    /// All views in each update
    Sirt,
    /// One view in each update
    Sart,
    /// A subset of the views in each update
    OsSart,
}

#[derive(Clone, Copy, ValueEnum)]
enum FilterName {
    RamLak,
    SheppLogan,
    Cosine,
    Hamming,
    Hann,
}

fn number(text: &str, is_valid: fn(f64) -> bool, what: &str) -> Result<f64, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&number| is_valid(number))
        .ok_or_else(|| format!("write {what} as a number"))
}

fn column(text: &str) -> Result<f64, String> {
    number(text, f64::is_finite, "a column")
}

fn shape(text: &str) -> Result<Shape, &'static str> {
    let counts: Option<Vec<usize>> =
        text.split(',').map(|count| count.trim().parse().ok().filter(|&count| count > 0)).collect();
    counts
        .and_then(|counts| counts.try_into().ok())
        .ok_or("write three positive whole numbers, such as 64,256,256")
}

fn voxel(text: &str) -> Result<[f64; 3], String> {
    let sizes = text
        .split(',')
        .map(|mm| number(mm, |mm| mm > 0.0 && mm.is_finite(), "each positive length"));
    match sizes.collect::<Result<Vec<_>, _>>()?[..] {
        [mm] => Ok([mm; 3]),
        [z, y, x] => Ok([z, y, x]),
        _ => Err("write one length or three, with decimal points".into()),
    }
}

impl ScanOptions {
    pub fn open(&self, path: &std::path::Path) -> Outcome<ScanFile> {
        let mut file = ScanFile::open(path)?;
        warn(file.warnings());
        if let Some(column) = self.center {
            file = file.with_center_column(column)?;
        }
        if let Some(shape) = self.shape {
            file = file.with_shape(shape);
        }
        if let Some(voxel_mm) = self.voxel_mm {
            file = file.with_voxel_mm(voxel_mm);
        }
        Ok(file)
    }
}

/// A reconstruction's graph, and the images that its inputs stand for.
pub struct Job<'a> {
    pub graph: Graph,
    pub inputs: Vec<(&'static str, &'a Images)>,
    /// Which of `MENDED` and `OUTSIDE` it puts out.
    pub scalars: Vec<&'static str>,
}

impl JobOptions {
    /// Checks the options against the algorithm, then opens the scan.
    pub fn open(&self) -> Outcome<ScanFile> {
        let iterative = self.algorithm != Algorithm::Fbp;
        let options = [
            ("--iterations", self.iterations.is_some(), iterative),
            ("--subset-size", self.subset_size.is_some(), self.algorithm == Algorithm::OsSart),
            ("--relaxation", self.relaxation.is_some(), iterative),
            ("--relaxation-decay", self.relaxation_decay.is_some(), iterative),
            ("--allow-negative", self.allow_negative, iterative),
            ("--filter", self.filter.is_some(), !iterative),
        ];
        match options.iter().find(|&&(_, given, used)| given && !used) {
            Some((option, ..)) => Err(Failure::Usage(format!(
                "{} does not use {option}; drop it, or choose another --algorithm",
                self.algorithm_name()
            ))),
            None => self.scan.open(&self.input),
        }
    }

    pub fn algorithm_name(&self) -> String {
        self.algorithm.to_possible_value().expect("none is hidden").get_name().into()
    }

    pub fn job<'a>(&self, file: &'a ScanFile) -> Outcome<Job<'a>> {
        let (graph, mut scalars) = (Graph::new(), Vec::new());
        let stacks = [
            ("projections", file.projections().ok()),
            ("flats", file.flats()?),
            ("darks", file.darks()?),
        ];
        let inputs: Vec<_> =
            stacks.iter().filter_map(|&(name, images)| Some((name, images?))).collect();
        let a = graph.projector(file.scan(), &file.grid()?);
        let mut projections = graph.input("projections", a.range());
        let [flats, darks] = [stacks[1], stacks[2]]
            .map(|(name, images)| images.map(|images| graph.input(name, images.shape())));

        let open_beam = match file.values() {
            Ok(Values::CountsWithWhiteLevel(level)) => Some(graph.scalar(level)),
            // A geometry alone can be planned, as if for line integrals.
            Err(error) if file.projections().is_ok() => return Err(error.into()),
            _ => flats,
        };
        if let Some(open_beam) = open_beam {
            let corrected = correct(projections, open_beam, darks.unwrap_or(graph.scalar(0.0)));
            projections = corrected.line_integrals;
            graph.output(MENDED, corrected.mended);
            scalars.push(MENDED);
        }
        if self.algorithm != Algorithm::Fbp {
            graph.output(OUTSIDE, share_outside_volume(&a, projections));
            scalars.push(OUTSIDE);
        }
        graph.output(VOLUME, self.reconstruct(&a, projections)?);
        Ok(Job { graph, inputs, scalars })
    }

    fn reconstruct<'g>(
        &self,
        a: &Projector<'g>,
        line_integrals: Tensor<'g>,
    ) -> Outcome<Tensor<'g>> {
        let iterations = |default| self.iterations.unwrap_or(default) as usize;
        let solver = match self.algorithm {
            Algorithm::Fbp => {
                return Ok(Fbp::default()
                    .filter(self.filter.map_or(Filter::RamLak, Filter::from))
                    .reconstruct(a, line_integrals)?);
            }
            Algorithm::Sirt => Sart::sirt(iterations(100)),
            Algorithm::Sart => Sart::new(iterations(5)),
            Algorithm::OsSart => {
                Sart::new(iterations(10)).subset_size(self.subset_size.unwrap_or(16) as usize)
            }
        };
        let solver = solver
            .relaxation(self.relaxation.unwrap_or(1.0))
            .relaxation_decay(self.relaxation_decay.unwrap_or(1.0));
        solver
            .allow_negative(self.allow_negative)
            .reconstruct(a, line_integrals)
            .map_err(Failure::from_argument)
    }
}

impl From<FilterName> for Filter {
    fn from(name: FilterName) -> Self {
        match name {
            FilterName::RamLak => Filter::RamLak,
            FilterName::SheppLogan => Filter::SheppLogan,
            FilterName::Cosine => Filter::Cosine,
            FilterName::Hamming => Filter::Hamming,
            FilterName::Hann => Filter::Hann,
        }
    }
}
