//! One view as the numbers that the projectors read.

use bytemuck::{Pod, Zeroable};
use glam::{DMat3, DVec3, DVec4};

use super::{Beam, Curve, View};

/// One view in voxel units, `(x, y, z)`, counted from the middle of the volume and of the
/// detector. For a curved detector, these are the pixels of the plane that touches it. `struct View`
/// in `kernels/rays.cuh` has the same layout.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct LoweredView {
    /// A point near the volume on the central pixel's ray, and its change per column and per row.
    pub point: [[f32; 4]; 3],
    /// That ray's direction, and its changes likewise.
    pub direction: [[f32; 4]; 3],
    /// Voxel `p` lands on the pixel `(u.p, v.p) / w.p`, and is magnified `1 / w.p` times.
    pub u: [f32; 4],
    pub v: [f32; 4],
    pub w: [f32; 4],
}

/// A view's other numbers. They fill the fourth places of its points and directions.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Extras {
    /// Those of its [`Curve`].
    pub arc: f32,
    pub lift: f32,
    /// The slice about which it sees, if its system has a [`Climb`](super::Climb).
    pub height: f32,
    /// If its system has a [`Handover`](super::Handover): the angles between which it stands for
    /// the helix, and the helix's height halfway between them.
    pub angles: [f32; 2],
    pub helix_z: f32,
}

impl LoweredView {
    #[inline(always)]
    pub fn extras(&self) -> Extras {
        bytemuck::cast([self.point, self.direction].map(|own| own.map(|vector| vector[3])))
    }

    pub fn set(&mut self, extras: Extras) {
        let vectors = self.point.iter_mut().chain(&mut self.direction);
        vectors.zip(bytemuck::cast::<_, [f32; 6]>(extras)).for_each(|(own, extra)| own[3] = extra);
    }

    pub fn curve(&self) -> Curve {
        let Extras { arc, lift, .. } = self.extras();
        Curve { arc: arc.into(), lift: lift.into() }
    }

    /// For a tile whose middle is `z` slices and `v` rows from that of the whole, the view is the
    /// sum of these terms times 1, `z`, `v` and `z * v`.
    pub fn terms(&self) -> [Self; 4] {
        let [mut by_z, mut by_v, mut by_both] = [Self::zeroed(); 3];
        (by_z.point[0][2], by_z.u[3], by_z.v[3], by_z.w[3]) =
            (-1.0, self.u[2], self.v[2], self.w[2]);
        (by_v.point[0], by_v.direction[0]) = (self.point[2], self.direction[2]);
        (by_v.v, by_both.v[3]) = (self.w.map(|number| -number), -self.w[2]);
        by_z.set(Extras { height: -1.0, helix_z: -1.0, ..Extras::zeroed() });
        by_v.set(Extras { lift: 1.0, ..Extras::zeroed() });
        [*self, by_z, by_v, by_both]
    }
}

pub(super) fn widen(numbers: [f32; 4]) -> DVec4 {
    numbers.map(f64::from).into()
}

/// Takes each ray at a point near the volume, not at the source: `f32` would lose a ten-thousandth
/// of a voxel on the way there.
pub(super) fn lower(view: View, beam: Beam) -> LoweredView {
    let View { source, detector, column, row, curve } = view;
    let ray = view.ray(beam);
    let inverse = DMat3::from_cols(column, row, ray).inverse();
    let measured_from =
        |origin: DVec3, axis| inverse.row(axis).extend(-inverse.row(axis).dot(origin));
    let (point, direction, [u, v, w]) = match beam {
        Beam::Cone => {
            let matrix = [0, 1, 2].map(|axis| measured_from(source, axis));
            let depth = matrix[2].w;
            ([source + depth * ray, depth * column, depth * row], [ray, column, row], matrix)
        }
        Beam::Parallel => (
            [detector.reject_from(ray), column, row],
            [ray, DVec3::ZERO, DVec3::ZERO],
            [measured_from(detector, 0), measured_from(detector, 1), DVec4::W],
        ),
    };
    let narrow = |numbers: DVec4| numbers.as_vec4().to_array();
    let mut lowered = LoweredView {
        point: point.map(|vector| narrow(vector.extend(0.0))),
        direction: direction.map(|vector| narrow((vector / ray.length()).extend(0.0))),
        u: narrow(u),
        v: narrow(v),
        w: narrow(w),
    };
    lowered.set(Extras { arc: curve.arc as f32, lift: curve.lift as f32, ..Extras::zeroed() });
    lowered
}
