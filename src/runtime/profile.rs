//! When a run's steps were on the device, and what that adds up to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde_json::json;

use super::Timings;
use crate::data::Bytes;
use crate::graph::steps;
use crate::plan::{Action, Measured, Plan, Transfer, Whole};

/// A time during which a stream was at work, from the run's start. Unless the run is profiled, a
/// kernel's span goes on over the kernels that follow it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub step: usize,
    /// Its device, and its stream there.
    pub lane: [usize; 2],
    pub is_copy: bool,
    pub start: Duration,
    pub end: Duration,
}

/// The time that at least one of the spans covers.
fn covered<'a>(spans: impl Iterator<Item = &'a Span>) -> Duration {
    let mut spans: Vec<&Span> = spans.collect();
    spans.sort_by_key(|span| span.start);
    let add = |(total, reached): (Duration, Duration), span: &&Span| {
        (total + span.end.saturating_sub(span.start.max(reached)), reached.max(span.end))
    };
    spans.iter().fold(Default::default(), add).0
}

/// When a run's devices and its conveyor were at work.
#[derive(Clone, Debug)]
pub(super) struct Timeline {
    pub device: Vec<Span>,
    /// Reading and writing.
    pub host: [Vec<Span>; 2],
    pub total: Duration,
}

impl Timeline {
    pub fn timings(&self, plan: &Plan) -> Timings {
        let (all, device) = (steps(&plan.body), self.device.iter());
        let is_bound = |span: &&Span| {
            let whole = all[span.step].action.transfer().map(|transfer| &transfer.whole);
            matches!(whole, Some(Whole::Input(_) | Whole::Output(_)))
        };
        let [read, write] = self.host.each_ref().map(|spans| spans.iter().filter(is_bound));
        let busy = covered(device.clone());
        let with_reading = covered(device.clone().chain(read.clone()));
        let with_both = covered(device.clone().chain(read.clone()).chain(write.clone()));
        Timings {
            read: covered(read),
            kernels: covered(device.filter(|span| !span.is_copy)),
            write: covered(write),
            total: self.total,
            waits: [with_reading - busy, with_both - with_reading],
        }
    }
}

/// What [`LoadedPlan::profile`](crate::LoadedPlan::profile) measured. It prints as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The run's totals.
    pub timings: Timings,
    /// Each kernel that ran, the slowest first.
    pub kernels: Vec<KernelTime>,
    /// The bytes copied from the host to a device.
    pub uploaded_bytes: u64,
    /// And back.
    pub downloaded_bytes: u64,
    /// The share of the run, from 0 to 1, in which a device ran a kernel or a copy.
    pub busy_share: f64,
    timeline: Timeline,
    plan: Plan,
}

/// One kernel's part of a [`Profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTime {
    /// Its step's number in the plan.
    pub step: usize,
    /// What kind of kernel it is.
    pub name: String,
    /// How often it ran.
    pub launches: u64,
    /// How long that took in all.
    pub time: Duration,
}

