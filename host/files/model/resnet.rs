//! The ResNets of timm and torchvision, rebuilt from their keys and shapes.
//!
//! Every tensor must find its place, so a variant with other parts is refused. Widths and groups
//! come from the shapes, so ResNeXt and wide ResNets work.

use std::path::Path;

use super::config::Config;
use super::weights::Weights;
use crate::files::{Parsed, excerpt, refuse};
use crate::nn::{INPUT, Layer, Model, Node, Shape, Value, Window};
use crate::{Error, Result};

const SIDE: usize = 224;
const MEAN: [f64; 3] = [0.485, 0.456, 0.406];
const STD: [f64; 3] = [0.229, 0.224, 0.225];

/// The 1,000 classes of the ImageNet challenge, by their WordNet names as torchvision lists them.
const IMAGENET_CLASSES: &str = include_str!("imagenet-classes.txt");

const FIRST_BLOCK: &str = "layer1.0.conv1";

pub fn has_keys(model: &Model) -> bool {
    model.nodes.iter().any(|node| node.key == FIRST_BLOCK)
}

/// The key of the batch norm that follows a ResNet's convolution.
pub fn norm_after(key: &str) -> Option<String> {
    match key.strip_suffix("downsample.0") {
        Some(block) => Some(format!("{block}downsample.1")),
        None => key.contains("conv").then(|| key.replace("conv", "bn")),
    }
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
        let mut model = lay_out(&shape_of, input, head)?;
        for node in &mut model.nodes {
            let key = node.key.clone();
            weights.fill(node, &key)?;
            if let Some(norm) = norm_after(&key) {
                weights.norm(&norm, node.output.channels)?.fold_after(node);
            }
        }
        weights.check_all_taken(model.output_shape().elements())?;
        model.is_f64 = weights.is_f64;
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
    let on_main_path =
        |node: &&Node| node.weight_shape.is_some() && !node.key.contains("downsample");
    let depth = model.nodes.iter().filter(on_main_path).count();
    format!(
        "Assuming a plain ResNet-{depth}, as no config.json lies beside it. If that is right, \
         `convert` saves it with its --mean, --std and --crop, and this note goes"
    )
}

/// ResNet-18 for ImageNet, without weights.
pub fn resnet18() -> Result<Model> {
    let shape_of = |key: &str| {
        let parts: Vec<&str> = key.split('.').collect();
        let width = |stage: &str| Some(32 << stage.strip_prefix("layer")?.parse::<u8>().ok()?);
        Some(match parts[..] {
            ["conv1"] => vec![64, 3, 7, 7],
            ["fc"] => vec![1000, 512],
            ["layer1", "0", "downsample", _] => return None,
            [stage, "0", "downsample", _] => vec![width(stage)?, width(stage)? / 2, 1, 1],
            [stage, "0", "conv1"] => vec![width(stage)?, usize::max(width(stage)? / 2, 64), 3, 3],
            [stage, "0" | "1", "conv1" | "conv2"] => vec![width(stage)?, width(stage)?, 3, 3],
            _ => return None,
        })
    };
    lay_out(&shape_of, Shape::new(3, SIDE, SIDE), "fc")
        .map_err(|cause| Error::Invalid(cause.to_string()))
}

/// The shape of a module's weight, if the network has that module.
type ShapeOf<'a> = &'a dyn Fn(&str) -> Option<Vec<usize>>;

fn lay_out(shape_of: ShapeOf, input: Shape, head: &str) -> Parsed<Model> {
    let mut net = Builder { model: Model::empty(input)?, shape_of };
    let mut x = net.conv("conv1".into(), 7, 2, INPUT)?;
    x = net.model.push("act1".into(), Layer::Relu, &[x])?;
    x = net.model.push("maxpool".into(), Layer::MaxPool(Window::square(3, 2, 1)), &[x])?;
    for stage in 1..=4 {
        for index in 0.. {
            let block = format!("layer{stage}.{index}");
            if index > 0 && shape_of(&format!("{block}.conv1")).is_none() {
                break;
            }
            x = net.block(&block, if stage > 1 && index == 0 { 2 } else { 1 }, x)?;
        }
    }
    let Some(&[outputs, _]) = shape_of(head).as_deref() else {
        refuse!("the tensor `{head}.weight` is missing");
    };
    let mut model = net.model;
    x = model.push("avgpool".into(), Layer::GlobalAvgPool, &[x])?;
    x = model.push("flatten".into(), Layer::Flatten, &[x])?;
    model.push(head.into(), Layer::Dense { outputs }, &[x])?;
    (model.mean, model.std) =
        (suited(MEAN.into(), input.channels), suited(STD.into(), input.channels));
    if outputs == IMAGENET_CLASSES.lines().count() {
        model.classes = IMAGENET_CLASSES.lines().map(String::from).collect();
    }
    Ok(model)
}

struct Builder<'a> {
    model: Model,
    shape_of: ShapeOf<'a>,
}

impl Builder<'_> {
    fn conv(&mut self, key: String, size: usize, stride: usize, x: Value) -> Parsed<Value> {
        let Some(shape) = (self.shape_of)(&key) else {
            refuse!("the tensor `{key}.weight` is missing");
        };
        let (outputs, per_group) = match shape[..] {
            [outputs, inputs @ (1..), height, width] if [height, width] == [size; 2] => {
                (outputs, inputs)
            }
            _ => refuse!(
                "`{key}.weight` has the shape {shape:?}, not that of a {size}×{size} filter"
            ),
        };
        let groups = if size == 3 { self.model.shape(x).channels / per_group } else { 1 };
        let window = Window::square(size, stride, size / 2);
        Ok(self.model.push(key, Layer::Conv { outputs, groups, window }, &[x])?)
    }

    fn block(&mut self, block: &str, stride: usize, x: Value) -> Parsed<Value> {
        let key = |module: &str| format!("{block}.{module}");
        let has = |module| (self.shape_of)(&key(module)).is_some();
        // A bottleneck strides in its 3×3 convolution, as in both libraries.
        let filters: &[_] =
            if has("conv3") { &[(1, 1), (3, stride), (1, 1)] } else { &[(3, stride), (3, 1)] };
        // The shortcut comes first, so that the sum can be fused into the last convolution.
        let projects = stride > 1 || has("downsample.0");
        let shortcut = if projects { self.conv(key("downsample.0"), 1, stride, x)? } else { x };
        let mut y = x;
        for (&(size, stride), number) in filters.iter().zip(1..) {
            y = self.conv(key(&format!("conv{number}")), size, stride, y)?;
            if number == filters.len() {
                y = self.model.push(key("add"), Layer::Add, &[y, shortcut])?;
            }
            y = self.model.push(key(&format!("act{number}")), Layer::Relu, &[y])?;
        }
        Ok(y)
    }
}
