//! The ResNets of timm and torchvision, rebuilt from their keys and shapes.
//!
//! Every tensor must find its place, so a variant with other parts is refused.

use std::path::Path;

use super::config::Config;
use super::weights::Weights;
use crate::files::{Parsed, excerpt, refuse};
use crate::nn::resnet::{lay_out, standard};
use crate::nn::{BatchNorm, Model, Node, Role, Shape};
use crate::{Error, Result};

pub const SIDE: usize = 224;
const MEAN: [f64; 3] = [0.485, 0.456, 0.406];
const STD: [f64; 3] = [0.229, 0.224, 0.225];

/// The 1,000 classes of the ImageNet challenge, by their WordNet names as torchvision lists them.
const IMAGENET_CLASSES: &str = include_str!("imagenet-classes.txt");

/// The tensors of a batch norm that only adds `bias`. They stand in for a folded one, so that the
/// file still loads into PyTorch's ResNet.
pub fn norm_that_adds(bias: Option<&[f64]>, channels: usize) -> [(Role, Vec<f64>); 4] {
    [
        (Role::Weight, vec![1.0; channels]),
        (Role::Bias, bias.map_or_else(|| vec![0.0; channels], <[f64]>::to_vec)),
        (Role::RunningMean, vec![0.0; channels]),
        (Role::RunningVariance, vec![1.0 - BatchNorm::DEFAULT.epsilon; channels]),
    ]
}

/// Folds batch norms that all only add. They have no statistics that training could go on from.
fn fold_stand_ins(model: &mut Model) -> Result<()> {
    let exact = |node: &Node| norm_that_adds(node.bias.as_deref(), node.output.channels);
    let only_adds = |node: &Node| {
        exact(node).iter().all(|(role, exact)| {
            let found = node.tensor(*role).unwrap_or_default();
            found.iter().zip(exact).all(|(&found, &exact)| found as f32 == exact as f32)
        })
    };
    if !model.nodes.iter().filter(|node| node.running.is_some()).all(only_adds) {
        return Ok(());
    }
    for node in model.nodes.iter_mut().filter(|node| node.running.is_some()) {
        exact(node).into_iter().for_each(|(role, values)| node.set(role, values));
    }
    model.fold_batch_norms()
}

/// Whether a model is just what [`read`] and folding make of its keys.
pub fn is_folded(model: &Model) -> bool {
    let shape_of =
        |key: &str| model.nodes.iter().find(|node| node.key == key)?.weight_shape.clone();
    let head = model.nodes.last().map_or("", |node| &node.key);
    (head == "fc" || head.starts_with("fc."))
        && lay_out(&shape_of, model.input, head, false)
            .is_ok_and(|own| own.nodes == model.without_weights().nodes)
}

/// Reads tensors that have torchvision's keys, but for that of the `head`.
pub fn read(
    weights: &mut Weights,
    head: &str,
    input: Option<Shape>,
    config: &Config,
) -> Parsed<Model> {
    let channels = weights.shape("conv1.weight").and_then(|shape| shape.get(1).copied());
    let [height, width] = config.sides.unwrap_or([SIDE; 2]);
    let input = input.unwrap_or(Shape::new(channels.unwrap_or(3), height, width));
    if let Some(channels) = channels.filter(|&channels| channels != input.channels) {
        let Shape { height, width, .. } = input;
        refuse!("its first layer does not take {input}; give --input {channels}x{height}x{width}");
    }
    let mut read = || -> Parsed<Model> {
        let shape_of = |key: &str| weights.shape(&format!("{key}.weight")).map(<[usize]>::to_vec);
        let mut model = lay_out(&shape_of, input, head, true)?;
        weights.fill_all(&mut model)?;
        assume_imagenet(&mut model);
        fold_stand_ins(&mut model)?;
        Ok(model)
    };
    // What goes wrong in reading the file, such as a lack of memory, is not the network's fault.
    read().map_err(|cause| match cause.downcast_ref() {
        Some(Error::File { .. } | Error::OutOfMemory { .. }) => cause,
        _ => format!("is not a whole, plain ResNet: {cause}").into(),
    })
}

/// A `mean` or a `std` for colour, made to suit an input with other `channels`.
pub fn suited(values: Vec<f64>, channels: usize) -> Vec<f64> {
    if values.len() == 3 && channels != 3 { vec![values.iter().sum::<f64>() / 3.0] } else { values }
}

/// timm's anti-aliased ResNets have the very tensors of plain ones: their blur filters are not
/// saved. Only a name tells, in their config or in the path that a download gives them.
pub fn check_not_antialiased(path: &Path, config: &Config) -> Parsed<()> {
    let is_antialiased = |name: &str| {
        ["resnetblur", "resnetaa"].iter().any(|family| name.to_lowercase().contains(family))
    };
    // The hub's cache has `models--timm--NAME/snapshots/HASH/model.safetensors`.
    let whole = std::path::absolute(path)?;
    let mut names = whole.iter().rev().take(4).filter_map(|name| name.to_str());
    let (source, name) = match config.architecture.as_deref() {
        Some(name) => ("the config.json beside it", Some(name).filter(|name| is_antialiased(name))),
        None => ("its path", names.find(|name| is_antialiased(name))),
    };
    if let Some(name) = name {
        refuse!("{source} says {}, whose anti-aliasing is not supported", excerpt(name.as_bytes()));
    }
    Ok(())
}

/// What was taken for granted about a ResNet, since tensors record neither strides nor activations.
pub fn assumption(model: &Model) -> String {
    let on_main_path = |node: &&Node| node.layer.is_linear() && !node.key.contains("downsample");
    let depth = model.nodes.iter().filter(on_main_path).count();
    format!(
        "Assuming a plain ResNet-{depth}, as no config.json lies beside it. If that is right, \
         `convert` saves it with its --mean, --std and --crop, and this note goes"
    )
}

/// Gives a model ImageNet's normalisation and, if it has as many outputs, the names of its classes.
pub fn assume_imagenet(model: &mut Model) {
    let channels = model.input.channels;
    (model.mean, model.std) = (suited(MEAN.into(), channels), suited(STD.into(), channels));
    if model.output_shape().elements() == IMAGENET_CLASSES.lines().count() {
        model.classes = IMAGENET_CLASSES.lines().map(String::from).collect();
    }
}

/// ResNet-18 for ImageNet, with its batch norms folded and without weights.
pub fn resnet18() -> Result<Model> {
    let mut model = standard(Shape::new(3, SIDE, SIDE), 1000, false, false)?;
    assume_imagenet(&mut model);
    Ok(model)
}
