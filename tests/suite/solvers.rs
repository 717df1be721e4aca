//! Each solver against an independent answer.

use sinograph::algorithms::{
    AsdPocs, Differences, FistaTv, Krylov, Metric, Mlem, PdhgTv, Problem, Pwls, Sart, SartTv,
    SpdhgTv, operator_norm,
};
use sinograph::ndarray::{Array2, Array3, Axis, s};
use sinograph::{Angle, Detector, Graph, Grid, Result, Scan, Shape, SubsetOrder, Tensor};

use crate::support::dense::{
    Vector, flat, gradient, least_squares, matrix, neighbours, norm, shaped, variation,
};
use crate::support::geometries::*;
use crate::support::phantom::{Blobs, ball, on_grid};
use crate::support::{apply, assert_close, error, graph_of, noise, plan_of, reports};

pub type Solver<'a> = &'a dyn for<'g> Fn(&Problem<'g>) -> Result<Tensor<'g>>;

/// Every solver with its usual parameters, and iterations in proportion to its speed.
pub fn each_solver(effort: usize, mut test: impl FnMut(&str, Solver<'_>)) {
    let sweeps = || Sart::new(effort).subset_size(4);
    test("sirt", &|problem| Sart::sirt(6 * effort).solve(problem));
    test("os_sart", &|problem| sweeps().solve(problem));
    test("cgls", &|problem| Krylov::cgls(effort).solve(problem));
    test("lsqr", &|problem| Krylov::lsqr(effort).solve(problem));
    test("lsmr", &|problem| Krylov::lsmr(effort).solve(problem));
    test("asd_pocs", &|problem| AsdPocs::new(sweeps()).solve(problem));
    test("aw_asd_pocs", &|problem| AsdPocs::new(sweeps()).adaptive(None).solve(problem));
    test("sart_tv", &|problem| SartTv::new(sweeps()).solve(problem));
    test("fista_tv", &|problem| FistaTv::new(4 * effort).solve(problem));
    test("pdhg_tv", &|problem| PdhgTv::new(8 * effort).solve(problem));
    test("mlem", &|problem| Mlem::new(4 * effort).solve(problem));
    test("osem", &|problem| Mlem::new(effort).subset_size(4).solve(problem));
    test("spdhg_tv", &|problem| SpdhgTv::new(2 * effort).solve(problem));
    test("pwls", &|problem| Pwls::new(2 * effort).subset_size(4).solve(problem));
}

const SHAPE: Shape = [3, 5, 4];

/// Noisy data of a block on a slope.
struct Small {
    scan: Scan,
    grid: Grid,
    a: Array2<f64>,
    b: Vector,
}

impl Small {
    fn new() -> Self {
        let (scan, grid) = (cone([9, 5, 7]), cubes(SHAPE, 1.0));
        let a = matrix(&scan, &grid);
        let truth = on_grid(&grid, |point| {
            f64::from(point.x > 0.0 && point.y < 1.0) + 0.1 * point.z.max(0.0)
        });
        let b = a.dot(&flat(&truth)) + 0.2 * flat(&noise(scan.shape(), 1));
        Self { scan, grid, a, b }
    }

    fn solve(
        &self,
        solver: impl for<'g> Fn(Problem<'g>, &'g Graph) -> Result<Tensor<'g>>,
    ) -> Vector {
        let data = shaped(&self.b, self.scan.shape());
        flat(&apply(&self.scan, &self.grid, &data, &|a, b| {
            solver(Problem::new(a, b), a.graph()).unwrap()
        }))
    }

    fn ones(&self) -> Vector {
        Vector::ones(self.b.len())
    }
}

#[track_caller]
fn assert_near(found: &Vector, truth: &Vector, tolerance: f64, what: &str) {
    let error = norm(&(found - truth)) / norm(truth);
    assert!(error <= tolerance, "{what}: the relative error is {error:.3e}");
}

const KRYLOV: [fn(usize) -> Krylov; 3] = [Krylov::cgls, Krylov::lsqr, Krylov::lsmr];

#[test]
fn the_krylov_solvers_reach_the_dense_solution() {
    let small = Small::new();
    let (start, weights) =
        (noise(SHAPE, 2), noise(small.scan.shape(), 3).mapv(|number| number.max(0.0) * 3.0));
    for method in KRYLOV {
        let plain = small.solve(|problem, _| method(150).solve(&problem));
        assert_near(
            &plain,
            &least_squares(&small.a, &small.b, &small.ones(), 0.0),
            1e-4,
            &format!("{:?}", method(0)),
        );

        // The damping pulls toward zero, not toward the start.
        let full = small.solve(|problem, g| {
            method(100)
                .regularization(2.5)
                .solve(&problem.start(g.table(start.view())).weights(g.table(weights.view())))
        });
        assert_near(
            &full,
            &least_squares(&small.a, &small.b, &flat(&weights), 2.5),
            1e-4,
            &format!("damped {:?}", method(0)),
        );
    }
}

/// Over the Krylov space, CGLS and LSQR minimise `|r|` and LSMR `|A'r|`.
#[test]
fn each_krylov_iterate_is_the_best_of_its_space() {
    let small = Small::new();
    let (mut basis, mut vector) = (Array2::zeros([small.a.ncols(), 3]), small.a.t().dot(&small.b));
    for mut column in basis.columns_mut() {
        column.assign(&(&vector / norm(&vector)));
        vector = small.a.t().dot(&small.a.dot(&vector));
    }
    let image = small.a.dot(&basis);
    let least_residual = basis.dot(&least_squares(&image, &small.b, &small.ones(), 0.0));
    let ones = Vector::ones(small.a.ncols());
    let least_gradient =
        basis.dot(&least_squares(&small.a.t().dot(&image), &small.a.t().dot(&small.b), &ones, 0.0));
    assert!(norm(&(&least_residual - &least_gradient)) > 0.01 * norm(&least_residual));
    for (method, truth) in KRYLOV.iter().zip([&least_residual, &least_residual, &least_gradient]) {
        assert_near(
            &small.solve(|problem, _| method(3).solve(&problem)),
            truth,
            1e-5,
            &format!("{:?}", method(3)),
        );
    }
}

#[test]
fn the_residual_of_cgls_never_rises() {
    let (scan, grid) = (cone([30, 40, 40]), cubes([32; 3], 1.0));
    let data = ball(&scan, 12.0, 0.1) + 0.02 * noise(scan.shape(), 1);
    let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
        Krylov::cgls(50).solve(&Problem::new(a, b).metrics([Metric::Residual])).unwrap()
    });
    let residuals: Vec<f32> =
        reports(&g, &data).0.iter().map(|report| report.scalars[0].1).collect();
    assert!(residuals.len() == 50 && residuals[49] < 0.1 * residuals[0], "{residuals:?}");
    assert!(residuals.windows(2).all(|pair| pair[1] <= pair[0] * (1.0 + 1e-6)), "{residuals:?}");
}

