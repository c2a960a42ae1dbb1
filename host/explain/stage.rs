//! What each step of a network needs in order to pass relevance back, prepared once.

use super::flow::{Flow, Known, Preparer};
use super::{Composite, Rule};
use crate::epilogue::{Activation, STABILISER};
use crate::geometry::PoolKind;
use crate::nn::{Model, Network, Operation};
use crate::{Device, Real, Result};

pub struct Stage<T: Real> {
    pub rule: Option<Rule>,
    pub flow: Flow<T>,
    /// Whether the sums before the activation are needed, and its stored results do not serve.
    pub recomputes: bool,
    /// Whether a later step has already given relevance to this step's addend, and to its input.
    pub addend_is_reached: bool,
    pub input_is_reached: bool,
}

/// A stage for each step of `network`, which runs `model`.
pub fn prepare<T: Real>(
    device: &Device,
    network: &Network<T>,
    model: &Model,
    capacity: usize,
    composite: &Composite,
) -> Result<Vec<Stage<T>>> {
    let (rules, steps) = (composite.assign(model)?, &network.plan().steps);
    let preparer = Preparer { device, network, capacity, bounds: composite.bounds(model)? };
    let mut nonnegative = vec![false];
    for step in steps {
        let keeps_sign = !matches!(step.operation, Operation::Linear(_)) && step.addend.is_none();
        nonnegative
            .push(step.activation != Activation::Identity || keeps_sign && nonnegative[step.input]);
    }
    // Whether a tensor has no relevance where it is zero. Then what a ReLU cut off does not matter.
    let mut vanishes = vec![true; steps.len() + 1];
    let mut reached = vec![false; steps.len() + 1];
    let mut stages = vec![];
    for (index, step) in steps.iter().enumerate().rev() {
        let is_cut = step.activation == Activation::Relu && vanishes[index + 1];
        let known = Known {
            input_is_nonnegative: nonnegative[step.input],
            only_positive_matter: is_cut && step.addend.is_none(),
        };
        let rule = rules[step.node].filter(|_| matches!(step.operation, Operation::Linear(_)));
        let flow = match (&step.operation, rule) {
            (Operation::Linear(product), Some(rule)) => preparer.flow(product, rule, known)?,
            (Operation::Pool(pool), _)
                if pool.kind == PoolKind::Average && !composite.is_gradient() =>
            {
                Flow::Proportional(STABILISER)
            }
            _ => Flow::Gradient,
        };
        vanishes[step.input] &= match flow {
            Flow::Gradient => vanishes[index + 1] && step.activation != Activation::Sigmoid,
            _ => rule.is_none_or(Rule::is_proportional),
        };
        let reads_sums =
            step.addend.is_some() || matches!(rule, Some(Rule::Epsilon(_) | Rule::Gamma(_)));
        let mut reach = |tensor: usize| std::mem::replace(&mut reached[tensor], true);
        stages.push(Stage {
            rule,
            flow,
            recomputes: reads_sums && step.activation != Activation::Identity && !is_cut,
            addend_is_reached: step.addend.is_some_and(&mut reach),
            input_is_reached: reach(step.input),
        });
    }
    stages.reverse();
    Ok(stages)
}
