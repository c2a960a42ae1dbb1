//! An ordered queue of launches and copies.

use std::cell::RefCell;
use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::ReentrantMutex;
use warpsmith_device::{Entry, Kernel};
use warpsmith_emulator as emulator;

use crate::{Arguments, Context, Error, Event, Grid, Profile, Result, Tier, cuda, graph};

/// An ordered queue of launches and copies. Clones are the same stream, and may be used from any
/// thread.
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

struct Shared {
    queue: Option<cuda::Queue>,
    context: Context,
    /// The lock on the stream. While [`Stream::trace`] runs, it holds the kernels launched so far.
    traced: ReentrantMutex<RefCell<Option<Vec<&'static str>>>>,
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Stream").field("context", self.context()).finish_non_exhaustive()
    }
}

impl Stream {
    /// A new, empty queue. Nothing orders its work with that of another, not even of CUDA's default
    /// stream.
    pub fn new(context: &Context) -> Result<Self> {
        let queue = context.gpu.clone().map(cuda::Queue::new).transpose()?;
        Ok(Self::with(queue, context))
    }

    /// Queues its work on another library's `CUstream`, which it never destroys. Null is the
    /// default stream.
    ///
    /// # Safety
    /// The stream belongs to this context, and stays live until every clone, buffer and graph of
    /// the result has been dropped. It is not the per-thread stream. Its owner is not capturing it
    /// during any call or drop, and queues no work on it while a [`Graph`](crate::Graph) is being
    /// recorded.
    pub unsafe fn from_raw(context: &Context, stream: *mut c_void) -> Result<Self> {
        let no_gpu = || Error::Invalid("the emulator cannot use a CUDA stream".into());
        let gpu = context.gpu.clone().ok_or_else(no_gpu)?;
        // SAFETY: the caller's promise.
        Ok(Self::with(Some(unsafe { cuda::Queue::borrow(gpu, stream.cast()) }), context))
    }

    fn with(queue: Option<cuda::Queue>, context: &Context) -> Self {
        Self(Arc::new(Shared { queue, context: context.clone(), traced: Default::default() }))
    }

    /// Its `CUstream`, which stays its own. The emulator has none.
    pub fn as_raw(&self) -> Option<*mut c_void> {
        self.queue().map(|queue| queue.as_raw().cast())
    }