/// Minimises `|Ax - b|^2 + L TV(x)` within bounds by ADMM, with dense solves.
fn admm(small: &Small, regularization: f64, scales: [f64; 3], [lower, upper]: [f64; 2]) -> Vector {
    let voxels = small.a.ncols();
    // The differences along each axis, and then the identity, which takes the bounds.
    let mut split = Array2::zeros([4 * voxels, voxels]);
    for (voxel, others) in neighbours(SHAPE, 1).iter().enumerate() {
        for axis in 0..3 {
            split[[4 * voxel + axis, others[axis]]] += scales[axis];
            split[[4 * voxel + axis, voxel]] -= scales[axis];
        }
        split[[4 * voxel + 3, voxel]] = 1.0;
    }
    let stacked = sinograph::ndarray::concatenate![Axis(0), small.a, split];
    let mut inverse = Array2::zeros([voxels, stacked.nrows()]);
    for (row, mut column) in inverse.columns_mut().into_iter().enumerate() {
        let unit = Vector::from_shape_fn(stacked.nrows(), |index| f64::from(index == row));
        column.assign(&least_squares(&stacked, &unit, &Vector::ones(unit.len()), 0.0));
    }
    let (mut z, mut u, mut x) =
        (Vector::zeros(4 * voxels), Vector::zeros(4 * voxels), Vector::zeros(0));
    for _ in 0..5000 {
        x = inverse.dot(&sinograph::ndarray::concatenate![Axis(0), small.b, &z - &u]);
        u += &split.dot(&x);
        z.assign(&u);
        for mut voxel in z.exact_chunks_mut(4) {
            let shrink =
                (1.0 - 0.5 * regularization / norm(&voxel.slice(s![..3]).to_owned())).max(0.0);
            voxel.slice_mut(s![..3]).mapv_inplace(|part| shrink * part);
            voxel[3] = voxel[3].clamp(lower, upper);
        }
        u -= &z;
    }
    x
}

