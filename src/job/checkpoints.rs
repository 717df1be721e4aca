//! Saving and resuming a job's solver.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use super::Context;
use super::cleaning::Cleaning;
use super::outputs::OVERWRITE;
use crate::error::{Error, Result};
use crate::io::{Checkpoint, paths};
use crate::settings::{Declared, Role, Setting, declare, values};
use crate::state::State;

pub(super) const CHECKPOINT: Setting<PathBuf> = Setting::path(
    "checkpoint",
    "FILE",
    "Save the solver's state to this file: at intervals, when interrupted and at the end",
);
const EVERY: Setting<u64> =
    Setting::new("checkpoint_every", "SECONDS", "The time between two checkpoints", values::whole)
        .default("600")
        .role(Role::Run)
        .needs(&["checkpoint"]);
/// An empty path stands for the checkpoint's.
pub(super) const RESUME: Setting<PathBuf> = Setting::path(
    "resume",
    "FILE",
    "Go on from this checkpoint, or from the one that this run saves to",
)
.bare("");

pub(super) fn options() -> Vec<Declared> {
    declare![CHECKPOINT, EVERY, RESUME]
}

pub(super) struct Checkpoints {
    every: Option<Duration>,
    resumed: Option<(PathBuf, State)>,
    /// Of several ranks, the first has it.
    file: Option<(PathBuf, Checkpoint)>,
    /// The iteration that the file holds, once this run has written it.
    saved: Cell<Option<usize>>,
}

impl Checkpoints {
    pub fn open(context: &Context<'_>, cleaning: &Cleaning) -> Result<Self> {
        let (given, saved_to) = (&context.recipe.given, context.recipe.given.optional(&CHECKPOINT));
        let from = match given.optional(&RESUME) {
            Some(path) if path.as_os_str().is_empty() => {
                Some(saved_to.clone().ok_or_else(|| {
                    Error::Usage(
                        "the option `resume` needs a file, or the option `checkpoint`".into(),
                    )
                })?)
            }
            named => named,
        };
        let resumed =
            from.map(|path| Checkpoint::read(&path).map(|state| (path, state))).transpose()?;
        let every = saved_to.is_some().then(|| Duration::from_secs(given.get(&EVERY)));
        let file = saved_to.filter(|_| context.ranks.is_first()).map(|path| {
            let is_resumed = resumed
                .as_ref()
                .is_some_and(|(from, _)| paths::resolved(from) == paths::resolved(&path));
            Checkpoint::create(&path, given.has(&OVERWRITE) || is_resumed).map(|file| (path, file))
        });
        let mut checkpoints =
            Self { every, file: file.transpose()?, resumed, saved: Cell::new(None) };
        if let Some((path, state)) = &mut checkpoints.resumed {
            context.events.note(&format!(
                "resuming from {} after iteration {}",
                path.display(),
                state.iteration()
            ));
            check_released_cleaning(state, cleaning).map_err(|error| checkpoints.explain(error))?;
        }
        Ok(checkpoints)
    }

    pub fn resumed(&self) -> Option<&State> {
        self.resumed.as_ref().map(|(_, state)| state)
    }

    /// The time between two saves, if the run makes any.
    pub fn interval(&self) -> Option<Duration> {
        self.every
    }

    pub fn save(&self, state: &State) -> Result<()> {
        self.file.iter().try_for_each(|(_, file)| file.write(state))?;
        self.saved.set(Some(state.iteration()));
        Ok(())
    }

    /// A run's error, with the file that it concerns.
    pub fn explain(&self, error: Error) -> Error {
        match (error, &self.resumed, self.file.as_ref().zip(self.saved.get())) {
            (Error::Resume(reason), Some((path, _)), _) => {
                let remedy = "repeat that run's options, or drop the option `resume`";
                Error::file_with_source(
                    path,
                    format!("cannot resume, because {reason}; {remedy}"),
                    Error::Resume(reason),
                )
            }
            (Error::Cancelled, _, Some(((path, _), iteration))) => {
                Error::Interrupted { checkpoint: path.clone(), iteration }
            }
            (error, ..) => error,
        }
    }
}

/// The first release's checkpoints have no checksum of the graph. Its command line gave a cleaned
/// scan's graph one more input instead, which held a checksum of the cleaning. This compares that
/// and removes it.
fn check_released_cleaning(state: &mut State, cleaning: &Cleaning) -> Result<()> {
    let stamp = crc32fast::hash(serde_json::json!(cleaning).to_string().as_bytes()) as f32;
    let expected =
        (*cleaning != Cleaning::default()).then(|| crc32fast::hash(&stamp.to_le_bytes()));
    match state.identity.graph.is_some()
        || state.identity.inputs.remove("cleaning options") == expected
    {
        true => Ok(()),
        false => Err(Error::Resume("it is from a run with other cleaning options".into())),
    }
}
