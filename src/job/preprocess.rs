//! The cleaned line integrals as a scan of their own.

use std::path::{Path, PathBuf, is_separator};

use ndarray::Array3;
use npyz::WriterBuilder;
use toml::{Table, Value, toml};

use super::outputs::{self, Destination, MadeFolder, OVERWRITE, Place};
use super::setup::{Pixels, Rays, Setup};
use super::{Event, Inputs, Job, Machine, Purpose, notes};
use crate::algorithms::Meaning;
use crate::error::{Error, Result};
use crate::io::staged::{self, Staged};
use crate::io::{InFile, OutputFile};
use crate::{Beam, Graph, Scan, Surface};

const SCAN: &str = "scan.toml";
const VECTORS: &str = "vectors.npy";

impl Job<'_> {
    /// Writes the cleaned line integrals to a `.npy`, `.tif` or `.h5` file with a `scan.toml` beside
    /// it, or to a `folder/` of TIFFs with a `scan.toml` in it. Returns the warnings.
    pub fn preprocess(self, output: impl AsRef<Path>) -> Result<Vec<String>> {
        let (path, (file, context)) = (output.as_ref(), self.begin(Purpose::Preprocess)?);
        let (events, overwrite) = (&context.events, context.recipe.given.has(&OVERWRITE));
        let setup = Setup::new(file, &context, Pixels::Read)?;
        let (g, mut inputs) = (Graph::new(), Inputs::default());
        let Rays { line_integrals, made, .. } = setup.rays(&g, &mut inputs)?;
        g.output("line integrals", line_integrals);
        made.iter().for_each(|made| g.output(made.name, made.tensor));

        let (folder, images) = match path.file_name() {
            Some(name) if !path.to_string_lossy().ends_with(is_separator) => {
                (path.with_file_name(""), name.to_string_lossy())
            }
            _ => (path.into(), "slice_*.tif".into()),
        };
        let vectors =
            setup.scan.orbit().is_none().then(|| npy(&setup.scan)).transpose().in_file(path)?;
        let mut texts = Vec::from_iter(vectors.map(|bytes| (folder.join(VECTORS), bytes)));
        texts.push((folder.join(SCAN), description(&setup, &images)?.to_string().into()));
        let mut written: Vec<PathBuf> = vec![path.into(), OutputFile::notes_path_for(path)];
        written.extend(texts.iter().map(|(path, _)| path.clone()));
        outputs::protect(&context, &setup.file, &inputs, &written)?;
        let _folder = MadeFolder::around(path, &written);
        texts.iter().try_for_each(|(path, _)| staged::check_free(path, overwrite))?;
        let notes = notes::of_output(&context, &setup.file, &setup.scan, &setup.grid);
        let file = OutputFile::create_among(path, setup.scan.shape(), overwrite, &written)
            .map_err(Error::blame_options)?
            .with_notes(&notes.to_string())?;
        let complaint = "the line integrals have overflowed; check the projections' scale";
        let mut output =
            Destination { place: Place::File(Box::new(file)), preview: None, complaint };

        let machine = Machine::for_job(&context, Some(path))?;
        let mut loaded =
            machine.load_for(&context, &g, inputs.buffers.writing(setup.scan.shape()))?;
        events.started(loaded.plan(), false);
        let progress = |done| events.tell(Event::Progress(done));
        let mut scalars = vec![Array3::zeros([1; 3]); made.len()];
        let bindings = inputs.bindings().output("line integrals", &mut output).progress(&progress);
        let named = made.iter().zip(&mut scalars);
        loaded.run_with(
            named.fold(bindings, |bindings, (made, scalar)| bindings.output(made.name, scalar)),
        )?;

        // Written first and named last, so that they never describe images which are not there.
        let stage = |(path, bytes): &(PathBuf, Vec<u8>)| {
            let staged = Staged::new(path)?;
            std::fs::write(staged.path(), bytes).in_file(path).map(|()| staged)
        };
        let staged = texts.iter().map(stage).collect::<Result<Vec<_>>>()?;
        if let Place::File(file) = output.place {
            file.finish()?;
        }
        staged.into_iter().try_for_each(|file| file.commit(overwrite))?;
        for (made, number) in made.iter().zip(scalars.iter().map(|scalar| scalar[[0; 3]])) {
            made.meaning.warning(number).inspect(|warning| events.warn(warning));
            if matches!(made.meaning, Meaning::Figure) {
                events.note(&format!("{}: {number}", made.name));
            }
        }
        Ok(events.warnings())
    }
}

/// The `scan.toml` of the cleaned images.
fn description(Setup { file, scan, grid, .. }: &Setup, images: &str) -> Result<Table> {
    let beam = if scan.beam() == Beam::Cone { "cone" } else { "parallel" };
    let mut geometry = toml! { beam = beam };
    let mut put =
        |key: &str, value: Option<Value>| geometry.extend(value.map(|value| (key.into(), value)));
    put("detector_shape", (scan.surface() != Surface::Flat).then(|| scan.surface().name().into()));
    put("vectors", scan.orbit().is_none().then(|| VECTORS.into()));
    if let Some(orbit) = scan.orbit() {
        let detector = orbit.detector;
        put("source_to_axis_mm", orbit.source_to_axis_mm.map(Value::from));
        put("source_to_detector_mm", orbit.source_to_detector_mm.map(Value::from));
        let is_known = file.has_pixel_size() || detector.pixel_mm != [1.0; 2];
        put("pixel_mm", is_known.then(|| detector.pixel_mm.to_vec().into()));
        put("center_column", Some(detector.center_column.into()));
        put("center_row", Some(detector.center_row.into()));
        put("roll_deg", Some(detector.roll.to_degrees().into()));
        put("tilt_deg", Some(orbit.tilt.to_degrees().into()));
        let rise = Some(orbit.rise_per_turn_mm).filter(|&mm| mm != 0.0);
        put("rise_per_turn_mm", rise.map(Value::from));
        put("rise_from_deg", rise.and(orbit.rise_from).map(|angle| angle.to_degrees().into()));
        put(
            "angles_deg",
            Some(Vec::from_iter(orbit.angles.iter().map(|angle| angle.to_degrees())).into()),
        );
    }
    // What is left to its default goes on following a later crop or bin.
    let (usual, mut volume) = (scan.default_grid()?, Table::new());
    let mut put =
        |key: &str, is_own: bool, value: Value| volume.extend(is_own.then(|| (key.into(), value)));
    put(
        "shape",
        grid.shape() != usual.shape(),
        grid.shape().map(|count| count as i64).to_vec().into(),
    );
    put("voxel_mm", grid.voxel_mm() != usual.voxel_mm(), grid.voxel_mm().to_vec().into());
    put("center_mm", grid.center_mm() != [0.0; 3], grid.center_mm().to_vec().into());
    let mut table = toml! { projections = images values = "line-integrals" geometry = geometry };
    table.extend((!volume.is_empty()).then(|| ("volume".into(), volume.into())));
    Ok(table)
}

fn npy(scan: &Scan) -> std::io::Result<Vec<u8>> {
    let (mut bytes, shape) = (Vec::new(), [scan.shape()[0] as u64, 12]);
    let mut writer =
        npyz::WriteOptions::new().default_dtype().shape(&shape).writer(&mut bytes).begin_nd()?;
    writer.extend(scan.vectors().iter().flatten().copied())?;
    writer.finish()?;
    Ok(bytes)
}
