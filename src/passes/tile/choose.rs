//! Picks a group's tiles for one device: of the sizes that fit, the cheapest by the cost model.
//!
//! Large tiles fetch less of a projector's source twice, and keep a GPU full. Small ones leave more
//! memory to the caches. The choice does not depend on the number of streams or on what is cached,
//! so neither changes the result's bits.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use rayon::prelude::*;

use super::Arrays;
use super::cuts::{Cut, Source, Tiling, longest, part_of};
use super::group::Group;
use super::nest::{self, Nest, Section};
use super::reach::Reach;
use crate::data::elements;
use crate::graph::{Cuts, Projection};
use crate::plan::{Action, Kernel, Rates, Step, Traffic, Transfer};

/// Costs are in seconds on an H100, whatever the device, so that all cut alike.
const RATES: Rates = Rates::H100;

/// The host's time to queue a step of a nest and its waits.
const QUEUEING: f64 = 9e-6;

/// A plan lists each of a nest's tiles and parts, and the checker follows each. This many take it
/// about a second.
const MOST_TILES: usize = 1 << 16;

/// Each slab or band looks at what every view sees of it. This many looks take about a second.
const MOST_LOOKS: usize = 1 << 22;

/// The memory that a device has for a nest's tiles.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub bytes: u64,
    /// The part that the caches have no use for.
    pub spare: u64,
    /// How often the caches would use the rest, for each time that the nest runs.
    pub uses: usize,
}

impl Room {
    /// The cost of taking memory for tiles, since the caches lose it. Memory that they cannot use
    /// costs a little too: larger tiles lengthen the first fetch and the last store, which overlap
    /// with no kernel.
    fn memory_cost(self, bytes: u64) -> f64 {
        let lost = self.uses as f64 * bytes.saturating_sub(self.spare) as f64;
        lost.max((bytes / 8) as f64) / RATES.bus
    }
}

/// A tiling, and its [`bounds`].
type Candidate = (Tiling, (u64, f64));

/// A projector's tilings, by a device's share and the size of its slabs or bands. They are costly
/// to find, and a solver has the same projector in several steps.
pub(super) type Candidates = HashMap<(Projection, [Range<usize>; 2], usize), Rc<[Candidate]>>;

/// The tiling and whether its copies have room to overlap, or the least room that would do.
pub(super) fn tiling(
    group: &Group,
    spans: [Range<usize>; 2],
    room: Room,
    arrays: &mut Arrays,
    known: &mut Candidates,
) -> Result<(Tiling, bool), u64> {
    // A tiling that has room for several streams beats any that has not.
    let mut best: Option<((bool, f64), Tiling)> = None;
    let (mut least, mut patience) = (u64::MAX, 0);
    let length = spans[usize::from(group.cuts != Cuts::Planes)].len();
    let views = group.projector().map(|project| project.projection.system.views.len());
    let most = views.map_or(length, |views| (MOST_LOOKS / views).max(64));
    for size in sizes(length).into_iter().take_while(|&size| length.div_ceil(size) <= most) {
        let key = group.projector().map(|own| (own.projection.clone(), spans.clone(), size));
        let find = || -> Rc<[Candidate]> {
            let all = candidates(group, &spans, size).into_iter().filter(is_small_to_describe);
            let with_bounds = |tiling| {
                let least = bounds(group, &tiling, arrays);
                (tiling, least)
            };
            all.map(with_bounds).collect()
        };
        let all = key.map_or_else(find, |key| known.entry(key).or_insert_with(find).clone());
        if all.is_empty() {
            break;
        }
        for &(ref tiling, (fewest_bytes, least_cost)) in all.iter() {
            let is_hopeless = match &best {
                Some((rank, _)) => {
                    fewest_bytes > room.bytes
                        || (false, least_cost + room.memory_cost(fewest_bytes)) > *rank
                }
                None => fewest_bytes > room.bytes && fewest_bytes >= least,
            };
            for serial in [false, true].into_iter().filter(|_| !is_hopeless) {
                let (bytes, cost) = nest::sketch(group, tiling, !serial, arrays, |nest, arrays| {
                    (
                        nest.lowered.bytes,
                        cost(nest, group, tiling, arrays) + room.memory_cost(nest.lowered.bytes),
                    )
                });
                least = least.min(bytes);
                if bytes <= room.bytes
                    && best.as_ref().is_none_or(|(rank, _)| (serial, cost) < *rank)
                {
                    (best, patience) = (Some(((serial, cost), tiling.clone())), 4);
                }
            }
        }
        if best.as_ref().is_some_and(|((serial, _), _)| !serial) {
            patience -= 1;
            if patience == 0 {
                break;
            }
        }
    }
    best.map(|((serial, _), tiling)| (tiling, !serial)).ok_or(least)
}

