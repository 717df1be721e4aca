//! A stack of images in one file or many.

use std::path::{Path, PathBuf};

use ndarray::{ArrayView2, ArrayViewMut3, s};
use rayon::prelude::*;

use super::npy::Npy;
use super::tiff::Tiff;
use super::{InFile, ending};
use crate::data::{Region, Shape, Source, check_shape};
use crate::error::{Error, Result};

/// Images of one size in TIFF or `.npy` files, read as `f32` when a plan asks for them.
/// A value that is not finite is an error.
#[derive(Debug)]
pub struct Images {
    shape: Shape,
    /// Each file with the index of its first image.
    files: Vec<(usize, File)>,
}

#[derive(Debug)]
struct File {
    path: PathBuf,
    format: Format,
}

#[derive(Debug)]
enum Format {
    Tiff(Tiff),
    Npy(Npy),
}

impl File {
    fn open(path: PathBuf, alone: bool) -> Result<Self> {
        let format = match ending(&path).as_str() {
            "tif" | "tiff" => Format::Tiff(Tiff::open(&path, alone)?),
            "npy" => Format::Npy(Npy::open(&path)?),
            _ => return Err(Error::file(&path, "images must be .tif, .tiff or .npy files")),
        };
        let file = Self { path, format };
        check_shape(file.shape()).in_file(&file.path)?;
        Ok(file)
    }

    fn shape(&self) -> Shape {
        match &self.format {
            Format::Tiff(tiff) => tiff.shape,
            Format::Npy(npy) => npy.shape,
        }
    }

    fn has_integers(&self) -> bool {
        match &self.format {
            Format::Tiff(tiff) => tiff.integers,
            Format::Npy(npy) => npy.integers,
        }
    }

    fn read(&self, image: usize) -> Result<Vec<f32>> {
        let pixels = match &self.format {
            Format::Tiff(tiff) => tiff.read(&self.path, image),
            Format::Npy(npy) => npy.read(&self.path, image),
        }?;
        let Some(at) = pixels.iter().position(|pixel| !pixel.is_finite()) else {
            return Ok(pixels);
        };
        let (row, column) = (at / self.shape()[2], at % self.shape()[2]);
        Err(Error::file(
            &self.path,
            format!(
                "image {image} has {} at row {row}, column {column}; replace it with a finite \
                 number",
                pixels[at]
            ),
        ))
    }
}

