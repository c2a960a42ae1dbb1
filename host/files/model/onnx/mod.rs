//! ONNX files, as PyTorch's two exporters write convolutional classifiers.

mod adaptive_pool;
mod constant;
mod importer;
mod operators;
mod patterns;
mod proto;
mod tensor;
mod view;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use prost::Message;
use prost::bytes::Bytes;

use self::importer::{Constants, Importer};
use self::proto::{Graph, GraphCounts, Node, Tensor, ValueInfo};
use self::view::{Axis, IMAGE, View};
use super::Overrides;
use crate::error::Cause;
use crate::files::{LFS_POINTER, Parsed, excerpt, refuse};
use crate::geometry::MAX_ELEMENTS;
use crate::memory;
use crate::nn::{INPUT, Layer, MAX_LAYERS, MAX_PARAMETERS, Model, Shape};

/// The operators here mean the same in all of these.
const OPSETS: RangeInclusive<i64> = 11..=26;

/// Protobuf's own limit.
const MAX_BYTES: u64 = i32::MAX as u64;

/// The most nodes, or tensors, in a graph. A layer may take several.
const MAX_ENTRIES: usize = 16 * MAX_LAYERS;

/// Stands for a batch of any size: a prime, which a reshape to a fixed size is unlikely to name.
const ANY_BATCH: usize = 13;

/// Reads the graph and its weights. An `input` among the `overrides` replaces the shape that the file
/// states, and `sides` supplies a height and a width that it leaves open.
pub fn read(
    path: &Path,
    overrides: &Overrides,
    sides: Option<[usize; 2]>,
    notes: &mut Vec<String>,
) -> Parsed<Model> {
    let Graph { mut nodes, initializers, inputs, outputs } = decode(path)?;
    let stored = initializers.iter().map(Tensor::len).fold(0, usize::saturating_add);
    if stored > MAX_PARAMETERS {
        refuse!("its tensors have {stored} values, past the limit of {MAX_PARAMETERS} weights");
    }
    let mut constants = Constants::new(path, &initializers);
    let [samples] =
        Vec::from_iter(inputs.iter().filter(|input| !constants.contains(&input.name)))[..]
    else {
        refuse!("does not have exactly one input, as a classifier does");
    };
    let result = result_of(&outputs, &nodes, notes)?;
    keep_needed(&mut nodes, &result);
    for node in &nodes {
        constants.fold(node).map_err(|cause| blame(node, cause))?;
    }
    let small = |name: &str| {
        constants
            .len_of(name)
            .filter(|&len| len <= constant::MAX_RANK)
            .and_then(|_| constants.get(name).ok())
    };
    for (index, node) in patterns::find(&nodes, &small) {
        nodes[index] = node;
    }
    keep_needed(&mut nodes, &result);
    require_supported(&nodes, &samples.name)?;

    let (batch, view, is_f64) = describe(samples, overrides.input, sides)?;
    let mut uses = HashMap::from([(&result[..], 1)]);
    nodes.iter().flat_map(Node::value_inputs).for_each(|name| *uses.entry(name).or_default() += 1);
    let mut weights =
        nodes.iter().filter(|node| matches!(node.operator(), "Conv" | "Gemm" | "MatMul"));
    let tied = weights.find(|node| uses.get(node.input(1)).is_some_and(|&count| count > 1));
    if let Some(node) = tied.filter(|_| overrides.keep_batch_norms) {
        let name = excerpt(node.input(1).as_bytes());
        notes.push(format!(
            "Several layers share `{name}`. Each gets a copy, and in training the copies part"
        ));
    }
    let model = Model { is_f64, ..Model::empty(view.shape)? };
    let views = HashMap::from([(&samples.name[..], view)]);
    let mut importer = Importer { model, batch, views, constants, uses };
    for node in &nodes {
        importer.import(node).map_err(|cause| blame(node, cause))?;
    }
    let mut last = importer.view(&result).map_err(|_| "its output does not come from a layer")?;
    if !last.is_ordered() {
        refuse!("its output has its axes in another order than channels, height, width");
    }
    if last.rank() == 2 && !importer.model.is_vector(last.value) {
        last = importer.push(&Node::default(), Layer::Flatten, &[&last], &[])?;
    }
    importer.model.end_with(last.value)?;
    Ok(importer.model)
}

/// The files that hold a model's external data; none if it cannot be read.
pub fn external_files(path: &Path) -> BTreeSet<PathBuf> {
    let Ok(Graph { nodes, initializers, .. }) = decode(path) else { return BTreeSet::new() };
    let attributes = nodes.iter().flat_map(|node| &node.attributes);
    let tensors =
        initializers.iter().chain(attributes.filter_map(|attribute| attribute.tensor.as_deref()));
    let entries = tensors.flat_map(|tensor| &tensor.external);
    entries
        .filter(|entry| entry.key == "location")
        .map(|entry| path.with_file_name(&entry.value))
        .collect()
}

