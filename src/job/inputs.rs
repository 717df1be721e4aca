//! A graph's inputs, and the files that they stand for.

use std::fmt;
use std::path::PathBuf;

use crate::algorithms::{Corrected, bin, correct, correct_in_time};
use crate::data::{Counts, Element, Storage};
use crate::io::{Images, ScanFile, Values};
use crate::{Bindings, Graph, Result, Source, Tensor};
use ndarray::Array3;

use super::crop::Crop;
use super::host::Buffers;
use crate::settings::Given;

/// The images and numbers that a graph's inputs stand for.
#[derive(Default)]
pub struct Inputs {
    /// Checkpoints know inputs by these names.
    images: Vec<(&'static str, Images)>,
    numbers: Vec<(&'static str, Array3<f32>)>,
    /// Whether the caller may run the graph on other sources, which need not hold counts.
    is_replaceable: bool,
    pub(super) buffers: Buffers,
    pub(super) paths: Vec<PathBuf>,
}

impl ScanFile {
    /// Adds the scan's line integrals to a graph, with any flat and dark correction, and returns
    /// them with the images to run it on. They are the inputs `projections`, `flats`, `darks` and
    /// `white level`.
    ///
    /// ```no_run
    /// use sinograph::{Device, Graph, Options, compile, io::ScanFile, ndarray::Array3};
    ///
    /// let (file, g) = (ScanFile::open("tooth.h5")?, Graph::new());
    /// let (b, inputs) = file.line_integrals(&g)?;
    /// g.output("thickest", b.maximum());
    ///
    /// let (device, mut thickest) = (Device::auto(), Array3::zeros([1; 3]));
    /// let mut plan = device.load(&compile(&g, &device.target()?, &Options::default())?)?;
    /// plan.run_with(inputs.bindings().output("thickest", &mut thickest))?;
    /// # Ok::<(), sinograph::Error>(())
    /// ```
    pub fn line_integrals<'g>(&self, g: &'g Graph) -> Result<(Tensor<'g>, Inputs)> {
        self.projections()?;
        let (mut inputs, whole) = (
            Inputs { is_replaceable: true, ..Inputs::default() },
            Crop::new(&Given::default(), self.scan().shape()),
        );
        Ok((inputs.measured(g, self, &whole)?.0, inputs))
    }
}

impl Inputs {
    pub(super) fn images<'g>(
        &mut self,
        g: &'g Graph,
        name: &'static str,
        images: Images,
    ) -> Tensor<'g> {
        self.buffers = self.buffers.reading(&images);
        self.paths.extend(images.paths());
        let (storage, input) = (images.storage(), g.input(name, images.shape()).named(name));
        let element = if self.is_replaceable { Element::F32 } else { storage.element };
        g.set_storage(name, Storage { element, ..storage });
        self.images.push((name, images));
        input
    }

    fn number<'g>(&mut self, g: &'g Graph, name: &'static str, number: f32) -> Tensor<'g> {
        self.numbers.push((name, Array3::from_elem([1; 3], number)));
        g.input(name, [1; 3])
    }

    fn sources(&self) -> impl Iterator<Item = (&'static str, &dyn Source)> {
        let images = self.images.iter().map(|(name, images)| (*name, images as &dyn Source));
        images.chain(self.numbers.iter().map(|(name, number)| (*name, number as &dyn Source)))
    }

    /// Bindings that have these inputs, and no outputs yet.
    pub fn bindings(&self) -> Bindings<'_> {
        let mut bindings = self
            .sources()
            .fold(Bindings::new(), |bindings, (name, source)| bindings.input(name, source));
        bindings
            .counts
            .extend(self.images.iter().map(|(name, images)| (*name, images as &dyn Counts)));
        bindings
    }

    /// The binned line integrals of a crop, and if they come from counts, what else those tell.
    /// A geometry without images can be planned, as if for line integrals.
    pub(super) fn measured<'g>(
        &mut self,
        g: &'g Graph,
        file: &ScanFile,
        crop: &Crop,
    ) -> Result<(Tensor<'g>, Option<Corrected<'g>>)> {
        self.raw(g, file, crop)?.line_integrals(1)
    }

    /// The binned images of a crop.
    pub(super) fn raw<'g>(
        &mut self,
        g: &'g Graph,
        file: &ScanFile,
        crop: &Crop,
    ) -> Result<Raw<'g>> {
        let stored = match file.projections() {
            Ok(images) => self.images(g, "projections", crop.projections(images)?),
            Err(_) => g.input("projections", crop.shape()).named("projections"),
        };
        let mut frames = |name, images: Option<&Images>| {
            let cropped = images.map(|images| crop.frames(images)).transpose();
            cropped.map(|images| images.map(|images| bin(self.images(g, name, images), crop.bin)))
        };
        let (stored, flats, darks) = (
            bin(stored, crop.bin),
            frames("flats", file.flats()?)?,
            frames("darks", file.darks()?)?,
        );
        let open_beam = match file.values() {
            // Released checkpoints know it as an input.
            Ok(Values::CountsWithWhiteLevel(level)) => Some(self.number(g, "white level", level)),
            Err(error) if file.projections().is_ok() => return Err(error),
            _ => flats,
        };
        let time =
            |&before: &usize| (before as f64 - 0.5 - crop.views.start as f64) / crop.every as f64;
        let times = file
            .flat_times()
            .filter(|_| flats.is_some())
            .map(|times| times.iter().map(time).collect());
        Ok(Raw { projections: stored, open_beam, times, darks: darks.unwrap_or(g.scalar(0.0)) })
    }
}

/// A scan's images as its files have them, but binned.
pub(super) struct Raw<'g> {
    pub projections: Tensor<'g>,
    /// The flats or the white level, if the projections are counts.
    pub open_beam: Option<Tensor<'g>>,
    /// When each flat was taken, counted in views, if that is known.
    times: Option<Vec<f64>>,
    pub darks: Tensor<'g>,
}

impl<'g> Raw<'g> {
    /// Those of every `step`-th view, and if they come from counts, what else those tell.
    pub fn line_integrals(&self, step: usize) -> Result<(Tensor<'g>, Option<Corrected<'g>>)> {
        let all = self.projections;
        let stored = if step == 1 { all } else { all.every(0, 0..all.shape()[0], step) };
        let corrected = match (self.open_beam, &self.times) {
            (None, _) => return Ok((stored, None)),
            (Some(beam), None) => correct(stored, beam, self.darks),
            (Some(flats), Some(times)) => {
                let times = Vec::from_iter(times.iter().map(|time| time / step as f64));
                correct_in_time(stored, flats, &times, self.darks)?
            }
        };
        Ok((corrected.line_integrals, Some(corrected)))
    }
}

impl fmt::Debug for Inputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.sources().map(|(name, _)| name)).finish()
    }
}
