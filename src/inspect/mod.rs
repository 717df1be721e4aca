//! A plan for people and their tools: as text, JSON, DOT and HTML, and dumped pass by pass.
//! Users' names are escaped in each.

mod dot;
mod figures;
mod html;
mod json;
mod page;
mod residency;
mod text;

use std::fs;
use std::path::{Path, PathBuf};

use crate::codegen;
use crate::error::{Error, Result};
use crate::geometry::Family;
use crate::graph::{Block, Level, Loop, Statement};
use crate::plan::{Plan, Step};

const PLAN_FILES: [&str; 4] = ["plan.txt", "plan.json", "plan.dot", "plan.html"];

impl Plan {
    /// Writes into a folder the graph after each pass (if
    /// [`keep_stages`](crate::Options::keep_stages) was set), the plan in every format, and each
    /// kernel's CUDA source. It replaces the files of an earlier dump and leaves any others.
    pub fn dump_to(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let stages = self
            .stages
            .iter()
            .enumerate()
            .map(|(index, (pass, text))| (format!("pass-{index}-{pass}.txt"), text.clone()));
        let formats = [format!("{self}\n"), self.to_json(), self.to_dot(), self.to_html()];
        let plans = PLAN_FILES.map(String::from).into_iter().zip(formats);
        let kernels = codegen::generate(self)
            .into_iter()
            .map(|(step, code)| (format!("step-{step}.cu"), code.source));

        let write = || {
            fs::create_dir_all(folder)?;
            // Writing to a link would change the file behind it.
            let mut old =
                dump_files(folder).into_iter().filter(|path| path.symlink_metadata().is_ok());
            old.try_for_each(fs::remove_file)?;
            stages
                .chain(plans)
                .chain(kernels)
                .try_for_each(|(name, text)| fs::write(folder.join(name), text))
        };
        write().map_err(|error| {
            Error::file_with_source(
                folder,
                format!("cannot write the dump ({error}); choose another folder"),
                error,
            )
        })
    }
}

/// The files that a dump into this folder replaces or removes. Stale ones would pass for part of
/// the new plan.
pub(crate) fn dump_files(folder: &Path) -> Vec<PathBuf> {
    let names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    let numbered = names.filter(|name| name.to_str().is_some_and(is_numbered_dump));
    numbered.chain(PLAN_FILES.map(Into::into)).map(|name| folder.join(name)).collect()
}

fn is_numbered_dump(name: &str) -> bool {
    let is_number = |text: &str| text.parse::<usize>().is_ok();
    match name.split(['-', '.']).collect::<Vec<_>>()[..] {
        ["pass", number, _, "txt"] | ["step", number, "cu"] => is_number(number),
        _ => false,
    }
}

/// A loop's first and last step, its trips and its depth.
struct LoopSpan {
    steps: [usize; 2],
    trips: usize,
    depth: usize,
    heading: String,
    over_tiles: bool,
    watches: Option<String>,
}

fn heading(inner: &Loop<Step>, depth: usize) -> String {
    match (inner.tiles, inner.trips) {
        (None, trips) if inner.segments.is_some() => {
            format!("for i{depth} in a segment of up to {trips}")
        }
        (None, trips) => format!("for i{depth} in 0..{trips}"),
        (Some(_), 1) => "for 1 tile".into(),
        (Some(Level::Bands), trips) => format!("for {trips} bands"),
        (Some(Level::Blocks), trips) => format!("for {trips} blocks"),
        (Some(Level::Parts), trips) => format!("for {trips} parts"),
        (Some(Level::Slabs), trips) => format!("for {trips} slabs"),
    }
}

/// What the host looks at after each trip of a solver's loop.
fn watches(plan: &Plan, inner: &Loop<Step>) -> Option<String> {
    let (watch, label) =
        (inner.watch.as_ref()?, |carry: usize| plan.label(inner.carries[carry].current));
    let reports = watch.reports.iter().zip(watch.state..);
    let reports = reports.map(|(name, carry)| format!(", report {} as {name:?}", label(carry)));
    let until = watch.stop().map(|carry| format!(", until {}", label(carry)));
    Some(["stop if a NaN check fails".into()].into_iter().chain(reports).chain(until).collect())
}

/// In a nest, a wait for a later step is for its run in the trip before.
fn waits_for_previous_trip(step: &Step, wait: usize) -> bool {
    wait > step.id
}

/// Each step with the trips of the loops around it, and the loops that have steps.
fn flatten(plan: &Plan) -> (Vec<(&Step, Vec<usize>)>, Vec<LoopSpan>) {
    fn walk<'a>(
        plan: &Plan,
        block: &'a Block<Step>,
        around: &[usize],
        steps: &mut Vec<(&'a Step, Vec<usize>)>,
        loops: &mut Vec<LoopSpan>,
    ) {
        for statement in block {
            match statement {
                Statement::Step(step) => steps.push((step, around.to_vec())),
                Statement::Loop(inner) => {
                    let first = steps.len();
                    walk(plan, &inner.body, &[around, &[inner.trips]].concat(), steps, loops);
                    if steps.len() > first {
                        loops.push(LoopSpan {
                            steps: [first, steps.len() - 1],
                            trips: inner.trips,
                            depth: around.len(),
                            heading: heading(inner, around.len()),
                            over_tiles: inner.tiles.is_some(),
                            watches: watches(plan, inner),
                        });
                    }
                }
            }
        }
    }
    let (mut steps, mut loops) = (Vec::new(), Vec::new());
    walk(plan, &plan.body, &[], &mut steps, &mut loops);
    (steps, loops)
}

/// What a step moves between two devices each time that its nest runs.
fn exchanged_bytes(plan: &Plan, step: &Step) -> u64 {
    step.action.copied().map_or(0, |_| plan.step_traffic(step, 1.0).peer as u64)
}

/// A projector's family of kernels.
fn family(step: &Step) -> Option<&'static str> {
    let system = &step.action.kernel()?.projector()?.projection.system;
    Some(match system.family {
        _ if system.fourier.is_some() => "fourier",
        Family::General => "general",
        Family::Upright(_) => "upright",
        Family::Slicewise => "slicewise",
    })
}
