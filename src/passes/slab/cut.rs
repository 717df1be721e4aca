//! Rewrites a draft for one device's slabs. Each array shrinks to its window.
//!
//! A stencil must find the same neighbours and boundaries as on the whole array. So its index is
//! moved from the kernel's window to the whole, goes through the graph's own shifts, and is moved
//! into the operand's window.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use slotmap::SlotMap;

use super::ties::follows_views;
use super::windows::{Window, Windows, crossing};
use super::{Slab, WholeArrays};
use crate::graph::{Boundary, Shared, Statement, Value, loops, map_steps, steps};
use crate::passes::draft::{Draft, reads, reduction};
use crate::passes::moves::{self, TERMS, VIEW, mask, moved};
use crate::plan::{Action, Core, Expr, Kernel, Layout, Site, TileRegion, Transfer, Whole};

/// `slabs` are the numbers of the device's own. Inputs and totals are in the whole `arrays` that
/// are given for their values in the graph, if any are.
pub(super) fn run(
    slab: &Slab<'_>,
    windows: &Windows<'_>,
    slabs: &[usize],
    arrays: &WholeArrays,
) -> Draft {
    let Draft { body, layouts, .. } = slab.draft.clone();
    let mut cutter = Cutter { slab, windows, slabs, arrays, layouts, rings: HashSet::new() };
    let all = steps(&body);
    let state = loops(&body).into_iter().flat_map(|inner| &inner.carries);
    let mut unshifted: HashSet<Value> =
        state.flat_map(|carry| [carry.initial, carry.next]).collect();
    for action in &all {
        match action {
            Action::Launch(kernel) => unshifted.extend(kernel.core.operands()),
            _ => unshifted.extend(action.reads()),
        }
    }
    for (value, _) in &slab.draft.sources {
        if let Some(axis) = slab.axis(value) {
            cutter.layouts[value].shape[axis] = windows.of(value).length;
        }
    }
    let inputs = all
        .iter()
        .filter(|action| matches!(action, Action::Fetch(_)))
        .filter_map(|action| action.copied());
    cutter.rings = inputs
        .filter(|&input| !unshifted.contains(&input) && slab.axis(input) == Some(1))
        .filter(|&input| {
            let window = cutter.own(windows.of(input));
            window.origins.windows(2).any(|pair| pair[0].abs_diff(pair[1]) < window.length)
        })
        .collect();

    let mut body = map_steps(body, &mut |action| cutter.step(action));
    // A projector whose views move no longer reads the table of the whole.
    let read: HashSet<Value> = body.iter().flat_map(reads).collect();
    body.retain(|statement| !matches!(statement, Statement::Step(Action::Fetch(fetch)) if !read.contains(&fetch.tile)));
    Draft { body, layouts: cutter.layouts, sources: slab.draft.sources.clone(), ..Draft::default() }
}

struct Cutter<'a> {
    slab: &'a Slab<'a>,
    windows: &'a Windows<'a>,
    slabs: &'a [usize],
    arrays: &'a WholeArrays,
    layouts: SlotMap<Value, Layout>,
    /// The inputs that keep their rows from one slab to the next.
    rings: HashSet<Value>,
}

fn distances(numbers: impl Iterator<Item = usize>, sign: i32) -> Arc<[i32]> {
    numbers.map(|number| sign * number as i32).collect()
}