fn decode(path: &Path) -> Parsed<Graph> {
    let mut file = File::open(path)?;
    let len = file.metadata()?.len();
    if len > MAX_BYTES {
        refuse!(
            "is past ONNX's limit of 2 GiB; larger models keep their weights in a file beside it"
        );
    }
    let mut bytes = memory::with_capacity(len as usize)?;
    file.by_ref().take(MAX_BYTES).read_to_end(&mut bytes)?;
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(LFS_POINTER.into());
    }
    let damaged = |_| "is damaged, cut off or no ONNX file";
    let proto::File { graph, opsets } = proto::File::decode(Bytes::from(bytes)).map_err(damaged)?;
    let own = opsets.iter().find(|opset| matches!(&opset.domain[..], "" | "ai.onnx"));
    let version = own.ok_or("is cut off or no ONNX file: it states no opset")?.version;
    if !OPSETS.contains(&version) {
        refuse!(
            "has opset {version}; export it with one from {} to {}",
            OPSETS.start(),
            OPSETS.end()
        );
    }
    let GraphCounts { nodes, initializers, inputs, outputs } =
        GraphCounts::decode(graph.clone()).map_err(damaged)?;
    if [nodes, initializers, inputs, outputs].iter().any(|all| all.len() > MAX_ENTRIES) {
        refuse!("is past the limit of {MAX_ENTRIES} nodes or tensors");
    }
    Ok(Graph::decode(graph).map_err(damaged)?)
}

fn blame(node: &Node, cause: Cause) -> String {
    let name = if node.name.is_empty() { node.output() } else { &node.name };
    format!("the {} node `{}`: {cause}", excerpt(node.op.as_bytes()), excerpt(name.as_bytes()))
}

/// The name of the tensor that holds the logits.
fn result_of(outputs: &[ValueInfo], nodes: &[Node], notes: &mut Vec<String>) -> Parsed<String> {
    let first = &outputs.first().ok_or("has no output")?.name;
    if outputs.len() > 1 {
        notes.push(format!(
            "Taking `{}`, the first of the model's outputs",
            excerpt(first.as_bytes())
        ));
    }
    let is_softmax = |node: &&Node| {
        node.output() == first
            && matches!(node.operator(), "Softmax" | "LogSoftmax")
            && [-1, 1].contains(&node.int("axis", -1))
    };
    let Some(softmax) = nodes.iter().find(is_softmax) else { return Ok(first.clone()) };
    notes.push(format!("Leaving out the final {}, to get the logits", softmax.op));
    Ok(softmax.input(0).into())
}

/// Drops the nodes that `result` does not need. ONNX lists each node after those that it reads.
fn keep_needed(nodes: &mut Vec<Node>, result: &str) {
    let mut needed = HashSet::from([result.to_owned()]);
    nodes.reverse();
    nodes.retain(|node| {
        let is_needed = node.outputs.iter().any(|name| needed.contains(name));
        needed.extend(node.inputs.iter().filter(|name| is_needed && !name.is_empty()).cloned());
        is_needed
    });
    nodes.reverse();
}

fn require_supported(nodes: &[Node], samples: &str) -> Parsed<()> {
    let mut from_samples = HashSet::from([samples]);
    let mut is_known = |index: &usize| {
        let node = &nodes[*index];
        if node.value_inputs().iter().any(|name| from_samples.contains(&name[..])) {
            from_samples.extend(node.outputs.iter().map(String::as_str));
            operators::named(node.operator()).is_some()
        } else {
            node.operator() == "Shape" || constant::is_known(node.operator())
        }
    };
    let name = |node: &Node| match node.operator() {
        "" => excerpt(format!("{}.{}", node.domain, node.op).as_bytes()),
        own => excerpt(own.as_bytes()),
    };
    let unknown = BTreeSet::from_iter(
        (0..nodes.len()).filter(|index| !is_known(index)).map(|index| name(&nodes[index])),
    );
    if !unknown.is_empty() {
        refuse!(
            "has operators that are not supported: {:.2000}",
            Vec::from_iter(unknown).join(", ")
        );
    }
    Ok(())
}

/// The batch's size, the samples, and whether they are in `f64`.
fn describe(
    samples: &ValueInfo,
    given: Option<Shape>,
    sides: Option<[usize; 2]>,
) -> Parsed<(usize, View, bool)> {
    let kind = samples.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
    let kind = kind.filter(|kind| tensor::FLOATS.contains(&kind.data_type.into()));
    let kind = kind.ok_or("its input is not a tensor of floating-point numbers")?;
    let dimensions = kind.shape.iter().flat_map(|shape| &shape.all);
    let sizes =
        Vec::from_iter(dimensions.map(|dimension| usize::try_from(dimension.size).unwrap_or(0)));
    let (batch, stated, axes) = match sizes[..] {
        [batch, channels, height, width] => {
            let [height, width] =
                sides.filter(|_| height.min(width) == 0).unwrap_or([height, width]);
            (batch, Shape::new(channels, height, width), &IMAGE[..])
        }
        [batch, channels, len] if given.is_some_and(|shape| shape.channels > 1) => {
            (batch, Shape::new(channels, 1, len), &[Axis::Channels, Axis::Width][..])
        }
        // Grey pictures, as in a data set.
        [batch, height, width] => (batch, Shape::new(1, height, width), &IMAGE[1..]),
        [batch, len] => (batch, Shape::flat(len), &[Axis::Channels][..]),
        _ => refuse!(
            "its input has {} axes, and not those of [N, C, H, W], [N, H, W] or [N, F]",
            sizes.len()
        ),
    };
    let shape = given.unwrap_or(stated);
    if shape.elements() == 0 {
        refuse!("does not fix its input's size; add one such as --input 3x224x224");
    }
    shape.check()?;
    let view = View::new(INPUT, shape, axes.iter().copied().map(Some));
    if view.dims(1).iter().product::<usize>() != shape.elements() {
        refuse!("its input has too few axes for --input {shape}");
    }
    let batch = if (1..=MAX_ELEMENTS).contains(&batch) { batch } else { ANY_BATCH };
    Ok((batch, view, kind.data_type == tensor::DOUBLE))
}
