//! Devices, by the names that the command line has for them.

use pyo3::prelude::*;
use warpsmith::tensor::Tensor;
use warpsmith::{DeviceKind, Error, Precision, Result};

use crate::call::detached;

/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
const PER_THREAD_STREAM: usize = 2;

/// It is never closed. That would wait for its stream, which at exit may be gone.
#[pyclass(frozen)]
pub struct Device(pub &'static warpsmith::Device);

#[pymethods]
impl Device {
    #[new]
    fn new(py: Python, name: &str) -> PyResult<Self> {
        detached(py, || warpsmith::Device::open(kind(name)?, None)).map(Self::leak)
    }

    /// The same GPU, on a stream of its primary context.
    ///
    /// # Safety
    /// The stream is live whenever the result is used.
    unsafe fn on_stream(&self, py: Python, stream: usize) -> PyResult<Self> {
        let borrow = || match stream {
            PER_THREAD_STREAM => {
                Err(Error::Invalid("the per-thread stream is not supported".into()))
            }
            // SAFETY: the caller's promise; the device is never dropped.
            _ => unsafe { self.0.on_raw_stream(stream as *mut _) },
        };
        detached(py, borrow).map(Self::leak)
    }

    /// A workspace for the emulator, which takes no memory but its own.
    fn allocate(&self, py: Python, bytes: usize) -> PyResult<Block> {
        detached(py, || Tensor::zeros(self.0, &[bytes.div_ceil(size_of::<f32>())]).map(Block))
    }

    #[getter]
    fn stream(&self) -> Option<usize> {
        self.0.raw_stream().map(|stream| stream as usize)
    }

    #[getter]
    fn tier(&self) -> Option<String> {
        self.0.tier().map(|tier| tier.to_string())
    }
}

#[pyclass(frozen)]
pub struct Block(Tensor<f32>);

#[pymethods]
impl Block {
    fn data_ptr(&self) -> Option<u64> {
        self.0.address()
    }
}

impl Device {
    fn leak(device: warpsmith::Device) -> Self {
        Self(Box::leak(Box::new(device)))
    }

    pub fn at(&self, precision: &str) -> Result<warpsmith::Device> {
        let precision = match precision {
            "tf32" => Precision::Tf32,
            "f32" => Precision::F32,
            "ieee" => Precision::Ieee,
            _ => {
                let refusal = format!("the precision must be tf32, f32 or ieee, not `{precision}`");
                return Err(Error::Invalid(refusal));
            }
        };
        Ok(self.0.with_precision(precision))
    }
}

fn kind(name: &str) -> Result<DeviceKind> {
    let index = name.strip_prefix("cuda:").and_then(|index| index.parse().ok());
    match (name, index) {
        ("cpu", _) => Ok(DeviceKind::Cpu),
        ("emulator", _) => Ok(DeviceKind::Emulator),
        (_, Some(index)) => Ok(DeviceKind::Cuda(index)),
        _ => Err(Error::Invalid(format!(
            "the device must be cpu, cuda, cuda:N or emulator, not `{name}`"
        ))),
    }
}
