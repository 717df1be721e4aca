//! A plan on its device, and its runs.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ndarray::Array3;

use super::conveyor::Belts;
use super::walk::{Timing, walk};
use super::{Backend, Bindings, Profile, messages};
use crate::data::Source;
use crate::disk::Disk;
use crate::error::Result;
use crate::memory;
use crate::plan::Plan;
use crate::ranks::Ranks;

/// A plan with its memory allocated and its kernels compiled. It can run any number of times.
pub struct LoadedPlan {
    /// The steps that this process runs. With several ranks, they are a share of the `whole`.
    pub(super) plan: Plan,
    pub(super) whole: Option<Plan>,
    pub(super) ranks: Ranks,
    pub(super) backend: Box<dyn Backend>,
    pub(super) belts: Belts,
    pub(super) scratch: Option<Arc<Disk>>,
    /// Where scratch files go.
    pub(super) folder: PathBuf,
}

/// Where a run's time went. Sources and sinks work beside the device, so the parts can add up to
/// more than the total.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timings {
    /// In the sources.
    pub read: Duration,
    /// In the kernels and the gaps between them, by the device's clock. Inputs, outputs and the
    /// scratch file are left out.
    pub kernels: Duration,
    /// In the sinks.
    pub write: Duration,
    /// From start to end.
    pub total: Duration,
    /// The parts of `read` and of `write` during which the device did nothing.
    pub(crate) waits: [Duration; 2],
}

impl LoadedPlan {
    /// The plan that it runs.
    pub fn plan(&self) -> &Plan {
        self.whole.as_ref().unwrap_or(&self.plan)
    }

    /// Runs the plan and returns its outputs as new arrays. It fails at once if they would not fit
    /// the host's memory. Each of several ranks gets the whole arrays.
    pub fn run<'a, S: Source>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, S)>,
    ) -> Result<BTreeMap<String, Array3<f32>>> {
        self.ranks.clone().together(|| self.run_into_arrays(&Vec::from_iter(inputs)))
    }

    fn run_into_arrays<S: Source>(
        &mut self,
        inputs: &[(&str, S)],
    ) -> Result<BTreeMap<String, Array3<f32>>> {
        memory::check_room(self.plan.outputs.iter().map(|&(_, shape)| shape))?;
        let outputs = self
            .plan
            .outputs
            .iter()
            .map(|(name, shape)| Ok((name.clone(), memory::zeros(*shape)?)));
        let mut outputs = outputs.collect::<Result<BTreeMap<_, _>>>()?;
        let bindings = inputs
            .iter()
            .fold(Bindings::new(), |bindings, (name, source)| bindings.input(name, source));
        self.run_with(
            outputs
                .iter_mut()
                .fold(bindings, |bindings, (name, array)| bindings.output(name, array)),
        )?;
        outputs.iter_mut().try_for_each(|(name, array)| self.gather(name, array))?;
        Ok(outputs)
    }

    /// After a run on several ranks, fills in the planes of an output that the others have.
    pub(crate) fn gather(&self, name: &str, output: &mut Array3<f32>) -> Result<()> {
        messages::gather(self.plan(), &self.ranks, name, output)
    }

    /// Runs the plan between the given sources and sinks, such as files.
    ///
    /// Each of several [ranks](crate::Device::among) reads only what it needs of the sources, and
    /// its sinks get only its own planes, in order. Only the first is given checkpoints.
    pub fn run_with(&mut self, bindings: Bindings<'_>) -> Result<Timings> {
        Ok(walk(self, bindings, Timing::Whole)?.timings(&self.plan))
    }

    /// Like `run_with`, but for [arrays on the GPU](crate::GpuArray) it only queues the work, in the
    /// order of their streams.
    ///
    /// The host still waits where it has a part to play: for an output on the host, for the scalars
    /// of each iteration of [`iterate`](crate::Graph::iterate), for the verdict on a factorization,
    /// and in a plan in tiles.
    pub fn enqueue(&mut self, bindings: Bindings<'_>) -> Result<()> {
        walk(self, bindings, Timing::None).map(drop)
    }

    /// Like `run_with`, and times every step. A GPU then launches each kernel on its own, which
    /// adds a few microseconds to each. A rank's profile has only its own steps.
    pub fn profile(&mut self, bindings: Bindings<'_>) -> Result<Profile> {
        let timeline = walk(self, bindings, Timing::EachStep)?;
        Ok(Profile::new(&self.plan, timeline))
    }
}

impl fmt::Debug for LoadedPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LoadedPlan({})", self.plan().summary())
    }
}
