//! Dense steps in a tiled plan.
//!
//! Most make some columns at a time, in a nest like any other kernel. A factorization needs its
//! whole matrix at once, and on several devices so do the solves: one nest scatters the columns,
//! the step works on all devices, and another nest gathers the results.

use super::Arrays;
use super::cuts::along;
use super::nest::{Builder, Section};
use crate::data::Shape;
use crate::graph::{Cuts, Value};
use crate::passes::allocator::Allocator;
use crate::plan::{
    Action, BlockCyclic, Core, Dense, DeviceKind, Kernel, Layout, Output, Step, TileRegion,
    Transfer, Whole,
};

impl Builder<'_> {
    /// A dense step over the columns of one tile.
    pub fn dense(&mut self, whole: &Kernel, dense: &Dense) {
        let tiling = self.tiling;
        let first = |trip| tiling.cuts[0].tile(along(0, trip)).start;
        let operands = self.fetch_core_operands(whole);
        let (domain, result) = (tiling.shape(whole.domain), whole.outputs[0]);
        let tile = self.tile(Layout { shape: domain, ..self.arrays.layouts[result.value] });
        self.made.insert(result.value, tile);
        let kernel = Kernel {
            domain,
            exprs: whole.exprs.clone(),
            core: Core::Dense(Dense { operands, ..dense.clone() }),
            outputs: vec![Output { value: tile, ..result }],
            moves: vec![self.per_tile(Section::After, |trip| first(trip) as i32)],
        };
        self.push(Section::After, Action::Launch(kernel));
    }
}

/// A dense step on whole matrices, with the copies around it.
pub(super) struct WholeMatrixStep {
    /// Each device's.
    pub fetches: Vec<Vec<Step>>,
    pub kernel: Kernel,
    pub stores: Vec<Vec<Step>>,
    /// Each device's buffers: the tiles that share one, and its offset.
    pub slots: Vec<Vec<(Vec<Value>, u64)>>,
    /// The memory that each device needs.
    pub bytes: u64,
}

impl WholeMatrixStep {
    /// The step, if it cannot be cut into columns.
    pub fn new(
        step: &Step,
        distribution: Option<BlockCyclic>,
        kind: DeviceKind,
        arrays: &mut Arrays,
    ) -> Option<Self> {
        let (whole, dense) = step.action.kernel().and_then(|own| Some((own, own.dense()?)))?;
        let is_distributed = distribution.is_some() && dense.routine.is_solver();
        if !is_distributed && whole.describe().cuts != Cuts::Never {
            return None;
        }
        let mut own =
            Dense { operands: Vec::new(), workspaces: Vec::new(), distribution, ..dense.clone() };
        let (cyclic, workspace) = (own.distribution_or_whole(), own.workspace(kind));
        let local_shape = |[columns, rows, _]: Shape| [cyclic.room(columns), rows, 1];
        let (mut fetches, mut stores, mut slots) = (Vec::new(), Vec::new(), Vec::new());
        let (mut outputs, mut bytes) = (Vec::new(), 0);
        for device in 0..cyclic.devices {
            let mut transfer = |value: Value| {
                let layout @ Layout { shape, .. } = arrays.layouts[value];
                let tile = arrays.layouts.insert(Layout { shape: local_shape(shape), ..layout });
                Transfer::new(
                    Whole::Array(value),
                    tile,
                    layout,
                    regions(cyclic, device, shape).into(),
                )
            };
            let taken = Vec::from_iter(dense.operands.iter().copied().map(&mut transfer));
            let made = Vec::from_iter(whole.results().map(&mut transfer));
            let scratch = workspace.map(|shape| arrays.row_major(shape));
            own.operands.extend(taken.iter().map(|fetch| fetch.tile));
            own.workspaces.extend(scratch);
            let renamed =
                |(output, store): (&Output, &Transfer)| Output { value: store.tile, ..*output };
            outputs.extend(whole.outputs.iter().zip(&made).map(renamed));

            // The first result takes the first operand's place.
            let others = taken[1..].iter().chain(&made[1..]).map(|own| own.tile).chain(scratch);
            let sharers = [vec![taken[0].tile, made[0].tile]].into_iter();
            let mut allocator = Allocator::default();
            let place = |tiles: Vec<Value>| {
                let offset = allocator.take(arrays.layouts[tiles[0]].bytes(), [0; 2], u64::MAX);
                (tiles, offset.expect("there is no limit"))
            };
            slots.push(sharers.chain(others.map(|tile| vec![tile])).map(place).collect());
            bytes = allocator.bytes();

            let is_read = |store: &Transfer| {
                store.array().is_some_and(|value| arrays.last_reads.contains_key(&value))
            };
            fetches.push(taken.into_iter().map(|fetch| copy(Action::Fetch, fetch)).collect());
            let kept = made.into_iter().filter(is_read);
            stores.push(kept.map(|store| copy(Action::Store, store)).collect());
        }
        let (domain, exprs) = (local_shape(whole.domain), whole.exprs.clone());
        let kernel = Kernel::new(domain, exprs, Core::Dense(own), outputs);
        Some(Self { fetches, kernel, stores, slots, bytes })
    }
}

/// One for each of a device's blocks. A device with none gets an empty one, so that its tile is
/// made.
fn regions(distribution: BlockCyclic, device: usize, [columns, rows, _]: Shape) -> Vec<TileRegion> {
    let region = |(start, own): (usize, std::ops::Range<usize>)| TileRegion {
        origin: [own.start - start, 0],
        skip: [start, 0],
        count: [own.len(), rows],
    };
    let regions = Vec::from_iter(distribution.blocks(device, columns).map(region));
    if regions.is_empty() { vec![region((0, 0..0))] } else { regions }
}

fn copy(direction: fn(Transfer) -> Action, transfer: Transfer) -> Step {
    Step { tiles: [1, transfer.regions.len(), 1], ..Step::new(0, direction(transfer)) }
}
