//! Between the samples on the views' lines and the cells of the slices' spectra.

use std::sync::LazyLock;

use multiversion::multiversion;
use ndarray::{Array3, indices};
use rayon::prelude::*;

use crate::geometry::Fourier;
use crate::geometry::fourier::{Line, WIDTH, window};

/// A thread spreads into this many rows of cells, from all the samples that reach them.
const BAND: usize = 64;
/// The cells up to this far from the spectrum's center have sums in `f64`.
const CENTER: usize = 9;
/// The window is tabulated at so many places between two cells.
const STEPS: usize = 1024;

/// For each place, the weights of the cells around it. Eight make a vector.
static WEIGHTS: LazyLock<Vec<[f32; 8]>> = LazyLock::new(|| {
    let at = |step: usize| {
        let first = step as f64 / STEPS as f64 + (WIDTH / 2 - 1) as f64;
        std::array::from_fn(|cell| window(first - cell as f64) as f32)
    };
    (0..=STEPS + 1).map(at).collect()
});

pub(super) struct Gridding<'a> {
    pub sizes: Fourier,
    pub lines: &'a [Line],
    /// The slices side by side: 2, 4 or 8.
    pub lanes: usize,
}

impl Gridding<'_> {
    pub fn sample(&self, cells: &[f32], samples: &mut [f32]) {
        let along = match self.lanes {
            2 => sample::<2>,
            4 => sample::<4>,
            _ => sample::<8>,
        };
        let each = samples.par_chunks_mut(self.sizes.samples() * self.lanes);
        each.zip(self.lines).for_each(|(samples, line)| along(&self.sizes, line, cells, samples));
    }

    /// The transpose. Each cell gets its terms in the same order, on any number of threads.
    pub fn spread(&self, samples: &mut [f32], cells: &mut [f32]) {
        let center = self.take_center(samples);
        let into = match self.lanes {
            2 => spread::<2>,
            4 => spread::<4>,
            _ => spread::<8>,
        };
        let [width, height] = self.sizes.cells;
        let bands = cells[..height * width * self.lanes].par_chunks_mut(BAND * width * self.lanes);
        bands.enumerate().for_each(|(band, cells)| into(self, samples, band * BAND, cells));
        for ((y, x, lane), &sum) in center.indexed_iter() {
            let at = |index: usize, extent: usize| (index + extent - CENTER) % extent;
            cells[(at(y, height) * width + at(x, width)) * self.lanes + lane] += sum as f32;
        }
    }

    /// Spreads the lowest samples into the cells around the center, and leaves zeros in their place.
    /// All lines meet there and these samples dwarf the rest, so `f32` sums would drift.
    fn take_center(&self, samples: &mut [f32]) -> Array3<f64> {
        let mut center = Array3::zeros([2 * CENTER + 1, 2 * CENTER + 1, self.lanes]);
        for (line, samples) in
            self.lines.iter().zip(samples.chunks_mut(self.sizes.samples() * self.lanes))
        {
            let stride = self.sizes.stride(line);
            let low = ((CENTER - WIDTH / 2) as f64 / stride.abs().max_element().max(1.0)) as usize;
            let low = low.min(self.sizes.highest) as isize;
            for sample in -low..=low {
                let [(x, across), (y, along)] = (sample as f64 * stride)
                    .to_array()
                    .map(|place| around(place + CENTER as f64, &WEIGHTS));
                let own = &mut samples
                    [(self.sizes.highest as isize + sample) as usize * self.lanes..][..self.lanes];
                for (row, column) in indices((WIDTH, WIDTH)) {
                    for (lane, &value) in own.iter().enumerate() {
                        center[[y as usize + row, x as usize + column, lane]] +=
                            f64::from(along[row] * across[column] * value);
                    }
                }
                own.fill(0.0);
            }
        }
        center
    }
}

/// The first cell around a position, and the weights from there on.
#[inline(always)]
fn around(position: f64, table: &[[f32; 8]]) -> (isize, [f32; 8]) {
    let (below, steps) = (position.floor(), (position - position.floor()) as f32 * STEPS as f32);
    let (low, high, part) = (table[steps as usize], table[steps as usize + 1], steps.fract());
    let weights = std::array::from_fn(|cell| low[cell] + part * (high[cell] - low[cell]));
    (below as isize + 1 - WIDTH as isize / 2, weights)
}

/// The spectrum repeats, and no sample that counts is a whole turn from its center.
#[inline(always)]
fn wrapped(cell: isize, extent: usize) -> usize {
    (cell + if cell < 0 { extent as isize } else { 0 }) as usize
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn sample<const LANES: usize>(sizes: &Fourier, line: &Line, cells: &[f32], samples: &mut [f32]) {
    let (cells, [width, height]) = (cells.as_chunks::<LANES>().0, sizes.cells);
    let (stride, table, highest) =
        (sizes.stride(line), &WEIGHTS[..], line.highest(sizes.period) as isize);
    samples.fill(0.0);
    for sample in -highest..=highest {
        let (x, across) = around(sample as f64 * stride.x, table);
        let (y, along) = around(sample as f64 * stride.y, table);
        let columns: [usize; WIDTH] = std::array::from_fn(|cell| wrapped(x + cell as isize, width));
        let mut sum = [0.0; LANES];
        for (y, weight) in (y..).zip(&along[..WIDTH]) {
            let (row, mut blend) = (&cells[wrapped(y, height) * width..][..width], [0.0; LANES]);
            for (&column, &weight) in columns.iter().zip(&across) {
                add(&mut blend, weight, row[column]);
            }
            add(&mut sum, *weight, blend);
        }
        samples.as_chunks_mut().0[(sizes.highest as isize + sample) as usize] = sum;
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn spread<const LANES: usize>(all: &Gridding<'_>, samples: &[f32], top: usize, cells: &mut [f32]) {
    cells.fill(0.0);
    let (sizes, cells, table) = (&all.sizes, cells.as_chunks_mut::<LANES>().0, &WEIGHTS[..]);
    let ([width, height], rows) = (sizes.cells, cells.len() / sizes.cells[0]);
    for (line, samples) in all.lines.iter().zip(samples.as_chunks().0.chunks(sizes.samples())) {
        let (stride, highest) = (sizes.stride(line), line.highest(sizes.period) as f64);
        for top in [top as isize, top as isize - height as isize] {
            let rise = stride.y.abs().max(1e-12).copysign(stride.y);
            let reach = WIDTH as f64 / 2.0;
            let [a, b] = [-reach, rows as f64 - 1.0 + reach].map(|end| (top as f64 + end) / rise);
            for sample in
                a.min(b).max(-highest).ceil() as isize..=a.max(b).min(highest).floor() as isize
            {
                let (x, across) = around(sample as f64 * stride.x, table);
                let (y, along) = around(sample as f64 * stride.y, table);
                let columns: [usize; WIDTH] =
                    std::array::from_fn(|cell| wrapped(x + cell as isize, width));
                let value: [f32; LANES] = samples[(sizes.highest as isize + sample) as usize];
                for (y, weight) in (y - top..).zip(&along[..WIDTH]) {
                    if (0..rows as isize).contains(&y) {
                        let row = &mut cells[y as usize * width..][..width];
                        let share = value.map(|own| own * weight);
                        for (&column, &weight) in columns.iter().zip(&across) {
                            add(&mut row[column], weight, share);
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn add<const LANES: usize>(sum: &mut [f32; LANES], weight: f32, term: [f32; LANES]) {
    *sum = std::array::from_fn(|lane| sum[lane] + weight * term[lane]);
}
