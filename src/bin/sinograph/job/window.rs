//! The part of a scan that is used. Crops are made as the files are read, and bins in the graph.

use std::ops::Range;

use clap::Args;
use sinograph::io::Images;
use sinograph::{Result, Scan, Shape, Source};

use crate::values::{self, Span};

#[derive(Args)]
#[command(next_help_heading = "Part of the scan")]
pub struct WindowOptions {
    /// Use only these views, from 0 and without B
    #[arg(long, value_name = "A:B", value_parser = values::span)]
    views: Option<Span>,
    /// Use only every N-th of them
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    every: u32,
    /// Use only these detector rows
    #[arg(long, value_name = "A:B", value_parser = values::span)]
    rows: Option<Span>,
    /// Use only these detector columns
    #[arg(long, value_name = "A:B", value_parser = values::span)]
    columns: Option<Span>,
    /// Average blocks of pixels: N x N, or ROWS,COLUMNS
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::block)]
    bin: [usize; 2],
}

impl WindowOptions {
    pub fn window(&self, [views, rows, columns]: Shape) -> Window {
        Window {
            views: Span::within(self.views, views),
            every: self.every as usize,
            rows: Span::within(self.rows, rows),
            columns: Span::within(self.columns, columns),
            bin: self.bin,
        }
    }
}

#[derive(Clone)]
pub struct Window {
    pub views: Range<usize>,
    pub every: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub bin: [usize; 2],
}

impl Window {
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