#[test]
fn the_tv_solvers_reach_the_minimum_that_admm_finds() {
    let cubic = Small::new();
    let grid = Grid::new(SHAPE, [1.25, 1.0, 1.0]).unwrap();
    let tall = Small { a: matrix(&cubic.scan, &grid), grid, ..Small::new() };
    for (small, scale, bounds) in [(cubic, 1.0, [0.0, f32::INFINITY]), (tall, 0.8, [0.05, 0.9])] {
        let truth = admm(&small, 0.8, [scale, 1.0, 1.0], bounds.map(f64::from));
        assert!(
            norm(&(&truth - &admm(&small, 0.4, [scale, 1.0, 1.0], bounds.map(f64::from))))
                > 0.005 * norm(&truth)
        );
        let fista = small.solve(|problem, _| {
            FistaTv::new(300).regularization(0.8).solve(&problem.bounds(bounds[0], bounds[1]))
        });
        assert_near(&fista, &truth, 1e-4, "FISTA");
        let pdhg = small.solve(|problem, _| {
            PdhgTv::new(8000).regularization(0.8).solve(&problem.bounds(bounds[0], bounds[1]))
        });
        assert_near(&pdhg, &truth, 1e-4, "PDHG");
        // Nine views leave subsets of 2 and 4 short.
        for (size, seed) in [(1, 0), (2, 1), (4, 2)] {
            let solver = SpdhgTv::new(3000).regularization(0.8).subset_size(size).seed(seed);
            let found =
                small.solve(|problem, _| solver.solve(&problem.bounds(bounds[0], bounds[1])));
            assert_near(&found, &truth, 1e-4, &format!("{solver:?}"));
        }
    }
}

/// At the minimum the objective's slope is zero in each voxel, or positive where that is zero.
#[test]
fn pwls_minimises_its_objective_and_subsets_get_near_sooner() {
    let (small, around) = (Small::new(), neighbours(SHAPE, 1));
    let weights = noise(small.scan.shape(), 3).mapv(|number| 1.0 + number * number);
    let huber = |d: f64| if d.abs() < 0.2 { d * d / 0.4 } else { d.abs() - 0.1 };
    let objective = |x: &Vector| {
        let differences =
            around.iter().zip(x).flat_map(|(others, own)| others.map(|at| x[at] - own));
        (small.a.dot(x) - &small.b).powi(2).dot(&flat(&weights))
            + 1.5 * differences.map(huber).sum::<f64>()
    };
    let solve = |iterations, size| {
        let solver = Pwls::new(iterations).regularization(1.5).edge_scale(0.2).subset_size(size);
        small.solve(|problem, g| solver.solve(&problem.weights(g.table(weights.view()))))
    };
    let x = solve(400, 9);
    let slope = gradient(objective, &x);
    assert!(x.iter().any(|&value| value == 0.0));
    assert!(
        slope.iter().zip(&x).all(|(slope, x)| *slope > -1e-3 && (slope * x).abs() < 1e-3),
        "{slope}"
    );
    assert!(
        objective(&solve(4, 3)) - objective(&x) < 0.5 * (objective(&solve(4, 9)) - objective(&x))
    );
    assert_near(&solve(400, 3), &x, 0.03, "three subsets");
}

