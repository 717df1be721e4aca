//! Divides a projector among the devices: the slices by the work that they take, and the
//! projections so that little of them has to travel.

use std::ops::Range;

use super::split::{Shares, Split};
use crate::geometry::System;
use crate::graph::Projection;

/// What a slice costs even if no view sees it, beside one that the most views see.
const UNSEEN: f64 = 0.2;

/// Kernels make lines along z in stretches of up to this many slices.
const STRETCH: usize = 32;

pub(super) fn of_slices(system: &System, devices: usize) -> Shares {
    let slices = system.grid.shape()[0];
    // Whole stretches waste nothing, as long as they are thin beside a device's share.
    let grain = (1 << (slices / devices / 8).max(1).ilog2()).min(STRETCH);
    let runs =
        Vec::from_iter((0..slices).step_by(grain).map(|first| first..slices.min(first + grain)));
    let seen = Vec::from_iter(runs.iter().map(|run| system.share_seen((run.start + run.end) / 2)));
    let most = seen.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let (mut total, mut reached) = (0.0, Vec::new());
    for (run, seen) in runs.iter().zip(seen) {
        total += run.len() as f64 * (UNSEEN + seen / most);
        reached.push((run.end, total));
    }
    let edge = |share: f64| {
        let miss = |&&(_, work): &&(usize, f64)| (work - share * total).abs();
        let nearest = reached.iter().min_by(|a, b| miss(a).total_cmp(&miss(b)));
        nearest.expect("there is a slice").0 as f64 / slices as f64
    };
    Shares { edges: Shares::even(devices).edges.into_iter().map(edge).collect(), falls: false }
}

/// The rows that each device's slices land on, or the views that see them, whichever are fewer.
pub(super) fn shadows(system: &System, slices: &[Range<usize>]) -> Split {
    let all = Vec::from_iter(slices.iter().map(|own| system.rays_through(own.clone())));
    let share = |axis: usize| {
        all.iter().map(|own| own[axis].len()).sum::<usize>() as f64
            / system.scan.shape()[axis] as f64
    };
    let axis = usize::from(share(1) <= share(0));
    // Slices that nothing sees still need a projector, so they get the nearest end.
    let extent = system.scan.shape()[axis];
    let seen = Vec::from_iter(
        all.iter().map(|own| &own[axis]).enumerate().filter(|own| !own.1.is_empty()),
    );
    let range = |device: usize| match seen.iter().min_by_key(|own| own.0.abs_diff(device)) {
        Some(&(nearest, range)) if nearest == device => range.clone(),
        Some((_, range)) if range.start + range.end > extent => range.end - 1..range.end,
        Some((_, range)) => range.start..range.start + 1,
        None => 0..1,
    };
    Split { axis, ranges: (0..slices.len()).map(range).collect() }
}

/// The same for one projector, whose planes may be a subset's slots.
pub(super) fn in_slots(shadows: &Split, projection: &Projection) -> Split {
    match &projection.subsets {
        Some(subsets) if shadows.axis == 0 && subsets.is_interleaved() => shadows
            .map(|views| views.start / subsets.stride()..views.end.div_ceil(subsets.stride())),
        Some(_) if shadows.axis == 0 => Split::whole(projection.range(), shadows.ranges.len()),
        _ => shadows.clone(),
    }
}

/// Who adds up each row or view of an axis of `extent`. Neighbours divide what they share in the
/// middle. If all see much the same, as in laminography, even shares spare the outermost two.
pub(super) fn of_projections(shadows: &Split, extent: usize) -> Shares {
    let (mut ranges, devices) = (shadows.ranges.clone(), shadows.ranges.len());
    let middle = |range: &Range<usize>| range.start + range.end;
    let falls = middle(&ranges[0]) > middle(&ranges[devices - 1]);
    if falls {
        ranges.reverse();
    }
    let between =
        |pair: &[Range<usize>]| ((pair[0].end + pair[1].start) / 2) as f64 / extent as f64;
    let halfway = Shares { edges: ranges.windows(2).map(between).collect(), falls };
    let busiest = |shares: &Shares| {
        let (owned, mut loads) = (shares.ranges(extent.max(devices)), vec![0; devices]);
        for (from, to) in ndarray::indices((devices, devices)).into_iter().filter(|(a, b)| a != b) {
            let (shadow, own) = (&shadows.ranges[from], &owned[to]);
            let common = shadow.end.min(own.end).saturating_sub(shadow.start.max(own.start));
            loads[from] += common;
            loads[to] += common;
        }
        loads.into_iter().max()
    };
    [halfway, Shares { falls, ..Shares::even(devices) }]
        .into_iter()
        .min_by_key(busiest)
        .expect("two")
}
