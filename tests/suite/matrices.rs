//! Dense linear algebra in the graph. On a GPU, plans that distribute their columns go through
//! cusolverMg, and the others through cuSOLVER.

use proptest::prelude::*;
use sinograph::ndarray::{Array3, array, s};
use sinograph::{DeviceKind, Error, Graph, Matrix, Options, Precision, Target, compile};

use crate::support::budgets::{between, devices, range, run_within, target};
use crate::support::dense::norm;
use crate::support::geometries::{all, cone, cubes, parallel};
use crate::support::matrices::{Dense, as_planes, check_residuals, found, output, random};
use crate::support::{assert_close, dense, evaluate, noise, plan_of, run, run_on, steps};
use crate::{seeded, snapshot};

const BOTH: [Precision; 2] = [Precision::F32, Precision::F64];

/// One device as it is and with distributed columns, and three.
fn ways() -> [(usize, Options); 3] {
    let distributed = Options::default().deal_columns(4);
    [(1, Options::default()), (1, distributed.clone()), (3, distributed)]
}

#[test]
fn every_routine_leaves_a_small_residual() {
    for shape in [[1, 1], [2, 5], [37, 1], [131, 33], [257, 300]] {
        check_residuals(shape, 1, &Options::default());
    }
}

#[test]
fn every_routine_leaves_a_small_residual_on_distributed_columns() {
    let cases =
        [([1, 1], 2, 8), ([37, 3], 1, 8), ([37, 50], 2, 8), ([131, 33], 3, 32), ([23, 7], 5, 3)];
    for (shape, count, block) in cases {
        check_residuals(shape, count, &Options::default().deal_columns(block));
    }
    check_residuals([301, 259], 2, &Options::default());
}

