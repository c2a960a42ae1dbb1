//! Runs each thread until it waits, and wakes it when what it waits for has happened.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::ptr;

use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::block::{self, Block};
use crate::fault::{Line, Problem};
use crate::requests::Profiler;
use crate::stacks::Stacks;
use crate::{Fault, FaultKind, Launch, WARP, stall};

/// After this many atomics that change nothing, polling threads count as stuck.
const MOST_IDLE_POLLS: u32 = 1 << 20;

thread_local! {
    static YIELDER: Cell<*const Yielder<(), Pause>> = const { Cell::new(ptr::null()) };
}

/// What a thread waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    Barrier {
        round: u64,
    },
    Warp {
        mask: u32,
        round: u64,
    },
    MBarrier {
        address: u32,
        parity: u32,
    },
    /// For the other lanes of the warp to have run as far as they can.
    Reconvergence,
    /// For every other thread to have had a turn.
    Turn {
        sweep: u64,
    },
}

impl Wait {
    fn is_over(self, block: &Block, thread: usize) -> bool {
        match self {
            Self::Barrier { round } => block.barrier.round > round,
            Self::Warp { mask, round } => block.warps[thread / WARP].round(mask) > round,
            Self::MBarrier { address, parity } => crate::mbarrier::passed(block, address, parity),
            Self::Reconvergence => !block.warps[thread / WARP].is_asking(thread % WARP),
            Self::Turn { sweep } => block.sweeps > sweep && block.idle_polls < MOST_IDLE_POLLS,
        }
    }
}

enum Pause {
    Wait(Wait, Line),
    Fault(Box<Problem>, Line),
}

enum Thread {
    NotStarted,
    Waiting(Coroutine<(), Pause, ()>, Wait, Line),
    Done,
}

/// Runs `kernel` once for every thread of the launch, and stops at the first fault.
///
/// # Safety
/// No other thread uses the [`Memory`](crate::Memory) that the kernel touches until this returns,
/// and the kernel does not call this function itself.
pub unsafe fn run(launch: Launch, kernel: &dyn Fn()) -> Result<(), Fault> {
    let blocks = launch.grid.iter().map(|&size| size as usize).product();
    let mut block = Block::new(launch);
    block.profiler = Profiler::if_wanted(block.threads());
    let mut stacks = Stacks::for_threads(block.threads());
    block::set_running(Some(block));
    let result = (0..blocks).try_for_each(|number| {
        block::with(|block| block.start(number));
        run_block(kernel, &mut stacks)
    });
    let unwritten = block::with(|block| block.unwritten.take());
    block::set_running(None);
    match (result, unwritten) {
        // A race explains a read of unwritten memory; any other fault may follow from that read.
        (Err(race @ Fault { kind: FaultKind::Race, .. }), _) => Err(race),
        (_, Some(unwritten)) => Err(unwritten),
        (result, None) => result,
    }
}

fn run_block(kernel: &dyn Fn(), stacks: &mut Stacks) -> Result<(), Fault> {
    let mut threads = Vec::new();
    threads.resize_with(block::with(|block| block.threads()), || Thread::NotStarted);
    let mut progressed = true;
    while std::mem::take(&mut progressed) {
        block::with(|block| block.sweeps += 1);
        for (warp, lanes) in threads.chunks_mut(WARP).enumerate() {
            while advance_warp(warp, lanes, kernel, stacks)?
                || block::with(|block| block.warps[warp].reconverge())
            {
                progressed = true;
            }
        }
    }
    if threads.iter().all(|thread| matches!(thread, Thread::Done)) {
        block::with(Block::profile_all_warps);
        return block::with(crate::tma::require_stores_awaited);
    }
    let waits = Vec::from_iter(threads.iter().map(|thread| match thread {
        Thread::Waiting(_, wait, line) => Some((*wait, *line)),
        _ => None,
    }));
    block::with(|block| stall::diagnose(block, &waits)).map_or(Ok(()), Err)
}

/// Gives a turn to each lane that can run, and says whether any could.
fn advance_warp(
    warp: usize,
    lanes: &mut [Thread],
    kernel: &dyn Fn(),
    stacks: &mut Stacks,
) -> Result<bool, Fault> {
    let mut progressed = false;
    for (index, thread) in (warp * WARP..).zip(lanes) {
        let runnable = block::with(|block| {
            block.thread = index;
            match thread {
                Thread::NotStarted => true,
                Thread::Waiting(_, wait, _) => wait.is_over(block, index),
                Thread::Done => false,
            }
        });
        if runnable {
            *thread = match std::mem::replace(thread, Thread::Done) {
                Thread::Waiting(coroutine, ..) => resume(coroutine, stacks)?,
                _ => resume(start(kernel, stacks)?, stacks)?,
            };
            progressed = true;
        }
    }
    Ok(progressed)
}

fn start(kernel: &dyn Fn(), stacks: &mut Stacks) -> Result<Coroutine<(), Pause, ()>, Fault> {
    let stack = stacks
        .take()
        .map_err(|cause| report(format!("no memory for a thread's stack: {cause}").into(), None))?;
    // SAFETY: `run_block` drops every coroutine before it returns, so none outlives `kernel`.
    let kernel: &'static dyn Fn() = unsafe { std::mem::transmute(kernel) };
    Ok(Coroutine::with_stack(stack, move |yielder, ()| {
        YIELDER.set(yielder);
        kernel();
    }))
}

fn resume(mut coroutine: Coroutine<(), Pause, ()>, stacks: &mut Stacks) -> Result<Thread, Fault> {
    match catch_unwind(AssertUnwindSafe(|| coroutine.resume(()))) {
        Ok(CoroutineResult::Yield(Pause::Wait(wait, location))) => {
            Ok(Thread::Waiting(coroutine, wait, location))
        }
        Ok(CoroutineResult::Yield(Pause::Fault(problem, location))) => {
            Err(report(*problem, Some(location)))
        }
        Ok(CoroutineResult::Return(())) => {
            stacks.put_back(coroutine.into_stack());
            block::with(|block| block.idle_polls = 0);
            Ok(Thread::Done)
        }
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let message =
                formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            Err(report(FaultKind::Panic.because(format!("panicked: {message}")), None))
        }
    }
}

fn report(problem: Problem, location: Option<Line>) -> Fault {
    block::with(|block| block.fault(problem, location))
}

fn pause(reason: Pause) {
    // Outside a launch this panics, so below there is a running coroutine.
    block::with(|_| ());
    let yielder = YIELDER.get();
    // SAFETY: each coroutine stores its own yielder whenever it starts or wakes.
    unsafe { &*yielder }.suspend(reason);
    YIELDER.set(yielder);
}

/// Lets other threads run until `wait` is over.
#[track_caller]
pub(crate) fn wait_for(wait: Wait) {
    if !block::with(|block| wait.is_over(block, block.thread)) {
        pause(Pause::Wait(wait, Location::caller()));
    }
}

/// Stops the launch.
#[cold]
#[track_caller]
pub(crate) fn fault(problem: impl Into<Problem>) -> ! {
    pause(Pause::Fault(Box::new(problem.into()), Location::caller()));
    unreachable!("a thread that faulted is never resumed")
}

/// Gives `work` the running block, and stops the launch if it fails.
#[inline]
#[track_caller]
pub(crate) fn attempt<R>(work: impl FnOnce(&mut Block) -> Result<R, Problem>) -> R {
    match block::with(work) {
        Ok(value) => value,
        Err(problem) => fault(problem),
    }
}
