//! Shapes, and the traits through which arrays enter and leave a plan.

use std::fmt;
use std::ops::Range;

use ndarray::{ArrayBase, ArrayView3, ArrayViewMut3, Axis, Data, DataMut, Ix3, Zip, s};
use rayon::prelude::*;

use crate::error::{Error, Result, require};
use crate::gpu_array::GpuArray;

/// An array's extents: `(z, y, x)` for a volume, `(view, row, column)` for projections.
/// Every array has three axes, so a scalar is `[1, 1, 1]`.
pub type Shape = [usize; 3];

pub(crate) const SCALAR: Shape = [1, 1, 1];

/// Inputs, outputs and files move this many elements at a time, or one plane if that is more.
pub(crate) const SLAB: usize = 4 << 20;
/// And this many where the host's budget has no room for that.
pub(crate) const SMALL_SLAB: usize = 1 << 18;

/// Kernels index an axis with `i32`.
const LONGEST_AXIS: usize = 1 << 30;
pub(crate) const MOST_ELEMENTS: u128 = 1 << 38;

pub(crate) fn elements(shape: Shape) -> usize {
    shape.iter().product()
}

/// Says why no array can have this shape, if none can.
pub(crate) fn check_shape(shape: Shape) -> Result<(), String> {
    if shape.contains(&0) {
        Err(format!("the shape {shape:?} is empty; every axis needs at least one element"))
    } else if shape.iter().any(|&extent| extent > LONGEST_AXIS)
        || shape.iter().map(|&extent| extent as u128).product::<u128>() > MOST_ELEMENTS
    {
        Err(format!("the shape {shape:?} passes the limit of 2^30 an axis and 2^38 in all"))
    } else {
        Ok(())
    }
}

/// The type of an array's elements. Tensors hold `f32`; the others serve matrices, sums and counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Element {
    F32,
    F64,
    /// The pivots of an LU factorization.
    I64,
    /// An input of a detector's counts. Kernels turn them into `f32` as they load them.
    U16,
}

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Element::U16 => 2,
            Element::F32 => 4,
            Element::F64 | Element::I64 => 8,
        }
    }
}

/// How an input's files hold it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Storage {
    pub element: Element,
    /// The rows that must be decoded together, as in a compressed chunk.
    pub band: usize,
}

impl Default for Storage {
    fn default() -> Self {
        Self { element: Element::F32, band: 1 }
    }
}

/// The order of an array's axes in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    /// As users see it.
    RowMajor,
    /// `(y, x, z)`: the projectors work on lines of voxels along z.
    ZFastest,
    /// `(view, column, row)`: and on detector columns.
    RowsFastest,
}

impl Order {
    /// The axes from slowest to fastest.
    pub fn axes(self) -> [usize; 3] {
        match self {
            Order::RowMajor => [0, 1, 2],
            Order::ZFastest => [1, 2, 0],
            Order::RowsFastest => [0, 2, 1],
        }
    }
}

/// A box within an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Region {
    /// The index of its first element.
    pub origin: [usize; 3],
    /// Its extents.
    pub shape: Shape,
}

impl Region {
    /// The box of `shape` that starts at `origin`.
    pub fn new(origin: [usize; 3], shape: Shape) -> Self {
        Self { origin, shape }
    }

    /// The indices that it covers on one axis.
    pub fn range(&self, axis: usize) -> Range<usize> {
        self.origin[axis]..self.origin[axis] + self.shape[axis]
    }

    /// The same box, but for its indices on one axis.
    pub(crate) fn with_range(mut self, axis: usize, range: Range<usize>) -> Self {
        (self.origin[axis], self.shape[axis]) = (range.start, range.len());
        self
    }

    /// What it has in common with another, if anything.
    pub(crate) fn overlap(self, other: Region) -> Option<Self> {
        (0..3).try_fold(self, |common, axis| {
            let [a, b] = [self, other].map(|own| own.range(axis));
            let range = a.start.max(b.start)..a.end.min(b.end);
            (!range.is_empty()).then(|| common.with_range(axis, range))
        })
    }

    /// Cuts an array into runs of whole planes, of up to `most` elements if a plane allows.
    pub(crate) fn slabs(shape: Shape, most: usize) -> impl Iterator<Item = Region> {
        let [planes, rows, columns] = shape;
        let thickness = (most / (rows * columns)).max(1);
        (0..planes).step_by(thickness).map(move |first| {
            Region::new([first, 0, 0], [thickness.min(planes - first), rows, columns])
        })
    }