/// Momentum and extrapolation can run away when subsets follow each other around the circle.
#[test]
fn pwls_and_spdhg_settle_in_whatever_order_the_views_were_taken() {
    let (grid, blobs) = (cubes([1, 48, 48], 1.0), Blobs::new(0.75));
    // Steps of the golden angle undo the spread order's own.
    for (step, order) in [(1.25, SubsetOrder::Sequential), (111.246, SubsetOrder::Spread)] {
        let angles = (0..144).map(|view| Angle::degrees(f64::from(view) * step));
        let scan = Scan::parallel(Detector::new(1, 72, [1.0; 2]), angles).unwrap();
        let solvers: [(_, Solver<'_>); 2] = [
            ("pwls", &|problem| Pwls::new(50).subset_size(1).order(order).solve(problem)),
            ("spdhg", &|problem| SpdhgTv::new(50).subset_size(1).solve(problem)),
        ];
        for (name, solver) in solvers {
            let found = apply(&scan, &grid, &blobs.projections(&scan), &|a, b| {
                solver(&Problem::new(a, b)).unwrap()
            });
            let error = error(&found, &blobs.volume(&grid));
            assert!(error < 0.05, "{name}, steps of {step}: {error}");
        }
    }
}

#[test]
fn an_operators_norm_is_its_largest_singular_value() {
    let small = Small::new();
    let normal = small.a.t().dot(&small.a);
    let largest = (0..200).fold(Vector::ones(normal.nrows()), |x, _| normal.dot(&x) / norm(&x));
    let differences = Differences::forward(&small.grid);
    let [of_projector, of_gradient] = [true, false].map(|projects| {
        small.solve(|problem, g| match projects {
            true => Ok(operator_norm(g, SHAPE, 20, |x| problem.projector().forward(x))),
            false => Ok(operator_norm(g, SHAPE, 200, |x| differences.gradient(x))),
        })[0]
    });
    assert!((of_projector / norm(&largest).sqrt() - 1.0).abs() < 1e-4, "{of_projector}");
    // Along a line of n voxels, the differences' largest eigenvalue is 2 + 2 cos(pi / n).
    let squared: f64 =
        SHAPE.iter().map(|&n| 2.0 + 2.0 * (std::f64::consts::PI / n as f64).cos()).sum();
    assert!((of_gradient / squared.sqrt() - 1.0).abs() < 1e-4, "{of_gradient}");
}

#[test]
fn the_divergence_is_the_negative_transpose_of_the_gradient() {
    let (g, grid) = (Graph::new(), Grid::new(SHAPE, [1.25, 1.0, 2.0]).unwrap());
    let [x, field @ ..] = [1, 2, 3, 4].map(|seed| g.table(noise(SHAPE, seed).view()));
    let differences = Differences::forward(&grid);
    let parts = differences.gradient(x).into_iter().zip(field);
    g.output("left", parts.map(|(own, other)| own.dot(other)).sum());
    g.output("right", -x.dot(differences.divergence(field)));
    let found = crate::support::run(&g, &[]);
    assert_close(&found["left"], &found["right"], 1e-5, "the two products");
}

/// One view of a single row of voxels: the projector is the identity, and a sweep gives the data.
fn identity([nz, _, nx]: Shape) -> (Scan, Grid) {
    (
        Scan::parallel(Detector::new(nz, nx, [1.0; 2]), [Angle::degrees(0.0)]).unwrap(),
        cubes([nz, 1, nx], 1.0),
    )
}

/// Denoising moves each plateau toward its neighbours by `L / 2` over its length.
#[test]
fn sart_tv_shrinks_steps_by_the_known_amount() {
    let (scan, grid) = identity([1, 1, 12]);
    let plateaus = |values: [f32; 3]| {
        Array3::from_shape_fn([1, 1, 12], |(.., x)| {
            values[usize::from(x >= 4) + usize::from(x >= 7)]
        })
    };
    let found = apply(&scan, &grid, &plateaus([1.0, 3.0, 2.0]), &|a, b| {
        SartTv::new(Sart::new(30)).regularization(0.6).solve(&Problem::new(a, b)).unwrap()
    });
    assert_close(
        &found,
        &plateaus([1.0 + 0.3 / 4.0, 3.0 - 0.6 / 3.0, 2.0 + 0.3 / 5.0]),
        1e-5,
        "SART-TV",
    );
    let denoised = apply(&scan, &grid, &plateaus([1.0, 3.0, 2.0]), &|_, noisy| {
        Differences::forward(&grid).denoise(noisy, 0.6, 300)
    });
    assert_close(&denoised, &found, 1e-5, "TV's proximal step");
}

/// The published loop, with each gradient taken numerically from the definition of its objective.
#[test]
fn the_pocs_solvers_follow_their_definitions() {
    const SHAPE: Shape = [5, 1, 6];
    let (scan, grid) = identity(SHAPE);
    let (data, prior) = (noise([1, 5, 6], 1) + 2.0, noise(SHAPE, 2));
    let (b, around) = (flat(&data), neighbours(SHAPE, -1));
    let plain = |x: &Vector| variation(x, &around, |_, _| 1.0);
    let adaptive = |x: &Vector, held: &Vector| {
        variation(x, &around, |voxel, axis| {
            (-((held[around[voxel][axis]] - held[voxel]) / 1.5).powi(2)).exp()
        })
    };
    type Objective<'a> = &'a dyn Fn(&Vector, &Vector) -> f64;
    let truth = |objective: Objective<'_>, max_residual: f64| {
        let (mut x, mut length) = (Vector::zeros(b.len()), None);
        for _ in 0..4 {
            let swept = &x + 0.9 * (&b - &x);
            let change = norm(&(&swept - &x));
            let length = length.get_or_insert(0.004 * change);
            x = swept.clone();
            for _ in 0..3 {
                let slope = gradient(|moved| objective(moved, &x), &x);
                x = x - *length / norm(&slope) * slope;
            }
            if norm(&(&x - &swept)) > 0.2 * change && norm(&(&swept - &b)) > max_residual {
                *length *= 0.5;
            }
        }
        shaped(&x, SHAPE)
    };
    let check = |name: &str,
                 truth: Array3<f32>,
                 form: &dyn for<'g> Fn(AsdPocs<'g>, &'g Graph) -> AsdPocs<'g>| {
        let found = apply(&scan, &grid, &data, &|a, b| {
            let solver = AsdPocs::new(Sart::new(4).relaxation(0.9))
                .tv_steps(3)
                .alpha(0.004)
                .alpha_decay(0.5)
                .ratio(0.2);
            form(solver, a.graph()).solve(&Problem::new(a, b)).unwrap()
        });
        assert_close(&found, &truth, 1e-5, name);
    };
    assert!(error(&truth(&|x, _| plain(x), 0.0), &truth(&|x, _| plain(x), 10.0)) > 1e-3);
    check("ASD-POCS", truth(&|x, _| plain(x), 0.0), &|solver, _| solver);
    check("within its residual", truth(&|x, _| plain(x), 10.0), &|solver, _| {
        solver.max_residual(10.0)
    });
    check("adaptive", truth(&adaptive, 0.0), &|solver, _| solver.adaptive(Some(1.5)));
    let piccs = |x: &Vector, _: &Vector| 0.7 * plain(&(x - flat(&prior))) + 0.3 * plain(x);
    check("PICCS", truth(&piccs, 0.0), &|solver, g| solver.prior(g.table(prior.view()), 0.7));
}

