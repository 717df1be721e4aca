//! Runs a reconstruction, into files or into arrays.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::thread;

use ndarray::Array3;

use super::checkpoints::{CHECKPOINT, Checkpoints};
use super::cleaning::MENDED;
use super::graph::{Goal, Reconstruction, VOLUME};
use super::machine::DEVICE;
use super::outputs::{
    self, Destination, MadeFolder, OVERWRITE, PROFILE, Place, REPORT, TextFile, U16,
};
use super::setup::Pixels;
use super::{Context, Event, Inputs, Job, Machine, Purpose, Summary, notes};
use crate::algorithms::Meaning;
use crate::error::{Error, Result};
use crate::io::{OutputFile, Preview};
use crate::settings::Role;
use crate::{
    Bindings, GpuArray, LoadedPlan, Pool, Profile, Ranks, Report, Sink, State, Timings, memory,
};

impl Job<'_> {
    /// Reconstructs into a `.npy`, `.tif` or `.h5` file, or into a `folder/` of TIFF slices. A
    /// preview and notes go beside it.
    pub fn write(self, output: impl AsRef<Path>) -> Result<Summary> {
        Ok(self.reconstruct(Some(output.as_ref()), None)?.0)
    }

    /// Reconstructs into an array, `(z, y, x)`. Each of several ranks gets all of it.
    pub fn volume(self) -> Result<(Array3<f32>, Summary)> {
        let (mut summary, _) = self.reconstruct(None, None)?;
        Ok((summary.arrays.remove(VOLUME).expect("it has no file"), summary))
    }

    /// Reconstructs into an array from a caller's pool, by default on that pool's GPU. There the
    /// plan's working memory is the pool's too. Projections that are a [`GpuArray`] stay on the GPU,
    /// but for the few that the warnings and a search for the center look at.
    ///
    /// It waits for the result, so that it can warn of what is wrong with it.
    pub fn volume_on_gpu(mut self, pool: &dyn Pool) -> Result<(GpuArray, Summary)> {
        let given = &mut self.context.recipe.given;
        if given.get(&DEVICE).is_none() {
            given.0.insert(DEVICE.about.name, format!("cuda:{}", pool.stream().gpu()));
        }
        let (summary, volume) = self.reconstruct(None, Some(pool))?;
        Ok((volume.expect("it is from the pool"), summary))
    }

    fn reconstruct(
        self,
        output: Option<&Path>,
        pool: Option<&dyn Pool>,
    ) -> Result<(Summary, Option<GpuArray>)> {
        self.context.ranks.clone().together(|| self.reconstruct_share(output, pool))
    }

    /// One rank's part in that.
    fn reconstruct_share(
        self,
        output: Option<&Path>,
        pool: Option<&dyn Pool>,
    ) -> Result<(Summary, Option<GpuArray>)> {
        let ranks = &self.context.ranks.clone();
        if pool.is_some() && ranks.are_several() {
            return Err(Error::Usage(
                "the option `mpi` takes files or arrays on the host; move the arrays there".into(),
            ));
        }
        if output.is_none() && self.context.recipe.given.has(&U16) {
            return Err(Error::Usage(
                "an array does not use the option `u16`; drop it, or write to a file".into(),
            ));
        }
        let (file, mut context) = self.begin(Purpose::Reconstruct)?;
        // Opening a GPU takes about as long as finding the center.
        let given = context.recipe.given.clone();
        let (job, machine) = thread::scope(|scope| {
            let machine = scope.spawn(|| Machine::new(&given, ranks, output));
            let job = Reconstruction::new(
                file,
                &mut context,
                Pixels::Read,
                Goal::Volume { stays_on_gpu: pool.is_some() },
            );
            (job.map(|job| (job, context.began.elapsed())), machine.join())
        });
        let (job, opened) = job?;
        let (context, given) = (&context, &context.recipe.given);

        let files = array_files(context, output)?;
        let written = written(context, &files);
        outputs::protect(context, &job.setup.file, &job.inputs, &written)?;
        let folders = files.values().filter(|_| ranks.is_first());
        let _folders =
            Vec::from_iter(folders.filter_map(|path| MadeFolder::around(path, &written)));
        // The other ranks must find those.
        ranks.all_gather(())?;
        let on_gpu = pool.map(|pool| pool.allocate(job.grid.shape())).transpose()?;
        let mut destinations = destinations(context, &job, &files, &written, on_gpu)?;
        let text = |setting, endings: &[&str]| {
            given
                .optional(setting)
                .filter(|_| ranks.is_first())
                .map(|path| TextFile::create(path, endings, given.has(&OVERWRITE)))
                .transpose()
        };
        let (report, trace) = (text(&REPORT, &["json"])?, text(&PROFILE, &["json", "html"])?);
        let checkpoints = Checkpoints::open(context, &job.setup.cleaning)?;

        let mut machine = machine.unwrap_or_else(|panic| resume_unwind(panic))?.announced(context);
        let pool = pool.filter(|pool| machine.device().gpu() == Some(pool.stream().gpu()));
        if let Some(pool) = pool {
            machine = machine.borrowing(pool.available()?)?;
        }
        job.weighting
            .inspect(|weighting| context.events.note(&format!("FBP weights: {weighting}")));
        let held = destinations.values().filter(|own| matches!(own.place, Place::Memory(_)));
        let buffers = job.inputs.buffers.holding(held.count(), job.grid.shape());
        let mut loaded = machine.load_for(context, &job.graph, buffers)?;
        let advice = job.advise(context, loaded.plan())?;
        let floats = loaded.plan().peak_device_bytes().div_ceil(4) as usize;
        let workspace = pool.map(|pool| pool.allocate([1, 1, floats])).transpose()?;
        let compiled = context.began.elapsed();

        let scalars = job.outputs.iter().filter(|(name, _)| !destinations.contains_key(name));
        let mut scalars =
            BTreeMap::from_iter(scalars.map(|&(name, _)| (name, Array3::<f32>::zeros([1; 3]))));
        let sinks = scalars.iter_mut().map(|(&name, number)| (name, number as &mut dyn Sink));
        let sinks = sinks.chain(destinations.iter_mut().map(|(&name, array)| (name, array as _)));
        let run = execute(
            context,
            &mut loaded,
            (&job.inputs, workspace),
            sinks.collect(),
            &checkpoints,
            trace.is_some(),
        )?;
        let ran = context.began.elapsed();
        let arrays = destinations.iter_mut().filter_map(|(name, own)| match &mut own.place {
            Place::Memory(array) => Some((name, array)),
            Place::File(_) | Place::Gpu(_) => None,
        });
        scalars
            .iter_mut()
            .chain(arrays)
            .try_for_each(|(name, array)| loaded.gather(name, array))?;
        let (device, plan) = (machine.device().to_string(), loaded.plan().clone());
        let arrays = thread::scope(|scope| {
            // Unpinning gigabytes takes about as long as finishing the files.
            scope.spawn(move || drop((loaded, machine)));
            finish(destinations, ranks)
        })?;

        let mut figures = BTreeMap::new();
        for &(name, meaning) in &job.outputs {
            let Some(number) = scalars.get(name).map(|number| number[[0; 3]]) else { continue };
            if let (Meaning::Check { complaint }, false) = (meaning, number.is_finite()) {
                return Err(Error::Invalid(complaint.into()));
            }
            figures.extend(matches!(meaning, Meaning::Figure).then(|| (name.into(), number)));
            meaning.warning(number).inspect(|warning| context.events.warn(warning));
        }
        let Timings { waits: [read, write], total, .. } = run.timings;
        let (orbit, margins) = (job.setup.file.scan().orbit(), context.events.margins());
        let summary = Summary {
            device,
            algorithm: context.recipe.algorithm()?.name().into(),
            grid: job.grid,
            center_column: orbit.map(|orbit| orbit.detector.center_column),
            center_row: orbit.map(|orbit| orbit.detector.center_row),
            roll_deg: orbit.map(|orbit| orbit.detector.roll.to_degrees()),
            tilt_deg: orbit.map(|orbit| orbit.tilt.to_degrees()),
            center_error: margins.center,
            roll_error_deg: margins.roll,
            weighting: job.weighting,
            model: job.model,
            advice,
            figures,
            mended_pixels: scalars.get(MENDED).map_or(0, |count| count[[0; 3]] as u64),
            last_iteration: run.last_iteration,
            iterations: run.reports,
            warnings: context.events.warnings(),
            preview: output.map(outputs::preview_path),
            files: files.into_iter().map(|(name, path)| (name.into(), path)).collect(),
            arrays,
            plan: run.profile.as_ref().map_or(plan, |profile| profile.plan().clone()),
            profile: run.profile,
            read: opened + read,
            compile: compiled - opened,
            run: total.saturating_sub(read + write),
            write: write + context.began.elapsed() - ran,
        };
        if let Some((file, profile)) = trace.zip(summary.profile.as_ref()) {
            let text =
                if file.is_page() { profile.plan().to_html() } else { profile.to_trace_json() };
            file.finish(&text)?;
        }
        report.into_iter().try_for_each(|file| file.finish(&summary.to_json()))?;
        Ok((summary, on_gpu))
    }
}