    pub(crate) fn check_within(&self, shape: Shape) -> Result<()> {
        match (0..3).all(|axis| self.range(axis).end <= shape[axis]) {
            true => Ok(()),
            false => Err(Error::Invalid(format!("{self:?} lies outside the shape {shape:?}"))),
        }
    }
}

/// Where a plan's input comes from. Any three-dimensional `ndarray` of `f32` is one.
pub trait Source: Sync {
    /// The whole array's shape.
    fn shape(&self) -> Shape;

    /// Fills `into`, which has the region's shape.
    fn read(&self, region: Region, into: ArrayViewMut3<'_, f32>) -> Result<()>;

    /// The same numbers in a GPU's memory, if they are there. A plan on that GPU then reads that.
    fn on_gpu(&self) -> Option<GpuArray> {
        None
    }
}

/// The source of an input whose [`Storage`] is `u16`.
pub(crate) trait Counts: Sync {
    fn read_counts(&self, region: Region, into: ArrayViewMut3<'_, u16>) -> Result<()>;
}

/// Where a plan's output goes. Any writable three-dimensional `ndarray` of `f32` is one.
pub trait Sink: Send {
    /// The whole array's shape.
    fn shape(&self) -> Shape;

    /// Takes one region. A run writes each element once, in runs of whole planes and in order, from
    /// a thread of its own.
    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()>;

    /// The GPU's memory that it stands for, if any. A plan on that GPU then writes that.
    fn on_gpu(&self) -> Option<GpuArray> {
        None
    }
}

impl<S: Data<Elem = f32> + Sync> Source for ArrayBase<S, Ix3> {
    fn shape(&self) -> Shape {
        self.dim().into()
    }

    fn read(&self, region: Region, into: ArrayViewMut3<'_, f32>) -> Result<()> {
        region.check_within(self.dim().into())?;
        copy(self.slice(s![region.range(0), region.range(1), region.range(2)]), into);
        Ok(())
    }
}

impl<S: DataMut<Elem = f32> + Send> Sink for ArrayBase<S, Ix3> {
    fn shape(&self) -> Shape {
        self.dim().into()
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        region.check_within(self.dim().into())?;
        copy(from, self.slice_mut(s![region.range(0), region.range(1), region.range(2)]));
        Ok(())
    }
}

/// Passes all of a source's numbers to `take` in row-major order, in slabs of up to `most`.
pub(crate) fn for_each_slab(
    source: &dyn Source,
    most: usize,
    mut take: impl FnMut(&[f32]) -> Result<()>,
) -> Result<()> {
    Region::slabs(source.shape(), most).try_for_each(|slab| {
        let mut numbers = crate::memory::zeros(slab.shape)?;
        source.read(slab, numbers.view_mut())?;
        take(numbers.as_slice().expect("just made"))
    })
}

/// Checks that the arrays given to a run are exactly the declared inputs, or outputs.
pub(crate) fn check_bindings<'a>(
    role: &str,
    declared: &[(String, Shape)],
    given: impl Iterator<Item = (&'a str, Shape)>,
) -> Result<()> {
    let names: Vec<&str> = declared.iter().map(|(name, _)| name.as_str()).collect();
    let mut missing: Vec<_> = declared.iter().collect();
    for (name, shape) in given {
        require!(names.contains(&name), "the graph has no {role} {name:?}; it has {names:?}");
        let Some(position) = missing.iter().position(|(declared, _)| declared == name) else {
            return Err(Error::Invalid(format!("the {role} {name:?} is given twice")));
        };
        let (_, expected) = missing.remove(position);
        require!(
            shape == *expected,
            "the {role} {name:?} has the shape {shape:?}, but the graph declares {expected:?}"
        );
    }
    require!(missing.is_empty(), "the {role} {:?} is not given", missing[0].0);
    Ok(())
}

/// One core cannot keep up with the bus to a GPU.
pub(crate) fn copy(from: ArrayView3<'_, f32>, mut into: ArrayViewMut3<'_, f32>) {
    const SHARE: usize = 1 << 16;
    let rows = (SHARE / from.dim().2.max(1)).max(1);
    Zip::from(into.outer_iter_mut()).and(from.outer_iter()).par_for_each(|mut into, from| {
        let shares = into.axis_chunks_iter_mut(Axis(0), rows).into_par_iter();
        shares
            .zip(from.axis_chunks_iter(Axis(0), rows))
            .for_each(|(mut into, from)| into.assign(&from));
    });
}

/// Prints a size in binary units.
pub(crate) struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&indicatif::BinaryBytes(self.0).to_string())
    }
}
