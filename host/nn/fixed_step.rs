//! One training step, or one prediction, on a batch that never changes, for benchmarks.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::network::Pass;
use super::{Method, Model, Network, Optimizer};
use crate::device::Slice;
use crate::operands::batch_norm::ROWS;
use crate::real::widened;
use crate::{Device, Real, Result};

const RATE: f64 = 0.01;

/// A network with a random batch loaded, which is the same on every device, so that one device's
/// results can be checked against another's. A smaller batch is the start of a larger one.
pub fn with_random_batch<T: Real>(
    device: &Device,
    model: &Model,
    batch: usize,
) -> Result<Network<T>> {
    let (mut network, mut random) = (Network::new(device, model, batch)?, Pcg64::seed_from_u64(2));
    let x = (0..batch * model.input.elements()).map(|_| T::of(random.random::<f32>().into()));
    network.load(&x.collect::<Vec<_>>())?;
    Ok(network)
}

/// A network [`with_random_batch`] and random labels, and its optimiser.
pub struct FixedStep<T: Real> {
    network: Network<T>,
    optimizer: Optimizer<T>,
}

impl<T: Real> FixedStep<T> {
    pub fn new(device: &Device, model: &Model, method: Method, batch: usize) -> Result<Self> {
        let (mut network, mut random) =
            (with_random_batch(device, model, batch)?, Pcg64::seed_from_u64(3));
        let classes = model.output_shape().elements() as u32;
        let labels: Vec<u32> = (0..batch).map(|_| random.random_range(0..classes)).collect();
        network.learning()?.labels.all_mut().copy_from(&labels)?;
        let mut optimizer = Optimizer::new(&network, method)?;
        optimizer.set_rates(0, &[RATE])?;
        Ok(Self { network, optimizer })
    }

    /// Queues the forward pass, the loss, the backward pass and the update. It neither
    /// allocates nor waits, so it can be captured in a graph.
    pub fn queue(&mut self) -> Result<()> {
        self.network.backpropagate(self.network.capacity)?;
        self.optimizer.queue(&mut self.network)
    }

    /// Does the first step but for its update, and gives its logits, its gradients and its batch norms'
    /// inputs, each beside what `exact`, the same step in `f64`, makes of them.
    ///
    /// `exact` takes over this step's activations at each batch norm, since a new network of those
    /// multiplies any error many times over. It goes backward from them too, and from the norms'
    /// statistics: with its own, a few values that round to the other side of a ReLU or a pool's tie
    /// would send whole gradients another way.
    pub fn first_step_beside(&mut self, exact: &mut FixedStep<f64>) -> Result<Vec<[Vec<f64>; 2]>> {
        let read = |slice: Slice<T>| slice.to_vec().map(|values| widened(&values));
        let (own, exact) = (&mut self.network, &mut exact.network);
        let (rows, output) = (own.capacity, own.plan.output());
        let norms = (1..output).filter(|&step| !own.plan.steps[step].running.is_empty());
        let (mut pairs, mut first, ends) = (Vec::new(), 0, Vec::from_iter(norms.chain([output])));
        for last in ends {
            let head = own.fused_head(rows)?.filter(|_| last == output);
            own.forward_steps(first..last - usize::from(head.is_some()), rows, Pass::Train)?;
            exact.forward_steps(first..last, rows, Pass::Train)?;
            let expected = exact.activation(last, rows).to_vec()?;
            let (start, channels) = (own.saved.1[first], own.plan.steps[first].running.len() / 2);
            let coefficients = start..start + ROWS * channels;
            let values = read(own.saved.0.all().part(coefficients.clone()))?;
            exact.saved.0.all_mut().part(coefficients).copy_from(&values)?;
            for tensor in first + 1..last {
                exact
                    .activations
                    .get_mut(tensor, rows)
                    .copy_from(&read(own.activation(tensor, rows))?)?;
            }
            if last == output {
                own.backward_from_activations(rows, head)?;
            }
            let found = read(own.activation(last, rows))?;
            exact.activations.get_mut(last, rows).copy_from(&found)?;
            pairs.push([found, expected]);
            first = last;
        }
        exact.backward_from_activations(rows, None)?;
        let (found, expected) = (own.gradients()?, exact.gradients()?);
        let found = found.values().flat_map(|values| widened(values));
        pairs.push([found.collect(), expected.into_values().flatten().collect()]);
        Ok(pairs)
    }
}
