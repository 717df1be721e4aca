//! Ctrl-C, `kill` and a hang-up. They end the program, but only once nothing half written is left.
//! A run that asks for it is cancelled instead, so that it can save its state.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

#[cfg(unix)]
use signal_hook::consts::SIGHUP;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::cli::console::{Failure, Outcome};

/// Those with which a user asks for an end.
const REQUESTS: [c_int; 2] = [SIGINT, SIGTERM];
#[cfg(unix)]
const ALL: [c_int; 3] = [SIGINT, SIGTERM, SIGHUP];
#[cfg(not(unix))]
const ALL: [c_int; 2] = REQUESTS;

/// The signal that has just arrived, or zero. A handler can do no more than set this.
static PENDING: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static CANCELS_FIRST: AtomicBool = AtomicBool::new(false);
static CANCELLED: AtomicBool = AtomicBool::new(false);

/// Starts the thread that acts on signals. One that is ignored, as `nohup` has it, stays so.
pub fn listen() -> Outcome {
    let start = || {
        std::thread::Builder::new().spawn(act)?;
        ALL.into_iter().filter(|&signal| !is_ignored(signal)).try_for_each(catch)
    };
    start().map_err(|error| Failure::Failed(format!("cannot catch Ctrl-C: {error}")))
}

/// From now on the first signal only cancels the run. That holds even for a shell's background job,
/// which starts with Ctrl-C ignored.
pub fn cancel_first() {
    CANCELS_FIRST.store(true, SeqCst);
    let _ = REQUESTS.into_iter().try_for_each(catch);
}

pub fn is_cancelled() -> bool {
    CANCELLED.load(SeqCst)
}

fn catch(signal: c_int) -> std::io::Result<()> {
    signal_hook::flag::register_usize(signal, PENDING.clone(), signal as usize).map(drop)
}

fn act() {
    loop {
        std::thread::sleep(Duration::from_millis(10));
        let signal = PENDING.swap(0, SeqCst) as c_int;
        // A closing terminal often sends two hang-ups, and the second is no plea to hurry.
        let is_insistent =
            signal != 0 && CANCELLED.swap(true, SeqCst) && REQUESTS.contains(&signal);
        if is_insistent || signal != 0 && !CANCELS_FIRST.load(SeqCst) {
            let _no_more_output = crate::io::discard_unfinished();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    }
}

#[cfg(unix)]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills that
    // in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(not(unix))]
fn is_ignored(_: c_int) -> bool {
    false
}
