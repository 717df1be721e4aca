//! What a plan's tiles move, and where from.

use std::collections::BTreeMap;

use super::{Kind, Place, Plan, Space, Step};
use crate::data::elements;
use crate::graph::Statement;

/// All of one step's copies of one piece.
pub(crate) struct Flow<'a> {
    pub step: &'a Step,
    /// Its buffer and its number there, unless the piece is an input's or an output's.
    pub chunk: Option<[usize; 2]>,
    /// Whether its tiles are views of it, so that nothing is copied.
    pub is_view: bool,
    pub copies: f64,
    pub bytes: f64,
}

/// Bytes moved to and from tiles.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    /// Used where they lie.
    pub viewed: f64,
    /// Within the tile's own device.
    pub local: f64,
    /// Between two devices.
    pub peer: f64,
    /// Between a device and host memory, an input or an output.
    pub host: f64,
    pub scratch: f64,
}

impl Traffic {
    /// The share that stays on the devices.
    pub fn hit_rate(&self) -> f64 {
        let hits = self.viewed + self.local + self.peer;
        hits / (hits + self.missed()).max(1.0)
    }

    pub fn missed(&self) -> f64 {
        self.host + self.scratch
    }
}

impl Plan {
    /// Whether a copy finds one of its tiles in place.
    pub(crate) fn is_view(&self, step: &Step, tile: usize) -> bool {
        step.action.transfer().is_some_and(|transfer| {
            let view = self.buffer(transfer.tile).views.get(tile).copied().flatten();
            view.is_some() && view == transfer.in_place(self, step.device, tile)
        })
    }

    /// Visits what a block copies if it runs so many times.
    pub(crate) fn flows<'a>(
        &self,
        block: &'a [Statement<Step>],
        times: f64,
        visit: &mut impl FnMut(Flow<'a>),
    ) {
        for statement in block {
            let step = match statement {
                Statement::Step(step) => step,
                Statement::Loop(inner) => {
                    let trips = if inner.tiles.is_some() { 1 } else { inner.trips };
                    self.flows(&inner.body, times * trips as f64, visit);
                    continue;
                }
            };
            let Some(transfer) = step.action.transfer() else { continue };
            let trips =
                transfer.selection.as_ref().map_or(1, |selection| selection.subsets.count());
            let (buffer, copies) =
                (transfer.array().map(|value| self.arrays[value].buffer), times / trips as f64);
            // Tiles of the same planes meet the same chunks, so one of them stands for all. With it
            // go their number and their rows.
            let mut alike = BTreeMap::new();
            for (tile, region) in transfer.regions.iter().enumerate() {
                let planes = [region.origin[0] + region.skip[0], region.count[0]];
                if region.count[1] > 0 {
                    let (_, tiles, rows) =
                        alike.entry((planes, self.is_view(step, tile))).or_insert((tile, 0.0, 0.0));
                    (*tiles, *rows) = (*tiles + 1.0, *rows + region.count[1] as f64);
                }
            }
            for ((&(_, is_view), &(tile, tiles, rows)), trip) in
                alike.iter().flat_map(|alike| (0..trips).map(move |trip| (alike, trip)))
            {
                let scale = copies * rows / transfer.regions[tile].count[1] as f64;
                for piece in transfer.pieces(self, tile, trip) {
                    let chunk = match piece.place {
                        Place::Chunk(number) => buffer.map(|buffer| [buffer, number]),
                        Place::Bound => None,
                        Place::Nowhere => continue,
                    };
                    let bytes = (elements(piece.region.shape) * transfer.element.bytes()) as f64;
                    visit(Flow {
                        step,
                        chunk,
                        is_view,
                        copies: copies * tiles,
                        bytes: scale * bytes,
                    });
                }
            }
        }
    }

    /// What one run of a block moves in the flows that are `wanted`.
    pub(crate) fn traffic(
        &self,
        block: &[Statement<Step>],
        wanted: impl Fn(&Flow<'_>) -> bool,
    ) -> Traffic {
        let mut traffic = Traffic::default();
        self.flows(block, 1.0, &mut |flow| {
            let space =
                flow.chunk.map(|[buffer, number]| self.buffers[buffer].chunks[number].at.space);
            let sum = match space {
                _ if flow.is_view => &mut traffic.viewed,
                Some(Space::Device(device)) if device == flow.step.device => &mut traffic.local,
                Some(Space::Device(_)) => &mut traffic.peer,
                Some(Space::Host) | None => &mut traffic.host,
                Some(Space::Scratch) => &mut traffic.scratch,
            };
            *sum += if wanted(&flow) { flow.bytes } else { 0.0 };
        });
        traffic
    }

    /// The same for one cache's arrays.
    pub(crate) fn traffic_of(&self, block: &[Statement<Step>], kind: Kind) -> Traffic {
        self.traffic(block, |flow| {
            flow.chunk.is_some_and(|[buffer, _]| self.buffers[buffer].kind == Some(kind))
        })
    }
}
