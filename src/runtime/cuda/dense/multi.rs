//! Factorizations and solves on block-cyclic columns, by cusolverMg. NVIDIA has deprecated it, so
//! only this file calls it.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::cusolvermg::sys;
use cudarc::cusolvermg::sys::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as LOWER;
use cudarc::cusolvermg::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cusolvermg::sys::cudaDataType::{CUDA_R_32F, CUDA_R_64F};
use cudarc::cusolvermg::sys::cusolverEigMode_t::{
    CUSOLVER_EIG_MODE_NOVECTOR, CUSOLVER_EIG_MODE_VECTOR,
};
use cudarc::cusolvermg::sys::cusolverMgGridMapping_t::CUDALIBMG_GRID_MAPPING_COL_MAJOR;
use cudarc::driver::CudaContext;

use super::{Call, blamed, solver};
use crate::error::{Error, Result};
use crate::graph::{Factorization, Precision, Routine};
use crate::runtime::cuda::During;
use crate::runtime::cuda::libraries;

/// It has no version of its own, and comes with cuSOLVER.
pub(super) fn version() -> Result<(u32, u32)> {
    libraries::open_added("cusolverMg");
    // SAFETY: loading cusolverMg runs only its initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Device(format!(
            "cusolverMg was not found, and only factoring a matrix on several GPUs needs it. NVIDIA \
             has deprecated it; use one GPU, or add the libraries of a CUDA toolkit that has it, \
             such as 13.0, to {}",
            libraries::SEARCH_PATH
        )));
    }
    solver::version()
}

fn checked(status: sys::cusolverStatus_t) -> Result<()> {
    status
        .result()
        .map_err(|error| Error::Device(format!("cusolverMg failed: {:?}; use one GPU", error.0)))
}

pub(super) struct Multi {
    handle: sys::cusolverMgHandle_t,
    grid: sys::cudaLibMgGrid_t,
    contexts: Vec<Arc<CudaContext>>,
}

// SAFETY: the handles may move between threads; they only must not be used by two at once.
unsafe impl Send for Multi {}

