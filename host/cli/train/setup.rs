//! Everything that a run needs before its first step, from the flags or from a checkpoint.

use std::path::{Path, PathBuf};
use std::thread;

use super::earlier_run::EarlierRun;
use super::flags::Train;
use super::inputs::TrainingInputs;
use super::pending_run::{self, PendingRun};
use super::record::{Place, Record};
use crate::cli::options::{Options, word_for};
use crate::cli::{answers, output};
use crate::error::require;
use crate::files::checkpoint::Checkpoint;
use crate::files::data::DIGITS;
use crate::files::model::FOREIGN_EXTENSIONS;
use crate::files::overwrite::{self, Contents};
use crate::files::{atomic, has_extension};
use crate::nn::{Model, Progress};
use crate::{Device, Error, Precision, Result};

pub struct Setup {
    pub device: Device,
    pub out: PathBuf,
    pub record: Record,
    pub inputs: TrainingInputs,
    /// Where an earlier run stopped.
    pub progress: Option<Progress>,
    /// Whether the checkpoint beside `out` is that of another run, which is unfinished.
    pub displaces: bool,
}

impl Setup {
    pub fn fresh(flags: &Train, out: &Path, options: &Options) -> Result<Self> {
        let data = flags.data.as_deref().expect("the parser requires --data with --out");
        let (device, mut inputs) =
            while_opening(|| options.open_device(), || TrainingInputs::fresh(flags, data))?;
        check_outputs(out, flags.plot.as_deref(), &inputs.files)?;
        let is_f64 = answers::needs_f64(&device, &inputs.model, &inputs.data);
        let device = if is_f64 { device.with_precision(Precision::F64) } else { device };
        let mut record = Record {
            data: anchored(data)?,
            test: flags.test.as_deref().map(anchored).transpose()?,
            plot: flags.plot.as_deref().map(anchored).transpose()?,
            fingerprint: inputs.fingerprint.clone(),
            origin: Some(origin(flags, out, &inputs.model)),
            first_loss: None,
            recipe: flags.recipe.for_samples(
                inputs.data.sample_count(),
                flags.from.as_ref().map(|_| &inputs.model),
            ),
            place: Place::of(&device),
            epochs: vec![],
        };
        let earlier = EarlierRun::find(out, &record, &inputs.model);
        let (displaces, mut progress) = (matches!(earlier, EarlierRun::Other), None);
        if let EarlierRun::Same(found) = earlier {
            let (old, model, done) = *found;
            inputs.model = Model { reading: inputs.model.reading, ..model };
            output::note(format_args!(
                "Carrying on the unfinished run with these settings, in epoch {}; to start afresh, \
                 delete {}",
                old.epochs.len() + 1,
                Checkpoint::beside(out).display()
            ));
            note_move(old.place, &device);
            (record.first_loss, record.epochs, progress) = (old.first_loss, old.epochs, Some(done));
        }
        Ok(Self { device, out: out.into(), record, inputs, progress, displaces })
    }

    pub fn resumed(flags: &Train, out: PathBuf, options: &Options) -> Result<Self> {
        if let Some(pending_run) = pending_run::read(&out)? {
            return Self::restarted(pending_run, flags, &out, options);
        }
        let path = Checkpoint::beside(&out);
        let Checkpoint { model, progress, run, history } = Checkpoint::read(&path)?;
        let mut record =
            Record::from_parts(&run, &history).ok_or(Error::file(&path, "is damaged"))?;
        let [data, test, plot] = moved_paths(flags);
        record.data = data?.unwrap_or(record.data);
        record.test = test?.or(record.test);
        record.plot = plot?.or(record.plot);

        let (device, inputs) = while_opening(
            || reopen(record.place, options),
            || TrainingInputs::resumed(model, &record),
        )?;
        if inputs.fingerprint != record.fingerprint {
            let cause = "has changed since the run began; to train on it, start a run with --from";
            return Err(Error::file(&record.data, cause));
        }
        check_outputs(&out, record.plot.as_deref(), &inputs.files)?;
        record.place = Place::of(&device);
        Ok(Self { device, out, record, inputs, progress: Some(progress), displaces: false })
    }

