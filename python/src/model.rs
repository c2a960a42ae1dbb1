//! Models, from a file or layer by layer.

use std::path::PathBuf;

use pyo3::prelude::*;
use warpsmith::{Composite, Error, ModelBuilder, Overrides, Shape};

use crate::call::{detached, in_parallel};
use crate::memory::on_host;

/// A key, an entry of a layer list, and the inputs: 0 for the model's, or `i + 1` for layer `i`.
type Layer = (String, String, Vec<usize>);

#[pyclass]
pub struct Model(pub warpsmith::Model);

#[pymethods]
impl Model {
    /// The last layer gives the result. None has weights yet.
    #[new]
    fn new(py: Python, input: [usize; 3], layers: Vec<Layer>) -> PyResult<Self> {
        detached(py, || {
            let mut builder = ModelBuilder::new(shape(input))?;
            let mut values = vec![builder.input()];
            for (key, layer, inputs) in &layers {
                let inputs: Option<Vec<_>> =
                    inputs.iter().map(|&i| values.get(i).copied()).collect();
                let early = || Error::Invalid(format!("layer {key} comes before its inputs"));
                values.push(builder.layer(key, layer, &inputs.ok_or_else(early)?)?);
            }
            builder.finish(values[layers.len()]).map(Self)
        })
    }

    #[staticmethod]
    fn load(py: Python, path: PathBuf, input: [usize; 3]) -> PyResult<Self> {
        let mut overrides = Overrides::default();
        overrides.input = Some(shape(input));
        in_parallel(py, || warpsmith::Model::load(path, &overrides).map(Self))
    }

    /// # Safety
    /// So many `f64` lie at `address` on the host.
    unsafe fn set_tensor(
        &mut self,
        py: Python,
        key: &str,
        address: u64,
        len: usize,
    ) -> PyResult<()> {
        // SAFETY: the caller's promise.
        detached(py, || self.0.set_tensor(key, unsafe { on_host(address, &[len]) }?))
    }

    fn set_normalization(&mut self, py: Python, mean: Vec<f64>, std: Vec<f64>) -> PyResult<()> {
        detached(py, || self.0.set_normalization(&mean, &std))
    }

    fn set_classes(&mut self, py: Python, classes: Vec<String>) -> PyResult<()> {
        detached(py, || self.0.set_classes(classes))
    }

    /// Each channel's mean and std.
    #[getter]
    fn normalization(&self) -> Vec<(f64, f64)> {
        self.0.normalization()
    }

    #[getter]
    fn output_shape(&self) -> (usize, usize, usize) {
        let Shape { channels, height, width } = self.0.output_shape();
        (channels, height, width)
    }

    #[getter]
    fn default_rule(&self) -> &'static str {
        Composite::suited_to(&self.0)
    }
}

fn shape([channels, height, width]: [usize; 3]) -> Shape {
    Shape::new(channels, height, width)
}
