//! The state that the threads of the running block share.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use crate::async_copy::Direction;
use crate::clock::Clock;
use crate::fault::{Line, Problem};
use crate::global::Extent;
use crate::history::{Event, History};
use crate::mbarrier::MBarrier;
use crate::memory::POISON;
use crate::order::Order;
use crate::requests::Profiler;
use crate::warp::Warp;
use crate::{Fault, Launch, WARP};

thread_local! {
    static RUNNING: RefCell<Option<Block>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(crate) struct Block {
    pub launch: Launch,
    pub index: [u32; 3],
    /// The running thread, counted along x first.
    pub thread: usize,
    /// Dynamic shared memory, then each static array.
    pub shared: Vec<u8>,
    /// Where each static array starts, by its declaration.
    pub static_arrays: HashMap<TypeId, u32>,
    pub barrier: Meeting,
    /// The first thread to wait at the barrier, and its line.
    pub barrier_opener: Option<(usize, Line)>,
    /// The threads that came to the barrier with a true predicate, in even and in odd rounds.
    pub barrier_votes: [u32; 2],
    pub warps: Vec<Warp>,
    /// For each thread that has any, the groups of copies that it has not waited for.
    pub copy_groups: HashMap<(usize, Direction), VecDeque<Clock>>,
    /// The last TMA store of each thread that has made any.
    pub last_stores: BTreeMap<usize, Event>,
    /// By shared address.
    pub mbarriers: Vec<(u32, MBarrier)>,
    /// How often the scheduler has been through all warps.
    pub sweeps: u64,
    /// The atomics that have changed nothing since something last happened.
    pub idle_polls: u32,
    /// All such atomics.
    pub polls: u64,
    /// Where an `Input` was last read. A loop that moves on through one is not polling.
    pub last_input: usize,
    pub shared_history: History,
    /// For each thread, whether the launch before may still be running.
    pub early: Vec<bool>,

    // These last for the whole launch.
    pub order: Order,
    /// The buffers that the launch has touched.
    pub buffers: Vec<(Arc<Extent>, History)>,
    /// The first read of memory that nothing wrote.
    pub unwritten: Option<Fault>,
    pub profiler: Option<Profiler>,
    pub kept: Option<Box<dyn Any>>,
}

/// A place where a fixed number of threads wait for each other, round after round.
#[derive(Clone, Default)]
pub(crate) struct Meeting {
    arrived: usize,
    pub round: u64,
}

impl Meeting {
    /// Counts a thread in, and returns the round that it must wait out.
    pub fn arrive(&mut self, expected: usize) -> u64 {
        let round = self.round;
        self.arrived += 1;
        if self.arrived == expected {
            *self = Self { arrived: 0, round: round + 1 };
        }
        round
    }
}

impl Block {
    pub fn new(launch: Launch) -> Self {
        Self { launch, shared_history: History::of_shared_memory(), ..Self::default() }
    }

    /// Becomes block number `number`, once the one before has ended.
    pub fn start(&mut self, number: usize) {
        self.index = self.block_index(number);
        self.shared.clear();
        self.grow_shared(self.launch.dynamic_shared_bytes as usize);
        self.shared_history.clear();
        self.static_arrays.clear();
        self.warps.clear();
        self.warps.resize(self.threads().div_ceil(WARP), Warp::default());
        self.mbarriers.clear();
        self.copy_groups.clear();
        self.last_stores.clear();
        self.early = vec![false; self.threads()];
        self.order.start_block(self.threads());
    }

    pub fn threads(&self) -> usize {
        self.launch.block.iter().product::<u32>() as usize
    }

    pub fn thread_index(&self) -> [u32; 3] {
        self.index_of(self.thread)
    }

    pub fn index_of(&self, thread: usize) -> [u32; 3] {
        coordinates(thread, self.launch.block)
    }

    pub fn block_index(&self, number: usize) -> [u32; 3] {
        coordinates(number, self.launch.grid)
    }

    /// Lays a problem at the running thread's door.
    pub fn fault(&self, Problem { kind, what, other }: Problem, location: Option<Line>) -> Fault {
        Fault { kind, what, block: self.index, thread: self.thread_index(), location, other }
    }

    /// Adds `bytes` of unwritten shared memory, and returns their address.
    pub fn grow_shared(&mut self, bytes: usize) -> u32 {
        let start = self.shared.len().next_multiple_of(16);
        self.shared.resize(start + bytes, POISON);
        start as u32
    }
}

/// The x, y and z of item `number`, counted along x first.
fn coordinates(number: usize, [width, height, _]: [u32; 3]) -> [u32; 3] {
    let (width, height) = (width as usize, height as usize);
    if number < width {
        return [number as u32, 0, 0];
    }
    [number % width, number / width % height, number / (width * height)].map(|at| at as u32)
}

pub(crate) fn set_running(block: Option<Block>) {
    RUNNING.set(block);
}

/// Gives `work` the running block. `work` must not wait or fault.
#[inline]
pub(crate) fn with<R>(work: impl FnOnce(&mut Block) -> R) -> R {
    RUNNING.with_borrow_mut(|block| work(block.as_mut().expect("device code outside a launch")))
}
