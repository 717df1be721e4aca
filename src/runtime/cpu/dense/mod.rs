//! Dense linear algebra on the CPU: `entries` has our own routines, and `library` calls faer's.

mod entries;
mod library;

use bytemuck::Pod;
use faer::traits::RealField;

use super::Cpu;
use super::elements::Operands;
use crate::error::Result;
use crate::graph::{Precision, Routine, Value};
use crate::plan::{BlockCyclic, Dense, Plan, Step};
use crate::runtime::{Backend, Runs};

trait Real: RealField + Pod + Into<f64> + From<f32> {
    fn narrow(number: f64) -> Self;
}

impl Real for f32 {
    fn narrow(number: f64) -> Self {
        number as f32
    }
}

impl Real for f64 {
    fn narrow(number: f64) -> Self {
        number
    }
}

/// A step's memory. Each routine casts it to the type that it holds.
struct Arrays<'a> {
    /// It holds the first operand, if the routine updates that.
    result: &'a mut [f32],
    second: &'a mut [f32],
    /// The other operands.
    operands: Vec<&'a [f32]>,
    workspace: &'a mut [f32],
}

fn run(dense: &Dense, first_column: usize, arrays: Arrays<'_>) -> Result<()> {
    match (dense.routine.is_library(), dense.precision) {
        (true, Precision::F32) => return library::run::<f32>(dense, arrays),
        (true, Precision::F64) => return library::run::<f64>(dense, arrays),
        (false, Precision::F32) => entries::run::<f32>(dense, first_column, arrays),
        (false, Precision::F64) => entries::run::<f64>(dense, first_column, arrays),
    }
    Ok(())
}

impl Cpu {
    pub(super) fn dense(
        &mut self,
        plan: &Plan,
        step: &Step,
        dense: &Dense,
        tile: usize,
    ) -> Result<()> {
        let kernel = step.kernel();
        if let Some(distribution) = dense.distribution {
            return self.distributed(plan, step, dense, distribution);
        }
        let arena = &mut self.arenas[step.device];
        let (known, written) =
            Operands::around(plan, (step, tile), arena, step.action.writes(), &[]);
        let mut written = written.into_iter().map(|array| array.into_slice().expect("row-major"));
        let result = written.next().expect("it has one");
        let mut operands = dense.operands.iter().map(|&operand| known.floats(operand));
        if dense.routine.updates()
            && let Some(Some(elsewhere)) = operands.next()
        {
            result.copy_from_slice(elsewhere);
        }
        let arrays = Arrays {
            result,
            second: written.by_ref().take(kernel.outputs.len() - 1).next().unwrap_or_default(),
            operands: operands.map(|floats| floats.expect("it is not updated")).collect(),
            workspace: written.next().unwrap_or_default(),
        };
        run(dense, kernel.moves.first().map_or(0, |firsts| firsts[tile] as usize), arrays)
    }

    /// Stands in for cusolverMg: it gathers the columns in the first device's workspace, and
    /// scatters the results.
    fn distributed(
        &mut self,
        plan: &Plan,
        step: &Step,
        dense: &Dense,
        distribution: BlockCyclic,
    ) -> Result<()> {
        let ([order, columns], kernel) = (dense.shape, step.kernel());
        let (results, workspace) = (Vec::from_iter(kernel.results()), dense.workspaces[0]);
        // The result, then a factorization's second result or a solve's factors and pivots.
        let is_solve = !matches!(dense.routine, Routine::Factor(_));
        let all = if is_solve { &dense.operands } else { &results };
        let counts = [columns, order, order].into_iter();
        let parts = Vec::from_iter(dense.on(0, all).iter().zip(counts).map(|(&value, count)| {
            let layout = plan.layout(value);
            (count, layout.shape[1] * layout.element.bytes())
        }));
        let lengths = Vec::from_iter(parts.iter().map(|(count, column)| count * column / 4));
        let exchange = |cpu: &mut Self, values: &[Value], gathers: bool| {
            for device in 0..distribution.devices {
                let mut whole = plan.address(workspace);
                for (&value, &(count, column)) in dense.on(device, values).iter().zip(&parts) {
                    let bytes = |columns: usize| (columns * column) as u64;
                    for (start, own) in distribution.blocks(device, count) {
                        let ends =
                            [plan.address(value).plus(bytes(start)), whole.plus(bytes(own.start))];
                        let [from, to] = if gathers { ends } else { [ends[1], ends[0]] };
                        cpu.copy(step, Runs::one(from, to, bytes(own.len())))?;
                    }
                    whole = whole.plus(bytes(count));
                }
            }
            Ok(())
        };

        exchange(self, &dense.operands, true)?;
        let (_, range) = self.locate(plan.address(workspace), plan.layout(workspace).span());
        let mut rest = &mut self.arenas[0][range];
        let mut taken =
            lengths.iter().map(|&length| rest.split_off_mut(..length).expect("planned"));
        let (result, mut others) = (taken.next().expect("it has one"), Vec::from_iter(taken));
        let second = others.pop_if(|_| !is_solve).unwrap_or_default();
        let operands = others.into_iter().map(|floats| &*floats).collect();
        run(dense, 0, Arrays { result, second, operands, workspace: rest })?;
        exchange(self, &results, false)
    }
}
