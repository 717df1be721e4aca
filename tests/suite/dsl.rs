//! What the DSL records, and how it reports mistakes.

use sinograph::ndarray::{Array3, array};
use sinograph::{Boundary, DeviceKind, Error, Graph, Options, Target, compile};

use crate::support::geometries::{cone, cubes};
use crate::support::{evaluate, run};

/// The mistake must be on the line that calls this.
#[track_caller]
fn check(build: impl FnOnce(&Graph), words: &[&str]) {
    let g = Graph::new();
    build(&g);
    let error =
        compile(&g, &Target::new(DeviceKind::Cpu, u64::MAX), &Options::default()).unwrap_err();
    let Error::Graph { location, message, .. } = &error else { panic!("{error}") };
    let caller = std::panic::Location::caller();
    assert!(
        location.file() == caller.file()
            && (caller.line()..caller.line() + 9).contains(&location.line()),
        "{error}"
    );
    assert!(words.iter().all(|word| message.contains(word)), "{error}");
}

#[test]
fn a_shape_mistake_names_both_shapes_and_the_line() {
    let (scan, grid) = (cone([4, 5, 6]), cubes([3; 3], 1.0));
    check(|g| _ = g.zeros([2, 3, 4]) + g.zeros([2, 5, 4]), &["[2, 3, 4]", "[2, 5, 4]"]);
    check(|g| _ = g.zeros([2, 3, 4]).max(g.zeros([3, 1, 1])), &["[2, 3, 4]", "[3, 1, 1]"]);
    check(|g| _ = g.zeros([2, 3, 4]).broadcast([1, 3, 4]), &["[2, 3, 4]", "[1, 3, 4]"]);
    check(
        |g| _ = g.projector(&scan, &grid).forward(g.zeros([4, 5, 6])),
        &["[3, 3, 3]", "[4, 5, 6]"],
    );
    check(
        |g| _ = g.projector(&scan, &grid).select(g.zeros([3, 5, 6])),
        &["[4, 5, 6]", "[3, 5, 6]"],
    );
    check(|g| _ = g.repeat(2, g.zeros([2, 3, 4]), |x| x.sum()), &["[2, 3, 4]", "[1, 1, 1]"]);
}

#[test]
fn other_mistakes_name_their_cause_and_the_line() {
    check(|g| _ = g.zeros([2, 0, 4]), &["empty"]);
    check(|g| _ = g.zeros([usize::MAX; 3]), &["limit"]);
    check(|g| _ = g.scalar(1.0).sum_along(3), &["no axis 3"]);
    check(|g| _ = (g.input("x", [1; 3]), g.input("x", [1; 3])), &["already an input"]);
    check(|g| _ = g.repeat(usize::MAX, g.scalar(1.0), |x| x), &["trips"]);
    check(|g| _ = g.projector(&cone([4; 3]), &cubes([2; 3], 1.0)).subsets_of(0), &["at least one"]);
}

#[test]
fn a_handle_is_refused_outside_its_graph_or_loop() {
    let other = Graph::new();
    check(|g| g.output("x", other.scalar(1.0)), &["another graph"]);
    check(
        |g| {
            let mut leaked = None;
            _ = g.repeat(2, g.scalar(1.0), |x| *leaked.insert(x + 1.0));
            _ = leaked.unwrap() * 2.0;
        },
        &["outside the loop"],
    );
    check(
        |g| {
            let (a, mut leaked) = (g.projector(&cone([4; 3]), &cubes([2; 3], 1.0)), None);
            _ = a
                .subsets_of(2)
                .fold(g.scalar(1.0), |s, _| leaked.insert(s.clone()).row_sums().sum());
            _ = leaked.unwrap().row_sums();
        },
        &["outside the loop"],
    );
}

#[test]
fn a_graph_prints_with_its_loops_rolled() {
    let g = Graph::new();
    let a = g.projector(&cone([40, 8, 8]), &cubes([8; 3], 1.0));
    let b = g.input("projections", a.range());
    let x = g.repeat(7, g.zeros(a.domain()), |x| {
        a.subsets_of(16)
            .fold(x, |s, x| x + s.back(s.select(b) - s.forward(x)).div_or_zero(s.column_sums()))
    });
    g.output("volume", x);
    crate::snapshot("graph", g);
}