/// One call of cusolverMg gets only the first 2,048 right.
#[test]
fn thousands_of_distributed_right_hand_sides_are_all_solved() {
    for (count, block) in [(2, 256), (3, 100), (9, 256)] {
        check_residuals([41, 4501], count, &Options::default().deal_columns(block));
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    /// Solving with a permutation is exact, so any column that goes astray shows in the bits.
    #[test]
    fn distributed_columns_come_back_where_they_belong(
        count in 1..=5usize, block in 1..8usize, order in 1..24usize, sides in 1..24usize, seed: u64,
    ) {
        let mut places = Vec::from_iter(0..order);
        fastrand::Rng::with_seed(seed).shuffle(&mut places);
        let a = Dense::from_shape_fn([order; 2], |(row, column)| f64::from(places[column] == row));
        let b = random(order, sides, seed);

        let (g, precision) = (Graph::new(), BOTH[seed as usize % 2]);
        let lu = g.input("a", [order, order, 1]).planes_as_columns(precision).lu();
        let x = lu.solve(g.input("b", [sides, order, 1]).planes_as_columns(precision));
        g.output("x", x.columns_as_planes([order, 1]));
        let (options, wanted) = (Options::default().deal_columns(block), as_planes(&a.t().dot(&b)));
        let inputs = [("a", &as_planes(&a)), ("b", &as_planes(&b))];
        let like = [("x".into(), wanted)].into();
        let (outputs, _) = run_within(&g, &target(&vec![1 << 28; count]), &options, &inputs, &like);
        prop_assert_eq!(outputs, like);
    }
}

/// Every operation, with matrices made in loops, read in loops and read again after being factored.
fn medley(precision: Precision) -> Graph {
    let g = Graph::new();
    let (a, b) = (g.input("a", [12, 3, 4]).planes_as_columns(precision), g.input("b", [40, 2, 6]));
    let definite = (a.transposed() * a).add_diagonal(2.0);
    let (outer, eigen) = (definite.cholesky(), definite.eigen());
    let x = g.repeat(3, b, |x| {
        let columns = x.planes_as_columns(precision);
        let inner = (definite + a).add_diagonal(x.abs().maximum()).lu();
        let mixed = outer.solve(columns).add_scaled(0.5, inner.solve_transposed(columns));
        (mixed - inner.solve(columns)).columns_as_planes([2, 6]) + b
    });
    g.output("x", x);
    let rest =
        outer.lower() * outer.inverse().transposed() + eigen.vectors * eigen.vectors.transposed();
    g.output("rest", (rest + g.identity(12, precision)).columns_as_planes([4, 3]));
    g.output("row", (eigen.values + a.diagonal() + a.eigenvalues()).columns_as_planes([1, 12]));
    g
}

#[test]
fn every_plan_of_a_medley_matches_the_reference() {
    let (a, b) = (noise([12, 3, 4], 1), noise([40, 2, 6], 2));
    let inputs = [("a", &a), ("b", &b)];
    for precision in BOTH {
        let (g, usual) = (medley(precision), Options::default());
        let truth = evaluate(&g, &inputs);
        let check = |target: Target, options: &Options| {
            let (outputs, plan) = run_within(&g, &target, options, &inputs, &truth);
            for (name, found) in &outputs {
                assert_close(found, &truth[name], 1e-5, &format!("{name} of {plan}"));
            }
            outputs
        };
        let roomy = |count| target(&vec![1 << 28; count]);
        assert_eq!(check(roomy(1), &usual), check(roomy(1), &usual.clone().streams(3)));
        for pass in Options::OPTIONAL_PASSES {
            check(roomy(1), &usual.clone().disable_pass(pass));
            check(roomy(2), &usual.clone().disable_pass(pass).deal_columns(5));
        }
        for (shares, streams) in
            [(&[0.0][..], 1), (&[0.3], 3), (&[0.0, 0.0], 1), (&[0.0, 0.5, 1.0], 2)]
        {
            let options = usual.clone().streams(streams);
            check(between(&g, shares, &options), &options);
        }
    }
}

#[test]
fn right_hand_sides_pass_through_a_small_budget_and_a_scratch_file() {
    let (g, a, b) = (Graph::new(), noise([20, 20, 1], 1), noise([9001, 20, 1], 2));
    let columns = |name, planes: &Array3<f32>| {
        g.input(name, planes.dim().into()).planes_as_columns(Precision::F64)
    };
    let (own, sides) = (columns("a", &a), columns("b", &b));
    g.output("x", own.lu().solve(own * sides).columns_as_planes([20, 1]));
    let (inputs, like) = ([("a", &a), ("b", &b)], [("x".into(), b.clone())].into());
    for streams in [1, 3] {
        let (target, options) =
            (target(&[100_000]).with_host_budget(1 << 20), Options::default().streams(streams));
        let (outputs, plan) = run_within(&g, &target, &options, &inputs, &like);
        assert!(plan.scratch_bytes() > 0);
        assert_close(&outputs["x"], &b, 1e-7, "there and back");
    }
}

#[test]
fn eigenvalues_keep_their_digits_at_any_scale_and_rank() {
    let half = random(150, 60, 3);
    let gram = Dense::from_shape_fn([60; 2], |(i, j)| half.column(i).dot(&half.column(j)));
    for ((count, options), scale) in
        ways().into_iter().flat_map(|way| [1e-12, 1.0, 1e12].map(|scale| (way.clone(), scale)))
    {
        let g = Graph::new();
        let a = g.input("a", [60, 150, 1]).planes_as_columns(Precision::F64);
        let scaled = (a - a).add_scaled(scale, a);
        output(&g, "values", (scaled * a.transposed()).eigen().values);
        let outputs = run_on(&devices(count), &g, &options, &[("a", &as_planes(&half))]);
        let values = found(&outputs, "values") / f64::from(scale);
        assert!(
            values.slice(s![..90, 0]).iter().all(|value| value.abs() < 1e-9),
            "{scale}: {values}"
        );
        assert!((values.sum() / gram.diag().sum() - 1.0).abs() < 1e-9, "{scale}");
        assert!((norm(&values) / norm(&gram) - 1.0).abs() < 1e-9, "{scale}");
    }
}

#[test]
fn the_normal_matrix_is_the_adjoint_after_the_forward_projection() {
    let slicewise = all()
        .into_iter()
        .filter(|(_, scan, grid)| Graph::new().projector(scan, grid).is_slicewise());
    let mut cases = Vec::from_iter(slicewise.filter(|(_, _, grid)| grid.shape()[1] < 100));
    assert!(cases.len() >= 8);
    cases.push(("several squares", parallel([70, 2, 80]), cubes([2, 35, 66], 1.0)));
    cases.push(("a fan of small voxels", cone([33, 1, 20]), cubes([1, 67, 34], 0.3)));
    for (name, scan, grid) in cases {
        let (g, x @ [_, ny, nx]) = (Graph::new(), grid.shape());
        let (a, x, volume) = (g.projector(&scan, &grid), g.input("x", x), noise(x, 1));
        for precision in BOTH {
            let product = a.normal_matrix(precision) * x.planes_as_columns(precision);
            g.output(&precision.to_string(), product.columns_as_planes([ny, nx]));
        }
        let h = Graph::new();
        let a = h.projector(&scan, &grid);
        h.output("twice", a.adjoint(a.forward(h.input("x", grid.shape()))));
        let truth = &evaluate(&h, &[("x", &volume)])["twice"];
        for count in [1, 2] {
            for found in
                run_on(&devices(count), &g, &Options::default(), &[("x", &volume)]).values()
            {
                assert_close(found, truth, 1e-5, name);
            }
        }
    }
}

#[test]
fn the_references_normal_matrix_is_the_projectors() {
    let (scan, grid, g) = (cone([7, 1, 9]), cubes([1, 5, 6], 1.0), Graph::new());
    g.output(
        "normal",
        g.projector(&scan, &grid).normal_matrix(Precision::F64).columns_as_planes([30, 1]),
    );
    let a = dense::matrix(&scan, &grid);
    assert_close(&evaluate(&g, &[])["normal"], &as_planes(&a.t().dot(&a)), 1e-6, "the reference");
}

/// What factoring a matrix says, in every way and both precisions.
fn failures(a: &Dense, factor: for<'g> fn(Matrix<'g>) -> Matrix<'g>) -> Vec<Error> {
    let (mut errors, planes) = (Vec::new(), as_planes(a));
    for precision in BOTH {
        let g = Graph::new();
        let result = factor(g.input("a", planes.dim().into()).planes_as_columns(precision));
        g.output("result", result.columns_as_planes([result.shape()[0], 1]));
        errors.push(g.evaluate([("a", planes.view())]).unwrap_err());
        for (count, options) in ways() {
            let device = devices(count);
            let mut loaded =
                device.load(&compile(&g, &device.target().unwrap(), &options).unwrap()).unwrap();
            errors.push(loaded.run([("a", planes.view())]).unwrap_err());
            // The failure leaves the plan fit to run.
            loaded.run([("a", as_planes(&Dense::eye(a.nrows())))]).unwrap();
        }
    }
    errors
}

