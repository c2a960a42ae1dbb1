//! Training a pretrained model further: a new head, and layers that stay as they are.

use super::{BatchNormMode, Convolution, Init, Layer, Model, Recipe};
use crate::error::require;
use crate::{Error, Result};

/// A new head's weights are this share of their usual size, so that its first gradients, which are
/// noise, do little to the layers before it.
const HEAD_SCALE: f64 = 0.1;

/// A chain with up to so many convolutions and dense layers takes the rate that it began with.
const SHALLOW: usize = 10;

/// The layers that training leaves as they are, with their running statistics.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freeze {
    /// All layers learn.
    #[default]
    Nothing,
    /// All before the head, which is the last dense layer or convolution.
    Backbone,
    /// All up to the last that has this PyTorch key or is under it, as with `layer3`.
    Through(String),
}

impl Model {
    fn head(&self) -> Result<usize> {
        let head = self.nodes.iter().rposition(|node| node.layer.is_linear());
        head.ok_or_else(|| Error::Invalid("the model has no dense layer or convolution".into()))
    }

    /// Gives the last dense layer or convolution new weights for so many classes, which have no
    /// names yet. After an error the model is as it was.
    pub fn replace_head(&mut self, classes: usize, seed: u64) -> Result<()> {
        let head = self.head()?;
        let mut layers = Vec::from_iter(self.nodes[head..].iter().map(|node| node.layer));
        layers[0] = match layers[0] {
            Layer::Conv(conv) => Layer::Conv(Convolution::new(classes, 1, conv.window)),
            _ => Layer::dense(classes),
        };
        let old = self.nodes.split_off(head);
        let mut rebuild = || {
            for (node, &layer) in old.iter().zip(&layers) {
                self.push(node.key.clone(), layer, &node.inputs)?;
            }
            let outputs = self.output_shape().elements();
            require!(outputs == classes, "a new one would give {outputs} values, not {classes}");
            self.initialize_from(head, Init::Lecun, seed)
        };
        if let Err(cause) = rebuild() {
            self.nodes.splice(head.., old);
            return Err(match cause {
                Error::Invalid(cause) => {
                    Error::Invalid(format!("the head cannot be replaced: {cause}"))
                }
                other => other,
            });
        }
        self.nodes[head].weight.iter_mut().for_each(|weight| *weight *= HEAD_SCALE);
        self.classes.clear();
        Ok(())
    }

    /// The share of a new model's learning rate that suits training this one further by `recipe`.
    pub(crate) fn fine_tuning_share(&self, recipe: &Recipe) -> f64 {
        let depth = self.nodes.iter().filter(|node| node.layer.is_linear()).count();
        if recipe.freeze == Freeze::Backbone || depth <= SHALLOW && self.is_chain() {
            1.0
        } else if self.has_batch_norms() && recipe.batch_norm == BatchNormMode::Train {
            0.25
        } else {
            // Nothing brings the activations back to scale, so each layer's change compounds.
            0.025
        }
    }

    /// How many nodes, from the first, are frozen.
    pub(crate) fn frozen_nodes(&self, freeze: &Freeze) -> Result<usize> {
        let key = match freeze {
            Freeze::Nothing => return Ok(0),
            Freeze::Backbone => return self.head(),
            Freeze::Through(key) => key,
        };
        let Some(last) = self.nodes.iter().rposition(|node| node.is_under(key)) else {
            let mut keys =
                Vec::from_iter(self.nodes.iter().filter_map(|node| node.key.split('.').next()));
            keys.dedup();
            let keys = keys.join(", ");
            return Err(Error::Invalid(format!(
                "no layer to freeze has the key `{key:.80}`; the keys start with {keys:.400}"
            )));
        };
        let learns = self.nodes[last + 1..].iter().any(|node| node.learns());
        require!(learns, "freezing through `{key}` leaves no weights to train");
        Ok(last + 1)
    }
}
