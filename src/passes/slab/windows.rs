//! Which slices, rows or views of each array every slab needs, worked out from the outputs back.
//!
//! An array's window has the same length for all slabs, so that one kernel serves them all, and it
//! stays inside the array. Every element in it is computed, so a window has no garbage.

use std::collections::HashMap;
use std::ops::Range;

use petgraph::unionfind::UnionFind;
use slotmap::SecondaryMap;

use super::Slab;
use super::ties::follows_views;
use crate::geometry::hull;
use crate::graph::{Value, loops, steps};
use crate::plan::{Action, Expr, Kernel, Project};

/// A window that still grows after so many rounds needs its neighbours' neighbours without end.
const MOST_ROUNDS: usize = 8;

#[derive(Clone, PartialEq)]
pub(super) struct Window {
    /// Of the whole axis, and of the window.
    pub extent: usize,
    pub length: usize,
    /// One for each slab.
    pub origins: Vec<usize>,
}

impl Window {
    /// All of an axis, for so many slabs.
    pub fn whole(extent: usize, slabs: usize) -> Self {
        Self { extent, length: extent, origins: vec![0; slabs] }
    }

    fn around(spans: &[Range<usize>], extent: usize) -> Self {
        let length = spans.iter().map(Range::len).fold(1, usize::max);
        let origins = spans.iter().map(|span| span.start.min(extent - length)).collect();
        Self { extent, length, origins }
    }

    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        self.origins.iter().map(|&origin| origin..origin + self.length)
    }
}

/// A kernel's domain has the window of its first output, even if that is a total.
pub(super) struct Windows<'a> {
    slab: &'a Slab<'a>,
    /// The output's slices that each slab stores.
    pub own: &'a [Range<usize>],
    /// Whether higher slices land on lower rows, or on a helix in earlier views.
    rays_fall: bool,
    /// Arrays that must have the same window are in one class.
    classes: SecondaryMap<Value, usize>,
    needed: HashMap<usize, Vec<Range<usize>>>,
    has_grown: bool,
}

impl<'a> Windows<'a> {
    pub fn new(slab: &'a Slab<'a>, own: &'a [Range<usize>]) -> Option<Self> {
        let actions = steps(&slab.draft.body);
        let mut projectors = actions.iter().filter_map(|action| action.kernel()?.projector());
        let rays_fall =
            projectors.any(|Project { projection, .. }| match projection.system.climb {
                Some(climb) if follows_views(projection) => climb.sense < 0.0,
                _ => projection.system.views[0].v[2] < 0.0,
            });
        let (classes, needed) = (classes(slab), HashMap::new());
        let mut windows = Self { slab, own, rays_fall, classes, needed, has_grown: false };
        for _ in 0..MOST_ROUNDS {
            actions.iter().rev().for_each(|action| windows.visit(action));
            if !std::mem::take(&mut windows.has_grown) {
                return Some(windows);
            }
        }
        None
    }

    /// That of an array which is cut.
    pub fn of(&self, value: Value) -> Window {
        let axis = self.slab.axis(value).expect("it is cut");
        self.window(value, self.slab.draft.layouts[value].shape[axis])
    }

    pub fn of_domain(&self, kernel: &Kernel, axis: usize) -> Window {
        self.window(kernel.outputs[0].value, kernel.domain[axis])
    }

    /// The terms that each slab adds to a total over an axis. They lie near its slices.
    pub fn terms(&self, axis: usize, extent: usize) -> Vec<Range<usize>> {
        let scaled = |slice: usize| (slice * extent).div_ceil(self.slab.axes.slices);
        // Views that are taken for slices would only make the windows longer.
        let is_of_rays = axis == 1 || extent != self.slab.axes.slices;
        let terms = |own: &Range<usize>| match is_of_rays && self.rays_fall {
            true => extent - scaled(own.end)..extent - scaled(own.start),
            false => scaled(own.start)..scaled(own.end),
        };
        self.own.iter().map(terms).collect()
    }

    fn window(&self, value: Value, extent: usize) -> Window {
        match self.needed.get(&self.classes[value]) {
            Some(spans) => Window::around(spans, extent),
            None => Window::around(&vec![0..0; self.own.len()], extent),
        }
    }

