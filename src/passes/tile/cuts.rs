//! How one device's share of a group is cut into tiles.

use std::ops::Range;
use std::rc::Rc;

use crate::graph::Level;
use crate::plan::{Trip, Window};

/// Tiles along one axis, all of one length.
#[derive(Clone)]
pub(super) struct Cut {
    span: Range<usize>,
    /// How much of the span a tile owns.
    size: usize,
    halo: usize,
    /// Where tiles must end.
    limit: usize,
}

impl Cut {
    pub fn new(span: Range<usize>, size: usize) -> Self {
        Self { limit: span.end, span, size, halo: 0 }
    }

    pub fn with_halo(self, halo: usize, extent: usize) -> Self {
        if halo == 0 { self } else { Self { halo, limit: extent, ..self } }
    }

    pub fn count(&self) -> usize {
        self.span.len().div_ceil(self.size)
    }

    pub fn length(&self) -> usize {
        (self.size + 2 * self.halo).min(self.limit)
    }

    pub fn own(&self, index: usize) -> Range<usize> {
        let start = self.span.start + index * self.size;
        start..self.span.end.min(start + self.size)
    }

    pub fn tile(&self, index: usize) -> Range<usize> {
        let origin =
            self.own(index).start.saturating_sub(self.halo).min(self.limit - self.length());
        origin..origin + self.length()
    }

    /// The elements at a tile's start that are not its own.
    pub fn skip(&self, index: usize) -> usize {
        self.own(index).start - self.tile(index).start
    }
}

#[derive(Clone)]
pub(super) struct Tiling {
    /// Of the result's planes and rows.
    pub cuts: [Cut; 2],
    pub source: Option<Source>,
}

/// A projector's source, in parts that follow one another along its planes.
#[derive(Clone)]
pub(super) struct Source {
    /// Whether one part serves all the blocks of a band.
    pub stays: bool,
    /// The planes that each such band, or else each tile, needs.
    pub spans: Rc<[Range<usize>]>,
    /// The whole source's planes, and a part's planes and rows.
    pub planes: usize,
    pub size: [usize; 2],
    pub parts: usize,
    /// The first row of each span's parts, if they do not have all.
    pub rows: Vec<usize>,
}

impl Source {
    pub fn new(stays: bool, spans: Rc<[Range<usize>]>, planes: usize, size: [usize; 2]) -> Self {
        let parts = longest(&spans).div_ceil(size[0]);
        Self { stays, spans, planes, size, parts, rows: Vec::new() }
    }

    /// A part's first plane, and how many from there on belong to earlier parts.
    pub fn part(&self, span: usize, part: usize) -> (usize, usize) {
        let start = self.spans[span].start + part * self.size[0];
        let origin = start.min(self.planes - self.size[0]);
        (origin, (start - origin).min(self.size[0]))
    }
}

pub(super) fn longest(spans: &[Range<usize>]) -> usize {
    spans.iter().map(Range::len).fold(1, usize::max)
}

/// The least range around some others.
pub(super) fn hull<'a>(ranges: impl IntoIterator<Item = &'a Range<usize>>) -> Range<usize> {
    let ranges = ranges.into_iter().filter(|range| !range.is_empty()).cloned();
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

/// The index along the planes or the rows of the tile on a trip.
pub(super) fn along(axis: usize, trip: Trip) -> usize {
    trip[1 - axis]
}

impl Tiling {
    /// The tiles of a step in the loop at `level`.
    pub fn counts(&self, level: Level) -> Trip {
        let all = [
            self.cuts[1].count(),
            self.cuts[0].count(),
            self.source.as_ref().map_or(1, |source| source.parts),
        ];
        [0, 1, 2].map(|own| if own <= level as usize { all[own] } else { 1 })
    }

    /// Those of the result.
    pub fn count(&self) -> usize {
        self.cuts[0].count() * self.cuts[1].count()
    }

    /// The part of an array that a trip's tile owns. An axis of one element is not cut.
    pub fn own(&self, shape: [usize; 3], trip: Trip) -> Window {
        let [planes, rows] = [0, 1].map(|axis| {
            let (cut, index) = (&self.cuts[axis], along(axis, trip));
            if shape[axis] == 1 {
                [0, 0, 1]
            } else {
                [cut.tile(index).start, cut.skip(index), cut.own(index).len()]
            }
        });
        Window {
            origin: [planes[0], rows[0]],
            skip: [planes[1], rows[1]],
            count: [planes[2], rows[2]],
        }
    }

    /// A tile of an array that has the domain's planes and rows, or only one of either.
    pub fn shape(&self, mut shape: [usize; 3]) -> [usize; 3] {
        (0..2).for_each(|axis| shape[axis] = shape[axis].min(self.cuts[axis].length()));
        shape
    }

    /// The source's first plane and row on a trip, and its planes that earlier parts have had.
    pub fn source_at(&self, trip: Trip) -> ([usize; 2], usize) {
        let source = self.source.as_ref().expect("a projector's tiling");
        let span = if source.stays { trip[0] } else { trip[0] * self.cuts[0].count() + trip[1] };
        let (plane, skip) = source.part(span, trip[2]);
        ([plane, *source.rows.get(span * source.parts + trip[2]).unwrap_or(&0)], skip)
    }
}
