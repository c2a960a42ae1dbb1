//! A place to compute. Each operation checks its shapes here, once, and then goes to the kernels
//! or to the CPU.

mod activation;
mod array;
mod batch;
mod batch_norm;
mod channels;
mod checks;
mod conv;
mod cuda_std;
mod dropout;
mod guest;
mod head;
mod ladder;
mod loss;
mod loss_scale;
mod norm;
mod pool;
mod rearrange;
mod relevance;
mod replay;
mod storage;
mod update;

pub use array::{Array, Epilogue, Slice, SliceMut};
pub use batch::Stock;
pub use head::HeadTensors;
pub use loss::{Metrics, Score};
pub use loss_scale::LossScale;
pub use relevance::PREDICTED;
pub use replay::Replay;
pub use update::{Clock, MixedPrecision};

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use warpsmith_runtime::{Buffer, Context};

use crate::ops::Gpu;
pub use crate::ops::cuda_std::Operation as CudaStdOperation;
pub use crate::ops::ladder::{DepthwiseRung, PointwiseRung, WeightGradientRung};
use crate::real::sealed::Storable;
use crate::{DeviceKind, Error, Precision, Result, Tier, memory};

/// A GPU, the emulator or the CPU.
///
/// Clones are the same device, and may be used from any thread; they share one queue of work. Each
/// call to [`Device::open`] makes another device, even of the same GPU. A device stays open for as
/// long as anything lives on it.
#[derive(Clone)]
pub struct Device {
    backend: Backend,
    precision: Precision,
}

#[derive(Clone)]
enum Backend {
    Cpu,
    Kernels(Arc<Gpu>),
}

impl Device {
    /// The CPU.
    pub fn cpu() -> Self {
        Self { backend: Backend::Cpu, precision: Precision::F32 }
    }

    /// Opens a device. With no `tier`, a GPU runs the best that it can, and the emulator Hopper's.
    /// The CPU ignores it. A GPU or a tier that the machine lacks is
    /// [`Error::Unavailable`].
    pub fn open(kind: DeviceKind, tier: Option<Tier>) -> Result<Self> {
        let index = match kind {
            DeviceKind::Cpu => return Ok(Self::cpu()),
            DeviceKind::Emulator => None,
            DeviceKind::Cuda(index) => Some(index),
        };
        Ok(Self { backend: Backend::Kernels(Arc::new(Gpu::open(index, tier)?)), ..Self::cpu() })
    }

    /// Works in another library's `CUcontext` and queues its work on that library's `CUstream`. It
    /// destroys neither. A null stream is CUDA's default one.
    ///
    /// # Safety
    /// The stream belongs to the context, and is not the per-thread stream. Both stay live until the
    /// device and all that lives on it have been dropped. The owner is not capturing the stream
    /// during any call or drop, except as [`Device::with_workspace`] allows. No other thread queues
    /// work on it during a call of a [`Replay`], or of a `Trainer` or `Explainer`, which use one.
    pub unsafe fn from_raw(
        context: *mut c_void,
        stream: *mut c_void,
        tier: Option<Tier>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let gpu = unsafe { Gpu::borrow(context, stream, tier) }?;
        Ok(Self { backend: Backend::Kernels(Arc::new(gpu)), ..Self::cpu() })
    }

    /// A GPU's `CUcontext`, to lend to another library for as long as the device is open.
    pub fn raw_context(&self) -> Option<*mut c_void> {
        self.gpu()?.stream.context().as_raw()
    }

    /// The `CUstream` on which a GPU's work is queued, likewise. Unless it was borrowed, it does not
    /// synchronise with CUDA's default stream. The same rules hold as for a borrowed one.
    pub fn raw_stream(&self) -> Option<*mut c_void> {
        self.gpu()?.stream.as_raw()
    }

    /// The same device, multiplying `f32` tensors at another precision. They get no more than
    /// [`Precision::Ieee`], and `f64` tensors never less than [`Precision::F64`]. Tensors of 16 bits
    /// ignore it.
    pub fn with_precision(&self, precision: Precision) -> Self {
        Self { precision, ..self.clone() }
    }

    /// The precision asked of this device.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// What kind of device this is.
    pub fn kind(&self) -> DeviceKind {
        self.gpu().map_or(DeviceKind::Cpu, |gpu| gpu.kind)
    }

    /// The tier of kernels in use; the CPU has none.
    pub fn tier(&self) -> Option<Tier> {
        self.gpu().map(Gpu::tier)
    }

    /// Waits until all queued work is done.
    pub fn synchronize(&self) -> Result<()> {
        Ok(self.gpu().map_or(Ok(()), |gpu| gpu.stream.synchronize())?)
    }

    /// The names of the kernels that `work` launches on this device, in order, and its result.
    /// It serves the project's own tests, and may change in any release.
    #[doc(hidden)]
    pub fn trace<R>(&self, work: impl FnOnce() -> R) -> (Vec<&'static str>, R) {
        match self.gpu() {
            Some(gpu) => gpu.stream.trace(work),
            None => (Vec::new(), work()),
        }
    }

    /// The context of the kernels; the CPU has none. Like [`Device::trace`], it is no promise.
    #[doc(hidden)]
    pub fn context(&self) -> Option<&Context> {
        self.gpu().map(|gpu| gpu.stream.context())
    }

    /// What runs the kernels; the CPU has none.
    pub(crate) fn gpu(&self) -> Option<&Gpu> {
        match &self.backend {
            Backend::Cpu => None,
            Backend::Kernels(gpu) => Some(gpu),
        }
    }

    /// The same, for work that has no twin on the CPU.
    fn kernels_only(&self) -> Result<&Gpu> {
        self.gpu().ok_or_else(|| Error::Invalid("the cpu device runs no kernels".into()))
    }

    /// Whether both are clones of one device, whatever their precisions.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.gpu().map(|gpu| &gpu.stream) == other.gpu().map(|gpu| &gpu.stream)
    }

    pub(crate) fn filled<T: Storable>(&self, len: usize, value: T) -> Result<Array<T>> {
        self.adopt(memory::collect(std::iter::repeat_n(value, len))?)
    }

    pub(crate) fn zeros<T: Storable>(&self, len: usize) -> Result<Array<T>> {
        Ok(match self.gpu() {
            Some(gpu) => Array::Kernels(Buffer::zeros(&gpu.stream, len)?),
            None => Array::Host(memory::zeros(len)?),
        })
    }

    /// For an operation to fill.
    pub(crate) fn unwritten<T: Storable>(&self, len: usize) -> Result<Array<T>> {
        match self.gpu() {
            Some(gpu) => Ok(Array::Kernels(Buffer::unwritten(&gpu.stream, len)?)),
            None => self.zeros(len),
        }
    }

    /// As [`Device::upload`], but the CPU keeps the values where they are.
    pub(crate) fn adopt<T: Storable>(&self, values: Vec<T>) -> Result<Array<T>> {
        if self.gpu().is_some() { self.upload(&values) } else { Ok(Array::Host(values)) }
    }

    pub(crate) fn upload<T: Storable>(&self, values: &[T]) -> Result<Array<T>> {
        let mut array = self.unwritten(values.len())?;
        array.all_mut().copy_from(values)?;
        Ok(array)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Device")
            .field("kind", &self.kind())
            .field("tier", &self.tier())
            .field("precision", &self.precision)
            .finish()
    }
}