#[test]
fn a_bad_pivot_is_named() {
    let names = |a: &Dense, factor, wanted: usize, words: &str| {
        for error in failures(a, factor) {
            assert!(
                matches!(error, Error::Singular { pivot, .. } if pivot == wanted),
                "{wanted}: {error}"
            );
            assert!(error.to_string().contains(&format!("{words}: pivot {wanted} ")), "{error}");
        }
    };
    // Small integers, so that dependent columns stay so in `f32`.
    let mut half = (4.0 * random(400, 150, 1)).round();
    let mut indefinite = half.t().dot(&half);
    indefinite[[140, 140]] = -1.0;
    names(&indefinite, |a| a.cholesky().lower(), 141, "not positive definite");
    indefinite[[9, 9]] = f64::NAN;
    names(&indefinite, |a| a.cholesky().lower(), 10, "not positive definite");

    let sum = &half.column(3) + &half.column(17);
    half.column_mut(21).assign(&sum);
    names(&half.t().dot(&half), |a| a.cholesky().lower(), 22, "not positive definite");
    names(&half.slice(s![..150, ..]).to_owned(), |a| a.lu().solve(a), 22, "singular");
    names(
        &array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]],
        |a| a.lu().solve(a),
        3,
        "singular",
    );
    names(&Dense::zeros([5, 5]), |a| a.lu().solve(a), 1, "singular");

    for error in failures(&indefinite.slice(s![..12, ..12]).to_owned(), |a| a.eigenvalues()) {
        assert!(error.to_string().contains("entries are finite"), "{error}");
    }
}

#[test]
fn a_matrix_that_is_too_large_is_refused_with_its_size() {
    let refusal = |side: usize, devices: usize| {
        let g = Graph::new();
        let a = g.projector(&parallel([4, 1, side]), &cubes([1, side, side], 1.0));
        g.output(
            "x",
            a.normal_matrix(Precision::F64)
                .cholesky()
                .lower()
                .diagonal()
                .columns_as_planes([side; 2]),
        );
        let target = Target::new(DeviceKind::Cuda, 0).with_budgets(vec![16 << 30; devices]);
        compile(&g, &target, &Options::default()).err().map(|error| error.to_string())
    };
    assert_eq!(refusal(128, 1), None);
    for (side, size) in [(256, "65536 x 65536 matrix of 32.00 GiB"), (1024, "8.00 TiB")] {
        let message = refusal(side, 1).unwrap();
        assert!(message.contains(size) && message.contains("CGLS"), "{message}");
    }
    // No device ever holds all of it.
    assert_eq!(refusal(256, 3), None);
}

