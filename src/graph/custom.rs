//! A user's own kernel, for both devices.

use std::fmt;
use std::sync::Arc;

use ndarray::{Array3, ArrayView3, ArrayViewMut3};

use crate::data::Shape;

type Closure = dyn Fn(&[ArrayView3<'_, f32>], ArrayViewMut3<'_, f32>) + Send + Sync;

/// An operation that the DSL cannot say, as CUDA source and as a closure for the CPU.
/// [`Graph::custom`](crate::Graph::custom) applies it.
///
/// Either form may be given a part of the arrays and its halo as if that were the whole. So an
/// element's result may depend on its neighbours and on the arrays' ends, but not on its index.
#[derive(Clone)]
#[must_use]
pub struct CustomKernel {
    pub(crate) name: String,
    pub(crate) halo: usize,
    pub(crate) source: String,
    pub(crate) block: Shape,
    cpu: Arc<Closure>,
}

impl CustomKernel {
    /// A kernel whose elements read at most `halo` steps away along any axis.
    ///
    /// `source` defines this function, with a `const float*` for each operand. The arrays are dense
    /// and row-major with the shape `[n0, n1, n2]`, or scalars. The grid has a thread for each
    /// element, with `x` along the last axis and `z` along the first, rounded up to whole blocks.
    ///
    /// ```cuda
    /// extern "C" __global__ void NAME(float* result, const float* operand, int n0, int n1, int n2)
    /// ```
    ///
    /// `cpu` gets the same operands and fills the result.
    ///
    /// # Safety
    ///
    /// The CUDA function must read only within its operands, and write only within its result.
    pub unsafe fn new(
        name: &str,
        halo: usize,
        source: &str,
        cpu: impl Fn(&[ArrayView3<'_, f32>], ArrayViewMut3<'_, f32>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            halo,
            source: source.into(),
            block: [1, 8, 32],
            cpu: Arc::new(cpu),
        }
    }

    /// A block's threads along each axis; `[1, 8, 32]` by default.
    pub fn block(self, block: Shape) -> Self {
        Self { block, ..self }
    }

    /// The blocks along each axis.
    pub(crate) fn grid(&self, shape: Shape) -> Shape {
        [0, 1, 2].map(|axis| shape[axis].div_ceil(self.block[axis]))
    }

    /// Runs the closure.
    pub(crate) fn apply(&self, operands: &[ArrayView3<'_, f32>]) -> Array3<f32> {
        // An element that the closure forgets must not pass for a result.
        let mut result = Array3::from_elem(operands[0].dim(), f32::NAN);
        (self.cpu)(operands, result.view_mut());
        result
    }
}

impl fmt::Debug for CustomKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CustomKernel({:?})", self.name)
    }
}
