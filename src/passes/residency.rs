//! Decides where the chunks of a tiled plan's whole arrays stay: two caches, one budget.
//!
//! The chunks of projections and of volumes are ranked in one list, by the time that a place on a
//! device would save for each of their bytes. From the top they fill what the tiles leave of the
//! devices, each preferring the one that uses it most; then the host's memory; then a scratch file.
//! Chunks whose lives do not meet share a place. Only the ends of copies change, so the result cannot.

use super::Options;
use super::allocator::Allocator;
use crate::plan::{Address, Plan, Space};

/// A copy costs the time of this many bytes besides its own, which puts small arrays first.
const LATENCY: f64 = 1e5;

/// The chunks to be placed come on the host, and all others on their device.
pub(super) fn run(plan: &mut Plan, budgets: &[u64], options: &Options) {
    let mut devices = vec![Allocator::default(); budgets.len()];
    for (allocator, &reserved) in devices.iter_mut().zip(&plan.arenas) {
        allocator.reserve(0, reserved, [0, usize::MAX]);
    }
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
        let share = own.kind.map_or(1.0, |kind| options.cached_share(kind));
        let (is_allowed, chunk) =
            ((number as f64) < share * own.chunks.len() as f64, &mut own.chunks[number]);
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

    let room = plan.target.host_budget().saturating_sub(plan.fixed_host_bytes());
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
    /// The one that copies most of it first.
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
