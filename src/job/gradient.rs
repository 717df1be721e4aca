//! The gradient of a whole reconstruction, from the cleaning to the volume.

use std::mem;
use std::ops::Range;

use super::checkpoints::{CHECKPOINT, RESUME};
use super::crop::Crop;
use super::graph::{Goal, Reconstruction};
use super::machine::{DEVICE, MPI};
use super::outputs::{PROFILE, REPORT, U16};
use super::scan::IS_AXIS_HORIZONTAL;
use super::setup::{Pixels, Setup};
use super::{Event, Job, Machine, Purpose};
use crate::algorithms::options::MASK;
use crate::data::SCALAR;
use crate::error::{Error, Result};
use crate::{Pool, Sink, Source, Tensor};

const COTANGENT: &str = "volume's gradient";

impl Job<'_> {
    /// Takes some scalar's gradient with respect to the volume back through the reconstruction.
    ///
    /// Each of the `wanted` sinks gets the gradient with respect to what it is named after: the
    /// `projections`, `flats` or `darks`, an option's images such as the `start`, or the number of an
    /// option such as `regularization` or `relaxation`, in the shape `[1, 1, 1]`. A center or a roll
    /// that is found from the images counts as a constant. A `pool` lends the working memory, as in
    /// [`volume_on_gpu`](Self::volume_on_gpu). The reconstruction's own notes and warnings are not
    /// repeated.
    pub fn gradients(
        mut self,
        of_volume: &dyn Source,
        wanted: Vec<(&str, &mut dyn Sink)>,
        pool: Option<&dyn Pool>,
    ) -> Result<()> {
        let given = &mut self.context.recipe.given;
        let files = [CHECKPOINT, RESUME, REPORT, PROFILE].map(|own| own.about.name);
        let turned = (given.optional(&IS_AXIS_HORIZONTAL) == Some(true))
            .then_some(IS_AXIS_HORIZONTAL.about.name);
        let mut refused = files.into_iter().chain([U16.about.name, MPI.about.name]).chain(turned);
        if let Some(name) = refused.find(|name| given.0.contains_key(name)) {
            return Err(Error::Usage(format!(
                "a gradient cannot take the option `{name}`; drop it"
            )));
        } else if let Some(pool) = pool.filter(|_| given.get(&DEVICE).is_none()) {
            given.0.insert(DEVICE.about.name, format!("cuda:{}", pool.stream().gpu()));
        }
        let (file, mut context) = self.begin(Purpose::Reconstruct)?;
        let names = Vec::from_iter(wanted.iter().map(|&(name, _)| name));
        let goal = Goal::Other(&|volume, setup, solved| put_out(&names, volume, setup, solved));
        let events = mem::take(&mut context.events);
        let job = Reconstruction::new(file, &mut context, Pixels::Read, goal)?;
        context.events = events;
        context.events.warn_all(&context.recipe.algorithm()?.gradient_warning);

        let mut machine = Machine::for_job(&context, None)?;
        let pool = pool.filter(|pool| machine.device().gpu() == Some(pool.stream().gpu()));
        if let Some(pool) = pool {
            machine = machine.borrowing(pool.available()?)?;
        }
        let mut loaded = machine.load_for(&context, &job.graph, job.inputs.buffers)?;
        let progress = |done| context.events.tell(Event::Progress(done));
        let mut bindings = job.inputs.bindings().input(COTANGENT, of_volume).progress(&progress);
        if let Some(pool) = pool {
            let floats = loaded.plan().peak_device_bytes().div_ceil(4) as usize;
            bindings = bindings.workspace(pool.allocate([1, 1, floats])?);
        }
        loaded
            .run_with(wanted.into_iter().fold(bindings, |all, (name, sink)| all.output(name, sink)))
            .map(drop)
    }
}

fn put_out(names: &[&str], volume: Tensor<'_>, setup: &Setup, solved: &Range<usize>) -> Result<()> {
    let g = volume.graph();
    // Released checkpoints know this option as an input of another name.
    let inputs = Vec::from_iter(
        names.iter().map(|&name| if name == "white_level" { "white level" } else { name }),
    );
    let gradients = g.gradients_by_name(volume.dot(g.input(COTANGENT, volume.shape())), &inputs);
    for (&name, gradient) in names.iter().zip(gradients) {
        let gradient = gradient.filter(|_| name != MASK.about.name).ok_or_else(|| {
            Error::Usage(format!(
                "this reconstruction has no gradient with respect to `{name}`; leave that out"
            ))
        })?;
        g.output(name, uncropped(name, gradient, setup, solved));
    }
    g.check()
}

/// The graph has only the part of each array that is read. The rest has a gradient of zero.
fn uncropped<'g>(
    name: &str,
    gradient: Tensor<'g>,
    setup: &Setup,
    solved: &Range<usize>,
) -> Tensor<'g> {
    let (g, Crop { views, every, rows, columns, .. }) = (gradient.graph(), &setup.crop);
    let whole @ [_, height, width] = setup.file.scan().shape();
    let pixels = |images: Tensor<'g>| images.crop(1, rows.clone()).crop(2, columns.clone());
    match name {
        "projections" => {
            g.transpose(whole, |all| pixels(all.every(0, views.clone(), *every)), gradient)
        }
        "flats" | "darks" => g.transpose([gradient.shape()[0], height, width], pixels, gradient),
        _ if gradient.shape() == SCALAR => gradient,
        _ => g.transpose(setup.grid.shape(), |all| all.crop(0, solved.clone()), gradient),
    }
}
