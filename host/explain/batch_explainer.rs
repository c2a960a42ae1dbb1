//! Explains inputs under several rules and for several classes, and scores the maps.

use super::flipping::{Curve, REMOVED, random_ranking, ranking};
use super::{Account, Case, Composite, Explainer, Spares, Target};
use crate::nn::{Flowing, Model, Plan, Shape};
use crate::real::widened;
use crate::{Device, DeviceKind, Real, Result};

/// A batch has about this many activations at most, which keeps it under a gigabyte.
const BATCH_ACTIVATIONS: usize = 32 << 20;

/// A GPU that has the memory takes this many times more, which also gives every core a picture.
const GPU_FACTOR: usize = 4;

/// The most values in a batch's inputs, and in all of its maps. Several batches are under way.
const BATCH_INPUTS: usize = 8 << 20;
const BATCH_MAPS: usize = 32 << 20;
const MAX_BATCH: usize = 256;

/// Which class to explain.
#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    Predicted,
    Label,
    Class(usize),
}

/// What to find out about each input.
#[derive(Clone)]
pub struct Questions {
    /// At least one, each with its name.
    pub rules: Vec<(String, Composite)>,
    pub targets: Vec<Aim>,
    /// Whether to follow the first rule's relevance layer by layer.
    pub accounts: bool,
    /// Whether to score the maps by removing pixels.
    pub evaluate: bool,
}

pub struct BatchExplainer<T: Real> {
    explainer: Explainer<T>,
    input: Shape,
    /// As asked, except that an evaluation adds the gradient to the rules.
    questions: Questions,
    /// How many of the rules were asked for.
    shown: usize,
    /// The rule that the explainer is prepared for.
    current: usize,
    /// How many inputs to bring at once.
    pub batch: usize,
    /// One for each rule, and one for a random order; none without an evaluation.
    pub curves: Vec<Curve>,
    /// Counts the random orders, so that each is another.
    draws: u64,
}

/// The answers for a batch, sample after sample, as the device gave them.
pub struct Findings<T> {
    rows: usize,
    x: Vec<T>,
    pub logits: Vec<T>,
    /// One for each of the questions' targets.
    pub targets: Vec<TargetFindings<T>>,
}

pub struct TargetFindings<T> {
    pub classes: Vec<usize>,
    /// One for each rule.
    pub maps: Vec<Vec<T>>,
    accounts: Vec<Vec<Account>>,
}

impl<T: Real> BatchExplainer<T> {
    /// Prepares for `inputs` inputs.
    pub fn new(
        device: &Device,
        model: &Model,
        mut questions: Questions,
        inputs: usize,
    ) -> Result<Self> {
        let (shown, mut curves) = (questions.rules.len(), vec![]);
        let values = BATCH_INPUTS.min(BATCH_MAPS / (shown * questions.targets.len()));
        let mut wanted = inputs.min(values / model.input.elements());
        if questions.evaluate {
            if !questions.rules.iter().any(|(_, rule)| rule.is_gradient()) {
                questions.rules.push(("gradient".into(), Composite::gradient()));
            }
            curves.extend(questions.rules.iter().map(|(name, _)| Curve::new(name)));
            curves.push(Curve::new("random"));
            wanted = wanted.max(REMOVED.len());
        }
        let each = Plan::new(model, Flowing::Relevance)?.elements_per_sample();
        let with_room_for = |activations: usize| -> Result<_> {
            let batch = wanted.min(activations / each).clamp(1, MAX_BATCH);
            Ok((Explainer::new(device, model, &questions.rules[0].1, batch)?, batch))
        };
        let is_gpu = matches!(device.kind(), DeviceKind::Cuda(_));
        let (explainer, batch) = match is_gpu.then(|| with_room_for(GPU_FACTOR * BATCH_ACTIVATIONS))
        {
            Some(Ok(large)) => large,
            // The large batch may be past the memory or a limit. Any other failure comes again.
            _ => with_room_for(BATCH_ACTIVATIONS)?,
        };
        Ok(Self {
            explainer,
            input: model.input,
            questions,
            shown,
            current: 0,
            batch,
            curves,
            draws: 0,
        })
    }