#[test]
fn a_factorization_works_in_place_and_its_workspace_counts() {
    let peak = |factor: for<'g> fn(Matrix<'g>) -> Matrix<'g>| {
        let g = Graph::new();
        let a = g.projector(&parallel([4, 1, 64]), &cubes([1, 64, 64], 1.0));
        let column = factor(a.normal_matrix(Precision::F64).add_diagonal(1.0));
        g.output("x", column.columns_as_planes([64, 64]));
        assert!(range(&g, 1, &Options::default())[0] > 8 << 24);
        plan_of(&g).peak_device_bytes() as f64 / f64::from(8 << 24)
    };
    assert!((1.0..1.02).contains(&peak(|a| a.cholesky().lower().diagonal())));
    assert!((5.0..5.1).contains(&peak(|a| a.eigenvalues())));
}

#[test]
fn independent_factorizations_take_their_own_streams() {
    let g = Graph::new();
    for name in ["a", "b"] {
        let a = g.input(name, [64, 64, 1]).planes_as_columns(Precision::F32);
        g.output(name, (a * a).lu().solve(a).columns_as_planes([64, 1]));
    }
    let steps = steps(&crate::support::plan_on(2, &g));
    let streams = Vec::from_iter(
        steps.iter().filter(|step| step["name"] == "lu").map(|step| &step["stream"]),
    );
    assert!(streams.len() == 2 && streams[0] != streams[1]);
    let inputs = [("a", &noise([64, 64, 1], 1)), ("b", &noise([64, 64, 1], 2))];
    assert_eq!(run(&g, &inputs), run_on(&devices(1), &g, &Options::default().streams(2), &inputs));
}

#[test]
fn a_distributed_plan_reads_well() {
    let g = Graph::new();
    let a = g.input("a", [10, 10, 1]).planes_as_columns(Precision::F64);
    g.output("x", a.cholesky().lower().columns_as_planes([10, 1]));
    let target = Target::new(DeviceKind::Cuda, 0).with_budgets([1 << 30; 2]);
    snapshot(
        "distributed_cholesky",
        compile(&g, &target, &Options::default().deal_columns(4)).unwrap(),
    );
}

#[test]
fn mistakes_name_the_matrices_and_the_line() {
    let check = |words: &str, build: for<'g> fn(&'g Graph, Matrix<'g>) -> Matrix<'g>| {
        let g = Graph::new();
        let made = build(&g, g.input("a", [3, 2, 2]).planes_as_columns(Precision::F64));
        g.output("x", made.columns_as_planes([made.shape()[0], 1]));
        let message =
            compile(&g, &target(&[1 << 30]), &Options::default()).unwrap_err().to_string();
        assert!(message.starts_with(file!()) && message.contains(words), "{message}");
    };
    check("`mul` cannot combine Matrix(4 x 3, f64) and Matrix(4 x 3, f64)", |_, a| a * a);
    check("and Matrix(3 x 3, f32)", |g, a| a * g.identity(3, Precision::F32));
    check("`add` cannot combine", |_, a| a - a.transposed());
    check("`cholesky` needs a square", |_, a| a.cholesky().inverse());
    check("`lu` needs a square", |_, a| a.lu().solve(a));
    check("`eigen` needs a square", |_, a| a.eigen().values);
    check("`solve` cannot combine", |g, a| g.identity(3, Precision::F64).lu().solve(a));
    check("needs a scalar", |g, a| a.add_scaled(g.zeros([1, 1, 2]), a));
    check("is empty", |g, _| g.identity(0, Precision::F64));
    check("does not fill a plane", |_, a| {
        a.columns_as_planes([3, 1]).planes_as_columns(Precision::F64)
    });
    check("rows line up", |g, _| {
        g.projector(&cone([4, 2, 4]), &cubes([2, 3, 3], 1.0)).normal_matrix(Precision::F32)
    });
}
