//! A projector over one tile: the usual kernel, on a small system whose views change with the tile.
//!
//! Its sums get a buffer of their own, which each part of the source adds to. The epilogue follows
//! as a kernel of its own. So the projector touches nothing that a copy is waiting for.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::nest::{Builder, Section};
use crate::geometry::{SubsetOrder, Subsets};
use crate::graph::{Arithmetic, Projection, Shared, Value};
use crate::passes::moves::{self, TERMS, VIEW, mask};
use crate::plan::{
    Action, Core, Expr, Kernel, Layout, Output, Project, Selection, Site, Stored, Subset,
    TileRegion, Transfer, Whole,
};

impl Builder<'_> {
    /// If the group starts with a projector: its sums, and their coverage if that is wanted.
    pub fn project(&mut self) -> [Option<Value>; 2] {
        let Some(whole) = self.group.projector() else { return [None; 2] };
        let (kernel, source) = (self.group.members[0].kernel(), self.source(whole));
        let layout = Layout {
            order: whole.projection.orders()[1],
            ..Layout::row_major(self.tiling.shape(kernel.domain)).holding(whole.origin)
        };
        let project = self.system(whole, source, layout);
        let mut sums = |term| self.add_up(term, &project, layout);
        [Some(sums(Expr::Projected)), kernel.uses_coverage().then(|| sums(Expr::Coverage))]
    }

    fn has_parts(&self) -> bool {
        self.tiling.source.as_ref().is_some_and(|source| source.parts > 1)
    }

    /// Fetches a part of the source, and puts it in the projector's order.
    fn source(&mut self, whole: &Project) -> Value {
        let (tiling, direction, shape) =
            (self.tiling, whole.projection.direction, self.arrays.shape(whole.source));
        let source = tiling.source.as_ref().expect("a projector's tiling");
        let (section, part) = (
            if source.stays { Section::Band } else { Section::Part },
            [source.size[0], source.size[1], shape[2]],
        );
        let regions = self.per_tile(section, |trip| tiling.source_at(trip));
        let layout = Layout::row_major(part).holding(self.arrays.layouts[whole.source].origin);
        let fetched = self.tile(layout);
        let array = Whole::Array(whole.source);
        let transfer = Transfer::new(array, fetched, Layout { shape, ..layout }, regions.clone());
        self.push(section, Action::Fetch(transfer));

        let ordered = self.tile(Layout { order: whole.projection.orders()[0], ..layout });
        let mut copy = Kernel::copy(fetched, ordered, part, Stored::Reordered);
        // Masks the cells that were not fetched. The projector may still read them, with a weight
        // of zero or on behalf of another part.
        let axis = usize::from(!direction.is_forward());
        let starts = regions.iter().map(|region| -(region.skip[axis] as i32));
        let ends = regions
            .iter()
            .map(|region| (part[axis] - region.skip[axis] - region.count[axis]) as i32);
        for moves in [Arc::from_iter(starts), Arc::from_iter(ends)] {
            if moves.iter().any(|&by| by != 0) {
                mask(&mut copy, 0, axis, moves, 0.0);
            }
        }
        self.push(section, Action::Launch(copy));
        ordered
    }

    /// Makes the tile's views, and a table of which of them count.
    fn system(&mut self, whole: &Project, source: Value, result: Layout) -> Project {
        let (Projection { direction, system, .. }, part) =
            (&whole.projection, self.arrays.shape(source));
        let (forward, domain) = (direction.is_forward(), self.group.members[0].kernel().domain);
        let ([slots, rows, _], [slices, ..]) =
            if forward { (result.shape, part) } else { (part, result.shape) };
        // On each trip: the first slot, how many are filled, the first slice and the first row.
        let places = self.per_tile(Section::Part, |trip| {
            let own = self.tiling.own(domain, trip).origin;
            let TileRegion { origin: from, count, .. } = self.tiling.source_at(trip);
            if forward {
                [own[0], slots, from[0], own[1]]
            } else {
                [from[0], count[0], own[0], from[1]]
            }
        });
        let origins =
            [2, 3].map(|index| Arc::from_iter(places.iter().map(|place| place[index] as i32)));
        let launched: Vec<usize> = match &places[..] {
            [] => Vec::new(),
            // A forward projection's bounds depend on which views are launched together.
            _ if forward && whole.subset.is_none() => {
                let firsts = BTreeSet::from_iter(places.iter().map(|place| place[0]));
                firsts.into_iter().flat_map(|first| first..first + slots).collect()
            }
            _ => (0..system.views.len()).collect(),
        };
        let sizes = [slots, rows, slices];
        let own = system.tiled(sizes, &launched, origins.each_ref().map(|origins| &origins[..]));

        let (terms, views) = (
            self.fetch_terms(whole, slots, &places),
            self.tile(Layout::row_major([1, slots, VIEW])),
        );
        self.push(
            Section::Part,
            Action::Launch(moves::tile_views(system, sizes, origins, terms, views)),
        );
        let subset = (whole.subset.is_some() || !forward).then(|| {
            let empty = places.iter().map(|place| (slots - place[1]) as i32);
            self.filled_slots(terms, slots, empty.collect())
        });
        let projection =
            Projection { direction: *direction, system: Shared(Arc::new(own)), subsets: None };
        let shape = whole.workspace.and_then(|own| projection.workspace(self.arrays.shape(own)[0]));
        let workspace = shape.map(|shape| self.tile(Layout::row_major(shape)));
        Project { projection, origin: whole.origin, source, views, subset, ahead: None, workspace }
    }

    /// Fetches from the table that has a plane for each subset and a row for each slot.
    fn fetch_terms(&mut self, whole: &Project, slots: usize, places: &[[usize; 4]]) -> Value {
        let Projection { system, subsets, .. } = &whole.projection;
        let planes = subsets.as_ref().map_or(1, |subsets| subsets.count());
        let (shape, key) =
            ([planes, whole.projection.range()[0], TERMS], (system.clone(), subsets.clone()));
        if !self.arrays.terms.contains_key(&key) {
            let view = |(trip, slot)| {
                subsets.as_ref().map_or(Some(slot), |subsets| subsets.view(trip, slot))
            };
            let numbers =
                moves::terms(system, ndarray::indices((planes, shape[1])).into_iter().map(view));
            let table = self.arrays.constant(shape, Shared(numbers));
            self.arrays.terms.insert(key.clone(), table);
        }
        let region = |place: &[usize; 4]| TileRegion {
            origin: [0, place[0]],
            skip: [0; 2],
            count: [1, place[1]],
        };
        // A sketch has no places, and is built too often to list thousands of subsets.
        let selection =
            whole.subset.as_ref().filter(|_| !places.is_empty()).map(|subset| Selection {
                subsets: Shared(Arc::new(Subsets::new(planes, 1, SubsetOrder::Sequential))),
                depth: subset.depth,
            });
        let (table, tile) = (
            Whole::Array(self.arrays.terms[&key]),
            self.tile(Layout::row_major([1, slots, TERMS])),
        );
        let transfer = Transfer::new(
            table,
            tile,
            Layout::row_major(shape),
            places.iter().map(region).collect(),
        );
        self.push(
            Section::Part,
            Action::Fetch(Transfer { selection, is_constant: true, ..transfer }),
        );
        tile
    }

    /// A lone subset of the slots that have a view. Each tile has so many `empty` ones at its end.
    fn filled_slots(&mut self, terms: Value, slots: usize, empty: Arc<[i32]>) -> Subset {
        let table = self.tile(Layout::row_major([1, slots, 1]));
        let exprs = vec![
            moves::term(terms, TERMS - 1),
            Expr::Coordinate(1, Site::new()),
            Expr::Constant(-1.0),
            Expr::Map(Arithmetic::Choose, vec![0, 1, 2]),
        ];
        let mut kernel = moves::of_geometry(table, [slots, 1], exprs);
        mask(&mut kernel, 0, 1, empty, -1.0);
        self.push(Section::Part, Action::Launch(kernel));
        let subsets = Shared(Arc::new(Subsets::new(slots, slots, SubsetOrder::Sequential)));
        Subset { subsets, table, depth: 0 }
    }

    fn add_up(&mut self, term: Expr, project: &Project, layout: Layout) -> Value {
        let sums = self.tile(layout);
        let kernel = |exprs: Vec<Expr>, core| {
            let output = Output::new(sums, exprs.len() - 1, Stored::Accumulated);
            Action::Launch(Kernel::new(layout.shape, exprs, core, vec![output]))
        };
        let mut exprs = vec![term];
        if self.has_parts() {
            self.push(Section::Before, kernel(vec![Expr::Constant(0.0)], Core::Map));
            exprs.extend([Expr::Load(sums, Site::new()), Expr::Map(Arithmetic::Add, vec![1, 0])]);
        }
        self.push(Section::Part, kernel(exprs, Core::Project(project.clone())));
        sums
    }
}
