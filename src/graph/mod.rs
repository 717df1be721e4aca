//! The operation graph: its IR, the DSL that builds it, and its verifier, printer and reference
//! evaluator. Nothing here knows where data lives or which device will run it.

mod block;
mod custom;
mod dense;
mod describe;
mod dsl;
mod fingerprint;
mod host;
mod ir;
mod lines;
mod message;
mod op;
mod origin;
mod print;
mod reference;
mod rewrite;
mod shift;
pub(crate) mod spectra;
pub(crate) mod stencil;
mod verify;
mod watch;

pub(crate) use block::{Block, Carry, Level, Loop, Statement, loops, map_steps, steps, steps_mut};
pub use custom::CustomKernel;
pub use dense::Precision;
pub(crate) use dense::{Entries, Factorization, Routine};
pub(crate) use describe::{Access, Cuts, Description, Fusion, Layouts};
pub use dsl::{
    Carried, Cholesky, Eigen, Graph, Iteration, Lu, Matrix, Model, Operand, OrderedSubsets,
    Projector, Tensor, Trip,
};
pub use host::HostStep;
pub(crate) use ir::{Node, Program, Value};
pub(crate) use lines::{LineRoutine, Lines};
pub(crate) use message::Message;
pub(crate) use op::{Arithmetic, Bits, Direction, Op, Primitive, Projection, Reduction, Shared};
pub(crate) use origin::{Labels, Origin};
pub(crate) use rewrite::{Renaming, keep_only};
pub use shift::Boundary;
pub(crate) use shift::Shift;
pub(crate) use verify::{check_scopes, verify};
pub(crate) use watch::Watch;
