//! The voxels that a volume is reconstructed on.

use glam::DVec3;

use super::{check_count, check_length};
use crate::data::{Shape, check_shape};
use crate::error::{Error, Result, require};

/// A box of voxels. Voxel `i` of `n` is centered `(i - (n - 1) / 2) * size` from the box's center.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    shape: Shape,
    voxel_mm: [f64; 3],
    center_mm: [f64; 3],
}

impl Grid {
    /// A grid centered on the origin. Both arguments are `(z, y, x)`.
    pub fn new(shape: Shape, voxel_mm: [f64; 3]) -> Result<Self> {
        for axis in 0..3 {
            check_count("voxels along an axis", shape[axis])?;
            check_length("a voxel's size", voxel_mm[axis])?;
        }
        check_shape(shape).map_err(Error::Invalid)?;
        Ok(Self { shape, voxel_mm, center_mm: [0.0; 3] })
    }

    /// Moves the grid's center to `(z, y, x)`.
    pub fn centered_at(self, center_mm: [f64; 3]) -> Result<Self> {
        require!(
            center_mm.iter().all(|mm| mm.is_finite()),
            "the volume's center must be finite, not {center_mm:?}"
        );
        Ok(Self { center_mm, ..self })
    }

    /// The number of voxels along `(z, y, x)`.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// A voxel's size along `(z, y, x)`.
    pub fn voxel_mm(&self) -> [f64; 3] {
        self.voxel_mm
    }

    /// The grid's center as `(z, y, x)`.
    pub fn center_mm(&self) -> [f64; 3] {
        self.center_mm
    }

    pub(crate) fn counts(&self) -> DVec3 {
        xyz(self.shape.map(|count| count as f64))
    }

    pub(crate) fn voxel(&self) -> DVec3 {
        xyz(self.voxel_mm)
    }

    pub(crate) fn center(&self) -> DVec3 {
        xyz(self.center_mm)
    }
}

fn xyz([z, y, x]: [f64; 3]) -> DVec3 {
    DVec3::new(x, y, z)
}
