//! Greyscale PNG files.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use ndarray::Array2;

use crate::error::{Error, Result};
use crate::io::InFile;
use crate::io::staged::Staged;

/// The PNG text by which an earlier picture is known.
const SIGNATURE: (&str, &str) = ("Software", "sinograph preview");
/// The pixels between two slices.
pub(super) const GAP: usize = 8;

#[derive(Debug)]
pub(super) struct Picture {
    path: PathBuf,
    overwrite: bool,
}

impl Picture {
    pub fn create(path: &Path, overwrite: bool) -> Result<Self> {
        if path.is_dir() || path.symlink_metadata().is_ok() && !overwrite && !is_ours(path) {
            let message = "the picture would replace this; choose another name, or give the option `overwrite`";
            return Err(Error::file(path, message));
        }
        Ok(Self { path: Staged::probe(path)?, overwrite })
    }

    pub fn write(&self, pixels: &Array2<u8>) -> Result<()> {
        let (staged, (height, width)) = (Staged::new(&self.path)?, pixels.dim());
        let write = || -> Result<(), png::EncodingError> {
            let mut encoder =
                png::Encoder::new(File::create(staged.path())?, width as u32, height as u32);
            encoder.set_color(png::ColorType::Grayscale);
            encoder.set_compression(png::Compression::Fast);
            encoder.add_text_chunk(SIGNATURE.0.into(), SIGNATURE.1.into())?;
            let mut writer = encoder.write_header()?;
            writer.write_image_data(pixels.as_slice().expect("in standard layout"))?;
            writer.finish()
        };
        write().in_file(&self.path)?;
        staged.commit(self.overwrite || is_ours(&self.path))
    }
}

fn is_ours(path: &Path) -> bool {
    let reader = File::open(path)
        .ok()
        .and_then(|file| png::Decoder::new(BufReader::new(file)).read_info().ok());
    reader.is_some_and(|reader| {
        let mut texts = reader.info().uncompressed_latin1_text.iter();
        texts.any(|text| (&*text.keyword, &*text.text) == SIGNATURE)
    })
}

/// Greys that span the slices' values but for half a percent at each end.
pub(super) fn greys<'a>(slices: impl IntoIterator<Item = &'a Array2<f32>>) -> impl Fn(f32) -> u8 {
    let mut values: Vec<f32> = slices.into_iter().flatten().copied().collect();
    let last = values.len() - 1;
    let [black, white] = [last / 200, last - last / 200]
        .map(|rank| *values.select_nth_unstable_by(rank, f32::total_cmp).1);
    move |value| (255.0 * (value - black) / (white - black)).round() as u8
}
