//! Explanations as a picture.

use super::{Case, Explanation, Target, sheet};
use crate::error::require;
use crate::nn::Model;
use crate::real::widened;
use crate::{Real, Result};

/// Draws what an [`Explainer`](crate::Explainer) found, as `warpsmith explain` does. It holds no
/// weights and no device.
#[derive(Clone, Debug)]
pub struct Illustrator(Model);

impl Illustrator {
    /// Takes the model's input shape, normalisation and class names.
    pub fn new(model: &Model) -> Self {
        Self(model.without_weights())
    }

    /// A PNG with a row for each sample in `x`: the input, its heatmap, and one laid over the other.
    /// Below them stand the class and `caption`.
    pub fn png<T: Real>(&self, x: &[T], found: &Explanation<T>, caption: &str) -> Result<Vec<u8>> {
        let (inputs, outputs) = (self.0.input.elements(), self.0.output_shape().elements());
        let Explanation { logits, targets, relevance } = found;
        let samples = targets.len();
        require!(samples > 0, "there are no samples to draw");
        require!(
            [x.len(), relevance.len(), logits.len()]
                == [inputs, inputs, outputs].map(|len| len * samples)
                && targets.iter().all(|&class| class < outputs),
            "the samples and their explanation do not fit this model"
        );
        let case = |(index, &class): (usize, &usize)| {
            let part = |all: &[T], len: usize| widened(&all[index * len..][..len]);
            let maps = vec![part(relevance, inputs)];
            Case {
                name: format!("sample {index}"),
                label: None,
                x: part(x, inputs),
                logits: part(logits, outputs),
                targets: vec![Target { class, maps, totals: vec![], accounts: vec![] }],
            }
        };
        let cases = targets.iter().enumerate().map(case);
        let rows = Vec::from_iter(cases.flat_map(|case| case.rows(&self.0, &[caption.into()])));
        Ok(sheet::png(&sheet::draw(&rows)))
    }
}
