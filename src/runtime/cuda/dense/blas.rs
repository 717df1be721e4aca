//! Matrix products by cuBLAS.

use std::sync::Arc;

use cudarc::cublas::result::{CublasError, dgemm, sgemm};
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::sys::libraryPropertyType::{MAJOR_VERSION, MINOR_VERSION};
use cudarc::cublas::{CudaBlas, sys};
use cudarc::driver::CudaStream;

use super::{Call, missing};
use crate::error::{Error, Result};
use crate::graph::{Precision, Routine};
use crate::runtime::cuda::libraries;

pub(super) fn version() -> Result<(u32, u32)> {
    libraries::open_added("cublas");
    // SAFETY: loading cuBLAS runs only its initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(missing("cuBLAS", "a matrix product on a GPU"));
    }
    let part = |which| {
        let mut number = 0;
        // SAFETY: the library is present, and the pointer is valid for writes.
        unsafe { sys::cublasGetProperty(which, &mut number) }.result().map_err(failure)?;
        Ok(number as u32)
    };
    Ok((part(MAJOR_VERSION)?, part(MINOR_VERSION)?))
}

fn failure(error: CublasError) -> Error {
    Error::Device(format!("cuBLAS failed: {:?}", error.0))
}

pub(super) struct Blas(CudaBlas);

impl Blas {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        version()?;
        CudaBlas::new(stream.clone()).map(Self).map_err(failure)
    }

    /// `inner` is the second factor's rows. By default cuBLAS keeps all of an `f32`'s bits.
    pub fn multiply(&self, call: &Call<'_>, inner: usize) -> Result<()> {
        let [m, n, k] = [call.dense.shape[0], call.columns, inner].map(|count| count as i32);
        let transposed = call.dense.routine == Routine::Product { transposed: true };
        let (first, lda) = if transposed { (CUBLAS_OP_T, k) } else { (CUBLAS_OP_N, m) };
        let (handle, [a, b, c]) =
            (*self.0.handle(), [call.operands[0][0], call.operands[1][0], call.result[0]]);
        macro_rules! gemm {
            ($function:ident) => {
                // SAFETY: see `Call`. The two numbers are read before this returns.
                unsafe {
                    $function(
                        handle,
                        first,
                        CUBLAS_OP_N,
                        m,
                        n,
                        k,
                        &1.0,
                        a.cast(),
                        lda,
                        b.cast(),
                        k,
                        &0.0,
                        c.cast(),
                        m,
                    )
                }
            };
        }
        match call.dense.precision {
            Precision::F32 => gemm!(sgemm),
            Precision::F64 => gemm!(dgemm),
        }
        .map_err(failure)
    }
}
