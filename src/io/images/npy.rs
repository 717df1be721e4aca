//! NumPy's `.npy` files.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::Stack;
use super::raw::{Kind, Number, Raw};
use crate::data::Region;
use crate::error::{Error, Result};
use crate::io::InFile;

pub(super) fn open(path: &Path) -> Result<Raw> {
    let mut file = BufReader::new(File::open(path).in_file(path)?);
    let header = NpyHeader::from_reader(&mut file).map_err(|error| {
        Error::file_with_source(
            path,
            format!("this is not a .npy file ({error}); write it with numpy.save"),
            error,
        )
    })?;
    let Some(number) = number(&header.dtype()) else {
        let message = format!("it holds {}; save it as floats or integers", header.dtype().descr());
        return Err(Error::file(path, message));
    };
    let shape = match *header.shape() {
        [rows, columns] => [1, rows, columns],
        [images, rows, columns] => [images, rows, columns],
        ref other => {
            let message = format!("it has the shape {other:?}; images need two or three axes");
            return Err(Error::file(path, message));
        }
    };
    let offset = file.stream_position().in_file(path)?;
    let mut raw = Raw::new(path, offset, number, shape.map(|extent| extent as usize))?;
    (raw.is_fortran, raw.is_matrix) = (header.order() == Order::Fortran, header.shape().len() == 2);
    Ok(raw)
}

fn number(dtype: &DType) -> Option<Number> {
    let DType::Plain(plain) = dtype else { return None };
    let kind = match plain.type_char() {
        TypeChar::Bool | TypeChar::Uint => Kind::Unsigned,
        TypeChar::Int => Kind::Signed,
        TypeChar::Float => Kind::Float,
        _ => return None,
    };
    Number::new(kind, 8 * plain.size_field() as usize, plain.endianness() == Endianness::Big)
}

/// Reads a `views x 12` array in full precision.
pub(in crate::io) fn read_vectors(path: &Path) -> Result<Vec<[f64; 12]>> {
    let raw = open(path)?;
    let shape @ [1, _, 12] = raw.shape() else {
        let shape = &raw.shape()[usize::from(raw.is_matrix)..];
        let message =
            format!("it has the shape {shape:?}; vectors need one row of 12 numbers for each view");
        return Err(Error::file(path, message));
    };
    let numbers = raw.numbers(Region::new([0; 3], shape), |number| number)?;
    Ok(numbers.rows().into_iter().map(|view| std::array::from_fn(|index| view[index])).collect())
}
