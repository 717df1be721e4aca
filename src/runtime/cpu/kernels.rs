//! The kinds of kernel on the CPU, each spread over all cores by tiles of its domain.

use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::{Array3, ArrayView1, ArrayView3, ArrayViewMut3, Axis, Zip, concatenate, s};
use realfft::RealFftPlanner;
use realfft::num_complex::Complex32;

use super::elements::{Given, Operands, Tile, flatten};
use super::projector::{MOST_THIN_SLICES, Projector};
use super::{custom, fourier, lines};
use crate::data::{Order, Shape, elements};
use crate::graph::{Primitive, Reduction, spectra};
use crate::plan::{Check, Core, Kernel, Project, Subset};

/// A tile's registers should stay in the first two levels of cache.
const TILE: usize = 4096;
/// A projector's tiles grow up to this size, while there are so many to share among the cores.
const LARGEST_SQUARE: usize = 8 * TILE;
const SQUARES: usize = 256;

type Views<'a> = Vec<ArrayViewMut3<'a, f32>>;
/// Computes a tile's expressions, given what its stored outputs still hold.
type Compute<'a> = dyn Fn(Tile, &[ArrayViewMut3<'_, f32>]) -> Vec<Vec<f32>> + Sync + 'a;
/// Takes the share of a kernel that has just been finished.
type Report<'a> = &'a (dyn Fn(f64) + Sync);

/// The Fourier projector's workspace follows its result among the `outputs`.
pub(super) fn run(
    kernel: &Kernel,
    operands: &Operands<'_>,
    outputs: Views<'_>,
    progress: Report<'_>,
) {
    let sweep = |outputs, order: Order, tiles, kept: Shape, compute: &Compute<'_>| {
        let kept = order.axes().map(|axis| kept[axis] > 1);
        Sweep { kernel, tiles, kept, compute, progress, done: AtomicUsize::new(0) }
            .run(order, outputs);
    };
    let elementwise: &Compute<'_> =
        &|tile, old| operands.evaluate(kernel, tile, Given { old, ..Given::default() });
    match &kernel.core {
        Core::Primitive(call) => match &call.primitive {
            Primitive::Filter(taps) => sweep(
                outputs,
                Order::RowMajor,
                Tiles::Lines,
                kernel.domain,
                &filter(kernel, taps, operands),
            ),
            &Primitive::Lines(own) => {
                let result = outputs.into_iter().next().expect("it has one");
                lines::run(own, &operands.arrays(&call.operands), result);
                progress(1.0);
            }
            Primitive::Custom(own) => {
                let result = outputs.into_iter().next().expect("it has one");
                custom::run(own, &operands.arrays(&call.operands), result);
                progress(1.0);
            }
            Primitive::Host(_) => unreachable!("the walk calls these"),
        },
        Core::Assign { subset, .. } => {
            assign(kernel, subset, operands, outputs.into_iter().next().expect("it has one"));
            progress(1.0);
        }
        Core::Dense(_) => unreachable!("`dense` runs these"),
        Core::Map => sweep(
            outputs,
            operands.plan.layout(kernel.outputs[0].value).order,
            Tiles::Any,
            kernel.domain,
            elementwise,
        ),
        &Core::Reduce { shape, .. } => {
            sweep(outputs, operands.plan.walking_order(kernel), Tiles::Any, shape, elementwise)
        }
        Core::Project(projector) if projector.projection.system.fourier.is_some() => {
            by_chunks(kernel, projector, operands, outputs, progress)
        }
        Core::Project(projector) => {
            let [_, order] = projector.projection.orders();
            // Thin projectors work along a row of lines, which must be long.
            let is_thin = kernel.domain[order.axes()[2]] <= MOST_THIN_SLICES;
            let tiles = if is_thin { Tiles::Lines } else { Tiles::Squares };
            sweep(outputs, order, tiles, kernel.domain, &project(kernel, projector, operands));
        }
    }
}

/// The NaN check of a kernel's results.
pub(super) fn passes_check(
    kernel: &Kernel,
    results: &Views<'_>,
    tile: usize,
    counters: &[usize],
) -> bool {
    kernel.outputs.iter().zip(results).all(|(output, result)| {
        let is_due = |check: &Check| check.trip.is_none_or(|[depth, trip]| counters[depth] == trip);
        output.check.filter(is_due).is_none_or(|Check { skips, .. }| {
            let [plane, row] = skips.map(|own| own.map_or(0, |own| -kernel.moves[own][tile]));
            let own = Zip::from(result.slice(s![plane.., row.., ..]));
            own.par_fold(|| true, |all, number| all & number.is_finite(), |a, b| a & b)
        })
    })
}

