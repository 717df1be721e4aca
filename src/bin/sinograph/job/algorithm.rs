//! The algorithms by name, their options, and which takes which.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use sinograph::SubsetOrder;
use sinograph::algorithms::{Fbp, Filter, Metric};

use crate::console::{Failure, Outcome};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Algorithm {
    /// Filtered backprojection; `fdk` is the same
    #[value(alias = "fdk")]
    Fbp,
    /// All views in each update
    Sirt,
    /// One view in each update
    Sart,
    /// A subset of the views in each update
    OsSart,
    /// Least squares by conjugate gradients
    Cgls,
    /// Least squares by bidiagonalisation
    Lsqr,
    /// Least squares, safer to stop early
    Lsmr,
    /// CGLS with each ray weighted by its counts
    Wls,
    /// SART with steps down the total variation (TV)
    AsdPocs,
    /// ASD-POCS with adaptive weights that spare edges
    AwAsdPocs,
    /// ASD-POCS toward a --prior
    Piccs,
    /// SART with TV denoising
    SartTv,
    /// Least squares with TV, by FISTA
    FistaTv,
    /// Least squares with TV, by Chambolle and Pock's method
    PdhgTv,
    /// Expectation maximisation
    Mlem,
    /// MLEM by ordered subsets
    Osem,
    /// Damped least squares by one factorization, for parallel beams and fans
    Tikhonov,
    /// Least squares in the leading eigenvectors, likewise
    Tsvd,
}

#[derive(Args)]
pub struct AlgorithmOptions {
    /// The method of reconstruction
    #[arg(long, value_enum, default_value = "fbp", help_heading = "Algorithm")]
    pub algorithm: Algorithm,
    #[command(flatten)]
    pub fbp: FbpOptions,
    #[command(flatten)]
    pub solver: SolverOptions,
    #[command(flatten)]
    pub tv: TvOptions,
    #[command(flatten)]
    pub error_bars: UncertaintyOptions,
}

#[derive(Args)]
#[command(next_help_heading = "FBP")]
pub struct FbpOptions {
    /// The filter of fbp [default: ram-lak]
    #[arg(long, value_enum)]
    filter: Option<FilterName>,
    /// Extend the rows, for an object wider than the detector
    #[arg(long)]
    pad: bool,
}

