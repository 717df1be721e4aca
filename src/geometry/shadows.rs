//! Upper bounds on how much of its source a tile of a projector's result reads.

use glam::DVec3;

use super::lowered::widen;
use super::{Curve, LoweredView, Spacing, System, middle};

/// A tile counts as seen up to this many pixels beyond the detector's edge.
const SLACK: f64 = 64.0;

/// And up to this many voxels beyond the outermost ones.
const NEAR: f64 = 3.0;

impl System {
    /// The columns and the rows between the outermost landings of any box that the detector sees.
    /// Its `sides` are `(x, y, z)` in voxels, and it may stick out of the volume by `overhang`.
    pub fn shadow(&self, sides: [f64; 3], overhang: [f64; 3]) -> [f64; 2] {
        let [_, rows, columns] = self.scan.shape();
        let extent = |view: &LoweredView, row: [f32; 4], count: usize| {
            let (row, w) = (widen(row), widen(view.w));
            let at = |pixel: f64| (row - pixel * w).truncate().abs().dot(sides.into());
            let (edge, nearest) = (middle(count) + SLACK, self.depths(view, overhang.into()).0);
            if nearest > 0.0 { at(edge).max(at(-edge)) / nearest } else { f64::INFINITY }
        };
        self.views.iter().fold([0.0; 2], |[u, v], view| {
            let [across, along] = match self.is_curved() {
                true => self.curved_shadow(view, sides.into(), overhang.into()),
                false => [extent(view, view.u, columns), extent(view, view.v, rows)],
            };
            [across.max(u), along.max(v)]
        })
    }

    /// The same for one view of a curved detector. The rows include what `kernels/landing.cuh` adds
    /// for the sides of a box, which come nearer to the source than its corners do.
    fn curved_shadow(&self, view: &LoweredView, sides: DVec3, overhang: DVec3) -> [f64; 2] {
        let Curve { arc, lift } = view.curve();
        let [u, v, w] = [view.u, view.v, view.w].map(|row| widen(row).truncate());
        let diagonal = |[x, y]: [f64; 2]| {
            let step = sides * DVec3::new(x, y, 1.0);
            (arc * u.dot(step)).hypot(w.dot(step))
        };
        let diagonals = [[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0], [-1.0, -1.0]].map(diagonal);
        let (width, nearest) =
            (diagonals.into_iter().fold(0.0, f64::max), self.depths(view, overhang).0);
        if width >= nearest {
            return [f64::INFINITY; 2];
        }
        let angle = (width / nearest).asin();
        let edge = middle(self.scan.shape()[1]) + SLACK + lift.abs();
        let rows = ((v + lift * w).abs().dot(sides) + edge * width) / nearest;
        [angle / arc, rows + angle * angle / 4.0 * (edge + rows)]
    }

    /// A curved detector's row crosses a plane in a curve. For so many neighbouring columns: the
    /// voxels by which that can sag beyond its ends, in a row up to `overhang` off the detector.
    pub fn sag(&self, columns: usize, overhang: usize, spacing: Spacing) -> f64 {
        let [_, rows, all] = self.scan.shape();
        let sag = |view: &LoweredView| {
            let Curve { arc, lift } = view.curve();
            let height = (middle(rows) + overhang as f64 + lift.abs()) * spacing.voxels_per_row;
            // Twice the bound within the volume, since a bundle's rays also pass beside it.
            2.0 * height * ((arc * columns.min(all + 1) as f64 / 2.0).cos().recip() - 1.0)
        };
        self.views.iter().map(sag).fold(0.0, f64::max)
    }

    /// For an upright system: the voxels across and along z between the outermost rays of any tile
    /// of `[views, rows, columns]`, in any plane of any axis that drives one of them. With an
    /// `overlap`, each tile starts on the last column of the one before, and has one more ray.
    pub fn spread(&self, [views, depth, width]: [usize; 3], overlap: usize) -> [f64; 2] {
        let [slots, rows, columns] = self.scan.shape();
        let mut most = [0.0_f64; 2];
        for views in self.views.chunks(slots).flat_map(|launch| launch.chunks(views)) {
            for first_column in (0..columns).step_by(width - overlap) {
                for first_row in [0, (rows - 1) / depth * depth] {
                    let us =
                        [first_column, (columns + overlap).min(first_column + width) - 1 + overlap]
                            .map(|column| column as f64 - overlap as f64 - middle(columns));
                    let vs =
                        [first_row, first_row + depth - 1].map(|row| row as f64 - middle(rows));
                    let pixels = || us.into_iter().flat_map(|u| vs.map(|v| (u, v)));
                    let rays: Vec<[DVec3; 2]> = views
                        .iter()
                        .flat_map(|view| pixels().map(|(u, v)| ray(view, u, v)))
                        .collect();
                    let [across, along] = self.spread_of(&rays);
                    most = [most[0].max(across), most[1].max(along)];
                }
            }
        }
        most
    }

    /// Rays are straight, so they are furthest apart in the first or the last plane in which they
    /// come near the volume.
    fn spread_of(&self, rays: &[[DVec3; 2]]) -> [f64; 2] {
        let mut most = DVec3::ZERO;
        'axes: for (axis, other) in [(0, 1), (1, 0)] {
            if !rays
                .iter()
                .any(|[_, direction]| 1.01 * direction[axis].abs() > direction[other].abs())
            {
                continue;
            } else if rays.iter().any(|[_, direction]| direction[axis] * rays[0][1][axis] <= 0.0) {
                return [f64::INFINITY; 2];
            }
            let half = (self.grid.counts() - 1.0) / 2.0;
            let at = |&[point, direction]: &[DVec3; 2], plane: f64| {
                point + direction * (plane - point[axis]) / direction[axis]
            };
            let mut near = [-half[axis], half[axis]];
            for side in [-1.0, 1.0] {
                // The planes in which some ray has not left the volume by this side.
                let inside = rays.iter().filter_map(|ray| {
                    let [first, last] =
                        near.map(|plane| half[other] + NEAR - side * at(ray, plane)[other]);
                    let crossing = near[0] + (near[1] - near[0]) * first / (first - last);
                    (first >= 0.0 || last >= 0.0).then_some([
                        if first < 0.0 { crossing } else { near[0] },
                        if last < 0.0 { crossing } else { near[1] },
                    ])
                });
                let Some(hull) = inside.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]) else {
                    continue 'axes;
                };
                near = hull;
            }
            for plane in near {
                let crossings = rays.iter().map(|ray| at(ray, plane));
                let (low, high) = crossings
                    .fold((DVec3::INFINITY, DVec3::NEG_INFINITY), |(low, high), at| {
                        (low.min(at), high.max(at))
                    });
                most = most.max(high - low);
            }
        }
        [most.x.max(most.y), most.z]
    }
}

/// A point of a pixel's ray, and its direction.
fn ray(view: &LoweredView, u: f64, v: f64) -> [DVec3; 2] {
    let [u, v] = view.curve().flatten([u, v]);
    [view.point, view.direction]
        .map(|[base, du, dv]| (widen(base) + u * widen(du) + v * widen(dv)).truncate())
}