    /// Answers the questions for the samples in `x`. `labels` count only for [`Aim::Label`].
    pub fn findings(
        &mut self,
        x: Vec<T>,
        labels: Option<&[usize]>,
        spares: &Spares<T>,
    ) -> Result<Findings<T>> {
        let len = self.input.elements();
        let (rows, mut logits, mut targets) = (x.len() / len, vec![], vec![]);
        for rule in 0..self.questions.rules.len() {
            if rule != self.current {
                self.explainer.set_composite(&self.questions.rules[rule].1)?;
                self.current = rule;
            }
            for (slot, aim) in self.questions.targets.clone().into_iter().enumerate() {
                let asked = match aim {
                    Aim::Predicted => None,
                    Aim::Label => Some(labels.expect("only labelled inputs are chosen").to_vec()),
                    Aim::Class(class) => Some(vec![class; rows]),
                };
                let mut maps = spares.take(x.len())?;
                let found =
                    self.explainer.explain_slices(&x, asked.as_deref(), &mut maps, |_| {})?;
                if rule == 0 {
                    let samples = x.chunks_exact(len).zip(&found.targets);
                    let accounts =
                        samples.map(|(x, &class)| self.begin(x, class)).collect::<Result<_>>()?;
                    targets.push(TargetFindings { classes: found.targets, maps: vec![], accounts });
                    logits = found.logits;
                }
                let target = &mut targets[slot];
                if let Some(curve) = self.curves.get_mut(rule) {
                    let is_gradient = self.questions.rules[rule].1.is_gradient();
                    for (row, &class) in target.classes.iter().enumerate() {
                        let mut order = ranking(&widened(&maps[row * len..][..len]), self.input);
                        // The gradient is seeded with the logit, so a negative one turns it around.
                        if is_gradient && logits[row * logits.len() / rows + class] < T::zero() {
                            order.reverse();
                        }
                        curve.add(
                            &mut self.explainer.network,
                            &x[row * len..][..len],
                            class,
                            &order,
                        )?;
                    }
                }
                if rule < self.shown { target.maps.push(maps) } else { spares.give_back(maps) }
            }
        }
        Ok(Findings { rows, x, logits, targets })
    }

    /// What is done once for a sample and class, under the first rule.
    fn begin(&mut self, x: &[T], class: usize) -> Result<Vec<Account>> {
        if let Some(random) = self.curves.last_mut() {
            self.draws += 1;
            random.add(
                &mut self.explainer.network,
                x,
                class,
                &random_ranking(self.input, self.draws),
            )?;
        }
        let follows = self.questions.accounts && !self.questions.rules[0].1.is_gradient();
        if follows { self.explainer.accounts(x, class) } else { Ok(vec![]) }
    }
}

impl<T: Real> Findings<T> {
    /// One sample's part. Its input and its maps are copied only if it `is_drawn`.
    pub fn case(&self, row: usize, name: &str, label: Option<usize>, is_drawn: bool) -> Case {
        let range = |all: &[T]| row * (all.len() / self.rows)..(row + 1) * (all.len() / self.rows);
        let drawn = |all: &Vec<T>| if is_drawn { widened(&all[range(all)]) } else { vec![] };
        let total = |all: &Vec<T>| all[range(all)].iter().map(|value| value.widened()).sum();
        let target = |found: &TargetFindings<T>| Target {
            class: found.classes[row],
            maps: found.maps.iter().map(drawn).collect(),
            totals: found.maps.iter().map(total).collect(),
            accounts: found.accounts[row].clone(),
        };
        Case {
            name: name.into(),
            label,
            x: drawn(&self.x),
            logits: widened(&self.logits[range(&self.logits)]),
            targets: self.targets.iter().map(target).collect(),
        }
    }

    pub fn recycle(self, spares: &Spares<T>) {
        let maps = self.targets.into_iter().flat_map(|target| target.maps);
        maps.chain([self.x]).for_each(|buffer| spares.give_back(buffer));
    }
}
