//! A reconstruction's graph: the scan's clean line integrals, the other files that the recipe
//! names, and the algorithm.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use super::inputs::Inputs;
use super::setup::{Pixels, Rays, Setup};
use super::{Context, model, volume};
use crate::algorithms::options::{MASK, STARTS_FROM_FBP};
use crate::algorithms::{
    Arrays, Fbp, Kind, Made, Meaning, Weighting, bin, subtract_outside, surroundings,
    zero_outside_field,
};
use crate::error::{Error, Result};
use crate::geometry::CUBIC_REACH;
use crate::io::{Images, ScanFile};
use crate::settings::values::{self, Span};
use crate::settings::{Declared, Given, Role, Setting, declare};
use crate::{Beam, Graph, Grid, Model, Plan, Shape, Source, Tensor};

const SLICES: Setting<Span> = Setting::new(
    "slices",
    "A:B",
    "Reconstruct only these slices, from 0 and without B, and read only the rows that see them",
    values::span,
)
.separator(':');
const CIRCLE: Setting<bool> =
    Setting::flag("circle", "Set the volume to zero outside the field of view");
const OUTSIDE: Setting<&str> = Setting::choice(
    "outside",
    "For a solver on a region, first subtract the rest of the object as this method finds it",
    &["fbp", "fdk"],
    |name| name,
)
.excludes("algorithm=fbp");

pub(super) fn options() -> Vec<Declared> {
    declare![SLICES, CIRCLE, OUTSIDE]
}

/// The name of the graph's main output.
pub(super) const VOLUME: &str = "volume";

pub(super) struct Reconstruction {
    pub setup: Setup,
    pub graph: Graph,
    pub inputs: Inputs,
    /// That of the volume which is written.
    pub grid: Grid,
    /// The graph's outputs, the volume first.
    pub outputs: Vec<(&'static str, Meaning)>,
    pub weighting: Option<Weighting>,
    pub model: Model,
}

/// What a reconstruction's graph puts out.
#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    /// The host checks what passes through it. A volume that `stays_on_gpu` is checked there.
    Volume { stays_on_gpu: bool },
    /// Whatever this makes of the volume.
    Other(&'a PutOut<'a>),
}

/// It gets the volume, and the slices that are solved for.
type PutOut<'a> = dyn Fn(Tensor<'_>, &Setup, &Range<usize>) -> Result<()> + 'a;

impl Reconstruction {
    pub fn new(
        file: ScanFile,
        context: &mut Context<'_>,
        pixels: Pixels,
        goal: Goal<'_>,
    ) -> Result<Self> {
        let mut setup = Setup::new(file, context, pixels)?;
        let (algorithm, given) =
            (context.recipe.algorithm()?.clone(), context.recipe.given.clone());
        if given.has(&OUTSIDE) {
            check_outside(&setup, algorithm.kind)?;
        }
        let model = model::choose(&given, Some(algorithm.kind), &setup.scan, &setup.grid)?;
        let [wanted, solved] =
            slices(&mut setup, &given, algorithm.kind, model).map_err(Error::blame_options)?;
        let (graph, mut inputs) = (Graph::new(), Inputs::default());
        let a =
            graph.projector(&setup.scan, &setup.grid.sliced(solved.clone())?).with_model(model)?;
        let runs_fbp = algorithm.kind == Kind::Analytic
            || given.has(&OUTSIDE)
            || STARTS_FROM_FBP.iter().any(|start| given.holds(start));
        let weighting = runs_fbp.then(|| Fbp::weighting(a.scan(), a.grid())).transpose()?;
        if runs_fbp && let Some(note) = Fbp::note(a.scan(), a.grid())? {
            context.events.note(&note);
        }

        let Rays { mut line_integrals, weights, mut made } = setup.rays(&graph, &mut inputs)?;
        let files = files(context, &setup, &solved)?;
        if pixels == Pixels::Read && context.ranks.is_first() {
            let found =
                volume::warnings(&setup, files.get(MASK.about.name), algorithm.kind, &given);
            // The run reads the same pixels, and will say what is wrong with them.
            context.events.warn_all(&found.unwrap_or_default());
        }
        let files = BTreeMap::from_iter(files.into_iter().map(|(name, images)| {
            let input = inputs.images(&graph, name, images);
            let is_mask = name == MASK.about.name;
            (name, if is_mask { setup.kept(bin(input.abs(), setup.crop.bin)) } else { input })
        }));

        if given.has(&OUTSIDE) {
            line_integrals = subtract_outside(&a, line_integrals)?;
        } else if algorithm.kind != Kind::Analytic {
            let good = files
                .get(MASK.about.name)
                .map_or(line_integrals, |bad| bad.choose(0.0, line_integrals));
            made.push(volume::outside_volume(&a, good));
        }
        let arrays =
            Arrays { line_integrals: line_integrals.named("line_integrals"), weights, files };
        let (mut volume, more, notes) =
            algorithm.build(&a, arrays, &given).map_err(Error::blame_options)?;
        if given.has(&CIRCLE) {
            volume = zero_outside_field(&a, volume).map_err(Error::blame_options)?;
        }
        made.extend(more);
        notes.iter().for_each(|note| context.events.note(note));
        if let Goal::Volume { stays_on_gpu: true } = goal {
            let complaint = "the volume is not finite; check the inputs for NaN and infinity, the \
                             projections' scale and the scan's lengths";
            // Zero times infinity or NaN is NaN.
            let (tensor, meaning) =
                ((volume * 0.0).sum().named("nan_check"), Meaning::Check { complaint });
            made.push(Made { name: "finite", tensor, meaning });
        }
        let volume =
            volume.named(VOLUME).crop(0, wanted.start - solved.start..wanted.end - solved.start);
        if let Goal::Other(put_out) = goal {
            put_out(volume, &setup, &solved)?;
        } else {
            made.iter().for_each(|made| graph.output(made.name, made.tensor));
            graph.output(VOLUME, volume);
        }

        let complaint =
            "the volume has overflowed; check the projections' scale and the scan's lengths";
        let others = made.iter().map(|made| (made.name, made.meaning));
        let outputs = [(VOLUME, Meaning::Array { complaint })].into_iter().chain(others).collect();
        let grid = setup.grid.sliced(wanted)?;
        inputs.buffers = inputs.buffers.writing(grid.shape());
        Ok(Self { setup, graph, inputs, grid, outputs, weighting, model })
    }

