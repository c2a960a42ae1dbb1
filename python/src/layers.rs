//! Convolutions on a framework's arrays, which are channels-last. A dense layer is one of one pixel.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::intern;
use pyo3::prelude::*;
use warpsmith::tensor::{
    Activation, Conv2d, Dense, Element, Padding, Separable, Tensor, bf16, f16,
};
use warpsmith::{DeviceKind, Error, Result};

use crate::call::{detached, in_parallel};
use crate::device::Device;
use crate::memory::Memory;

/// A shape in PyTorch's order of axes.
type Nchw = [usize; 4];

/// The shapes of the input, the weight and the output; the stride, padding, dilation and groups.
#[derive(FromPyObject)]
struct Geometry(Nchw, Nchw, Nchw, [usize; 2], [usize; 2], [usize; 2], usize);

impl Geometry {
    fn shapes(&self) -> [[usize; 4]; 3] {
        [self.0, self.1, self.2].map(|[n, channels, height, width]| [n, height, width, channels])
    }

    fn layer<'a, T: Element>(&self, weight: &'a Tensor<T>) -> Conv2d<'a, T> {
        let &Self(.., stride, padding, dilation, groups) = self;
        let layer = Conv2d::new(weight).stride(stride).dilation(dilation).groups(groups);
        layer.padding(Padding::Even(padding))
    }
}

/// Calls a generic function with the element type of this name.
macro_rules! typed {
    ($dtype:expr, $function:ident($($argument:expr),+)) => {
        match $dtype {
            "f32" => $function::<f32>($($argument),+),
            "f64" => $function::<f64>($($argument),+),
            "bf16" => $function::<bf16>($($argument),+),
            "f16" => $function::<f16>($($argument),+),
            other => Err(Error::Invalid(format!("`{other}` is no element type"))),
        }
    };
}

/// Runs layers of one element type on one device and stream.
///
/// Each method's safety contract is that of [`Memory::new`], with arrays on the device if that is
/// a GPU, and otherwise on the host.
#[pyclass(frozen)]
pub struct Launcher {
    device: warpsmith::Device,
    dtype: String,
    /// Takes a number of bytes, and gives an object with as many at its `data_ptr()`. They are the
    /// stream's for all work that is queued before the object is dropped.
    allocate: Arc<Py<PyAny>>,
}

#[pymethods]
impl Launcher {
    #[new]
    fn new(
        py: Python,
        device: &Device,
        dtype: String,
        precision: &str,
        allocate: Py<PyAny>,
    ) -> PyResult<Self> {
        Ok(Self {
            device: detached(py, || device.at(precision))?,
            dtype,
            allocate: allocate.into(),
        })
    }

    unsafe fn forward(
        &self,
        py: Python,
        geometry: Geometry,
        inputs: [u64; 2],
        bias: Option<u64>,
        y: u64,
    ) -> PyResult<()> {
        self.launch(py, |on| typed!(&*self.dtype, forward(on, &geometry, inputs, bias, y)))
    }

    unsafe fn backward(
        &self,
        py: Python,
        geometry: Geometry,
        inputs: [u64; 3],
        gradients: [Option<u64>; 3],
    ) -> PyResult<()> {
        self.launch(py, |on| typed!(&*self.dtype, backward(on, &geometry, inputs, gradients)))
    }

    /// The geometry has the depthwise stage's weight and the pointwise stage's output.
    unsafe fn separable(
        &self,
        py: Python,
        geometry: Geometry,
        inputs: [u64; 3],
        biases: [Option<u64>; 2],
        between: Option<&str>,
        y: u64,
    ) -> PyResult<()> {
        self.launch(py, |on| {
            typed!(&*self.dtype, separable(on, &geometry, inputs, biases, between, y))
        })
    }
}

