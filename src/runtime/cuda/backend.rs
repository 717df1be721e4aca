//! A plan on its GPUs. In tiles the first one does the arithmetic on scalars. At a barrier the host
//! waits for all of them, unless they have shards. Then they wait for each other's events instead.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;

use super::arena::{Arena, try_peer_access};
use super::card::Card;
use super::dense::Libraries;
use super::page::{PinnedPage, PinnedWords};
use super::{During, Gpu};
use crate::data::Bytes;
use crate::error::Result;
use crate::graph::Message;
use crate::plan::{Address, COUNTERS, Plan, Space, Step};
use crate::ranks::BufferMaker;
use crate::runtime::{Backend, Mode, Page, PageMaker, Progress, Runs, Span};

pub(crate) struct Cuda {
    libraries: Libraries,
    cards: Vec<Card>,
    host: Option<Arena>,
    /// For each set of scalars that is on its way, how many cards it comes from.
    senders: VecDeque<usize>,
    profiled: bool,
    has_shards: bool,
}

impl Cuda {
    /// If it `borrows`, each run brings the arena.
    pub fn load(
        gpus: &[Gpu],
        plan: &Plan,
        borrows: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        for from in gpus {
            gpus.iter().for_each(|to| try_peer_access(&from.context, &to.context));
        }
        let cards: Vec<Card> = gpus
            .iter()
            .enumerate()
            .map(|(device, gpu)| Card::load(gpu, device, plan, borrows, warnings))
            .collect::<Result<_>>()?;
        let host = (plan.host_arena > 0)
            .then(|| Arena::pinned(cards[0].streams.get(0), plan.host_arena))
            .transpose()?;
        if host.as_ref().is_some_and(Arena::is_unpinned) {
            warnings.push(format!(
                "the driver would not pin {} of host memory, so copies are slower; lower the host \
                 budget to have it pinned",
                Bytes(plan.host_arena)
            ));
        }
        let libraries = Libraries::load(plan, &cards)?;
        let has_shards = plan.has_all_shards();
        Ok(Self { libraries, cards, host, senders: VecDeque::new(), profiled: false, has_shards })
    }

    fn arena(&self, at: Address) -> &Arena {
        match at.space {
            Space::Device(device) => &self.cards[device].arena,
            _ => self.host.as_ref().expect("the plan has one"),
        }
    }

    fn drain(&mut self) -> Result<()> {
        self.cards.iter_mut().try_for_each(Card::drain)
    }
}

/// One card may still be copying from another's arena, after a run that failed.
impl Drop for Cuda {
    fn drop(&mut self) {
        self.cards.iter().for_each(|card| drop(card.streams.synchronize()));
    }
}

