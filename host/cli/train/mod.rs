//! `train`: epoch after epoch, with a checkpoint after each.

mod curves;
mod divergence;
mod earlier_run;
mod flags;
mod inputs;
mod lock;
mod pending_run;
mod record;
mod saver;
mod setup;

use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use self::divergence::Watch;
pub use self::flags::Train;
use self::inputs::TrainingInputs;
use self::lock::Lock;
use self::record::{Epoch, Mark, PARTS, Record};
use self::saver::Saver;
use self::setup::Setup;
use super::options::{Options, word_for};
use super::{interrupt, output};
use crate::files::checkpoint::Checkpoint;
use crate::files::model::companions_of;
use crate::files::some_of;
use crate::nn::{Exam, Model, Resident, Snapshot, Trainer};
use crate::{Error, Precision, Real, Result, Score};

/// The host looks at the device about this often, for the progress bar, Ctrl-C and NaN.
const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Train {
    pub fn run(self, options: &Options) -> Result<()> {
        let started = Instant::now();
        let (out, _lock, run) = match (&self.resume, &self.out) {
            (Some(named), _) => {
                let out = setup::resumed_out(named)?;
                let lock = Lock::take(&out)?;
                let setup = Setup::resumed(&self, out, options)?;
                (setup.out.clone(), lock, begin(setup)?)
            }
            (None, Some(out)) => {
                // A run may replace the model that it starts from, but not the files that go with that.
                let mut named = self.from.as_deref().map(companions_of).unwrap_or_default();
                named.extend(self.data.iter().chain(&self.test).cloned());
                setup::check_outputs(out, self.plot.as_deref(), &named)?;
                let lock = Lock::take(out)?;
                let prepare = || begin(Setup::fresh(&self, out, options)?);
                (out.clone(), lock, pending_run::keep_during(out, prepare)?)
            }
            (None, None) => unreachable!("the parser requires --resume or --out"),
        };
        report(&run()?, &out, started.elapsed(), options)
    }
}

/// A run that nothing can refuse any more. Calling it trains.
type Accepted = Box<dyn FnOnce() -> Result<Record>>;

fn begin(setup: Setup) -> Result<Accepted> {
    Ok(match setup.device.precision() {
        Precision::F64 => Run::<f64>::new(setup).map(|run| Box::new(|| run.finish()))?,
        _ => Run::<f32>::new(setup).map(|run| Box::new(|| run.finish()))?,
    })
}

/// A run under way.
struct Run<T: Real> {
    trainer: Trainer<T>,
    test: Option<(Exam<T>, Resident<T>)>,
    record: Record,
    saver: Saver<T>,
    /// See [`Setup::displaces`].
    displaces: bool,
    watch: Watch<T>,
    /// How many steps to queue before the host next waits for the device.
    stride: usize,
    /// What to say if the loss stops being finite.
    advice: String,
}

impl<T: Real> Run<T> {
    fn new(setup: Setup) -> Result<Self> {
        let Setup { device, out, mut record, inputs, progress, displaces } = setup;
        let TrainingInputs { model, data, test, .. } = inputs;
        let samples = data.sample_count();
        let advice = match data.sample_not_finite() {
            Some(sample) => format!("Mend sample {sample} of the data, which is not finite"),
            None if device.precision() == Precision::F16 => {
                "Try --precision bf16, whose numbers reach past 65,504, or a lower --lr".into()
            }
            None => "Try a lower --lr, or --clip".into(),
        };
        let trainer = Trainer::<T>::new(&device, &model, data, &record.recipe);
        if matches!(trainer, Err(Error::OutOfMemory { .. })) {
            output::note("The run does not fit; a smaller --batch, model or data set needs less");
        }
        let mut trainer = trainer?;
        if let Some(progress) = progress {
            let damaged = |cause| match cause {
                Error::Invalid(_) => {
                    Error::file(&Checkpoint::beside(&out), format!("is damaged: {cause}"))
                }
                other => other,
            };
            trainer.restore(&progress).map_err(damaged)?;
        }
        let test = test.map(|test| {
            let test = Resident::new(trainer.network(), test)?;
            Ok::<_, Error>((Exam::whole(trainer.network(), &test)?, test))
        });
        let test = test.transpose()?;
        let watch = Watch::new(&mut trainer, &model, &mut record.first_loss)?;
        announce(&model, samples, &record);
        Ok(Self {
            trainer,
            test,
            record,
            saver: Saver::new(out),
            displaces,
            watch,
            stride: 1,
            advice,
        })
    }

    fn finish(mut self) -> Result<Record> {
        interrupt::defer();
        let outcome = self.all_epochs();
        self.saver.finish(&self.record)?;
        let Err(Error::Numerical(cause)) = outcome else { return outcome.map(|()| self.record) };
        let kept = match self.record.epochs.len() {
            0 => "holds no epoch of this run".into(),
            good => format!("keeps epoch {good}"),
        };
        let out = self.saver.out.display();
        Err(Error::Numerical(format!("{cause}; {out} {kept}. {}", self.advice)))
    }