/// At the likelihood's maximum its slope is zero in each voxel, or negative where that is zero.
#[test]
fn mlem_maximises_the_poisson_likelihood() {
    let small = Small::new();
    let x = small.solve(|problem, _| Mlem::new(4000).solve(&problem));
    let ratio = (small.b.mapv(|count| count.max(0.0)) / small.a.dot(&x))
        .mapv(|ratio| if ratio.is_finite() { ratio } else { 0.0 });
    let slope = small.a.t().dot(&(ratio - 1.0)) / small.a.sum_axis(Axis(0));
    assert!(
        slope.iter().zip(&x).all(|(slope, x)| *slope < 1e-3 && (slope * x).abs() < 1e-4),
        "{slope}"
    );
}

#[test]
fn osem_takes_the_dense_update_for_each_subset() {
    let small = Small::new();
    let (b, mut x) = (small.b.mapv(|count| count.max(0.0)), Vector::ones(small.a.ncols()));
    for subset in [0, 1, 0, 1] {
        let rays: Vec<usize> = (0..b.len())
            .filter(|ray| ray / 35 % 2 == subset && small.a.row(*ray).sum() > 0.0)
            .collect();
        let (a, b) = (small.a.select(Axis(0), &rays), b.select(Axis(0), &rays));
        x = &x * a.t().dot(&(b / a.dot(&x))) / a.sum_axis(Axis(0));
    }
    assert_near(
        &small.solve(|problem, _| Mlem::new(2).subset_size(5).solve(&problem)),
        &x,
        1e-5,
        "OSEM",
    );
}

