//! Loops over tiles, and the copies that feed them.
//!
//! A nest of such loops works through whole arrays that lie anywhere: on any device, in host
//! memory, in a file. Its steps fetch a part of each operand into a small buffer, run kernels on
//! those, and store the results. All of a step's tiles have one shape. So a last tile that would be
//! short is moved back over its neighbour, and stores only the part that is new.
//!
//! There is a barrier for all devices and streams before and after a nest, but none between its
//! trips. Within it, a wait is for the other step's latest run. If that step comes later in the
//! body, its latest run was in the trip before.

use std::ops::Range;
use std::sync::Arc;

use super::{Layout, Plan, Space, Step};
use crate::data::{Element, Region, Shape};
use crate::geometry::Subsets;
use crate::graph::{Loop, Shared, Statement, Value};

/// A number for each `Level`.
pub(crate) type Trip = [usize; 3];

/// A copy between a row-major tile and part of a whole array. Rows are never cut. An array that
/// fits its device is one tile.
#[derive(Clone, Debug)]
pub(crate) struct Transfer {
    pub tile: Value,
    pub whole: Whole,
    /// The whole array's.
    pub shape: Shape,
    /// In a shard the whole is a part of the caller's array, which starts at this plane and row.
    pub corner: [usize; 2],
    pub element: Element,
    /// With one, a window's planes count the slots of the current subset.
    pub selection: Option<Selection>,
    /// For a store with a selection: the array whose other planes the whole one keeps.
    pub keeps: Option<Value>,
    /// Whether the whole array is one of the plan's own tables.
    pub is_constant: bool,
    /// Whether the tile keeps rows from one trip to the next. Row `r` then lies at `r` modulo the
    /// tile's rows, and a trip fetches only those that are new.
    pub is_ring: bool,
    /// One for each tile.
    pub regions: Arc<[TileRegion]>,
}

#[derive(Clone, Debug)]
pub(crate) enum Whole {
    Array(Value),
    Input(String),
    /// Constants that the plan holds, and what they are.
    Table(&'static str, Shared<[f32]>),
    Output(String),
}

impl Whole {
    pub fn name(&self) -> &str {
        match self {
            Whole::Array(_) => "tile",
            Whole::Input(name) | Whole::Output(name) => name,
            Whole::Table(name, _) => name,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Selection {
    pub subsets: Shared<Subsets>,
    /// That of their loop.
    pub depth: usize,
}

/// In planes and rows: where a tile lies in the whole, and the part of it that is copied. Planes
/// beyond the last are the first ones again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TileRegion {
    pub origin: [usize; 2],
    pub skip: [usize; 2],
    pub count: [usize; 2],
}

/// A part of a transfer that is in one place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    /// Its first plane and row in the tile.
    pub within: [usize; 2],
    /// Counted from the start of its chunk, if it has one.
    pub region: Region,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// By its number in the array's buffer.
    Chunk(usize),
    /// An input, a table or an output.
    Bound,
    /// An empty slot, which reads as zeros and is not stored.
    Nowhere,
}

impl Transfer {
    /// The layout is the whole array's.
    pub fn new(whole: Whole, tile: Value, layout: Layout, regions: Arc<[TileRegion]>) -> Self {
        let (Layout { shape, element, .. }, is_constant) =
            (layout, matches!(whole, Whole::Table(..)));
        Self {
            tile,
            whole,
            shape,
            corner: [0; 2],
            element,
            selection: None,
            keeps: None,
            is_constant,
            is_ring: false,
            regions,
        }
    }

    /// A copy of everything, to or from a tile with this layout.
    pub fn all(whole: Whole, tile: Value, layout @ Layout { shape, .. }: Layout) -> Self {
        let region = TileRegion { origin: [0; 2], skip: [0; 2], count: [shape[0], shape[1]] };
        Self::new(whole, tile, layout, [region].into())
    }

    /// Whether it copies all of an input, a table or an output at once.
    pub fn is_all(&self) -> bool {
        self.array().is_none() && matches!(*self.regions, [only] if only.count == self.shape[..2])
    }

    pub fn array(&self) -> Option<Value> {
        if let Whole::Array(value) = self.whole { Some(value) } else { None }
    }

    /// Where a region of an input or an output lies in the caller's array.
    pub fn located(&self, mut region: Region) -> Region {
        (0..2).for_each(|axis| region.origin[axis] += self.corner[axis]);
        region
    }

    /// The planes that its regions count.
    pub fn planes(&self) -> usize {
        self.selection.as_ref().map_or(self.shape[0], |selection| selection.subsets.slots())
    }

    pub fn row_bytes(&self) -> u64 {
        (self.shape[2] * self.element.bytes()) as u64
    }