impl Multi {
    /// A card may come twice.
    pub fn new<'a>(contexts: impl Iterator<Item = &'a Arc<CudaContext>>) -> Result<Self> {
        version()?;
        let mut multi =
            Self { handle: null_mut(), grid: null_mut(), contexts: contexts.cloned().collect() };
        let mut numbers = Vec::from_iter(multi.contexts.iter().map(|own| own.ordinal() as i32));
        let (count, numbers) = (numbers.len() as i32, numbers.as_mut_ptr());
        // SAFETY: the library is present, the pointers are valid, and the list has `count` numbers.
        unsafe {
            checked(sys::cusolverMgCreate(&mut multi.handle))?;
            checked(sys::cusolverMgDeviceSelect(multi.handle, count, numbers))?;
            checked(sys::cusolverMgCreateDeviceGrid(
                &mut multi.grid,
                1,
                count,
                numbers,
                CUDALIBMG_GRID_MAPPING_COL_MAJOR,
            ))?;
        }
        Ok(multi)
    }

    pub fn check(&self, call: &Call<'_>) -> Result<()> {
        self.call_in_batches(call, None).map(drop)
    }

    /// Waits for the step. Returns the index at which a factorization gave up, and any eigenvalues
    /// as bytes.
    pub fn run(&self, call: &Call<'_>) -> Result<(Option<usize>, Option<Vec<u8>>)> {
        let mut values = vec![0f64; call.dense.shape[0]];
        self.barrier()?;
        let info = self.call_in_batches(call, Some(&mut values))?;
        let bytes = &bytemuck::cast_slice(&values)[..values.len() * call.dense.precision.bytes()];
        let is_eigen = matches!(call.dense.routine, Routine::Factor(Factorization::Eigen { .. }));
        Ok((blamed(info)?, is_eigen.then(|| bytes.into())))
    }

    /// It works on streams of its own.
    fn barrier(&self) -> Result<()> {
        self.contexts
            .iter()
            .rev()
            .try_for_each(|own| own.synchronize())
            .during("running cusolverMg")
    }

    /// Checks the workspace. Given room for the eigenvalues, it then runs, and returns `info`.
    fn call_in_batches(&self, call: &Call<'_>, mut values: Option<&mut [f64]>) -> Result<i32> {
        let (dense, [order, columns]) = (call.dense, call.dense.shape);
        if let Routine::Factor(_) = dense.routine {
            return self.call(call, &call.result, columns, values);
        }
        dense.distribution_or_whole().batches(columns).try_fold(0, |info, (first, count)| {
            let skipped = first * order * dense.precision.bytes();
            let sides =
                Vec::from_iter(call.result.iter().map(|own| own.wrapping_byte_add(skipped)));
            Ok(info.min(self.call(call, &sides, count, values.as_deref_mut())?))
        })
    }

    fn call(
        &self,
        call: &Call<'_>,
        result: &[*mut c_void],
        columns: usize,
        values: Option<&mut [f64]>,
    ) -> Result<i32> {
        let (handle, dense) = (self.handle, call.dense);
        let [n, columns] = [dense.shape[0], columns].map(|count| count as i32);
        let real = if dense.precision == Precision::F32 { CUDA_R_32F } else { CUDA_R_64F };
        let described = [self.describe(call, n, real)?, self.describe(call, columns, real)?];
        let [square, sides] = [described[0].0, described[1].0];
        let list = |pointers: &[*mut c_void]| pointers.as_ptr().cast_mut();
        let (result, operand) = (list(result), |index: usize| list(&call.operands[index]));
        let (runs, values) = (values.is_some(), values.map_or(null_mut(), <[f64]>::as_mut_ptr));
        let (mut entries, mut info) = (0, 0);
        macro_rules! call {
            ($size:ident, $run:ident, $($argument:expr),+) => {{
                // SAFETY: this reads no array, and the pointer is valid for writes.
                checked(unsafe { sys::$size(handle, $($argument),+, real, &mut entries) })?;
                call.check_workspace("cusolverMg", entries as usize * dense.precision.bytes())?;
                if runs {
                    let work = list(&call.workspace);
                    // SAFETY: see `Call`; each list has a pointer for each device, and is only
                    // read. The workspaces are as large as was asked, and this waits for the end.
                    let status = unsafe { sys::$run(handle, $($argument),+, real, work, entries, &mut info) };
                    self.barrier()?;
                    // cusolverMg also returns an internal error for a bad pivot, which `info`
                    // reports better.
                    if info <= 0 {
                        checked(status)?;
                    }
                }
            }};
        }
        match dense.routine {
            Routine::Factor(Factorization::Cholesky) => {
                call!(cusolverMgPotrf_bufferSize, cusolverMgPotrf, LOWER, n, result, 1, 1, square)
            }
            Routine::Factor(Factorization::Lu) => {
                let pivots = list(&call.second).cast();
                call!(
                    cusolverMgGetrf_bufferSize,
                    cusolverMgGetrf,
                    n,
                    n,
                    result,
                    1,
                    1,
                    square,
                    pivots
                )
            }
            Routine::Factor(Factorization::Eigen { vectors }) => {
                let job =
                    if vectors { CUSOLVER_EIG_MODE_VECTOR } else { CUSOLVER_EIG_MODE_NOVECTOR };
                call!(
                    cusolverMgSyevd_bufferSize,
                    cusolverMgSyevd,
                    job,
                    LOWER,
                    n,
                    result,
                    1,
                    1,
                    square,
                    values.cast(),
                    real
                )
            }
            Routine::CholeskySolve => {
                call!(
                    cusolverMgPotrs_bufferSize,
                    cusolverMgPotrs,
                    LOWER,
                    n,
                    columns,
                    operand(0),
                    1,
                    1,
                    square,
                    result,
                    1,
                    1,
                    sides
                )
            }
            Routine::LuSolve { transposed: false } => {
                let pivots = operand(1).cast();
                call!(
                    cusolverMgGetrs_bufferSize,
                    cusolverMgGetrs,
                    CUBLAS_OP_N,
                    n,
                    columns,
                    operand(0),
                    1,
                    1,
                    square,
                    pivots,
                    result,
                    1,
                    1,
                    sides
                )
            }
            _ => unreachable!("it has no others"),
        }
        Ok(info)
    }

    fn describe(
        &self,
        call: &Call<'_>,
        columns: i32,
        real: sys::cudaDataType,
    ) -> Result<Description> {
        let (rows, block) =
            (call.dense.shape[0] as i64, call.dense.distribution_or_whole().block as i64);
        let mut description = null_mut();
        // SAFETY: the grid is live, and the pointer is valid for writes.
        checked(unsafe {
            sys::cusolverMgCreateMatrixDesc(
                &mut description,
                rows,
                columns.into(),
                rows,
                block,
                real,
                self.grid,
            )
        })?;
        Ok(Description(description))
    }
}

impl Drop for Multi {
    fn drop(&mut self) {
        // SAFETY: each is destroyed only here, if it was made, and every call has ended.
        unsafe {
            (!self.grid.is_null()).then(|| sys::cusolverMgDestroyGrid(self.grid));
            (!self.handle.is_null()).then(|| sys::cusolverMgDestroy(self.handle));
        }
    }
}

/// cusolverMg's description of how a matrix is distributed.
struct Description(sys::cudaLibMgMatrixDesc_t);

impl Drop for Description {
    fn drop(&mut self) {
        // SAFETY: it is destroyed only here, after the call that read it has returned.
        unsafe { sys::cusolverMgDestroyMatrixDesc(self.0) };
    }
}
