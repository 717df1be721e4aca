//! How a kernel that updates a volume and projects it again cuts that volume up.
//!
//! Each brick is projected on its own while it is in shared memory. Its shadow goes to the
//! workspace, and a second launch adds the shadows up.

use crate::data::{Shape, elements};
use crate::geometry::Family;
use crate::graph::Projection;

/// The small brick fits the shared memory of every card, and its shadows take longer to add up.
const LARGE: Shape = [64, 16, 16];
const SMALL: Shape = [64, 8, 16];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bricks {
    /// A brick's voxels.
    pub sides: Shape,
    pub count: usize,
    /// The columns and the rows between the outermost rays that touch a brick.
    pub extents: [f64; 2],
    /// The most columns and rows that a brick's shadow has.
    pub shadow: [usize; 2],
}

impl Bricks {
    /// The floats before a shadow's pixels, which say where they lie.
    pub const HEADER: usize = 4;

    /// None unless that would be faster than two kernels. It takes one view of a flat, upright detector,
    /// bricks that are nearly full, and shadows that are much smaller than they are.
    pub fn of(projection: &Projection, shared_bytes: usize) -> Option<Self> {
        let (system, [slots, rows, columns]) = (&projection.system, projection.range());
        let sides =
            if Self::floats(LARGE) * size_of::<f32>() < shared_bytes { LARGE } else { SMALL };
        let counts = [0, 1, 2].map(|axis| system.grid.shape()[axis].div_ceil(sides[axis]));
        let (slices, depth) = (system.grid.shape()[0], counts[0] * sides[0]);
        let is_flat_and_upright =
            matches!(system.family, Family::Upright(_)) && !system.is_curved();
        if slots > 1 || !is_flat_and_upright || 5 * slices < 4 * depth {
            return None;
        }
        // A ray touches voxels one step away.
        let [z, y, x] = sides.map(|side| side as f64 + 1.0);
        let extents = system.shadow([x, y, z], [1.0, 1.0, (1 + depth - slices) as f64]);
        let shadow = [(0, columns), (1, rows)]
            .map(|(axis, count)| (extents[axis] + 1.5).min(count as f64) as usize);
        // The view's patch is as large as the extents, and borrows the brick's memory.
        let fits = extents[0] <= 3.0 * x && extents[1] <= 3.0 * z;
        (fits && 3 * shadow[0] * shadow[1] <= elements(sides)).then_some(Self {
            sides,
            count: elements(counts),
            extents,
            shadow,
        })
    }

    /// Those of a brick in shared memory. It has a border of zeros, which neighbouring lines and
    /// planes share.
    pub fn floats([depth, height, width]: Shape) -> usize {
        ((height + 3) * (width + 1) + 1) * (depth + 1) + 2
    }

    pub fn workspace(&self) -> Shape {
        [self.count, 1, Self::HEADER + (self.shadow[0] * self.shadow[1]).next_multiple_of(4)]
    }
}
