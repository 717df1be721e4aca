//! NumPy's `.npy` files.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::Path;
use std::sync::OnceLock;

use ndarray::{ArrayView3, Axis, ShapeBuilder};
use npyz::{DType, NpyFile, NpyHeader, Order, TypeChar, WriterBuilder};

use super::InFile;
use crate::data::{Shape, elements};
use crate::error::{Error, Result};

#[derive(Debug)]
pub(super) struct Npy {
    pub shape: Shape,
    pub integers: bool,
    axes: usize,
    /// A Fortran-order file has no image in one piece, so it is read once, whole.
    fortran: Option<OnceLock<Result<Vec<f32>>>>,
}

type Reader = NpyFile<BufReader<File>>;

/// Opens a file of real numbers that is as long as its header says.
fn reader(path: &Path) -> Result<(Reader, (TypeChar, u64))> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path).in_file(path)?);
    let header = NpyHeader::from_reader(&mut file).map_err(|error| {
        Error::file(path, format!("this is not a .npy file ({error}); write it with numpy.save"))
    })?;
    let kind = match header.dtype() {
        DType::Plain(plain) => Some((plain.type_char(), plain.size_field())),
        _ => None,
    };
    let Some(
        kind @ ((TypeChar::Int | TypeChar::Uint, 1 | 2 | 4 | 8)
        | (TypeChar::Float, 4 | 8)
        | (TypeChar::Bool, 1)),
    ) = kind
    else {
        return Err(Error::file(
            path,
            format!("it holds {}; save it as float32, float64 or integers", header.dtype().descr()),
        ));
    };
    let needed = header.shape().iter().fold(kind.1, |bytes, &extent| bytes.saturating_mul(extent));
    let present =
        file.get_ref().metadata().in_file(path)?.len() - file.stream_position().in_file(path)?;
    if present < needed {
        return Err(Error::file(
            path,
            format!(
                "it is cut short: the shape {:?} needs {needed} bytes, and it has {present}; copy \
                 it again",
                header.shape()
            ),
        ));
    }
    Ok((NpyFile::with_header(header, file), kind))
}

/// Reads `count` numbers from `first` on, in the file's order.
fn numbers<T>(
    path: &Path,
    first: usize,
    count: usize,
    convert: impl Fn(f64) -> T,
) -> Result<Vec<T>> {
    let (reader, kind) = reader(path)?;
    macro_rules! read_as {
        ($($kind:pat => $stored:ty $(as $through:ty)?),+) => {
            match kind {
                $($kind => {
                    let mut data = reader.data::<$stored>().in_file(path)?;
                    data.seek_to(first as u64).in_file(path)?;
                    let numbers = data.take(count).map(|number| Ok(convert(number? $(as $through)? as f64)));
                    numbers.collect::<io::Result<_>>().in_file(path)
                })+
            }
        };
    }
    use TypeChar::{Bool, Int, Uint};
    read_as!((Bool, _) => bool as u8, (Uint, 1) => u8, (Uint, 2) => u16, (Uint, 4) => u32, (Uint, _) => u64,
        (Int, 1) => i8, (Int, 2) => i16, (Int, 4) => i32, (Int, _) => i64, (_, 4) => f32, _ => f64)
}

impl Npy {
    pub fn open(path: &Path) -> Result<Self> {
        let (reader, (kind, _)) = reader(path)?;
        let shape = match *reader.shape() {
            [rows, columns] => [1, rows, columns],
            [images, rows, columns] => [images, rows, columns],
            _ => {
                return Err(Error::file(
                    path,
                    format!("it has the shape {:?}; images need two or three axes", reader.shape()),
                ));
            }
        };
        let fortran = (reader.order() == Order::Fortran).then(OnceLock::new);
        Ok(Self {
            shape: shape.map(|extent| extent as usize),
            integers: kind != TypeChar::Float,
            axes: reader.shape().len(),
            fortran,
        })
    }

    pub fn take_as_sinogram(&mut self) {
        if std::mem::replace(&mut self.axes, 3) == 2 {
            self.shape.swap(0, 1);
        }
    }

    pub fn read(&self, path: &Path, image: usize) -> Result<Vec<f32>> {
        let (size, narrow) = (self.shape[1] * self.shape[2], |number| number as f32);
        let Some(whole) = &self.fortran else { return numbers(path, image * size, size, narrow) };
        let whole = whole
            .get_or_init(|| numbers(path, 0, elements(self.shape), narrow))
            .as_ref()
            .map_err(Error::clone)?;
        Ok(ArrayView3::from_shape(self.shape.f(), whole)
            .in_file(path)?
            .index_axis(Axis(0), image)
            .iter()
            .copied()
            .collect())
    }
}

/// Reads a `views x 12` array in full precision.
pub(super) fn read_vectors(path: &Path) -> Result<Vec<[f64; 12]>> {
    let (reader, _) = reader(path)?;
    let (&[views, 12], &[view_stride, stride]) = (reader.shape(), reader.strides()) else {
        return Err(Error::file(
            path,
            format!(
                "it has the shape {:?}; vectors need one row of 12 numbers for each view",
                reader.shape()
            ),
        ));
    };
    let all = numbers(path, 0, 12 * views as usize, |number| number)?;
    Ok((0..views)
        .map(|view| {
            std::array::from_fn(|index| all[(view * view_stride + index as u64 * stride) as usize])
        })
        .collect())
}

/// Writes the header of an `f32` array in this machine's byte order. The numbers follow as they
/// are.
pub(super) fn write_header(file: &mut File, shape: Shape) -> io::Result<()> {
    let dtype = <f32 as npyz::AutoSerialize>::default_dtype();
    npyz::WriteOptions::new_header_only()
        .dtype(dtype)
        .shape(&shape.map(|extent| extent as u64))
        .writer(file)
        .write_header_only()
        .map(drop)
}