    /// A run that was stopped before its first checkpoint, from its own flags and in its own folder.
    fn restarted(
        pending_run: PendingRun,
        flags: &Train,
        out: &Path,
        options: &Options,
    ) -> Result<Self> {
        output::note("The run was stopped before its first step, so its command runs again");
        let PendingRun { folder, flags: mut own, options: own_options } = pending_run;
        let [data, test, plot] = moved_paths(flags);
        (own.data, own.test, own.plot) =
            (data?.or(own.data), test?.or(own.test), plot?.or(own.plot));
        let out = std::path::absolute(out).map_err(|cause| Error::file(out, cause))?;
        if folder.is_dir() {
            std::env::set_current_dir(&folder).map_err(|cause| Error::file(&folder, cause))?;
        }
        Self::fresh(&own, &out, &own_options.moved_by(options))
    }
}

/// The model that the run writes, when `--resume` names it or its checkpoint.
pub fn resumed_out(named: &Path) -> Result<PathBuf> {
    let is_model = Checkpoint::beside(named).exists();
    let out = Checkpoint::model_of(named).filter(|_| !is_model).unwrap_or(named.into());
    let path = Checkpoint::beside(&out);
    if !path.exists() && !pending_run::exists(&out) {
        let cause = "does not exist, so there is no run to resume; if one was killed as it \
                     began, start it again";
        return Err(Error::file(&path, cause));
    }
    Ok(out)
}

/// Where the first weights come from.
fn origin(flags: &Train, out: &Path, model: &Model) -> String {
    let Some(from) = &flags.from else { return word_for(flags.recipe.init_for(model)) };
    // Each epoch of such a run replaces the weights that it began with.
    let sources = || flags.description.files(from);
    if out.exists() && atomic::check_not_inputs([out.to_owned()], &sources()).is_err() {
        return "in place".into();
    }
    let mut checksum = flate2::Crc::new();
    model.tensors().for_each(|(.., values)| checksum.update(bytemuck::cast_slice(values)));
    format!("{:08x}", checksum.sum())
}

/// What `--data`, `--test` and `--plot` say beside `--resume`.
fn moved_paths(flags: &Train) -> [Result<Option<PathBuf>>; 3] {
    [&flags.data, &flags.test, &flags.plot].map(|path| path.as_deref().map(anchored).transpose())
}

/// A driver takes about as long to start as a data set takes to unpack, so both happen at once.
fn while_opening(
    open: impl FnOnce() -> Result<Device>,
    read: impl FnOnce() -> Result<TrainingInputs> + Send,
) -> Result<(Device, TrainingInputs)> {
    thread::scope(|scope| {
        let reader = scope.spawn(read);
        Ok((open()?, reader.join().expect("reading does not panic")?))
    })
}

/// The device that the run began on, unless it is gone or the flags name another.
fn reopen(place: Place, options: &Options) -> Result<Device> {
    let same = options.leaves_device_open().then(|| Device::open(place.kind, place.tier).ok());
    let device = same.flatten().map_or_else(|| options.open_device(), Ok)?;
    let device = device.with_precision(place.precision);
    // `f32` is also what no flag says.
    if ![Precision::F32, place.precision].contains(&options.precision()) {
        output::note(format_args!(
            "--precision changes nothing: the run stays in {}",
            place.precision
        ));
    }
    note_move(place, &device);
    Ok(device)
}

fn note_move(began: Place, device: &Device) {
    if Place::of(device) != began {
        output::note(format_args!("The run began on {began}; here it will round differently"));
    }
}

pub fn check_outputs(out: &Path, plot: Option<&Path>, inputs: &[PathBuf]) -> Result<()> {
    if has_extension(out, &FOREIGN_EXTENSIONS) {
        return Err(Error::file(out, "train writes safetensors; end the name in .safetensors"));
    }
    overwrite::check(out, Contents::Model, inputs)?;
    atomic::check_writable(&Checkpoint::beside(out), inputs)?;
    let Some(plot) = plot else { return Ok(()) };
    require!(has_extension(plot, &["svg"]), "--plot draws SVG; give it a name that ends in .svg");
    require!(!has_extension(out, &["svg"]), "--out is the model; its name cannot end in .svg");
    atomic::check_writable(plot, inputs)
}

/// A path that means the same to a run resumed from another folder.
fn anchored(path: &Path) -> Result<PathBuf> {
    if path.as_os_str() == DIGITS {
        return Ok(path.into());
    }
    std::path::absolute(path).map_err(|cause| Error::file(path, cause))
}
