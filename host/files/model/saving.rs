//! A model as the tensors and metadata of a safetensors file.

use super::lists::parse_names;
use super::{FORMAT_VERSION, READING_KEY, graph, resnet};
use crate::Result;
use crate::files::tensors::TensorWriter;
use crate::nn::resnet::norm_after;
use crate::nn::{Model, Role, Shape};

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
    let is_numbered = model.nodes.iter().all(|node| node.key.parse::<usize>().is_ok());
    let layers = model.layer_list().filter(|_| is_numbered);
    let is_folded_resnet = resnet::is_folded(model);
    if let Some(layers) = &layers {
        file.metadata("layers", layers);
    } else if !is_folded_resnet {
        file.metadata("graph", graph::to_text(model));
    }
    for (index, node) in model.nodes.iter().enumerate() {
        // A folded batch norm leaves a gap in the keys that the layer list does not have.
        let key = if layers.is_some() { index.to_string() } else { node.key.clone() };
        let norm = norm_after(&key).filter(|_| is_folded_resnet);
        for role in Role::ALL.into_iter().filter(|&role| norm.is_none() || role == Role::Weight) {
            if let Some((shape, values)) = node.tensor_shape(role).zip(node.tensor(role)) {
                file.in_precision(model.is_f64, &format!("{key}.{}", role.name()), shape, values);
            }
        }
        let Some(norm) = norm else { continue };
        for (role, values) in resnet::norm_that_adds(node.bias.as_deref(), node.output.channels) {
            file.in_precision(
                model.is_f64,
                &format!("{norm}.{}", role.name()),
                &[values.len()],
                values,
            );
        }
    }
    Ok(file)
}
