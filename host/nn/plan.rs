//! Groups a model's layers into steps, each of which is one launch, and places their weights.

use std::ops::Range;

use super::{Layer, Model, Node, Shape};
use crate::Result;
use crate::epilogue::Activation;
use crate::error::require;
use crate::geometry::{Conv, Pool, PoolKind, Separable};

/// Names an activation: 0 for the input, `i + 1` for what step `i` gives.
pub type TensorId = usize;

/// A convolution or a dense layer. The ranges are places in the flat array of parameters.
#[derive(Clone, Debug)]
pub struct Linear {
    /// For one sample; see [`Linear::conv`].
    single: Conv,
    /// `[outputs][height][width][inputs / groups]`. For a dense layer, in its input's NHWC order.
    pub weight: Range<usize>,
    pub bias: Option<Range<usize>>,
    /// The `channels` and `pixels` of one output's weights, to reorder them for PyTorch.
    pub filter: (usize, usize),
}

impl Linear {
    pub fn conv(&self, batch: usize) -> Conv {
        Conv { batch, ..self.single }
    }
}

/// The main work of a step.
#[derive(Clone, Debug)]
pub enum Operation {
    Linear(Linear),
    /// For one sample.
    Pool(Pool),
    /// Carries a sum, an activation or a dropout that no earlier step could take.
    Copy,
}

/// `output = dropout(activation(operation(input) + addend))`.
#[derive(Clone, Debug)]
pub struct Step {
    /// The model's node that the operation comes from.
    pub node: usize,
    pub operation: Operation,
    pub input: TensorId,
    pub addend: Option<TensorId>,
    pub activation: Activation,
    /// The probability of dropping a value in training. Zero after a sigmoid, whose slope needs
    /// the output as it was.
    pub dropout: f64,
}

/// A last dense layer, and where its parameters lie.
pub struct HeadParameters {
    pub inputs: usize,
    pub weight: Range<usize>,
    pub bias: Range<usize>,
    /// From the bias of the layer before it to the end.
    pub with_hidden_bias: Range<usize>,
}

/// How a model runs.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The last one gives the logits, and has no activation.
    pub steps: Vec<Step>,
    /// Each tensor's shape in memory. A flatten moves nothing, so its result is still an image.
    pub shapes: Vec<Shape>,
    /// The length of the flat array of parameters, gaps included.
    pub parameters: usize,
}

impl Plan {
    pub fn new(model: &Model) -> Result<Self> {
        let mut readers = vec![0; model.nodes.len() + 1];
        model.nodes.iter().flat_map(|node| &node.inputs).for_each(|&value| readers[value] += 1);
        let mut plan = Self { steps: vec![], shapes: vec![model.input], parameters: 0 };
        // Where each value lies, and whether its one reader is all that will see that tensor.
        let mut places: Vec<(TensorId, bool)> = vec![(0, false)];
        for (index, node) in model.nodes.iter().enumerate() {
            let inputs: Vec<_> = node.inputs.iter().map(|&value| places[value]).collect();
            let tensor = plan.add(index, node, &inputs)?;
            let still_shared = node.layer == Layer::Flatten && !inputs[0].1;
            places.push((tensor, readers[index + 1] == 1 && !still_shared));
        }
        let result = places[model.nodes.len()].0;
        let is_plain =
            plan.steps.last().is_some_and(|step| step.activation == Activation::Identity);
        if result != plan.steps.len() || !is_plain {
            plan.push(model.nodes.len() - 1, Operation::Copy, result, plan.shapes[result]);
        }
        Ok(plan)
    }

    fn add(&mut self, index: usize, node: &Node, inputs: &[(TensorId, bool)]) -> Result<TensorId> {
        let (input, is_private) = *inputs.iter().max().expect("a node has an input");
        let shape = self.shapes[input];
        if let Some(single) = node.layer.product(1, shape)? {
            let weight = self.reserve(single.weight_len());
            let bias = node.bias.as_ref().map(|bias| self.reserve(bias.len()));
            let filter = match node.layer {
                Layer::Dense { .. } => (shape.channels, shape.pixels()),
                _ => (single.inputs / single.groups, single.height.taps * single.width.taps),
            };
            let product = Operation::Linear(Linear { single, weight, bias, filter });
            return Ok(self.push(index, product, input, node.output));
        }
        if let Some([height, width]) = node.layer.pool_axes(shape)? {
            let is_max = matches!(node.layer, Layer::MaxPool(_));
            let kind = if is_max { PoolKind::Max } else { PoolKind::Average };
            let pool = Pool { kind, batch: 1, channels: shape.channels, height, width };
            return Ok(self.push(index, Operation::Pool(pool), input, node.output));
        }
        if node.layer == Layer::Flatten {
            return Ok(input);
        }
        let fuses = is_private && self.steps[input - 1].can_take(node.layer);
        let tensor = if fuses { input } else { self.push(index, Operation::Copy, input, shape) };
        let step = &mut self.steps[tensor - 1];
        match node.layer {
            Layer::Relu => step.activation = Activation::Relu,
            Layer::Sigmoid => step.activation = Activation::Sigmoid,
            Layer::Dropout(probability) => step.dropout = probability,
            Layer::Add => {
                let earlier = inputs[0].0.min(inputs[1].0);
                require!(self.shapes[earlier] == shape, "layer {} adds unlike images", node.key);
                step.addend = Some(earlier);
            }
            _ => unreachable!("a checked model has no `{}`", node.layer),
        }
        Ok(tensor)
    }

