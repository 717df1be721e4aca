//! A GPU's slopes: measured once, and kept on disk beside its kernels.

use std::path::PathBuf;

use super::cuda::{Gpu, cache_folder, seconds_per_byte};
use crate::plan::Slopes;

/// Projections cross the bus in bands of rows, and volumes in whole planes. These are the bytes of
/// one run of each.
const RUNS: [u64; 2] = [64 << 10, 4 << 20];

fn path(gpu: &Gpu) -> Option<PathBuf> {
    Some(cache_folder()?.join(format!("slopes-{}.json", gpu.identity)))
}

pub(super) fn recall(gpu: &Gpu) -> Option<Slopes> {
    serde_json::from_slice(&std::fs::read(path(gpu)?).ok()?).ok()
}

/// A failure to measure or to write them costs only another try.
pub(super) fn measure(gpu: &Gpu) -> Option<Slopes> {
    let slopes = seconds_per_byte(gpu, RUNS).ok()?;
    let _ = path(gpu).map(|path| {
        path.parent().map(std::fs::create_dir_all);
        std::fs::write(path, serde_json::json!(slopes).to_string())
    });
    Some(slopes)
}
