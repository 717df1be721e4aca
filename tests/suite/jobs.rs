//! The whole job from Rust: on files and on arrays, with a caller's own solver, reader and errors.

use std::error::Error as _;
use std::io;
use std::ops::ControlFlow;
use std::sync::Mutex;

use sinograph::algorithms::{Algorithm, Fbp, Problem, Solver};
use sinograph::io::{Images, ScanFile};
use sinograph::ndarray::{Array3, ArrayViewMut3, Axis, concatenate, s};
use sinograph::{
    Error, Event, Graph, Job, Options, Recipe, Region, Result, Setting, Shape, Sink, Source,
    Summary, Tensor,
};
use tempfile::tempdir;

use crate::command_line::{parse, scan_folder};
use crate::support::geometries::{cone, parallel};
use crate::support::phantom::Blobs;
use crate::support::{assert_close, device, dot, load, noise, read, sinograph};

/// On the device under test.
pub fn recipe(options: &[(&str, &str)]) -> Recipe {
    let recipe = Recipe::new().with("device", device().to_string());
    options
        .iter()
        .try_fold(recipe.unwrap(), |recipe, (name, text)| recipe.with(name, text))
        .unwrap()
}

fn images(array: Array3<f32>) -> Images {
    Images::from_source("an array", array).unwrap()
}

fn chords() -> Array3<f32> {
    Blobs::new(0.5).projections(&parallel([40, 4, 32]))
}

fn scan_of(b: Array3<f32>) -> ScanFile {
    ScanFile::new("blobs", parallel([40, 4, 32]), images(b)).unwrap()
}

#[test]
fn files_arrays_and_the_command_line_give_the_same_bits() {
    let folder = scan_folder();
    let path = folder.path();
    sinograph(path, "reconstruct . -o line.npy --center auto --rings").succeeds();
    let (line, recipe) =
        (read(path.join("line.npy")), recipe(&[("center", "auto"), ("rings", "8")]));

    let summary = Job::open(path, &recipe).unwrap().write(path.join("job.h5")).unwrap();
    assert_eq!(read(&summary.files["volume"]), line);
    assert!(summary.preview.unwrap().exists() && summary.warnings.is_empty());
    assert!((summary.center_column.unwrap() - 19.5).abs() < 0.25);

    let array = |name: &str| Images::open(path.join(name)).unwrap().to_array().unwrap();
    let flats = concatenate![Axis(0), array("flat_1.tif"), array("flat_2.tif")];
    let file = ScanFile::new("arrays", cone([48, 36, 40]), images(array("counts.tif")))
        .and_then(|file| file.with_flats(images(flats))?.with_darks(images(array("dark.npy"))));
    let job = Job::new(file.unwrap().with_shape([24, 28, 28]), &recipe);
    assert_eq!(job.unwrap().volume().unwrap().0, line);
}

#[test]
fn a_jobs_gradients_are_those_of_its_volume() {
    let options = [("algorithm", "os-sart"), ("iterations", "2"), ("allow_negative", "true")];
    let job = |b: Array3<f32>, relaxation: f32| {
        let recipe = recipe(&options).with("relaxation", relaxation).unwrap();
        Job::new(scan_of(b), &recipe).unwrap()
    };
    let volume = |b, relaxation| job(b, relaxation).volume().unwrap().0;
    let weights = volume(chords(), 0.6);
    let (mut of_b, mut of_relaxation) = (Array3::zeros([40, 4, 32]), Array3::zeros([1; 3]));
    let wanted: Vec<(_, &mut dyn Sink)> =
        vec![("projections", &mut of_b), ("relaxation", &mut of_relaxation)];
    job(chords(), 0.6).gradients(&weights, wanted, None).unwrap();

    // The volume is linear in the projections.
    let b = noise([40, 4, 32], 1).abs();
    assert!((dot(&of_b, &b) / dot(&weights, &volume(b, 0.6)) - 1.0).abs() < 1e-4);
    let slope = dot(&weights, &(volume(chords(), 0.61) - volume(chords(), 0.59))) / 0.02;
    assert!((f64::from(of_relaxation[[0; 3]]) / slope - 1.0).abs() < 1e-2);

    let refused = job(chords(), 0.6).gradients(&weights, vec![("alpha", &mut of_b)], None);
    assert!(refused.unwrap_err().to_string().contains("no gradient with respect to `alpha`"));
}

