//! Turning gradients into updates, as `torch.optim` does.

use std::fmt;

use super::Network;
use super::backward::NO_GRADIENTS;
use super::parameters::Parameters;
use crate::device::{Array, MixedPrecision};
use crate::error::require;
use crate::operands::{Moments, Update};
use crate::{Error, Real, Result};

const MOMENTUM: f64 = 0.9;
const ADAM_BETAS: [f64; 2] = [0.9, 0.999];
const ADAM_EPSILON: f64 = 1e-8;

/// The rule for an update.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// `torch.optim.SGD`.
    Sgd,
    /// `torch.optim.SGD` with `momentum=0.9`.
    Momentum,
    /// `torch.optim.Adam` with its default betas and epsilon.
    #[default]
    Adam,
    /// `torch.optim.AdamW`: the same, but the weight decay shrinks the weights directly.
    AdamW,
}

impl Method {
    /// PyTorch's names for the numbers that it keeps for each weight.
    pub(crate) fn moments(self) -> &'static [&'static str] {
        match self {
            Self::Sgd => &[],
            Self::Momentum => &["momentum_buffer"],
            Self::Adam | Self::AdamW => &["exp_avg", "exp_avg_sq"],
        }
    }
}

/// Updates the weights of one [`Network`], in one launch.
///
/// ```
/// use warpsmith::{Device, Init, Method, Model, Network, Optimizer, Shape};
///
/// let mut model = Model::sequential(Shape::flat(2), "dense:3")?;
/// model.initialize(Init::Lecun, 1)?;
/// let mut network = Network::<f32>::new(&Device::cpu(), &model, 1)?;
/// let mut optimizer = Optimizer::new(&network, Method::Sgd)?;
///
/// let before = network.accumulate(&[0.5, -1.0], &[2])?.loss;
/// optimizer.step(&mut network, 0.1)?;
/// assert!(network.accumulate(&[0.5, -1.0], &[2])?.loss < before);
/// # Ok::<(), warpsmith::Error>(())
/// ```
pub struct Optimizer<T: Real> {
    method: Method,
    weight_decay: f64,
    clip: f64,
    /// None, the velocity, or Adam's mean and mean square; each laid out as the parameters are.
    pub(super) moments: Vec<Array<T>>,
    /// The factors of each step of a period; see [`Update::rates`].
    rates: Array<T>,
    /// The updates that [`Optimizer::step`] has made.
    steps: u32,
}

impl<T: Real> Optimizer<T> {
    /// An optimiser for `network`, with neither weight decay nor clipping.
    pub fn new(network: &Network<T>, method: Method) -> Result<Self> {
        Self::with_period(network, method, 1)
    }

    /// An optimiser that is told the rates of `period` steps at a time.
    pub(super) fn with_period(network: &Network<T>, method: Method, period: usize) -> Result<Self> {
        let Network { device, plan, .. } = network;
        require!(plan.parameters.len > 0, "the model has no weights to train");
        let moments = method.moments().iter().map(|_| device.zeros(plan.parameters.len));
        Ok(Self {
            method,
            weight_decay: 0.0,
            clip: f64::INFINITY,
            moments: moments.collect::<Result<_>>()?,
            rates: device.zeros(4 * period)?,
            steps: 0,
        })
    }

    /// Adds `decay` times each weight and bias to its gradient, after any clipping. Under
    /// [`Method::AdamW`] each step takes the rate times that off the weight instead.
    pub fn with_weight_decay(self, decay: f64) -> Result<Self> {
        require!(decay >= 0.0 && decay.is_finite(), "the weight decay is {decay}, not 0 or more");
        Ok(Self { weight_decay: decay, ..self })
    }

    /// Keeps each element of the gradient within `±limit`, as `clip_grad_value_` does.
    pub fn with_clip(self, limit: f64) -> Result<Self> {
        require!(limit > 0.0, "the limit for clipping is {limit}; it must be above zero");
        Ok(Self { clip: limit, ..self })
    }

    /// Applies the mean of the gradients that `network` has accumulated, and clears them.
    pub fn step(&mut self, network: &mut Network<T>, rate: f64) -> Result<()> {
        self.set_rates(self.steps, &[rate])?;
        self.queue(network)?;
        self.steps = self.steps.saturating_add(1);
        Ok(())
    }

    /// Sets the learning rates of the period that begins after `done` steps.
    pub(super) fn set_rates(&mut self, done: u32, rates: &[f64]) -> Result<()> {
        let mut table = Vec::with_capacity(4 * rates.len());
        for (step, &rate) in (u64::from(done) + 1..).zip(rates) {
            check_rate(rate)?;
            // Adam's averages start at zero; dividing by these undoes that bias.
            let [first, second] = match self.method {
                Method::Adam | Method::AdamW => ADAM_BETAS.map(|beta| 1.0 - beta.powf(step as f64)),
                _ => [1.0; 2],
            };
            let kept = 1.0 - rate * (self.weight_decay - self.coupled_decay());
            table.extend([rate / first, second.sqrt().recip(), kept, 0.0].map(T::of));
        }
        self.rates.all_mut().copy_from(&table)
    }

    /// The weight decay that goes through the gradient.
    fn coupled_decay(&self) -> f64 {
        if self.method == Method::AdamW { 0.0 } else { self.weight_decay }
    }

    /// Queues the update. It neither allocates nor waits.
    pub(super) fn queue(&mut self, network: &mut Network<T>) -> Result<()> {
        let Some(learning) = network.learning.as_mut().filter(|learning| learning.samples > 0)
        else {
            return Err(Error::Invalid(NO_GRADIENTS.into()));
        };
        let mut steps = network.plan.steps[network.frozen..].iter();
        let Parameters { master, rounded } = &mut network.parameters;
        let first = steps.find(|step| step.learns()).map_or(master.len(), |step| step.weight.start);
        let learned = first..master.len();
        require!(
            self.moments.iter().all(|moment| moment.len() == learned.end),
            "the optimiser belongs to a network of another size"
        );
        let weight_decay = self.coupled_decay();
        let moments = match &mut self.moments[..] {
            [velocity] => Moments::Momentum {
                velocity: velocity.all_mut().part(learned.clone()),
                keep: MOMENTUM,
            },
            [mean, square] => Moments::Adam {
                mean: mean.all_mut().part(learned.clone()),
                square: square.all_mut().part(learned.clone()),
                keep: ADAM_BETAS,
                epsilon: ADAM_EPSILON,
            },
            _ => Moments::None,
        };
        let update = Update {
            gradients: learning.gradients.all().part(learned.clone()),
            scale: 1.0 / learning.samples as f64,
            clip: self.clip,
            weight_decay,
            rates: self.rates.all(),
        };
        let mixed = rounded.as_mut().map(|rounded| MixedPrecision {
            rounded: rounded.all_mut().part(learned.clone()),
            loss_scale: learning.loss_scale.as_mut(),
        });
        network.device.update(
            update,
            moments,
            master.all_mut().part(learned),
            &mut learning.clock,
            mixed,
        )?;
        learning.samples = 0;
        Ok(())
    }
}

impl<T: Real> fmt::Debug for Optimizer<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Optimizer")
            .field("method", &self.method)
            .field("weight_decay", &self.weight_decay)
            .field("clip", &self.clip)
            .field("steps", &self.steps)
            .finish_non_exhaustive()
    }
}

pub(super) fn check_rate(rate: f64) -> Result<()> {
    require!(rate >= 0.0 && rate.is_finite(), "the learning rate is {rate}, not 0 or more");
    Ok(())
}
