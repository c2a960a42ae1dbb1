//! The fusing pass: groups a model's layers into steps, and places their tensors.

use std::ops::Range;

use super::op::Fusion;
use super::{Flowing, Layer, Model, Node, Role, Shape};
use crate::Result;
use crate::epilogue::Activation;
use crate::geometry::{Conv, Pool, Separable};
use crate::operands::NormFunction;

/// Names an activation: 0 for the input, `i + 1` for what step `i` gives.
pub type TensorId = usize;

/// `output = dropout(activation(tail(layer(inputs)) + addend))`.
#[derive(Clone, Debug)]
pub struct Step {
    /// The model's node that the step began with.
    pub node: usize,
    /// That node's, or the identity if its work is the addend, the activation or the dropout.
    pub layer: Layer,
    /// For one sample, if the layer is linear.
    pub conv: Option<Conv>,
    pub inputs: Vec<TensorId>,
    /// The inputs' shapes, as the layer sees them.
    pub shapes: Vec<Shape>,
    /// In the flat array of parameters; empty without a weight. A linear layer's is
    /// `[outputs][height][width][inputs / groups]`, and a dense one's in its input's NHWC order.
    pub weight: Range<usize>,
    pub bias: Option<Range<usize>>,
    /// In the flat array of buffers: a batch norm's running means and then variances.
    pub running: Range<usize>,
    pub tail: Tail,
    pub addend: Option<TensorId>,
    pub activation: Activation,
    /// The probability of dropping a value in training.
    pub dropout: f64,
}

/// The layers after a batch norm that its own kernels do, both ways. Other steps have none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tail {
    pub function: NormFunction,
    /// For one sample.
    pub pool: Option<Pool>,
}

impl Tail {
    const NONE: Self = Self { function: NormFunction::NONE, pool: None };
}

/// Where one of a model's tensors lies in a flat array.
#[derive(Clone, Debug)]
pub struct Place {
    pub node: usize,
    pub role: Role,
    pub range: Range<usize>,
    /// It is made of images with so many channels and pixels, which PyTorch has channels first.
    pub order: (usize, usize),
}

/// Tensors in one array, so that one launch updates them all.
#[derive(Clone, Debug)]
pub struct Packing {
    pub places: Vec<Place>,
    /// Gaps included.
    pub len: usize,
    /// So many elements, from the first, are constants.
    fixed_len: usize,
    /// Each tensor starts at a multiple of so many elements.
    alignment: usize,
}

/// A last dense layer, and where its parameters lie.
pub struct HeadParameters {
    pub inputs: usize,
    pub weight: Range<usize>,
    pub bias: Range<usize>,
    /// From the bias of the layer before it to the vec4 that ends its own.
    pub with_hidden_bias: Range<usize>,
}

/// How a model runs.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The last one gives the logits, and has no activation.
    pub steps: Vec<Step>,
    /// Each tensor's shape in memory. A flatten moves nothing, so its result is still an image.
    pub shapes: Vec<Shape>,
    /// In the order of the steps, but with constants first, where an update does not reach.
    pub parameters: Packing,
    pub buffers: Packing,
}

impl Packing {
    /// Places tensors of `len` elements end to end.
    fn reserve(
        &mut self,
        (node, is_fixed): (usize, bool),
        roles: &[Role],
        len: usize,
        order: (usize, usize),
    ) -> Range<usize> {
        let end = if is_fixed { &mut self.fixed_len } else { &mut self.len };
        let start = *end;
        *end += (roles.len() * len).next_multiple_of(self.alignment);
        for (index, &role) in roles.iter().enumerate() {
            let range = start + index * len..start + (index + 1) * len;
            self.places.push(Place { node, role, range, order });
        }
        start..start + roles.len() * len
    }
}

impl Plan {
    /// Relevance needs the result of each batch norm, so a plan for that has no tails.
    pub fn new(model: &Model, flowing: Flowing) -> Result<Self> {
        Self::aligned(model, flowing, 4)
    }

