//! Loading and running plans: bindings, reductions, loops and progress.

use std::ops::ControlFlow;
use std::sync::Mutex;

use sinograph::ndarray::{Array3, ArrayViewMut3, Axis, ShapeBuilder, s};
use sinograph::{
    Bindings, DeviceKind, Error, Graph, LoadedPlan, Options, Region, Shape, Source, Target, compile,
};

use crate::support::{assert_close, device, evaluate, load, noise, run};

fn doubler(shape: Shape) -> LoadedPlan {
    let g = Graph::new();
    g.output("y", 2.0 * g.input("x", shape));
    load(&g, &Options::default())
}

#[test]
fn any_strides_give_the_result_of_a_contiguous_copy() {
    let (base, mut loaded) = (noise([6, 6, 12], 1), doubler([6; 3]));
    let mut fortran = Array3::zeros([6; 3].f());
    fortran.assign(&base.slice(s![.., .., ..6]));
    let row = base.slice(s![..1, ..1, ..6]);
    for view in [
        base.slice(s![.., .., ..6]).reversed_axes(),
        base.slice(s![..;-1, .., ..;-2]),
        fortran.view(),
        row.broadcast([6; 3]).unwrap(),
    ] {
        let mut reversed = Array3::zeros([6; 3]);
        loaded
            .run_with(
                Bindings::new()
                    .input("x", &view)
                    .output("y", &mut reversed.view_mut().reversed_axes()),
            )
            .unwrap();
        assert_eq!(reversed.t(), 2.0 * &view);
    }
}

#[test]
fn an_array_of_many_slabs_goes_there_and_back() {
    let x = noise([37, 700, 701], 1);
    assert_eq!(doubler([37, 700, 701]).run([("x", x.view())]).unwrap()["y"], 2.0 * &x);
}

#[test]
fn wrong_bindings_are_refused() {
    let (mut loaded, x) = (doubler([2, 3, 4]), noise([2, 3, 4], 1));
    let mut refusal = |inputs: &[(&str, &Array3<f32>)]| {
        loaded
            .run(inputs.iter().map(|(name, array)| (*name, array.view())))
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(&[]).contains("\"x\" is not given"));
    assert!(refusal(&[("z", &x)]).contains("no input \"z\""));
    assert!(refusal(&[("x", &x), ("x", &x)]).contains("twice"));
    assert!(
        refusal(&[("x", &noise([4, 3, 2], 1))])
            .contains("[4, 3, 2], but the graph declares [2, 3, 4]")
    );
}

#[test]
fn a_plan_for_another_kind_of_device_is_refused() {
    let g = Graph::new();
    g.output("y", g.scalar(1.0));
    let other = if device().kind() == DeviceKind::Cpu { DeviceKind::Cuda } else { DeviceKind::Cpu };
    let plan = compile(&g, &Target::new(other, 1 << 20), &Options::default()).unwrap();
    assert!(device().load(&plan).unwrap_err().to_string().contains("cannot run on"));
}

#[test]
fn a_plan_runs_again_after_its_source_failed() {
    struct Broken;
    impl Source for Broken {
        fn shape(&self) -> Shape {
            [2, 3, 4]
        }

        fn read(&self, _: Region, _: ArrayViewMut3<'_, f32>) -> sinograph::Result<()> {
            Err(Error::file("x.raw", "unplugged"))
        }
    }
    let (mut loaded, x) = (doubler([2, 3, 4]), noise([2, 3, 4], 1));
    assert_eq!(loaded.run([("x", Broken)]).unwrap_err().to_string(), "x.raw: unplugged");
    let elsewhere =
        std::thread::scope(|scope| scope.spawn(|| loaded.run([("x", x.view())])).join());
    assert_eq!(elsewhere.unwrap().unwrap()["y"], 2.0 * &x);
}

#[test]
fn the_norm_of_half_a_billion_ones_is_exact() {
    let g = Graph::new();
    g.output("norm", g.input("one", [1; 3]).broadcast([512, 1024, 1024]).norm());
    let found = run(&g, &[("one", &Array3::ones([1; 3]))])["norm"][[0; 3]];
    assert!((f64::from(found) / 2f64.powf(14.5) - 1.0).abs() < 1e-6, "{found}");
}

#[test]
fn reductions_of_any_shape_match_the_reference() {
    for shape in [[1, 1, 100_003], [3, 20_001, 5], [70, 33, 41], [9001, 2, 3]] {
        let g = Graph::new();
        let x = g.input("x", shape);
        (0..3).for_each(|axis| g.output(&axis.to_string(), x.sum_along(axis)));
        g.output("sum", x.sum());
        g.output("maximum", (x - 2.0).maximum());
        let inputs = [("x", &noise(shape, 1))];
        let found = run(&g, &inputs);
        for (name, truth) in evaluate(&g, &inputs) {
            assert_close(&found[&name], &truth, 2e-7, &format!("{name} of {shape:?}"));
        }
    }
}

/// The GPU replays a loop in batches; 331 trips end with a short one.
#[test]
fn a_long_sweep_visits_every_subset_once_in_each_iteration() {
    let scan = crate::support::geometries::parallel([331, 2, 3]);
    let data = noise(scan.shape(), 1);
    let found = crate::support::apply(&scan, &scan.default_grid().unwrap(), &data, &|a, b| {
        a.graph().repeat(3, a.graph().zeros([1, 2, 3]), |sum| {
            a.subsets_of(1).fold(sum, |s, sum| sum + s.select(b))
        })
    });
    assert_close(
        &found,
        &(3.0 * data.sum_axis(Axis(0)).insert_axis(Axis(0))),
        1e-5,
        "three sweeps",
    );
}

#[test]
fn progress_rises_to_one() {
    let g = Graph::new();
    g.output("y", g.repeat(50, g.zeros([8, 64, 64]), |x| x + 1.0));
    let (reports, mut y) = (Mutex::new(Vec::new()), Array3::zeros([8, 64, 64]));
    let timings = load(&g, &Options::default())
        .run_with(Bindings::new().output("y", &mut y).progress(&|done| {
            reports.lock().unwrap().push(done);
            ControlFlow::Continue(())
        }))
        .unwrap();
    let reports = reports.into_inner().unwrap();
    assert!(reports.is_sorted() && (reports.last().unwrap() - 1.0).abs() < 1e-9, "{reports:?}");
    assert!(y.iter().all(|&value| value == 50.0) && !timings.kernels.is_zero());
}
