//! What a plan's tiles and messages move, and where from.

use std::collections::{BTreeMap, BTreeSet};

use super::{Exchange, Kind, Place, Plan, Role, Space, Step, Transfer, Whole};
use crate::data::elements;
use crate::graph::Statement;

/// All of one step's copies of one piece.
pub(crate) struct Flow<'a> {
    pub step: &'a Step,
    /// Its buffer and its number there, unless the piece is an input's or an output's.
    pub chunk: Option<[usize; 2]>,
    /// Whether its tiles are views of it, so that nothing is copied.
    pub is_view: bool,
    /// Whether it is the first piece of its tiles.
    pub is_first: bool,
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
    /// The part of that which comes from inputs, and its number of copies.
    pub input: f64,
    pub input_copies: f64,
    pub scratch: f64,
    /// How many copies that takes, and of how many tiles.
    pub copies: f64,
    pub tiles: f64,
}

impl Traffic {
    /// The share that stays on the devices.
    pub fn hit_rate(&self) -> f64 {
        let hits = self.viewed + self.local + self.peer;
        hits / (hits + self.missed()).max(1.0)
    }

    pub fn moved(&self) -> f64 {
        self.local + self.peer + self.missed()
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
            if let Some(Exchange { role: Role::Receive, array, source, .. }) =
                step.action.exchange()
            {
                let chunk = source.map(|source| [self.arrays[source].buffer, 0]);
                let bytes = times * self.layout(*array).bytes() as f64;
                visit(Flow { step, chunk, is_view: false, is_first: true, copies: times, bytes });
            }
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
                for (index, piece) in transfer.pieces(self, tile, trip).into_iter().enumerate() {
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
                        is_first: index == 0,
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
        self.traffic_over(block, 1.0, wanted)
    }

    /// The same for one step, if its nest runs so many times.
    pub(crate) fn step_traffic(&self, step: &Step, times: f64) -> Traffic {
        self.traffic_over(&[Statement::Step(step.clone())], times, |_| true)
    }

    fn traffic_over(
        &self,
        block: &[Statement<Step>],
        times: f64,
        wanted: impl Fn(&Flow<'_>) -> bool,
    ) -> Traffic {
        let mut traffic = Traffic::default();
        self.flows(block, times, &mut |flow| {
            let sum = match self.space_of(&flow) {
                _ if flow.is_view => &mut traffic.viewed,
                _ if flow.step.action.exchange().is_some() => &mut traffic.peer,
                Some(Space::Device(device)) if device == flow.step.device => &mut traffic.local,
                Some(Space::Device(_)) => &mut traffic.peer,
                Some(Space::Host) | None => &mut traffic.host,
                Some(Space::Scratch) => &mut traffic.scratch,
            };
            if wanted(&flow) {
                *sum += flow.bytes;
                if self.shared_total(flow.step).is_some() {
                    traffic.peer += flow.bytes * (self.arenas.len() - 1) as f64;
                }
                if let Some(Transfer { whole: Whole::Input(_), .. }) = flow.step.action.transfer() {
                    traffic.input += flow.bytes;
                    traffic.input_copies += flow.copies;
                }
                let copies = if flow.is_view { 0.0 } else { flow.copies };
                traffic.copies += copies;
                traffic.tiles += if flow.is_first { copies } else { 0.0 };
            }
        });
        traffic
    }

    /// The other devices whose memory a step copies from or to.
    pub(crate) fn peers(&self, step: &Step) -> BTreeSet<usize> {
        let mut peers = BTreeSet::new();
        self.flows(&[Statement::Step(step.clone())], 1.0, &mut |flow| {
            if let Some(Space::Device(device)) = self.space_of(&flow) {
                peers.extend(Some(device).filter(|&device| device != step.device));
            }
        });
        peers
    }

    fn space_of(&self, flow: &Flow<'_>) -> Option<Space> {
        flow.chunk.map(|[buffer, number]| self.buffers[buffer].chunks[number].at.space)
    }

    /// What one run of a block moves of one cache's arrays.
    pub(crate) fn traffic_of(&self, block: &[Statement<Step>], kind: Kind) -> Traffic {
        self.traffic(block, |flow| {
            flow.chunk.is_some_and(|[buffer, _]| self.buffers[buffer].kind == Some(kind))
        })
    }
}