#[test]
fn one_call_puts_a_scans_line_integrals_in_a_graph() {
    let (folder, g) = (scan_folder(), Graph::new());
    let file = ScanFile::open(folder.path()).unwrap();
    let (b, inputs) = file.line_integrals(&g).unwrap();
    let a = g.projector(file.scan(), &file.grid().unwrap());
    g.output("b", b);
    g.output("x", Fbp::default().reconstruct(&a, b).unwrap());
    let (mut b, mut x) = (Array3::zeros(a.range()), Array3::zeros(a.domain()));
    let bindings = inputs.bindings().output("b", &mut b).output("x", &mut x);
    load(&g, &Options::default()).run_with(bindings).unwrap();
    assert_close(&b, &Blobs::new(0.5).projections(file.scan()), 1e-4, "the exact integrals");
    let job = Job::new(file, &recipe(&[])).unwrap();
    assert_close(&x, &job.volume().unwrap().0, 1e-5, "the job's volume");
}

#[test]
fn warnings_and_metrics_come_as_events_and_as_data() {
    let mut counts = chords().mapv(|ray| 1000.0 * (-ray).exp());
    counts[[3, 2, 5]] = 0.0;
    let options =
        [("white_level", "1000"), ("algorithm", "sirt"), ("iterations", "3"), ("metrics", "rmse")];
    let (heard, file) = (Mutex::new(Vec::new()), scan_of(counts).with_warning("the door was open"));
    let job = Job::new(file, &recipe(&options)).unwrap().watch(|event| {
        heard.lock().unwrap().extend(match event {
            Event::Warning(text) => Some(text.to_owned()),
            Event::Iteration(report) => Some(report.iteration.to_string()),
            _ => None,
        });
        ControlFlow::Continue(())
    });
    let (_, summary) = job.volume().unwrap();
    let [own, mended] = &summary.warnings[..] else { panic!("{:?}", summary.warnings) };
    assert!(own == "the door was open" && mended.contains("the option `mend`"), "{mended}");
    assert_eq!(*heard.lock().unwrap(), [own, "1", "2", "3", mended]);
    assert_eq!((summary.mended_pixels, summary.iterations.len()), (1, 3));
    assert_eq!(parse(&summary.to_json())["iterations"][2]["iteration"], 3);
}

#[test]
fn a_further_array_is_returned_if_it_has_no_file() {
    let folder = tempdir().unwrap();
    let run = |recipe: Result<Recipe>| Job::new(scan_of(chords()), &recipe?)?.volume();
    let direct =
        || recipe(&[("algorithm", "tikhonov"), ("shape", "4,12,12"), ("voxel_mm", "1,3,3")]);
    let (_, returned) = run(direct().with("uncertainty", true)).unwrap();
    let (_, written) = run(direct().with("uncertainty", folder.path().join("u.npy"))).unwrap();
    assert_eq!(returned.arrays["uncertainty"], read(&written.files["uncertainty"]));
    assert!(returned.figures["regularization"] > 0.0 && written.arrays.is_empty());
}

/// SIRT once more, as a user would write it.
struct Own {
    iterations: usize,
    step: f32,
}

impl<'g> Solver<'g> for Own {
    fn solve(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
        let a = problem.projector();
        problem.iterate("own", self.iterations, (problem.bounded_start(), ()), |x, ()| {
            let step = a.back(problem.misfit(a, x).div_or_zero(a.row_sums()));
            (problem.clamp(x + self.step * step.div_or_zero(a.column_sums())), ())
        })
    }
}

const STEP: Setting<f32> = Setting::number("step", "SIZE", "The step's length").default("1");

fn own(options: &[(&str, &str)]) -> Result<Recipe> {
    let algorithm = Algorithm::iterative("own", "SIRT again", 6, |task| {
        Ok(Box::new(Own { iterations: task.iterations()?, step: task.get(&STEP)? }))
    });
    let recipe = recipe(&[]).with_algorithm(algorithm.takes(&STEP))?;
    options.iter().try_fold(recipe, |recipe, (name, text)| recipe.with(name, text))
}

fn solve(recipe: Result<Recipe>) -> Result<(Array3<f32>, Summary)> {
    Job::new(scan_of(chords()), &recipe?)?.volume()
}