/// The least memory and cost of a tiling, from its projector alone. They spare most candidates a
/// sketch.
fn bounds(group: &Group, tiling: &Tiling, arrays: &Arrays) -> (u64, f64) {
    let Some((project, source)) = group.projector().zip(tiling.source.as_ref()) else {
        return (0, 0.0);
    };
    let (kernel, [slots, ..]) = (group.members[0].kernel(), project.projection.range());
    let part = 4 * source.size[0] * source.size[1] * arrays.shape(project.source)[2];
    let result = tiling.shape(kernel.domain);
    let launches = (tiling.count() * source.parts) as f64;
    let fetches = (source.spans.len() * source.parts) as f64;
    let is_forward = project.projection.direction.is_forward();
    let views = if is_forward { 1.0 } else { source.size[0] as f64 / slots as f64 };
    let (slices, each) =
        (if is_forward { source.size[0] } else { result[0] }, kernel.describe().cost * views);
    let work = RATES.projector(project, slices, result, each);
    let cost = launches * (3.0 * (QUEUEING + RATES.launch) + work)
        + fetches * part as f64 * source.share() / RATES.bus;
    ((part + part.max(4 * elements(result))) as u64, cost)
}

fn is_small_to_describe(tiling: &Tiling) -> bool {
    tiling.source.as_ref().is_none_or(|source| tiling.count() * source.parts <= MOST_TILES)
}

/// The room that adding up a group's totals takes, if each of its tiles is as small as can be.
pub(super) fn most_to_combine(group: &Group, arrays: &mut Arrays) -> u64 {
    let tiles = group.domain[0] * if group.cuts == Cuts::Both { group.domain[1] } else { 1 };
    let totals: Vec<_> = group.totals(arrays).collect();
    let room = |total| {
        let (_, group, tiling) = nest::combination(total, tiles, arrays);
        nest::sketch(&group, &tiling, false, arrays, |nest, _| nest.lowered.bytes)
    };
    totals.into_iter().map(room).max().unwrap_or(0)
}

/// Lengths from the whole down to one that divide it nearly evenly, or suit the kernels' blocks.
fn sizes(length: usize) -> Vec<usize> {
    let counts = (0..usize::BITS - 2).flat_map(|power| [2 << power, 3 << power]);
    let even = counts.take_while(|&count| count < length).map(|count| length.div_ceil(count));
    let round = |size: usize| if size > 64 { size.next_multiple_of(64).min(length) } else { size };
    let mut sizes: Vec<usize> =
        even.flat_map(|size| [round(size), size]).chain([length, 1]).collect();
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    sizes.dedup();
    sizes
}

/// The tilings with slabs or bands of one size.
fn candidates(group: &Group, spans: &[Range<usize>; 2], size: usize) -> Vec<Tiling> {
    let cut = |axis: usize, size| Cut::new(spans[axis].clone(), size);
    let whole = |axis: usize| cut(axis, spans[axis].len());
    let cuts = match group.cuts {
        Cuts::Never => [whole(0), whole(1)],
        Cuts::Any | Cuts::Planes => {
            [cut(0, size).with_halo(group.halo(), group.domain[0]), whole(1)]
        }
        Cuts::Rows | Cuts::Both => [whole(0), cut(1, size)],
    };
    match group.projector().map(|project| &project.projection) {
        None => vec![Tiling { cuts, source: None }],
        Some(projection) if group.cuts == Cuts::Both => forward(projection, &spans[0], &cuts[1]),
        Some(projection) => backward(projection, cuts),
    }
}