impl Profile {
    pub(super) fn new(plan: &Plan, timeline: Timeline) -> Self {
        let (timings, spans) = (timeline.timings(plan), &timeline.device);
        let actions: Vec<&Action> = steps(&plan.body).iter().map(|step| &step.action).collect();
        let mut kernels = BTreeMap::new();
        for &Span { step, start, end, .. } in spans.iter().filter(|span| !span.is_copy) {
            let unused = || KernelTime {
                step,
                name: actions[step].title().1.into(),
                launches: 0,
                time: Duration::ZERO,
            };
            let kernel = kernels.entry(step).or_insert_with(unused);
            (kernel.launches, kernel.time) = (kernel.launches + 1, kernel.time + (end - start));
        }
        let mut kernels: Vec<KernelTime> = kernels.into_values().collect();
        kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.time));

        let bytes = |is_fetch: bool| {
            let goes = |action: &Action| matches!(action, Action::Fetch(_)) == is_fetch;
            plan.traffic(&plan.body, |flow| goes(&flow.step.action)).missed() as u64
        };
        // The time at the scratch file is the step's too, but that of the user's files is not.
        let is_scratch =
            |span: &&Span| actions[span.step].transfer().and_then(Transfer::array).is_some();
        let mut steps = vec![0.0; actions.len()];
        for span in spans.iter().chain(timeline.host.iter().flatten().filter(is_scratch)) {
            steps[span.step] += (span.end - span.start).as_secs_f64();
        }
        let measured = Some(Measured { total: timings.total.as_secs_f64(), steps });
        Self {
            timings,
            kernels,
            uploaded_bytes: bytes(true),
            downloaded_bytes: bytes(false),
            busy_share: covered(spans.iter()).div_duration_f64(timings.total),
            plan: Plan { measured, ..plan.clone() },
            timeline,
        }
    }

    /// The plan that ran. Each of its formats shows the measured times beside the estimates.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// A trace in Chrome's JSON format, which Perfetto opens: a process for each device with a
    /// track for each stream, and one for the host with the tracks `reading` and `writing`.
    pub fn to_trace_json(&self) -> String {
        let Timeline { device, host, .. } = &self.timeline;
        let lanes: BTreeSet<[usize; 2]> = device.iter().map(|span| span.lane).collect();
        let all = Vec::from_iter(steps(&self.plan.body).into_iter().map(|step| &step.action));
        let texts = Vec::from_iter(all.iter().map(|action| self.plan.describe(action)));
        let track = |process: usize, lane: usize, name: &str| {
            json!({"ph": "M", "name": "thread_name", "pid": process, "tid": lane + 1,
                "args": {"name": name}})
        };
        let slice = |process: usize, span: &Span, kind: &str| {
            let ((_, name), text) = (all[span.step].title(), &texts[span.step]);
            let [start, length] =
                [span.start, span.end - span.start].map(|time| time.as_nanos() as f64 / 1e3);
            let name = if span.is_copy { format!("{kind} {name}") } else { name.into() };
            json!({"ph": "X", "name": name, "cat": kind, "pid": process, "tid": span.lane[1] + 1,
                "ts": start, "dur": length, "args": {"step": span.step, "text": text}})
        };
        let stream =
            |[device, stream]: [usize; 2]| track(device + 1, stream, &format!("stream {stream}"));
        let mut events = Vec::from_iter(lanes.into_iter().map(stream));
        events.extend(
            device.iter().map(|span| slice(span.lane[0] + 1, span, all[span.step].title().0)),
        );
        for (lane, (name, kind)) in [("reading", "read"), ("writing", "write")].iter().enumerate() {
            events.push(track(0, lane, name));
            events.extend(host[lane].iter().map(|span| slice(0, span, kind)));
        }
        json!({"displayTimeUnit": "ms", "traceEvents": events}).to_string()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "step  kernel         launches    total ms     mean ms")?;
        for KernelTime { step, name, launches, time } in &self.kernels {
            let ms = time.as_secs_f64() * 1e3;
            writeln!(
                f,
                "{step:>4}  {name:<13}{launches:>10}{ms:>12.3}{:>12.3}",
                ms / *launches as f64
            )?;
        }
        writeln!(
            f,
            "copied {} to the device and {} from it",
            Bytes(self.uploaded_bytes),
            Bytes(self.downloaded_bytes)
        )?;
        write!(
            f,
            "the device was busy for {:.1}% of {:.3} s",
            100.0 * self.busy_share,
            self.timings.total.as_secs_f64()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_spans_count_once() {
        let span = |(start, end)| Span {
            step: 0,
            lane: [0; 2],
            is_copy: false,
            start: Duration::from_secs(start),
            end: Duration::from_secs(end),
        };
        assert_eq!(
            covered([(8, 9), (1, 5), (2, 3), (4, 6)].map(span).iter()),
            Duration::from_secs(6)
        );
    }
}