#[test]
fn a_solver_from_outside_gets_the_start_the_bounds_the_metrics_and_the_mask() {
    let shared = [("start", "fbp"), ("min", "0.001"), ("max", "0.02"), ("metrics", "residual")];
    let (found, summary) = solve(own(&shared).unwrap().with("step", 0.5)).unwrap();
    let sirt = [("algorithm", "sirt"), ("iterations", "6"), ("relaxation", "0.5")];
    let (truth, expected) = solve(Ok(recipe(&[&shared[..], &sirt].concat()))).unwrap();
    assert_close(&found, &truth, 1e-5, "the shipped SIRT");
    assert_eq!(found.fold([1f32, 0.0], |[a, b], &x| [a.min(x), b.max(x)]), [0.001, 0.02]);
    let [last, true_last] = [&summary, &expected].map(|run| run.iterations[5].scalars[0].1);
    assert!(summary.algorithm == "own" && (last / true_last - 1.0).abs() < 1e-4);

    let masked = |wrong: f32| {
        let (mut b, mut mask) = (chords(), Array3::zeros([1, 4, 32]));
        b.slice_mut(s![.., .., 11]).fill(wrong);
        mask.slice_mut(s![.., .., 11]).fill(1.0);
        let job = Job::new(scan_of(b), &own(&[]).unwrap()).unwrap();
        job.with_images("mask", images(mask)).unwrap().volume().unwrap().0
    };
    assert_eq!(masked(0.0), masked(50.0));
}

#[test]
fn a_solver_from_outside_is_cancelled_saved_resumed_and_repeated_from_its_notes() {
    let folder = tempdir().unwrap();
    let (state, output) = (folder.path().join("state"), folder.path().join("a.npy"));
    let saving = || own(&[("step", "0.7")])?.with("checkpoint", &state);
    let job = Job::new(scan_of(chords()), &saving().unwrap()).unwrap().watch(|event| match event {
        Event::Iteration(report) if report.iteration == 2 => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    assert!(matches!(job.write(&output), Err(Error::Interrupted { iteration: 3, .. })));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);

    // Its name does not tell the step, so only the graph can.
    let other = solve(own(&[("step", "0.8")]).unwrap().with("resume", &state)).unwrap_err();
    assert!(other.to_string().contains("other operations or constants"), "{other}");

    let resumed = saving().unwrap().with("resume", true).unwrap();
    Job::new(scan_of(chords()), &resumed).unwrap().write(&output).unwrap();
    let notes = folder.path().join("a.npy.meta.json");
    assert_eq!(read(output), solve(own(&[]).unwrap().with_file(&notes)).unwrap().0);
    assert!(Recipe::read(notes).unwrap_err().to_string().contains("cannot be \"own\""));
}

#[test]
fn wrong_options_are_named_as_a_recipe_has_them() {
    let refusal = |recipe: Result<Recipe>| match solve(recipe) {
        Err(Error::Usage(message)) => message,
        other => panic!("{other:?}"),
    };
    for (recipe, words) in [
        (own(&[("subset_size", "4")]), "own does not use the option `subset_size`"),
        (own(&[("step", "long")]), "the option `step` cannot be \"long\""),
        (own(&[("u16", "auto")]), "an array does not use the option `u16`"),
        (Ok(recipe(&[("algorithm", "piccs")])), "piccs needs the option `prior`"),
    ] {
        let message = refusal(recipe);
        assert!(message.contains(words) && !message.contains("--"), "{message}");
    }
    let short = ScanFile::new("short", parallel([41, 4, 32]), images(chords())).unwrap_err();
    assert!(short.to_string().contains("41 angles"), "{short}");
}

#[derive(Debug, thiserror::Error)]
#[error("the camera is unplugged")]
struct Unplugged;

struct Camera;

impl Source for Camera {
    fn shape(&self) -> Shape {
        [40, 4, 32]
    }

    fn read(&self, _: Region, _: ArrayViewMut3<'_, f32>) -> Result<()> {
        Err(Error::other(Unplugged))
    }
}

#[test]
fn errors_keep_their_source() {
    let frames = Images::from_source("the camera", Camera).unwrap();
    let file = ScanFile::new("live", parallel([40, 4, 32]), frames).unwrap();
    let error = Job::new(file, &recipe(&[])).unwrap().volume().unwrap_err();
    assert!(error.source().unwrap().is::<Unplugged>(), "{error:?}");

    let output = tempdir().unwrap().path().join("absent/a.npy");
    let error = Job::new(scan_of(chords()), &recipe(&[])).unwrap().write(output).unwrap_err();
    let kind = error.source().unwrap().downcast_ref().map(io::Error::kind);
    assert_eq!(kind, Some(io::ErrorKind::NotFound));
}
