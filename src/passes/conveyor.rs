//! Sizes the pages through which inputs, outputs and the scratch file pass.
//!
//! A device waits for no file if the pages hold all that one trip of a nest reads, and all that it
//! writes. A smaller host budget gets fewer pages, and then smaller ones.

use crate::graph::steps;
use crate::plan::{Action, Pages, Plan, Space, Transfer};

/// One is filled while the second is copied, and a third takes up their delays.
const FEWEST_PAGES: u64 = 3;

/// Small pages start the bus soon and stay in the processor's cache. Large ones hold enough planes
/// for all threads that read or write files.
const PAGE_SIZES: [u64; 2] = [16 << 20, 256 << 20];

/// What passes in one direction, in bytes.
#[derive(Default)]
struct Load {
    largest_plane: u64,
    each_trip: u64,
    in_all: u64,
}

impl Load {
    fn wanted(&self, has_files: bool) -> Pages {
        let usual = (self.in_all / 64).clamp(PAGE_SIZES[0], PAGE_SIZES[usize::from(has_files)]);
        let (plane, size) = (self.largest_plane.max(1), usual.min(self.in_all));
        let size = if self.in_all <= usual { size } else { (size / plane).max(1) * plane };
        let count = (self.each_trip.div_ceil(size.max(1)) + 1).max(FEWEST_PAGES);
        Pages { size, count: count.min(self.in_all.div_ceil(size.max(1))) }
    }

    /// As near to these pages as `room` allows, but at least one plane.
    fn within(&self, Pages { size, count }: Pages, room: u64) -> Pages {
        let size = size.min(room / count.clamp(1, FEWEST_PAGES)).max(self.largest_plane);
        Pages { size, count: count.min((room / size.max(1)).max(1)) }
    }
}

/// The loads of reading and of writing, if these whole arrays pass too.
fn loads(plan: &Plan, passes: impl Fn(Space) -> bool) -> [Load; 2] {
    let mut loads: [Load; 2] = Default::default();
    for step in steps(&plan.body) {
        let passes = |transfer: &&Transfer| {
            let chunks = transfer.array().map(|array| &plan.buffer(array).chunks);
            chunks.is_none_or(|chunks| chunks.iter().any(|chunk| passes(chunk.at.space)))
        };
        let Some(transfer) = step.action.transfer().filter(passes) else { continue };
        let load = &mut loads[usize::from(matches!(step.action, Action::Store(_)))];
        let counts = transfer.regions.iter().map(|region| region.count.map(|count| count as u64));
        let plane = counts.clone().map(|[_, rows]| rows * transfer.row_bytes()).max();
        let tiles = counts.map(|[planes, rows]| planes * rows * transfer.row_bytes());
        load.largest_plane = load.largest_plane.max(plane.unwrap_or(0).next_multiple_of(8));
        // Nothing can be read ahead of the first tile.
        load.each_trip += tiles.clone().skip(1).max().unwrap_or(0);
        load.in_all += tiles.sum::<u64>().next_multiple_of(8);
    }
    loads
}

/// The host memory to keep for the pages while the whole arrays are still to be placed, out of
/// `room`.
pub(super) fn reserve(plan: &Plan, room: u64) -> u64 {
    let least = loads(plan, |_| true).iter().map(|load| load.largest_plane).sum::<u64>();
    least.max((room / 8).min(2 * FEWEST_PAGES * PAGE_SIZES[0]))
}

/// The two directions share what the plan leaves of the host's budget in proportion to what they
/// want beyond one plane.
pub(super) fn run(plan: &mut Plan, has_files: bool) {
    let loads = loads(plan, |space| space == Space::Scratch);
    let taken = plan.peak_host_bytes() + loads.iter().map(|load| load.largest_plane).sum::<u64>();
    let spare = u128::from(plan.target.host_budget().saturating_sub(taken));
    let wanted = |load: &Load| load.wanted(has_files || plan.scratch > 0);
    let more = |load: &Load| u128::from(wanted(load).bytes() - load.largest_plane);
    let all = loads.iter().map(more).sum::<u128>().max(1);
    let room = |load: &Load| load.largest_plane + (more(load) * spare.min(all) / all) as u64;
    plan.pages = loads.each_ref().map(|load| load.within(wanted(load), room(load)));
}