    /// With each parameter at a multiple of `alignment` elements. Kernels are quickest if that makes 16 bytes.
    pub fn aligned(model: &Model, flowing: Flowing, alignment: usize) -> Result<Self> {
        let mut readers = vec![0; model.nodes.len() + 1];
        model.nodes.iter().flat_map(|node| &node.inputs).for_each(|&value| readers[value] += 1);
        let empty = || Packing { places: vec![], len: 0, fixed_len: 0, alignment };
        let (parameters, buffers) = (empty(), empty());
        let mut plan = Self { steps: vec![], shapes: vec![model.input], parameters, buffers };
        let constants = model.tensors().filter(|(node, ..)| node.layer.is_fixed());
        plan.parameters.len =
            constants.map(|(node, ..)| node.output.channels.next_multiple_of(alignment)).sum();
        // Where each value lies, and whether its one reader is all that will see that tensor.
        let mut places: Vec<(TensorId, bool)> = vec![(0, false)];
        for (index, node) in model.nodes.iter().enumerate() {
            let inputs: Vec<_> = node.inputs.iter().map(|&value| places[value]).collect();
            let (tensor, is_private) = match node.layer.properties().fusion {
                _ if flowing == Flowing::Gradient && plan.extend_tail(node, inputs[0])? => {
                    inputs[0]
                }
                Fusion::Open | Fusion::Closed => (plan.begin(model, index, &inputs)?, true),
                Fusion::Free => inputs[0],
                fusion => (plan.fuse(index, fusion, &inputs), true),
            };
            places.push((tensor, is_private && readers[index + 1] == 1));
        }
        let result = places[model.nodes.len()].0;
        let is_plain =
            plan.steps.last().is_some_and(|step| step.activation == Activation::Identity);
        if result != plan.steps.len() || !is_plain {
            plan.copy(model.nodes.len() - 1, result);
        }
        Ok(plan)
    }

    /// Whether a node has joined the tail of the step that made its input.
    fn extend_tail(&mut self, node: &Node, (input, is_private): (TensorId, bool)) -> Result<bool> {
        let step = self.steps[..input].last_mut().filter(|step| {
            let is_bare = step.tail.pool.is_none() && step.can_take(Fusion::Addend);
            is_private && is_bare && matches!(step.layer, Layer::BatchNorm(_))
        });
        let Some(Step { tail, .. }) = step else { return Ok(false) };
        match node.layer {
            Layer::Activation(activation) if *tail == Tail::NONE => {
                tail.function = activation.in_batch_norm();
                Ok(true)
            }
            Layer::Pool(pooling) => {
                let pool = pooling.even(self.shapes[input])?;
                tail.pool = pool.filter(|pool| tail.function.commutes_with(pool));
                if tail.pool.is_some() {
                    self.shapes[input] = node.stored;
                }
                Ok(tail.pool.is_some())
            }
            _ => Ok(false),
        }
    }

    /// Gives a node a step of its own.
    fn begin(
        &mut self,
        model: &Model,
        index: usize,
        inputs: &[(TensorId, bool)],
    ) -> Result<TensorId> {
        let node = &model.nodes[index];
        let shapes = Vec::from_iter(node.inputs.iter().map(|&value| model.shape(value)));
        let (conv, stored) = (node.layer.op().conv(shapes[0])?, self.shapes[inputs[0].0]);
        let mut step = Step {
            layer: node.layer,
            conv,
            inputs: inputs.iter().map(|&(tensor, _)| tensor).collect(),
            shapes,
            ..Step::copy(index, 0, stored)
        };
        if let Some(shape) = &node.weight_shape {
            let order = match shape[..] {
                [_, channels, height, width] => (channels, height * width),
                [.., len] if len == stored.elements() => (stored.channels, stored.pixels()),
                _ => (shape[0], 1),
            };
            let owner = (index, node.layer.is_fixed());
            let per_output = if conv.is_some() { (shape[0], 1) } else { order };
            step.weight =
                self.parameters.reserve(owner, &[Role::Weight], shape.iter().product(), order);
            if node.bias.is_some() {
                step.bias =
                    Some(self.parameters.reserve(owner, &[Role::Bias], shape[0], per_output));
            }
            if node.running.is_some() {
                let roles = [Role::RunningMean, Role::RunningVariance];
                step.running = self.buffers.reserve(owner, &roles, shape[0], per_output);
            }
        }
        self.steps.push(step);
        self.shapes.push(node.stored);
        Ok(self.steps.len())
    }

    /// Adds a node's work to the step that made its latest input or, failing that, to a copy.
    fn fuse(&mut self, index: usize, fusion: Fusion, inputs: &[(TensorId, bool)]) -> TensorId {
        let (input, is_private) = *inputs.iter().max().expect("a node has an input");
        let fuses = is_private && self.steps[input - 1].can_take(fusion);
        let tensor = if fuses { input } else { self.copy(index, input) };
        let step = &mut self.steps[tensor - 1];
        match fusion {
            Fusion::Activation(activation) => step.activation = activation,
            Fusion::Dropout(probability) => step.dropout = probability,
            Fusion::Addend => step.addend = inputs.iter().map(|&(tensor, _)| tensor).min(),
            Fusion::Open | Fusion::Closed | Fusion::Free => {
                unreachable!("{fusion:?} joins no step")
            }
        }
        tensor
    }