/// The tilings of a forward projection. Either the slab that a band of rows sees stays on the
/// device for all its views, or each block of views fetches its own slab, perhaps in parts.
fn forward(projection: &Projection, slots: &Range<usize>, bands: &Cut) -> Vec<Tiling> {
    let system = &*projection.system;
    let ([nz, ny, _], reach) = (
        system.grid.shape(),
        Reach::of_tiles(projection, bands, |view, rows| projection.slices_for(view, rows)),
    );
    let slabs: Rc<[_]> = reach.iter().map(|band| band.of(slots.clone())).collect();
    let mut tilings = Vec::new();
    let are_few = |&size: &usize| slots.len().div_ceil(size) * bands.count() <= MOST_TILES;
    for size in sizes(slots.len()).into_iter().take_while(are_few) {
        let blocks = Cut::new(slots.clone(), size);
        let mut add = |stays, spans: &Rc<[_]>, thickness| {
            let source = Some(Source::new(stays, spans.clone(), [nz, ny], thickness));
            tilings.push(Tiling { cuts: [blocks.clone(), bands.clone()], source });
        };
        add(true, &slabs, longest(&slabs));
        // Its kernels need exactly their rows' slices.
        if !system.is_slicewise() {
            let of_band = |band: &Reach| {
                Vec::from_iter((0..blocks.count()).map(|block| band.of(blocks.tile(block))))
            };
            let spans: Rc<[_]> = Vec::from_par_iter(reach.par_iter().map(of_band)).concat().into();
            sizes(longest(&spans)).into_iter().for_each(|thickness| add(false, &spans, thickness));
        }
    }
    tilings
}

/// The tilings of a backprojection. A slab stays on the device, and the views that see it are
/// fetched block by block, each with only the rows that it needs.
fn backward(projection: &Projection, cuts: [Cut; 2]) -> Vec<Tiling> {
    let [slots, rows, _] = projection.range();
    let reach = Reach::of_tiles(projection, &cuts[0], |view, slices| {
        projection.system.rows_for(view, slices)
    });
    let spans: Rc<[_]> = reach.iter().map(Reach::slots).collect();
    let tiling = |views| {
        let mut source = Source::new(false, spans.clone(), [slots, rows], views);
        let parts = source.parts;
        let bands = |(slab, span): (&Reach, &Range<usize>)| {
            Vec::from_iter((0..parts).map(|part| slab.of(part_of(span, views, part))))
        };
        source.rows = Vec::from_par_iter(reach.par_iter().zip(&spans[..]).map(bands)).concat();
        source.size[1] = longest(&source.rows);
        Tiling { cuts: cuts.clone(), source: Some(source) }
    };
    let are_few = |&views: &usize| longest(&spans).div_ceil(views) * spans.len() <= MOST_TILES;
    sizes(longest(&spans)).into_iter().take_while(are_few).map(tiling).collect()
}

fn cost(nest: &Nest, group: &Group, tiling: &Tiling, arrays: &Arrays) -> f64 {
    let source = group
        .projector()
        .map(|project| project.source)
        .zip(tiling.source.as_ref().map(Source::share));
    let of_kernel =
        |kernel: &Kernel| RATES.kernel(kernel, 1.0, |value| arrays.layouts[value]).seconds;
    let of_copy = |transfer: &Transfer| {
        let own = source.filter(|&(value, _)| transfer.array() == Some(value));
        let bytes =
            arrays.layouts[transfer.tile].bytes() as f64 * own.map_or(1.0, |(_, share)| share);
        RATES
            .copies(Traffic { host: bytes, copies: 1.0, tiles: 1.0, ..Traffic::default() })
            .iter()
            .sum::<f64>()
    };
    let once =
        |step: &Step| step.action.transfer().map_or_else(|| of_kernel(step.kernel()), of_copy);
    let steps =
        nest.steps.iter().map(|(_, step)| step.tile_count() as f64 * (QUEUEING + once(step)));
    // All of a tile's fetches share the bus. If they take longer than the kernel on the source's
    // first part, the second part arrives late.
    let lateness = nest.steps.iter().map(|(section, step)| match (section, &step.action) {
        (Section::Before | Section::Part, Action::Fetch(_)) => once(step),
        (Section::Part, Action::Launch(_)) => -once(step),
        _ => 0.0,
    });
    let stalls = tiling.count() as f64 * lateness.sum::<f64>().max(0.0);
    steps.sum::<f64>() + stalls
}
