//! Writes the steps that one device runs for each tile of a group.

use std::collections::HashMap;
use std::sync::Arc;

use super::Arrays;
use super::cuts::{Cut, Tiling, along};
use super::group::Group;
use super::operands::Operand;
use crate::data::Shape;
use crate::graph::{Block, Cuts, Level, Loop, Statement, Value};
use crate::passes::backend::{Lowered, lower};
use crate::passes::draft::reduction;
use crate::passes::moves::{mask, number};
use crate::plan::{
    Action, Call, Core, Expr, Kernel, Layout, Output, Selection, Site, Step, Subset, TileRegion,
    Transfer, Trip, Whole,
};

/// Where a step stands among the loops: `Band { Before, { Part }, After }`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Section {
    Band,
    Before,
    Part,
    After,
}

impl Section {
    fn level(self) -> Level {
        match self {
            Section::Band => Level::Bands,
            Section::Before | Section::After => Level::Blocks,
            Section::Part => Level::Parts,
        }
    }
}

pub(super) struct Nest {
    /// In order.
    pub steps: Vec<(Section, Step)>,
    /// The same in their loops, with their memory.
    pub lowered: Lowered,
}

/// Arrays that hold each tile's part of a total, and the first plane in them that is this device's.
#[derive(Default)]
pub(super) struct Partials {
    pub arrays: HashMap<Value, Value>,
    pub first: usize,
}

pub(super) fn build(
    group: &Group,
    tiling: &Tiling,
    streams: usize,
    partials: &Partials,
    arrays: &mut Arrays,
) -> Lowered {
    Builder::new(group, tiling, streams, false, arrays).run(partials).0.lowered
}

/// Builds a nest with its shapes but without its numbers for each tile, lets the caller measure it,
/// and discards it.
pub(super) fn sketch<T>(
    group: &Group,
    tiling: &Tiling,
    overlaps: bool,
    arrays: &mut Arrays,
    look: impl FnOnce(&Nest, &Arrays) -> T,
) -> T {
    // Any number of streams but one takes the same memory.
    let (nest, values) = Builder::new(group, tiling, 1 + usize::from(overlaps), true, arrays)
        .run(&Partials::default());
    let seen = look(&nest, arrays);
    for value in values {
        arrays.layouts.remove(value);
        arrays.constants.remove(&value);
    }
    seen
}

/// An array for the tiles' parts of a total, and the group that combines them in one tile, in
/// order.
pub(super) fn combination(
    total: Output,
    tiles: usize,
    arrays: &mut Arrays,
) -> (Value, Group, Tiling) {
    let shape = arrays.shape(total.value);
    let domain = [tiles, 1, shape[2]];
    let partials = arrays.row_major(domain);
    let core = Core::Reduce { shape, parts: 1, partials: None };
    let kernel = Kernel::new(
        domain,
        vec![Expr::Load(partials, Site::new())],
        core,
        vec![Output { expr: 0, ..total }],
    );
    let group = Group {
        members: vec![Step::new(0, Action::Launch(kernel))],
        domain: [tiles, 1],
        cuts: Cuts::Planes,
    };
    (partials, group, Tiling { cuts: [Cut::new(0..tiles, tiles), Cut::new(0..1, 1)], source: None })
}

pub(super) struct Builder<'a> {
    pub group: &'a Group,
    pub tiling: &'a Tiling,
    pub arrays: &'a mut Arrays,
    /// With more than one, its copies run beside its kernels.
    pub streams: usize,
    is_sketch: bool,
    steps: Vec<(Section, Step)>,
    /// All that it has added to `arrays`.
    values: Vec<Value>,
    /// The tile of each value that the group has made.
    pub made: HashMap<Value, Value>,
    pub operands: Vec<Operand>,
}

impl<'a> Builder<'a> {
    fn new(
        group: &'a Group,
        tiling: &'a Tiling,
        streams: usize,
        is_sketch: bool,
        arrays: &'a mut Arrays,
    ) -> Self {
        let (steps, values, made, operands) = Default::default();
        let streams = if tiling.counts(Level::Parts) == [1; 3] { 1 } else { streams };
        Self { group, tiling, arrays, streams, is_sketch, steps, values, made, operands }
    }

