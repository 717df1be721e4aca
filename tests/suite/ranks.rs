//! Jobs and graphs that several processes share, under a real `mpirun`. Most need the feature `mpi`
//! and Open MPI.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use proptest::prelude::Strategy;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use sinograph::algorithms::{Algorithm, Fbp};
use sinograph::io::{Checkpoint, Images, ScanFile};
use sinograph::ndarray::{Array3, Axis};
use sinograph::{
    Bindings, Boundary, Communicator, DeviceKind, Error, Graph, Job, Options, Ranks, Recipe,
    Target, Words, compile,
};
use tempfile::TempDir;

use crate::command_line::{parse, scan_folder};
use crate::losses::names;
use crate::random_graphs::{random_graph, recipes};
use crate::support::geometries::{cone, cubes, parallel};
use crate::support::phantom::Blobs;
use crate::support::{
    Finished, assert_close, device, evaluate, finish, graph_of, half_turn_folder, noise, read, run,
    sinograph,
};

fn mpirun(folder: &Path, ranks: usize) -> Command {
    let mut command = Command::new("mpirun");
    command
        .envs(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|name| (name, "1")));
    // A hang becomes a failure.
    command.args([
        "--timeout",
        "900",
        "--oversubscribe",
        "--bind-to",
        "none",
        "-n",
        &ranks.to_string(),
    ]);
    command.current_dir(folder).stdin(Stdio::null());
    command
}

/// The command line on each rank, after a line of the shell in which `$rank` is its number.
fn job(folder: &Path, ranks: usize, before: &str, arguments: &str) -> Command {
    let script = format!(
        "rank=$OMPI_COMM_WORLD_RANK; {before}\nexec \"$0\" reconstruct {arguments} --mpi --device {}",
        device().kind()
    );
    let mut command = mpirun(folder, ranks);
    command.args(["sh", "-c", &script, env!("CARGO_BIN_EXE_sinograph")]);
    command
}

fn reconstruct(folder: &Path, ranks: usize, arguments: &str) -> Finished {
    finish(&mut job(folder, ranks, "", arguments))
}

/// Starts the calling test again on 1 to 4 ranks, where it runs its body.
fn on_ranks(body: impl FnOnce(&Ranks)) {
    if std::env::var_os("OMPI_COMM_WORLD_RANK").is_some() {
        let ranks = Ranks::world().unwrap();
        let work = || {
            body(&ranks);
            Ok(())
        };
        return ranks.together(work).unwrap();
    }
    let (own, test) = (std::env::current_exe().unwrap(), thread::current());
    for ranks in 1..=4 {
        let mut command = mpirun(Path::new("."), ranks);
        let finished =
            finish(command.arg(&own).args(["--exact", test.name().unwrap(), "--nocapture"]));
        assert_eq!(finished.succeeds().out.matches(" passed; 0 failed; 0 ignored").count(), ranks);
    }
}

/// What Sinograph says of a failure. `mpirun` adds lines of its own.
#[track_caller]
fn assert_one_error(finished: &Finished, words: &[&str]) {
    let errors = Vec::from_iter(finished.err.lines().filter(|line| line.starts_with("error: ")));
    let is_right = matches!(errors[..], [only] if words.iter().all(|word| only.contains(word)));
    assert!(finished.status != 0 && is_right, "{finished:?}");
}

/// The same with budgets that only just do, so that each rank works in tiles.
fn least(g: &Graph, target: Target, options: &Options) -> Target {
    let ranks = target.budgets().len();
    match compile(g, &target.clone().with_budgets(vec![0; ranks]), options) {
        Err(Error::Budget { needed, .. }) => target.with_budgets(vec![needed; ranks]),
        other => panic!("nothing can fit no memory: {other:?}"),
    }
}

/// A scan whose volume takes 14 MiB.
fn tall_folder() -> TempDir {
    half_turn_folder(&Blobs::new(1.0).projections(&parallel([12, 384, 96])))
}

