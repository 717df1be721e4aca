//! The dense steps that NVIDIA's libraries do. Each library is loaded only if a plan has a step for
//! it.

mod blas;
mod multi;
mod solver;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::sync::Arc;

use cudarc::driver::CudaStream;

use super::During;
use super::card::Card;
use super::libraries::SEARCH_PATH;
use crate::data::Bytes;
use crate::error::{Error, Result};
use crate::graph::{Factorization, Precision, Routine, Value, steps};
use crate::plan::{Address, Dense, Plan, Space, Step};
use crate::runtime::{Library, Runs};
use blas::Blas;
use multi::Multi;
use solver::Solver;

pub(crate) fn libraries() -> [Library; 3] {
    [
        Library { name: "cuBLAS", version: blas::version(), path: None },
        Library { name: "cuSOLVER", version: solver::version(), path: None },
        Library { name: "cusolverMg", version: multi::version(), path: None },
    ]
}

fn missing(name: &str, task: &str) -> Error {
    Error::Device(format!(
        "{name} was not found, and only {task} needs it; install the CUDA toolkit and add its \
         libraries' folder to {SEARCH_PATH}, or for Python `pip install 'sinograph[cuda13]'`, or \
         `[cuda12]` for a driver of CUDA 12"
    ))
}

/// The handles that a plan needs, by device and stream. Streams that shared one would not repeat
/// their bits.
#[derive(Default)]
pub(super) struct Libraries {
    blas: HashMap<[usize; 2], Blas>,
    solvers: HashMap<[usize; 2], Solver>,
    multi: Option<Multi>,
}

/// A step's arrays on each of its devices. They lie in arenas that outlive the work, and have the
/// sizes that the routine needs: the wrappers' safety rests on that.
struct Call<'a> {
    dense: &'a Dense,
    /// Of the result, or in a nest of its tile.
    columns: usize,
    result: Vec<*mut c_void>,
    second: Vec<*mut c_void>,
    /// Those besides the one that the result starts as.
    operands: Vec<Vec<*mut c_void>>,
    workspace: Vec<*mut c_void>,
    workspace_bytes: usize,
}

impl<'a> Call<'a> {
    fn new(plan: &Plan, step: &Step, dense: &'a Dense, cards: &[Card]) -> Self {
        let pointers = |all: &[Value], index: usize| {
            let own = (0..dense.devices()).filter_map(|device| dense.on(device, all).get(index));
            Vec::from_iter(own.map(|&value| {
                let (at, bytes) = (plan.address(value), plan.layout(value).bytes());
                card_at(cards, at).arena.address(at.offset, bytes) as *mut c_void
            }))
        };
        let (results, count) = (step.action.results(), dense.on(0, &dense.operands).len());
        let others = usize::from(dense.routine.updates())..count;
        Self {
            dense,
            columns: if dense.distribution.is_some() {
                dense.shape[1]
            } else {
                step.kernel().domain[0]
            },
            result: pointers(&results, 0),
            second: pointers(&results, 1),
            operands: others.map(|index| pointers(&dense.operands, index)).collect(),
            workspace: pointers(&dense.workspaces, 0),
            workspace_bytes: dense
                .workspaces
                .first()
                .map_or(0, |&own| plan.layout(own).bytes() as usize),
        }
    }

    /// Compares what a library asks for with the plan's bound.
    fn check_workspace(&self, library: &str, wanted: usize) -> Result<()> {
        match wanted <= self.workspace_bytes {
            true => Ok(()),
            false => Err(Error::Device(format!(
                "this {library} wants {} for {:?} on a matrix of order {}, and the plan allows {}; \
                 use the one from CUDA 13.0, and please report this",
                Bytes(wanted as u64),
                self.dense.routine.name(),
                self.dense.shape[0],
                Bytes(self.workspace_bytes as u64)
            ))),
        }
    }
}

fn card_at(cards: &[Card], at: Address) -> &Card {
    let Space::Device(device) = at.space else { unreachable!("a kernel's arrays are on a device") };
    &cards[device]
}

impl Libraries {
    /// Also checks every workspace.
    pub fn load(plan: &Plan, cards: &[Card]) -> Result<Self> {
        let mut libraries = Self::default();
        for step in steps(&plan.body) {
            let Some(dense) = step.action.library_call() else { continue };
            let (call, stream) =
                (Call::new(plan, step, dense, cards), cards[step.device].streams.get(step.stream));
            stream.context().bind_to_thread().during("selecting the device")?;
            if dense.distribution.is_some() {
                let multi = match &mut libraries.multi {
                    Some(multi) => multi,
                    none => none.insert(Multi::new(
                        cards.iter().map(|card| card.streams.get(0).context()),
                    )?),
                };
                multi.check(&call)?;
            } else if dense.routine.is_solver() {
                open(libraries.solvers.entry(step.lane()), stream, Solver::new)?.check(&call)?;
            } else {
                open(libraries.blas.entry(step.lane()), stream, Blas::new)?;
            }
        }
        Ok(libraries)
    }