#[test]
fn the_defaults_work_at_any_size_and_length_scale() {
    for size in [24, 48] {
        let at = |unit: f64| {
            let scan = Scan::cone(
                Detector::new(1, 3 * size / 2, [2.0 * unit; 2]),
                150.0 * unit,
                300.0 * unit,
                turn(size),
            )
            .unwrap();
            (scan, cubes([1, size, size], unit), Blobs::new(unit * size as f64 / 64.0))
        };
        each_solver(12, |name, solver| {
            let errors = [1e-4, 1.0, 300.0].map(|unit| {
                let (scan, grid, blobs) = at(unit);
                let found = apply(&scan, &grid, &blobs.projections(&scan), &|a, b| {
                    solver(&Problem::new(a, b)).unwrap()
                });
                error(&found, &blobs.volume(&grid))
            });
            assert!(
                errors.iter().all(|error| *error < 0.1 && (error - errors[0]).abs() < 2e-3),
                "{name} at {size}: {errors:?}"
            );
        });
    }
}

#[test]
fn a_masked_ray_has_no_say() {
    let (scan, grid) = (cone([12, 6, 10]), cubes([5, 7, 7], 1.0));
    let clean = ball(&scan, 3.0, 0.1);
    for shape in [scan.shape(), [1, 6, 10]] {
        let bad = noise(shape, 1).mapv(|number| 255.0 * f32::from(number > 0.8));
        let spoilt = &clean + bad.mapv(|bad| if bad > 0.0 { f32::NAN } else { 0.0 });
        each_solver(2, |name, solver| {
            let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
                solver(
                    &Problem::new(a, b)
                        .mask(a.graph().table(bad.view()))
                        .metrics([Metric::Residual]),
                )
                .unwrap()
            });
            assert!(reports(&g, &spoilt) == reports(&g, &clean), "{name}");
        });
    }
    // And it is left out, not taken as zero.
    let small = Small::new();
    let bad = noise(small.scan.shape(), 1).mapv(|number| f32::from(number > 0.8));
    let found =
        small.solve(|problem, g| Krylov::cgls(150).solve(&problem.mask(g.table(bad.view()))));
    assert_near(
        &found,
        &least_squares(&small.a, &small.b, &(1.0 - flat(&bad)), 0.0),
        1e-4,
        "masked",
    );
}

#[test]
fn bounds_hold_or_are_refused() {
    let (scan, grid) = (cone([12, 6, 10]), cubes([5, 7, 7], 1.0));
    each_solver(3, |name, solver| {
        let g = Graph::new();
        let a = g.projector(&scan, &grid);
        let problem = Problem::new(&a, g.table(ball(&scan, 2.0, 0.1).view()));
        assert!(solver(&problem.clone().bounds(1.0, 1.0)).is_err(), "{name}");
        match solver(&problem.bounds(0.01, 0.05)) {
            Ok(volume) => g.output("out", volume),
            Err(error) => {
                return assert!(error.to_string().contains("cannot keep bounds"), "{name}");
            }
        }
        let found = &crate::support::run(&g, &[])["out"];
        let range = found.fold([1.0, 0.0], |[least, most]: [f32; 2], &value| {
            [least.min(value), most.max(value)]
        });
        assert!(range[0] >= 0.01 && (0.04..=0.05).contains(&range[1]), "{name}: {range:?}");
    });
}

