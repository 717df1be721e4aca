//! One slice's normal matrix. Its column for a voxel is the sum over the rays through that voxel
//! of their weight there times their weights everywhere.

use super::rays::{Landing, Ray, middle, tent};
use crate::geometry::System;

pub(in crate::runtime::cpu) struct Normal<'a> {
    system: &'a System,
    /// By view and column.
    rays: Vec<Ray>,
}

impl<'a> Normal<'a> {
    pub fn new(system: &'a System) -> Self {
        let (columns, voxel_mm) = (system.scan.shape()[2], system.grid.voxel().as_vec3().into());
        let rays = system.views.iter().flat_map(|view| {
            (0..columns).map(move |u| Ray::through(view, u as f32 - middle(columns), 0.0, voxel_mm))
        });
        Self { system, rays: rays.collect() }
    }

    pub fn column(&self, own: usize) -> Vec<f64> {
        let ([_, ny, nx], columns) = (self.system.grid.shape(), self.system.scan.shape()[2]);
        let (counts, strides, mut sums) = ([nx, ny, 1], [1, nx], vec![0.0; ny * nx]);
        let voxel = [(own % nx) as f32 - middle(nx), (own / nx) as f32 - middle(ny), 0.0];
        for (view, rays) in self.system.views.iter().zip(self.rays.chunks(columns)) {
            for ray in Landing::of(view, voxel).columns(view, columns).map(|column| &rays[column]) {
                let (here, [along, across, _]) = (ray.length * ray.weight(0, voxel), ray.axes);
                let start = -middle(counts[across]);
                for plane in if here > 0.0 { ray.planes(0, counts) } else { 0..0 } {
                    let position = ray.at(0, plane as f32 - middle(counts[along]));
                    // Truncation is quicker than `floor`, and the same from -2 on.
                    let low = (position - start + 2.0) as isize - 2;
                    for cell in
                        [low, low + 1].into_iter().filter(|&cell| (cell as usize) < counts[across])
                    {
                        let there = ray.length * tent(position - (start + cell as f32));
                        sums[plane * strides[along] + cell as usize * strides[across]] +=
                            f64::from(here) * f64::from(there);
                    }
                }
            }
        }
        sums
    }
}
