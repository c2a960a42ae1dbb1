//! Explains inputs under several rules and for several classes, and scores the maps.

use super::flipping::{Curve, random_ranking, ranking};
use super::{Case, Composite, Explain, Explainer, Target};
use crate::nn::{Model, Plan, Shape};
use crate::{Device, Precision, Result};

/// A batch has about this many activations at most, which keeps it under a gigabyte.
const BATCH_ACTIVATIONS: usize = 32 << 20;
const MAX_BATCH: usize = 256;

/// What to find out about each input.
pub struct Questions {
    /// At least one, each with its name.
    pub rules: Vec<(String, Composite)>,
    /// `None` is each input's predicted class.
    pub targets: Vec<Option<usize>>,
    /// Whether to follow the first rule's relevance layer by layer.
    pub accounts: bool,
    /// Whether to score the maps by removing pixels.
    pub evaluate: bool,
}

pub struct BatchExplainer {
    explainer: Box<dyn Explain>,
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

impl BatchExplainer {
    /// Prepares for `inputs` inputs, in `f64` if the model or the device asks for it.
    pub fn new(
        device: &Device,
        model: &Model,
        mut questions: Questions,
        inputs: usize,
    ) -> Result<Self> {
        let (shown, mut curves) = (questions.rules.len(), vec![]);
        let mut wanted = inputs;
        if questions.evaluate {
            if !questions.rules.iter().any(|(_, rule)| rule.is_gradient()) {
                questions.rules.push(("gradient".into(), Composite::gradient()));
            }
            curves.extend(questions.rules.iter().map(|(name, _)| Curve::new(name)));
            curves.push(Curve::new("random"));
            wanted = wanted.max(super::flipping::REMOVED.len());
        }
        let fitting = BATCH_ACTIVATIONS / Plan::new(model)?.elements_per_sample();
        let (batch, first) = (wanted.min(fitting).clamp(1, MAX_BATCH), &questions.rules[0].1);
        let explainer: Box<dyn Explain> = if model.is_f64 || device.precision() == Precision::F64 {
            Box::new(Explainer::<f64>::new(device, model, first, batch)?)
        } else {
            Box::new(Explainer::<f32>::new(device, model, first, batch)?)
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

    /// Answers the questions for the samples in `x`, which have these names.
    pub fn cases(&mut self, names: &[String], x: &[f64]) -> Result<Vec<Case>> {
        let len = self.input.elements();
        let start = |(name, x): (&String, &[f64])| Case {
            name: name.clone(),
            x: x.to_vec(),
            logits: vec![],
            targets: vec![],
        };
        let mut cases: Vec<Case> = names.iter().zip(x.chunks_exact(len)).map(start).collect();
        for rule in 0..self.questions.rules.len() {
            if rule != self.current {
                self.explainer.set_composite(&self.questions.rules[rule].1)?;
                self.current = rule;
            }
            for (slot, target) in self.questions.targets.clone().into_iter().enumerate() {
                let targets = target.map(|class| vec![class; names.len()]);
                let found = self.explainer.explain(x, targets.as_deref())?;
                let logits = found.logits.chunks_exact(found.logits.len() / names.len());
                for (row, (case, logits)) in cases.iter_mut().zip(logits).enumerate() {
                    if rule == 0 {
                        case.logits = logits.to_vec();
                        case.targets.push(self.begin(&case.x, found.targets[row])?);
                    }
                    let (target, map) =
                        (&mut case.targets[slot], &found.relevance[row * len..][..len]);
                    if let Some(curve) = self.curves.get_mut(rule) {
                        // The gradient is seeded with the logit, so a negative one turns it around.
                        let is_reversed = self.questions.rules[rule].1.is_gradient()
                            && logits[target.class] < 0.0;
                        let mut order = ranking(map, self.input);
                        if is_reversed {
                            order.reverse();
                        }
                        curve.add(&mut *self.explainer, &case.x, target.class, &order)?;
                    }
                    if rule < self.shown {
                        target.maps.push(map.to_vec());
                    }
                }
            }
        }
        Ok(cases)
    }

    /// What is done once for a sample and class, under the first rule.
    fn begin(&mut self, x: &[f64], class: usize) -> Result<Target> {
        if let Some(random) = self.curves.last_mut() {
            self.draws += 1;
            random.add(&mut *self.explainer, x, class, &random_ranking(self.input, self.draws))?;
        }
        let follows = self.questions.accounts && !self.questions.rules[0].1.is_gradient();
        let accounts = if follows { self.explainer.accounts(x, class)? } else { vec![] };
        Ok(Target { class, maps: vec![], accounts })
    }
}
