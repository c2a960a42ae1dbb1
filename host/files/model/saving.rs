//! A model as the tensors and metadata of a safetensors file.

use super::lists::parse_names;
use super::{FORMAT_VERSION, READING_KEY, resnet, weights};
use crate::Result;
use crate::error::require;
use crate::files::tensors::TensorWriter;
use crate::nn::{Model, Shape};

/// What a model's file holds.
pub fn contents(model: &Model) -> Result<TensorWriter<'_>> {
    model.check()?;
    let mut file = TensorWriter::default();
    let Shape { channels, height, width } = model.input;
    file.metadata("format_version", FORMAT_VERSION);
    file.metadata("input", format!("{channels}x{height}x{width}"));
    for (key, values) in [("mean", &model.mean), ("std", &model.std)] {
        if !values.is_empty() {
            file.metadata(key, values.iter().map(f64::to_string).collect::<Vec<_>>().join(","));
        }
    }
    if !model.reading.predates_record {
        file.metadata(READING_KEY, "recorded");
    }
    for (key, text) in model.reading.entries() {
        file.metadata(key, text);
    }
    if !model.classes.is_empty() {
        let plain = model.classes.join(",");
        let is_faithful = parse_names(&plain) == model.classes;
        let json = || serde_json::json!(model.classes).to_string();
        file.metadata("classes", if is_faithful { plain } else { json() });
    }
    let layers = model.layer_list();
    if let Some(layers) = &layers {
        file.metadata("layers", layers);
    } else {
        require!(resnet::has_keys(model), "a model with branches can be saved only if a ResNet");
    }
    for (index, node) in model.nodes.iter().enumerate() {
        let Some(shape) = &node.weight_shape else { continue };
        // A folded batch norm leaves a gap in the keys that the layer list does not have.
        let key = if layers.is_some() { index.to_string() } else { node.key.clone() };
        file.in_precision(model.is_f64, &format!("{key}.weight"), shape, &node.weight);
        match (resnet::norm_after(&key), &node.bias) {
            (Some(norm), bias) => {
                for (part, values) in weights::norm_that_adds(bias.as_deref(), shape[0]) {
                    file.in_precision(model.is_f64, &format!("{norm}.{part}"), &shape[..1], values);
                }
            }
            (None, Some(bias)) => {
                file.in_precision(model.is_f64, &format!("{key}.bias"), &shape[..1], bias);
            }
            (None, None) => {}
        }
    }
    Ok(file)
}
