//! A model of any shape: the metadata entry `graph`, which lists its nodes as JSON.

use serde_json::{Value, json};

use super::weights::Weights;
use crate::files::{Parsed, refuse};
use crate::nn::{Model, Shape, parse_layer};

pub fn to_text(model: &Model) -> String {
    let nodes = model.nodes.iter();
    let nodes = nodes.map(
        |node| json!({ "key": node.key, "layer": node.layer.to_string(), "inputs": node.inputs }),
    );
    Value::from_iter(nodes).to_string()
}

pub fn read(weights: &mut Weights, input: Shape, text: &str) -> Parsed<Model> {
    let Ok(Value::Array(nodes)) = serde_json::from_str(text) else {
        refuse!("its `graph` is not a JSON list");
    };
    let mut model = Model::empty(input)?;
    for (index, node) in nodes.iter().enumerate() {
        let value = |input: &Value| usize::try_from(input.as_u64()?).ok();
        let inputs: Option<Vec<_>> =
            node["inputs"].as_array().and_then(|all| all.iter().map(value).collect());
        let (Some(key), Some(layer), Some(inputs)) =
            (node["key"].as_str(), node["layer"].as_str(), inputs)
        else {
            refuse!("node {index} of its `graph` lacks a `key`, a `layer` or its `inputs`");
        };
        let layer = parse_layer(layer)
            .map_err(|cause| format!("layer {key:.200} (`{layer:.60}`): {cause}"))?;
        model.push(key.into(), layer, &inputs)?;
        weights.fill(&mut model.nodes[index], key)?;
    }
    weights.check_all_taken(model.output_shape().elements())?;
    model.is_f64 = weights.is_f64;
    model.end_with(nodes.len())?;
    Ok(model)
}
