//! The way back through a plan, which gradients and relevance both take.

use super::op::Relevance;
use super::plan::{Plan, TensorId};
use crate::device::{Array, Slice, SliceMut};
use crate::{Device, Real, Result};

/// What goes back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flowing {
    Gradient,
    Relevance,
}

/// A step on the way back, and the tensors that it passes something to.
pub struct Visit {
    pub step: usize,
    pub addend: Option<Arrival>,
    /// Each with its number among the step's inputs.
    pub inputs: Vec<(usize, Arrival)>,
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub tensor: TensorId,
    /// Where branches fork, the first to arrive overwrites and the others add.
    pub accumulate: bool,
}

impl Visit {
    pub fn arrivals(&self) -> impl Iterator<Item = Arrival> {
        self.addend.into_iter().chain(self.inputs.iter().map(|&(_, arrival)| arrival))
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
                (tensor >= first).then(|| Arrival { tensor, accumulate: accumulate() })
            };
            let addend = step.addend.and_then(&mut arrive);
            let takers = match (flowing, step.layer.properties().relevance) {
                (Flowing::Relevance, Relevance::Unchanged) => 1,
                _ => step.inputs.len(),
            };
            let inputs = (0..takers).filter_map(|input| Some((input, arrive(step.inputs[input])?)));
            visits.push(Visit { step: index, addend, inputs: inputs.collect() });
        }
        visits
    }
}

/// For each tensor, what has come back to it. Tensors whose turns do not overlap share an array.
pub struct Deltas<T: Real> {
    arrays: Vec<Array<T>>,
    /// Each tensor's array, and its length for one sample.
    places: Vec<(usize, usize)>,
}

impl<T: Real> Deltas<T> {
    /// Room for any walk that goes no further than tensor `first`.
    pub fn new(device: &Device, plan: &Plan, first: TensorId, capacity: usize) -> Result<Self> {
        let mut places = Vec::from_iter(plan.shapes.iter().map(|shape| (0, shape.elements())));
        let (mut lengths, mut free) = (vec![places[plan.output()].1], Vec::<usize>::new());
        for visit in plan.walk_back(first, Flowing::Gradient) {
            for Arrival { tensor, .. } in visit.arrivals().filter(|arrival| !arrival.accumulate) {
                let len = places[tensor].1;
                let nearest = (0..free.len())
                    .min_by_key(|&at| (lengths[free[at]] < len, lengths[free[at]].abs_diff(len)));
                let array = nearest.map_or(lengths.len(), |at| free.swap_remove(at));
                lengths.resize(lengths.len().max(array + 1), 0);
                (places[tensor].0, lengths[array]) = (array, lengths[array].max(len));
            }
            free.push(places[visit.step + 1].0);
        }
        let arrays = lengths.into_iter().map(|len| device.zeros(capacity * len));
        Ok(Self { arrays: arrays.collect::<Result<_>>()?, places })
    }

    pub fn get(&self, tensor: TensorId, rows: usize) -> Slice<'_, T> {
        let (array, len) = self.places[tensor];
        self.arrays[array].all().part(0..rows * len)
    }

    pub fn get_mut(&mut self, tensor: TensorId, rows: usize) -> SliceMut<'_, T> {
        let (array, len) = self.places[tensor];
        self.arrays[array].all_mut().part(0..rows * len)
    }

    /// What a visit passes on, and one of the tensors that it goes to.
    pub fn pair(
        &mut self,
        visit: &Visit,
        to: Arrival,
        rows: usize,
    ) -> (Slice<'_, T>, SliceMut<'_, T>) {
        let (from, to) = (self.places[visit.step + 1], self.places[to.tensor]);
        let [source, target] =
            self.arrays.get_disjoint_mut([from.0, to.0]).expect("their turns overlap");
        (source.all().part(0..rows * from.1), target.all_mut().part(0..rows * to.1))
    }
}
