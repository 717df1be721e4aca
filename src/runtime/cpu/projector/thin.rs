//! The slicewise projectors for a few slices, whose lines along z are too short to vectorise.
//! They take batches of planes or pixels instead.

use multiversion::multiversion;

use super::rays::{Landing, Point, is_curved, middle};
use super::{Projector, Tile};
use crate::geometry::{Family, LoweredView};
use crate::graph::Direction;

/// One more would fill a vector register.
pub(in crate::runtime::cpu) const MOST_SLICES: usize = 7;
const BATCH: usize = 128;

type Taps = super::taps::Taps<BATCH>;

pub(super) fn suits(projector: &Projector<'_>) -> bool {
    let [nx, ny, nz] = projector.counts;
    matches!(projector.family, Family::Slicewise)
        && nz <= MOST_SLICES
        && nx.min(ny).min(projector.columns) >= 2
}

#[multiversion(targets("x86_64+avx2+fma"))]
pub(super) fn apply(
    projector: &Projector<'_>,
    tile: Tile,
    results: &mut [f32],
    coverage: &mut [f32],
) {
    let ([nx, ny, nz], mut taps) = (projector.counts, Taps::new());
    let mut coverage = coverage.chunks_mut(nz);
    for (row, outer) in results.chunks_mut(tile.shape[1] * nz).zip(tile.origin[0]..) {
        if projector.direction.is_forward() {
            let Some(view) = projector.views.get(outer) else { return };
            for (sums, column) in row.chunks_mut(nz).zip(tile.origin[1]..) {
                integrate(projector, view, column, sums, &mut taps);
            }
            continue;
        }
        for (sums, x) in row.chunks_mut(BATCH * nz).zip((tile.origin[1]..).step_by(BATCH)) {
            let start = [x as f32 - middle(nx), outer as f32 - middle(ny), 0.0];
            let (slices, seen) = match projector.views.first().copied().is_some_and(is_curved) {
                true => gather::<true>(projector, start, sums.len() / nz, &mut taps),
                false => gather::<false>(projector, start, sums.len() / nz, &mut taps),
            };
            for (x, sums) in sums.chunks_mut(nz).enumerate() {
                sums.iter_mut().zip(&slices).for_each(|(sum, slice)| *sum = slice[x]);
                coverage.next().unwrap_or_default().fill(seen[x]);
            }
        }
    }
}

#[inline(always)]
fn integrate(
    projector: &Projector<'_>,
    view: &LoweredView,
    column: usize,
    sums: &mut [f32],
    taps: &mut Taps,
) {
    let Projector { source, strides, counts, .. } = *projector;
    let ray = projector.ray(view, column, 0);
    let ([driving, across, _], planes) = (ray.axes, ray.planes(0, counts));
    for first in planes.clone().step_by(BATCH) {
        taps.cross(&ray, first as f32 - middle(counts[driving]), counts[across]);
        for (z, sum) in sums.iter_mut().enumerate() {
            let samples = taps.samples(
                &source[first * strides[driving] + z..],
                strides[across],
                strides[driving],
            );
            // Two running sums hide an addition's latency.
            let (a, b) =
                samples.take(planes.end - first).fold((0.0, 0.0), |(a, b), sample| (b, a + sample));
            *sum += ray.length * (a + b);
        }
    }
}

/// Each slice's sums for `count` pixels along x, and their coverage.
#[inline(always)]
fn gather<const CURVED: bool>(
    projector: &Projector<'_>,
    start: Point,
    count: usize,
    taps: &mut Taps,
) -> ([[f32; BATCH]; MOST_SLICES], [f32; BATCH]) {
    let Projector { source, strides, columns, direction, counts: [.., nz], .. } = *projector;
    let (mut slices, mut seen) = ([[0.0; BATCH]; MOST_SLICES], [0.0; BATCH]);
    for (slot, view) in projector.views.iter().enumerate() {
        let mut add = |taps: &Taps| {
            for (z, sums) in slices[..nz].iter_mut().enumerate() {
                let samples = taps.samples(&source[slot * strides[1] + z..], strides[0], 0);
                sums[..count].iter_mut().zip(samples).for_each(|(sum, sample)| *sum += sample);
            }
        };
        if direction == Direction::Adjoint {
            let reach = |x: usize| {
                Landing::of(view, [start[0] + x as f32, start[1], 0.0]).reach_in_plane(view)
            };
            // A weight that rounding hides is no loss.
            let span =
                (2 * (reach(0).max(reach(count - 1)) - 1e-6).ceil() as usize).clamp(2, columns);
            for pair in 0..span.div_ceil(2) {
                taps.touch::<CURVED>(view, start, projector.voxel_mm, columns, span, pair);
                add(taps);
            }
        } else {
            taps.land::<CURVED>(view, start, columns, direction == Direction::WeightedBack);
            add(taps);
            seen.iter_mut().zip(taps.totals()).for_each(|(seen, total)| *seen += total);
        }
    }
    (slices, seen)
}
