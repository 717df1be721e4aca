//! The four kinds of kernel on the CPU, each spread over all cores by tiles of its result.

use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::{Array3, ArrayView3, ArrayViewMut3, Axis, Zip};
use realfft::RealFftPlanner;
use realfft::num_complex::Complex32;

use super::elements::{Given, Operands, Tile};
use super::projector::Projector;
use crate::data::elements;
use crate::graph::{Direction, Reduction};
use crate::plan::{Core, Kernel, Order, Project, spectra};
use crate::runtime::Progress;

/// A tile's registers should stay in the first two levels of cache.
const TILE: usize = 4096;

/// Makes one tile of the result.
type Visit<'a> = dyn Fn(Tile, ArrayViewMut3<'_, f32>) + Sync + 'a;

pub(super) fn run(
    kernel: &Kernel,
    operands: &Operands<'_>,
    result: ArrayViewMut3<'_, f32>,
    progress: &Progress<'_>,
) {
    let tiler = Tiler { result, progress, work: kernel.work() };
    match &kernel.core {
        Core::Map => {
            tiler.run(operands.plan.layout(kernel.result).order, false, TILE, &|tile, into| {
                store(
                    &operands.evaluate(
                        kernel,
                        tile,
                        Given { old: Some(into.view()), ..Given::default() },
                    ),
                    into,
                );
            })
        }
        &Core::Reduce { reduction, .. } => reduce(kernel, reduction, operands, tiler),
        Core::Filter { taps, .. } => filter(kernel, taps, operands, tiler),
        Core::Project(projector) => project(kernel, projector, operands, tiler),
    }
}

fn store(elements: &[f32], mut into: ArrayViewMut3<'_, f32>) {
    let elements = ArrayView3::from_shape(into.dim(), elements).expect("sized for the tile");
    into.assign(&elements);
}

struct Tiler<'a, 'b> {
    result: ArrayViewMut3<'a, f32>,
    progress: &'a Progress<'b>,
    work: f64,
}

impl Tiler<'_, '_> {
    /// Halves the result until its tiles have at most `most` elements, or are `whole_lines`.
    fn run(self, order: Order, whole_lines: bool, most: usize, visit: &Visit<'_>) {
        const REPORTS: usize = 64;
        let (axes, total, done) = (order.axes(), self.result.len(), AtomicUsize::new(0));
        let result = self.result.permuted_axes(axes);
        let whole = Tile { axes, origin: [0; 3], shape: result.dim().into() };
        split(whole, result, 3 - usize::from(whole_lines), most, &|tile, into| {
            visit(tile, into);
            let before = done.fetch_add(elements(tile.shape), Ordering::Relaxed);
            let reports =
                (before + elements(tile.shape)) * REPORTS / total - before * REPORTS / total;
            if reports > 0 {
                self.progress.add(self.work * reports as f64 / REPORTS as f64);
            }
        });
    }
}

/// Cuts a tile across the slowest of `positions` that can be cut.
fn halve(tile: Tile, mut positions: impl Iterator<Item = usize>) -> Option<(usize, Tile, Tile)> {
    let position = positions.find(|&position| tile.shape[position] > 1)?;
    let (mut first, mut second) = (tile, tile);
    first.shape[position] /= 2;
    second.origin[position] += first.shape[position];
    second.shape[position] -= first.shape[position];
    Some((position, first, second))
}

fn split(
    tile: Tile,
    into: ArrayViewMut3<'_, f32>,
    positions: usize,
    most: usize,
    visit: &Visit<'_>,
) {
    match halve(tile, 0..positions).filter(|_| elements(tile.shape) > most) {
        None => visit(tile, into),
        Some((position, first, second)) => {
            let (front, back) = into.split_at(Axis(position), first.shape[position]);
            rayon::join(
                || split(first, front, positions, most, visit),
                || split(second, back, positions, most, visit),
            );
        }
    }
}