#[test]
fn each_voxel_keeps_its_own_bounds_and_the_support() {
    let (scan, grid) = (cone([12, 6, 10]), cubes([5, 7, 7], 1.0));
    let lower = noise(grid.shape(), 1).mapv(|number| 0.01 * number.abs());
    let upper = &lower + noise(grid.shape(), 2).mapv(|number| 0.05 * number.abs());
    let support = noise(grid.shape(), 3).mapv(|number| 255.0 * f32::from(number > -0.6));
    each_solver(3, |name, solver| {
        let g = Graph::new();
        let a = g.projector(&scan, &grid);
        let problem = Problem::new(&a, g.table(ball(&scan, 2.0, 0.1).view()))
            .start(g.full(grid.shape(), 0.02))
            .support(g.table(support.view()));
        g.output("supported", solver(&problem).unwrap());
        let bounded =
            problem.lower_bounds(g.table(lower.view())).upper_bounds(g.table(upper.view()));
        match solver(&bounded) {
            Ok(volume) => g.output("bounded", volume),
            Err(error) => assert!(error.to_string().contains("cannot keep bounds"), "{name}"),
        }
        for (output, found) in crate::support::run(&g, &[]) {
            assert!(found.sum() > 1.0, "{name}");
            for (at, &value) in found.indexed_iter() {
                let is_within = output == "supported" || (lower[at]..=upper[at]).contains(&value);
                assert!(if support[at] == 0.0 { value == 0.0 } else { is_within }, "{name} {at:?}");
            }
        }
    });
    // A Krylov solver finds the best volume within the support.
    let (small, support) = (Small::new(), noise(SHAPE, 3).mapv(|number| f32::from(number > -0.5)));
    let truth = least_squares(&(&small.a * &flat(&support)), &small.b, &small.ones(), 0.5);
    for method in KRYLOV {
        let found = small.solve(|problem, g| {
            method(100).regularization(0.5).solve(&problem.support(g.table(support.view())))
        });
        assert_near(&found, &truth, 1e-4, "within a support");
    }
}

#[test]
fn no_data_gives_no_volume_and_no_nan() {
    let (scan, grid) = (cone([8, 4, 8]), cubes([12, 7, 7], 1.0));
    each_solver(2, |name, solver| {
        let found = apply(&scan, &grid, &Array3::zeros(scan.shape()), &|a, b| {
            solver(&Problem::new(a, b)).unwrap()
        });
        assert!(found.iter().all(|&value| value == 0.0), "{name}");
    });
}

#[test]
fn each_solver_has_this_schedule() {
    let snapshot = |name: &str, operation: crate::support::Operation<'_>| {
        let plan = plan_of(&graph_of(&cone([64; 3]), &cubes([48; 3], 1.0), [64; 3], operation))
            .to_string();
        crate::snapshot(&format!("solver_{name}"), plan.split("\nnot fused").next().unwrap());
    };
    // The first two are in `plans`.
    each_solver(10, |name, solver| {
        if !["sirt", "os_sart"].contains(&name) {
            snapshot(name, &|a, b| solver(&Problem::new(a, b)).unwrap());
        }
    });
    snapshot("piccs", &|a, b| {
        AsdPocs::new(Sart::new(10))
            .prior(a.graph().input("prior", a.domain()), 0.5)
            .solve(&Problem::new(a, b))
            .unwrap()
    });
    snapshot("wls", &|a, b| {
        Krylov::cgls(10).regularization(4.0).solve(&Problem::new(a, b).weights((-b).exp())).unwrap()
    });
}