    /// Says if the detector is resampled, and if another projector would pay. Returns the latter.
    pub fn advise(&self, context: &Context<'_>, plan: &Plan) -> Result<Option<String>> {
        if self.model == Model::Resampled {
            context
                .events
                .note("the detector is rolled or tilted, and is resampled onto an upright one");
        }
        let options = (context.recipe.algorithm()?, &context.recipe.given);
        let advice = model::advice(plan, options, (self.model, &self.setup.scan, &self.grid));
        Ok(advice.inspect(|advice| context.events.note(advice)))
    }
}

fn check_outside(setup: &Setup, kind: Kind) -> Result<()> {
    let refusal = match (kind, Fbp::is_circle(&setup.scan, &setup.grid)) {
        (Kind::Analytic, _) => {
            "fbp does not use the option `outside`, as it is right on any region; drop it, or \
             choose another algorithm"
        }
        (_, false) => {
            "the option `outside` needs a scan that FBP takes whole: a level circle about z, with the \
             axis on the detector; drop it, and hold all of the object with the option `shape=fit`"
        }
        _ => return Ok(()),
    };
    Err(Error::Usage(refusal.into()))
}

/// The slices that are written, and those that are reconstructed: a solver must account for all
/// that their rays pass through.
fn slices(setup: &mut Setup, given: &Given, kind: Kind, model: Model) -> Result<[Range<usize>; 2]> {
    // A direct method pairs rows with slices, so it must not be given others.
    let has_spare_rows = kind == Kind::Direct
        && setup.scan.beam() == Beam::Parallel
        && setup.scan.shape()[1] > setup.grid.shape()[0];
    let all = (has_spare_rows || given.has(&OUTSIDE)).then_some(Span::ALL);
    let Some(slices) = given.optional(&SLICES).or(all) else {
        return Ok([(); 2].map(|()| 0..setup.grid.shape()[0]));
    };
    let (whole, grid) = (setup.scan.clone(), setup.grid);
    let wanted = Span::within(Some(slices), grid.shape()[0]);
    if given.has(&OUTSIDE) {
        // FBP needs the rows that see what is around those slices too.
        setup.grid = surroundings(&whole, &grid.sliced(wanted.clone())?)?;
        setup.look_at(Span::ALL)?;
        setup.grid = grid;
    } else if kind == Kind::Analytic {
        // A tilted detector's rows are interpolated from their neighbours, and a helix's are
        // compared with theirs.
        let is_helix = matches!(Fbp::weighting(&whole, &grid), Ok(Weighting::Helical));
        let margin = if model == Model::Resampled { CUBIC_REACH } else { 0 };
        setup.look_around(slices, margin + usize::from(is_helix))?;
    } else {
        setup.look_at(slices)?;
    }
    let seen = match kind {
        Kind::Analytic | Kind::Direct => wanted.clone(),
        Kind::Iterative(_) => {
            whole.slices_seen(&grid, whole.rows_seeing(&grid, wanted.clone())?)?
        }
    };
    setup.scan = setup.scan.among(whole);
    let solved = seen.start.min(wanted.start)..seen.end.max(wanted.end);
    Ok([wanted, solved])
}

/// The images that the options name: the mask for the scan's rays, and the `solved` slices of any
/// other.
fn files(
    context: &mut Context<'_>,
    setup: &Setup,
    solved: &Range<usize>,
) -> Result<BTreeMap<&'static str, Images>> {
    let mut files = BTreeMap::new();
    for (&name, text) in &context.recipe.given.0 {
        let about = context.recipe.declared(name)?.about;
        if !matches!(about.role, Role::Images(_)) || !about.names_file(text) {
            continue;
        }
        let (images, path) = match context.arrays.remove(name) {
            Some(images) => (images, Path::new(name)),
            None => (Images::open(text)?, Path::new(text)),
        };
        let images = match name == MASK.about.name {
            true => mask(images, path, setup)?,
            false => voxels(&images, path, setup.grid.shape(), solved.clone())?,
        };
        files.insert(name, images);
    }
    Ok(files)
}

fn voxels(images: &Images, path: &Path, shape: Shape, slices: Range<usize>) -> Result<Images> {
    match images.shape() {
        given if given == shape => images.cropped(slices, 0..shape[1], 0..shape[2]),
        given => {
            let message = format!(
                "it has the shape {given:?}, but the volume has {shape:?}; make it on the same grid"
            );
            Err(Error::file(path, message))
        }
    }
}

fn mask(images: Images, path: &Path, Setup { file, crop, .. }: &Setup) -> Result<Images> {
    let (given, range @ [_, rows, columns]) = (images.shape(), file.scan().shape());
    if given == [1, rows, columns] {
        return crop.frames(&images);
    }
    let message = format!(
        "it has the shape {given:?}; a mask needs the projections', {range:?}, or one image's"
    );
    let images = Some(images.into_projections()).filter(|images| images.shape() == range);
    crop.projections(&images.ok_or_else(|| Error::file(path, message))?)
}
