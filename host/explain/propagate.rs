//! Passing relevance back through one step. Nothing here allocates or waits for the device.

use super::flow::{Branch, Fixed, Flow, Modified, View};
use super::stage::Stage;
use crate::device::{Array, Epilogue, Slice, SliceMut};
use crate::epilogue::EpilogueOp;
use crate::geometry::Conv;
use crate::nn::{Network, Operation, Step, TensorId};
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
    pub index: usize,
    pub rows: usize,
}

impl<T: Real> StepBack<'_, T> {
    fn step(&self) -> &Step {
        &self.network.plan().steps[self.index]
    }

    fn activation(&self, tensor: TensorId) -> Slice<'_, T> {
        self.network.activation(tensor, self.rows)
    }

    /// Plain backpropagation. `gradients` has, for each tensor, the one before its activation.
    pub fn gradient(&self, gradients: &mut [Array<T>]) -> Result<()> {
        let Self { device, network, stage, index, rows } = *self;
        let (earlier, later) = gradients.split_at_mut(index + 1);
        let dy = start(&later[0], self.activation(index + 1).len());
        let arriving_at = |tensor: TensorId, accumulate| {
            let made_by = tensor.checked_sub(1).map(|step| network.plan().steps[step].activation);
            let op = made_by.map_or(EpilogueOp::Keep, |made_by| {
                made_by.activation_gradient(self.activation(tensor))
            });
            Epilogue { op, accumulate, ..Epilogue::plain() }
        };
        if let Some(addend) = self.step().addend {
            let epilogue = arriving_at(addend, stage.addend_is_reached);
            device.apply(dy, 1, epilogue, start_mut(&mut earlier[addend], dy.len()))?;
        }
        let input = self.step().input;
        let dx = start_mut(&mut earlier[input], self.activation(input).len());
        network.input_gradient(index, rows, dy, arriving_at(input, stage.input_is_reached), dx)
    }

    /// Shares the relevance of the step's output between its addend and its input.
    pub fn relevance(&self, relevance: &mut [Array<T>], scratch: &mut Scratch<T>) -> Result<()> {
        let Self { device, network, stage, index, rows } = *self;
        let (x, mut sums) = (self.activation(self.step().input), self.activation(index + 1));
        let (earlier, later) = relevance.split_at_mut(index + 1);
        let len = sums.len();
        let mut arriving = start(&later[0], len);
        if stage.recomputes {
            self.recompute(start_mut(&mut scratch.recomputed, len))?;
            sums = start(&scratch.recomputed, len);
        }
        if let Some(addend) = self.step().addend {
            let [own_sums, own_relevance] = &mut scratch.own;
            let parts = SumParts {
                rest: start_mut(own_sums, len),
                rest_relevance: start_mut(own_relevance, len),
                addend_relevance: start_mut(&mut earlier[addend], len),
                accumulate: stage.addend_is_reached,
            };
            device.split_sum(arriving, sums, self.activation(addend), parts)?;
            (sums, arriving) = (start(own_sums, len), start(own_relevance, len));
        }

        let (target, scratch) = (&mut earlier[self.step().input], &mut scratch.rule);
        let epilogue = Epilogue { accumulate: stage.input_is_reached, ..Epilogue::plain() };
        match &stage.flow {
            Flow::Gradient => {
                network.input_gradient(index, rows, arriving, epilogue, start_mut(target, x.len()))
            }
            Flow::Proportional(epsilon) => {
                device.divide(
                    arriving,
                    sums,
                    T::of(*epsilon),
                    start_mut(&mut scratch.quotients, len),
                )?;
                let (quotients, op) = (start(&scratch.quotients, len), EpilogueOp::Times(x));
                let target = start_mut(target, x.len());
                network.input_gradient(index, rows, quotients, Epilogue { op, ..epilogue }, target)
            }
            Flow::Fixed(fixed) => self.fixed(fixed, arriving, scratch, start_mut(target, x.len())),
            Flow::Modified { filters, branches } => {
                self.take_views(&branches[0], &mut scratch.views)?;
                for (number, branch) in branches.iter().enumerate() {
                    let accumulate = stage.input_is_reached || number > 0;
                    self.branch(branch, filters, [arriving, sums], scratch, target, accumulate)?;
                }
                Ok(())
            }
        }
    }

    /// The step's sums before its activation.
    fn recompute(&self, sums: SliceMut<T>) -> Result<()> {
        let (step, parameters) = (self.step(), self.network.parameters());
        let (x, addend) = (self.activation(step.input), step.addend.map(|at| self.activation(at)));
        let epilogue = Epilogue { addend, ..Epilogue::plain() };
        let Operation::Linear(product) = &step.operation else {
            return self.device.apply(x, 1, epilogue, sums);
        };
        let weight = parameters.part(product.weight.clone());
        let bias = product.bias.clone().map(|bias| parameters.part(bias));
        self.device.conv_forward(
            &product.conv(self.rows),
            x,
            weight,
            Epilogue { bias, ..epilogue },
            sums,
        )
    }

    /// A rule's branches all see the input in the same ways.
    fn take_views(&self, branch: &Branch<T>, views: &mut [Array<T>; 2]) -> Result<()> {
        let x = self.activation(self.step().input);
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
        target: &mut Array<T>,
        accumulate: bool,
    ) -> Result<()> {
        let (device, len) = (self.device, arriving.len());
        let conv = Conv { batch: self.rows, ..filters[0].conv };
        let RuleScratch { views, gated, first_term, quotients } = scratch;
        let term = |number: usize| match &branch.terms[number] {
            (View::Whole, index) => (self.activation(self.step().input), &filters[*index]),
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
            let (quotients, target) = (start(quotients, len), start_mut(target, x.len()));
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
        let epilogue = Epilogue { accumulate: self.stage.input_is_reached, ..Epilogue::plain() };
        let quotients = start(&scratch.quotients, len);
        device.conv_input_gradient(&conv, quotients, fixed.weights.all(), epilogue, target)
    }
}
