//! Explains inputs while later ones are decoded, and earlier ones are drawn and written.

use std::ops::ControlFlow;
use std::path::Path;

use rayon::prelude::*;
use serde_json::Value;

use super::bounds::BoundsWatch;
use super::destination::{Destination, Kind};
use super::report::Report;
use crate::cli::output::{self, printable};
use crate::cli::{answers, interrupt, pipeline};
use crate::explain::{BatchExplainer, Findings, Questions, Spares};
use crate::files::inputs::{Batch, Batches, Input, Inputs, none_readable};
use crate::nn::{Model, Samples};
use crate::{Device, Error, Real, Result};

pub struct Job<'a> {
    pub model: &'a Model,
    pub questions: Questions,
    pub inputs: &'a Inputs,
    /// The first `limit` of these that can be read are explained.
    pub chosen: &'a [&'a Input],
    pub limit: usize,
    pub kind: Kind,
    pub out: &'a Path,
    /// Of a page.
    pub title: &'a str,
}

impl Job<'_> {
    /// Returns the result as JSON and as text. Pictures that cannot be read join the `failures`.
    pub fn run(
        &self,
        device: &Device,
        report: Report,
        failures: &mut Vec<Error>,
    ) -> Result<(Value, String)> {
        if self.chosen.is_empty() {
            return Ok((
                report.finish(&[], None).0,
                "Nothing to explain, so nothing was written".into(),
            ));
        }
        let is_f64 = answers::inputs_need_f64(device, self.model, self.inputs);
        let run = if is_f64 { Self::run_in::<f64> } else { Self::run_in::<f32> };
        run(self, device, report, failures)
    }

    fn run_in<T: Real>(
        &self,
        device: &Device,
        mut report: Report,
        failures: &mut Vec<Error>,
    ) -> Result<(Value, String)> {
        let Self { model, questions, .. } = self;
        let mut batches = Batches::new(self.inputs, self.chosen, model, self.limit);
        // Ctrl-C must leave no draft behind, which may have gigabytes.
        if matches!(self.kind, Kind::Tensors | Kind::Folder) {
            interrupt::defer();
        }
        let mut destination = Destination::open::<T>(self, batches.most())?;
        let mut explainer =
            BatchExplainer::<T>::new(device, model, questions.clone(), batches.most())?;
        let (mut bounds, spares) = (BoundsWatch::new(model, questions)?, Spares::default());
        let (size, mut done) = (explainer.batch, 0);

        let read = || {
            let Some(Batch { inputs, data }) = batches.next(size)? else { return Ok(None) };
            let mut x = spares.take(inputs.len() * model.input.elements())?;
            data.normalize_into(0, model, &mut x);
            if !matches!(data.samples, Samples::Pixels(_)) {
                bounds.look_at(&inputs, &x);
            }
            Ok(Some((inputs, x)))
        };
        let compute = |(inputs, x): (Vec<_>, _)| {
            let labels: Option<Vec<_>> = inputs.iter().map(|input: &&Input| input.label).collect();
            Ok((inputs, explainer.findings(x, labels.as_deref(), &spares)?))
        };
        let write = |(inputs, findings): (Vec<&Input>, Findings<T>)| {
            // Tensors need no core but this one, so they go first, while the others decode.
            let files = destination.add(&inputs, &findings)?;
            let case = |row: usize, is_drawn| {
                findings.case(row, &inputs[row].name, inputs[row].label, is_drawn)
            };
            let previews = report.previews_left;
            let cases: Vec<_> =
                (0..inputs.len()).into_par_iter().map(|row| case(row, row < previews)).collect();
            if let Some(case) = cases.iter().find(|case| !case.is_finite()) {
                let result = format!("a logit or a relevance of {} is not finite", case.name);
                return Err(answers::not_finite(printable(&result), model));
            }
            cases.iter().enumerate().for_each(|(row, case)| report.add(case, files.get(row)));
            done += cases.len();
            findings.recycle(&spares);
            Ok(ControlFlow::Continue(()))
        };
        pipeline::run(read, compute, write)?;

        batches.note().iter().for_each(output::note);
        failures.extend(batches.failures);
        if interrupt::requested() {
            failures.clear();
            return Ok(Default::default());
        }
        if done == 0 {
            return Err(none_readable(std::mem::take(failures)));
        }
        let written = destination.close(&explainer.curves)?;
        Ok(report.finish(&explainer.curves, written))
    }
}