    /// Queues a step. The host waits for a factorization, to judge it.
    pub fn launch(&self, plan: &Plan, step: &Step, dense: &Dense, cards: &[Card]) -> Result<()> {
        let (call, card) = (Call::new(plan, step, dense, cards), &cards[step.device]);
        let (stream, results) = (card.streams.get(step.stream), step.action.results());
        let [from, to] = [dense.operands[0], results[0]].map(|value| plan.address(value));
        if dense.routine.updates() && from != to {
            card.arena.send(
                &card.arena,
                stream,
                Runs::one(from, to, plan.layout(results[0]).bytes()),
            )?;
        }
        let (failed, eigenvalues) = match (&self.multi, &dense.routine) {
            (Some(multi), _) if dense.distribution.is_some() => multi.run(&call)?,
            (_, Routine::Product { .. }) => {
                let inner = plan.layout(dense.operands[1]).shape[1];
                return self.blas[&step.lane()].multiply(&call, inner);
            }
            _ => (self.solvers[&step.lane()].run(&call)?, None),
        };
        let Routine::Factor(factorization) = dense.routine else { return Ok(()) };

        let bytes = match (factorization, eigenvalues) {
            (_, Some(bytes)) => {
                scatter_eigenvalues(plan, step, dense, cards, &bytes).map(|()| bytes)
            }
            (Factorization::Eigen { .. }, None) => {
                let mut bytes = vec![0u8; dense.shape[0] * dense.precision.bytes()];
                card.arena.read(plan.offset(results[1]), &mut bytes).map(|()| bytes)
            }
            _ => gather_diagonal(plan, step, dense, cards),
        }?;
        stream.context().bind_to_thread().during("selecting the device")?;
        let numbers: Vec<f64> = match dense.precision {
            Precision::F32 => {
                bytemuck::pod_collect_to_vec::<_, f32>(&bytes).into_iter().map(f64::from).collect()
            }
            Precision::F64 => bytemuck::pod_collect_to_vec(&bytes),
        };
        factorization.check(&numbers, failed, dense.precision)
    }
}

/// cusolverMg leaves them on the host.
fn scatter_eigenvalues(
    plan: &Plan,
    step: &Step,
    dense: &Dense,
    cards: &[Card],
    all: &[u8],
) -> Result<()> {
    let (size, results) = (dense.precision.bytes(), step.action.results());
    for device in 0..dense.devices() {
        let own = plan.address(dense.on(device, &results)[1]);
        for (start, columns) in dense.distribution_or_whole().blocks(device, dense.shape[0]) {
            let offset = own.offset + (start * size) as u64;
            card_at(cards, own)
                .arena
                .write(offset, &all[columns.start * size..columns.end * size])?;
        }
    }
    Ok(())
}

/// The result's diagonal as bytes. Each block's goes through the workspace, which is free again.
fn gather_diagonal(plan: &Plan, step: &Step, dense: &Dense, cards: &[Card]) -> Result<Vec<u8>> {
    let (order, each, results) = (dense.shape[0], dense.precision.bytes(), step.action.results());
    let (size, mut all) = (each as u64, vec![0; order * each]);
    for device in 0..dense.devices() {
        let [matrix, workspace] =
            [dense.on(device, &results)[0], dense.workspaces[device]].map(|own| plan.address(own));
        let Card { arena, streams, .. } = card_at(cards, workspace);
        for (start, columns) in dense.distribution_or_whole().blocks(device, order) {
            let corner = matrix.plus((start * order + columns.start) as u64 * size);
            let (from, count) = ((corner, (order as u64 + 1) * size), columns.len() as u64);
            arena.send(
                arena,
                streams.get(0),
                Runs { count, bytes: size, from, to: (workspace, size) },
            )?;
            arena.read(workspace.offset, &mut all[columns.start * each..columns.end * each])?;
        }
    }
    Ok(all)
}

fn open<'a, T>(
    entry: Entry<'a, [usize; 2], T>,
    stream: &Arc<CudaStream>,
    new: fn(&Arc<CudaStream>) -> Result<T>,
) -> Result<&'a mut T> {
    Ok(match entry {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(place) => place.insert(new(stream)?),
    })
}

/// The index of the pivot that a library's `info` blames, if it blames one.
fn blamed(info: i32) -> Result<Option<usize>> {
    match usize::try_from(info) {
        Ok(number) => Ok(number.checked_sub(1)),
        Err(_) => Err(Error::Device(format!(
            "cuSOLVER refused its argument {}; please report this",
            -info
        ))),
    }
}
