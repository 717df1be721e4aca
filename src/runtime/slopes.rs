//! Keeps a GPU's measured slopes on disk, beside its kernels.

use std::path::PathBuf;

use super::cuda::{Gpu, cache_folder};
use crate::plan::Slopes;

fn path(gpu: &Gpu) -> Option<PathBuf> {
    Some(cache_folder()?.join(format!("slopes-{}.json", gpu.identity)))
}

pub(super) fn recall(gpu: &Gpu) -> Option<Slopes> {
    serde_json::from_slice(&std::fs::read(path(gpu)?).ok()?).ok()
}

/// A failure to write them, or a half-written file, costs only another measurement.
pub(super) fn keep(gpu: &Gpu, slopes: Slopes) {
    let _ = path(gpu).map(|path| std::fs::write(path, serde_json::json!(slopes).to_string()));
}
