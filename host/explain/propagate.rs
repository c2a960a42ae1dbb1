//! Passing relevance back through one step. Nothing here allocates or waits for the device.

use super::flow::{Branch, Fixed, Flow, Modified, View};
use super::stage::Stage;
use crate::device::{Array, Epilogue, Slice, SliceMut};
use crate::epilogue::EpilogueOp;
use crate::geometry::Conv;
use crate::nn::{Arrival, Deltas, Network, Pass, Step, TensorId};
use crate::operands::SumParts;
use crate::{Device, Real, Result};

/// Room for what a step works out on its way. Each array holds the network's largest tensor.
pub struct Scratch<T: Real> {
    recomputed: Array<T>,
    /// The operation's own sums and relevance, once an addend has taken its part.
    own: [Array<T>; 2],
    rule: RuleScratch<T>,
}

struct RuleScratch<T: Real> {
    views: [Array<T>; 2],
    gated: Array<T>,
    first_term: Array<T>,
    quotients: Array<T>,
}

impl<T: Real> Scratch<T> {
    pub fn new(device: &Device, len: usize) -> Result<Self> {
        let room = || device.zeros(len);
        let rule = RuleScratch {
            views: [room()?, room()?],
            gated: room()?,
            first_term: room()?,
            quotients: room()?,
        };
        Ok(Self { recomputed: room()?, own: [room()?, room()?], rule })
    }

    /// Works out a step's sums before its activation, for a stage that `recomputes` them.
    pub fn recompute(&mut self, network: &mut Network<T>, step: usize, rows: usize) -> Result<()> {
        let sums = start_mut(&mut self.recomputed, network.activation(step + 1, rows).len());
        network.forward_step(step, rows, Pass::Record, Some(sums))
    }
}

fn start<T: Real>(array: &Array<T>, len: usize) -> Slice<'_, T> {
    array.all().part(0..len)
}

fn start_mut<T: Real>(array: &mut Array<T>, len: usize) -> SliceMut<'_, T> {
    array.all_mut().part(0..len)
}

/// One step of a network that has just run on `rows` samples.
pub struct StepBack<'a, T: Real> {
    pub device: &'a Device,
    pub network: &'a Network<T>,
    pub stage: &'a Stage<T>,
    pub rows: usize,
}