    fn all_epochs(&mut self) -> Result<()> {
        if self.displaces {
            earlier_run::keep_aside(&self.saver.out)?;
        }
        self.save()?;
        pending_run::remove(&self.saver.out)?;
        let total = self.record.recipe.epochs;
        // A run may recover from a high loss, so it goes on, but saves nothing meanwhile.
        let (mut unsaved, mut verdict) = (vec![], Ok(()));
        for number in (self.record.epochs.len() + 1..=total).take_while(|_| !interrupt::requested())
        {
            let title = format!("epoch {number:>0$}/{total}", total.to_string().len());
            let epoch = self.epoch(&title)?;
            let state = self.finite_state(number)?;
            unsaved.extend(epoch);
            verdict = self.watch.judge(
                &mut self.trainer,
                number,
                epoch.and_then(|epoch| epoch.marks[0]),
            )?;
            if verdict.is_ok() {
                self.record.epochs.append(&mut unsaved);
                self.saver.save(state, &self.record)?;
            }
            if let Some(epoch) = epoch {
                output::note(format_args!("{title}: {epoch}"));
            }
        }
        verdict.map_err(Error::Numerical)?;
        self.watch.doubt().filter(|_| !interrupt::requested()).iter().for_each(output::note);
        Ok(())
    }

    /// Trains to the end of the epoch and scores it, unless Ctrl-C comes first.
    fn epoch(&mut self, title: &str) -> Result<Option<Epoch>> {
        let steps = self.trainer.steps_per_epoch();
        let (started, first) = (Instant::now(), self.trainer.steps_done() % steps);
        let bar = progress_bar(title, steps);
        let score = loop {
            let looked = Instant::now();
            let score = self.trainer.run_steps(self.stride)?;
            let done = self.trainer.steps_done() % steps;
            if done == 0 {
                break score;
            }
            if interrupt::requested() {
                return Ok(None);
            }
            if looked.elapsed() < LOOK_EVERY / 2 {
                self.stride *= 2;
            }
            bar.set_message(format!("loss {:.4}", score.loss));
            bar.set_position(done as u64);
        };
        let samples = score.samples.saturating_sub(first * self.record.recipe.batch);
        let samples_per_second = samples as f64 / started.elapsed().as_secs_f64();
        let test = self.test.as_mut().map(|(exam, data)| self.trainer.score(exam, data));
        let scores: [Option<Score>; 3] = [Some(score), self.trainer.validate()?, test.transpose()?];
        Ok(Some(Epoch { marks: scores.map(|score| score.map(Mark::from)), samples_per_second }))
    }

    fn save(&mut self) -> Result<()> {
        let state = self.finite_state(self.record.epochs.len() + 1)?;
        self.saver.save(state, &self.record)?;
        self.saver.finish(&self.record)
    }

    /// An epoch's last update comes after its last loss, so the weights need a check of their own.
    fn finite_state(&mut self, epoch: usize) -> Result<Snapshot<T>> {
        let state = self.trainer.snapshot()?;
        if let Some(tensor) = state.tensor_not_finite()? {
            return Err(Error::Numerical(format!(
                "`{tensor}` turned NaN or infinite in epoch {epoch}"
            )));
        }
        Ok(state)
    }
}

/// Draws only on a terminal.
fn progress_bar(title: &str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix}: {bar:30} {pos}/{len} {msg}, {eta} left");
    ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is valid"))
        .with_prefix(title.to_owned())
        .with_finish(ProgressFinish::AndClear)
}

fn announce(model: &Model, samples: usize, record: &Record) {
    let Record { recipe, place, .. } = record;
    let layers = model.layer_list().unwrap_or_else(|| format!("{} layers", model.nodes.len()));
    output::note(format_args!("Model: {layers} ({} weights)", model.parameter_count()));
    if !model.classes.is_empty() {
        output::note(format_args!("{} classes: {}", model.classes.len(), some_of(&model.classes)));
    }
    output::note(format_args!(
        "Training on {place}: {samples} samples of shape {}, batch {}, {} at {} ({})",
        model.input,
        recipe.batch.min(samples),
        word_for(recipe.method),
        recipe.rate,
        word_for(recipe.schedule)
    ));
}

fn report(record: &Record, out: &Path, elapsed: Duration, options: &Options) -> Result<()> {
    let (done, total, out) = (record.epochs.len(), record.recipe.epochs, out.display());
    let mut json = record.epochs.last().map_or(json!({}), |epoch| epoch.to_json());
    json["out"] = out.to_string().into();
    json["device"] = record.place.kind.to_string().into();
    json["seconds"] = elapsed.as_secs_f64().into();
    json["finished"] = (done >= total).into();
    json["epochs"] = record.epochs.iter().map(|epoch| epoch.to_json()).collect();
    let text = match record.epochs.last().filter(|_| done >= total) {
        Some(last) => {
            let marks = PARTS.iter().zip(last.marks).filter_map(|(part, mark)| Some((part, mark?)));
            let accuracies: Vec<String> = marks
                .map(|(part, mark)| format!("{part} accuracy {:.2}%", 100.0 * mark.accuracy))
                .collect();
            format!("Wrote {out} in {:.1} s: {}", elapsed.as_secs_f64(), accuracies.join(", "))
        }
        None => format!(
            "Saved in epoch {} of {total}; `train --resume` with {out} carries on",
            done + 1
        ),
    };
    options.report(json, text)
}
