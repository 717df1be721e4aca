//! A graph's inputs, and the files that they stand for.

use sinograph::algorithms::{Corrected, bin, correct};
use sinograph::io::{Images, ScanFile, Values};
use sinograph::ndarray::Array3;
use sinograph::{Bindings, Graph, Result, Source, Tensor};

use super::window::Window;
use crate::host::Files;

/// Checkpoints know inputs by their names.
#[derive(Default)]
pub struct Inputs {
    sources: Vec<(&'static str, Box<dyn Source>)>,
    pub files: Files,
}

impl Inputs {
    pub fn images<'g>(&mut self, g: &'g Graph, name: &'static str, images: Images) -> Tensor<'g> {
        self.files = self.files.reading(&images);
        self.add(g, name, Box::new(images))
    }

    pub fn number<'g>(&mut self, g: &'g Graph, name: &'static str, number: f32) -> Tensor<'g> {
        self.add(g, name, Box::new(Array3::from_elem([1; 3], number)))
    }

    fn add<'g>(&mut self, g: &'g Graph, name: &'static str, source: Box<dyn Source>) -> Tensor<'g> {
        let tensor = g.input(name, source.shape());
        self.sources.push((name, source));
        tensor
    }

    pub fn bindings(&self) -> Bindings<'_> {
        self.sources
            .iter()
            .fold(Bindings::new(), |bindings, (name, source)| bindings.input(name, &**source))
    }

    /// The binned line integrals of a window, and if they come from counts, what else those tell.
    /// A geometry without images can be planned, as if for line integrals.
    pub fn measured<'g>(
        &mut self,
        g: &'g Graph,
        file: &ScanFile,
        window: &Window,
    ) -> Result<(Tensor<'g>, Option<Corrected<'g>>)> {
        let stored = match file.projections() {
            Ok(images) => self.images(g, "projections", window.projections(images)?),
            Err(_) => g.input("projections", window.shape()),
        };
        let mut frames = |name, images: Option<&Images>| {
            let cropped = images.map(|images| window.frames(images)).transpose();
            cropped.map(|images| images.map(|images| bin(self.images(g, name, images), window.bin)))
        };
        let (stored, flats, darks) = (
            bin(stored, window.bin),
            frames("flats", file.flats()?)?,
            frames("darks", file.darks()?)?,
        );
        let open_beam = match file.values() {
            // An input, so that a checkpoint knows of it.
            Ok(Values::CountsWithWhiteLevel(level)) => Some(self.number(g, "white level", level)),
            Err(error) if file.projections().is_ok() => return Err(error),
            _ => flats,
        };
        let corrected = open_beam.map(|beam| correct(stored, beam, darks.unwrap_or(g.scalar(0.0))));
        Ok((corrected.map_or(stored, |corrected| corrected.line_integrals), corrected))
    }
}
