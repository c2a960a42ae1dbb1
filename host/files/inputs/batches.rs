//! Reading the inputs a batch at a time, so that a folder of any size takes little memory.

use std::path::Path;

use rayon::prelude::*;

use super::{Input, Inputs, Source};
use crate::files::data::folders::{self, Decoded};
use crate::files::{Parsed, picture};
use crate::nn::{Dataset, Model, Samples, Shape};
use crate::{Error, Result};

/// Some inputs, and their samples in the model's input shape.
pub struct Batch<'a> {
    pub inputs: Vec<&'a Input>,
    pub data: Dataset,
}

pub struct Batches<'a> {
    model: &'a Model,
    sets: &'a [Dataset],
    waiting: &'a [&'a Input],
    /// How many more samples are wanted.
    wanted: usize,
    dim: Vec<&'a Path>,
    /// The pictures that could not be read.
    pub failures: Vec<Error>,
}

impl Input {
    fn set(&self) -> Option<usize> {
        if let Source::Row { set, .. } = self.source { Some(set) } else { None }
    }
}

impl<'a> Batches<'a> {
    /// Prepares to read the first `limit` of the `chosen` inputs that can be read.
    pub fn new(
        inputs: &'a Inputs,
        chosen: &'a [&'a Input],
        model: &'a Model,
        limit: usize,
    ) -> Self {
        Self {
            model,
            sets: &inputs.sets,
            waiting: chosen,
            wanted: limit,
            dim: vec![],
            failures: vec![],
        }
    }

    /// The most samples that are still to come.
    pub fn most(&self) -> usize {
        self.wanted.min(self.waiting.len())
    }

    /// The next samples, `size` at most. They are all pictures, or all from one data set.
    pub fn next(&mut self, size: usize) -> Result<Option<Batch<'a>>> {
        while self.most() > 0 {
            let set = self.waiting[0].set();
            let alike = self
                .waiting
                .iter()
                .take(size.min(self.wanted))
                .take_while(|input| input.set() == set);
            let (inputs, rest) = self.waiting.split_at(alike.count());
            self.waiting = rest;
            let batch = match set {
                Some(set) => Some(self.rows(&self.sets[set], inputs)?),
                None => self.pictures(inputs).map_err(|cause| Error::Invalid(cause.to_string()))?,
            };
            if let Some(batch) = batch {
                self.wanted -= batch.inputs.len();
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// What there is to say about the pictures so far.
    pub fn note(&self) -> Option<String> {
        picture::dim_note(&self.dim)
    }

    fn pictures(&mut self, inputs: &[&'a Input]) -> Parsed<Option<Batch<'a>>> {
        let file = |input: &&'a Input| match &input.source {
            Source::Picture(file) => Some(file.as_path()),
            Source::Row { .. } => None,
        };
        let (files, shape) = (
            Vec::from_iter(inputs.iter().filter_map(file)),
            folders::picture_shape(self.model.input)?,
        );
        let Decoded { pixels, failures, dim } =
            folders::decode_all(&files, shape, self.model.reading.fit)?;
        self.dim.extend(dim.into_iter().map(|at| files[at]));
        let mut inputs = inputs.to_vec();
        for &(at, _) in failures.iter().rev() {
            inputs.remove(at);
        }
        self.failures.extend(failures.into_iter().map(|(_, error)| error));
        if inputs.is_empty() {
            return Ok(None);
        }
        let data =
            Dataset::new(shape, Samples::Pixels(pixels), None)?.reshaped(self.model.input)?;
        Ok(Some(Batch { inputs, data }))
    }

    fn rows(&self, set: &Dataset, inputs: &[&'a Input]) -> Result<Batch<'a>> {
        let row = |input: &&Input| match input.source {
            Source::Row { row, .. } => Some(row),
            Source::Picture(_) => None,
        };
        let mut data = set.unlabelled_selection(&Vec::from_iter(inputs.iter().filter_map(row)))?;
        if let (Samples::Pixels(pixels), Some(to)) = (&data.samples, resizing(set, self.model)) {
            let (from, fit) = (set.shape, self.model.reading.fit);
            let samples = pixels.par_chunks(from.elements());
            let resized = samples.flat_map_iter(|sample| picture::refit(sample, from, to, fit));
            data = Dataset::new(to, Samples::Pixels(resized.collect()), None)?;
        }
        Ok(Batch { inputs: inputs.to_vec(), data: data.reshaped(self.model.input)? })
    }
}

/// The shape that a data set's pictures are brought to, if they have another than the model's.
pub fn resizing(data: &Dataset, model: &Model) -> Option<Shape> {
    let are_pictures = matches!((&data.samples, data.shape.channels), (Samples::Pixels(_), 1 | 3));
    model.input.as_picture().filter(|&to| are_pictures && ![model.input, to].contains(&data.shape))
}
