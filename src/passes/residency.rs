//! Decides where each chunk of a tiled plan's arrays is kept: on a device, on the host or in a
//! scratch file.
//!
//! The chunks that save the most time for each of their bytes stay on a GPU. For example, OS-SART
//! fetches the volume once for each subset and the projections only once in all, so the volume's
//! chunks go first. They fill the memory that the tiles leave, each on the device that uses it most
//! if there is room. The rest fill the host's memory, and then a scratch file. Chunks that are not
//! alive at the same time can share a place.
//!
//! This changes only where tiles are copied from and to, so it cannot change the result.

use super::allocator::Allocator;
use super::{Options, conveyor};
use crate::plan::{Address, Plan, Space};

/// A copy costs the time of this many bytes besides its own, which puts small arrays first.
const LATENCY: f64 = 1e5;

/// On entry, the chunks that are still to be placed are marked as on the host. Each arena starts
/// with some `reserved` bytes.
pub(super) fn run(plan: &mut Plan, reserved: u64, budgets: &[u64], options: &Options) {
    let mut devices = vec![Allocator::default(); budgets.len()];
    devices.iter_mut().for_each(|allocator| allocator.reserve(0, reserved, [0, usize::MAX]));
    for buffer in &plan.buffers {
        for chunk in &buffer.chunks {
            if let Space::Device(device) = chunk.at.space {
                devices[device].reserve(chunk.at.offset, chunk.bytes, buffer.life);
            }
        }
    }

    let mut missed = Vec::new();
    for Ranked { chunk: [buffer, number], devices: wanted, .. } in rank(plan) {
        let own = &mut plan.buffers[buffer];
        // A rank cannot reach another's device, so each has a copy on its own host.
        let is_allowed = !plan.target.has_ranks && own.kind.is_none_or(|kind| options.caches(kind));
        let chunk = &mut own.chunks[number];
        let take = |device: usize| {
            let offset = devices[device].take(chunk.bytes, own.life, budgets[device])?;
            Some(Address { space: Space::Device(device), offset })
        };
        match wanted.into_iter().filter(|_| is_allowed).find_map(take) {
            Some(at) => chunk.at = at,
            None => missed.push([buffer, number]),
        }
    }
    plan.arenas = devices.iter().map(Allocator::bytes).collect();

    let room = plan.target.host_budget().saturating_sub(plan.cpu_arenas() + plan.message_bytes());
    let room = room.saturating_sub(conveyor::reserve(plan, room));
    let mut outside = [(Space::Host, room), (Space::Scratch, u64::MAX)]
        .map(|(space, room)| (space, room, Allocator::default()));
    for [buffer, number] in missed {
        let own = &mut plan.buffers[buffer];
        let chunk = &mut own.chunks[number];
        let taken = outside.iter_mut().find_map(|(space, room, allocator)| {
            Some(Address { space: *space, offset: allocator.take(chunk.bytes, own.life, *room)? })
        });
        chunk.at = taken.expect("a file has no limit");
    }
    [plan.host_arena, plan.scratch] = outside.map(|(.., allocator)| allocator.bytes());
}

struct Ranked {
    /// Its buffer, and its number there.
    chunk: [usize; 2],
    seconds_per_byte: f64,
    /// The devices that use it, from the one that copies the most of it to the one that copies the
    /// least.
    devices: Vec<usize>,
}

fn rank(plan: &Plan) -> Vec<Ranked> {
    let (slopes, devices) = (plan.target.slopes(), plan.arenas.len());
    let mut moved: Vec<Vec<Vec<f64>>> =
        plan.buffers.iter().map(|buffer| vec![vec![0.0; devices]; buffer.chunks.len()]).collect();
    plan.flows(&plan.body, 1.0, &mut |flow| {
        if let Some([buffer, number]) = flow.chunk {
            moved[buffer][number][flow.step.device] += flow.bytes + LATENCY * flow.copies;
        }
    });
    let mut ranked = Vec::new();
    for (index, (buffer, moved)) in plan.buffers.iter().zip(moved).enumerate() {
        let slope = slopes[buffer.kind.map_or(0, |kind| kind as usize)];
        for (number, (chunk, moved)) in buffer.chunks.iter().zip(moved).enumerate() {
            if chunk.at.space == Space::Host {
                let mut devices: Vec<usize> = (0..devices).collect();
                devices.sort_by(|&a, &b| moved[b].total_cmp(&moved[a]));
                let seconds_per_byte = moved.iter().sum::<f64>() * slope / chunk.bytes as f64;
                ranked.push(Ranked { chunk: [index, number], seconds_per_byte, devices });
            }
        }
    }
    ranked.sort_by(|a, b| b.seconds_per_byte.total_cmp(&a.seconds_per_byte));
    ranked
}
