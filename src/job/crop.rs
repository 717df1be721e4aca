//! The part of a scan that is used. Crops are made as the files are read, and bins in the graph.

use std::ops::Range;

use crate::io::Images;
use crate::settings::values::{self, Span};
use crate::settings::{Declared, Given, Setting, declare};
use crate::{Result, Scan, Shape, Source};

const VIEWS: Setting<Span> =
    Setting::new("views", "A:B", "Use only these views, from 0 and without B", values::span)
        .separator(':');
const EVERY: Setting<usize> =
    Setting::new("every", "N", "Use only every N-th of them", values::count).default("1");
const ROWS: Setting<Span> =
    Setting::new("rows", "A:B", "Use only these detector rows", values::span).separator(':');
const COLUMNS: Setting<Span> =
    Setting::new("columns", "A:B", "Use only these detector columns", values::span).separator(':');
const BIN: Setting<[usize; 2]> =
    Setting::new("bin", "N", "Average blocks of pixels: N x N, or ROWS,COLUMNS", values::block)
        .default("1");

pub(super) fn options() -> Vec<Declared> {
    declare![VIEWS, EVERY, ROWS, COLUMNS, BIN]
}

#[derive(Clone)]
pub(super) struct Crop {
    pub views: Range<usize>,
    pub every: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub bin: [usize; 2],
}

impl Crop {
    /// What the options keep of a scan of this shape.
    pub fn new(given: &Given, [views, rows, columns]: Shape) -> Self {
        Self {
            views: Span::within(given.optional(&VIEWS), views),
            every: given.get(&EVERY),
            rows: Span::within(given.optional(&ROWS), rows),
            columns: Span::within(given.optional(&COLUMNS), columns),
            bin: given.get(&BIN),
        }
    }

    /// Its geometry, binned.
    pub fn scan(&self, whole: &Scan) -> Result<Scan> {
        whole
            .cropped(
                self.views.clone().step_by(self.every),
                self.rows.clone(),
                self.columns.clone(),
            )?
            .binned(self.bin)
    }

    /// Its part of an image for each view, not yet binned.
    pub fn projections(&self, whole: &Images) -> Result<Images> {
        whole.cropped(
            self.views.clone().step_by(self.every),
            self.rows.clone(),
            self.columns.clone(),
        )
    }

    /// Its part of images that hold for all views.
    pub fn frames(&self, whole: &Images) -> Result<Images> {
        whole.cropped(0..whole.shape()[0], self.rows.clone(), self.columns.clone())
    }

    pub fn shape(&self) -> Shape {
        [self.views.len().div_ceil(self.every), self.rows.len(), self.columns.len()]
    }

    /// With only some of its binned rows.
    pub fn narrowed(&self, rows: Range<usize>) -> Self {
        let [start, end] = [rows.start, rows.end].map(|row| self.rows.start + row * self.bin[0]);
        Self { rows: start..end, ..self.clone() }
    }
}
