//! A projector over one tile: the usual kernel, on a small system whose views change with the tile.
//!
//! Its sums get a buffer of their own, which each part of the source adds to. The epilogue follows
//! as a kernel of its own. So the projector touches nothing that a copy is waiting for.

use std::sync::Arc;

use super::nest::{Builder, Section, mask};
use crate::geometry::{LoweredView, Placement, SubsetOrder, Subsets};
use crate::graph::{Arithmetic, Direction, Level, Projection, Shared, Value};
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
            order: whole.projection.direction.orders()[1],
            ..Layout::row_major(self.tiling.shape(kernel.domain))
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
        let fetched = self.tile(Layout::row_major(part));
        let (array, layout) = (Whole::Array(whole.source), Layout::row_major(shape));
        let transfer = Transfer::new(array, fetched, layout, regions.clone());
        self.push(section, Action::Fetch(transfer));

        let ordered = self.tile(Layout { order: direction.orders()[0], ..Layout::row_major(part) });
        let mut copy = Kernel::copy(fetched, ordered, part, Stored::Reordered);
        // Masks the cells that were not fetched. The projector may still read them, with a weight
        // of zero or on behalf of another part.
        let axis = usize::from(direction != Direction::Forward);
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

    /// Fetches the tile's views, and which of them count.
    fn system(&mut self, whole: &Project, source: Value, result: Layout) -> Project {
        let (direction, part) = (whole.projection.direction, self.arrays.shape(source));
        let forward = direction == Direction::Forward;
        let ([slots, rows, _], [slices, ..]) =
            if forward { (result.shape, part) } else { (part, result.shape) };
        let subsets = whole.subset.as_ref().map(|subset| &subset.subsets);

        let (mut placements, mut table) = (Vec::<Placement>::new(), Vec::new());
        for subset in 0..subsets.map_or(1, |subsets| subsets.count()) {
            for trip in self.trips(Section::Part) {
                let own = self.tiling.own(self.group.members[0].kernel().domain, trip).origin;
                let TileRegion { origin: from, count, .. } = self.tiling.source_at(trip);
                let ([first, row], slice, filled) =
                    if forward { (own, from[0], slots) } else { (from, own[0], count[0]) };
                for slot in 0..slots {
                    let view = subsets
                        .map_or(Some(first + slot), |subsets| subsets.view(subset, first + slot))
                        .filter(|_| slot < filled);
                    table.push(if view.is_some() { slot as f32 } else { -1.0 });
                    placements.push(Placement { view: view.unwrap_or(0), slice, row });
                }
            }
        }
        let system = whole.projection.system.tiled([slots, rows, slices], placements);
        let views = self.table(
            whole,
            size_of::<LoweredView>() / 4 * slots,
            bytemuck::cast_slice(&system.views),
        );
        let subset = (subsets.is_some() || !forward).then(|| Subset {
            subsets: Shared(Arc::new(Subsets::new(slots, slots, SubsetOrder::Sequential))),
            table: self.table(whole, slots, &table),
            depth: 0,
        });
        Project {
            projection: Projection { direction, system: Shared(Arc::new(system)), subsets: None },
            source,
            views,
            subset,
        }
    }

    /// Fetches from numbers that have a plane for each subset and a row of `length` for each tile.
    fn table(&mut self, whole: &Project, length: usize, numbers: &[f32]) -> Value {
        let counts = self.tiling.counts(Level::Parts);
        let planes = whole.subset.as_ref().map_or(1, |subset| subset.subsets.count());
        let shape = [planes, counts.iter().product(), length];
        let table = self.tile(Layout::row_major(shape));
        self.arrays.constants.insert(table, Shared(numbers.into()));
        let selection = whole.subset.as_ref().map(|subset| Selection {
            subsets: Shared(Arc::new(Subsets::new(planes, 1, SubsetOrder::Sequential))),
            depth: subset.depth,
        });
        let row =
            |[band, block, part]: [usize; 3]| [0, (band * counts[1] + block) * counts[2] + part];
        let transfer = Transfer {
            selection,
            ..self.transfer(
                Section::Part,
                Whole::Array(table),
                Layout::row_major(shape),
                [1, 1, length],
                row,
            )
        };
        let tile = transfer.tile;
        self.push(Section::Part, Action::Fetch(transfer));
        tile
    }

    fn add_up(&mut self, term: Expr, project: &Project, layout: Layout) -> Value {
        let sums = self.tile(layout);
        let kernel = |exprs: Vec<Expr>, core| {
            let output = Output {
                value: sums,
                expr: exprs.len() - 1,
                reduction: None,
                stored: Stored::Accumulated,
            };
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
