//! Vectorised loops over lines of voxels and detector columns.

use std::ops::Range;

use multiversion::multiversion;

use super::rays::middle;
use crate::geometry::hull;

/// Evenly spaced positions on a line, counted from its first cell.
#[derive(Clone, Copy)]
pub(super) struct Samples {
    pub first: f32,
    pub step: f32,
}

impl Samples {
    #[inline(always)]
    fn at(self, index: usize) -> f32 {
        self.first + index as i32 as f32 * self.step
    }

    /// Those of `count` positions that may lie within one cell of a line of `length`.
    #[inline(always)]
    pub fn touching(self, count: usize, length: usize) -> Range<usize> {
        let [a, b] = [-1.0, length as i32 as f32].map(|edge| (edge - self.first) / self.step);
        let end = ((a.max(b) + 2.0) as u32 as usize).min(count);
        (a.min(b) as u32 as usize).min(end)..end
    }
}

/// Two lines and their weights.
pub(super) type Pair<'a> = [(&'a [f32], f32); 2];

/// What a plane adds to a detector column, or a view to a line of voxels: the blend of two lines,
/// interpolated at a position for each sum.
pub(super) struct Stretch<'a> {
    /// Only the cells that it needs.
    pair: Pair<'a>,
    first_cell: usize,
    samples: Samples,
    /// The sums that it adds to.
    pub sums: Range<usize>,
}

impl<'a> Stretch<'a> {
    #[inline(always)]
    pub fn new([low, high]: Pair<'a>, samples: Samples, count: usize) -> Self {
        let length = low.0.len();
        let [a, b] = [0, count - 1].map(|index| locate(samples.at(index), length).0);
        let cells = a.min(b).saturating_sub(1).min(length)..(a.max(b) + 1).min(length);
        Self {
            pair: [(&low.0[cells.clone()], low.1), (&high.0[cells.clone()], high.1)],
            first_cell: cells.start,
            samples,
            sums: samples.touching(count, length),
        }
    }

    /// Adds what it would add if its lines were `length` ones.
    #[inline(always)]
    pub fn add_coverage(&self, sums: &mut [f32], length: usize) {
        let (middle, weight) = (middle(length), self.pair[0].1 + self.pair[1].1);
        for (sum, index) in sums[self.sums.clone()].iter_mut().zip(self.sums.clone()) {
            let inside = middle + 1.0 - (self.samples.at(index) - middle).abs();
            *sum += weight * inside.clamp(0.0, 1.0);
        }
    }
}

/// A line between zeros, so that interpolating it needs no test for its ends.
pub(super) struct LineBuffer {
    cells: Vec<f32>,
    /// The cells that have been spread to. On a long helix they are few.
    dirty: Range<usize>,
}

impl LineBuffer {
    pub fn new(length: usize) -> Self {
        Self { cells: vec![0.0; length + 3], dirty: 0..0 }
    }

    fn length(&self) -> usize {
        self.cells.len() - 3
    }

    /// Adds a stretch to its sums. Meanwhile the `next` is on its way to the cache.
    #[inline(always)]
    pub fn resample(
        &mut self,
        sums: &mut [f32],
        stretch: &Stretch<'_>,
        next: Option<&Stretch<'_>>,
    ) {
        resample(&mut self.cells, sums, stretch, next);
    }

    /// The transpose of interpolation: adds each value to the two cells around its position.
    pub fn spread(&mut self, values: &[f32], samples: Samples) {
        let length = self.length();
        let indices = samples.touching(values.len(), length);
        for index in [indices.start, indices.end] {
            let cell = locate(samples.at(index), length).0;
            self.dirty = hull([&self.dirty, &(cell..cell + 2)]);
        }
        for index in indices {
            let (cell, fraction) = locate(samples.at(index), length);
            self.cells[cell] += values[index] * (1.0 - fraction);
            self.cells[cell + 1] += values[index] * fraction;
        }
    }

    /// Adds what was spread to `line`, and forgets it.
    pub fn drain(&mut self, line: &mut [f32]) {
        let dirty = std::mem::take(&mut self.dirty);
        let first = dirty.start.max(1);
        for (sum, cell) in line.iter_mut().skip(first - 1).zip(&self.cells[first..dirty.end.max(1)])
        {
            *sum += cell;
        }
        self.cells[dirty].fill(0.0);
    }
}

/// The processor finds out by itself only after some misses, which take as long as a short line.
#[inline(always)]
fn prefetch(line: &[f32]) {
    for _cell in line.iter().step_by(16) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction, and it changes no memory.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(_cell).cast());
        }
    }
}

/// The window's cell below a position, and the fraction beyond it.
#[inline(always)]
fn locate(position: f32, length: usize) -> (usize, f32) {
    // Adding 2^23 leaves a whole number in the low bits; a checked cast would not vectorise.
    const SHIFT: f32 = 8_388_608.0;
    let (shifted, end) = (position + 1.0, length as i32 as f32 + 1.0);
    let inside = if shifted > 0.0 { shifted } else { 0.0 };
    let inside = if inside < end { inside } else { end };
    let below = inside.floor();
    (((below + SHIFT).to_bits() - SHIFT.to_bits()) as usize, inside - below)
}

// Inside its callers, its loops are slower.
#[multiversion(targets("x86_64+avx2+fma"))]
#[inline(never)]
fn resample(
    cells: &mut [f32],
    sums: &mut [f32],
    stretch: &Stretch<'_>,
    next: Option<&Stretch<'_>>,
) {
    let Stretch { pair: [(low, low_weight), (high, high_weight)], samples, .. } = *stretch;
    for ((cell, low), high) in cells[1 + stretch.first_cell..].iter_mut().zip(low).zip(high) {
        *cell = low_weight * low + high_weight * high;
    }
    if let Some(next) = next {
        next.pair.iter().for_each(|(line, _)| prefetch(line));
    }
    // The rest of a short line would waste most of a long chunk.
    let (first, sums) = (stretch.sums.start, &mut sums[stretch.sums.clone()]);
    let (most, rest) = sums.split_at_mut(sums.len() / 32 * 32);
    add_samples::<32>(cells, most, first, samples);
    add_samples::<8>(cells, rest, first + most.len(), samples);
}

#[inline(always)]
fn add_samples<const LANES: usize>(
    cells: &[f32],
    sums: &mut [f32],
    first: usize,
    samples: Samples,
) {
    // Three loops, so that only the gather in the middle is left scalar.
    let (mut places, mut fractions, mut pairs) = ([0u32; LANES], [0.0; LANES], [[0.0; 2]; LANES]);
    for (chunk, sums) in sums.chunks_mut(LANES).enumerate() {
        let start = first + chunk * LANES;
        for lane in 0..LANES {
            let (cell, fraction) = locate(samples.at(start + lane), cells.len() - 3);
            (places[lane], fractions[lane]) = (cell as u32, fraction);
        }
        for (pair, &place) in pairs.iter_mut().zip(&places) {
            pair.copy_from_slice(&cells[place as usize..place as usize + 2]);
        }
        for ((sum, [below, above]), fraction) in sums.iter_mut().zip(&pairs).zip(&fractions) {
            *sum += below + fraction * (above - below);
        }
    }
}