impl Images {
    /// Opens a TIFF or `.npy` file, a folder of TIFFs, or a glob. Files go in natural order, so
    /// `2.tif` comes before `10.tif`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let found = Self::matching(Path::new(""), &path.to_string_lossy())?;
        found.ok_or_else(|| Error::file(path, "there are no such images; check the path"))
    }

    pub(super) fn matching(folder: &Path, pattern: &str) -> Result<Option<Self>> {
        let paths = paths(folder, pattern)?;
        let alone = paths.len() == 1;
        let opened: Vec<Result<File>> =
            paths.into_par_iter().map(|path| File::open(path, alone)).collect();
        let mut files = opened.into_iter();
        let Some(first) = files.next().transpose()? else { return Ok(None) };
        let mut images = Self { shape: first.shape(), files: vec![(0, first)] };
        for file in files {
            let file = file?;
            check_size(&file, images.shape, &images.files[0].1.path.display())?;
            if file.has_integers() != images.has_integers() {
                let first = images.files[0].1.path.display();
                let message = format!(
                    "of this file and {first}, one holds integers and one floats; narrow the \
                     pattern to one kind of image"
                );
                return Err(Error::file(&file.path, message));
            }
            let first_image = images.shape[0];
            images.shape[0] += file.shape()[0];
            images.files.push((first_image, file));
        }
        Ok(Some(images))
    }

    /// Takes a lone two-dimensional `.npy` as a sinogram, `(view, column)`, not as one image.
    #[must_use]
    pub fn into_projections(mut self) -> Self {
        if let [(_, File { format: Format::Npy(npy), .. })] = &mut self.files[..] {
            npy.take_as_sinogram();
            self.shape = npy.shape;
        }
        self
    }

    pub(super) fn has_integers(&self) -> bool {
        self.files[0].1.has_integers()
    }

    /// A warning if the files' numbers skip one. Every later view would get the wrong angle.
    pub(super) fn doubt_numbering(&self) -> Option<String> {
        let number = |(_, file): &(usize, File)| -> Option<i64> {
            let stem = file.path.file_stem()?.to_str()?;
            stem.rsplit(|letter: char| !letter.is_ascii_digit())
                .find(|digits| !digits.is_empty())?
                .parse()
                .ok()
        };
        let numbers: Vec<i64> = self.files.iter().map(number).collect::<Option<_>>()?;
        let steps: Vec<i64> = numbers.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let usual = *steps.iter().min().filter(|&&step| step > 0)?;
        let gap = steps.iter().position(|&step| step >= usual.saturating_mul(2))?;
        let [before, after] = [gap, gap + 1].map(|index| self.files[index].1.path.display());
        Some(format!(
            "the numbers jump from {before} to {after}; if a projection is missing, list the \
             angles of the rest"
        ))
    }

    /// Checks the rows and columns against the detector's.
    pub(super) fn check_size(&self, scan: Shape) -> Result<()> {
        check_size(&self.files[0].1, scan, &"the detector")
    }

    /// A glob for projections easily catches the flats too, and would shift every angle.
    pub(super) fn check_apart_from(&self, other: &Images) -> Result<()> {
        match other
            .files
            .iter()
            .find(|(_, file)| self.files.iter().any(|(_, own)| own.path == file.path))
        {
            Some((_, file)) => Err(Error::file(
                &file.path,
                "this is both a projection and a flat or dark; narrow the patterns",
            )),
            None => Ok(()),
        }
    }
}

fn check_size(file: &File, [_, rows, columns]: Shape, owner: &dyn std::fmt::Display) -> Result<()> {
    match file.shape() {
        [_, own_rows, own_columns] if (own_rows, own_columns) != (rows, columns) => {
            Err(Error::file(
                &file.path,
                format!(
                    "its images have {own_rows} rows and {own_columns} columns, but {owner} has \
                     {rows} and {columns}; all must be of one size"
                ),
            ))
        }
        _ => Ok(()),
    }
}

fn paths(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let plain = folder.join(pattern);
    let literal = |path: &Path| PathBuf::from(glob::Pattern::escape(&path.to_string_lossy()));
    let pattern = match plain.metadata() {
        Ok(found) if found.is_dir() => literal(&plain).join("*.[tT][iI][fF]*"),
        Ok(_) => return Ok(vec![plain]),
        Err(_) => literal(folder).join(pattern),
    };
    // Hidden files are the `._` twins that macOS leaves on shared drives.
    let is_image = |path: &PathBuf| {
        !path.is_dir() && !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b".")
    };
    let mut paths = glob::glob(&pattern.to_string_lossy())
        .in_file(&plain)?
        .collect::<Result<Vec<_>, _>>()
        .in_file(&plain)?;
    paths.retain(is_image);
    paths.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
    Ok(paths)
}

impl Source for Images {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn read(&self, region: Region, mut into: ArrayViewMut3<'_, f32>) -> Result<()> {
        region.check_within(self.shape)?;
        into.outer_iter_mut().into_par_iter().zip(region.range(0)).try_for_each(
            |(mut into, image)| {
                let (first, file) =
                    &self.files[self.files.partition_point(|(first, _)| *first <= image) - 1];
                let pixels = file.read(image - first)?;
                let whole = ArrayView2::from_shape([self.shape[1], self.shape[2]], &pixels);
                let whole = whole.map_err(|_| {
                    Error::file(&file.path, "it changed while being read; run again")
                })?;
                into.assign(&whole.slice(s![region.range(1), region.range(2)]));
                Ok(())
            },
        )
    }
}
