//! The host's memory: how much is free, and arrays that are refused if they would not fit.

use std::fs::read_to_string;
use std::path::Path;

use ndarray::Array3;
use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use crate::data::{Shape, elements};
use crate::error::{Error, Result};

/// Asking the system takes longer than making an array this small, in bytes.
const SMALL: u64 = 64 << 20;

/// The available and the total memory, in bytes.
pub(crate) fn host() -> (u64, u64) {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let (room, limit) = cgroup_limit(&groups, Path::new("/sys/fs/cgroup"));
    (system.available_memory().min(room), system.total_memory().min(limit))
}

/// The least room and the least limit of a process's control groups and of all above them. SLURM
/// and systemd set theirs on a group in between, which sysinfo does not read.
fn cgroup_limit(groups: &str, root: &Path) -> (u64, u64) {
    let mut least = (u64::MAX, u64::MAX);
    for line in groups.lines() {
        // Cached files do not count as used, since the system drops them on demand.
        let (root, group, file, used) = match Vec::from_iter(line.splitn(3, ':'))[..] {
            [_, "", group] => (root.into(), group, "memory.max", ["anon", "shmem"]),
            [_, kinds, group] if kinds.split(',').any(|kind| kind == "memory") => {
                (root.join(kinds), group, "memory.limit_in_bytes", ["total_rss", "total_shmem"])
            }
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let read = |file| read_to_string(root.join(group).join(file)).unwrap_or_default();
            let Ok(limit) = read(file).trim().parse::<u64>() else { continue };
            let statistics = read("memory.stat");
            let pairs = statistics.lines().filter_map(|line| line.split_once(' '));
            let taken = pairs.filter(|(key, _)| used.contains(key));
            let taken = taken.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
            least = (least.0.min(limit.saturating_sub(taken)), least.1.min(limit));
        }
    }
    least
}

/// What this process holds now, in bytes.
pub(crate) fn resident() -> u64 {
    let (mut system, own) = (System::new(), Pid::from_u32(std::process::id()));
    let memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, memory);
    system.process(own).map_or(0, |process| process.memory())
}

/// Refuses arrays of `f32` that together pass the free memory. The system would grant many of
/// those, and kill the program when it fills them.
pub(crate) fn check_room(shapes: impl IntoIterator<Item = Shape>) -> Result<()> {
    let needed = shapes.into_iter().map(|shape| 4 * elements(shape) as u64).sum();
    if needed > SMALL && needed > host().0 { Err(refusal(needed)) } else { Ok(()) }
}

/// An array of zeros, or an error where `Array3::zeros` would abort the program.
pub(crate) fn zeros(shape: Shape) -> Result<Array3<f32>> {
    check_room([shape])?;
    let numbers = bytemuck::try_zeroed_vec(elements(shape))
        .map_err(|()| refusal(4 * elements(shape) as u64))?;
    Ok(Array3::from_shape_vec(shape, numbers).expect("sized for the shape"))
}

fn refusal(needed: u64) -> Error {
    Error::Memory { needed, available: host().0, host: true }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_least_limit_above_a_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("slurm/memory.max", "9000\n"),
            ("slurm/memory.stat", "anon 8000\nfile 900\nshmem 500\n"),
            ("slurm/job_7/memory.max", "4000\n"),
            ("slurm/job_7/step_0/memory.max", "max\n"),
            ("slurm/job_8/memory.max", "10\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/job/memory.limit_in_bytes", "2000\n"),
            ("memory/job/memory.stat", "rss 1\ntotal_rss 300\ntotal_cache 1000\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let limit = |groups| super::cgroup_limit(groups, root.path());
        assert_eq!(limit("0::/slurm/job_7/step_0\n"), (500, 4000));
        assert_eq!(limit("5:cpu:/other\n4:memory:/job/step\n0::/\n"), (1700, 2000));
        assert_eq!(limit("0::/\n"), (u64::MAX, u64::MAX));
    }
}