#[test]
fn each_operation_gives_its_textbook_value() {
    let g = Graph::new();
    let (x, y) = (g.input("x", [1, 2, 2]), g.table(array![[[4.0, 0.0]]].view()));
    let cases = [
        (x + y, [8.0, -2.0, 5.0, 0.0]),
        (1.0 - x * y, [-15.0, 1.0, -3.0, 1.0]),
        (-x / 2.0, [-2.0, 1.0, -0.5, 0.0]),
        (x.div_or_zero(y), [1.0, 0.0, 0.25, 0.0]),
        (x.abs().sqrt(), [2.0, 2f32.sqrt(), 1.0, 0.0]),
        ((x.exp() + 1.0).ln(), [4.01815, 0.126_928, 1.313_262, 2f32.ln()]),
        (x.min(y) + 10.0 * x.max(y), [44.0, -2.0, 41.0, 0.0]),
        (x.less(y) + 2.0 * x.less_or_equal(y) + 4.0 * x.equal(1.0), [2.0, 3.0, 7.0, 2.0]),
        (x.greater(0.0) + 2.0 * x.greater_or_equal(y), [3.0, 0.0, 1.0, 2.0]),
        (x.choose(y, 7.0), [4.0, 0.0, 4.0, 7.0]),
        (g.indices(1, 2) * 10.0 + g.indices(2, 2) + g.indices(0, 1), [0.0, 1.0, 10.0, 11.0]),
        (x.sum_along(1) + 10.0 * x.sum_along(2), [25.0, 18.0, 15.0, 8.0]),
        (
            (x.sum() + 10.0 * x.maximum() + x.dot(x) / x.norm()).broadcast([1, 2, 2]),
            [43.0 + 21f32.sqrt(); 4],
        ),
        (x.convolve_rows(|lag| [100.0, 1.0, 10.0][(lag + 1) as usize]), [-196.0, 38.0, 1.0, 10.0]),
    ];
    cases.iter().enumerate().for_each(|(index, (tensor, _))| g.output(&index.to_string(), *tensor));
    let inputs = [("x", &array![[[4.0, -2.0], [1.0, 0.0]]])];
    for outputs in [run(&g, &inputs), evaluate(&g, &inputs)] {
        for (index, (_, expected)) in cases.iter().enumerate() {
            let expected = Array3::from_shape_vec([1, 2, 2], expected.to_vec()).unwrap();
            crate::support::assert_close(
                &outputs[&index.to_string()],
                &expected,
                1e-6,
                &format!("case {index}"),
            );
        }
    }
}

#[test]
fn padding_and_cropping_are_numpys() {
    let g = Graph::new();
    let x = g.table(array![[[1.0, 2.0, 3.0]]].view());
    g.output("zero", x.pad(2, [2, 1], Boundary::Zero));
    g.output("clamp", x.pad(2, [2, 1], Boundary::Clamp));
    g.output("wrap", x.pad(2, [3, 1], Boundary::Wrap));
    g.output("rows", x.crop(2, 1..3).pad(1, [1, 0], Boundary::Zero));
    for found in [run(&g, &[]), evaluate(&g, &[])] {
        assert_eq!(found["zero"], array![[[0.0, 0.0, 1.0, 2.0, 3.0, 0.0]]]);
        assert_eq!(found["clamp"], array![[[1.0, 1.0, 1.0, 2.0, 3.0, 3.0]]]);
        assert_eq!(found["wrap"], array![[[1.0, 2.0, 3.0, 1.0, 2.0, 3.0, 1.0]]]);
        assert_eq!(found["rows"], array![[[0.0, 0.0], [2.0, 3.0]]]);
    }
    check(|g| _ = g.zeros([2; 3]).crop(0, 1..3), &["cannot crop 1..3"]);
    check(|g| _ = g.zeros([2; 3]).crop(0, 1..1), &["is empty"]);
    check(|g| _ = g.zeros([2; 3]).pad(0, [3, 0], Boundary::Wrap), &["cannot be wrapped"]);
    check(|g| _ = g.zeros([2; 3]).pad(0, [usize::MAX; 2], Boundary::Zero), &["passes the limit"]);
}
