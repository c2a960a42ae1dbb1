//! A safetensors file with the samples as `x`, and `labels`.

use std::path::Path;

use super::Wanted;
use crate::files::tensors::TensorFile;
use crate::files::{Parsed, refuse};
use crate::nn::{Dataset, Samples, Shape};

pub fn read(path: &Path, wanted: Wanted, notes: &mut Vec<String>) -> Parsed<Dataset> {
    let file = TensorFile::open(path)?;
    let (count, shape) = match *file.shape("x")? {
        [count, len] => (count, Shape::flat(len)),
        [count, height, width] => (count, Shape::new(1, height, width)),
        [count, channels, height, width] => (count, Shape::new(channels, height, width)),
        ref other => refuse!("`x` has the shape {other:?}, not [samples, channels, height, width]"),
    };
    let channels_last = shape.channels == shape.height && shape.height > 4 && shape.width <= 3;
    if channels_last && wanted.shape != Some(shape) {
        refuse!("`x` seems to have its channels last; save x.permute(0, 3, 1, 2).contiguous()");
    }
    let labels = if wanted.classes.are_ignored() {
        None
    } else {
        let labels = file.integers("labels")?;
        if labels.values.len() != count {
            refuse!("`labels` has the shape {:?}, but `x` has {count} samples", labels.shape);
        }
        Some(wanted.classes.of_numbers(labels.values.iter().map(|&label| label as f64))?)
    };
    shape.check()?;
    let samples = if file.is_f64("x") {
        Samples::F64(file.reals("x")?.values)
    } else {
        Samples::F32(file.reals("x")?.values)
    };
    let data = Dataset::new(Shape::flat(shape.elements()), samples, labels)?;
    if let Some(sample) = data.sample_not_finite() {
        notes.push(format!("{}: sample {sample} holds NaN or infinity", path.display()));
    }
    Ok(data.reshaped(shape)?)
}
