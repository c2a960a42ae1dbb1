//! The way back through a plan, which gradients and relevance both take.

use super::op::Relevance;
use super::plan::{Plan, TensorId};
use crate::epilogue::Activation;

/// What goes back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flowing {
    Gradient,
    Relevance,
}

/// A step on the way back, and the tensors that it passes something to.
pub struct Visit {
    pub step: usize,
    /// `None` too if its gradient is shared, or is carried by a later arrival.
    pub addend: Option<Arrival>,
    /// The step's addend, if the gradient of that is simply the step's own.
    pub shared_with: Option<TensorId>,
    /// Each with its number among the step's inputs.
    pub inputs: Vec<(usize, Arrival)>,
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub tensor: TensorId,
    /// Where branches fork, the first to arrive overwrites and the others add.
    pub accumulate: bool,
    /// A sum that the tensor is the addend of. Its gradient comes along, which saves copying it.
    pub carries: Option<TensorId>,
}

impl Visit {
    pub fn arrivals(&self) -> impl Iterator<Item = Arrival> {
        self.addend.into_iter().chain(self.inputs.iter().map(|&(_, arrival)| arrival))
    }

    /// The tensors whose deltas it reads.
    pub fn sources(&self) -> impl Iterator<Item = TensorId> {
        self.arrivals().filter_map(|arrival| arrival.carries).chain([self.step + 1])
    }
}

impl Plan {
    /// The steps that something reaches from the output, last to first. Nothing goes to a tensor
    /// before `first`.
    pub fn walk_back(&self, first: TensorId, flowing: Flowing) -> Vec<Visit> {
        let mut reached = vec![false; self.shapes.len()];
        reached[self.output()] = true;
        let mut visits = vec![];
        for (index, step) in self.steps.iter().enumerate().rev() {
            if !reached[index + 1] {
                continue;
            }
            let mut arrive = |tensor: TensorId| {
                let mut accumulate = || std::mem::replace(&mut reached[tensor], true);
                (tensor >= first).then(|| Arrival {
                    tensor,
                    accumulate: accumulate(),
                    carries: None,
                })
            };
            let addend = step.addend.and_then(&mut arrive);
            let takers = match (flowing, step.layer.properties().relevance) {
                (Flowing::Relevance, Relevance::Unchanged) => 1,
                _ => step.inputs.len(),
            };
            let inputs = (0..takers).filter_map(|input| Some((input, arrive(step.inputs[input])?)));
            visits.push(Visit { step: index, addend, shared_with: None, inputs: inputs.collect() });
        }
        visits
    }

    /// As [`Plan::walk_back`] for gradients, with no launch that only copies one to an addend where
    /// that can be helped.
    pub fn fused_walk_back(&self, first: TensorId) -> Vec<Visit> {
        let mut visits = self.walk_back(first, Flowing::Gradient);
        // For each tensor, the latest visit whose addend it is, until something else arrives.
        let mut waiting: Vec<Option<usize>> = vec![None; self.shapes.len()];
        for at in 0..visits.len() {
            if let Some(addend) = visits[at].addend {
                waiting[addend.tensor] = Some(at);
            }
            for input in 0..visits[at].inputs.len() {
                if let Some(sum) = waiting[visits[at].inputs[input].1.tensor].take() {
                    let (carries, copy) = (Some(visits[sum].step + 1), visits[sum].addend.take());
                    visits[at].inputs[input].1 = Arrival { carries, ..copy.expect("it waited") };
                }
            }
        }
        for (step, at) in self.steps.iter().zip(&waiting[1..]) {
            let is_plain = step.activation == Activation::Identity && step.dropout == 0.0;
            if let Some(visit) = at.filter(|_| is_plain).map(|at| &mut visits[at]) {
                let alone = visit.addend.take_if(|addend| !addend.accumulate);
                visit.shared_with = alone.map(|addend| addend.tensor);
            }
        }
        visits
    }
}
