//! Vectorised loops over lines of voxels and detector columns.

use std::ops::Range;

use multiversion::multiversion;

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
    pub fn touching(self, count: usize, length: usize) -> Range<usize> {
        let [a, b] = [-1.0, length as f32].map(|edge| (edge - self.first) / self.step);
        let end = ((a.max(b) + 2.0) as usize).min(count);
        (a.min(b) as usize).min(end)..end
    }
}

/// Two lines and their weights.
pub(super) type Pair<'a> = [(&'a [f32], f32); 2];

#[inline(always)]
pub(super) fn add_blend(sums: &mut [f32], [(low, low_weight), (high, high_weight)]: Pair<'_>) {
    for ((sum, low), high) in sums.iter_mut().zip(low).zip(high) {
        *sum += low_weight * low + high_weight * high;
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

    /// Adds to each sum the blend of two lines, interpolated at its position. Meanwhile the same
    /// stretch of the `next` two is on its way to the cache.
    pub fn resample(&mut self, sums: &mut [f32], [pair, next]: [Pair<'_>; 2], samples: Samples) {
        let range = samples.touching(sums.len(), self.length());
        if !range.is_empty() {
            resample(&mut self.cells, &mut sums[range.clone()], range.start, [pair, next], samples);
        }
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
    for _cells in line.chunks(16) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction, and it changes no memory.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(_cells.as_ptr().cast());
        }
    }
}

/// The window's cell below a position, and the fraction beyond it.
#[inline(always)]
fn locate(position: f32, length: usize) -> (usize, f32) {
    // Adding 2^23 leaves a whole number in the low bits; a checked cast would not vectorise.
    const SHIFT: f32 = 8_388_608.0;
    let (shifted, end) = (position + 1.0, length as f32 + 1.0);
    let inside = if shifted > 0.0 { shifted } else { 0.0 };
    let inside = if inside < end { inside } else { end };
    let below = inside.floor();
    (((below + SHIFT).to_bits() - SHIFT.to_bits()) as usize, inside - below)
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn resample(
    cells: &mut [f32],
    sums: &mut [f32],
    first: usize,
    [[(low, low_weight), (high, high_weight)], next]: [Pair<'_>; 2],
    samples: Samples,
) {
    let length = cells.len() - 3;
    let [a, b] = [first, first + sums.len() - 1].map(|index| locate(samples.at(index), length).0);
    let needed = a.min(b).saturating_sub(1).min(length)..(a.max(b) + 1).min(length);
    for ((cell, low), high) in
        cells[1..][needed.clone()].iter_mut().zip(&low[needed.clone()]).zip(&high[needed.clone()])
    {
        *cell = low_weight * low + high_weight * high;
    }
    for (line, _) in next {
        prefetch(&line[needed.clone()]);
    }
    // The rest of a short line would waste most of a long chunk.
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

/// Adds `weight` times what interpolating a line of `length` ones gives at each position.
#[multiversion(targets("x86_64+avx2+fma"))]
pub(super) fn add_coverage(sums: &mut [f32], weight: f32, samples: Samples, length: usize) {
    let middle = super::rays::middle(length);
    let indices = samples.touching(sums.len(), length);
    for (sum, index) in sums[indices.clone()].iter_mut().zip(indices) {
        *sum += weight * (middle + 1.0 - (samples.at(index) - middle).abs()).clamp(0.0, 1.0);
    }
}
