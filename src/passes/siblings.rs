//! Merges elementwise and reducing kernels that would pass over the same array, because both read
//! it or one reads what the other wrote. The merged kernel has several outputs, and no longer
//! stores one that only it reads.

use std::collections::{HashMap, HashSet};

use slotmap::SlotMap;

use super::draft::{Draft, MOST_OPERATIONS, reads, results};
use crate::graph::{Block, Statement, Value, map_steps};
use crate::plan::{Action, Core, Expr, Kernel, Layout, Output};

const MOST_OUTPUTS: usize = 8;

pub(super) fn run(mut draft: Draft) -> Draft {
    let body = merge_block(std::mem::take(&mut draft.body), &mut draft.layouts);
    let read: HashSet<Value> = body.iter().flat_map(reads).collect();
    draft.body = map_steps(body, &mut |mut action| {
        if let Action::Launch(kernel) = &mut action
            && kernel.dense().is_none()
            && kernel.results().any(|value| read.contains(&value))
        {
            kernel
                .outputs
                .retain(|output| output.reduction.is_some() || read.contains(&output.value));
        }
        Some(action)
    });
    draft
}

/// A block being rebuilt. A kernel that moves down leaves its place empty.
#[derive(Default)]
struct Merger {
    places: Vec<Option<Statement<Action>>>,
    /// The place that makes each value, and the last that reads it.
    makers: HashMap<Value, usize>,
    readers: HashMap<Value, usize>,
}

fn merge_block(block: Block<Action>, layouts: &mut SlotMap<Value, Layout>) -> Block<Action> {
    let mut merger = Merger::default();
    for statement in block {
        let (statement, place) = match statement {
            Statement::Loop(inner) => {
                (Statement::Loop(inner.map_body(|body| merge_block(body, layouts))), None)
            }
            Statement::Step(Action::Launch(mut kernel)) => {
                let mut place = None;
                if let Some((first, moves_up)) = merger.partner(&kernel, layouts) {
                    kernel = merge(
                        merger.kernel(first).expect("a partner is a kernel").clone(),
                        kernel,
                        layouts,
                    );
                    merger.places[first] = None;
                    place = moves_up.then_some(first);
                }
                (Statement::Step(Action::Launch(kernel)), place)
            }
            copy => (copy, None),
        };
        merger.put(statement, place);
    }
    merger.places.into_iter().flatten().collect()
}

impl Merger {
    fn put(&mut self, statement: Statement<Action>, place: Option<usize>) {
        let place = place.unwrap_or_else(|| {
            self.places.push(None);
            self.places.len() - 1
        });
        for value in reads(&statement) {
            let reader = self.readers.entry(value).or_default();
            *reader = place.max(*reader);
        }
        self.makers.extend(results(&statement).into_iter().map(|value| (value, place)));
        self.places[place] = Some(statement);
    }

    fn kernel(&self, place: usize) -> Option<&Kernel> {
        match &self.places[place] {
            Some(Statement::Step(action)) => action.kernel(),
            _ => None,
        }
    }

    /// An earlier kernel to merge with, and whether the merged kernel goes in that one's place or
    /// at the end.
    fn partner(&self, second: &Kernel, layouts: &SlotMap<Value, Layout>) -> Option<(usize, bool)> {
        let whole = second.loads().filter(|&value| layouts[value].shape == second.domain);
        let mut places =
            whole.flat_map(|value| [self.makers.get(&value), self.readers.get(&value)]).flatten();
        places.find_map(|&place| {
            let first = self.kernel(place).filter(|first| are_compatible(first, second))?;
            let is_ready = |value| self.makers.get(&value).is_none_or(|&maker| maker <= place);
            let moves_up = second.reads().iter().all(|read| is_ready(read.value));
            let moves_down = first.results().all(|value| !self.readers.contains_key(&value));
            (moves_up || moves_down).then_some((place, moves_up))
        })
    }
}

fn are_compatible(first: &Kernel, second: &Kernel) -> bool {
    let cores = match (&first.core, &second.core) {
        (Core::Reduce { shape: a, .. }, Core::Reduce { shape: b, .. }) => a == b,
        (Core::Map | Core::Reduce { .. }, Core::Map | Core::Reduce { .. }) => true,
        _ => false,
    };
    // A total, or a neighbour's element, is not there until the first kernel has ended.
    let is_too_early = |output: &Output| {
        let mut reads = second.reads().into_iter().filter(|read| read.value == output.value);
        reads.any(|read| !read.pointwise || output.reduction.is_some())
    };
    cores
        && first.domain == second.domain
        && first.exprs.len() + second.exprs.len() <= 2 * MOST_OPERATIONS
        && first.outputs.len() + second.outputs.len() <= MOST_OUTPUTS
        && !first.outputs.iter().any(is_too_early)
}

fn merge(mut first: Kernel, second: Kernel, layouts: &mut SlotMap<Value, Layout>) -> Kernel {
    let mut moved = Vec::new();
    for mut expr in second.exprs {
        if let Expr::Map(_, operands) = &mut expr {
            operands.iter_mut().for_each(|operand| *operand = moved[*operand]);
        }
        let made = first
            .outputs
            .iter()
            .find(|output| matches!(expr, Expr::Load(value, _) if value == output.value));
        // Zero and minus zero compare equal, so constants are not shared.
        let shared = first
            .exprs
            .iter()
            .position(|other| *other == expr && !matches!(expr, Expr::Constant(_)));
        moved.push(made.map(|output| output.expr).or(shared).unwrap_or_else(|| {
            first.exprs.push(expr);
            first.exprs.len() - 1
        }));
    }
    first
        .outputs
        .extend(second.outputs.iter().map(|output| Output { expr: moved[output.expr], ..*output }));
    first.outputs.sort_by_key(|output| output.reduction.is_none());
    if let Core::Map = first.core {
        first.core = second.core;
    }
    if let &[partials] = first.scratch() {
        layouts[partials].shape[2] = first.split_outputs().0.len();
    }
    first
}