    /// Where its work runs.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Queues a kernel. The emulator runs it at once.
    ///
    /// # Safety
    /// With this grid and these arguments the kernel stays in bounds, has no data race, and brings
    /// all threads to its barriers. Its arrays belong to live buffers that were made on this
    /// stream. A GPU's context was opened with the PTX of this very kernel.
    ///
    /// In a [`Graph`](crate::Graph) all of that holds for each replay. The graph keeps a buffer
    /// alive only if its array was made during the recording, as an argument's always is.
    ///
    /// # Example
    /// The arguments are checked when the program is compiled. For
    /// `fill(value: f32, y: Output<f32>)`:
    ///
    /// ```
    #[doc = include_str!("launch_example.txt")]
    /// unsafe { stream.launch(fill::KERNEL, Grid::new(1, 1), (1.0_f32, &mut y)) }.unwrap();
    /// assert_eq!(y.to_vec().unwrap(), [1.0]);
    /// # }
    /// ```
    ///
    /// Each of these is an error: a wrong type, a missing argument, an output that is only lent.
    ///
    /// ```compile_fail,E0277
    #[doc = include_str!("launch_example.txt")]
    /// unsafe { stream.launch(fill::KERNEL, Grid::new(1, 1), (1.0_f64, &mut y)) }.unwrap();
    /// # }
    /// ```
    /// ```compile_fail,E0277
    #[doc = include_str!("launch_example.txt")]
    /// unsafe { stream.launch(fill::KERNEL, Grid::new(1, 1), (&mut y,)) }.unwrap();
    /// # }
    /// ```
    /// ```compile_fail,E0277
    #[doc = include_str!("launch_example.txt")]
    /// unsafe { stream.launch(fill::KERNEL, Grid::new(1, 1), (1.0_f32, &y)) }.unwrap();
    /// # }
    /// ```
    pub unsafe fn launch<P: Copy + 'static, A: Arguments<P>>(
        &self,
        kernel: Kernel<P>,
        grid: Grid,
        arguments: A,
    ) -> Result<()> {
        let (entry, tier) = (kernel.entry(), self.context().tier());
        grid.check(kernel, tier)?;
        let parameters = arguments.into_parameters();
        // SAFETY: the parameters have the kernel's types; the rest is the caller's promise.
        self.enqueue("launch", || unsafe {
            if let Some(names) = &mut *self.0.traced.lock().borrow_mut() {
                names.push(entry.name);
            }
            match self.queue() {
                Some(queue) => queue.launch(entry.name, grid, &mut A::addresses(&parameters)),
                None => graph::run_or_record(Box::new(move || {
                    emulate(entry, grid, tier, std::ptr::from_ref(&parameters).cast())
                })),
            }
        })
    }

    /// Call it before launching a kernel that lives on the L1 cache. Launches that overlap keep the split
    /// between that and shared memory, so if an earlier one took most of it, the next does not overlap.
    #[doc(hidden)]
    pub fn reclaim_l1(&self) {
        self.queue().into_iter().for_each(cuda::Queue::reclaim_l1);
    }

    /// Makes all later work on this stream wait for an event, of any stream. The host does not wait.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.outside_graph("wait for an event", || match (self.queue(), event.on_gpu()) {
            (Some(queue), Some(event)) => queue.wait_for(event),
            _ => event.synchronize(),
        })
    }

    /// Counts the memory traffic of the kernels that `work` runs from this thread, for each line of
    /// their source. Only the emulator can.
    pub fn profile<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Profile, E> {
        if self.queue().is_some() {
            return Err(Error::Unavailable("only the emulator can profile a kernel".into()).into());
        }
        let (profile, outcome) = emulator::profiled(work);
        outcome.map(|()| profile)
    }

    /// Waits until all queued work is done.
    pub fn synchronize(&self) -> Result<()> {
        self.outside_graph("wait", || self.queue().map_or(Ok(()), cuda::Queue::synchronize))
    }

    /// The GPU's time for what `work` queues, between two events. The emulator has no such time.
    pub fn time<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Duration, E> {
        self.outside_graph("time work", || Ok(()))?;
        let no_clock = || Error::Unavailable("only a GPU can time a kernel".into());
        self.exclusively(|| self.queue().ok_or_else(no_clock)?.time(work))
    }

    /// The names of the kernels that `work` launches, and its result.
    pub fn trace<R>(&self, work: impl FnOnce() -> R) -> (Vec<&'static str>, R) {
        let traced = self.0.traced.lock();
        let outer = traced.replace(Some(Vec::new()));
        let result = work();
        let names = traced.take().unwrap_or_default();
        traced.replace(outer.map(|earlier| [&earlier[..], &names].concat()));
        (names, result)
    }

    /// Keeps other threads from queueing anything in the middle of `work`.
    pub fn exclusively<R>(&self, work: impl FnOnce() -> R) -> R {
        let _lock = self.0.traced.lock();
        work()
    }

    /// The driver's stream; the emulator has none.
    pub(crate) fn queue(&self) -> Option<&cuda::Queue> {
        self.0.queue.as_ref()
    }

    /// Does something that a graph cannot hold.
    pub(crate) fn outside_graph<R>(
        &self,
        action: &str,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        require_no_recording(action)?;
        self.enqueue(action, work)
    }

    /// Does something that a graph of this stream can hold.
    pub(crate) fn enqueue<R>(&self, action: &str, work: impl FnOnce() -> Result<R>) -> Result<R> {
        if graph::is_recording_other_than(self) {
            return Err(refusal_in_graph(&format!("{action} on another stream")));
        }
        self.exclusively(|| work().map_err(|error| self.root_cause(error)))
    }

    pub(crate) fn root_cause(&self, error: Error) -> Error {
        match self.queue() {
            Some(queue) => queue.root_cause(error),
            None => error,
        }
    }
}

pub(crate) fn require_no_recording(action: &str) -> Result<()> {
    if graph::is_recording() { Err(refusal_in_graph(action)) } else { Ok(()) }
}

fn refusal_in_graph(action: &str) -> Error {
    Error::Invalid(format!("cannot {action} while a graph is being recorded"))
}

/// # Safety
/// `parameters` points to the entry's parameters, and the contract of a launch holds.
unsafe fn emulate(entry: &Entry, grid: Grid, tier: Tier, parameters: *const ()) -> Result<()> {
    let launch = emulator::Launch {
        grid: grid.blocks,
        block: grid.threads,
        dynamic_shared_bytes: grid.shared_bytes,
        shared_limit: tier.shared_limit(),
        capabilities: tier.spec().capabilities,
    };
    // SAFETY: the caller's promise.
    unsafe { emulator::run(launch, &|| (entry.emulate)(parameters)) }
        .map_err(|fault| Error::Fault { kernel: entry.name, fault })
}
