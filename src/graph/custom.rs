//! A user's own kernel, for both devices.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ndarray::{Array3, ArrayView3, ArrayViewMut3, s};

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
    /// The block that was fixed, and another that was asked for afterwards.
    blocks: [Option<Shape>; 2],
    /// The operands that it reads only as scalars, if that was promised.
    pub(crate) scalars: Option<Vec<usize>>,
    /// The operands that are scalars spread over a whole array, since no such promise was made.
    pub(crate) spread: Vec<usize>,
    /// The rules for some of its operands' gradients, by their places.
    pub(crate) gradients: BTreeMap<usize, CustomKernel>,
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
    /// The CUDA function must read only within its operands, and write only within its result. That
    /// must hold for arrays of any shape, and for blocks of any size. If it relies on one size, as
    /// it does with a tile in shared memory, fix that with [`block`](Self::block) before you pass
    /// the kernel on.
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
            blocks: [None; 2],
            scalars: None,
            spread: Vec::new(),
            gradients: BTreeMap::new(),
            cpu: Arc::new(cpu),
        }
    }

    /// Fixes a block's threads along each axis; they are `[1, 8, 32]` by default. The CUDA function
    /// may rely on them from now on, so a kernel whose block is changed again is refused.
    pub fn block(self, block: Shape) -> Self {
        let fixed = self.blocks[0].unwrap_or(block);
        Self { blocks: [Some(fixed), Some(block).filter(|&block| block != fixed)], ..self }
    }

    /// Promises that the operands at these places, counted from 0, are read only as scalars. A
    /// scalar in any other place is then refused, and so is an array in one of these.
    ///
    /// Without this promise the CUDA function may index any operand, so each scalar is first spread
    /// over a whole array, which costs that array's memory.
    ///
    /// # Safety
    ///
    /// The CUDA function must read nothing but the first element of these operands.
    pub unsafe fn scalars(self, places: &[usize]) -> Self {
        Self { scalars: Some(places.into()), ..self }
    }

    /// Makes it [differentiable](crate::Graph::gradient) in the operand at a place, counted from 0.
    ///
    /// The `rule` is a kernel whose operands are the gradient with respect to this one's result, and
    /// then this one's operands. It makes the gradient with respect to that operand. For a scalar it
    /// makes an array of terms, which are added up.
    pub fn gradient(mut self, place: usize, rule: CustomKernel) -> Self {
        self.gradients.insert(place, rule);
        self
    }

    pub(crate) fn threads(&self) -> Shape {
        self.blocks[0].unwrap_or([1, 8, 32])
    }

    /// The block that was asked for after another had been fixed.
    pub(crate) fn changed_block(&self) -> Option<Shape> {
        self.blocks[1]
    }

    /// The blocks along each axis.
    pub(crate) fn grid(&self, shape: Shape) -> Shape {
        [0, 1, 2].map(|axis| shape[axis].div_ceil(self.threads()[axis]))
    }

    /// Runs the closure. It gets every scalar as a scalar.
    pub(crate) fn apply(&self, operands: &[ArrayView3<'_, f32>]) -> Array3<f32> {
        // An element that the closure forgets must not pass for a result.
        let mut result = Array3::from_elem(operands[0].dim(), f32::NAN);
        let mut operands = Vec::from_iter(operands.iter().map(|operand| operand.view()));
        self.spread.iter().for_each(|&place| operands[place].slice_collapse(s![..1, ..1, ..1]));
        (self.cpu)(&operands, result.view_mut());
        result
    }
}

impl fmt::Debug for CustomKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CustomKernel({:?})", self.name)
    }
}
