//! One training step on a batch that never changes, for benchmarks.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::network::Pass;
use super::{Init, Method, Model, Network, Optimizer, Shape};
use crate::device::Array;
use crate::real::widened;
use crate::{Device, Real, Result};

const RATE: f64 = 0.01;

/// A new network with a random batch loaded. Both are the same on every device, so one device's
/// results can be checked against another's.
pub struct FixedStep<T: Real> {
    network: Network<T>,
    optimizer: Optimizer<T>,
}

impl<T: Real> FixedStep<T> {
    pub fn new(device: &Device, input: Shape, layers: &str, batch: usize) -> Result<Self> {
        let mut model = Model::sequential(input, layers)?;
        model.initialize(Init::Lecun, 1)?;
        let mut network = Network::new(device, &model, batch)?;
        let mut random = Pcg64::seed_from_u64(2);
        let x = (0..batch * input.elements()).map(|_| T::of(random.random::<f32>().into()));
        network.load(&x.collect::<Vec<_>>())?;
        let classes = model.output_shape().elements() as u32;
        let labels: Vec<u32> = (0..batch).map(|_| random.random_range(0..classes)).collect();
        network.learning()?.labels.all_mut().copy_from(&labels)?;
        let mut optimizer = Optimizer::new(&network, Method::Sgd)?;
        optimizer.set_rates(0, &[RATE])?;
        Ok(Self { network, optimizer })
    }

    /// Queues the forward pass, the loss, the backward pass and an SGD update. It neither
    /// allocates nor waits, so it can be captured in a graph.
    pub fn queue(&mut self) -> Result<()> {
        self.network.backpropagate(self.network.capacity)?;
        self.optimizer.queue(&mut self.network)
    }

    /// Does the first step, and gives its logits and its gradients, each beside what `exact`, the
    /// same step in `f64`, makes of them.
    ///
    /// `exact` goes backward from this step's activations. With its own, a few values that round to
    /// the other side of a ReLU or a pool's tie would send whole gradients another way.
    pub fn first_step_beside(&mut self, exact: &mut FixedStep<f64>) -> Result<[[Vec<f64>; 2]; 2]> {
        let read = |array: &Array<T>| array.all().to_vec().map(|values| widened(&values));
        self.queue()?;
        let (own, exact) = (&mut self.network, &mut exact.network);
        exact.forward(exact.capacity, Pass::Train)?;
        let output = own.plan.output();
        let logits = [read(&own.activations[output])?, exact.activations[output].all().to_vec()?];
        for (own, exact) in own.activations.iter().zip(&mut exact.activations) {
            exact.all_mut().copy_from(&read(own)?)?;
        }
        exact.backward_from_activations(exact.capacity, None)?;
        Ok([
            logits,
            [read(&own.learning()?.gradients)?, exact.learning()?.gradients.all().to_vec()?],
        ])
    }
}
