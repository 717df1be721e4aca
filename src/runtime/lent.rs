//! What a run's caller has on the plan's GPU already. That needs no conveyor, and the host need not
//! wait for it.

use ndarray::Array3;

use super::cuda::{Card, CurrentGpu};
use super::{Backend, Bindings};
use crate::data::{Element, Region, SCALAR};
use crate::error::Result;
use crate::gpu_array::{GpuArray, Stream};
use crate::graph::steps;
use crate::plan::{Plan, Transfer, Whole};

/// A whole that the GPU reaches by itself.
#[derive(Clone, Copy)]
pub(super) enum Near {
    Array(GpuArray),
    Number(f32),
}

/// It is empty for a run from the host's arrays.
#[derive(Default)]
pub(super) struct Lent {
    /// By step.
    near: Vec<Option<Near>>,
    streams: Vec<Stream>,
    /// Whether nothing is left for the conveyor.
    pub is_all: bool,
    current: Option<CurrentGpu>,
}

impl Lent {
    /// Finds what is on the GPU, and puts the run after the work on its streams.
    pub fn take(plan: &Plan, backend: &mut dyn Backend, bindings: &Bindings<'_>) -> Result<Self> {
        let Some(card) = backend.only_card() else {
            return bindings
                .workspace
                .map_or(Ok(Self::default()), |_| Err(Card::takes_no_workspace()));
        };
        card.take_workspace(bindings.workspace)?;
        let gpu = card.gpu();
        let here = |array: Option<GpuArray>| array.filter(|array| array.stream.gpu() == gpu);
        let sources = bindings.sources.iter().map(|(_, source)| source.on_gpu());
        let sinks = bindings.sinks.iter().map(|(_, sink)| sink.on_gpu());
        let mut streams = Vec::from_iter(
            sources.chain(sinks).chain([bindings.workspace]).filter_map(here).map(|own| own.stream),
        );
        streams.dedup();
        if streams.is_empty() {
            return Ok(Self::default());
        }

        let (current, mut near, mut is_all) = (CurrentGpu::keep(), Vec::new(), plan.scratch == 0);
        for step in steps(&plan.body) {
            let transfer =
                step.action.transfer().filter(|own| own.array().is_none() && own.corner == [0; 2]);
            let found = match transfer {
                Some(Transfer { whole: Whole::Table(_, numbers), shape, .. }) => {
                    Some(Near::Array(card.table(numbers, *shape)?))
                }
                Some(Transfer {
                    whole: Whole::Input(name), shape, element: Element::F32, ..
                }) => match (bindings.source(name), *shape) {
                    (source, SCALAR) if source.on_gpu().is_none() => {
                        let mut number = Array3::zeros(SCALAR);
                        source.read(Region::new([0; 3], SCALAR), number.view_mut())?;
                        Some(Near::Number(number[[0; 3]]))
                    }
                    (source, _) => here(source.on_gpu()).map(Near::Array),
                },
                Some(Transfer { whole: Whole::Output(name), .. }) => {
                    here(super::host_io::bound(&bindings.sinks, name).on_gpu()).map(Near::Array)
                }
                _ => None,
            };
            // A source could misreport its array, and the copy would then leave that.
            let found = found.filter(|found| match found {
                Near::Array(array) => transfer.is_some_and(|own| own.shape == array.shape),
                Near::Number(_) => true,
            });
            is_all &=
                found.is_some() || step.action.transfer().is_none_or(|own| own.array().is_some());
            near.push(found);
        }
        card.follow(&streams)?;
        Ok(Self { near, streams, is_all, current: Some(current) })
    }

    pub fn is_empty(&self) -> bool {
        self.current.is_none()
    }

    /// The whole that a step copies, if that is near.
    pub fn of(&self, step: usize) -> Option<Near> {
        self.near.get(step).copied().flatten()
    }

    /// Puts the streams' later work after the run, even after one that has failed.
    pub fn give_back(self, backend: &mut dyn Backend) -> Result<()> {
        let card = backend.only_card().filter(|_| !self.is_empty());
        card.map_or(Ok(()), |card| card.precede(&self.streams))
    }
}
