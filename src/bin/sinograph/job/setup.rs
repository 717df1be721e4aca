//! From the options to the rays that are reconstructed, and the voxels that they are for.

use std::ops::Range;

use clap::Args;
use serde_json::{Value, json};
use sinograph::algorithms::Corrected;
use sinograph::io::ScanFile;
use sinograph::{Beam, Graph, Grid, Result, Scan, Tensor};

use super::center;
use super::cleaning::Cleaning;
use super::inputs::Inputs;
use super::scan::{InputOptions, ScanOptions};
use super::window::{Window, WindowOptions};
use crate::console::{Failure, Outcome, note, warn};
use crate::values::{Center, Span};

#[derive(Args)]
pub struct SetupOptions {
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    scan: ScanOptions,
    #[command(flatten)]
    window: WindowOptions,
    #[command(flatten)]
    cleaning: Cleaning,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pixels {
    Read,
    /// The images may be absent.
    Unread,
}

pub struct Setup {
    /// With the overrides.
    pub file: ScanFile,
    /// What is read of it.
    pub window: Window,
    pub cleaning: Cleaning,
    /// Those of the window's binned rows that are kept after cleaning, and their geometry.
    rows: Range<usize>,
    pub scan: Scan,
    pub grid: Grid,
}

impl SetupOptions {
    pub fn open(&self, pixels: Pixels) -> Outcome<Setup> {
        let mut file = self.scan.apply(self.input.open()?)?;
        warn(file.warnings());
        if pixels == Pixels::Read {
            file.projections()?;
        }
        let window = self.window.window(file.scan().shape());
        window.scan(file.scan()).map_err(Failure::from_argument)?;
        let cleaning = self.cleaning.completed(&file).map_err(Failure::from_argument)?;
        match (self.scan.center, pixels) {
            (Some(Center::Auto), Pixels::Read) => {
                let column = center::find(&file, &window)?;
                note(format!("center, from the images: column {column}"));
                file = file.with_center_column(column)?;
            }
            (Some(Center::Auto), _) => {
                note("no pixels are read, so this is for the scan's own center")
            }
            _ => {}
        }
        let scan = window.scan(file.scan())?;
        Ok(Setup {
            grid: file.grid_for(&scan)?,
            rows: 0..scan.shape()[1],
            file,
            window,
            cleaning,
            scan,
        })
    }
}

impl Setup {
    /// Keeps only the rows that see some slices, and returns those.
    pub fn look_at(&mut self, slices: Span) -> Result<Range<usize>> {
        let ([views, count, columns], slices) =
            (self.scan.shape(), Span::within(Some(slices), self.grid.shape()[0]));
        let widened =
            |rows: &Range<usize>, by| rows.start.saturating_sub(by)..count.min(rows.end + by);
        let mut rows = self.scan.rows_seeing(&self.grid, slices.clone())?;
        if rows.is_empty() {
            return Err(sinograph::Error::Invalid(
                "no detector row sees these slices; choose others".into(),
            ));
        } else if rows.len() == 1
            && (self.scan.beam() == Beam::Cone
                || self.scan.slices_seen(&self.grid, rows.clone())? != slices)
        {
            // One row with one slice would be taken for a 2D problem.
            rows = widened(&rows, 1);
        }
        let read = widened(&rows, self.cleaning.reach(&self.scan)?);
        self.scan = self.scan.cropped(0..views, rows.clone(), 0..columns)?;
        (self.rows, self.window) =
            (rows.start - read.start..rows.end - read.start, self.window.narrowed(read));
        Ok(slices)
    }

    /// The clean line integrals, and what the counts tell if there are any.
    pub fn rays<'g>(
        &self,
        g: &'g Graph,
        inputs: &mut Inputs,
    ) -> Outcome<(Tensor<'g>, Option<Corrected<'g>>)> {
        let (rays, corrected) = inputs.measured(g, &self.file, &self.window)?;
        let (scan, dead) =
            (self.window.scan(self.file.scan())?, corrected.map(|corrected| corrected.dead));
        let rays =
            self.cleaning.apply(&scan, rays, dead, inputs).map_err(Failure::from_argument)?;
        Ok((self.kept(rays), corrected))
    }

    /// Of something for each of the window's binned pixels, the part that is the scan's.
    pub fn kept<'g>(&self, images: Tensor<'g>) -> Tensor<'g> {
        images.crop(1, self.rows.clone())
    }

    pub fn describe(&self) -> Value {
        let Window { views, every, rows, columns, bin } = &self.window;
        let [views, rows, columns] = [views, rows, columns].map(|range| [range.start, range.end]);
        json!({"views": views, "every": every, "rows": rows, "columns": columns, "bin": bin, "cleaning": self.cleaning})
    }
}