impl Launcher {
    fn launch(&self, py: Python, work: impl FnOnce(&Memory) -> Result<()> + Send) -> PyResult<()> {
        let kind = self.device.kind();
        // SAFETY: the promise to the calling method.
        let memory =
            unsafe { Memory::new(self.device.clone(), !matches!(kind, DeviceKind::Cuda(_))) };
        if kind == DeviceKind::Cpu {
            return in_parallel(py, || work(&memory));
        }
        let workspace = Arc::new(Workspace::default());
        let (lender, allocate) = (workspace.clone(), self.allocate.clone());
        let lend = move |bytes| Python::attach(|py| lender.lend(allocate.bind(py), bytes));
        // SAFETY: the workspace keeps what it lends until all the work has been queued.
        let outcome =
            detached(py, || unsafe { self.device.with_workspace(lend, || work(&memory)) });
        // The allocator's own exception says more, and is the one that its users catch.
        workspace.take().into_iter().try_for_each(|block| block.map(drop)).and(outcome)
    }
}

/// What the framework's allocator has answered during one call.
#[derive(Default)]
struct Workspace(Mutex<Vec<PyResult<Py<PyAny>>>>);

impl Workspace {
    fn lend(&self, allocate: &Bound<PyAny>, bytes: usize) -> Option<u64> {
        let block = allocate.call1((bytes,)).and_then(|block| {
            Ok((block.call_method0(intern!(block.py(), "data_ptr"))?.extract()?, block.unbind()))
        });
        let address = block.as_ref().ok().map(|&(address, _)| address);
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(block.map(|(_, block)| block));
        address
    }

    fn take(&self) -> Vec<PyResult<Py<PyAny>>> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

fn bias<T: Element>(on: &Memory, address: Option<u64>, len: usize) -> Result<Option<Tensor<T>>> {
    address.map(|address| on.input(address, &[len])).transpose()
}

fn forward<T: Element>(
    on: &Memory,
    geometry: &Geometry,
    [x, w]: [u64; 2],
    b: Option<u64>,
    y: u64,
) -> Result<()> {
    let [input, weight, output] = geometry.shapes();
    let (x, w, b) = (on.input::<T>(x, &input)?, on.input(w, &weight)?, bias(on, b, weight[0])?);
    on.output(y, &output, |y| geometry.layer(&w).bias(&b).forward_into(&x, y))
}

fn backward<T: Element>(
    on: &Memory,
    geometry: &Geometry,
    [x, w, dy]: [u64; 3],
    [dx, dw, db]: [Option<u64>; 3],
) -> Result<()> {
    let [input, weight, output] = geometry.shapes();
    let (w, dy) = (on.input::<T>(w, &weight)?, on.input(dy, &output)?);
    let layer = geometry.layer(&w);
    if let Some(dx) = dx {
        on.output(dx, &input, |dx| layer.input_gradient_into(&dy, dx))?;
    }
    if let Some(dw) = dw {
        on.output(dw, &weight, |dw| layer.weight_gradient_into(&on.input(x, &input)?, &dy, dw))?;
    }
    db.map_or(Ok(()), |db| on.output(db, &weight[..1], |db| layer.bias_gradient_into(&dy, db)))
}

fn separable<T: Element>(
    on: &Memory,
    geometry: &Geometry,
    [x, filters, mix]: [u64; 3],
    [first_bias, second_bias]: [Option<u64>; 2],
    between: Option<&str>,
    y: u64,
) -> Result<()> {
    let between = match between {
        None => Activation::Identity,
        Some("relu") => Activation::Relu,
        Some("relu6") => Activation::Relu6,
        Some(other) => {
            return Err(Error::Invalid(format!("`{other}` cannot stand between stages")));
        }
    };
    let [input, weight @ [middle, ..], output @ [.., outputs]] = geometry.shapes();
    let (x, filters) = (on.input::<T>(x, &input)?, on.input(filters, &weight)?);
    let mix = on.input(mix, &[outputs, middle])?;
    let biases = (bias(on, first_bias, middle)?, bias(on, second_bias, outputs)?);
    let depthwise = geometry.layer(&filters).bias(&biases.0).activation(between);
    let layer = Separable::new(depthwise, Dense::new(&mix).bias(&biases.1));
    on.output(y, &output, |y| layer.forward_into(&x, y))
}