/// A solver that would run for ever, once it has made three iterations. Each rank has noted its
/// process's number in `pid.RANK`.
fn endless(folder: &Path, more: &str) -> (Child, impl Read + use<>) {
    let arguments = format!("{SOLVER} 100000000 -o a.npy {more}");
    let mut command = job(folder, 3, "echo $$ > pid.$rank", &arguments);
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut err = BufReader::new(child.stderr.take().unwrap());
    assert!((&mut err).lines().any(|line| line.unwrap().starts_with("iteration 3: ")));
    (child, err)
}

/// Sends one rank a signal, and waits for the job's end.
fn signal(
    folder: &Path,
    (mut child, mut err): (Child, impl Read),
    rank: usize,
    name: &str,
) -> Finished {
    let script = format!("kill -{name} $(cat pid.{rank}) && rm pid.*");
    finish(Command::new("sh").current_dir(folder).args(["-c", &script])).succeeds();
    let mut text = String::new();
    err.read_to_string(&mut text).unwrap();
    Finished { status: child.wait().unwrap().code().unwrap(), out: String::new(), err: text }
}

const SOLVER: &str =
    ". --algorithm fista-tv --shape 9,14,14 --metrics residual --overwrite --iterations";

/// The bytes that Open MPI has counted between the ranks, and those of the plan for as many devices.
fn exchanged(folder: &Path, options: &str) -> [f64; 2] {
    let mut command = job(folder, 4, "", &format!(". -o a.npy --overwrite {options}"));
    let settings = [("enable", "2"), ("enable_output", "3"), ("filename", "sent")];
    command.envs(settings.map(|(name, value)| (format!("OMPI_MCA_pml_monitoring_{name}"), value)));
    finish(&mut command).succeeds();
    let sent = |rank: usize| {
        let text = fs::read_to_string(folder.join(format!("sent.{rank}.prof"))).unwrap();
        let own = text.lines().filter(|line| line.starts_with("E\t"));
        own.map(|line| line.split_whitespace().nth(3).unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    let plan = format!("plan . {options} --device cpu:0,1,2,3 --format json");
    let plan = parse(&sinograph(folder, &plan).succeeds().out);
    let steps = plan["steps"].as_array().unwrap().iter();
    [
        (0..4).map(sent).sum(),
        steps.filter_map(|own| own["traffic"]["between_devices"].as_f64()).sum(),
    ]
}

type Letter = (usize, u16, Words);

/// A thread as a rank. It counts the bytes that it sends.
struct Thread {
    rank: usize,
    all: Vec<Sender<Letter>>,
    inbox: Receiver<Letter>,
    bytes: Arc<AtomicUsize>,
}

impl Communicator for Thread {
    fn rank_and_size(&self) -> (usize, usize) {
        (self.rank, self.all.len())
    }

    fn send(&mut self, to: usize, tag: u16, words: Words) -> sinograph::Result<()> {
        self.bytes.fetch_add(4 * words.len(), Ordering::Relaxed);
        self.all[to].send((self.rank, tag, words)).unwrap();
        Ok(())
    }

    fn has_sent_all(&mut self) -> sinograph::Result<bool> {
        Ok(true)
    }

    fn receive(&mut self, _: &dyn Fn(usize) -> Words) -> sinograph::Result<Option<Letter>> {
        Ok(self.inbox.try_recv().ok())
    }
}

#[test]
#[cfg(not(feature = "mpi"))]
fn a_build_without_mpi_says_how_to_get_it() {
    sinograph(scan_folder().path(), "reconstruct . -o a.npy --mpi").fails(2, &["--features mpi"]);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature mpi")]
fn every_algorithm_gives_one_processs_volume() {
    on_ranks(|ranks| {
        for (index, name) in Algorithm::all().iter().map(Algorithm::name).enumerate() {
            let is_direct = ["tikhonov", "tsvd"].contains(&name);
            let scan = if is_direct { parallel([15, 9, 12]) } else { cone([20, 14, 16]) };
            let data = Blobs::new(0.25).projections(&scan) + 0.002 * noise(scan.shape(), 1).abs();
            let recipe = Recipe::new().with("device", device().to_string()).unwrap();
            let mut recipe = recipe.with("algorithm", name).unwrap();
            if !is_direct && name != "fbp" {
                recipe = recipe.with("iterations", 3).unwrap();
            }
            let volume = |recipe: &Recipe| {
                let images = Images::from_source("b", data.clone()).unwrap();
                let file = ScanFile::new("b", scan.clone(), images).unwrap();
                let mut job = Job::new(file, recipe).unwrap();
                if name == "piccs" {
                    let prior = Blobs::new(0.25).volume(&scan.default_grid().unwrap());
                    job =
                        job.with_images("prior", Images::from_source("x", prior).unwrap()).unwrap();
                }
                job.volume().unwrap().0
            };
            let shared = volume(&recipe.clone().with("mpi", true).unwrap());
            if index % ranks.size() == ranks.rank() {
                assert_close(&shared, &volume(&recipe), 1e-4, name);
            }
        }
    });
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature mpi")]
fn random_graphs_give_what_they_mean() {
    const SHAPE: [usize; 3] = [11, 9, 12];
    on_ranks(|ranks| {
        let arrays = [noise([1, 1, SHAPE[2]], 1), noise(SHAPE, 2), noise(SHAPE, 3)];
        let inputs: Vec<(&str, &Array3<f32>)> =
            ["row", "x", "y"].into_iter().zip(&arrays).collect();
        let (device, mut runner) =
            (device().among(ranks).unwrap(), TestRunner::new(crate::seeded(0)));
        for case in 0..if device.kind() == DeviceKind::Cuda { 8 } else { 60 } {
            let g = random_graph(SHAPE, &recipes().new_tree(&mut runner).unwrap().current());
            let options = Options::default().streams(1 + case % 3).checkpoints(case % 2 == 0);
            let mut target = device.target().unwrap();
            if case % 4 > 1 {
                target = least(&g, target, &options);
            }
            let mut loaded = device.prepare(&g, &target, &options).unwrap();
            let found =
                loaded.run(inputs.iter().map(|(name, array)| (*name, array.view()))).unwrap();
            for (name, truth) in &evaluate(&g, &inputs) {
                let is_close = (&found[name] - truth).iter().all(|error| error.abs() < 1e-5);
                assert!(is_close, "{name} of\n{g}\n{}", loaded.plan());
            }
        }
    });
}

/// Each plane is over a million words, so it goes in pieces whose memory is used again.
#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature mpi")]
fn long_messages_arrive_whole() {
    on_ranks(|ranks| {
        let (g, start) = (Graph::new(), noise([4, 1200, 1000], 1));
        g.output(
            "y",
            g.repeat(3, g.input("x", [4, 1200, 1000]), |x| x.shift(0, 1, Boundary::Wrap)),
        );
        let device = device().among(ranks).unwrap();
        let mut loaded =
            device.prepare(&g, &device.target().unwrap(), &Options::default()).unwrap();
        let found = loaded.run([("x", start.view())]).unwrap();
        assert!(found["y"] == start.select(Axis(0), &[3, 0, 1, 2]));
    });
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature mpi")]
fn ranks_with_different_graphs_are_refused() {
    on_ranks(|ranks| {
        let g = Graph::new();
        g.output("y", g.input("x", [8, 4, 4]) * (1 + ranks.rank() / 2) as f32);
        let device = device().among(ranks).unwrap();
        let loaded =
            device.load(&compile(&g, &device.target().unwrap(), &Options::default()).unwrap());
        match ranks.size() {
            1 | 2 => drop(loaded.unwrap()),
            _ => assert!(loaded.unwrap_err().to_string().starts_with("rank 2 on ")),
        }
    });
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature mpi")]
fn ranks_write_one_output_of_each_format_and_one_reports() {
    let folder = scan_folder();
    let path = folder.path();
    for (ranks, output, options) in [
        (2, "a.tif", "--center auto --rings --mend"),
        (3, "b.h5", "--algorithm mlem --iterations 3 --u16"),
        (4, "c/", "--memory-budget 400KiB"),
        (
            2,
            "e.npy",
            "--algorithm sart-tv --iterations 1 --subset-size 24 --memory-budget 100KiB --check",
        ),
        (3, "d.npy", "--algorithm cgls --tolerance 0.05 --slices 4:6"),
    ] {
        let alone =
            sinograph(path, &format!("reconstruct . -o alone-{output} {options}")).succeeds();
        let arguments = format!(". -o {output} {options} --report r.json --overwrite");
        let shared = reconstruct(path, ranks, &arguments).succeeds();
        let [found, truth] =
            ["", "alone-"].map(|start| read(path.join(format!("{start}{output}"))));
        assert_close(&found, &truth, 1e-4, output);
        assert!(shared.err.contains(&format!(" {ranks} ranks: ")), "{shared:?}");
        assert_eq!(shared.err.lines().count(), alone.err.lines().count(), "{shared:?}");
        let preview = |start: &str| {
            let file = fs::File::open(path.join(format!("{start}{}.png", &output[..1]))).unwrap();
            let mut reader = png::Decoder::new(BufReader::new(file)).read_info().unwrap();
            let mut greys = vec![0; reader.output_buffer_size().unwrap()];
            reader.next_frame(&mut greys).map(|_| greys).unwrap()
        };
        assert!(preview("").iter().zip(preview("alone-")).all(|(a, b)| a.abs_diff(b) <= 1));
    }
    assert!(!format!("{:?}", names(path)).contains(".sinograph"));
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature mpi")]
fn the_plan_counts_the_real_messages() {
    // Besides the plan's messages, three ranks send the first their rows of the preview's three
    // slices. The rest is for their budgets, checksums and endings.
    let compare = |folder: &Path, options: &str, [z, y, x]: [usize; 3]| {
        let [sent, planned] = exchanged(folder, options);
        let most = (4 * (y * x + z * x + z * y) + 8000) as f64;
        assert!((0.0..most).contains(&(sent - planned)), "{options}: {sent} for {planned}");
        [planned, sent - planned]
    };
    let folder = scan_folder();
    for algorithm in ["sirt", "os-sart", "sart", "fista-tv"] {
        // No row of the preview is clamped to zeros. So two runs differ only by their iterations,
        // and by the digits of a few numbers.
        let [[_, few], [planned, many]] = [2, 5].map(|iterations| {
            let options =
                format!("--algorithm {algorithm} --allow-negative --iterations {iterations}");
            compare(folder.path(), &options, [24, 28, 28])
        });
        assert!(planned > 5e5 && (many - few).abs() < 200.0, "{algorithm}: {few} and {many} more");
    }
    // Only the totals behind the warnings.
    assert!(compare(tall_folder().path(), "--algorithm fbp", [384, 96, 96])[0] < 200.0);
}

/// With no preview, nothing at all of the images passes between the ranks.
#[test]
fn parallel_fbp_sends_nothing_and_each_rank_has_its_own_planes() {
    let (scan, grid) = (parallel([30, 96, 64]), cubes([96, 64, 64], 1.0));
    let g =
        || graph_of(&scan, &grid, scan.shape(), &|a, b| Fbp::default().reconstruct(a, b).unwrap());
    let (b, bytes) = (noise(scan.shape(), 1), Arc::new(AtomicUsize::new(0)));
    let (all, inboxes): (Vec<_>, Vec<_>) = (0..3).map(|_| channel()).unzip();
    let volume = |(rank, inbox)| {
        let ranks = Ranks::new(Thread { rank, all: all.clone(), inbox, bytes: bytes.clone() })?;
        let (device, mut x) = (device().among(&ranks)?, Array3::zeros(grid.shape()));
        let mut loaded = device.prepare(&g(), &device.target()?, &Options::default())?;
        loaded.run_with(Bindings::new().input("in", &b).output("out", &mut x))?;
        Ok::<_, Error>(x)
    };
    let volumes = thread::scope(|scope| {
        let start = |own| scope.spawn(move || volume(own).unwrap());
        let started = Vec::from_iter(inboxes.into_iter().enumerate().map(start));
        Vec::from_iter(started.into_iter().map(|own| own.join().unwrap()))
    });
    let sum = &volumes[0] + &volumes[1] + &volumes[2];
    assert_close(&sum, &run(&g(), &[("in", &b)])["out"], 1e-5, "the ranks' planes");
    assert!(volumes.iter().all(|own| own.iter().any(|&voxel| voxel != 0.0)));
    // Their budgets, checksums and endings are less than one row of the projections.
    assert!(bytes.load(Ordering::Relaxed) < 4 * 30 * 64, "{bytes:?}");
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature mpi")]
fn a_checkpoint_resumes_on_another_number_of_ranks() {
    let folder = scan_folder();
    let path = folder.path();
    let interrupted = signal(path, endless(path, "--checkpoint state"), 1, "TERM");
    assert_one_error(&interrupted, &["error: interrupted", "--resume goes on"]);
    let done = Checkpoint::read(path.join("state")).unwrap().iteration();

    let resume = "--checkpoint state --resume";
    reconstruct(path, 2, &format!("{SOLVER} {} -o a.npy {resume}", done + 2)).succeeds();
    sinograph(path, &format!("reconstruct {SOLVER} {} -o a.npy {resume}", done + 4)).succeeds();
    reconstruct(path, 4, &format!("{SOLVER} {} -o a.npy {resume}", done + 6)).succeeds();
    let tight = format!("{SOLVER} {} -o a.npy {resume} --memory-budget 60KiB", done + 7);
    assert!(reconstruct(path, 2, &tight).succeeds().err.contains("in tiles"));
    reconstruct(path, 3, &format!("{SOLVER} {} -o a.npy {resume}", done + 8)).succeeds();
    sinograph(path, &format!("reconstruct {SOLVER} {} -o b.npy", done + 8)).succeeds();
    assert_close(&read(path.join("a.npy")), &read(path.join("b.npy")), 1e-4, "resumed");

    let other =
        reconstruct(path, 2, &format!("{SOLVER} {} -o a.npy {resume} --center 19", done + 9));
    assert_one_error(&other, &["rank 0 on ", "state: ", "another scan"]);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature mpi")]
fn a_killed_rank_ends_the_job_and_loses_nothing() {
    let folder = scan_folder();
    let path = folder.path();
    sinograph(path, &format!("reconstruct {SOLVER} 1 -o a.npy")).succeeds();
    let before = fs::read(path.join("a.npy")).unwrap();
    let killed = signal(path, endless(path, "--checkpoint state --checkpoint-every 0"), 2, "KILL");
    assert!(killed.status != 0 && killed.err.contains("process rank 2 "), "{killed:?}");
    assert!(Checkpoint::read(path.join("state")).unwrap().iteration() >= 2);
    assert!(fs::read(path.join("a.npy")).unwrap() == before);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature mpi")]
fn a_bad_file_or_a_full_disk_ends_the_job_with_the_ranks_name() {
    let folder = tall_folder();
    let path = folder.path();
    sinograph(path, "reconstruct . -o a.npy").succeeds();
    fs::create_dir(path.join("other")).unwrap();
    fs::copy(path.join("scan.toml"), path.join("other/scan.toml")).unwrap();
    fs::write(path.join("other/b.npy"), &fs::read(path.join("b.npy")).unwrap()[..4000]).unwrap();
    let (before, files) = (fs::read(path.join("a.npy")).unwrap(), names(path));

    for algorithm in ["fbp", "cgls --iterations 1"] {
        let arguments = format!("$scan -o a.npy --overwrite --algorithm {algorithm}");
        for (fault, words) in [
            ("scan=other", ["b.npy", "other"]),
            // The limit is in blocks of 512 bytes, and leaves room for MPI's own files.
            ("trap '' XFSZ; ulimit -f 18000", ["a.npy", "free space"]),
            ("scan=$PWD; cd other", ["disk that all ranks share", ""]),
        ] {
            let before_each = format!("scan=.; if [ $rank = 2 ]; then {fault}; fi");
            let failed = finish(&mut job(path, 3, &before_each, &arguments));
            assert_one_error(&failed, &["rank 2 on ", words[0], words[1]]);
            assert!(fs::read(path.join("a.npy")).unwrap() == before && names(path) == files);
        }
    }
    let mistyped = reconstruct(path, 3, ". -o a.npy --algorithm sirt --iterations many");
    assert_one_error(&mistyped, &["error: --iterations"]);
    let small = reconstruct(path, 2, ". -o c.npy --algorithm cgls --memory-budget 2KiB");
    assert_one_error(&small, &["error: no plan fits"]);
}