    fn run(mut self, partials: &Partials) -> (Nest, Vec<Value>) {
        let projected = self.project();
        self.fetch_operands();
        for action in self.group.actions() {
            match action {
                Action::Launch(kernel @ Kernel { core: Core::Dense(dense), .. }) => {
                    self.dense(kernel, dense)
                }
                Action::Launch(kernel @ Kernel { core: Core::Assign { whole, subset }, .. }) => {
                    self.assign(kernel, *whole, subset)
                }
                Action::Launch(kernel) => self.kernel(kernel, projected, partials),
                &Action::Fetch(Transfer { ref whole, tile: to, .. }) => {
                    let (layout, tiling) = (self.arrays.layouts[to], self.tiling);
                    let origin = |trip| tiling.own(layout.shape, trip).origin;
                    let transfer = self.transfer(
                        Section::After,
                        whole.clone(),
                        layout,
                        tiling.shape(layout.shape),
                        origin,
                    );
                    self.made.insert(to, transfer.tile);
                    self.push(Section::After, Action::Fetch(transfer));
                }
                Action::Store(Transfer { whole, tile: from, .. }) => {
                    self.store(self.tile_of(*from), whole.clone(), *from);
                }
                Action::Exchange(_) => unreachable!("a message is in no group"),
            }
        }
        for value in self.group.actions().flat_map(Action::results) {
            // An assignment has stored its tile already.
            let Some(&tile) = self.made.get(&value) else { continue };
            let is_read_later =
                self.arrays.last_reads.get(&value).is_some_and(|&last| last > self.group.last());
            // Even one that nothing reads, since a sketch must take the memory that the nest will.
            let is_total = self.group.totals(self.arrays).any(|total| total.value == value);
            match partials.arrays.get(&value) {
                Some(&array) => self.store_partial(tile, array, partials.first),
                None if is_read_later || is_total => self.store(tile, Whole::Array(value), value),
                None => {}
            }
        }
        self.steps.sort_by_key(|&(section, _)| section);
        let lowered = lower(self.loops(), &self.arrays.layouts, self.arrays.in_place, self.streams);
        (Nest { steps: self.steps, lowered }, self.values)
    }

    fn loops(&self) -> Block<Action> {
        let [band, before, part, after] =
            [Section::Band, Section::Before, Section::Part, Section::After].map(|section| {
                let own = self.steps.iter().filter(move |(own, _)| *own == section);
                own.map(|(_, step)| Statement::Step(step.action.clone()))
            });
        let trips = self.tiling.counts(Level::Parts);
        let around = |level: Level, body| {
            Statement::Loop(Loop::over_tiles(level, trips[level.index()], body))
        };
        let parts = around(Level::Parts, part.collect());
        let blocks = around(Level::Blocks, before.chain([parts]).chain(after).collect());
        vec![around(Level::Bands, band.chain([blocks]).collect())]
    }

    pub fn push(&mut self, section: Section, action: Action) {
        self.steps.push((
            section,
            Step { tiles: self.tiling.counts(section.level()), ..Step::new(0, action) },
        ));
    }

    pub fn tile(&mut self, layout: Layout) -> Value {
        self.values.push(self.arrays.layouts.insert(layout));
        self.values[self.values.len() - 1]
    }

    /// The trips on which a section's steps run. A sketch has none.
    pub fn trips(&self, section: Section) -> impl Iterator<Item = Trip> + use<> {
        let counts = if self.is_sketch { [0; 3] } else { self.tiling.counts(section.level()) };
        ndarray::indices(counts).into_iter().map(Trip::from)
    }

    pub fn per_tile<T>(&self, section: Section, of: impl FnMut(Trip) -> T) -> Arc<[T]> {
        self.trips(section).map(of).collect()
    }

    /// A transfer that fills a new tile from the origin that each trip has.
    pub fn transfer(
        &mut self,
        section: Section,
        whole: Whole,
        layout: Layout,
        tile: Shape,
        origin: impl Fn(Trip) -> [usize; 2],
    ) -> Transfer {
        let regions = self.per_tile(section, |trip| TileRegion {
            origin: origin(trip),
            skip: [0; 2],
            count: [tile[0], tile[1]],
        });
        let is_constant =
            matches!(whole, Whole::Array(array) if self.arrays.constants.contains_key(&array));
        let tile = self.tile(Layout::row_major(tile).of(layout.element).holding(layout.origin));
        Transfer { is_constant, ..Transfer::new(whole, tile, layout, regions) }
    }

    /// Stores what each tile owns of an array like `of`.
    fn store(&mut self, tile: Value, whole: Whole, of: Value) {
        let layout = self.arrays.layouts[of];
        let regions = self.per_tile(Section::After, |trip| self.tiling.own(layout.shape, trip));
        self.push(Section::After, Action::Store(Transfer::new(whole, tile, layout, regions)));
    }