impl FbpOptions {
    pub fn build(&self) -> Fbp {
        self.filter.map(Filter::from).into_iter().fold(Fbp::default().pad(self.pad), Fbp::filter)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Solvers")]
pub struct SolverOptions {
    /// The most sweeps over all views [default: by the algorithm]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(i32::MAX)))]
    pub iterations: Option<u32>,
    /// Stop once an iteration changes the volume by no more than this share
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    pub tolerance: Option<f32>,
    /// zeros, fbp, or a file that holds a volume [default: zeros]
    #[arg(long, value_name = "FROM", value_parser = start)]
    pub start: Option<Start>,
    /// The least value of a voxel, in 1/mm [default: 0]
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    pub min: Option<f32>,
    /// The greatest value of a voxel
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    pub max: Option<f32>,
    /// Do not keep the volume non-negative
    #[arg(long, conflicts_with = "min")]
    pub allow_negative: bool,
    /// Leave out the rays where this is not zero: one image, or one for each view
    #[arg(long, value_name = "FILE")]
    pub mask: Option<PathBuf>,
    /// Views in a subset [default: 16 for os-sart and osem, else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub subset_size: Option<u32>,
    /// The order of the subsets [default: spread]
    #[arg(long, value_enum, value_name = "ORDER")]
    subset_order: Option<OrderName>,
    /// Picks the random order [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Scales each update; between 0 and 2 [default: 1]
    #[arg(long, value_name = "FACTOR", allow_negative_numbers = true)]
    pub relaxation: Option<f32>,
    /// Multiplies the relaxation after each iteration [default: 1]
    #[arg(long, value_name = "FACTOR", allow_negative_numbers = true)]
    pub relaxation_decay: Option<f32>,
    /// The weight of |x|^2 or of the TV, or the eigenvalue at which tsvd cuts [default: 0 for the
    /// Krylov solvers, else from the data]
    #[arg(long, value_name = "L|auto", allow_negative_numbers = true, value_parser = regularization)]
    regularization: Option<Regularization>,
    /// Report these after each iteration
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', value_parser = metric())]
    pub metrics: Vec<Metric>,
    /// The volume that the metrics compare with [default: the iterate before]
    #[arg(long, value_name = "FILE")]
    pub reference: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Total variation")]
pub struct TvOptions {
    /// TV steps in each iteration [default: 10 for fista-tv, else 20]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub tv_steps: Option<u32>,
    /// The first TV steps' length, over the first sweep's change [default: 0.002]
    #[arg(long, value_name = "FACTOR", allow_negative_numbers = true)]
    pub alpha: Option<f32>,
    /// Multiplies that length when it decays [default: 0.95]
    #[arg(long, value_name = "FACTOR", allow_negative_numbers = true)]
    pub alpha_decay: Option<f32>,
    /// It decays when TV changes the volume by over this share of the sweep's change [default: 0.95]
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    pub ratio: Option<f32>,
    /// It does not decay while |Ax - b| is within this [default: 0]
    #[arg(long, value_name = "NORM", allow_negative_numbers = true)]
    pub max_residual: Option<f32>,
    /// The difference, in 1/mm, from which aw-asd-pocs spares an edge [default: from the volume]
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    pub edge_scale: Option<f32>,
    /// The volume that piccs leans toward
    #[arg(long, value_name = "FILE", required_if_eq("algorithm", "piccs"))]
    pub prior: Option<PathBuf>,
    /// The prior's share of the TV [default: 0.5]
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    pub prior_weight: Option<f32>,
}

#[derive(Args)]
#[command(next_help_heading = "Error bars")]
pub struct UncertaintyOptions {
    /// Write each voxel's posterior standard deviation here, in any of the output's formats
    #[arg(long, value_name = "OUT")]
    pub uncertainty: Option<PathBuf>,
    /// The standard deviation of a line integral [default: from the residual]
    #[arg(long, value_name = "SIGMA", allow_negative_numbers = true, requires = "uncertainty")]
    pub noise: Option<f32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Regularization {
    Auto,
    Given(f32),
}

#[derive(Clone, PartialEq)]
pub enum Start {
    Zeros,
    Fbp,
    File(PathBuf),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OrderName {
    Spread,
    Sequential,
    Random,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FilterName {
    RamLak,
    SheppLogan,
    Cosine,
    Hamming,
    Hann,
}

fn start(text: &str) -> Result<Start, std::convert::Infallible> {
    Ok(match text {
        "zeros" => Start::Zeros,
        "fbp" | "fdk" => Start::Fbp,
        path => Start::File(path.into()),
    })
}

fn regularization(text: &str) -> Result<Regularization, &'static str> {
    match text {
        "auto" => Ok(Regularization::Auto),
        _ => text
            .parse()
            .map(Regularization::Given)
            .map_err(|_| "write auto, or a number with a decimal point"),
    }
}

fn metric() -> impl TypedValueParser<Value = Metric> {
    PossibleValuesParser::new(Metric::ALL.iter().map(|metric| metric.name()))
        .map(|name| *Metric::ALL.iter().find(|metric| metric.name() == name).expect("listed"))
}

impl Algorithm {
    pub fn name(self) -> String {
        self.to_possible_value().expect("none is hidden").get_name().into()
    }

    /// Whether it factors a slice's matrix.
    pub fn is_direct(self) -> bool {
        matches!(self, Algorithm::Tikhonov | Algorithm::Tsvd)
    }

    pub fn is_iterative(self) -> bool {
        self != Algorithm::Fbp && !self.is_direct()
    }

    /// Refuses the first option that is given but not used.
    pub fn refuse_unused(self, options: &[(&str, bool, bool)]) -> Outcome {
        match options.iter().find(|&&(_, given, used)| given && !used) {
            Some((option, ..)) => Err(Failure::Usage(format!(
                "{} does not use {option}; drop it, or choose another --algorithm",
                self.name()
            ))),
            None => Ok(()),
        }
    }
}

impl AlgorithmOptions {
    pub fn check(&self) -> Outcome {
        use Algorithm::*;
        let Self { algorithm, solver, tv, .. } = self;
        let is = |family: &[Algorithm]| family.contains(algorithm);
        let (iterative, krylov, em) =
            (algorithm.is_iterative(), is(&[Cgls, Lsqr, Lsmr, Wls]), is(&[Mlem, Osem]));
        let (pocs, bounded) = (is(&[AsdPocs, AwAsdPocs, Piccs]), iterative && !krylov);
        let (sweeps, subsets) =
            (pocs || is(&[Sirt, Sart, OsSart, SartTv]), pocs || is(&[OsSart, SartTv, Osem]));
        algorithm.refuse_unused(&[
            ("--filter", self.fbp.filter.is_some(), self.runs_fbp()),
            ("--pad", self.fbp.pad, self.runs_fbp()),
            ("--iterations", solver.iterations.is_some(), iterative),
            ("--tolerance", solver.tolerance.is_some(), iterative),
            ("--start", solver.start.is_some(), iterative),
            ("--start zeros", solver.start == Some(Start::Zeros), !em),
            ("--min", solver.min.is_some(), bounded),
            ("--max", solver.max.is_some(), bounded),
            ("--allow-negative", solver.allow_negative, bounded && !em),
            ("--mask", solver.mask.is_some(), iterative),
            ("--subset-size", solver.subset_size.is_some(), subsets),
            ("--subset-order", solver.subset_order.is_some(), subsets || is(&[Sart])),
            ("--relaxation", solver.relaxation.is_some(), sweeps),
            ("--relaxation-decay", solver.relaxation_decay.is_some(), sweeps),
            (
                "--regularization",
                solver.regularization.is_some(),
                krylov || is(&[SartTv, FistaTv, PdhgTv]) || algorithm.is_direct(),
            ),
            (
                "--regularization auto",
                solver.regularization == Some(Regularization::Auto),
                algorithm.is_direct(),
            ),
            ("--uncertainty", self.error_bars.uncertainty.is_some(), is(&[Tikhonov])),
            ("--metrics", !solver.metrics.is_empty(), iterative),
            ("--reference", solver.reference.is_some(), iterative),
            ("--tv-steps", tv.tv_steps.is_some(), pocs || is(&[SartTv, FistaTv])),
            ("--alpha", tv.alpha.is_some(), pocs),
            ("--alpha-decay", tv.alpha_decay.is_some(), pocs),
            ("--ratio", tv.ratio.is_some(), pocs),
            ("--max-residual", tv.max_residual.is_some(), pocs),
            ("--edge-scale", tv.edge_scale.is_some(), is(&[AwAsdPocs])),
            ("--prior", tv.prior.is_some(), is(&[Piccs])),
            ("--prior-weight", tv.prior_weight.is_some(), is(&[Piccs])),
        ])?;
        match solver.seed.is_some() && solver.subset_order != Some(OrderName::Random) {
            true => Err(Failure::Usage(
                "only --subset-order random uses --seed; add that, or drop it".into(),
            )),
            false => Ok(()),
        }
    }

    pub fn runs_fbp(&self) -> bool {
        self.algorithm == Algorithm::Fbp || self.solver.start == Some(Start::Fbp)
    }
}

impl SolverOptions {
    /// The number, if one is given.
    pub fn regularization(&self) -> Option<f32> {
        if let Some(Regularization::Given(number)) = self.regularization {
            Some(number)
        } else {
            None
        }
    }

    pub fn order(&self) -> SubsetOrder {
        match self.subset_order {
            None | Some(OrderName::Spread) => SubsetOrder::Spread,
            Some(OrderName::Sequential) => SubsetOrder::Sequential,
            Some(OrderName::Random) => SubsetOrder::Random(self.seed.unwrap_or(0)),
        }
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
