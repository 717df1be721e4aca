//! How the ranks end a piece of work together, however it went on each.
//!
//! Each sends all others one last message, which says whether it has failed. A rank that waits for
//! one which has failed fails too, and so does one that merely hears of it. Once all have ended,
//! every rank has the same last messages, and so blames the same rank.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Post, Ranks, Topic, Words, decoded};
use crate::error::{Error, Result};

/// How often a busy rank looks for another's failure.
const LISTEN_EVERY: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
struct Failure {
    cause: Cause,
    message: String,
}

/// The first of these that any rank has is the job's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Cause {
    /// The job was cancelled and its checkpoint is saved, which is no rank's fault.
    Interrupted,
    Own,
    /// Another rank had failed before, which may be why this one did.
    Later,
}

impl Post {
    /// A rank that has ended with a failure, if one has.
    fn failed(&mut self) -> Result<Option<usize>> {
        self.collect()?;
        for (rank, inbox) in self.inbox.iter().enumerate() {
            let ending = inbox.iter().find(|(tag, _)| *tag == Topic::Ending.tag());
            if let Some((_, words)) = ending
                && decoded::<Option<Failure>>(words)?.is_some()
            {
                return Ok(Some(rank));
            }
        }
        Ok(None)
    }
}

impl Ranks {
    /// Does some work on every rank, and fails on all if it fails on any. The error names that rank,
    /// unless all had the same one.
    ///
    /// The library's own calls do this. Put it around whatever of yours may fail on one rank alone,
    /// since the others would wait for that one for ever.
    pub fn together<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.are_several() {
            return work();
        }
        self.post().depth += 1;
        let outcome = catch_unwind(AssertUnwindSafe(work));
        self.post().depth -= 1;
        let is_outermost = self.post().depth == 0;
        match outcome {
            Ok(outcome) if is_outermost => self.end(outcome),
            Ok(outcome) => outcome,
            Err(panic) => {
                let bug =
                    Error::Invalid("it has panicked, which is a bug; please report it".into());
                let _ = is_outermost.then(|| self.end::<()>(Err(bug)));
                resume_unwind(panic)
            }
        }
    }

    /// Fails if another rank has. It is cheap enough for every step.
    pub(crate) fn listen(&self) -> Result<()> {
        if !self.are_several() || self.post().listened.elapsed() < LISTEN_EVERY {
            return Ok(());
        }
        let mut post = self.post();
        post.listened = Instant::now();
        post.failed()?.map_or(Ok(()), |rank| Err(self.left(rank)))
    }

    fn end<T>(&self, outcome: Result<T>) -> Result<T> {
        let is_later = self.post().failed()?.is_some();
        let own = outcome.as_ref().err().map(|error| {
            let cause = match error {
                Error::Interrupted { .. } => Cause::Interrupted,
                _ if is_later => Cause::Later,
                _ => Cause::Own,
            };
            Failure { cause, message: error.to_string() }
        });
        self.tell(self.others(), Topic::Ending, &own)?;
        let others = self.others().map(|rank| decoded(&self.last_message(rank)?));
        let mut all = others.collect::<Result<Vec<Option<Failure>>>>()?;
        all.insert(self.rank, own);
        self.take_memory_from(None);

        let failures = all.iter().enumerate().filter_map(|(rank, own)| Some((rank, own.as_ref()?)));
        let Some((rank, Failure { cause, message })) = failures.min_by_key(|(_, own)| own.cause)
        else {
            return outcome;
        };
        let is_everywhere =
            all.iter().all(|own| own.as_ref().is_some_and(|own| own.message == *message));
        match (outcome, *cause == Cause::Interrupted) {
            (outcome, is_common) if is_everywhere || is_common && rank == self.rank => outcome,
            (_, true) => Err(Error::other(message.clone())),
            (Err(own), _) if rank == self.rank => {
                Err(own.explained(format!("{}: {message}", self.name(rank))))
            }
            _ => Err(Error::other(format!("{}: {message}", self.name(rank)))),
        }
    }

    /// Waits for a rank's ending, and drops what it sent before that nobody has asked for.
    fn last_message(&self, rank: usize) -> Result<Words> {
        self.wait(|post| {
            let mut sent = std::iter::from_fn(|| post.inbox[rank].pop_front());
            Ok(sent.find(|(tag, _)| *tag == Topic::Ending.tag()).map(|(_, words)| words))
        })
    }
}
