//! The slicewise forward projection and backprojection of many slices. They only add up blends of
//! whole lines, so the memory sets their pace: all lines of a tile take a few planes or views in
//! turn, and find in the cache what their neighbours have read.

use itertools::iproduct;
use multiversion::multiversion;

use super::rays::{is_curved, middle};
use super::taps::Taps;
use super::{Projector, Tile};
use crate::graph::Direction;

/// The planes or views of one turn, and the lines along x whose weights are found together.
const TURN: usize = 8;

#[multiversion(targets("x86_64+avx2+fma"))]
pub(super) fn forward(projector: &Projector<'_>, tile: Tile, results: &mut [f32]) {
    let Projector { source, strides, counts, rows, .. } = *projector;
    let views = projector.views.iter().skip(tile.origin[0]).take(tile.shape[0]);
    let columns = tile.origin[1]..tile.origin[1] + tile.shape[1];
    let rays = iproduct!(views, columns).map(|(view, column)| projector.ray(view, column, 0));
    let rays = Vec::from_iter(rays.map(|ray| (ray.planes(0, counts), ray)));
    let mut taps = Taps::<TURN>::new();
    for turn in (0..counts[0].max(counts[1])).step_by(TURN) {
        for (sums, (planes, ray)) in results.chunks_mut(rows).zip(&rays) {
            let planes = turn.max(planes.start)..planes.end.min(turn + TURN);
            if planes.is_empty() {
                continue;
            }
            let [driving, across, _] = ray.axes;
            taps.cross(ray, planes.start as f32 - middle(counts[driving]), counts[across]);
            let blends = planes.enumerate().map(|(index, plane)| {
                let (cell, weights) = taps.get(index);
                (plane * strides[driving] + cell * strides[across], weights)
            });
            add_blends(sums, source, apart(strides[across], counts[across]), blends);
        }
    }
    for (sums, (_, ray)) in results.chunks_mut(rows).zip(&rays) {
        sums.iter_mut().for_each(|sum| *sum *= ray.length);
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
pub(super) fn back(
    projector: &Projector<'_>,
    tile: Tile,
    results: &mut [f32],
    coverage: &mut [f32],
) {
    let Projector { source, strides, columns, counts: [nx, ny, nz], .. } = *projector;
    let weighted = projector.direction == Direction::WeightedBack;
    let mut taps: [Taps<TURN>; TURN] = std::array::from_fn(|_| Taps::new());
    for (views, first) in projector.views.chunks(TURN).zip((0..).step_by(TURN)) {
        let (taps, mut coverage) = (&mut taps[..views.len()], coverage.chunks_mut(nz));
        for (row, y) in results.chunks_mut(tile.shape[1] * nz).zip(tile.origin[0]..) {
            for (lines, x) in row.chunks_mut(TURN * nz).zip((tile.origin[1]..).step_by(TURN)) {
                let start = [x as f32 - middle(nx), y as f32 - middle(ny), 0.0];
                for (taps, view) in taps.iter_mut().zip(views) {
                    match is_curved(view) {
                        true => taps.land::<true>(view, start, columns, weighted),
                        false => taps.land::<false>(view, start, columns, weighted),
                    }
                }
                for (index, sums) in lines.chunks_mut(nz).enumerate() {
                    let blends = taps.iter().enumerate().map(|(view, taps)| {
                        let (column, weights) = taps.get(index);
                        ((first + view) * strides[1] + column * strides[0], weights)
                    });
                    add_blends(sums, source, apart(strides[0], columns), blends.clone());
                    if let Some(seen) = coverage.next() {
                        seen[0] =
                            blends.fold(seen[0], |seen, (_, [low, high])| seen + (low + high));
                    }
                }
            }
        }
    }
    for line in coverage.chunks_mut(nz) {
        line.fill(line[0]);
    }
}

/// From a blend's first line to its second. If there is only one line, the second has no weight.
fn apart(stride: usize, count: usize) -> usize {
    if count > 1 { stride } else { 0 }
}

/// Each blend is the start of its first line in the source, and the weights of both lines.
#[inline(always)]
fn add_blends(
    sums: &mut [f32],
    source: &[f32],
    apart: usize,
    blends: impl Iterator<Item = (usize, [f32; 2])> + Clone,
) {
    let done = add_chunks::<64>(sums, 0, source, apart, &blends);
    let done = add_chunks::<16>(sums, done, source, apart, &blends);
    let done = add_chunks::<4>(sums, done, source, apart, &blends);
    add_chunks::<1>(sums, done, source, apart, &blends);
}

/// The whole chunks among the sums that are not `done`. A chunk stays in registers for all blends.
#[inline(always)]
fn add_chunks<const LANES: usize>(
    sums: &mut [f32],
    mut done: usize,
    source: &[f32],
    apart: usize,
    blends: &(impl Iterator<Item = (usize, [f32; 2])> + Clone),
) -> usize {
    for chunk in sums[done..].as_chunks_mut::<LANES>().0 {
        let mut own = *chunk;
        for (start, [low_weight, high_weight]) in blends.clone() {
            let (low, high) =
                (&source[start + done..][..LANES], &source[start + apart + done..][..LANES]);
            for lane in 0..LANES {
                own[lane] += low_weight * low[lane] + high_weight * high[lane];
            }
        }
        (*chunk, done) = (own, done + LANES);
    }
    done
}