fn assign(
    kernel: &Kernel,
    subset: &Subset,
    operands: &Operands<'_>,
    whole: ArrayViewMut3<'_, f32>,
) {
    let views =
        Vec::from_iter((0..kernel.domain[0]).filter_map(|slot| operands.view(subset, slot)));
    if let Some((&first, &last)) = views.first().zip(views.last()) {
        let part = operands.arrays(&Vec::from_iter(kernel.loads()))[0];
        let planes = whole.slice_move(s![first..=last; subset.subsets.stride(), .., ..]);
        Zip::from(planes)
            .and(part.slice(s![..views.len(), .., ..]))
            .par_for_each(|to, &from| *to = from);
    }
}

fn project(
    kernel: &Kernel,
    project: &Project,
    operands: &Operands<'_>,
) -> impl Fn(Tile, &[ArrayViewMut3<'_, f32>]) -> Vec<Vec<f32>> + Sync {
    let projector = Projector::new(project, operands);
    move |tile, old| {
        let mut projected = vec![0.0; elements(tile.shape)];
        let mut coverage = vec![0.0; if kernel.uses_coverage() { projected.len() } else { 0 }];
        projector.apply(tile, &mut projected, &mut coverage);
        operands.evaluate(kernel, tile, Given { old, projected: &projected, coverage: &coverage })
    }
}

/// The Fourier projector makes a few slices at a time in its workspace, and the epilogue follows.
fn by_chunks(
    kernel: &Kernel,
    project: &Project,
    operands: &Operands<'_>,
    outputs: Views<'_>,
    progress: Report<'_>,
) {
    let [mut result, workspace] = outputs.try_into().expect("a result and a workspace");
    let mut projector = fourier::Projector::new(project, operands, workspace);
    let (axis, lanes) = (projector.slice_axis(), projector.lanes());
    for (index, chunk) in result.axis_chunks_iter_mut(axis, lanes).enumerate() {
        let mut whole = Tile { axes: [0, 1, 2], origin: [0; 3], shape: chunk.dim().into() };
        whole.origin[axis.0] = index * lanes;
        let made = projector.apply(index * lanes);
        let compute: &Compute<'_> = &|tile, old| {
            let own = made.slice_each_axis(|own| {
                let first = tile.origin[own.axis.0] - whole.origin[own.axis.0];
                (first..first + tile.shape[own.axis.0]).into()
            });
            let projected = &flatten(own);
            operands.evaluate(kernel, tile, Given { old, projected, coverage: &[] })
        };
        let done = AtomicUsize::new(0);
        Sweep { kernel, tiles: Tiles::Lines, kept: [true; 3], compute, progress, done }
            .split(whole, vec![chunk]);
    }
}

