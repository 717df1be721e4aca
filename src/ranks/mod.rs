//! The processes that share one job, and what they tell each other.
//!
//! All of it is made of messages from one rank to another, which a [`Communicator`] carries. So a
//! rank that waits can always hear that the other has failed, and MPI never has to abort the job.

mod ending;
mod words;
#[cfg(feature = "mpi")]
mod world;

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use words::Pool;
pub use words::Words;
pub(crate) use words::{Buffer, BufferMaker, PIECE, room_for};

/// A rank that waits asks again at once for this long, and then sleeps in between.
const SPIN: Duration = Duration::from_millis(2);
const NAP: Duration = Duration::from_micros(50);

/// What [`Ranks`] needs of an MPI communicator. It is called from any thread, but from one at a
/// time. Messages from one rank to another must arrive in their order.
pub trait Communicator: Send {
    /// This process's rank, and how many there are.
    fn rank_and_size(&self) -> (usize, usize);

    /// Starts to send a message, and does not wait for its receiver. Tags are under 2^15.
    fn send(&mut self, to: usize, tag: u16, words: Words) -> Result<()>;

    /// Whether all messages so far have left.
    fn has_sent_all(&mut self) -> Result<bool>;

    /// The next message from any rank, with its sender and its tag, if one has been sent. `room`
    /// gives a place for so many words.
    fn receive(&mut self, room: &dyn Fn(usize) -> Words) -> Result<Option<(usize, u16, Words)>>;
}

/// What a message is about.
#[derive(Clone, Copy)]
pub(crate) enum Topic {
    /// The last one of [`Ranks::together`].
    Ending,
    /// What the threads that run the job tell each other, all in one order.
    Job,
    /// Where the output with this number is being written.
    Output(usize),
    /// A plan's message with this number.
    Plan(usize),
}

impl Topic {
    /// MPI promises only 2^15 tags. Messages that share one keep their order.
    fn tag(self) -> u16 {
        match self {
            Topic::Ending => 0,
            Topic::Job => 1,
            Topic::Output(number) => 2 + (number % 254) as u16,
            Topic::Plan(number) => 256 + (number % 32_000) as u16,
        }
    }
}

/// The processes of an MPI job, as one of them sees them. By default this process is alone.
///
/// All ranks must make the same calls in the same order. If one of them fails in a call, all do,
/// with a message that names it.
#[derive(Clone, Default)]
pub struct Ranks {
    rank: usize,
    /// The name of each rank's machine.
    hosts: Arc<[String]>,
    post: Option<Arc<Mutex<Post>>>,
}

struct Post {
    communicator: Box<dyn Communicator>,
    /// By sender: the messages that have come and are not yet asked for, with their tags.
    inbox: Vec<VecDeque<(u16, Words)>>,
    pool: Pool,
    /// When it last looked for failures.
    listened: Instant,
    /// How many calls of `together` are open.
    depth: usize,
}

impl Post {
    fn collect(&mut self) -> Result<()> {
        while let Some((from, tag, words)) =
            self.communicator.receive(&|count| self.pool.words(count))?
        {
            self.inbox[from].push_back((tag, words));
        }
        Ok(())
    }
}

impl Ranks {
    /// The ranks of a communicator that nothing else uses. All of them must call this.
    pub fn new(communicator: impl Communicator + 'static) -> Result<Self> {
        let (rank, size) = communicator.rank_and_size();
        let (communicator, inbox) =
            (Box::new(communicator), (0..size).map(|_| VecDeque::new()).collect());
        let post =
            Post { communicator, inbox, pool: Pool::new(None), listened: Instant::now(), depth: 0 };
        let post = Some(Arc::new(Mutex::new(post)));
        let ranks = Self { rank, hosts: vec![String::new(); size].into(), post };
        let hosts = ranks.all_gather(sysinfo::System::host_name().unwrap_or_default())?;
        Ok(Self { hosts: hosts.into(), ..ranks })
    }

    /// All processes that `mpirun` or `srun` has started. It starts MPI if nothing has, and then
    /// ends it when the program exits. It needs the crate's feature `mpi`.
    pub fn world() -> Result<Self> {
        #[cfg(feature = "mpi")]
        return world::ranks();
        #[cfg(not(feature = "mpi"))]
        Err(Error::Usage(
            "this Sinograph was built without MPI, which the option `mpi` needs; install your \
             system's MPI and libclang, and run `cargo install --path . --features mpi`. Python's \
             `reconstruct` takes an mpi4py communicator instead"
                .into(),
        ))
    }

    /// This process's, from 0. The first is the one that reports.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many there are.
    pub fn size(&self) -> usize {
        self.hosts.len().max(1)
    }

    /// This process's place among the ranks on its machine.
    pub fn local_rank(&self) -> usize {
        self.neighbours().take_while(|&rank| rank < self.rank).count()
    }

    pub(crate) fn is_first(&self) -> bool {
        self.rank == 0
    }

