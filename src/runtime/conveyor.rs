//! Threads that read ahead of the device and write behind it.
//!
//! The walk says what a nest is going to fetch. The reader packs that into pages, in order, and the
//! walk queues the copies and hands each page back. A store goes the other way. Each direction has
//! a fixed number of pages, which bounds both the memory and how far a thread gets ahead.
//!
//! Dropping the [`Conveyor`] stops both threads after the page that they are at.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::host_io::{HostIo, Parcel};
use super::{Page, PageMaker};
use crate::error::{Error, Result};
use crate::plan::{Pages, Plan};

/// More threads than this gain nothing on one file system.
const MOST_THREADS: usize = 32;

/// How often the walk reports progress and looks for a cancellation while it waits.
const POLL: Duration = Duration::from_millis(10);

/// What the walk does while it waits. An error ends the wait.
type Idle<'a> = &'a mut dyn FnMut() -> Result<()>;

/// What a loaded plan keeps of its conveyor between runs: the reader's part and the writer's.
pub(super) struct Belts([Belt; 2]);

struct Belt {
    /// Sources and sinks share their work among these. The caller's pool would not do, since each
    /// of its threads may be in a run that waits for its conveyor.
    threads: OnceLock<ThreadPool>,
    pages: Pages,
    /// Pinning takes time, so pages are made when they are first needed, and then kept.
    make: PageMaker,
    kept: Mutex<Vec<Box<dyn Page>>>,
}

impl Belts {
    pub fn new(plan: &Plan, maker: impl Fn() -> PageMaker) -> Self {
        let belt =
            |pages| Belt { threads: OnceLock::new(), pages, make: maker(), kept: Mutex::default() };
        Self(plan.pages.map(belt))
    }

    /// Runs the threads for as long as `walk` holds the conveyor. If it will give them nothing to
    /// do, there need be no `io`, and then there are no threads.
    pub fn run<'a, T>(
        &'a self,
        io: Option<&'a HostIo<'_>>,
        walk: impl FnOnce(Conveyor<'a>) -> Result<T>,
    ) -> Result<T> {
        let (Self([reading, writing]), stopped) = (self, &Arc::new(AtomicBool::new(false)));
        let ((orders, ordered), (fill, filled)) = (channel(), channel());
        let (store, stored) = channel();
        let ((spent, blanks), (written, empties)) = (Stock::new(reading), Stock::new(writing));
        let conveyor = Conveyor {
            orders,
            filled,
            current: None,
            spent,
            empties,
            store,
            stopped: stopped.clone(),
        };
        let Some(io) = io else { return walk(conveyor) };
        let threads = [reading.threads()?, writing.threads()?];
        threads[0].in_place_scope(|readers| {
            threads[1].in_place_scope(|writers| {
                readers.spawn(move |_| {
                    let mut reader = Reader { io, blanks, fill, stopped };
                    let outcome = ordered.iter().try_for_each(|parcels| reader.read(parcels));
                    let _ = outcome.map_err(|error| reader.fill.send(Err(error)));
                });
                writers.spawn(move |_| write(io, stored, written, stopped));
                walk(conveyor)
            })
        })
    }
}

impl Belt {
    fn threads(&self) -> Result<&ThreadPool> {
        if let Some(started) = self.threads.get() {
            return Ok(started);
        }
        let count = rayon::current_num_threads().min(MOST_THREADS);
        let threads = ThreadPoolBuilder::new().num_threads(count).build().map_err(|error| {
            Error::Device(format!("cannot start threads ({error}); lower RAYON_NUM_THREADS"))
        })?;
        Ok(self.threads.get_or_init(|| threads))
    }

    fn kept(&self) -> MutexGuard<'_, Vec<Box<dyn Page>>> {
        self.kept.lock().expect("nothing panics with it")
    }
}

/// A belt's pages during one run, as the thread that fills them sees them.
struct Stock<'b> {
    belt: &'b Belt,
    /// Pages come back here, or else the error that has stopped the other thread.
    returned: Receiver<Result<Box<dyn Page>>>,
    /// How many have been taken and have not come back.
    out: u64,
}

impl<'b> Stock<'b> {
    fn new(belt: &'b Belt) -> (Sender<Result<Box<dyn Page>>>, Self) {
        let (sender, returned) = channel();
        (sender, Self { belt, returned, out: 0 })
    }

    /// An unused page while there are any, and then the one that was taken longest ago.
    fn take(&mut self, idle: Idle<'_>) -> Result<Box<dyn Page>> {
        if self.out == self.belt.pages.count {
            return wait(&self.returned, idle);
        }
        self.out += 1;
        let kept = self.belt.kept().pop();
        idle()?;
        kept.map_or_else(|| (self.belt.make)(self.belt.pages.size), Ok)
    }

    /// Waits for all pages.
    fn collect(&mut self, idle: Idle<'_>) -> Result<()> {
        while self.out > 0 {
            let page = wait(&self.returned, idle)?;
            self.belt.kept().push(page);
            self.out -= 1;
        }
        Ok(())
    }
}