    fn push(
        &mut self,
        node: usize,
        operation: Operation,
        input: TensorId,
        shape: Shape,
    ) -> TensorId {
        let activation = Activation::Identity;
        self.steps.push(Step { node, operation, input, addend: None, activation, dropout: 0.0 });
        self.shapes.push(shape);
        self.steps.len()
    }

    /// Kernels load four elements at a time from tensors that start at a multiple of four.
    fn reserve(&mut self, len: usize) -> Range<usize> {
        let start = self.parameters;
        self.parameters += len.next_multiple_of(4);
        start..start + len
    }

    /// The tensor that holds the logits.
    pub fn output(&self) -> TensorId {
        self.steps.len()
    }

    /// Where a class's logit lies in a sample's output: at its index, unless that is an image.
    pub fn logit_position(&self, class: usize) -> usize {
        let shape = self.shapes[self.output()];
        class % shape.pixels() * shape.channels + class / shape.pixels()
    }

    /// The values in all of one sample's activations.
    pub fn elements_per_sample(&self) -> usize {
        self.shapes.iter().map(Shape::elements).sum()
    }

    /// The last two steps, if they are a classifier's usual end: two dense layers with biases, and
    /// between them at most an activation, which then carries any dropout.
    pub fn head(&self) -> Option<HeadParameters> {
        let [.., hidden, last] = &self.steps[..] else { return None };
        let (Operation::Linear(before), Operation::Linear(product)) =
            (&hidden.operation, &last.operation)
        else {
            return None;
        };
        let (hidden_bias, bias) = (before.bias.clone()?, product.bias.clone()?);
        let fits = last.input == self.output() - 1
            && (last.addend, last.dropout) == (None, 0.0)
            && (hidden.activation != Activation::Identity || hidden.dropout == 0.0)
            && hidden_bias.len() == self.shapes[last.input].elements()
            && product.single == Conv::dense(1, hidden_bias.len(), bias.len());
        fits.then(|| HeadParameters {
            inputs: hidden_bias.len(),
            weight: product.weight.clone(),
            bias,
            with_hidden_bias: hidden_bias.start..self.parameters,
        })
    }

    /// Steps `index` and `index + 1` as one operation, if they are a depthwise and a 1×1
    /// convolution and nothing else reads what passes between them.
    pub fn separable(&self, index: usize, batch: usize) -> Option<(Separable, [&Linear; 2])> {
        let [first, second, later @ ..] = &self.steps[index..] else { return None };
        let (Operation::Linear(a), Operation::Linear(b)) = (&first.operation, &second.operation)
        else {
            return None;
        };
        let (depthwise, pointwise, between) = (a.conv(batch), b.conv(batch), index + 1);
        let fits = depthwise.groups > 1
            && depthwise.groups == depthwise.inputs
            && first.addend.is_none()
            && first.activation != Activation::Sigmoid
            && second.input == between
            && second.addend != Some(between)
            && pointwise.is_pointwise()
            && (pointwise.groups, pointwise.inputs) == (1, depthwise.outputs)
            && later.iter().all(|step| step.input != between && step.addend != Some(between));
        let relu_between = first.activation == Activation::Relu;
        fits.then_some((Separable { depthwise, relu_between, outputs: pointwise.outputs }, [a, b]))
    }
}

impl Step {
    /// Whether `layer` can join the end of this step.
    fn can_take(&self, layer: Layer) -> bool {
        let has_epilogue = !matches!(self.operation, Operation::Pool(_));
        let is_linear = has_epilogue && self.activation == Activation::Identity;
        self.dropout == 0.0
            && match layer {
                Layer::Dropout(_) => self.activation != Activation::Sigmoid,
                Layer::Add => is_linear && self.addend.is_none(),
                _ => is_linear,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nn::Init;

    fn plan(layers: &str) -> Plan {
        let mut model = Model::sequential(Shape::new(3, 8, 8), layers).unwrap();
        model.initialize(Init::He, 1).unwrap();
        Plan::new(&model).unwrap()
    }

    #[test]
    fn activations_dropout_and_flatten_cost_no_step() {
        let plan = plan("conv:5:k3,relu,maxpool:2,flatten,dense:7,relu,dropout:0.5,dense:3");
        assert_eq!(plan.steps.iter().map(|step| step.node).collect::<Vec<_>>(), [0, 2, 4, 7]);
        assert_eq!((plan.steps[2].activation, plan.steps[2].dropout), (Activation::Relu, 0.5));
    }

    #[test]
    fn every_parameter_tensor_is_aligned() {
        for step in plan("conv:5:k3,dense:7,dense:3").steps {
            let Operation::Linear(product) = step.operation else { panic!("{step:?}") };
            assert_eq!((product.weight.start % 4, product.bias.unwrap().start % 4), (0, 0));
        }
    }

    #[test]
    fn only_a_depthwise_and_a_pointwise_step_make_a_separable_one() {
        let plan = plan("depthwise:k3,relu,conv:4:k1,depthwise:k3,conv:4:k3,depthwise:k1,dense:2");
        let fused: Vec<usize> = (0..6).filter(|&step| plan.separable(step, 1).is_some()).collect();
        assert_eq!(fused, [0]);
    }
}