/// The file of each array that has one.
fn array_files(
    context: &Context<'_>,
    output: Option<&Path>,
) -> Result<BTreeMap<&'static str, PathBuf>> {
    let mut files = BTreeMap::from_iter(output.map(|path| (VOLUME, path.to_owned())));
    for (&name, text) in &context.recipe.given.0 {
        let about = context.recipe.declared(name)?.about;
        files.extend(
            (about.role == Role::Output && about.names_file(text)).then(|| (name, text.into())),
        );
    }
    Ok(files)
}

/// Every file and folder that the run will write.
fn written(context: &Context<'_>, files: &BTreeMap<&str, PathBuf>) -> Vec<PathBuf> {
    let arrays = files.values().flat_map(|path| [path.clone(), OutputFile::notes_path_for(path)]);
    let others =
        [REPORT, PROFILE, CHECKPOINT].map(|setting| context.recipe.given.optional(&setting));
    arrays
        .chain(files.get(VOLUME).map(|path| outputs::preview_path(path)))
        .chain(others.into_iter().flatten())
        .collect()
}

fn destinations(
    context: &Context<'_>,
    job: &Reconstruction,
    files: &BTreeMap<&str, PathBuf>,
    written: &[PathBuf],
    on_gpu: Option<GpuArray>,
) -> Result<BTreeMap<&'static str, Destination>> {
    let (given, mut destinations) = (&context.recipe.given, BTreeMap::new());
    for &(name, meaning) in &job.outputs {
        let (Meaning::Array { complaint }, is_volume) = (meaning, name == VOLUME) else { continue };
        let (place, preview) = match (files.get(name), on_gpu) {
            (None, Some(array)) if is_volume => (Place::Gpu(array), None),
            (None, _) => (Place::Memory(memory::zeros(job.grid.shape())?), None),
            (Some(path), _) => {
                let notes = notes::of_reconstruction(context, &job.setup, &job.grid, is_volume)?;
                let u16 = given.optional(&U16).filter(|_| is_volume);
                let file = outputs::file(context, path, &job.grid, &notes, u16, written)
                    .map_err(Error::blame_options)?;
                let place = Place::File(Box::new(file.shared(&context.ranks, destinations.len())?));
                let preview = || {
                    Preview::create(outputs::preview_path(path), &job.grid, given.has(&OVERWRITE))
                };
                (place, is_volume.then(preview).transpose()?)
            }
        };
        destinations.insert(name, Destination { place, preview, complaint });
    }
    Ok(destinations)
}

