//! Where a tiled plan's arrays stay and what it moves, as figures and as text.

use std::fmt;

use serde_json::{Value as Json, json};

use crate::data::Bytes;
use crate::graph::Statement;
use crate::plan::{DeviceKind, Estimate, Kernel, Kind, Plan, Step, Traffic, most_alive, total};

pub(super) struct Residency<'a> {
    plan: &'a Plan,
    /// One trip of the busiest loop, or else the whole run.
    block: &'a [Statement<Step>],
    per: &'static str,
}

impl<'a> Residency<'a> {
    pub fn of(plan: &'a Plan) -> Option<Self> {
        let loops = plan.body.iter().filter_map(|statement| match statement {
            Statement::Loop(inner) if inner.tiles.is_none() => {
                Some((inner.trips as f64 * total(&inner.body, Kernel::work), &inner.body))
            }
            _ => None,
        });
        let busiest = loops.max_by(|a, b| a.0.total_cmp(&b.0));
        let (block, per) = busiest.map_or((&plan.body, "run"), |(_, body)| (body, "iteration"));
        plan.is_tiled().then_some(Self { plan, block, per })
    }

    /// The most that a cache holds on a device at once, and its arrays' traffic.
    fn cache(&self, kind: Kind) -> (u64, Traffic) {
        let buffers = self.plan.buffers.iter().filter(|buffer| buffer.kind == Some(kind));
        (most_alive(&Vec::from_iter(buffers.cloned())), self.plan.traffic_of(self.block, kind))
    }

    fn traffic(&self) -> Traffic {
        self.plan.traffic(self.block, |_| true)
    }

    /// The summary's part: what is outside the devices, and whether more streams would pay.
    pub fn summary(&self) -> String {
        let (plan, traffic) = (self.plan, self.traffic());
        let verb = if plan.has_all_shards() { "exchanging" } else { "receiving" };
        let shards = plan.shards.as_ref().map_or(String::new(), |shards| {
            format!("; {shards}, {verb} {} each {}", Bytes(traffic.peer as u64), self.per)
        });
        if !plan.has_nests() {
            return shards;
        }
        let places = [(plan.host_arena, "on the host"), (plan.scratch, "in a scratch file")];
        let places = places
            .iter()
            .filter(|(bytes, _)| *bytes > 0)
            .map(|(bytes, place)| format!(", {} {place}", Bytes(*bytes)));
        let mut text = format!(
            "{shards}; {}{}, moving {} each {}",
            plan.slabs.map_or("in tiles".into(), |slabs| slabs.to_string()),
            String::from_iter(places),
            Bytes(traffic.missed() as u64),
            self.per
        );
        let Estimate { kernels, bus, .. } = plan.estimate(self.block, &plan.target);
        let share = bus / (bus + kernels);
        if plan.target.kind() == DeviceKind::Cuda
            && plan.streams() == 1
            && plan.can_overlap
            && share > 0.1
        {
            text += &format!(
                "; that may take {:.0}% of the time, so 3 streams would pay",
                100.0 * share
            );
        }
        text.extend(self.tie().map(|tie| format!("; not slab by slab, because {tie}")));
        text
    }

    /// Only of a parallel beam would anyone expect slabs.
    fn tie(&self) -> Option<String> {
        let is_slicewise = |kernel: &&Kernel| {
            kernel.projector().is_some_and(|own| own.projection.system.is_slicewise())
        };
        self.plan
            .tie
            .filter(|_| self.plan.kernels().iter().any(is_slicewise))
            .map(|tie| tie.to_string())
    }

    pub fn json(&self) -> Json {
        let mut figures = json!({"per": self.per, "moved_bytes": moved(self.traffic()), "slopes_measured": self.plan.target.slopes.is_some()});
        figures["slabs"] = json!(self.plan.slabs.map(
            |slabs| json!({"count": slabs.count, "slices": slabs.thickness, "passes": slabs.passes})
        ));
        figures["shards"] = json!(self.plan.shards.as_ref().map(|shards| {
            json!({"slices": Json::from_iter(shards.slices.iter().map(|own| json!([own.start, own.end])))})
        }));
        figures["tied_because"] = json!(self.tie());
        for kind in Kind::ALL {
            let (bytes, traffic) = self.cache(kind);
            figures[kind.name()] = json!({"cached_bytes": bytes, "hit_rate": traffic.hit_rate(), "moved_bytes": moved(traffic),
                "seconds_per_byte": self.plan.target.slopes()[kind as usize]});
        }
        figures
    }
}

pub(super) fn moved(traffic: Traffic) -> Json {
    json!({"within_devices": traffic.local as u64, "between_devices": traffic.peer as u64,
        "host": traffic.host as u64, "scratch": traffic.scratch as u64, "in_place": traffic.viewed as u64})
}

impl fmt::Display for Residency<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(shards) = self.plan.shards.as_ref().filter(|_| self.plan.has_all_shards()) {
            for (device, slices) in shards.slices.iter().enumerate() {
                let Traffic { peer, .. } =
                    self.plan.traffic(self.block, |flow| flow.step.device == device);
                let (bytes, per) = (Bytes(peer as u64), self.per);
                writeln!(
                    f,
                    "device {device} keeps slices {slices:?} and receives {bytes} each {per}"
                )?;
            }
            return Ok(());
        }
        let slopes = if self.plan.target.slopes.is_some() { "measured" } else { "assumed" };
        writeln!(f, "caches            holds   hits  ms/GiB, {slopes}")?;
        for kind in Kind::ALL {
            let ((bytes, traffic), slope) =
                (self.cache(kind), self.plan.target.slopes()[kind as usize]);
            writeln!(
                f,
                "  {:<11}{:>10}{:>6.0}%{:>8.1}",
                kind.name(),
                Bytes(bytes),
                100.0 * traffic.hit_rate(),
                1e3 * slope * f64::from(1 << 30)
            )?;
        }
        let Traffic { viewed, local, peer, host, scratch, .. } = self.traffic();
        let [viewed, local, peer, host, scratch] =
            [viewed, local, peer, host, scratch].map(|bytes| Bytes(bytes as u64));
        writeln!(
            f,
            "each {} moves {host} to and from the host, {scratch} to and from scratch, {peer} between devices and {local} within them, and uses {viewed} in place",
            self.per
        )
    }
}
