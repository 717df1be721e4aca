//! A user's own function as a step of a plan.

use std::fmt;
use std::sync::Arc;

use ndarray::{Array3, ArrayView3, ArrayViewMut3};

use crate::error::Result;
use crate::gpu_array::GpuArray;

type OnHost = dyn Fn(&[ArrayView3<'_, f32>], ArrayViewMut3<'_, f32>) -> Result<()> + Send + Sync;
type OnGpu = dyn Fn(&[GpuArray], GpuArray) -> Result<()> + Send + Sync;

/// A function that the host calls in the middle of a run, such as a denoiser in a solver's loop.
/// [`Graph::host_step`](crate::Graph::host_step) applies it.
///
/// It gets its operands whole, and all other arrays stay where they are. Like any operation it is
/// dropped if nothing uses its result, and leaves a loop that does not change its operands.
#[derive(Clone)]
#[must_use]
pub struct HostStep {
    pub(crate) name: String,
    on_host: Arc<OnHost>,
    pub(crate) on_gpu: Option<Arc<OnGpu>>,
}

impl HostStep {
    /// `function` gets copies of the operands, and fills the result. Its error ends the run.
    ///
    /// A checkpoint knows the step only by its `name`, so put the function's parameters into that.
    pub fn new(
        name: &str,
        function: impl Fn(&[ArrayView3<'_, f32>], ArrayViewMut3<'_, f32>) -> Result<()>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { name: name.into(), on_host: Arc::new(function), on_gpu: None }
    }

    /// A plan on one GPU calls this form instead, with the arrays where they lie. They are row-major,
    /// and no work on them is pending.
    ///
    /// # Safety
    ///
    /// The function must write only the result. It must not keep the arrays, and all its work on
    /// them must have ended when it returns.
    pub unsafe fn on_gpu(
        self,
        function: impl Fn(&[GpuArray], GpuArray) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { on_gpu: Some(Arc::new(function)), ..self }
    }

    pub(crate) fn apply(&self, operands: &[Array3<f32>]) -> Result<Array3<f32>> {
        let mut result = crate::memory::zeros(operands[0].dim().into())?;
        // An element that the function forgets must not pass for a result.
        result.fill(f32::NAN);
        (self.on_host)(&Vec::from_iter(operands.iter().map(|own| own.view())), result.view_mut())?;
        Ok(result)
    }
}

impl fmt::Debug for HostStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostStep({:?})", self.name)
    }
}