    fn need(&mut self, value: Value, spans: Vec<Range<usize>>) {
        let known = self.needed.get(&self.classes[value]);
        let joined = |(known, span): (&Range<usize>, &Range<usize>)| match span.is_empty() {
            true => known.clone(),
            false => hull([known, span]),
        };
        let spans =
            known.map_or(spans.clone(), |known| known.iter().zip(&spans).map(joined).collect());
        self.has_grown |= known != Some(&spans);
        self.needed.insert(self.classes[value], spans);
    }

    fn visit(&mut self, action: &Action) {
        match action {
            Action::Store(store) if self.slab.axis(store.tile).is_some() => {
                self.need(store.tile, self.own.to_vec())
            }
            Action::Launch(kernel) => {
                if let Some(axis) = self.slab.domain_axis(kernel) {
                    self.kernel(kernel, axis);
                }
            }
            Action::Store(_) | Action::Fetch(_) | Action::Exchange(_) => {}
        }
    }

    fn kernel(&mut self, kernel: &Kernel, axis: usize) {
        let first = kernel.outputs[0].value;
        let has_total = kernel.results().any(|value| self.slab.is_total(value));
        // Only a loop's check for NaN makes another total over the axis, and any window suits it.
        let is_check = kernel.results().all(|value| self.slab.axis(value).is_none());
        if has_total || is_check {
            self.need(first, self.terms(axis, kernel.domain[axis]));
        } else if !self.needed.contains_key(&self.classes[first]) {
            // It feeds a loop's next trip, and the next round will come back to it.
            return;
        }
        let window = self.of_domain(kernel, axis);
        for expr in &kernel.exprs {
            if let Expr::Load(value, site) | Expr::Select(value, _, site) = expr
                && self.slab.axis(*value).is_some()
            {
                let shifts = site.iter().filter(|shift| shift.axis == axis);
                let source = |index| shifts.clone().fold(index, |index, shift| shift.source(index));
                let read = window.spans().map(|span| source(span.start)..source(span.end - 1) + 1);
                self.need(*value, read.collect());
            }
        }
        if let Some(Project { projection, source, .. }) = crossing(kernel) {
            let (system, views) = (&projection.system, 0..projection.system.views.len());
            let seen = |span: Range<usize>| {
                if follows_views(projection) {
                    return system.views_for(span);
                }
                hull(views.clone().map(|view| match projection.direction.is_forward() {
                    true => projection.slices_for(view, span.clone()),
                    false => system.rows_for(view, span.clone()),
                }))
            };
            self.need(*source, window.spans().map(seen).collect());
        }
    }
}

/// Its projector, if that has rays which cross from slice to slice.
pub(super) fn crossing(kernel: &Kernel) -> Option<&Project> {
    kernel.projector().filter(|own| !own.projection.system.is_slicewise())
}

/// One class holds a kernel's outputs with the operands that its core reads plane for plane, or
/// the four values of a loop's state.
fn classes(slab: &Slab<'_>) -> SecondaryMap<Value, usize> {
    let numbers: SecondaryMap<Value, usize> = slab.draft.layouts.keys().zip(0..).collect();
    let is_cut = |value: &Value| slab.axis(*value).is_some();
    let kernels = steps(&slab.draft.body).into_iter().filter_map(Action::kernel);
    let of_kernel = |kernel: &Kernel| {
        let operands =
            kernel.core.operands().iter().copied().filter(|_| crossing(kernel).is_none());
        let others = kernel.results().chain(operands).filter(is_cut);
        Vec::from_iter([kernel.outputs[0].value].into_iter().chain(others))
    };
    let carries = loops(&slab.draft.body).into_iter().flat_map(|inner| &inner.carries);
    let states = carries.filter(|carry| is_cut(&carry.current));
    let states = states.map(|carry| vec![carry.initial, carry.current, carry.next, carry.last]);
    let mut classes = UnionFind::new(numbers.len());
    for group in kernels.map(of_kernel).chain(states) {
        for pair in group.windows(2) {
            classes.union(numbers[pair[0]], numbers[pair[1]]);
        }
    }
    numbers.iter().map(|(value, &number)| (value, classes.find(number))).collect()
}