impl Backend for Cuda {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        // An earlier run may have left work behind. One card's streams stay in order with that.
        if self.cards.len() > 1 || self.host.is_some() {
            self.cards.iter().try_for_each(|card| card.streams.synchronize())?;
        }
        self.senders.clear();
        self.profiled = mode.profiled;
        self.host.iter_mut().filter(|_| mode.poisoned).for_each(|host| host.on_host().fill(0xFF));
        self.cards.iter_mut().try_for_each(|card| card.begin(mode))
    }

    fn only_card(&mut self) -> Option<&mut Card> {
        if let [only] = &mut self.cards[..] { Some(only) } else { None }
    }

    fn enter(&mut self, step: &Step) -> Result<()> {
        let exchange = step.action.exchange().filter(|_| self.cards.len() > 1);
        if let Some(Message { from, to, .. }) = exchange.map(|own| own.message) {
            let stream = self.cards[step.device].streams.get(step.stream);
            let other = &self.cards[if step.device == from { to } else { from }].streams;
            step.waits.iter().try_for_each(|&wait| other.precede(wait, stream))?;
        }
        self.cards[step.device].enter(step)
    }

    fn launch(
        &mut self,
        plan: &Plan,
        step: &Step,
        tile: usize,
        progress: &Progress<'_>,
    ) -> Result<()> {
        let Some(dense) = step.action.library_call() else {
            return self.cards[step.device].launch(step, tile, progress);
        };
        self.cards[step.device].timed(step)?;
        self.libraries.launch(plan, step, dense, &self.cards)?;
        self.cards[step.device].launched(step, progress)
    }

    fn page_maker(&self) -> PageMaker {
        let stream = self.cards[0].streams.get(0).clone();
        Box::new(move |bytes| Ok(Box::new(PinnedPage::new(&stream, bytes)?)))
    }

    fn buffer_maker(&self) -> Option<BufferMaker> {
        let stream = self.cards[0].streams.get(0).clone();
        Some(Box::new(move |count| PinnedWords::buffer(&stream, count)))
    }

    fn copy_page(&mut self, step: &Step, page: &mut dyn Page, runs: Runs) -> Result<()> {
        let page = (page as &mut dyn Any).downcast_mut().expect("made here");
        self.cards[step.device].copy_page(step, page, runs)
    }

    fn idle(&mut self, progress: &Progress<'_>) -> Result<()> {
        self.cards.iter_mut().try_for_each(|card| {
            card.clock.report(progress);
            card.clock.stop_all()
        })
    }

    fn copy(&mut self, step: &Step, runs: Runs) -> Result<()> {
        let stream = self.cards[step.device].timed(step)?;
        self.arena(runs.from.0).send(self.arena(runs.to.0), &stream, runs)
    }

    fn clear(&mut self, step: &Step, offset: u64, bytes: u64) -> Result<()> {
        let card = &mut self.cards[step.device];
        let stream = card.timed(step)?;
        card.arena.clear(&stream, offset, bytes)
    }

    fn leave(&mut self, step: &Step) -> Result<()> {
        self.cards[step.device].leave(step)
    }

    fn start_trip(&mut self, depth: usize, trip: usize) -> Result<()> {
        self.cards.iter_mut().try_for_each(|card| {
            card.join()?;
            card.arena.fill(card.streams.get(0), COUNTERS + 4 * depth as u64, trip as u32, 1)?;
            card.streams.fork()
        })
    }

    fn barrier(&mut self) -> Result<()> {
        if self.cards.len() > 1 && !self.has_shards {
            self.drain()?;
        }
        self.cards.iter_mut().try_for_each(|card| card.join().and_then(|()| card.streams.fork()))
    }

    fn replay(
        &mut self,
        body: &[&Step],
        depth: usize,
        trips: Range<usize>,
        progress: &Progress<'_>,
    ) -> Result<bool> {
        // A library's kernels could be put in a CUDA graph only by stream capture, which `Replay`
        // avoids. A kernel with moves has other arguments for each slab, and a message needs the
        // other device's events.
        let is_fixed = |step: &&Step| {
            !step.action.is_foreign()
                && step.action.kernel().is_some_and(|own| own.moves.is_empty())
        };
        let replays = !self.profiled && body.iter().all(is_fixed);
        if replays {
            self.start_trip(depth, trips.start)?;
            for own in body.chunk_by(|a, b| a.device == b.device) {
                self.cards[own[0].device].replay(own, trips.len(), progress)?;
            }
        }
        Ok(replays)
    }

    fn send_scalars(&mut self, addresses: &[Address]) -> Result<()> {
        let each = Vec::from_iter(addresses.chunk_by(|a, b| a.space == b.space));
        self.senders.push_back(each.len());
        self.cards.iter_mut().zip(each).try_for_each(|(card, own)| {
            card.join()?;
            let (stream, offsets) =
                (card.streams.get(0), Vec::from_iter(own.iter().map(|at| at.offset)));
            stream.context().bind_to_thread().during("selecting the device")?;
            card.scalars.send(stream, &card.arena, &offsets)
        })
    }

    fn receive_scalars(&mut self, progress: &Progress<'_>) -> Result<Vec<f32>> {
        let cards = self.cards.iter_mut().take(self.senders.pop_front().expect("sent before"));
        let each = cards.map(|card| card.scalars.receive(&mut card.clock, progress));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    fn read(&mut self, from: Address, floats: &mut [f32]) -> Result<()> {
        self.drain()?;
        self.arena(from).read(from.offset, floats)
    }

    fn write(&mut self, to: Address, floats: &[f32]) -> Result<()> {
        self.drain()?;
        self.arena(to).write(to.offset, floats)
    }

    fn finish(&mut self, progress: &Progress<'_>) -> Result<Vec<Span>> {
        self.drain()?;
        let spans = self.cards.iter_mut().map(|card| card.clock.finish(progress));
        Ok(spans.collect::<Result<Vec<_>>>()?.concat())
    }
}