    /// An assignment needs no kernel: its operand's tile is stored in the subset's planes.
    fn assign(&mut self, kernel: &Kernel, old: Value, Subset { subsets, depth, .. }: &Subset) {
        let (part, new) = (kernel.loads().next().expect("it has one"), kernel.outputs[0].value);
        let regions = self.per_tile(Section::After, |trip| self.tiling.own(kernel.domain, trip));
        let store =
            Transfer::new(Whole::Array(new), self.tile_of(part), self.arrays.layouts[new], regions);
        let selection = Some(Selection { subsets: subsets.clone(), depth: *depth });
        self.push(Section::After, Action::Store(Transfer { selection, keeps: Some(old), ..store }));
    }

    fn store_partial(&mut self, tile: Value, array: Value, first: usize) {
        let mut planes = first..;
        let regions = self.per_tile(Section::After, |_| TileRegion {
            origin: [planes.next().expect("endless"), 0],
            skip: [0; 2],
            count: [1; 2],
        });
        let store = Transfer::new(Whole::Array(array), tile, self.arrays.layouts[array], regions);
        self.push(Section::After, Action::Store(store));
    }

    /// A member over one tile. A projector leaves only its epilogue, which reads these sums.
    fn kernel(
        &mut self,
        whole: &Kernel,
        [projected, coverage]: [Option<Value>; 2],
        partials: &Partials,
    ) {
        let domain = self.tiling.shape(whole.domain);
        let mut kernel = Kernel::new(domain, Vec::new(), Core::Map, whole.outputs.clone());
        for expr in &whole.exprs {
            let expr = match (expr, projected, coverage) {
                (Expr::Projected, Some(sums), _) | (Expr::Coverage, _, Some(sums)) => {
                    Expr::Load(sums, Site::new())
                }
                _ => self.on_tile(expr, &mut kernel.moves),
            };
            kernel.exprs.push(expr);
        }
        kernel.core = match &whole.core {
            Core::Map | Core::Project(_) => Core::Map,
            &Core::Reduce { shape, .. } => {
                (0..2)
                    .filter(|&axis| shape[axis] == 1)
                    .for_each(|axis| self.count_own_terms(&mut kernel, axis));
                let core = reduction(
                    domain,
                    self.tiling.shape(shape),
                    whole.split_outputs().0.len(),
                    &mut self.arrays.layouts,
                );
                if let Core::Reduce { partials, .. } = core {
                    self.values.extend(partials);
                }
                core
            }
            Core::Primitive(call) => Core::Primitive(Call {
                primitive: call.primitive.clone(),
                operands: self.fetch_core_operands(whole),
                table: call.table.map(|table| self.tile_of(table)),
            }),
            Core::Dense(_) | Core::Assign { .. } => unreachable!("these have methods of their own"),
        };
        for output in &mut kernel.outputs {
            let Layout { shape, origin, .. } = self.arrays.layouts[output.value];
            let tile = self.tile(Layout::row_major(self.tiling.shape(shape)).holding(origin));
            // A part of a total is not the state. The step that adds the parts up checks that.
            output.check.take_if(|_| partials.arrays.contains_key(&output.value));
            if let Some(check) = &mut output.check {
                for axis in (0..2).filter(|&axis| shape[axis] > 1) {
                    check.skips[axis] =
                        self.skips(axis).map(|skips| number(&mut kernel.moves, skips));
                }
            }
            self.made.insert(std::mem::replace(&mut output.value, tile), tile);
        }
        self.push(Section::After, Action::Launch(kernel));
    }

    /// A last tile is moved back to keep its length. If it is, these moves take the part that it
    /// shares with its neighbour below zero.
    fn skips(&self, axis: usize) -> Option<Arc<[i32]>> {
        let cut = &self.tiling.cuts[axis];
        let back = |trip| -(cut.skip(along(axis, trip)) as i32);
        (cut.skip(cut.count() - 1) > 0).then(|| self.per_tile(Section::After, back))
    }

    /// Keeps that part out of the totals.
    fn count_own_terms(&self, kernel: &mut Kernel, axis: usize) {
        if let Some(skips) = self.skips(axis) {
            for index in 0..kernel.split_outputs().0.len() {
                let nothing = kernel.outputs[index].reduction.expect("a total").identity() as f32;
                mask(kernel, index, axis, skips.clone(), nothing);
            }
        }
    }
}
