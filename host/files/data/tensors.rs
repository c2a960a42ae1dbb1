//! A safetensors file with the samples as `x`, and `labels`.

use std::path::Path;

use super::Wanted;
use crate::Real;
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
    let labels = wanted.settle(read_labels(&file, count, wanted))?;
    shape.check()?;
    let samples = if file.is_f64("x") {
        Samples::F64(read_values(&file, shape, wanted, notes)?)
    } else {
        Samples::F32(read_values(&file, shape, wanted, notes)?)
    };
    let data = Dataset::new(Shape::flat(shape.elements()), samples, labels)?;
    if let Some(sample) = data.sample_not_finite() {
        notes.push(format!("{}: sample {sample} holds NaN or infinity", path.display()));
    }
    Ok(data.reshaped(shape)?)
}

fn read_labels(file: &TensorFile, count: usize, wanted: Wanted) -> Parsed<Vec<u32>> {
    let labels = file.integers("labels")?;
    if labels.values.len() != count {
        refuse!("`labels` has the shape {:?}, but `x` has {count} samples", labels.shape);
    }
    wanted.classes.of_numbers(labels.values.iter().map(|&label| label as f64))
}

/// The values of `x`, normalised if the model says so.
fn read_values<T: Real>(
    file: &TensorFile,
    shape: Shape,
    wanted: Wanted,
    notes: &mut Vec<String>,
) -> Parsed<Vec<T>> {
    let mut values: Vec<T> = file.reals("x")?.values;
    let Wanted { mean, std, reading, .. } = wanted;
    let is_byte = |value: &T| f64::from(value.widened() as u8) == value.widened();
    let are_pixels = !file.is_u8("x")
        && values.iter().all(is_byte)
        && values.iter().any(|&value| value > T::of(127.0));
    let is_identity = mean.iter().all(|&mean| mean == 0.0) && std.iter().all(|&std| std == 1.0);
    let note = match reading.normalize {
        Some(false) => None,
        None | Some(true) if are_pixels => Some(
            "The tensor `x` seems to go from 0 to 255, but is not divided by 255 as pictures are; \
             for that, save it as uint8 and add --normalize",
        ),
        None if file.is_u8("x") => Some(
            "The tensor `x` is used as it is, from 0 to 255; --normalize divides it by 255 and \
             applies the model's mean and std, as for pictures",
        ),
        None if !is_identity => Some(
            "The tensor `x` is used as it is, without the mean and std that pictures get; \
             --normalize applies them, and --normalize=false says that it has them already",
        ),
        None | Some(true) => None,
    };
    notes.extend(note.map(String::from));
    if reading.normalize == Some(true) {
        let white = if file.is_u8("x") { 255.0 } else { 1.0 };
        let input = wanted.shape.unwrap_or(shape);
        let of = |all: &[f64], channel: usize| all.get(channel).or(all.first()).copied();
        for (plane, channel) in values.chunks_mut(input.pixels()).zip((0..input.channels).cycle()) {
            let (mean, std) = (of(mean, channel).unwrap_or(0.0), of(std, channel).unwrap_or(1.0));
            plane
                .iter_mut()
                .for_each(|value| *value = T::of((value.widened() / white - mean) / std));
        }
    }
    Ok(values)
}
