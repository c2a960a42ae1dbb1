//! Writes a run's files on another thread, while the next epoch trains.

use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use super::curves;
use super::record::Record;
use crate::files::atomic;
use crate::files::checkpoint::Checkpoint;
use crate::nn::Snapshot;
use crate::{Error, Real, Result};

pub struct Saver<T> {
    pub out: PathBuf,
    writer: Option<JoinHandle<Result<()>>>,
    /// The latest state, if the writer was busy when it came.
    waiting: Option<Snapshot<T>>,
}

impl<T: Real> Saver<T> {
    pub fn new(out: PathBuf) -> Self {
        Self { out, writer: None, waiting: None }
    }

    /// Starts to save this state. If epochs come faster than the disk takes them, it waits, and a
    /// later one may take its place.
    pub fn save(&mut self, state: Snapshot<T>, record: &Record) -> Result<()> {
        self.waiting = Some(state);
        if self.writer.as_ref().is_none_or(JoinHandle::is_finished) {
            self.start(record)?;
        }
        Ok(())
    }

    /// Waits until the latest state is on disk. `record` is the one that came with it.
    pub fn finish(&mut self, record: &Record) -> Result<()> {
        self.start(record)?;
        self.join()
    }

    fn start(&mut self, record: &Record) -> Result<()> {
        self.join()?;
        let Some(state) = self.waiting.take() else { return Ok(()) };
        let (out, record) = (self.out.clone(), record.clone());
        let writer = thread::Builder::new().spawn(move || write(&out, state, &record));
        self.writer = Some(writer.map_err(|_| Error::OutOfMemory { on_host: true, bytes: None })?);
        Ok(())
    }

    fn join(&mut self) -> Result<()> {
        self.writer.take().map_or(Ok(()), |writer| writer.join().expect("saving does not panic"))
    }
}

/// Writes the checkpoint and, once a step has been made, the model and the plot.
fn write<T: Real>(out: &Path, state: Snapshot<T>, record: &Record) -> Result<()> {
    let (model, progress) = state.unpack()?;
    let (run, history) = (record.to_text(), record.history());
    let checkpoint = Checkpoint { model, progress, run, history };
    checkpoint.write(&Checkpoint::beside(out))?;
    if checkpoint.progress.steps_done > 0 {
        checkpoint.model.save(out)?;
    }
    match record.plot.as_ref().filter(|_| !record.epochs.is_empty()) {
        Some(plot) => atomic::write(plot, curves::svg(&record.epochs).as_bytes()),
        None => Ok(()),
    }
}