fn filter(
    kernel: &Kernel,
    taps: &[f32],
    operands: &Operands<'_>,
) -> impl Fn(Tile, &[ArrayViewMut3<'_, f32>]) -> Vec<Vec<f32>> + Sync {
    let columns = kernel.domain[2];
    let size = (2 * columns).next_power_of_two();
    let response: Vec<Complex32> = spectra::spectrum(taps, 0, size)
        .iter()
        .map(|bin| Complex32::new(bin.re as f32, bin.im as f32))
        .collect();
    let mut planner = RealFftPlanner::new();
    let (forward, inverse) = (planner.plan_fft_forward(size), planner.plan_fft_inverse(size));
    move |tile, _| {
        let mut registers = operands.evaluate(kernel, tile, Given::default());
        let (mut signal, mut spectrum) = (forward.make_input_vec(), forward.make_output_vec());
        for row in registers[kernel.outputs[0].expr].chunks_exact_mut(columns) {
            signal[..columns].copy_from_slice(row);
            signal[columns..].fill(0.0);
            forward.process(&mut signal, &mut spectrum).expect("sized by the transform");
            spectrum.iter_mut().zip(&response).for_each(|(bin, gain)| *bin *= gain);
            // Real by construction, unless the row has a NaN; the inverse insists on it.
            (spectrum[0].im, spectrum[size / 2].im) = (0.0, 0.0);
            inverse.process(&mut spectrum, &mut signal).expect("sized by the transform");
            row.copy_from_slice(&signal[..columns]);
        }
        registers
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Tiles {
    Any,
    /// Of whole lines along the fastest axis.
    Lines,
    /// Of such lines, about as many each way. A projector's square reads far less of its source
    /// than a row of as many lines.
    Squares,
}

/// Halves a domain into tiles, stores their outputs and combines their totals. The halves depend on
/// the shapes alone, so the order of a sum does not depend on the threads.
struct Sweep<'a> {
    kernel: &'a Kernel,
    tiles: Tiles,
    /// For each position of a tile, whether the totals keep it.
    kept: [bool; 3],
    compute: &'a Compute<'a>,
    progress: Report<'a>,
    done: AtomicUsize,
}

impl Sweep<'_> {
    fn run(&self, order: Order, outputs: Views<'_>) {
        let axes = order.axes();
        let mut totals: Views<'_> =
            outputs.into_iter().map(|output| output.permuted_axes(axes)).collect();
        let stored = totals.split_off(self.reductions().count());
        let whole = Tile { axes, origin: [0; 3], shape: axes.map(|axis| self.kernel.domain[axis]) };
        for (into, total) in totals.iter_mut().zip(self.split(whole, stored)) {
            into.zip_mut_with(&total, |result, &total| *result = total as f32);
        }
    }

    fn reductions(&self) -> impl Iterator<Item = Reduction> + '_ {
        self.kernel.outputs.iter().filter_map(|output| output.reduction)
    }

    /// The slowest position that can be cut. Many totals are divided before their terms are.
    fn cut(&self, tile: Tile) -> Option<usize> {
        if let Tiles::Squares = self.tiles {
            let size = (elements(self.kernel.domain) / SQUARES).clamp(TILE, LARGEST_SQUARE);
            let longer = usize::from(tile.shape[1] > tile.shape[0]);
            return (elements(tile.shape) > size && tile.shape[longer] > 1).then_some(longer);
        }
        let totals: usize = (0..3)
            .filter(|&position| self.kept[position])
            .map(|position| tile.shape[position])
            .product();
        let positions = (0..3 - usize::from(self.tiles == Tiles::Lines))
            .filter(|&position| tile.shape[position] > 1);
        let wanted = positions.clone().find(|&position| self.kept[position] == (totals > TILE / 4));
        wanted.or(positions.min()).filter(|_| elements(tile.shape) > TILE)
    }

    fn split(&self, tile: Tile, stored: Views<'_>) -> Vec<Array3<f64>> {
        let Some(position) = self.cut(tile) else { return self.visit(tile, stored) };
        let (mut first, mut second) = (tile, tile);
        first.shape[position] /= 2;
        second.origin[position] += first.shape[position];
        second.shape[position] -= first.shape[position];
        let (front, back) = stored
            .into_iter()
            .map(|view| view.split_at(Axis(position), first.shape[position]))
            .unzip();
        let (front, back) = rayon::join(|| self.split(first, front), || self.split(second, back));
        let combine = |(reduction, (a, b)): (Reduction, (&Array3<f64>, &Array3<f64>))| match self
            .kept[position]
        {
            true => concatenate![Axis(position), *a, *b],
            false => Zip::from(a).and(b).map_collect(|&a, &b| reduction.combine(a, b)),
        };
        self.reductions().zip(front.iter().zip(&back)).map(combine).collect()
    }

    fn visit(&self, tile: Tile, mut stored: Views<'_>) -> Vec<Array3<f64>> {
        let registers = (self.compute)(tile, &stored);
        let register = |expr: usize| {
            ArrayView3::from_shape(tile.shape, &registers[expr]).expect("sized for the tile")
        };
        let (totals, outputs) = self.kernel.split_outputs();
        stored
            .iter_mut()
            .zip(outputs)
            .for_each(|(into, output)| into.assign(&register(output.expr)));
        self.report(elements(tile.shape));

        let reduce = |(reduction, expr): (Reduction, usize)| {
            let total = |lane: ArrayView1<'_, f64>| {
                lane.fold(reduction.identity(), |a, &b| reduction.combine(a, b))
            };
            let reduced = (0..3)
                .rev()
                .filter(|&position| !self.kept[position] && tile.shape[position] > 1)
                .map(Axis);
            reduced.fold(register(expr).mapv(f64::from), |terms, axis| {
                terms.map_axis(axis, total).insert_axis(axis)
            })
        };
        self.reductions().zip(totals.iter().map(|total| total.expr)).map(reduce).collect()
    }

    fn report(&self, finished: usize) {
        const REPORTS: usize = 64;
        let (before, total) =
            (self.done.fetch_add(finished, Ordering::Relaxed), elements(self.kernel.domain));
        let reports = (before + finished) * REPORTS / total - before * REPORTS / total;
        if reports > 0 {
            (self.progress)(reports as f64 / REPORTS as f64);
        }
    }
}
