//! A compiler for CT reconstruction.
//!
//! An algorithm is a [`Graph`] of operations. [`compile`] fuses them, orders them and plans their
//! memory, and a [`Device`] runs the [`Plan`] on a CUDA GPU or on the CPU. This is OS-SART, whole:
//!
//! ```
//! use sinograph::{Angle, Detector, Device, Graph, Options, Scan, compile, ndarray::Array3};
//!
//! let detector = Detector::new(16, 32, [1.0, 1.0]);
//! let scan = Scan::cone(detector, 200.0, 400.0, Angle::degrees(360.0).split(64))?;
//!
//! let g = Graph::new();
//! let a = g.projector(&scan, &scan.default_grid()?);
//! let b = g.input("projections", a.range());
//! let x = g.repeat(5, g.zeros(a.domain()), |x| {
//!     a.subsets_of(16).fold(x, |s, x| {
//!         let misfit = (s.select(b) - s.forward(x)).div_or_zero(s.row_sums());
//!         (x + s.back(misfit).div_or_zero(s.column_sums())).max(0.0)
//!     })
//! });
//! g.output("volume", x);
//!
//! let device = Device::auto();
//! let plan = compile(&g, &device.target()?, &Options::default())?;
//! println!("{plan}");
//! let data = Array3::ones(scan.shape());
//! let outputs = device.load(&plan)?.run([("projections", data.view())])?;
//! assert_eq!(outputs["volume"].dim(), (16, 32, 32));
//! # Ok::<(), sinograph::Error>(())
//! ```
//!
//! [`algorithms`] has the ready-made ones, and [`io`] reads scans and writes volumes.

pub mod algorithms;
#[doc(hidden)]
pub mod cli;
mod codegen;
mod data;
mod disk;
mod driver;
mod error;
mod geometry;
mod gpu_array;
mod graph;
mod inspect;
pub mod io;
mod job;
mod memory;
mod passes;
mod plan;
mod ranks;
mod runtime;
mod settings;
mod state;

pub use data::{Region, Shape, Sink, Source};
pub use error::{Cause, Error, Result};
pub use geometry::{Angle, Beam, Detector, Grid, Orbit, Scan, SubsetOrder, Surface, conventions};
pub use gpu_array::{GpuArray, Pool, Stream};
pub use graph::{
    Boundary, Carried, Cholesky, CustomKernel, Eigen, Graph, HostStep, Iteration, Lu, Matrix,
    Model, Operand, OrderedSubsets, Precision, Projector, Tensor, Trip,
};
pub use job::{Event, Inputs, Job, Machine, OptionHelp, Purpose, Recipe, Summary};
/// The version of `ndarray` whose arrays this crate takes and returns.
pub use ndarray;
pub use passes::{Options, compile};
pub use plan::{DeviceKind, Plan, Target};
pub use ranks::{Communicator, Ranks, Words};
pub use runtime::{Bindings, Countdown, Device, KernelTime, Library, LoadedPlan, Profile, Timings};
pub use settings::{About, Setting};
pub use state::{Report, State};