impl Drop for Stock<'_> {
    fn drop(&mut self) {
        self.belt.kept().extend(self.returned.try_iter().flatten());
    }
}

fn wait<T>(from: &Receiver<Result<T>>, idle: Idle<'_>) -> Result<T> {
    loop {
        idle()?;
        match from.recv_timeout(POLL) {
            Ok(message) => return message,
            Err(RecvTimeoutError::Timeout) => {}
            // The other side has ended the run, with an error or a panic of its own.
            Err(RecvTimeoutError::Disconnected) => return Err(Error::Cancelled),
        }
    }
}

/// A page that has been read into, with the offset and the number of planes of each run in it.
struct Filled {
    page: Box<dyn Page>,
    runs: VecDeque<(u64, usize)>,
}

struct Reader<'b, 'c> {
    io: &'b HostIo<'c>,
    blanks: Stock<'b>,
    fill: Sender<Result<Filled>>,
    stopped: &'b AtomicBool,
}

impl Reader<'_, '_> {
    fn read(&mut self, parcels: Vec<Parcel<'_>>) -> Result<()> {
        let (mut parcels, size) = (VecDeque::from(parcels), self.blanks.belt.pages.size);
        let mut go_on = || match self.stopped.load(Ordering::Relaxed) {
            true => Err(Error::Cancelled),
            false => Ok(()),
        };
        while !parcels.is_empty() {
            let (mut page, mut runs) = (self.blanks.take(&mut go_on)?, VecDeque::new());
            let (bytes, mut used) = (page.bytes()?, 0);
            while let Some(parcel) = parcels.pop_front_if(|next| used + next.plane_bytes() <= size)
            {
                let part = parcel.fitting(size - used);
                let planes = part.region.shape[0];
                go_on()?;
                self.io.read(part, &mut bytes[used as usize..][..part.bytes() as usize])?;
                runs.push_back((used, planes));
                used = (used + part.bytes()).next_multiple_of(8);
                if planes < parcel.region.shape[0] {
                    parcels.push_front(parcel.skip(planes));
                }
            }
            assert!(!runs.is_empty(), "a page holds a plane");
            let _ = self.fill.send(Ok(Filled { page, runs }));
        }
        Ok(())
    }
}

fn write(
    io: &HostIo<'_>,
    stored: Receiver<(Box<dyn Page>, Parcel<'_>)>,
    written: Sender<Result<Box<dyn Page>>>,
    stopped: &AtomicBool,
) {
    for (mut page, parcel) in stored.iter().take_while(|_| !stopped.load(Ordering::Relaxed)) {
        let outcome =
            page.bytes().and_then(|bytes| io.write(parcel, &bytes[..parcel.bytes() as usize]));
        let has_failed = outcome.is_err();
        if written.send(outcome.map(|()| page)).is_err() || has_failed {
            return;
        }
    }
}

/// The walk's end of both threads.
pub(super) struct Conveyor<'a> {
    orders: Sender<Vec<Parcel<'a>>>,
    filled: Receiver<Result<Filled>>,
    current: Option<Filled>,
    spent: Sender<Result<Box<dyn Page>>>,
    empties: Stock<'a>,
    store: Sender<(Box<dyn Page>, Parcel<'a>)>,
    stopped: Arc<AtomicBool>,
}

impl<'a> Conveyor<'a> {
    /// Has these read. The walk must then take them in the same order.
    pub fn order(&self, parcels: Vec<Parcel<'a>>) {
        if !parcels.is_empty() {
            // A reader that has stopped has left its error for `next_read`.
            let _ = self.orders.send(parcels);
        }
    }

    /// The next planes that were ordered: their page, their offset in it, and how many they are.
    pub fn next_read(&mut self, idle: Idle<'_>) -> Result<(&mut dyn Page, u64, usize)> {
        let filled = self.current.take().map_or_else(|| wait(&self.filled, idle), Ok)?;
        let Filled { page, runs } = self.current.insert(filled);
        let (offset, planes) = runs.pop_front().expect("a spent page is released");
        Ok((&mut **page, offset, planes))
    }

    /// Hands the reader its page back, if all copies from it are queued.
    pub fn release(&mut self) {
        if let Some(spent) = self.current.take_if(|filled| filled.runs.is_empty()) {
            let _ = self.spent.send(Ok(spent.page));
        }
    }

    /// A page to store into, and as much of the parcel as it holds.
    pub fn page_for(
        &mut self,
        parcel: Parcel<'a>,
        idle: Idle<'_>,
    ) -> Result<(Box<dyn Page>, Parcel<'a>)> {
        Ok((self.empties.take(idle)?, parcel.fitting(self.empties.belt.pages.size)))
    }

    /// Has a page written once its copy has ended.
    pub fn write(&self, page: Box<dyn Page>, parcel: Parcel<'a>) {
        // A writer that has stopped has left its error among the pages.
        let _ = self.store.send((page, parcel));
    }

    pub fn flush(&mut self, idle: Idle<'_>) -> Result<()> {
        self.empties.collect(idle)
    }
}

impl Drop for Conveyor<'_> {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
    }
}