    pub(crate) fn are_several(&self) -> bool {
        self.size() > 1
    }

    /// The ranks on this machine, this one too.
    pub(crate) fn neighbours(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.size()).filter(|&rank| self.hosts.get(rank) == self.hosts.get(self.rank))
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let own = self.rank;
        (0..self.size()).filter(move |&rank| rank != own)
    }

    /// Such as `rank 2 on node17`.
    pub(crate) fn name(&self, rank: usize) -> String {
        format!("rank {rank} on {}", self.hosts[rank])
    }

    fn post(&self) -> MutexGuard<'_, Post> {
        let post = self.post.as_ref().expect("only several ranks have messages");
        post.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in messages until there is an answer. Other threads get their turns meanwhile.
    fn wait<T>(&self, mut answer: impl FnMut(&mut Post) -> Result<Option<T>>) -> Result<T> {
        let start = Instant::now();
        loop {
            let mut post = self.post();
            if let Some(answer) = post.collect().and_then(|()| answer(&mut post))? {
                return Ok(answer);
            }
            drop(post);
            match start.elapsed() < SPIN {
                true => std::thread::yield_now(),
                false => std::thread::sleep(NAP),
            }
        }
    }

    /// Says where long messages get their memory, until the ranks end their work together.
    pub(crate) fn take_memory_from(&self, maker: Option<BufferMaker>) {
        if self.are_several() {
            self.post().pool = Pool::new(maker);
        }
    }

    /// Room for a message. It may hold the words of an earlier one.
    pub(crate) fn words(&self, count: usize) -> Words {
        self.post().pool.words(count)
    }

    /// It does not wait.
    pub(crate) fn send(&self, to: usize, topic: Topic, words: Words) -> Result<()> {
        self.post().communicator.send(to, topic.tag(), words)
    }

    /// Waits until all that was sent has left. MPI moves a long message only while it is called.
    pub(crate) fn flush(&self) -> Result<()> {
        self.wait(|post| Ok(post.communicator.has_sent_all()?.then_some(())))
    }

    /// Fails if that rank has ended without sending it.
    pub(crate) fn receive(&self, from: usize, topic: Topic) -> Result<Words> {
        let (wanted, ending) = (topic.tag(), Topic::Ending.tag());
        self.wait(|post| {
            let inbox = &mut post.inbox[from];
            match inbox.iter().position(|&(tag, _)| tag == wanted || tag == ending) {
                Some(place) if inbox[place].0 != wanted => Err(self.left(from)),
                place => Ok(place.and_then(|place| inbox.remove(place)).map(|(_, words)| words)),
            }
        })
    }

    fn left(&self, rank: usize) -> Error {
        Error::Invalid(format!("{} has left the job; give all ranks the same one", self.name(rank)))
    }

    /// Sends a small value to each of some ranks.
    pub(crate) fn tell(
        &self,
        ranks: impl IntoIterator<Item = usize>,
        topic: Topic,
        value: &impl Serialize,
    ) -> Result<()> {
        let mut text = serde_json::to_vec(value).map_err(Error::other)?;
        text.resize(text.len().next_multiple_of(4), b' ');
        let words = || text.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect();
        ranks
            .into_iter()
            .try_for_each(|to| self.send(to, topic, words()).and_then(|()| self.flush()))
    }

    pub(crate) fn hear<T: DeserializeOwned>(&self, from: usize, topic: Topic) -> Result<T> {
        decoded(&self.receive(from, topic)?)
    }

    /// Every rank's value, in their order. No rank has them before all have come here.
    pub(crate) fn all_gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        self.tell(self.others(), Topic::Job, &own)?;
        let others = self.others().map(|rank| self.hear(rank, Topic::Job));
        let mut all = others.collect::<Result<Vec<T>>>()?;
        all.insert(self.rank, own);
        Ok(all)
    }

    /// What the first rank makes, on all.
    pub(crate) fn broadcast<T: Serialize + DeserializeOwned>(
        &self,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if !self.is_first() {
            return self.hear(0, Topic::Job);
        }
        let value = make()?;
        self.tell(self.others(), Topic::Job, &value).map(|()| value)
    }

    /// Refuses to go on unless all ranks have the same value. `fault` says what another one means.
    pub(crate) fn agree<T: Serialize + DeserializeOwned + PartialEq>(
        &self,
        own: T,
        fault: &str,
    ) -> Result<()> {
        let all = self.all_gather(own)?;
        match all.iter().position(|other| *other != all[0]) {
            Some(rank) => Err(Error::Invalid(format!("{} and rank 0 {fault}", self.name(rank)))),
            None => Ok(()),
        }
    }
}

fn decoded<T: DeserializeOwned>(words: &[u32]) -> Result<T> {
    serde_json::from_slice(bytemuck::cast_slice(words)).map_err(|_| {
        Error::Invalid("the ranks are out of step; give all the same options and Sinograph".into())
    })
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ranks({} of {})", self.rank, self.size())
    }
}