/// Gives the files their names, and returns the arrays that have none.
fn finish(
    destinations: BTreeMap<&str, Destination>,
    ranks: &Ranks,
) -> Result<BTreeMap<String, Array3<f32>>> {
    let (mut arrays, mut previews, mut destinations) =
        (BTreeMap::new(), Vec::new(), Vec::from_iter(destinations));
    // If another run has taken the volume's name, nothing of this one may appear beside that.
    destinations.sort_by_key(|&(name, _)| name != VOLUME);
    for (name, Destination { place, preview, .. }) in destinations {
        previews.extend(preview);
        match place {
            Place::File(file) => file.finish()?,
            Place::Memory(array) => drop(arrays.insert(name.into(), array)),
            Place::Gpu(_) => {}
        }
    }
    previews.into_iter().try_for_each(|preview| preview.finish_among(ranks))?;
    Ok(arrays)
}

/// What a run gives besides its outputs.
struct Run {
    timings: Timings,
    profile: Option<Profile>,
    /// Those that have metrics, a resumed run's earlier ones too.
    reports: Vec<Report>,
    last_iteration: Option<usize>,
}

fn execute(
    context: &Context<'_>,
    loaded: &mut LoadedPlan,
    (inputs, workspace): (&Inputs, Option<GpuArray>),
    sinks: Vec<(&str, &mut dyn Sink)>,
    checkpoints: &Checkpoints,
    profiled: bool,
) -> Result<Run> {
    let (events, resumed) = (&context.events, checkpoints.resumed());
    let seen = RefCell::new((
        resumed.map(State::iteration),
        resumed.map_or(Vec::new(), |state| state.reports().into()),
    ));
    let progress = |done| events.tell(Event::Progress(done));
    let tell = |report: &Report| {
        let (last, reports) = &mut *seen.borrow_mut();
        *last = Some(report.iteration);
        reports.extend((!report.scalars.is_empty()).then(|| report.clone()));
        events.tell(Event::Iteration(report))
    };
    let save = |state: &State| checkpoints.save(state);
    // Ending the run would lose all the work since the last checkpoint.
    let unsaved = |error: Error| {
        events.warn(&format!("a checkpoint was not saved, and the run goes on without it: {error}"))
    };
    let bindings = workspace.into_iter().fold(inputs.bindings(), Bindings::workspace);
    let bindings =
        sinks.into_iter().fold(bindings, |bindings, (name, sink)| bindings.output(name, sink));
    let mut bindings =
        resumed.into_iter().fold(bindings, Bindings::resume).progress(&progress).reports(&tell);
    if let Some(every) = checkpoints.interval() {
        bindings = bindings.checkpoints(every, &save);
        bindings.unsaved = Some(&unsaved);
    }
    events.started(loaded.plan(), checkpoints.interval().is_some());
    let outcome = match profiled {
        true => loaded.profile(bindings).map(|profile| (profile.timings, Some(profile))),
        false => loaded.run_with(bindings).map(|timings| (timings, None)),
    };
    let ((timings, profile), (last_iteration, reports)) =
        (outcome.map_err(|error| checkpoints.explain(error))?, seen.take());
    Ok(Run { timings, profile, reports, last_iteration })
}
