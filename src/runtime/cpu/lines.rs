//! Sorts, medians, gathers, scatters and resamplings, with the lines shared among all cores.

use multiversion::multiversion;
use ndarray::{ArrayView1, ArrayView3, ArrayViewMut1, ArrayViewMut3, Axis, Zip};

use crate::geometry::{CUBIC_REACH, cubic};
use crate::graph::stencil::near;
use crate::graph::{LineRoutine, Lines};

/// The key of every NaN.
const LAST: i32 = i32::MAX;

pub(super) fn run(
    lines: Lines,
    operands: &[ArrayView3<'_, f32>],
    mut result: ArrayViewMut3<'_, f32>,
) {
    let (axis, mut shape) = (Axis(lines.axis), result.raw_dim());
    if let LineRoutine::Resample { .. } = lines.routine {
        // A shift and a stretch for each line.
        shape[lines.axis] = 2;
    } else if lines.routine == LineRoutine::Scatter {
        shape[lines.axis] = operands[0].len_of(axis);
    }
    let last = operands[operands.len() - 1].broadcast(shape).expect("verified shapes");
    shape[lines.axis] = operands[0].len_of(axis);
    let first = operands[0].broadcast(shape).expect("verified shapes");
    let all = Zip::from(result.lanes_mut(axis)).and(first.lanes(axis)).and(last.lanes(axis));
    all.par_for_each(|mut result, line, positions| match lines.routine {
        LineRoutine::Sort => {
            let mut keys = Vec::from_iter(line.iter().copied().map(key));
            keys.sort_unstable();
            result.iter_mut().zip(keys).for_each(|(result, key)| *result = number(key));
        }
        LineRoutine::Ranks => {
            let with_index = |(&own, index): (&f32, i64)| i64::from(key(own)) << 32 | index;
            let mut keys = Vec::from_iter(line.iter().zip(0..).map(with_index));
            keys.sort_unstable();
            keys.into_iter()
                .zip(0..)
                .for_each(|(key, rank)| result[key as u32 as usize] = rank as f32);
        }
        LineRoutine::Median(width) => median(line, width, result),
        LineRoutine::Resample { transposed } => {
            resample(line, [0, 1].map(|which| positions[which].into()), transposed, result)
        }
        LineRoutine::Scatter => scatter(line, positions, result),
        LineRoutine::Gather => {
            result.zip_mut_with(&positions, |result, &at| *result = interpolated(line, at))
        }
    });
}

/// An integer in the same order as the numbers. `kernels/lines.cuh` has the same.
fn key(number: f32) -> i32 {
    if number.is_nan() { LAST } else { flipped((number + 0.0).to_bits() as i32) }
}

fn number(key: i32) -> f32 {
    f32::from_bits(flipped(key) as u32)
}

fn flipped(bits: i32) -> i32 {
    if bits < 0 { bits ^ i32::MAX } else { bits }
}

/// Slides a sorted window along the line. Each step is two loops without branches, which vectorise.
#[multiversion(targets("x86_64+avx2"))]
fn median(line: ArrayView1<'_, f32>, width: usize, mut result: ArrayViewMut1<'_, f32>) {
    let turn = 2 * line.len();
    let mirrored = |index: usize| {
        let index = (index + turn * width - width / 2) % turn;
        key(line[index.min(turn - 1 - index)])
    };
    let keys = Vec::from_iter((0..line.len() + width).map(mirrored));
    let (mut window, mut rest) = (keys[..width].to_vec(), vec![i32::MIN; width + 1]);
    window.sort_unstable();
    rest[width] = LAST;
    for (result, (&old, &new)) in result.iter_mut().zip(keys.iter().zip(&keys[width..])) {
        *result = number(if window[width - 1] == LAST { LAST } else { window[width / 2] });
        for (kept, (&own, &next)) in rest[1..].iter_mut().zip(window.iter().zip(&window[1..])) {
            *kept = if own < old { own } else { next };
        }
        for (own, (&low, &high)) in window.iter_mut().zip(rest.iter().zip(&rest[1..])) {
            *own = low.max(high.min(new));
        }
    }
}

fn resample(
    line: ArrayView1<'_, f32>,
    [shift, stretch]: [f64; 2],
    transposed: bool,
    mut result: ArrayViewMut1<'_, f32>,
) {
    let (line, mut sums) = (line.to_vec(), vec![0.0; result.len()]);
    let [moved, fixed] =
        if transposed { [line.len(), sums.len()] } else { [sums.len(), line.len()] };
    for index in 0..moved {
        for (cell, distance) in near(shift + (1.0 + stretch) * index as f64, CUBIC_REACH, fixed) {
            let [to, from] = if transposed { [cell, index] } else { [index, cell] };
            sums[to] += cubic(distance) as f32 * line[from];
        }
    }
    result.assign(&ArrayView1::from(&sums));
}

fn scatter(
    line: ArrayView1<'_, f32>,
    positions: ArrayView1<'_, f32>,
    mut result: ArrayViewMut1<'_, f32>,
) {
    result.fill(0.0);
    for (&value, position) in line.iter().zip(positions) {
        let position = position.clamp(0.0, (result.len() - 1) as f32);
        let (left, part) = (position as usize, position.fract());
        result[left] += (1.0 - part) * value;
        if part > 0.0 {
            result[left + 1] += part * value;
        }
    }
}

fn interpolated(line: ArrayView1<'_, f32>, position: f32) -> f32 {
    let (last, position) = (line.len() - 1, position.clamp(0.0, (line.len() - 1) as f32));
    let (left, part) = (position as usize, position - position as usize as f32);
    if part == 0.0 {
        line[left]
    } else {
        (1.0 - part) * line[left] + part * line[last.min(left + 1)]
    }
}
