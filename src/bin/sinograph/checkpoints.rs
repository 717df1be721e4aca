//! Saving and resuming a solve.

use std::cell::Cell;
use std::path::PathBuf;

use std::time::Duration;

use clap::Args;

use sinograph::io::Checkpoint;
use sinograph::{Error, State};

use crate::console::{Failure, Outcome, note};
use crate::job::Algorithm;

#[derive(Args)]
#[command(next_help_heading = "Checkpoints")]
pub struct CheckpointOptions {
    /// Save the solver's state to this file: at intervals, on Ctrl-C and at the end
    #[arg(long, value_name = "FILE")]
    pub checkpoint: Option<PathBuf>,
    /// The interval
    #[arg(long, value_name = "SECONDS", default_value = "600", requires = "checkpoint")]
    checkpoint_every: u64,
    /// Go on from a checkpoint [default: that of --checkpoint]
    #[arg(long, value_name = "FILE")]
    resume: Option<Option<PathBuf>>,
}

pub struct Checkpoints {
    pub every: Duration,
    pub resumed: Option<(PathBuf, State)>,
    pub file: Option<(PathBuf, Checkpoint)>,
    /// The iteration that the file holds, once this run has written it.
    saved: Cell<Option<usize>>,
}

impl CheckpointOptions {
    pub fn check(&self, algorithm: Algorithm) -> Outcome {
        let iterative = algorithm.is_iterative();
        algorithm.refuse_unused(&[
            ("--checkpoint", self.checkpoint.is_some(), iterative),
            ("--resume", self.resume.is_some(), iterative),
        ])?;
        match (&self.resume, &self.checkpoint) {
            (Some(None), None) => {
                Err(Failure::Usage("--resume needs a file, or --checkpoint".into()))
            }
            _ => Ok(()),
        }
    }

    pub fn open(self, overwrite: bool) -> Outcome<Checkpoints> {
        let from = self.resume.and_then(|path| path.or(self.checkpoint.clone()));
        let resumed =
            from.map(|path| Checkpoint::read(&path).map(|state| (path, state))).transpose()?;
        let file = self.checkpoint.map(|path| {
            let is_resumed = resumed
                .as_ref()
                .is_some_and(|(from, _)| from.canonicalize().ok() == path.canonicalize().ok());
            Checkpoint::create(&path, overwrite || is_resumed).map(|file| (path, file))
        });
        let file = file.transpose()?;
        if let Some((path, state)) = &resumed {
            note(format!("resuming from {} after iteration {}", path.display(), state.iteration()));
        }
        Ok(Checkpoints {
            every: Duration::from_secs(self.checkpoint_every),
            resumed,
            file,
            saved: Cell::new(None),
        })
    }
}

impl Checkpoints {
    pub fn save(&self, state: &State) -> sinograph::Result<()> {
        self.file.iter().try_for_each(|(_, file)| file.write(state))?;
        self.saved.set(Some(state.iteration()));
        Ok(())
    }

    /// A run's error, with the file that it concerns.
    pub fn explain(&self, error: Error) -> Failure {
        match (error, &self.resumed, self.file.as_ref().zip(self.saved.get())) {
            (Error::Resume(reason), Some((path, _)), _) => Error::file(
                path,
                format!(
                    "cannot resume, because {reason}; repeat that run's command, or drop --resume"
                ),
            )
            .into(),
            (Error::Cancelled, _, Some(((path, _), iteration))) => Failure::Failed(format!(
                "interrupted; {} holds iteration {iteration}, and the same command with --resume \
                 goes on from there",
                path.display()
            )),
            (Error::Cancelled, ..) if self.file.is_some() => {
                Failure::Failed("interrupted before any new iteration".into())
            }
            (error, ..) => error.into(),
        }
    }
}
