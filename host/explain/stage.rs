//! What each step of a network needs in order to pass relevance back, prepared once.

use super::flow::{Flow, Known, Preparer};
use super::{Composite, Rule};
use crate::epilogue::{Activation, STABILISER};
use crate::nn::{Flowing, Model, Network, Relevance, Sign, Visit};
use crate::{Device, Real, Result};

pub struct Stage<T: Real> {
    pub visit: Visit,
    pub rule: Option<Rule>,
    pub flow: Flow<T>,
    /// Whether the sums before the activation are needed, and its stored results do not serve.
    pub recomputes: bool,
}

/// A stage for each step that relevance reaches, last to first. `network` runs `model`.
pub fn prepare<T: Real>(
    device: &Device,
    network: &Network<T>,
    model: &Model,
    capacity: usize,
    composite: &Composite,
) -> Result<Vec<Stage<T>>> {
    let (rules, plan) = (composite.assign(model)?, network.plan());
    let preparer = Preparer { device, network, capacity, bounds: composite.bounds(model)? };
    let mut nonnegative = vec![false];
    for step in &plan.steps {
        let before_activation = match step.layer.properties().sign {
            Sign::Any => false,
            Sign::NeverNegative => true,
            Sign::Kept => step.inputs.iter().all(|&input| nonnegative[input]),
        };
        nonnegative.push(
            step.activation.is_never_negative() || before_activation && step.addend.is_none(),
        );
    }
    // Whether a tensor has no relevance where it is zero. Then what a ReLU cut off does not matter.
    let mut vanishes = vec![true; plan.shapes.len()];
    let mut stages = vec![];
    let flowing = if composite.is_gradient() { Flowing::Gradient } else { Flowing::Relevance };
    for visit in plan.walk_back(0, flowing) {
        let (step, output) = (&plan.steps[visit.step], visit.step + 1);
        let properties = step.layer.properties();
        let is_cut = step.activation == Activation::Relu && vanishes[output];
        let known = Known {
            input_is_nonnegative: nonnegative[step.inputs[0]],
            only_positive_matter: is_cut && step.addend.is_none(),
        };
        let rule = rules[step.node].filter(|_| !step.weight.is_empty());
        let flow = match (properties.relevance, step.conv.zip(rule)) {
            (Relevance::ByRule, Some((conv, rule))) => preparer.flow(step, conv, rule, known)?,
            (Relevance::Proportional, _) => Flow::Proportional(STABILISER),
            (Relevance::Unchanged, _) => match rule {
                Some(Rule::Epsilon(epsilon)) => Flow::Proportional(epsilon),
                _ => Flow::Unchanged,
            },
            (Relevance::AsGradient | Relevance::ByRule, _) => Flow::Gradient,
        };
        let keeps_vanishing = match flow {
            Flow::Gradient | Flow::Unchanged => {
                vanishes[output] && properties.keeps_zero && step.activation.keeps_zero()
            }
            _ => rule.is_none_or(Rule::is_proportional),
        };
        visit.inputs.iter().for_each(|(_, input)| vanishes[input.tensor] &= keeps_vanishing);
        let reads_sums = step.addend.is_some()
            || matches!((&flow, rule), (Flow::Proportional(_), _) | (_, Some(Rule::Gamma(_))));
        let recomputes = reads_sums && step.activation != Activation::Identity && !is_cut;
        stages.push(Stage { visit, rule, flow, recomputes });
    }
    Ok(stages)
}
