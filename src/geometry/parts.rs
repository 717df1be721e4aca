//! Parts of a scan and of a grid. Whatever is kept stays where it was in space.

use std::ops::Range;

use super::curve::WIDEST_FAN;
use super::slabs::hull;
use super::{Grid, Scan, System, middle};
use crate::error::{Result, require};

fn check_within(what: &str, range: &Range<usize>, count: usize) -> Result<()> {
    require!(
        !range.is_empty() && range.end <= count,
        "there are no {what} {}:{}; the {count} {what} are 0:{count}",
        range.start,
        range.end
    );
    Ok(())
}

impl Scan {
    /// Some of the views, with a range of the rows and of the columns.
    pub fn cropped(
        &self,
        views: impl IntoIterator<Item = usize>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<Self> {
        let ([count, all_rows, all_columns], mut kept) = (self.shape(), Vec::new());
        check_within("rows", &rows, all_rows)?;
        check_within("columns", &columns, all_columns)?;
        for view in views {
            require!(view < count, "there is no view {view}; the {count} views are 0:{count}");
            kept.push(view);
        }
        self.resampled(&kept, [rows.start, columns.start], [rows.len(), columns.len()], [1; 2])
    }

    /// The scan whose pixels are blocks of `[rows, columns]` of these, as
    /// [`bin`](crate::algorithms::bin) makes them. What does not fill a block is dropped.
    pub fn binned(&self, block: [usize; 2]) -> Result<Self> {
        let [views, rows, columns] = self.shape();
        require!(
            (1..=rows).contains(&block[0]) && (1..=columns).contains(&block[1]),
            "cannot bin {rows} x {columns} pixels by {} x {}",
            block[0],
            block[1]
        );
        let counts = [rows / block[0], columns / block[1]];
        self.resampled(&Vec::from_iter(0..views), [0; 2], counts, block)
    }

    /// Along the rows and the columns, `counts` pixels of `sizes` old ones, from `firsts` on.
    fn resampled(
        &self,
        views: &[usize],
        firsts: [usize; 2],
        counts: [usize; 2],
        sizes: [usize; 2],
    ) -> Result<Self> {
        let index = |axis: usize, old: f64| {
            (old - firsts[axis] as f64 - middle(sizes[axis])) / sizes[axis] as f64
        };
        if let Some(mut orbit) = self.orbit().map(|orbit| orbit.with_views(views)) {
            let detector = &mut orbit.detector;
            [detector.rows, detector.columns] = counts;
            detector.pixel_mm = [0, 1].map(|axis| detector.pixel_mm[axis] * sizes[axis] as f64);
            detector.center_row = index(0, detector.center_row);
            detector.center_column = index(1, detector.center_column);
            return Self::from_orbit(orbit);
        }
        let [up, across] =
            [0, 1].map(|axis| middle(counts[axis]) - index(axis, middle(self.shape()[axis + 1])));
        let moved = |&view: &usize| {
            let mut view = self.view(view);
            view.row *= sizes[0] as f64;
            view.column *= sizes[1] as f64;
            view.detector += up * view.row;
            view.on(self.surface()).slid(across)
        };
        self.with_views(counts, views.iter().map(moved))
    }

    /// The same with so many more rows at either end, and more columns before and after.
    pub(crate) fn padded(&self, more_rows: usize, [before, after]: [usize; 2]) -> Result<Self> {
        let ([_, rows, columns], by) = (self.shape(), (after as f64 - before as f64) / 2.0);
        let size = [rows + 2 * more_rows, before + columns + after];
        self.with_views(size, self.views().map(|view| view.slid(by)))
    }

    /// How many columns can be added on either side. A curved detector's fan has a limit.
    pub(crate) fn most_padding(&self) -> usize {
        let arc = self.views().map(|view| view.curve.arc).fold(0.0, f64::max);
        ((WIDEST_FAN.to_radians() / arc) as usize).saturating_sub(self.shape()[2] + 3) / 2
    }

    /// The rows in which any view sees a range of a grid's slices. It is empty if none does.
    pub fn rows_seeing(&self, grid: &Grid, slices: Range<usize>) -> Result<Range<usize>> {
        check_within("slices", &slices, grid.shape()[0])?;
        let system = System::new(self, grid)?;
        Ok(match system.first_row() {
            Some(first) => slid(slices, first, self.shape()[1]),
            None => hull((0..self.shape()[0]).map(|view| system.rows_for(view, slices.clone()))),
        })
    }

    /// The slices of a grid that the rays of a range of rows pass through.
    pub fn slices_seen(&self, grid: &Grid, rows: Range<usize>) -> Result<Range<usize>> {
        check_within("rows", &rows, self.shape()[1])?;
        let system = System::new(self, grid)?;
        Ok(match system.first_row() {
            Some(first) => slid(rows, first.saturating_neg(), grid.shape()[0]),
            None => {
                hull((0..self.shape()[0]).map(|view| system.slices_for(view, rows.clone(), 0.0)))
            }
        })
    }
}

/// What is left of a range among `count` cells once it has moved.
fn slid(range: Range<usize>, by: isize, count: usize) -> Range<usize> {
    let [start, end] = [range.start, range.end].map(|end| end.saturating_add_signed(by).min(count));
    start..end
}

impl Grid {
    /// A range of the slices.
    pub fn sliced(&self, slices: Range<usize>) -> Result<Self> {
        let ([count, ny, nx], [z, y, x]) = (self.shape(), self.center_mm());
        check_within("slices", &slices, count)?;
        let slide = slices.start as f64 + middle(slices.len()) - middle(count);
        Self::new([slices.len(), ny, nx], self.voxel_mm())?.centered_at([
            z + slide * self.voxel_mm()[0],
            y,
            x,
        ])
    }
}
