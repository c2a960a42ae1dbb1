//! Explanations of Python's arrays, and pictures of them.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use warpsmith::{Composite, Explanation, Real, Result};

use crate::call::{detached, in_parallel};
use crate::device::Device;
use crate::memory::Memory;
use crate::model::Model;

enum Prepared {
    F32(warpsmith::Explainer<f32>),
    F64(warpsmith::Explainer<f64>),
}

#[pyclass]
pub struct Explainer {
    prepared: Prepared,
    device: warpsmith::Device,
    /// The values in one sample, and in its logits.
    lens: [usize; 2],
}

#[pymethods]
impl Explainer {
    /// The precision `f64` is for arrays of that type, and any other for `f32`.
    #[new]
    fn new(
        py: Python,
        device: &Device,
        precision: &str,
        model: &Model,
        rule: &str,
        bounds: [Vec<f64>; 2],
        batch: usize,
    ) -> PyResult<Self> {
        in_parallel(py, || {
            let (model, [low, high]) = (&model.0, &bounds);
            let composite = rule.parse::<Composite>()?.with_bounds(low, high);
            let device =
                if precision == "f64" { device.0.clone() } else { device.at(precision)? };
            let prepared = match precision {
                "f64" => {
                    Prepared::F64(warpsmith::Explainer::new(&device, model, &composite, batch)?)
                }
                _ => Prepared::F32(warpsmith::Explainer::new(&device, model, &composite, batch)?),
            };
            let lens = [model.input_shape(), model.output_shape()].map(|shape| shape.elements());
            Ok(Self { prepared, device, lens })
        })
    }

    /// # Safety
    /// As for [`Memory::new`]. The arrays are the samples, their logits and their relevance.
    unsafe fn explain(
        &mut self,
        py: Python,
        samples: usize,
        arrays: [u64; 3],
        on_host: bool,
        targets: Option<Vec<usize>>,
    ) -> PyResult<()> {
        // SAFETY: the caller's promise.
        let memory = unsafe { Memory::new(self.device.clone(), on_host) };
        let (shapes, targets) = (self.lens.map(|len| [samples, len]), targets.as_deref());
        let work = || match &mut self.prepared {
            Prepared::F32(explainer) => explain(explainer, &memory, arrays, shapes, targets),
            Prepared::F64(explainer) => explain(explainer, &memory, arrays, shapes, targets),
        };
        if on_host { in_parallel(py, work) } else { detached(py, work) }
    }
}

fn explain<T: Real>(
    explainer: &mut warpsmith::Explainer<T>,
    on: &Memory,
    [x, logits, relevance]: [u64; 3],
    [input, output]: [[usize; 2]; 2],
    targets: Option<&[usize]>,
) -> Result<()> {
    let x = on.input(x, &input)?;
    on.output(logits, &output, |logits| {
        on.output(relevance, &input, |maps| explainer.explain_into(&x, targets, logits, maps))
    })
}

#[pyclass(frozen)]
pub struct Illustrator(warpsmith::Illustrator);

#[pymethods]
impl Illustrator {
    #[new]
    fn new(model: &Model) -> Self {
        Self(warpsmith::Illustrator::new(&model.0))
    }

    fn png<'py>(
        &self,
        py: Python<'py>,
        arrays: [Vec<f64>; 3],
        targets: Vec<usize>,
        caption: &str,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let ([x, logits, relevance], mut found) = (arrays, Explanation::default());
        (found.logits, found.targets, found.relevance) = (logits, targets, relevance);
        Ok(PyBytes::new(py, &detached(py, || self.0.png(&x, &found, caption))?))
    }
}
