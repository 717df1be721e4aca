//! The whole way from a scan to a volume. The command line only fills in a [`Recipe`] and prints.
//!
//! `setup` applies the recipe to the scan's geometry, `graph` builds the reconstruction, `machine`
//! compiles it, and `reconstruct` runs it into `outputs`.

mod center;
mod checkpoints;
mod cleaning;
mod crop;
mod doubts;
mod events;
mod gradient;
mod graph;
mod host;
mod inputs;
mod machine;
mod model;
mod notes;
mod outputs;
mod preprocess;
mod project;
mod recipe;
mod reconstruct;
mod scan;
mod setup;
mod summary;
mod sweep;
mod volume;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Instant;

pub use events::Event;
pub use inputs::Inputs;
pub use machine::Machine;
pub use recipe::{OptionHelp, Purpose, Recipe};
pub use summary::Summary;

use crate::error::{Error, Result};
use crate::io::{Images, ScanFile};
use crate::plan::Plan;
use crate::ranks::Ranks;
use crate::settings::Role;
use events::Events;
use graph::{Goal, Reconstruction};
use setup::Pixels;

/// A scan with a [`Recipe`], ready to run.
///
/// ```no_run
/// use sinograph::{Job, Recipe};
///
/// let recipe = Recipe::new().with("center", "auto")?.with("rings", true)?;
/// let summary = Job::open("tooth.h5", &recipe)?.write("tooth.tif")?;
/// summary.warnings.iter().for_each(|warning| eprintln!("{warning}"));
/// # Ok::<(), sinograph::Error>(())
/// ```
///
/// It prints nothing. No output may be a file that it reads, and a run that fails leaves no part of
/// one.
#[must_use]
pub struct Job<'a> {
    file: ScanFile,
    context: Context<'a>,
}

/// All of a job but its scan.
struct Context<'a> {
    recipe: Recipe,
    /// What stands in for the files that options would name.
    arrays: BTreeMap<&'static str, Images>,
    command: Option<Vec<String>>,
    events: Events<'a>,
    ranks: Ranks,
    began: Instant,
}

impl<'a> Job<'a> {
    /// Opens a `scan.toml`, a scanner's own file, or the folder that holds one. It reads no pixels
    /// yet.
    pub fn open(path: impl AsRef<Path>, recipe: &Recipe) -> Result<Self> {
        let context = Context::new(recipe)?;
        let file = context.ranks.together(|| scan::open(path.as_ref(), &recipe.given))?;
        Ok(Self { file, context })
    }

    /// The same for a scan that is open already, or that [`ScanFile::new`] has made of arrays.
    pub fn new(file: ScanFile, recipe: &Recipe) -> Result<Self> {
        Ok(Self { file: scan::adopt(file, &recipe.given)?, context: Context::new(recipe)? })
    }

    /// Gives images in place of the file that an option such as `start`, `mask` or `prior` would
    /// name.
    pub fn with_images(mut self, option: &str, images: Images) -> Result<Self> {
        let about = self.context.recipe.declared(option)?.about;
        if !matches!(about.role, Role::Images(_)) {
            return Err(Error::Usage(format!("the option `{}` takes no images", about.name)));
        }
        // The notes keep this, so that a rerun from them fails for want of the images.
        self.context.recipe.given.0.insert(about.name, "<array>".into());
        self.context.arrays.insert(about.name, images);
        Ok(self)
    }

    /// Has the output's notes record these words as the `command` that made it.
    pub fn with_command(mut self, words: impl IntoIterator<Item = String>) -> Self {
        self.context.command = Some(words.into_iter().collect());
        self
    }

    /// Tells the listener what happens, from any thread. If it answers a
    /// [`Progress`](Event::Progress) or an [`Iteration`](Event::Iteration) with `Break`, the run is
    /// cancelled. Of several ranks, all but the first hear only of the start and the progress.
    pub fn watch(
        mut self,
        listener: impl Fn(Event<'_>) -> ControlFlow<()> + Send + Sync + 'a,
    ) -> Self {
        let is_first = self.context.ranks.is_first();
        self.context.events = Events::new(move |event| {
            match is_first || matches!(event, Event::Started { .. } | Event::Progress(_)) {
                true => listener(event),
                false => ControlFlow::Continue(()),
            }
        });
        self
    }

    /// The schedule that a reconstruction would run. It reads no pixels, and the images may be
    /// absent. With the options `device` and `memory_budget`, that device need not be on this
    /// machine.
    pub fn plan(self) -> Result<Plan> {
        let (file, mut context) = self.begin(Purpose::Plan)?;
        let reconstruction = Reconstruction::new(
            file,
            &mut context,
            Pixels::Unread,
            Goal::Volume { stays_on_gpu: false },
        )?;
        outputs::protect(&context, &reconstruction.setup.file, &reconstruction.inputs, &[])?;
        let plan = machine::plan(&context, &reconstruction.graph, reconstruction.inputs.buffers)?;
        reconstruction.advise(&context, &plan)?;
        Ok(plan)
    }

    /// What was understood of the scan, as a JSON object.
    pub fn info(self) -> Result<String> {
        self.context.recipe.check(Purpose::Info)?;
        Ok(format!("{:#}", notes::info(&self.file)?))
    }

    /// Checks the recipe, passes on the warnings so far, and applies the recipe's overrides to the
    /// scan.
    fn begin(self, purpose: Purpose) -> Result<(ScanFile, Context<'a>)> {
        let Self { file, context } = self;
        context.recipe.check(purpose)?;
        let file = scan::overridden(file, &context.recipe.given)?;
        context.events.warn_all(context.recipe.warnings.iter().chain(file.warnings()));
        Ok((file, context))
    }
}

impl Context<'_> {
    fn new(recipe: &Recipe) -> Result<Self> {
        let ((arrays, command, events), ranks) = (Default::default(), recipe.ranks()?);
        Ok(Self { recipe: recipe.clone(), arrays, command, events, ranks, began: Instant::now() })
    }
}

impl fmt::Debug for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job({:?}, {:?})", self.file.path(), self.context.recipe.given.0)
    }
}
