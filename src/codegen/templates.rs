//! Tile sizes for the elementwise, reduction and filter templates.

use super::{Instance, kernel_file};
use crate::data::{Shape, elements};
use crate::graph::Reduction;
use crate::graph::spectra;
use crate::plan::{Kernel, Layout, Output, Plan};

const THREADS: usize = 256;

pub(super) fn map(plan: &Plan, kernel: &Kernel) -> Instance {
    const TILE: usize = 4 * THREADS;
    let layout = Layout { shape: kernel.domain, ..plan.layout(kernel.outputs[0].value) };
    let (axes, extents) = (layout.order.axes(), layout.extents());
    let fastest = |layout: Layout| axes.iter().position(|&axis| layout.strides()[axis] == 1);
    let spans_domain = |operand: &Layout| operand.shape == layout.shape;
    let mut operands = kernel.loads().map(|value| plan.layout(value)).filter(spans_domain);
    let crossing = operands.find_map(|operand| fastest(operand).filter(|&position| position != 2));

    let mut tile = [1; 3];
    for (position, most) in
        crossing.map(|position| (position, 32)).into_iter().chain([(2, TILE), (1, TILE), (0, TILE)])
    {
        let room = TILE / elements(tile) * tile[position];
        tile[position] = extents[position].next_power_of_two().min(room).min(most);
    }
    tile[0] *= TILE / elements(tile);
    let blocks = (0..3).map(|position| extents[position].div_ceil(tile[position])).product();
    Instance::new(&[kernel_file!("map.cu")], THREADS, 1, blocks)
        .per_axis("AXIS", axes)
        .per_axis("EXTENT", extents)
        .per_axis("TILE", tile)
}

pub(super) fn reduce(plan: &Plan, kernel: &Kernel, shape: Shape, parts: usize) -> Instance {
    let axes = plan.walking_order(kernel).axes();
    let totals = kernel.split_outputs().0;
    let is_maximum = |(index, total): (usize, &Output)| {
        usize::from(total.reduction == Some(Reduction::Maximum)) << index
    };
    let (kept, reduced) =
        (axes.map(|axis| shape[axis]), axes.map(|axis| kernel.domain[axis] / shape[axis]));
    let results = elements(kept);
    // A thread for each result reads along memory only if the fastest axis is kept.
    let group = if elements(reduced) < 64 || kept[2] > 1 && results > 1024 { 1 } else { THREADS };
    let mut instance = Instance::new(
        &[kernel_file!("reduce.cu")],
        THREADS,
        1,
        (results * parts * group).div_ceil(THREADS),
    );
    if parts > 1 {
        instance = instance.then("finish", results.div_ceil(THREADS));
    }
    instance
        .per_axis("AXIS", axes)
        .per_axis("KEPT", kept)
        .per_axis("REDUCED", reduced)
        .ints(["PARTS", "GROUP"], [parts, group])
        .ints(["TOTALS", "MAXIMA"], [totals.len(), totals.iter().enumerate().map(is_maximum).sum()])
}

pub(super) fn filter(plan: &Plan, kernel: &Kernel) -> Instance {
    let [planes, rows, columns] = kernel.domain;
    let segment = spectra::segment(columns);
    // A thread takes 16 points. Several pairs of rows make longer runs if the rows are fastest.
    let suits = |&pairs: &usize| {
        pairs * segment / 8 <= 512
            && pairs <= rows.div_ceil(2)
            && fft_bytes(2 * segment, pairs) <= plan.target.most_shared_bytes
    };
    let pairs = [4, 2].into_iter().find(suits).unwrap_or(1);
    let (threads, blocks) = (
        (pairs * segment / 8).max(32),
        planes * rows.div_ceil(2 * pairs) * columns.div_ceil(segment),
    );
    let resident = if columns > segment { 1 } else { (1024 / threads).min(8) };
    Instance::new(&[kernel_file!("fft.cuh"), kernel_file!("filter.cu")], threads, resident, blocks)
        .shared(fft_bytes(2 * segment, pairs))
        .ints(["ROWS", "COLUMNS", "SEGMENT", "PAIRS"], [rows, columns, segment, pairs])
}

/// The shared memory of `fft.cuh` for so many complex signals, with its padding.
pub(super) fn fft_bytes(length: usize, signals: usize) -> usize {
    (length + 20) * signals * size_of::<[f32; 2]>()
}
