//! Saving and resuming a solver's state.

use std::cell::RefCell;
use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use sinograph::algorithms::{Krylov, Problem, Sart};
use sinograph::io::Checkpoint;
use sinograph::ndarray::Array3;
use sinograph::{Bindings, Error, Graph, Options, Report, Result, Scan, State};

use crate::command_line::{parse, scan_folder};
use crate::solvers::{Solver, each_solver};
use crate::support::geometries::{cone, cubes};
use crate::support::phantom::ball;
use crate::support::{assert_close, command, graph_of, load, noise, read, sinograph};

const SHAPE: [usize; 3] = [3, 5, 4];

fn scan() -> Scan {
    cone([9, 4, 7])
}

/// In whole sixty-fourths, so that every machine makes the same bits.
fn data() -> Array3<f32> {
    ball(&scan(), 2.1, 0.5).mapv(|chord| (64.0 * chord).round() / 64.0)
}

fn graph(solver: Solver<'_>) -> Graph {
    graph_of(&scan(), &cubes(SHAPE, 1.0), scan().shape(), &|a, b| {
        solver(&Problem::new(a, b)).unwrap()
    })
}

/// The volume, and the state after each iteration.
fn run(g: &Graph, data: &Array3<f32>, from: Option<&State>) -> Result<(Array3<f32>, Vec<State>)> {
    let (states, mut volume) = (RefCell::new(Vec::new()), Array3::zeros(SHAPE));
    let keep = |state: &State| {
        states.borrow_mut().push(state.clone());
        Ok(())
    };
    let bindings = Bindings::new()
        .input("in", data)
        .output("out", &mut volume)
        .checkpoints(Duration::ZERO, &keep);
    load(g, &Options::default().streams(2))
        .run_with(from.into_iter().fold(bindings, Bindings::resume))?;
    Ok((volume, states.take()))
}

#[test]
fn every_solver_resumes_to_the_bits_of_an_unbroken_run() {
    let folder = tempfile::tempdir().unwrap();
    each_solver(3, |name, solver| {
        let (g, path) = (graph(solver), folder.path().join(name));
        let (whole, states) = run(&g, &data(), None).unwrap();
        for state in [&states[1], states.last().unwrap()] {
            Checkpoint::create(&path, true).unwrap().write(state).unwrap();
            let (resumed, rest) =
                run(&g, &data(), Some(&Checkpoint::read(&path).unwrap())).unwrap();
            assert!(resumed == whole && rest.len() == states.len() - state.iteration(), "{name}");
        }
    });
}

/// These files are what users have stored. Never write them anew.
#[test]
fn checkpoints_of_version_1_still_resume() {
    each_solver(3, |name, solver| {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/checkpoints-1").join(name);
        // The release that wrote them did not have these.
        if ["spdhg_tv", "pwls"].contains(&name) {
            return;
        }
        let (g, data) = (graph(solver), data());
        let (whole, _) = run(&g, &data, None).unwrap();
        let (resumed, rest) = run(&g, &data, Some(&Checkpoint::read(path).unwrap())).unwrap();
        assert_eq!(rest[0].iteration(), 3);
        assert_close(&resumed, &whole, 1e-3, name);
    });
}

#[test]
fn a_state_from_another_problem_is_refused() {
    let state =
        run(&graph(&|problem| Sart::new(4).solve(problem)), &data(), None).unwrap().1.remove(2);
    let refusal = |g: Graph, data: Array3<f32>| match run(&g, &data, Some(&state)) {
        Err(Error::Resume(reason)) => reason,
        other => panic!("{other:?}"),
    };
    assert!(
        refusal(graph(&|problem| Krylov::cgls(4).solve(problem)), data()).contains("not \"cgls")
    );
    assert!(
        refusal(graph(&|problem| Sart::new(4).relaxation(0.5).solve(problem)), data())
            .contains("relaxation 0.5")
    );
    assert!(
        refusal(graph(&|problem| Sart::new(4).solve(&problem.clone().bounds(0.0, 1.0))), data())
            .contains("from 0 to 1")
    );
    assert!(refusal(graph(&|problem| Sart::new(2).solve(problem)), data()).contains("has only 2"));
    assert!(
        refusal(graph(&|problem| Sart::new(0).solve(problem)), data()).contains("no iterations")
    );
    assert!(
        refusal(graph(&|problem| Sart::new(4).solve(problem)), noise(scan().shape(), 1))
            .contains("other data in \"in\"")
    );
    let finer = graph_of(&scan(), &cubes(SHAPE, 0.9), scan().shape(), &|a, b| {
        Sart::new(4).solve(&Problem::new(a, b)).unwrap()
    });
    assert!(refusal(finer, data()).contains("another scan"));
}

#[test]
fn a_state_is_refused_once_a_constant_of_the_graph_has_changed() {
    let scaled = |iterations, factor: f32, weight: f32| {
        graph_of(&scan(), &cubes(SHAPE, 1.0), scan().shape(), &|a, b| {
            let weights = a.graph().table(Array3::from_elem([1, 1, 7], weight).view());
            Sart::new(iterations).solve(&Problem::new(a, factor * weights * b)).unwrap()
        })
    };
    let state = run(&scaled(3, 2.0, 0.5), &data(), None).unwrap().1.remove(1);
    for g in [scaled(3, 2.1, 0.5), scaled(3, 2.0, 0.6)] {
        let refusal = run(&g, &data(), Some(&state));
        assert!(matches!(refusal, Err(Error::Resume(reason)) if reason.contains("constants")));
    }
    let [longer, whole] =
        [Some(&state), None].map(|from| run(&scaled(5, 2.0, 0.5), &data(), from).unwrap().0);
    assert_eq!(longer, whole);
}

