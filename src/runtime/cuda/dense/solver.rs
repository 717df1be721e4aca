//! Factorizations and solves on one GPU, by cuSOLVER's 64-bit interface.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::cusolver::result::{self, CusolverError};
use cudarc::cusolver::sys;
use cudarc::cusolver::sys::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as LOWER;
use cudarc::cusolver::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cusolver::sys::cudaDataType::{CUDA_R_32F, CUDA_R_64F};
use cudarc::cusolver::sys::cusolverEigMode_t::{
    CUSOLVER_EIG_MODE_NOVECTOR, CUSOLVER_EIG_MODE_VECTOR,
};
use cudarc::cusolver::sys::libraryPropertyType::{MAJOR_VERSION, MINOR_VERSION};
use cudarc::driver::CudaStream;

use super::{Call, blamed, missing};
use crate::error::{Error, Result};
use crate::graph::{Factorization, Precision, Routine};
use crate::runtime::cuda::arena::Arena;
use crate::runtime::cuda::libraries;

/// The first with that interface.
const OLDEST: (u32, u32) = (11, 1);

pub(super) fn version() -> Result<(u32, u32)> {
    libraries::open_added("cusolver");
    // SAFETY: loading cuSOLVER runs only its initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(missing("cuSOLVER", "factoring a matrix on a GPU"));
    }
    let part = |which| {
        let mut number = 0;
        // SAFETY: the library is present, and the pointer is valid for writes.
        unsafe { sys::cusolverGetProperty(which, &mut number) }.result().map_err(failure)?;
        Ok(number as u32)
    };
    match (part(MAJOR_VERSION)?, part(MINOR_VERSION)?) {
        (major, minor) if (major, minor) < OLDEST => Err(Error::Device(format!(
            "cuSOLVER {major}.{minor} is too old; install the one from CUDA 13"
        ))),
        version => Ok(version),
    }
}

fn failure(error: CusolverError) -> Error {
    Error::Device(format!("cuSOLVER failed: {:?}", error.0))
}

pub(super) struct Solver {
    handle: sys::cusolverDnHandle_t,
    /// The `int` in which a routine reports. It waits for the stream when it is dropped.
    info: Arena,
    stream: Arc<CudaStream>,
}

// SAFETY: a handle may move between threads; it only must not be used by two at once.
unsafe impl Send for Solver {}

impl Solver {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        version()?;
        let info = Arena::new(stream, 4)?;
        let solver =
            Self { handle: result::dn_create().map_err(failure)?, info, stream: stream.clone() };
        // SAFETY: both are live, and the solver keeps the stream so.
        unsafe { result::dn_set_stream(solver.handle, stream.cu_stream().cast()) }
            .map_err(failure)?;
        Ok(solver)
    }

    /// Checks the workspace, and returns the bytes wanted on the host.
    pub fn check(&self, call: &Call<'_>) -> Result<usize> {
        let Routine::Factor(factorization) = call.dense.routine else { return Ok(0) };
        let (handle, usual, n, a, real) = self.arguments(call);
        let (mut device, mut host) = (0, 0);
        // SAFETY: these read no array, and both pointers are valid for writes.
        let status = unsafe {
            match factorization {
                Factorization::Cholesky => sys::cusolverDnXpotrf_bufferSize(
                    handle,
                    usual,
                    LOWER,
                    n,
                    real,
                    a,
                    n,
                    real,
                    &mut device,
                    &mut host,
                ),
                Factorization::Lu => sys::cusolverDnXgetrf_bufferSize(
                    handle,
                    usual,
                    n,
                    n,
                    real,
                    a,
                    n,
                    real,
                    &mut device,
                    &mut host,
                ),
                Factorization::Eigen { vectors } => sys::cusolverDnXsyevd_bufferSize(
                    handle,
                    usual,
                    job(vectors),
                    LOWER,
                    n,
                    real,
                    a,
                    n,
                    real,
                    call.second[0],
                    real,
                    &mut device,
                    &mut host,
                ),
            }
        };
        status.result().map_err(failure)?;
        call.check_workspace("cuSOLVER", device).map(|()| host)
    }

    /// Queues a solve, or waits for a factorization and returns the index at which it gave up.
    pub fn run(&self, call: &Call<'_>) -> Result<Option<usize>> {
        let ((handle, usual, n, a, real), columns) = (self.arguments(call), call.columns as i64);
        let (mut host, info) = (vec![0u8; self.check(call)?], self.info.address(0, 4) as *mut i32);
        let (work, bytes) =
            (call.workspace.first().copied().unwrap_or_default(), call.workspace_bytes);
        let (near, near_bytes) = (host.as_mut_ptr().cast(), host.len());
        let (second, operand) = (|| call.second[0], |index: usize| call.operands[index][0]);
        // SAFETY: see `Call`. Both workspaces are as large as was asked, and the host's lives until
        // the factorization has ended.
        let status = unsafe {
            match call.dense.routine {
                Routine::Factor(Factorization::Cholesky) => sys::cusolverDnXpotrf(
                    handle, usual, LOWER, n, real, a, n, real, work, bytes, near, near_bytes, info,
                ),
                Routine::Factor(Factorization::Lu) => sys::cusolverDnXgetrf(
                    handle,
                    usual,
                    n,
                    n,
                    real,
                    a,
                    n,
                    second().cast(),
                    real,
                    work,
                    bytes,
                    near,
                    near_bytes,
                    info,
                ),
                Routine::Factor(Factorization::Eigen { vectors }) => sys::cusolverDnXsyevd(
                    handle,
                    usual,
                    job(vectors),
                    LOWER,
                    n,
                    real,
                    a,
                    n,
                    real,
                    second(),
                    real,
                    work,
                    bytes,
                    near,
                    near_bytes,
                    info,
                ),
                Routine::CholeskySolve => sys::cusolverDnXpotrs(
                    handle,
                    usual,
                    LOWER,
                    n,
                    columns,
                    real,
                    operand(0),
                    n,
                    real,
                    a,
                    n,
                    info,
                ),
                Routine::LuSolve { transposed } => {
                    let how = if transposed { CUBLAS_OP_T } else { CUBLAS_OP_N };
                    sys::cusolverDnXgetrs(
                        handle,
                        usual,
                        how,
                        n,
                        columns,
                        real,
                        operand(0),
                        n,
                        operand(1).cast(),
                        real,
                        a,
                        n,
                        info,
                    )
                }
                _ => unreachable!("it has no others"),
            }
        };
        let mut info = [0];
        if let Routine::Factor(_) = call.dense.routine {
            self.info.read(0, &mut info)?;
        }
        status.result().map_err(failure)?;
        blamed(info[0])
    }

    /// What all calls take: the handle, the default options, the order, the result and its type.
    fn arguments(
        &self,
        call: &Call<'_>,
    ) -> (
        sys::cusolverDnHandle_t,
        sys::cusolverDnParams_t,
        i64,
        *mut std::ffi::c_void,
        sys::cudaDataType,
    ) {
        let real = if call.dense.precision == Precision::F32 { CUDA_R_32F } else { CUDA_R_64F };
        (self.handle, null_mut(), call.dense.shape[0] as i64, call.result[0], real)
    }
}

fn job(vectors: bool) -> sys::cusolverEigMode_t {
    if vectors { CUSOLVER_EIG_MODE_VECTOR } else { CUSOLVER_EIG_MODE_NOVECTOR }
}

impl Drop for Solver {
    fn drop(&mut self) {
        let _ = self.stream.synchronize();
        // SAFETY: the handle is destroyed only here, and its work has ended.
        let _ = unsafe { result::dn_destroy(self.handle) };
    }
}
