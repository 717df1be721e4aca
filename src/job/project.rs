//! The projector and its adjoint, from images to a file.

use std::path::Path;

use super::outputs::{self, OVERWRITE};
use super::{Event, Inputs, Job, Machine, Purpose, center, model, notes, volume};
use crate::error::{Error, Result};
use crate::io::{Images, OutputFile};
use crate::{Graph, Source};

impl Job<'_> {
    /// Writes the line integrals through a volume on the scan's grid, and returns the warnings.
    pub fn project(self, volume: Images, output: impl AsRef<Path>) -> Result<Vec<String>> {
        self.apply(volume, output.as_ref(), false)
    }

    /// The same for the exact adjoint of [`project`](Self::project).
    pub fn backproject(self, projections: Images, output: impl AsRef<Path>) -> Result<Vec<String>> {
        let views = self.file.scan().shape()[0];
        self.apply(projections.into_views(Some(views)), output.as_ref(), true)
    }

    fn apply(self, input: Images, path: &Path, is_adjoint: bool) -> Result<Vec<String>> {
        let (file, context) = self.begin(Purpose::Project)?;
        let (given, events) = (&context.recipe.given, &context.events);
        center::check_given(given)?;
        let (graph, grid, mut inputs) =
            (Graph::new(), volume::grid(&file, file.scan(), given)?, Inputs::default());
        let model = model::choose(given, None, file.scan(), &grid)?;
        let a = graph.projector(file.scan(), &grid).with_model(model)?;
        let (shape, remedy) = match is_adjoint {
            true => (a.range(), "its axes must be (view, row, column)"),
            false => (a.domain(), "give its shape under [volume] or with the option `shape`"),
        };
        if input.shape() != shape {
            let message = format!(
                "it has the shape {:?}, but the scan needs {shape:?}; {remedy}",
                input.shape()
            );
            return Err(Error::file(input.paths().next().unwrap_or_default(), message));
        }
        let source = inputs.images(&graph, "input", input);
        let result = if is_adjoint { a.adjoint(source) } else { a.forward(source) };
        graph.output("output", result);

        outputs::protect(
            &context,
            &file,
            &inputs,
            &[path.into(), OutputFile::notes_path_for(path)],
        )?;
        let mut output = OutputFile::create(path, result.shape(), given.has(&OVERWRITE))
            .map_err(Error::blame_options)?;
        if is_adjoint {
            output = output.with_voxel_mm(grid.voxel_mm()).in_pixels(!file.has_pixel_size());
        }
        output = output
            .with_notes(&notes::of_output(&context, &file, file.scan(), &grid).to_string())?;

        let machine = Machine::for_job(&context, Some(path))?;
        let mut loaded =
            machine.load_for(&context, &graph, inputs.buffers.writing(result.shape()))?;
        events.started(loaded.plan(), false);
        let progress = |done| events.tell(Event::Progress(done));
        loaded.run_with(inputs.bindings().output("output", &mut output).progress(&progress))?;
        output.finish()?;
        Ok(events.warnings())
    }
}