impl<T: Real> StepBack<'_, T> {
    fn step(&self) -> &Step {
        &self.network.plan().steps[self.stage.visit.step]
    }

    fn activation(&self, tensor: TensorId) -> Slice<'_, T> {
        self.network.activation(tensor, self.rows)
    }

    /// Shares the relevance of the step's output between its addend and its inputs.
    pub fn relevance(&self, relevance: &mut Deltas<T>, scratch: &mut Scratch<T>) -> Result<()> {
        let (visit, rows) = (&self.stage.visit, self.rows);
        let mut sums = self.activation(visit.step + 1);
        let (len, mut own) = (sums.len(), None);
        if self.stage.recomputes {
            sums = start(&scratch.recomputed, len);
        }
        if let Some(addend @ Arrival { tensor, accumulate, .. }) = visit.addend {
            let [own_sums, own_relevance] = &mut scratch.own;
            let [arriving, addend_relevance] = relevance.pair(visit, addend, rows);
            let parts = SumParts {
                rest: start_mut(own_sums, len),
                rest_relevance: start_mut(own_relevance, len),
                addend_relevance,
                accumulate,
            };
            self.device.split_sum(arriving.as_slice(), sums, self.activation(tensor), parts)?;
            (sums, own) = (start(own_sums, len), Some(start(own_relevance, len)));
        }
        visit.inputs.iter().try_for_each(|&(input, arrival)| {
            let [arriving, target] = relevance.pair(visit, arrival, rows);
            self.share(
                input,
                [own.unwrap_or(arriving.as_slice()), sums],
                &mut scratch.rule,
                target,
                arrival.accumulate,
            )
        })
    }

    /// Gives one input its share of the relevance of the layer's own sums.
    fn share(
        &self,
        input: usize,
        [arriving, sums]: [Slice<T>; 2],
        scratch: &mut RuleScratch<T>,
        mut target: SliceMut<T>,
        accumulate: bool,
    ) -> Result<()> {
        let Self { device, network, stage, rows } = *self;
        let epilogue = Epilogue { accumulate, ..Epilogue::plain() };
        let back = |dy, epilogue, dx| {
            network.linearized_gradient((stage.visit.step, input), rows, dy, epilogue, dx)
        };
        match &stage.flow {
            Flow::Gradient => back(arriving, epilogue, target),
            Flow::Unchanged => device.apply(arriving, 1, epilogue, target),
            Flow::Proportional(epsilon) => {
                let quotients = &mut scratch.quotients;
                device.divide(arriving, sums, T::of(*epsilon), start_mut(quotients, sums.len()))?;
                let op = EpilogueOp::Times(self.activation(self.step().inputs[input]));
                back(start(quotients, sums.len()), Epilogue { op, ..epilogue }, target)
            }
            Flow::Fixed(fixed) => self.fixed(fixed, arriving, scratch, epilogue, target),
            Flow::Modified { filters, branches } => {
                self.take_views(&branches[0], &mut scratch.views)?;
                for (number, branch) in branches.iter().enumerate() {
                    let (target, accumulate) = (target.reborrow(), accumulate || number > 0);
                    self.branch(branch, filters, [arriving, sums], scratch, target, accumulate)?;
                }
                Ok(())
            }
        }
    }

    /// A rule's branches all see the input in the same ways.
    fn take_views(&self, branch: &Branch<T>, views: &mut [Array<T>; 2]) -> Result<()> {
        let x = self.activation(self.step().inputs[0]);
        for ((view, _), room) in branch.terms.iter().zip(views) {
            let room = start_mut(room, x.len());
            match view {
                View::Whole => {}
                View::Part(gains) => self.device.gate(x, x, *gains, room)?,
                View::Shifted(shift) => {
                    let epilogue = Epilogue { bias: Some(shift.all()), ..Epilogue::plain() };
                    self.device.apply(x, shift.len(), epilogue, room)?;
                }
            }
        }
        Ok(())
    }

    /// Two products for each term. The division ends the forward one, and the multiplication by
    /// the input ends the backward one.
    fn branch(
        &self,
        branch: &Branch<T>,
        filters: &[Modified<T>],
        [arriving, sums]: [Slice<T>; 2],
        scratch: &mut RuleScratch<T>,
        mut target: SliceMut<T>,
        accumulate: bool,
    ) -> Result<()> {
        let (device, len) = (self.device, arriving.len());
        let conv = Conv { batch: self.rows, ..filters[0].conv };
        let RuleScratch { views, gated, first_term, quotients } = scratch;
        let term = |number: usize| match &branch.terms[number] {
            (View::Whole, index) => (self.activation(self.step().inputs[0]), &filters[*index]),
            (_, index) => (start(&views[number], conv.input_len()), &filters[*index]),
        };
        let mut arriving = arriving;
        if let Some(gains) = branch.gate {
            device.gate(arriving, sums, gains, start_mut(gated, len))?;
            arriving = start(gated, len);
        }
        let (last, mut addend) = (branch.terms.len() - 1, None);
        if last > 0 {
            let (x, filter) = term(0);
            device.conv_forward(
                &conv,
                x,
                filter.weights.all(),
                Epilogue::plain(),
                start_mut(first_term, len),
            )?;
            addend = Some(start(first_term, len));
        }
        let ((x, filter), bias) = (term(last), branch.bias.as_ref().map(Array::all));
        let epilogue =
            Epilogue { bias, addend, op: EpilogueOp::Dividing(arriving), ..Epilogue::plain() };
        device.conv_forward(&conv, x, filter.weights.all(), epilogue, start_mut(quotients, len))?;
        for number in 0..=last {
            let ((x, filter), accumulate) = (term(number), accumulate || number > 0);
            let epilogue = Epilogue {
                op: EpilogueOp::Times(x),
                scale: branch.scale,
                accumulate,
                ..Epilogue::plain()
            };
            let (quotients, target) = (start(quotients, len), target.reborrow());
            match &filter.turned {
                Some((back, turned)) => {
                    let back = Conv { batch: self.rows, ..*back };
                    device.conv_forward(&back, quotients, turned.all(), epilogue, target)?;
                }
                None => device.conv_input_gradient(
                    &conv,
                    quotients,
                    filter.weights.all(),
                    epilogue,
                    target,
                )?,
            }
        }
        Ok(())
    }

    fn fixed(
        &self,
        fixed: &Fixed<T>,
        arriving: Slice<T>,
        scratch: &mut RuleScratch<T>,
        epilogue: Epilogue<T>,
        target: SliceMut<T>,
    ) -> Result<()> {
        let (device, conv) = (self.device, Conv { batch: self.rows, ..fixed.conv });
        let len = conv.output_len();
        let dividing =
            Epilogue { op: EpilogueOp::Times(start(&fixed.reciprocals, len)), ..Epilogue::plain() };
        let quotients = start_mut(&mut scratch.quotients, len);
        match &fixed.gather {
            Some((gather, ones)) => {
                let gather = Conv { batch: conv.output_pixels(), ..*gather };
                device.conv_forward(&gather, arriving, ones.all(), dividing, quotients)?;
            }
            None => device.apply(arriving, 1, dividing, quotients)?,
        }
        let quotients = start(&scratch.quotients, len);
        device.conv_input_gradient(&conv, quotients, fixed.weights.all(), epilogue, target)
    }
}
