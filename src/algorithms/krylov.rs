//! CGLS, LSQR and LSMR: least squares on the exact adjoint.

use super::options::{self, ALLOW_NEGATIVE, MAX, MIN, REGULARIZATION, SUPPORT};
use super::problem::solver;
use super::{Algorithm, Problem, Task, check_regularization};
use crate::error::require;
use crate::{Result, Tensor};

/// The Krylov solvers. Each minimises `|Ax - b|^2 + L |x|^2`, from any start, and takes a support
/// but no bounds.
/// An iteration costs a forward projection and an adjoint.
#[derive(Clone, Debug)]
#[must_use]
pub struct Krylov {
    method: Method,
    iterations: usize,
    regularization: f32,
}

#[derive(Clone, Copy, Debug)]
enum Method {
    Cgls,
    Lsqr,
    Lsmr,
}

impl Krylov {
    /// Conjugate gradients on the normal equations.
    pub fn cgls(iterations: usize) -> Self {
        Self { method: Method::Cgls, iterations, regularization: 0.0 }
    }

    /// Paige and Saunders's method: CGLS's iterates, by bidiagonalisation.
    pub fn lsqr(iterations: usize) -> Self {
        Self { method: Method::Lsqr, ..Self::cgls(iterations) }
    }

    /// Fong and Saunders's method, in which the normal equations' residual falls at every step.
    pub fn lsmr(iterations: usize) -> Self {
        Self { method: Method::Lsmr, ..Self::cgls(iterations) }
    }

    /// Tikhonov's `L`, in square mm; 0 by default.
    pub fn regularization(self, regularization: f32) -> Self {
        Self { regularization, ..self }
    }

    /// Adds the solver to the problem's graph, and returns the volume.
    pub fn solve<'g>(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
        check_regularization(Some(self.regularization))?;
        require!(
            problem.bounds.is_none_or(|bounds| bounds == [f32::NEG_INFINITY, f32::INFINITY])
                && problem.voxel_bounds.iter().all(Option::is_none),
            "a Krylov solver cannot keep bounds; drop them, or use SIRT or FISTA"
        );
        problem.check()?;
        let (a, x) = (problem.projector(), problem.supported(problem.start_or_zeros()));
        let root = self.regularization.sqrt();
        let damping = (root > 0.0)
            .then(|| a.graph().parameter(root).set_by(REGULARIZATION.about.name, 0.5 / root));
        let system = System { problem, scales: problem.weights_of(a).sqrt(), damping };
        let [rays, voxels] = system.forward(x);
        let residual = [system.scales * problem.line_integrals() - rays, -voxels];
        let run = Run { problem, system, solver: self };
        match self.method {
            Method::Cgls => run.cgls(x, residual),
            Method::Lsqr => run.lsqr(x, residual),
            Method::Lsmr => run.lsmr(x, residual),
        }
    }
}

solver!(Krylov);

pub(super) fn cgls() -> Algorithm {
    algorithm("cgls", "Least squares by conjugate gradients", |task| {
        Ok(Krylov::cgls(task.iterations()?))
    })
}

pub(super) fn lsqr() -> Algorithm {
    algorithm("lsqr", "Least squares by bidiagonalisation", |task| {
        Ok(Krylov::lsqr(task.iterations()?))
    })
}

pub(super) fn lsmr() -> Algorithm {
    algorithm("lsmr", "Least squares, safer to stop early", |task| {
        Ok(Krylov::lsmr(task.iterations()?))
    })
}

pub(super) fn wls() -> Algorithm {
    algorithm("wls", "CGLS with each ray weighted by its counts", |task| {
        task.weigh_by_counts();
        Ok(Krylov::cgls(task.iterations()?))
    })
}

fn algorithm(
    name: &'static str,
    help: &'static str,
    method: fn(&mut Task<'_>) -> Result<Krylov>,
) -> Algorithm {
    let algorithm = Algorithm::iterative(name, help, 20, move |task| {
        Ok(Box::new(
            options::regularization(task).into_iter().fold(method(task)?, Krylov::regularization),
        ))
    });
    let unbounded = algorithm.without(&MIN).without(&MAX).without(&ALLOW_NEGATIVE);
    unbounded.takes(&SUPPORT).takes(&REGULARIZATION.default("0")).refuses("regularization=auto")
}

/// The weighted projector stacked on `damping` times the identity, which makes every problem a
/// plain one of least squares.
struct System<'a, 'g> {
    problem: &'a Problem<'g>,
    scales: Tensor<'g>,
    damping: Option<Tensor<'g>>,
}

/// A vector of the system's range: projections, and a volume or without damping a scalar zero.
type Stacked<'g> = [Tensor<'g>; 2];

