//! Isotropic total variation: the sum over voxels of the gradient's length.

use crate::{Boundary, Grid, Operand, Tensor};

/// A vector at each voxel, by the array's axes.
pub(super) type Field<'g> = [Tensor<'g>; 3];

/// The spatial gradient that the total variation is made of: differences between neighbours, as they
/// would be over the shortest side of a voxel. A field has a volume for each of `z`, `y` and `x`.
///
/// ```
/// use sinograph::{Graph, Grid, algorithms::Differences};
///
/// let (g, grid) = (Graph::new(), Grid::new([4, 8, 8], [1.0; 3])?);
/// let (x, differences) = (g.input("x", grid.shape()), Differences::forward(&grid));
/// g.output("laplacian", differences.divergence(differences.gradient(x)));
/// g.output("denoised", differences.denoise(x, 0.1, 50));
/// # Ok::<(), sinograph::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Differences {
    /// Zero for an axis with one voxel.
    scales: [f32; 3],
    /// Which neighbour is taken: 1 or -1.
    toward: isize,
}

impl Differences {
    /// From each voxel to the next.
    pub fn forward(grid: &Grid) -> Self {
        let sides = [0, 1, 2].map(|axis| (grid.shape()[axis] > 1).then(|| grid.voxel_mm()[axis]));
        let shortest = sides.into_iter().flatten().fold(f64::INFINITY, f64::min);
        Self { scales: sides.map(|side| side.map_or(0.0, |mm| (shortest / mm) as f32)), toward: 1 }
    }

    pub(super) fn backward(grid: &Grid) -> Self {
        Self { toward: -1, ..Self::forward(grid) }
    }

    /// Zero where there is no neighbour.
    pub fn gradient<'g>(&self, x: Tensor<'g>) -> [Tensor<'g>; 3] {
        [0, 1, 2].map(|axis| self.scales[axis] * (x.shift(axis, self.toward, Boundary::Clamp) - x))
    }

    /// The negative transpose of [`gradient`](Self::gradient).
    pub fn divergence<'g>(&self, field: [Tensor<'g>; 3]) -> Tensor<'g> {
        self.outflow([0, 1, 2].map(|axis| {
            let ones = field[axis].graph().full(field[axis].shape(), 1.0);
            ones.shift(axis, self.toward, Boundary::Zero).choose(field[axis], 0.0)
        }))
    }

    /// The same for a field that is zero where gradients are.
    pub(super) fn outflow<'g>(&self, field: Field<'g>) -> Tensor<'g> {
        let [z, y, x] = [0, 1, 2].map(|axis| {
            self.scales[axis]
                * (field[axis] - field[axis].shift(axis, -self.toward, Boundary::Zero))
        });
        z + y + x
    }

    /// A bound on the square of the gradient's operator norm.
    pub fn norm_squared(&self) -> f32 {
        4.0 * self.scales.iter().map(|scale| scale * scale).sum::<f32>().max(1.0)
    }

    /// A step of `dual` up the gradient of `x`, cut back to the length `radius`.
    pub(super) fn ascend<'g>(
        &self,
        dual: Field<'g>,
        step: f32,
        x: Tensor<'g>,
        radius: Tensor<'g>,
    ) -> Field<'g> {
        let gradient = self.gradient(x);
        let moved = [0, 1, 2].map(|axis| dual[axis] + step * gradient[axis]);
        let share = radius.div_or_zero(dot(moved, moved).sqrt().max(radius)).named("shrinkage");
        [0, 1, 2].map(|axis| (share * moved[axis]).named(["dual_z", "dual_y", "dual_x"][axis]))
    }

    /// The proximal step of the total variation. So many projected steps on the dual near the `x` that
    /// minimises `|x - noisy|^2 + regularization * TV(x)`.
    pub fn denoise<'g>(
        &self,
        noisy: Tensor<'g>,
        regularization: impl Operand<'g>,
        steps: usize,
    ) -> Tensor<'g> {
        let g = noisy.graph();
        let (regularization, dual) = (regularization.into_tensor(g), [g.zeros(noisy.shape()); 3]);
        self.denoise_from(noisy, regularization, |x| x, steps, dual).0
    }

    /// The same within `clamp`, from a dual. It returns that too, for the next call to go on from.
    pub(super) fn denoise_from<'g>(
        &self,
        noisy: Tensor<'g>,
        regularization: Tensor<'g>,
        clamp: impl Fn(Tensor<'g>) -> Tensor<'g>,
        steps: usize,
        dual: Field<'g>,
    ) -> (Tensor<'g>, Field<'g>) {
        let primal = |dual| clamp(noisy + self.outflow(dual)).named("denoised");
        // The steps converge up to twice the inverse of the norm.
        let (step, radius) = (1.8 / self.norm_squared(), 0.5 * regularization);
        let dual =
            noisy.graph().repeat(steps, dual, |dual| self.ascend(dual, step, primal(dual), radius));
        (primal(dual), dual)
    }
}

pub(super) fn dot<'g>(a: Field<'g>, b: Field<'g>) -> Tensor<'g> {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

/// The attenuation of a volume's matter, however much air surrounds it.
pub(super) fn typical_value(x: Tensor<'_>) -> Tensor<'_> {
    x.dot(x).div_or_zero(x.abs().sum())
}
