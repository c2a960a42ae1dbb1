//! The ResNets of timm and torchvision, laid out from the shapes of their weights.
//!
//! Widths and groups come from the shapes, so ResNeXt and wide ResNets work.

use super::{BatchNorm, Convolution, INPUT, Layer, Model, Pooling, Shape, Value, Window};
use crate::{Error, Result};

/// The shape of a module's weight, if the network has that module.
pub type ShapeOf<'a> = &'a dyn Fn(&str) -> Option<Vec<usize>>;

/// The key of the batch norm that follows a ResNet's convolution.
pub fn norm_after(key: &str) -> Option<String> {
    match key.strip_suffix("downsample.0") {
        Some(block) => Some(format!("{block}downsample.1")),
        None => key.contains("conv").then(|| key.replace("conv", "bn")),
    }
}

/// ResNet-18 or, with bottlenecks, ResNet-50. It has no weights yet.
pub fn standard(
    input: Shape,
    classes: usize,
    has_bottlenecks: bool,
    has_norms: bool,
) -> Result<Model> {
    let (blocks, expansion) = if has_bottlenecks { ([3, 4, 6, 3], 4) } else { ([2; 4], 1) };
    let shape_of = |key: &str| {
        let (stage, block, module) = match Vec::from_iter(key.split('.'))[..] {
            ["conv1"] => return Some(vec![64, input.channels, 7, 7]),
            ["fc"] => return Some(vec![classes, 512 * expansion]),
            [stage, block, module, ..] => (stage.strip_prefix("layer")?, block, module),
            _ => return None,
        };
        let (stage, block) = (stage.parse::<usize>().ok()?, block.parse::<usize>().ok()?);
        let (width, outputs) = (32 << stage, (32 << stage) * expansion);
        let inputs = match (stage, block) {
            _ if block >= blocks[stage - 1] => return None,
            (1, 0) => 64,
            (_, 0) => outputs / 2,
            _ => outputs,
        };
        match module {
            "downsample" if inputs != outputs => Some(vec![outputs, inputs, 1, 1]),
            "conv1" if has_bottlenecks => Some(vec![width, inputs, 1, 1]),
            "conv1" => Some(vec![width, inputs, 3, 3]),
            "conv2" => Some(vec![width, width, 3, 3]),
            "conv3" if has_bottlenecks => Some(vec![outputs, width, 1, 1]),
            _ => None,
        }
    };
    lay_out(&shape_of, input, "fc", has_norms)
}

/// A model without weights, under torchvision's keys but for that of the `head`. Unless it
/// `has_norms`, it is what folding them leaves.
pub fn lay_out(shape_of: ShapeOf, input: Shape, head: &str, has_norms: bool) -> Result<Model> {
    let mut net = Builder { model: Model::empty(input)?, shape_of, has_norms };
    let mut x = net.conv("conv1".into(), 7, 2, INPUT)?;
    x = net.model.push("act1".into(), Layer::RELU, &[x])?;
    x = net.model.push(
        "maxpool".into(),
        Layer::Pool(Pooling::max(Window::square(3, 2, 1))),
        &[x],
    )?;
    for stage in 1..=4 {
        for index in 0.. {
            let block = format!("layer{stage}.{index}");
            if index > 0 && shape_of(&format!("{block}.conv1")).is_none() {
                break;
            }
            x = net.block(&block, if stage > 1 && index == 0 { 2 } else { 1 }, x)?;
        }
    }
    let Some(&[outputs, _]) = shape_of(head).as_deref() else { return Err(missing(head)) };
    let mut model = net.model;
    x = model.push("avgpool".into(), Layer::Pool(Pooling::GLOBAL_AVERAGE), &[x])?;
    x = model.push("flatten".into(), Layer::Flatten, &[x])?;
    model.push(head.into(), Layer::dense(outputs), &[x])?;
    Ok(model)
}

fn missing(module: &str) -> Error {
    Error::Invalid(format!("the tensor `{module}.weight` is missing"))
}

struct Builder<'a> {
    model: Model,
    shape_of: ShapeOf<'a>,
    has_norms: bool,
}

impl Builder<'_> {
    fn conv(&mut self, key: String, size: usize, stride: usize, x: Value) -> Result<Value> {
        let shape = (self.shape_of)(&key).ok_or_else(|| missing(&key))?;
        let (outputs, per_group) = match shape[..] {
            [outputs, inputs @ (1..), height, width] if [height, width] == [size; 2] => {
                (outputs, inputs)
            }
            _ => {
                return Err(Error::Invalid(format!(
                    "`{key}.weight` has the shape {shape:?}, not that of a {size}×{size} filter"
                )));
            }
        };
        let groups = if size == 3 { self.model.shape(x).channels / per_group } else { 1 };
        let conv = Convolution::new(outputs, groups, Window::square(size, stride, size / 2));
        let norm = norm_after(&key).filter(|_| self.has_norms);
        let y = self.model.push(
            key,
            Layer::Conv(Convolution { has_bias: norm.is_none(), ..conv }),
            &[x],
        )?;
        norm.map_or(Ok(y), |key| self.model.push(key, Layer::BatchNorm(BatchNorm::DEFAULT), &[y]))
    }

    fn block(&mut self, block: &str, stride: usize, x: Value) -> Result<Value> {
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
            y = self.model.push(key(&format!("act{number}")), Layer::RELU, &[y])?;
        }
        Ok(y)
    }
}
