//! Which of the inputs to explain, when that depends on their labels.

use std::ops::ControlFlow;

use crate::cli::answers;
use crate::cli::output::{self, printable};
use crate::error::require;
use crate::files::inputs::{Batches, Input, Inputs, none_readable};
use crate::nn::Model;
use crate::real::widened;
use crate::{Device, Error, Real, Result};

/// The inputs that have a label. `flag` is what needs one.
pub fn labelled<'a>(inputs: &'a Inputs, model: &Model, flag: &str) -> Result<Vec<&'a Input>> {
    let (with, without): (Vec<_>, Vec<_>) =
        inputs.samples.iter().partition(|input| input.label.is_some());
    let Some(first) = without.first().map(|input| printable(&input.name)) else { return Ok(with) };
    let advice = match model.classes.first() {
        Some(name) => format!("such as `{name:.40}`"),
        None => "by their indices, or by the names that --classes gives them".into(),
    };
    require!(
        !with.is_empty(),
        "{flag} needs labels, but {first} has none: no folders above the pictures are named after \
         the model's classes, {advice}"
    );
    let count = without.len();
    output::note(format_args!("Left out {count} in no folder of a class, such as {first}"));
    Ok(with)
}

/// The first `limit` of these labelled inputs that the model gets wrong. Those that cannot be read
/// join the `failures`.
pub fn mistakes<'a, T: Real>(
    device: &Device,
    model: &'a Model,
    (inputs, labelled): (&'a Inputs, &'a [&'a Input]),
    limit: usize,
    failures: &mut Vec<Error>,
) -> Result<Vec<&'a Input>> {
    let mut batches = Batches::new(inputs, labelled, model, usize::MAX);
    let (mut wrong, mut seen) = (vec![], 0);
    answers::logits_of(device, model, &mut batches, |inputs, logits: &[T]| {
        for (&input, logits) in inputs.iter().zip(logits.chunks_exact(logits.len() / inputs.len()))
        {
            if !logits.iter().all(|logit| logit.is_finite()) {
                let result = format!("a logit of {} is not finite", printable(&input.name));
                return Err(answers::not_finite(result, model));
            }
            seen += 1;
            wrong.extend(
                (input.label != Some(model.predicted_class(&widened(logits)))).then_some(input),
            );
            if wrong.len() == limit {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    failures.extend(batches.failures);
    if seen == 0 {
        return Err(none_readable(std::mem::take(failures)));
    }
    let which = if wrong.len() == limit { "the first " } else { "" };
    output::note(format_args!("The model gets {} of {which}{seen} inputs wrong", wrong.len()));
    Ok(wrong)
}