    fn copy(&mut self, node: usize, input: TensorId) -> TensorId {
        self.steps.push(Step::copy(node, input, self.shapes[input]));
        self.shapes.push(self.shapes[input]);
        self.steps.len()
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
        let (hidden_bias, bias) = (hidden.conv.and(hidden.bias.clone())?, last.bias.clone()?);
        let fits = last.inputs == [self.output() - 1]
            && (last.addend, last.dropout) == (None, 0.0)
            && (hidden.activation != Activation::Identity || hidden.dropout == 0.0)
            && hidden_bias.len() == self.shapes[last.inputs[0]].elements()
            && hidden_bias.end == last.weight.start
            && last.conv == Some(Conv::dense(1, hidden_bias.len(), bias.len()));
        fits.then(|| HeadParameters {
            inputs: hidden_bias.len(),
            weight: last.weight.clone(),
            with_hidden_bias: hidden_bias.start..bias.end.next_multiple_of(4),
            bias,
        })
    }

    /// If step `index` is a batch norm of the bare result of the step before it, that one's convolution.
    pub fn normalized_conv(&self, index: usize) -> Option<Conv> {
        let [.., linear, norm] = self.steps.get(..=index)? else { return None };
        linear.conv.filter(|conv| {
            matches!(norm.layer, Layer::BatchNorm(_))
                && (&norm.inputs[..], norm.weight.len()) == (&[index], conv.outputs)
                && linear.can_take(Fusion::Addend)
        })
    }

    /// Steps `index` and `index + 1` as one operation, if they are a depthwise and a 1×1
    /// convolution and nothing else reads what passes between them.
    pub fn separable(&self, index: usize, batch: usize) -> Option<Separable> {
        let [first, second, later @ ..] = &self.steps[index..] else { return None };
        let (depthwise, pointwise, between) =
            (Conv { batch, ..first.conv? }, second.conv?, index + 1);
        let fits = depthwise.groups > 1
            && first.activation.clamp::<f32>().is_some()
            && depthwise.groups == depthwise.inputs
            && first.addend.is_none()
            && second.inputs == [between]
            && second.addend != Some(between)
            && pointwise.is_pointwise()
            && (pointwise.groups, pointwise.inputs) == (1, depthwise.outputs)
            && later
                .iter()
                .all(|step| !step.inputs.contains(&between) && step.addend != Some(between));
        fits.then_some(Separable {
            depthwise,
            between: first.activation,
            outputs: pointwise.outputs,
        })
    }
}

impl Step {
    pub fn learns(&self) -> bool {
        !self.weight.is_empty() && !self.layer.is_fixed()
    }

    fn copy(node: usize, input: TensorId, shape: Shape) -> Self {
        Self {
            node,
            layer: Layer::Identity,
            conv: None,
            inputs: vec![input],
            shapes: vec![shape],
            weight: 0..0,
            bias: None,
            running: 0..0,
            tail: Tail::NONE,
            addend: None,
            activation: Activation::Identity,
            dropout: 0.0,
        }
    }

    /// The elements that a pass over `rows` samples saves for the way back, beside the inputs.
    pub fn saved_len(&self, rows: usize) -> usize {
        let pooled = self.tail.pool.map_or(0, |pool| 2 * rows * pool.output_len());
        self.layer.op().saved_len(self.shapes[0], rows) + pooled
    }

    /// Whether such work can join the end of this step.
    fn can_take(&self, fusion: Fusion) -> bool {
        let has_epilogue = self.layer.properties().fusion != Fusion::Closed;
        let is_linear = has_epilogue && self.activation == Activation::Identity;
        self.dropout == 0.0
            && match fusion {
                Fusion::Dropout(_) => self.activation.survives_dropout(),
                Fusion::Addend => is_linear && self.addend.is_none(),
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
        Plan::new(&model, Flowing::Gradient).unwrap()
    }

    #[test]
    fn activations_dropout_and_flatten_cost_no_step() {
        let plan = plan("conv:5:k3,relu,maxpool:2,flatten,dense:7,relu,dropout:0.5,dense:3");
        assert_eq!(plan.steps.iter().map(|step| step.node).collect::<Vec<_>>(), [0, 2, 4, 7]);
        assert_eq!((plan.steps[2].activation, plan.steps[2].dropout), (Activation::Relu, 0.5));
    }

    #[test]
    fn every_parameter_tensor_is_aligned() {
        for step in plan("conv:5:k3,batchnorm,dense:7,batchnorm,dense:3").steps {
            let starts = [step.weight, step.bias.unwrap(), step.running].map(|range| range.start);
            assert_eq!(starts.map(|start| start % 4), [0; 3]);
        }
    }

    #[test]
    fn only_a_depthwise_and_a_pointwise_step_make_a_separable_one() {
        let plan = plan("depthwise:k3,relu,conv:4:k1,depthwise:k3,conv:4:k3,depthwise:k1,dense:2");
        let fused: Vec<usize> = (0..6).filter(|&step| plan.separable(step, 1).is_some()).collect();
        assert_eq!(fused, [0]);
    }
}