    pub fn plane_bytes(&self) -> u64 {
        self.shape[1] as u64 * self.row_bytes()
    }

    /// The bytes of the whole array, or of a chunk, that come before a region of it.
    pub fn offset_of(&self, region: Region) -> u64 {
        region.origin[0] as u64 * self.plane_bytes() + region.origin[1] as u64 * self.row_bytes()
    }

    /// What it copies for one tile, when the selection's loop is on `trip`.
    pub fn pieces(&self, plan: &Plan, tile: usize, trip: usize) -> Vec<Piece> {
        let TileRegion { origin, skip, count } = self.regions[tile];
        let per_chunk = self
            .array()
            .map(|value| (plan.buffer(value).chunks[0].bytes / self.plane_bytes()) as usize);
        let (mut pieces, mut within, end) =
            (Vec::new(), skip[0], skip[0] + count[0] * count[1].min(1));
        while within < end {
            let index = origin[0] + within;
            let (plane, run) = match &self.selection {
                Some(Selection { subsets, .. }) => {
                    let slot = index % subsets.slots();
                    let run = if subsets.stride() == 1 { subsets.slots() - slot } else { 1 };
                    (subsets.view(trip, slot), run.min(end - within))
                }
                None => (
                    Some(index % self.shape[0]),
                    (end - within).min(self.shape[0] - index % self.shape[0]),
                ),
            };
            let (place, plane, run) = match (plane, per_chunk) {
                (None, _) => (Place::Nowhere, 0, run),
                (Some(plane), None) => (Place::Bound, plane, run),
                (Some(plane), Some(each)) => {
                    (Place::Chunk(plane / each), plane % each, run.min(each - plane % each))
                }
            };
            for (row, rows) in self.rows(plan, tile) {
                let region = Region::new([plane, rows.start, 0], [run, rows.len(), self.shape[2]]);
                pieces.push(Piece { within: [within, row], region, place });
            }
            within += run;
        }
        pieces
    }

    /// The offset at which a device has all of one tile already, as the tile would hold it.
    pub fn in_place(&self, plan: &Plan, device: usize, tile: usize) -> Option<u64> {
        /// That of the widest load.
        const ALIGNED: u64 = 16;
        let ([planes, rows, _], chunks) =
            (plan.layout(self.tile).shape, &plan.buffer(self.array()?).chunks);
        let is_whole = self.regions[tile].count == [planes, rows] && !self.is_ring;
        if !is_whole || self.selection.is_some() || planes > 1 && rows < self.shape[1] {
            return None;
        }
        let start = |piece: &Piece| {
            let Place::Chunk(number) = piece.place else { return None };
            let at = Some(chunks[number].at).filter(|at| at.space == Space::Device(device))?;
            (at.offset + self.offset_of(piece.region))
                .checked_sub(piece.within[0] as u64 * self.plane_bytes())
        };
        let pieces = self.pieces(plan, tile, 0);
        let first = start(&pieces[0]).filter(|first| first % ALIGNED == 0)?;
        pieces.iter().all(|piece| start(piece) == Some(first)).then_some(first)
    }

    /// The runs of rows that it copies for one tile, each with its first row in the tile.
    fn rows(&self, plan: &Plan, tile: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let TileRegion { origin: [_, origin], skip: [_, skip], count: [_, count] } =
            self.regions[tile];
        let (first, length) = (origin + skip, plan.layout(self.tile).shape[1]);
        let row = if self.is_ring { first % length } else { skip };
        let turn = first + count.min(length - row);
        [(row, first..turn), (0, turn..first + count)]
            .into_iter()
            .filter(|(_, rows)| !rows.is_empty())
    }
}

/// Each run of a nest's steps and of its other loops in order, with its tile's number.
pub(crate) fn unroll(nest: &Loop<Step>) -> Vec<(&Statement<Step>, usize)> {
    fn visit<'a>(
        inner: &'a Loop<Step>,
        mut trip: Trip,
        runs: &mut Vec<(&'a Statement<Step>, usize)>,
    ) {
        for index in 0..inner.trips {
            trip[inner.tiles.expect("it is over tiles").index()] = index;
            for statement in &inner.body {
                match statement {
                    Statement::Loop(deeper) if deeper.tiles.is_some() => visit(deeper, trip, runs),
                    Statement::Loop(_) => runs.push((statement, index)),
                    // A device with fewer tiles than another skips the last trips.
                    Statement::Step(Step { tiles, .. })
                        if (0..3).all(|level| trip[level] < tiles[level]) =>
                    {
                        runs.push((statement, (trip[0] * tiles[1] + trip[1]) * tiles[2] + trip[2]))
                    }
                    Statement::Step(_) => {}
                }
            }
        }
    }
    let mut runs = Vec::new();
    visit(nest, [0; 3], &mut runs);
    runs
}
