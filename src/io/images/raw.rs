//! Numbers that lie in a file one after another, as in `.npy`, MRC and plain TIFF.

use std::fs::File;
use std::path::{Path, PathBuf};

use half::f16;
use ndarray::{Array3, ShapeBuilder};
use positioned_io::ReadAt;

use super::{BLOCK, Stack};
use crate::data::{Region, Shape};
use crate::error::{Error, Result};
use crate::io::InFile;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Unsigned,
    Signed,
    Float,
}

/// How a number is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Number {
    kind: Kind,
    bits: usize,
    pub big_endian: bool,
}

impl Number {
    /// None if there is no such number.
    pub fn new(kind: Kind, bits: usize, big_endian: bool) -> Option<Self> {
        let exists = matches!(
            (kind, bits),
            (Kind::Unsigned, 1..=32) | (Kind::Signed, 8) | (_, 16 | 32 | 64)
        );
        exists.then_some(Self { kind, bits, big_endian })
    }

    pub fn is_integer(self) -> bool {
        self.kind != Kind::Float
    }

    pub fn is_count(self) -> bool {
        self.kind == Kind::Unsigned && self.bits <= 16
    }

    /// A run starts on a whole byte.
    pub fn bytes(self, run: usize) -> usize {
        run.saturating_mul(self.bits).div_ceil(8)
    }

    /// Appends the numbers of one run, and perhaps a few more from its last byte.
    pub fn decode<T>(self, bytes: &[u8], into: &mut Vec<T>, convert: impl Fn(f64) -> T) {
        macro_rules! each {
            ($stored:ty, $widen:expr) => {{
                let words = bytes.as_chunks().0.iter().copied();
                match self.big_endian {
                    true => {
                        into.extend(words.map(<$stored>::from_be_bytes).map($widen).map(convert))
                    }
                    false => {
                        into.extend(words.map(<$stored>::from_le_bytes).map($widen).map(convert))
                    }
                }
            }};
        }
        match (self.kind, self.bits) {
            (Kind::Float, 16) => each!(f16, f64::from),
            (Kind::Float, 32) => each!(f32, f64::from),
            (Kind::Float, _) => each!(f64, f64::from),
            (Kind::Signed, 8) => each!(i8, f64::from),
            (Kind::Signed, 16) => each!(i16, f64::from),
            (Kind::Signed, 32) => each!(i32, f64::from),
            (Kind::Signed, _) => each!(i64, |wide| wide as f64),
            (_, 8) => each!(u8, f64::from),
            (_, 16) => each!(u16, f64::from),
            (_, 32) => each!(u32, f64::from),
            (_, 64) => each!(u64, |wide| wide as f64),
            (_, 24) if !self.big_endian => into.extend(
                bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&[a, b, c]| convert(u32::from_le_bytes([a, b, c, 0]).into())),
            ),
            // Packed, with the highest bit first.
            (_, bits) => into.extend((0..8 * bytes.len() / bits).map(|index| {
                let (first, end) = (index * bits, (index + 1) * bits);
                let word = bytes[first / 8..end.div_ceil(8)]
                    .iter()
                    .fold(0, |word, &byte| word << 8 | u64::from(byte));
                convert((word >> (end.next_multiple_of(8) - end) & ((1 << bits) - 1)) as f64)
            })),
        }
    }
}

#[derive(Debug)]
pub(in crate::io) struct Raw {
    path: PathBuf,
    offset: u64,
    number: Number,
    shape: Shape,
    /// Whether the first axis changes fastest.
    pub(super) is_fortran: bool,
    pub(super) is_matrix: bool,
}

impl Raw {
    /// Checks that the file is long enough.
    pub(super) fn new(path: &Path, offset: u64, number: Number, shape: Shape) -> Result<Self> {
        let needed =
            number.bytes(shape[2]).saturating_mul(shape[1]).saturating_mul(shape[0]) as u64;
        let present = path.metadata().in_file(path)?.len().saturating_sub(offset);
        if present < needed {
            let message = format!(
                "it is cut short: the shape {shape:?} needs {needed} bytes, and it has {present}; \
                 copy it again"
            );
            return Err(Error::file(path, message));
        }
        Ok(Self { path: path.into(), offset, number, shape, is_fortran: false, is_matrix: false })
    }

    /// A region in the precision that `convert` gives.
    pub(super) fn numbers<T: Clone>(
        &self,
        region: Region,
        convert: impl Fn(f64) -> T,
    ) -> Result<Array3<T>> {
        let [outer, inner] = if self.is_fortran { [2, 0] } else { [0, 2] };
        let (file, run) = (File::open(&self.path).in_file(&self.path)?, self.shape[inner]);
        let (pitch, wanted) = (self.number.bytes(run), region.range(inner));
        let (mut bytes, mut line) = (vec![0; region.shape[1] * pitch], Vec::new());
        let mut numbers = Vec::with_capacity(region.shape.iter().product());
        for index in region.range(outer) {
            let start = (index * self.shape[1] + region.origin[1]) * pitch;
            file.read_exact_at(self.offset + start as u64, &mut bytes).in_file(&self.path)?;
            for bytes in bytes.chunks(pitch) {
                line.clear();
                self.number.decode(bytes, &mut line, &convert);
                numbers.extend_from_slice(&line[wanted.clone()]);
            }
        }
        Array3::from_shape_vec(region.shape.set_f(self.is_fortran), numbers).in_file(&self.path)
    }
}

impl Stack for Raw {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn has_integers(&self) -> bool {
        self.number.is_integer()
    }

    fn has_counts(&self) -> bool {
        self.number.is_count()
    }

    fn is_matrix(&self) -> bool {
        self.is_matrix
    }

    fn block(&self) -> [usize; 2] {
        let [images, _, columns] = self.shape;
        let depth = if self.is_fortran { images } else { 1 };
        [depth, BLOCK / (depth * columns)]
    }

    fn read(&self, region: Region) -> Result<Array3<f32>> {
        self.numbers(region, |number| number as f32)
    }

    fn read_counts(&self, region: Region, into: &mut [u16]) -> Result<bool> {
        let ([_, rows, columns], [image, row, _]) = (self.shape, region.origin);
        let native = Number::new(Kind::Unsigned, 16, cfg!(target_endian = "big"));
        let is_plain =
            Some(self.number) == native && !self.is_fortran && region.shape[2] == columns;
        if is_plain {
            let start = self.offset + 2 * ((image * rows + row) * columns) as u64;
            let file = File::open(&self.path).in_file(&self.path)?;
            file.read_exact_at(start, bytemuck::cast_slice_mut(into)).in_file(&self.path)?;
        }
        Ok(is_plain)
    }
}