fn squared(u: Stacked<'_>) -> Tensor<'_> {
    u[0].dot(u[0]) + u[1].dot(u[1])
}

impl<'g> System<'_, 'g> {
    fn forward(&self, x: Tensor<'g>) -> Stacked<'g> {
        let damped = self.damping.map_or(x.graph().scalar(0.0), |damping| damping * x);
        [(self.scales * self.problem.projector().forward(x)).named("projected"), damped]
    }

    fn adjoint(&self, [rays, voxels]: Stacked<'g>) -> Tensor<'g> {
        self.problem.supported(self.problem.projector().adjoint(self.scales * rays))
            + self.damping.unwrap_or(rays.graph().scalar(0.0)) * voxels
    }

    /// Half a step of Golub and Kahan's bidiagonalisation: the unit vectors `u` and `v` and their
    /// lengths `beta` and `alpha`, from `u` before scaling and the last `v`.
    fn normalize(
        &self,
        u: Stacked<'g>,
        v: Tensor<'g>,
    ) -> (Stacked<'g>, Tensor<'g>, Tensor<'g>, Tensor<'g>) {
        let beta = squared(u).sqrt().named("beta");
        let u = u.map(|part| part.div_or_zero(beta).named("u"));
        let v = (self.adjoint(u) - beta * v).named("unscaled_v");
        (u, v.div_or_zero(v.norm()).named("v"), v.norm().named("alpha"), beta)
    }

    fn bidiagonalize(
        &self,
        u: Stacked<'g>,
        v: Tensor<'g>,
        alpha: Tensor<'g>,
    ) -> (Stacked<'g>, Tensor<'g>, Tensor<'g>, Tensor<'g>) {
        let image = self.forward(v);
        self.normalize([0, 1].map(|part| image[part] - alpha * u[part]), v)
    }
}

/// The rotation that takes `(a, b)` to `(length, 0)`, as its cosine, its sine and that length.
fn rotation<'g>(a: Tensor<'g>, b: Tensor<'g>) -> [Tensor<'g>; 3] {
    let length = (a * a + b * b).sqrt();
    [a.div_or_zero(length), b.div_or_zero(length), length]
}

/// The three methods, in their papers' letters. A division by zero means that they have converged.
struct Run<'a, 'g> {
    problem: &'a Problem<'g>,
    system: System<'a, 'g>,
    solver: &'a Krylov,
}

impl<'g> Run<'_, 'g> {
    fn name(&self, method: &str) -> String {
        format!("{method}, regularization {}", self.solver.regularization)
    }

    fn cgls(&self, x: Tensor<'g>, r: Stacked<'g>) -> Result<Tensor<'g>> {
        let s = self.system.adjoint(r).named("gradient");
        self.problem.iterate(
            &self.name("cgls"),
            self.solver.iterations,
            (x, (r, s, s.norm())),
            |x, (r, p, size)| {
                // A unit direction keeps the squares within f32 at any length scale.
                let p = p
                    .named("direction")
                    .div_or_zero(size.named("gradient_norm"))
                    .named("direction");
                let q = self.system.forward(p);
                // The exact line search, which unlike the usual ratio cannot raise the residual.
                let step = (r[0].dot(q[0]) + r[1].dot(q[1])).div_or_zero(squared(q)).named("step");
                let r = [0, 1].map(|part| (r[part] - step * q[part]).named("residual"));
                let s = self.system.adjoint(r).named("gradient");
                (x + step * p, (r, s + s.norm().div_or_zero(size) * s.norm() * p, s.norm()))
            },
        )
    }

    fn lsqr(&self, x: Tensor<'g>, r: Stacked<'g>) -> Result<Tensor<'g>> {
        let (u, v, alpha, beta) = self.system.normalize(r, x.graph().scalar(0.0));
        let start = (x, (u, v, v, [alpha, alpha, beta]));
        self.problem.iterate(
            &self.name("lsqr"),
            self.solver.iterations,
            start,
            |x, (u, v, w, [alpha, rho_bar, phi_bar])| {
                let (u, v, alpha, beta) = self.system.bidiagonalize(u, v, alpha);
                let [c, s, rho] = rotation(rho_bar, beta);
                let x = x + (c * phi_bar).div_or_zero(rho) * w.named("direction");
                (x, (u, v, v - (s * alpha).div_or_zero(rho) * w, [alpha, -c * alpha, s * phi_bar]))
            },
        )
    }

    fn lsmr(&self, x: Tensor<'g>, r: Stacked<'g>) -> Result<Tensor<'g>> {
        let g = x.graph();
        let (u, v, alpha, beta) = self.system.normalize(r, g.scalar(0.0));
        let [zero, one] = [0.0, 1.0].map(|number| g.scalar(number));
        let start =
            (x, (u, [v, v, g.zeros(x.shape())], [alpha, alpha, alpha * beta, one, one, zero]));
        self.problem.iterate(
            &self.name("lsmr"),
            self.solver.iterations,
            start,
            |x, (u, [v, h, h_bar], scalars)| {
                let [alpha, alpha_bar, zeta_bar, last_rhos, c_bar, s_bar] = scalars;
                let (u, v, alpha, beta) = self.system.bidiagonalize(u, v, alpha);
                let [c, s, rho] = rotation(alpha_bar, beta);
                let (theta, theta_bar) = (s * alpha, s_bar * rho);
                let [c_bar, s_bar, rho_bar] = rotation(c_bar * rho, theta);
                let h_bar =
                    h.named("h") - (theta_bar * rho).div_or_zero(last_rhos) * h_bar.named("h_bar");
                let x = x + (c_bar * zeta_bar).div_or_zero(rho * rho_bar) * h_bar;
                let scalars = [alpha, c * alpha, -s_bar * zeta_bar, rho * rho_bar, c_bar, s_bar];
                (x, (u, [v, v - theta.div_or_zero(rho) * h, h_bar], scalars))
            },
        )
    }
}
