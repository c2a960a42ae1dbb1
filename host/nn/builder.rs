//! Building a model with branches.

use super::layer_list::parse_layer;
use super::{INPUT, Model, Shape, Value};
use crate::error::require;
use crate::{Error, Result};

/// Builds a [`Model`] layer by layer, as a graph.
///
/// ```
/// use warpsmith::{Init, ModelBuilder, Shape};
///
/// let mut net = ModelBuilder::new(Shape::new(3, 32, 32))?;
/// let x = net.layer("stem", "conv:16:k3:p1,relu", &[net.input()])?;
/// let y = net.layer("block", "conv:16:k3:p1:nobias,batchnorm", &[x])?;
/// let sum = net.layer("sum", "add,relu", &[y, x])?;
/// let logits = net.layer("head", "globalavgpool,dense:10", &[sum])?;
///
/// let mut model = net.finish(logits)?;
/// model.initialize(Init::He, 1)?;
/// model.set_tensor("block.1.weight", &[0.0; 16])?;
/// # Ok::<(), warpsmith::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ModelBuilder(Model);

/// The input of a [`ModelBuilder`]'s model, or what one of its layers gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueId(Value);

impl ModelBuilder {
    /// Starts a model whose samples have this shape.
    pub fn new(input: Shape) -> Result<Self> {
        Model::empty(input).map(Self)
    }

    /// The samples.
    pub fn input(&self) -> ValueId {
        ValueId(INPUT)
    }

    /// Adds a layer under PyTorch's name for its module. The layers of a list, as in
    /// [`Model::sequential`], follow one another and get the keys `KEY.0`, `KEY.1` and so on. After
    /// an error the model is as it was.
    ///
    /// | Layer | Takes |
    /// |---|---|
    /// | `add` | two inputs of one shape |
    /// | `multiply` | a signal, and then a gate of its shape or with one value for each channel |
    /// | `concat` | any number of inputs, whose channels it joins |
    /// | any other | one input |
    pub fn layer(&mut self, key: &str, layers: &str, inputs: &[ValueId]) -> Result<ValueId> {
        let (before, is_list) = (self.0.nodes.len(), layers.contains(','));
        let mut inputs = Vec::from_iter(inputs.iter().map(|input| input.0));
        let outcome = layers.split(',').enumerate().try_for_each(|(index, entry)| {
            let key = if is_list { format!("{key}.{index}") } else { key.into() };
            let named =
                |cause| Error::Invalid(format!("layer {key:.200} (`{entry:.60}`): {cause}"));
            let layer = parse_layer(entry).map_err(named)?;
            inputs = vec![self.0.push(key, layer, &inputs)?];
            Ok(())
        });
        outcome.map(|()| ValueId(inputs[0])).inspect_err(|_| self.0.nodes.truncate(before))
    }

    /// The model whose result is `output`, without the layers that this does not need. It has no
    /// weights yet.
    pub fn finish(mut self, output: ValueId) -> Result<Model> {
        self.0.end_with(output.0)?;
        Ok(self.0)
    }

    pub(super) fn shape(&self, value: ValueId) -> Shape {
        self.0.shape(value.0)
    }
}

impl Model {
    /// Makes `output` the result, and takes out the nodes that it does not need.
    pub(crate) fn end_with(&mut self, output: Value) -> Result<()> {
        require!((1..=self.nodes.len()).contains(&output), "the result must be that of a layer");
        self.nodes.truncate(output);
        let mut is_needed = vec![false; output + 1];
        is_needed[output] = true;
        for index in (0..output).rev() {
            if is_needed[index + 1] {
                self.nodes[index].inputs.iter().for_each(|&value| is_needed[value] = true);
            } else {
                self.remove(index);
            }
        }
        Ok(())
    }
}
