//! Decides which arrays share a buffer.
//!
//! Two arrays can share one if their lives do not overlap. The pass merges, in this order: the four
//! values of each part of a loop's state; an array before and after an assignment; the two ends of a copy of such state, which removes the
//! copy; and a kernel's result with an operand that no later step reads.

mod lives;

use std::collections::{BTreeMap, HashMap, HashSet};

use petgraph::unionfind::UnionFind;
use slotmap::{SecondaryMap, SlotMap};

use crate::graph::{Block, Statement, Value, loops, steps};
use crate::plan::{Action, Array, Core, Expr, Kernel, Layout, Output, Stored};
use lives::{Life, Lives};

/// With `concurrent` set, an operand that other steps read is not updated in place: that would
/// have to wait for them. For the same reason a nest then shares no tile that it copies.
pub(super) fn run(
    body: &mut Block<Action>,
    layouts: &SlotMap<Value, Layout>,
    in_place: bool,
    concurrent: bool,
) -> SecondaryMap<Value, Array> {
    let lives = Lives::new(body, layouts);
    let mut sharing = Sharing::new(&lives);
    for carry in &lives.carries {
        for value in [carry.initial, carry.next, carry.last] {
            sharing.merge(carry.current, value);
        }
    }
    let kernels: Vec<&Kernel> = steps(body).into_iter().filter_map(Action::kernel).collect();
    for [old, new] in kernels.iter().filter_map(|kernel| kernel.assignment()) {
        sharing.merge(old, new);
    }
    let mut pairs: Vec<(Value, Value)> =
        kernels.iter().rev().filter_map(|kernel| carried_copy(kernel)).collect();
    for kernel in kernels.iter().filter(|kernel| in_place && kernel.assignment().is_none()) {
        let operands = kernel.reads().into_iter().filter(|read| read.pointwise);
        let operands = operands
            .map(|read| read.value)
            .filter(|&operand| !concurrent || lives.of(operand).readers == 1);
        pairs.extend(operands.flat_map(|operand| {
            let outputs = kernel.split_outputs().1.iter();
            outputs
                .filter(move |output| is_quick_in_place(kernel, operand, output))
                .map(move |output| (operand, output.value))
        }));
    }
    let nests = loops(body).into_iter().filter(|inner| concurrent && inner.tiles.is_some());
    let copies = nests.flat_map(|nest| steps(&nest.body));
    let rings = steps(body).into_iter().filter(|action| action.is_ring());
    let copied: HashSet<Value> = copies.chain(rings).filter_map(Action::copied).collect();
    for (operand, result) in pairs {
        if layouts[operand].matches(&layouts[result])
            && !(copied.contains(&operand) || copied.contains(&result))
            && sharing.can_merge(operand, result)
        {
            sharing.merge(operand, result);
        }
    }
    remove_copies(body, &sharing, &mut HashMap::new());

    let mut numbers = HashMap::new();
    let array = |&(value, _): &(Value, Life)| {
        let next = numbers.len();
        (
            value,
            Array {
                layout: layouts[value],
                buffer: *numbers.entry(sharing.class(value)).or_insert(next),
            },
        )
    };
    lives.in_order.iter().map(array).collect()
}

/// A reduction on a GPU takes several times as long if it overwrites an operand that the stored
/// number is not computed from.
fn is_quick_in_place(kernel: &Kernel, operand: Value, output: &Output) -> bool {
    let mut follows: Vec<bool> = Vec::new();
    for expr in &kernel.exprs {
        follows.push(match expr {
            Expr::Load(value, _) => *value == operand,
            Expr::Map(_, operands) => operands.iter().any(|&own| follows[own]),
            _ => false,
        });
    }
    follows[output.expr] || !matches!(kernel.core, Core::Reduce { .. })
}

pub(super) fn buffer_count(arrays: &SecondaryMap<Value, Array>) -> usize {
    arrays.values().map(|array| array.buffer + 1).max().unwrap_or(0)
}

/// The two ends of a copy that the `carries` pass made, unless it now reads from a tile with a halo.
fn carried_copy(kernel: &Kernel) -> Option<(Value, Value)> {
    let (output, [Expr::Load(from, site)]) = (kernel.outputs[0], &kernel.exprs[..]) else {
        return None;
    };
    (output.stored == Stored::Carried && site.is_empty()).then_some((*from, output.value))
}

/// Only loops, stores, assignments and other such copies read what these copies make.
fn remove_copies(
    block: &mut Block<Action>,
    sharing: &Sharing,
    originals: &mut HashMap<Value, Value>,
) {
    block.retain_mut(|statement| match statement {
        Statement::Loop(inner) => {
            remove_copies(&mut inner.body, sharing, originals);
            for value in
                inner.carries.iter_mut().flat_map(|carry| [&mut carry.initial, &mut carry.next])
            {
                *value = *originals.get(value).unwrap_or(value);
            }
            true
        }
        Statement::Step(Action::Launch(kernel)) => {
            if let Core::Assign { whole, .. } = &mut kernel.core {
                *whole = *originals.get(whole).unwrap_or(whole);
            }
            let Some((from, to)) = carried_copy(kernel) else { return true };
            let from = *originals.get(&from).unwrap_or(&from);
            kernel.exprs = vec![Expr::Load(from, Vec::new())];
            let is_needless = sharing.class(from) == sharing.class(to);
            originals.extend(is_needless.then_some((to, from)));
            !is_needless
        }
        Statement::Step(Action::Store(store)) => {
            store.tile = *originals.get(&store.tile).unwrap_or(&store.tile);
            true
        }
        Statement::Step(Action::Fetch(_) | Action::Exchange(_)) => true,
    });
}

/// Classes of arrays that share a buffer.
struct Sharing {
    index: SecondaryMap<Value, usize>,
    classes: UnionFind<usize>,
    /// At a class's representative, its members' lives by their birth and death.
    lives: Vec<BTreeMap<(usize, usize), Life>>,
}

impl Sharing {
    fn new(lives: &Lives) -> Self {
        Self {
            index: lives.in_order.iter().map(|&(value, _)| value).zip(0..).collect(),
            classes: UnionFind::new(lives.in_order.len()),
            lives: lives.in_order.iter().map(|&(_, life)| [(life.span(), life)].into()).collect(),
        }
    }

    fn class(&self, value: Value) -> usize {
        self.classes.find(self.index[value])
    }

    /// The classes of two values, the one with fewer members first.
    fn by_size(&self, a: Value, b: Value) -> [usize; 2] {
        let mut classes = [self.class(a), self.class(b)];
        classes.sort_by_key(|&class| self.lives[class].len());
        classes
    }

    /// The lives in a class do not overlap each other. So a new life need be compared only with the
    /// last few that begin before it ends.
    fn can_merge(&self, a: Value, b: Value) -> bool {
        let [few, many] = self.by_size(a, b).map(|class| &self.lives[class]);
        few.values().all(|life| {
            let earlier = many.range(..=(life.span().1, usize::MAX)).rev().map(|(_, other)| other);
            !earlier.take_while(|other| other.overlaps(life)).any(|other| other.conflicts(life))
        })
    }

    fn merge(&mut self, a: Value, b: Value) {
        let [few, many] = self.by_size(a, b);
        if self.classes.union(few, many) {
            let (moved, mut all) =
                (std::mem::take(&mut self.lives[few]), std::mem::take(&mut self.lives[many]));
            all.extend(moved);
            let class = self.class(a);
            self.lives[class] = all;
        }
    }
}