impl Cutter<'_> {
    fn pick<T: Clone>(&self, all: &[T]) -> Vec<T> {
        self.slabs.iter().map(|&slab| all[slab].clone()).collect()
    }

    fn own(&self, window: Window) -> Window {
        Window { origins: self.pick(&window.origins), ..window }
    }

    fn step(&mut self, action: Action) -> Vec<Action> {
        match action {
            Action::Fetch(fetch) => vec![Action::Fetch(self.fetch(fetch))],
            Action::Store(store) => vec![Action::Store(self.store(store))],
            Action::Launch(kernel) => match self.slab.domain_axis(&kernel) {
                Some(axis) => self.kernel(kernel, axis),
                None => vec![Action::Launch(kernel)],
            },
            Action::Exchange(_) => unreachable!("only shards have messages"),
        }
    }

    /// A transfer of one part of each slab's window.
    fn parts(&self, transfer: Transfer, parts: Vec<Range<usize>>) -> Transfer {
        let axis = self.slab.axis(transfer.tile).expect("it is cut");
        let region = |(&origin, part): (&usize, Range<usize>)| {
            let mut region = transfer.regions[0];
            let skip = if part.is_empty() { 0 } else { part.start - origin };
            (region.origin[axis], region.skip[axis], region.count[axis]) =
                (origin, skip, part.len());
            region
        };
        let window = self.own(self.windows.of(transfer.tile));
        Transfer { regions: window.origins.iter().zip(parts).map(region).collect(), ..transfer }
    }

    fn fetch(&self, mut fetch: Transfer) -> Transfer {
        if self.slab.axis(fetch.tile).is_none() {
            // Only the parts of a total stay in the loop, and every slab fetches all of them.
            let trips = fetch.array().map_or(1, |_| self.slabs.len());
            return Transfer { regions: fetch.regions.repeat(trips).into(), ..fetch };
        }
        if let Some(&(array, _)) = self.arrays.get(&self.slab.draft.sources[fetch.tile]) {
            fetch.whole = Whole::Array(array);
        }
        fetch.is_ring = self.rings.contains(&fetch.tile);
        let mut held = 0..0;
        let new = |span: Range<usize>| match std::mem::replace(&mut held, span.clone()) {
            held if fetch.is_ring && held.contains(&span.start) => held.end..span.end,
            held if fetch.is_ring && held.contains(&(span.end - 1)) => span.start..held.start,
            _ => span,
        };
        let parts = self.own(self.windows.of(fetch.tile)).spans().map(new).collect();
        self.parts(fetch, parts)
    }

    fn store(&self, store: Transfer) -> Transfer {
        if self.slab.axis(store.tile).is_some() {
            return self.parts(store, self.pick(self.windows.own));
        }
        let (array, layout) = self.arrays[&self.slab.draft.sources[store.tile]];
        let region = |&slab: &usize| TileRegion { origin: [slab, 0], skip: [0; 2], count: [1; 2] };
        Transfer::new(
            Whole::Array(array),
            store.tile,
            layout,
            self.slabs.iter().map(region).collect(),
        )
    }

    fn kernel(&mut self, mut kernel: Kernel, axis: usize) -> Vec<Action> {
        let window = self.own(self.windows.of_domain(&kernel, axis));
        kernel.domain[axis] = window.length;
        for expr in &mut kernel.exprs {
            self.reindex(expr, axis, &window, &mut kernel.moves);
        }
        let totals = kernel.split_outputs().0.len();
        for index in 0..totals {
            if self.slab.is_total(kernel.outputs[index].value) {
                self.count_own_terms(&mut kernel, index, axis, &window);
            }
        }
        let mut actions = Vec::new();
        match kernel.core {
            Core::Reduce { mut shape, .. } => {
                shape[axis] = shape[axis].min(window.length);
                kernel.core = reduction(kernel.domain, shape, totals, &mut self.layouts);
            }
            Core::Project(_) => actions = self.project(&mut kernel, window),
            Core::Map | Core::Assign { .. } | Core::Primitive(_) | Core::Dense(_) => {}
        }
        actions.push(Action::Launch(kernel));
        actions
    }

    fn reindex(&self, expr: &mut Expr, axis: usize, window: &Window, moves: &mut Vec<Arc<[i32]>>) {
        let mut in_whole = |site: &mut Site| {
            let origins = distances(window.origins.iter().copied(), 1);
            site.insert(0, moved(moves, origins, axis, window.extent, Boundary::Clamp));
        };
        match expr {
            Expr::Coordinate(own, site) if *own == axis => in_whole(site),
            Expr::Inside(shift, site) if shift.axis == axis => in_whole(site),
            Expr::Load(value, site) | Expr::Select(value, _, site)
                if self.slab.axis(*value).is_some() =>
            {
                let (held, is_ring) =
                    (self.own(self.windows.of(*value)), self.rings.contains(value));
                if is_ring || held != *window || site.iter().any(|shift| shift.axis == axis) {
                    in_whole(site);
                    let first =
                        |&origin: &usize| origin - if is_ring { origin % held.length } else { 0 };
                    let back = distances(held.origins.iter().map(first), -1);
                    site.push(moved(moves, back, axis, held.length, Boundary::Wrap));
                }
            }
            _ => {}
        }
    }

    /// Windows overlap, so this keeps the other slabs' terms out of a total.
    fn count_own_terms(&self, kernel: &mut Kernel, output: usize, axis: usize, window: &Window) {
        let terms = self.pick(&self.windows.terms(axis, window.extent));
        let margins = window.spans().zip(terms).map(|(span, terms)| match terms.is_empty() {
            true => [span.len(), 0],
            false => [terms.start - span.start, span.end - terms.end],
        });
        let margins = Vec::from_iter(margins);
        let nothing = kernel.outputs[output].reduction.expect("a total").identity() as f32;
        for (side, sign) in [(0, -1), (1, 1)] {
            if margins.iter().any(|margin| margin[side] > 0) {
                let by = distances(margins.iter().map(|margin| margin[side]), sign);
                mask(kernel, output, axis, by, nothing);
            }
        }
    }

    /// Gives a projector the slab's system, and returns the steps that make its views. A slicewise
    /// one has the same views for every slab.
    fn project(&mut self, kernel: &mut Kernel, result: Window) -> Vec<Action> {
        let is_crossing = crossing(kernel).is_some();
        let Core::Project(project) = &mut kernel.core else { unreachable!("it projects") };
        let mut ends = [self.own(self.windows.of(project.source)), result];
        ends.rotate_left(usize::from(!project.projection.direction.is_forward()));
        let (whole, [slices, rays]) = (project.projection.system.clone(), ends);
        let [count, rows, _] = whole.scan.shape();
        let [views, rows] = match follows_views(&project.projection) {
            true => [rays, Window::whole(rows, self.slabs.len())],
            false => [Window::whole(count, 1), rays],
        };
        let (sizes, all) = ([views.length, rows.length, slices.length], Vec::from_iter(0..count));
        let origins = [slices, rows].map(|window| distances(window.origins.into_iter(), 1));
        project.projection.system =
            Shared(Arc::new(whole.tiled(sizes, &all, origins.each_ref().map(|own| &own[..]))));
        if let Some(workspace) = project.workspace {
            let shape = &mut self.layouts[workspace].shape;
            *shape = project.projection.workspace(shape[0]).expect("the whole has one");
        }
        if !is_crossing {
            return Vec::new();
        }
        let terms = self.layouts.insert(Layout::row_major([1, views.length, TERMS]));
        let table = Whole::Table("views", Shared(moves::terms(&whole, all.into_iter().map(Some))));
        let region = |&first: &usize| TileRegion {
            origin: [0, first],
            skip: [0; 2],
            count: [1, views.length],
        };
        let regions = views.origins.iter().map(region).collect();
        let fetch = Transfer::new(table, terms, Layout::row_major([1, count, TERMS]), regions);
        project.views = self.layouts.insert(Layout::row_major([1, views.length, VIEW]));
        let views = moves::tile_views(&whole, sizes, origins, terms, project.views);
        vec![Action::Fetch(fetch), Action::Launch(views)]
    }
}
