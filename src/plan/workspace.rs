//! The memory that a step wants beside its arrays: for a library's dense routine, or for the Fourier
//! projector's spectra.
//!
//! A plan is made without a GPU, so it has bounds for NVIDIA's libraries. They are a little above
//! what those of CUDA 13 ask for, and are checked when the plan is loaded.

use faer::Par;
use faer::dyn_stack::StackReq;
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd_scratch};
use faer::traits::ComplexField;

use super::{BlockCyclic, Dense, DeviceKind};
use crate::data::Shape;
use crate::graph::{Factorization, Precision, Projection, Routine};

/// faer's workspace grows with its threads.
pub(crate) const MOST_FAER_THREADS: usize = 64;

impl DeviceKind {
    /// The Fourier projector takes this many slices at a time, which share their weights.
    pub(crate) fn slices_at_once(self) -> usize {
        match self {
            DeviceKind::Cpu => 8,
            DeviceKind::Cuda => 64,
        }
    }
}

impl Projection {
    /// For the Fourier model, with a plane for each of up to so many slices. Two slices are the real
    /// and the imaginary part of one transform.
    ///
    /// It has two parts, each with the slices fastest. The first holds the slices' spectra, and on
    /// the CPU later the result. The second holds the views' spectra, or the slices transformed along
    /// x alone. Last come two floats for each view.
    pub fn workspace(&self, slices_at_once: usize) -> Option<Shape> {
        let (fourier, [nz, ny, _]) = (self.system.fourier?, self.system.grid.shape());
        let ([width, height], [slots, _, columns]) = (fourier.cells, self.range());
        let first = (height * width).max(slots * columns);
        let all = first + (slots * fourier.samples()).max(ny * width) + slots;
        Some([nz.next_power_of_two().clamp(2, slices_at_once), all.div_ceil(width), width])
    }
}

impl Dense {
    /// The shape of its workspace on each device, if it has one.
    pub fn workspace(&self, kind: DeviceKind) -> Option<Shape> {
        const LINE: usize = 1024;
        let bytes = match (kind, self.distribution) {
            (DeviceKind::Cpu, _) => self.gathered_bytes() + self.faer_bytes(),
            (DeviceKind::Cuda, None) => self.cusolver_bytes(),
            (DeviceKind::Cuda, Some(distribution)) => self.cusolver_mg_bytes(distribution),
        };
        (bytes > 0).then(|| [bytes.div_ceil(4 * LINE), 1, LINE])
    }

    /// CPUs gather a distributed step's matrix, right-hand sides and pivots in one workspace.
    fn gathered_bytes(&self) -> usize {
        let [order, columns] = self.shape;
        let sides = if matches!(self.routine, Routine::Factor(_)) { 0 } else { columns };
        self.distribution
            .map_or(0, |_| order * (order + sides) * self.precision.bytes() + 8 * order + 64)
    }

    fn faer_bytes(&self) -> usize {
        fn eigen<T: ComplexField>(order: usize, vectors: bool) -> StackReq {
            let vectors = if vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
            let threads = Par::rayon(MOST_FAER_THREADS);
            self_adjoint_evd_scratch::<T>(order, vectors, threads, Default::default())
        }
        let (order, size) = (self.shape[0], self.precision.bytes());
        match self.routine {
            Routine::Factor(Factorization::Eigen { vectors }) => {
                let own = match self.precision {
                    Precision::F32 => eigen::<f32>(order, vectors),
                    Precision::F64 => eigen::<f64>(order, vectors),
                };
                // It does not work in place.
                own.unaligned_bytes_required() + order * order * size + 1024
            }
            Routine::Factor(_) => order * size + 1024,
            _ => 0,
        }
    }

    fn cusolver_bytes(&self) -> usize {
        let order = self.shape[0];
        let entries = match self.routine {
            Routine::Factor(Factorization::Eigen { .. }) => {
                4 * order * order + 256 * order + (1 << 18)
            }
            Routine::Factor(_) => order * order / 512 + 16 * order + 1024,
            _ => 0,
        };
        entries * self.precision.bytes()
    }

    fn cusolver_mg_bytes(&self, distribution: BlockCyclic) -> usize {
        let (order, block, size) = (self.shape[0], distribution.block, self.precision.bytes());
        match self.routine {
            // It works in `f64` whatever it is given, and takes 3 GiB at once for large matrices.
            Routine::Factor(Factorization::Eigen { .. }) => {
                let share = order * distribution.room(order);
                let least = if order < 8192 { 0 } else { 2 * share + (3 << 27) };
                8 * least.max(4 * (share + 1024 * order + block * block + (1 << 20)))
            }
            Routine::Factor(_) => size * ((block + 16) * (order + 64) + block * block + 4096),
            _ => size * (2304 * order + (4608 + 2 * BlockCyclic::MOST_RIGHT_HAND_SIDES) * block),
        }
    }
}