fn project(kernel: &Kernel, project: &Project, operands: &Operands<'_>, tiler: Tiler<'_, '_>) {
    let projector = Projector::new(project, operands);
    let forward = project.projection.direction == Direction::Forward;
    tiler.run(
        if forward { Order::RowsFastest } else { Order::ZFastest },
        true,
        TILE,
        &|tile, into| {
            let mut projected = vec![0.0; into.len()];
            let mut coverage = vec![0.0; if kernel.uses_coverage() { into.len() } else { 0 }];
            projector.apply(tile, &mut projected, &mut coverage);
            let given =
                Given { old: Some(into.view()), projected: &projected, coverage: &coverage };
            store(&operands.evaluate(kernel, tile, given), into);
        },
    );
}

fn filter(kernel: &Kernel, taps: &[f32], operands: &Operands<'_>, tiler: Tiler<'_, '_>) {
    let columns = kernel.domain[2];
    let size = (2 * columns).next_power_of_two();
    let response: Vec<Complex32> = spectra::spectrum(taps, 0, size)
        .iter()
        .map(|bin| Complex32::new(bin.re as f32, bin.im as f32))
        .collect();
    let mut planner = RealFftPlanner::new();
    let (forward, inverse) = (planner.plan_fft_forward(size), planner.plan_fft_inverse(size));
    tiler.run(Order::RowMajor, true, TILE, &|tile, into| {
        let mut rows = operands.evaluate(kernel, tile, Given::default());
        let (mut signal, mut spectrum) = (forward.make_input_vec(), forward.make_output_vec());
        for row in rows.chunks_exact_mut(columns) {
            signal[..columns].copy_from_slice(row);
            signal[columns..].fill(0.0);
            forward.process(&mut signal, &mut spectrum).expect("sized by the transform");
            spectrum.iter_mut().zip(&response).for_each(|(bin, gain)| *bin *= gain);
            // Real by construction, unless the row has a NaN; the inverse insists on it.
            (spectrum[0].im, spectrum[size / 2].im) = (0.0, 0.0);
            inverse.process(&mut spectrum, &mut signal).expect("sized by the transform");
            row.copy_from_slice(&signal[..columns]);
        }
        store(&rows, into);
    });
}

fn reduce(kernel: &Kernel, reduction: Reduction, operands: &Operands<'_>, tiler: Tiler<'_, '_>) {
    let order = operands.plan.walking_order(kernel);
    let (shape, domain) =
        (operands.plan.layout(kernel.result).shape, order.axes().map(|axis| kernel.domain[axis]));
    let reduced: Vec<usize> =
        (0..3).filter(|&position| shape[order.axes()[position]] == 1).collect();
    tiler.run(order, false, TILE / 16, &|mut tile, mut into| {
        reduced.iter().for_each(|&position| tile.shape[position] = domain[position]);
        into.zip_mut_with(
            &totals(kernel, reduction, operands, tile, &reduced),
            |result, &total| *result = total as f32,
        );
    });
}

/// Reduces a tile over some positions. The halves depend on its shape alone, not on the threads.
fn totals(
    kernel: &Kernel,
    reduction: Reduction,
    operands: &Operands<'_>,
    tile: Tile,
    reduced: &[usize],
) -> Array3<f64> {
    if let Some((_, first, second)) =
        halve(tile, reduced.iter().copied()).filter(|_| elements(tile.shape) > TILE)
    {
        let half = |tile| totals(kernel, reduction, operands, tile, reduced);
        let (first, second) = rayon::join(|| half(first), || half(second));
        return Zip::from(&first).and(&second).map_collect(|&a, &b| reduction.combine(a, b));
    }
    let terms = operands.evaluate(kernel, tile, Given::default());
    let terms =
        ArrayView3::from_shape(tile.shape, &terms).expect("sized for the tile").mapv(f64::from);
    reduced.iter().rev().fold(terms, |terms, &position| {
        let total = |lane: ndarray::ArrayView1<'_, f64>| {
            lane.fold(reduction.identity(), |a, &b| reduction.combine(a, b))
        };
        terms.map_axis(Axis(position), total).insert_axis(Axis(position))
    })
}
