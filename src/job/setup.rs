//! From the options to the rays that are reconstructed, and the voxels that they are for.

use std::ops::Range;

use crate::algorithms::Made;
use crate::io::ScanFile;
use crate::{Beam, Error, Graph, Grid, Result, Scan, Tensor};
use serde_json::{Value, json};

use super::cleaning::Cleaning;
use super::crop::Crop;
use super::inputs::Inputs;
use super::{Context, center, doubts, volume};
use crate::settings::values::Span;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pixels {
    Read,
    /// The images may be absent.
    Unread,
}

pub(super) struct Setup {
    /// With the overrides.
    pub file: ScanFile,
    /// What is read of it.
    pub crop: Crop,
    pub cleaning: Cleaning,
    /// Those of the crop's binned rows that are kept after cleaning, and their geometry.
    rows: Range<usize>,
    pub scan: Scan,
    pub grid: Grid,
}

/// A scan's clean projections.
pub(super) struct Rays<'g> {
    pub line_integrals: Tensor<'g>,
    /// The inverse of their variance, up to a factor.
    pub weights: Tensor<'g>,
    /// What is to be told about them.
    pub made: Vec<Made<'g>>,
}

impl Setup {
    pub fn new(file: ScanFile, context: &Context<'_>, pixels: Pixels) -> Result<Self> {
        let given = &context.recipe.given;
        if pixels == Pixels::Read {
            file.projections()?;
        }
        let crop = Crop::new(given, file.scan().shape());
        crop.scan(file.scan()).map_err(Error::blame_options)?;
        let cleaning = Cleaning::new(given, &file)?;
        let file = center::calibrated(file, &crop, context, pixels)?;
        let scan = crop.scan(file.scan())?;
        Ok(Self {
            grid: volume::grid(&file, &scan, given)?,
            rows: 0..scan.shape()[1],
            file,
            crop,
            cleaning,
            scan,
        })
    }

    /// Keeps only the rows that see some slices, and returns those.
    pub fn look_at(&mut self, slices: Span) -> Result<Range<usize>> {
        self.look_around(slices, 0)
    }

    /// The same with so many more rows on either side.
    pub fn look_around(&mut self, slices: Span, margin: usize) -> Result<Range<usize>> {
        let ([views, count, columns], slices) =
            (self.scan.shape(), Span::within(Some(slices), self.grid.shape()[0]));
        let widened =
            |rows: &Range<usize>, by| rows.start.saturating_sub(by)..count.min(rows.end + by);
        let mut rows = self.scan.rows_seeing(&self.grid, slices.clone())?;
        if rows.is_empty() {
            return Err(Error::Invalid("no detector row sees these slices; choose others".into()));
        } else if rows.len() == 1
            && (self.scan.beam() == Beam::Cone
                || self.scan.slices_seen(&self.grid, rows.clone())? != slices)
        {
            // One row with one slice would be taken for a 2D problem.
            rows = widened(&rows, 1);
        }
        let rows = widened(&rows, margin);
        let read = widened(&rows, self.cleaning.reach(&self.scan)?);
        self.scan = self.scan.cropped(0..views, rows.clone(), 0..columns)?;
        (self.rows, self.crop) =
            (rows.start - read.start..rows.end - read.start, self.crop.narrowed(read));
        Ok(slices)
    }

    pub fn rays<'g>(&self, g: &'g Graph, inputs: &mut Inputs) -> Result<Rays<'g>> {
        let raw = inputs.raw(g, &self.file, &self.crop)?;
        let ((rays, corrected), scan) = (raw.line_integrals(1)?, self.crop.scan(self.file.scan())?);
        let mut made = doubts::about(&raw, &self.cleaning, self.file.states_line_integrals())
            .map_err(Error::blame_options)?;
        let rays =
            self.cleaning.apply(&scan, rays, corrected, &mut made).map_err(Error::blame_options)?;
        let line_integrals = self.kept(rays);
        // Without counts, the transmission stands for them.
        let weights =
            corrected.map_or((-line_integrals).exp(), |corrected| self.kept(corrected.weights));
        Ok(Rays { line_integrals, weights, made })
    }

    /// Of something for each of the crop's binned pixels, the part that is the scan's.
    pub fn kept<'g>(&self, images: Tensor<'g>) -> Tensor<'g> {
        images.crop(1, self.rows.clone())
    }

    pub fn describe(&self) -> Value {
        let Crop { views, every, rows, columns, bin } = &self.crop;
        let [views, rows, columns] = [views, rows, columns].map(|range| [range.start, range.end]);
        json!({"views": views, "every": every, "rows": rows, "columns": columns, "bin": bin, "cleaning": self.cleaning})
    }
}