#[test]
fn the_second_of_two_solvers_resumes_too() {
    let g = graph_of(&scan(), &cubes(SHAPE, 1.0), scan().shape(), &|a, b| {
        let first = Sart::new(2).solve(&Problem::new(a, b)).unwrap();
        Sart::new(3).solve(&Problem::new(a, b).start(first)).unwrap()
    });
    let (whole, states) = run(&g, &data(), None).unwrap();
    for (index, state) in states.iter().enumerate() {
        let (resumed, rest) = run(&g, &data(), Some(state)).unwrap();
        assert!(resumed == whole && index + 1 + rest.len() == 5);
    }
}

#[test]
fn a_cancelled_run_saves_its_state_and_one_that_turns_nan_does_not() {
    let g = Graph::new();
    g.output("out", g.iterate("", 100, g.input("in", [1; 3]), |_, x| x * 1e5));
    let saved = |every, cancel_at| {
        let (last, input, mut output) =
            (RefCell::new(None), Array3::ones([1; 3]), Array3::zeros([1; 3]));
        let keep = |state: &State| {
            last.replace(Some(state.iteration()));
            Ok(())
        };
        let tell = |report: &Report| {
            if report.iteration == cancel_at {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        let bindings = Bindings::new().input("in", &input).output("out", &mut output);
        let failure = load(&g, &Options::default())
            .run_with(bindings.checkpoints(every, &keep).reports(&tell));
        (failure.unwrap_err(), last.take())
    };
    // The fourth iteration is under way when the third is reported.
    assert!(matches!(saved(Duration::MAX, 3), (Error::Cancelled, Some(4))));
    assert!(matches!(saved(Duration::ZERO, 0), (Error::NotFinite { iteration: 8, .. }, Some(7))));
}

#[test]
fn a_cancellation_loses_no_result_that_has_converged() {
    let g = Graph::new();
    g.output(
        "out",
        g.iterate("", 9, g.scalar(0.0), |iteration, x| {
            iteration.stop_if(g.scalar(1.0));
            x + 1.0
        }),
    );
    let (mut output, keep, cancel) =
        (Array3::zeros([1; 3]), |_: &State| Ok(()), |_: &Report| ControlFlow::Break(()));
    let bindings = Bindings::new()
        .output("out", &mut output)
        .checkpoints(Duration::MAX, &keep)
        .reports(&cancel);
    load(&g, &Options::default()).run_with(bindings).unwrap();
    assert_eq!(output[[0; 3]], 1.0);
}

#[test]
fn a_damaged_file_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let (path, state) = (
        folder.path().join("state"),
        run(&graph(&|problem| Sart::new(1).solve(problem)), &data(), None).unwrap().1.remove(0),
    );
    Checkpoint::create(&path, false).unwrap().write(&state).unwrap();
    assert!(Checkpoint::create(&path, false).unwrap_err().to_string().contains("`resume`"));
    let whole = fs::read(&path).unwrap();
    let failure = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        Checkpoint::read(&path).unwrap_err().to_string()
    };
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 4;
        assert!(failure(&flipped).contains("state: ") && failure(&whole[..at]).contains("state: "));
    }
    let text = String::from_utf8_lossy(&whole);
    assert!(
        failure(text.replace("checkpoint 1", "checkpoint 2").as_bytes())
            .contains("update Sinograph")
    );
    assert!(failure(text.replace("[3,5,4]", "[3000,5000,4000]").as_bytes()).contains("damaged"));
}

#[cfg(unix)]
#[test]
fn ctrl_c_keeps_the_work() {
    let folder = scan_folder();
    let path = folder.path();
    let solve = "reconstruct . --algorithm fista-tv --shape 6,14,14 --metrics residual,rmse \
                 --overwrite --iterations";
    let mut child = command(path, &format!("{solve} 100000000 -o a.npy --checkpoint state"))
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(|line| line.unwrap());
    lines.find(|line| line.starts_with("iteration 3: residual")).unwrap();
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    assert!(lines.last().unwrap().contains("--resume goes on"));
    assert!(child.wait().unwrap().code() == Some(1) && !path.join("a.npy").exists());

    let total = Checkpoint::read(path.join("state")).unwrap().iteration() + 3;
    sinograph(
        path,
        &format!("{solve} {total} -o a.npy --report a.json --checkpoint state --resume"),
    )
    .succeeds();
    sinograph(path, &format!("{solve} {total} -o b.npy --report b.json")).succeeds();
    assert_eq!(read(path.join("a.npy")), read(path.join("b.npy")));
    let [resumed, whole] =
        ["a.json", "b.json"].map(|name| parse(&fs::read_to_string(path.join(name)).unwrap()));
    assert!(
        resumed["iterations"] == whole["iterations"]
            && whole["iterations"][total - 1]["residual"].is_f64()
    );

    sinograph(path, &format!("{solve} {total} -o c.npy --resume state --center 19"))
        .fails(1, &["state: ", "another scan"]);
    sinograph(path, "reconstruct . -o c.npy --algorithm sirt --resume state")
        .fails(1, &["state: ", "\"fista-tv"]);
    sinograph(path, "reconstruct . -o c.npy --algorithm sirt --checkpoint state")
        .fails(1, &["already exists"]);
    sinograph(path, "reconstruct . -o c.npy --algorithm sirt --checkpoint c.npy")
        .fails(2, &["one file"]);
    sinograph(path, "reconstruct . -o c.npy --algorithm sirt --resume").fails(2, &["needs a file"]);
    sinograph(path, "reconstruct . -o c.npy --checkpoint other")
        .fails(2, &["fbp does not use --checkpoint"]);
}
