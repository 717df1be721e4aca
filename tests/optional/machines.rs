//! Old drivers, old cards and several NVRTCs, as `stand_in.c` plays them. No kernel runs, so these
//! show only what is chosen, what is called and what is said.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Finished, command, finish, noise, save};

pub fn is_available() -> bool {
    cfg!(target_os = "linux") && Command::new("cc").arg("--version").output().is_ok()
}

/// A folder with a cone's scan and the libraries.
struct Machine(TempDir);

impl Machine {
    /// Each NVRTC is its file's ending and its version. Empty files hide any real ones.
    fn new(driver: u32, architecture: u32, pins: bool, nvrtcs: &[(&str, u32)]) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        let macros =
            format!("-DVERSION={driver} -DARCHITECTURE={architecture} -DPINS={}", pins as u8);
        machine.build("libcuda.so", &macros);
        for ending in ["so", "so.12", "so.13"] {
            std::fs::write(machine.path().join(format!("libnvrtc.{ending}")), "").unwrap();
        }
        for (ending, version) in nvrtcs {
            machine.build(&format!("libnvrtc.{ending}"), &format!("-DNVRTC={version}"));
        }
        // Its voxels are large, so that its projectors would like much shared memory.
        let scan = r#"
            projections = "b.npy"
            volume = { shape = [64, 64, 64], voxel_mm = 1.55 }
            [geometry]
            beam = "cone"
            source_to_axis_mm = 500
            source_to_detector_mm = 1000
            pixel_mm = 1.5
            angles_deg = { start = 0, step = 6 }"#;
        std::fs::write(machine.path().join("scan.toml"), scan).unwrap();
        save(machine.path().join("b.npy"), &noise([60, 128, 128], 1));
        machine
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn build(&self, file: &str, macros: &str) {
        let source = self.path().join("stand_in.c");
        std::fs::write(&source, include_str!("stand_in.c")).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o"]).arg(self.path().join(file)).arg(source);
        finish(cc.args(macros.split(' '))).succeeds();
    }

    fn call(&self, arguments: &str) -> Finished {
        let mut command = command(self.path(), arguments);
        command.env("LD_LIBRARY_PATH", self.path()).env("SINOGRAPH_CACHE_DIR", self.path());
        finish(command.env_remove("CUDA_HOME").env_remove("CUDA_PATH"))
    }

    fn solve(&self, options: &str) -> Finished {
        self.call(&format!(
            "reconstruct . -o x.npy --overwrite --device cuda --iterations 2 {options}"
        ))
    }

    fn nvrtc(&self) -> String {
        let listed = self.call("devices").succeeds().out;
        let line = listed.lines().find_map(|line| line.strip_prefix("NVRTC: ")).unwrap();
        line.replace(self.path().to_str().unwrap(), ".")
    }
}

pub fn a_driver_for_cuda_12_0_runs_and_an_older_one_is_refused() {
    Machine::new(12_000, 80, true, &[("so.12", 12)]).solve("--algorithm os-sart").succeeds();
    let old = Machine::new(11_080, 80, true, &[("so.12", 12)]);
    old.solve("--algorithm sirt").fails(1, &["supports CUDA 11.8", "12.0 or newer"]);
}

pub fn the_nvrtc_suits_the_driver_and_the_card() {
    let all = [("so", 11), ("so.12", 12), ("so.13", 13)];
    for (driver, architecture, chosen) in [(13_000, 80, 13), (12_040, 80, 12), (13_000, 61, 12)] {
        let found = Machine::new(driver, architecture, true, &all).nvrtc();
        assert_eq!(found, format!("found, {chosen}.0, at ./libnvrtc.so.{chosen}"));
    }
    let unsuited = Machine::new(12_040, 80, true, &[all[0], all[2]]);
    let words = [
        "/libnvrtc.so.13 makes code that this CUDA 12 driver cannot load",
        "/libnvrtc.so is too old",
        "nvidia-cuda-nvrtc-cu12`",
    ];
    unsuited.solve("--algorithm sirt").fails(1, &words);
    let none = Machine::new(13_000, 80, true, &[]);
    none.solve("--algorithm sirt").fails(1, &["NVRTC was not found", "nvidia-cuda-nvrtc`"]);
}

pub fn a_run_goes_on_if_nothing_can_be_pinned() {
    let machine = Machine::new(12_080, 80, false, &[("so.12", 12)]);
    let told = machine.solve("--algorithm sirt --memory-budget 2MiB").succeeds().err;
    assert!(told.contains("would not pin"), "{told}");
}

pub fn a_card_with_48_kib_of_shared_memory_gets_kernels_that_fit() {
    let [pascal, ampere] = [61, 80].map(|card| Machine::new(12_020, card, true, &[("so.12", 12)]));
    let most_shared = |machine: &Machine| {
        machine.solve("--algorithm cgls --start fbp --dump-to dump").succeeds();
        let files = glob::glob(&format!("{}/dump/**/*.cu", machine.path().display())).unwrap();
        let sources = files.map(|file| std::fs::read_to_string(file.unwrap()).unwrap());
        let bytes = sources.filter_map(|source| {
            let [lines, pitch] = ["int PATCH_LINES = ", "int PATCH_PITCH = "]
                .map(|name| source.split(name).nth(1)?.split(';').next()?.parse::<usize>().ok());
            Some(2 * 4 * lines? * pitch?)
        });
        bytes.max().unwrap()
    };
    assert!(most_shared(&pascal) < 48 << 10 && most_shared(&ampere) > 48 << 10);
}
