//! Files as people have them, written to a temporary folder and read back.

mod data_sets;
mod models;
#[path = "../../../tests/common/mutate.rs"]
mod mutate;
mod mutations;
mod onnx;
mod pictures;
mod tables;
mod tensors;

use std::fmt::Debug;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::data::{self, Part, Wanted};
use super::inputs::{Batches, Inputs, none_readable};
use crate::Result;
use crate::nn::{Dataset, Model, Samples, Shape};

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn put(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    fn data(&self, name: &str, wanted: Wanted) -> Result<Dataset> {
        Ok(data::read(&self.path(name), Part::Training, wanted)?.data)
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(vec![], Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn idx(sizes: &[u32], values: &[u8]) -> Vec<u8> {
    let header = [0x800 + sizes.len() as u32].into_iter().chain(sizes.iter().copied());
    header.flat_map(u32::to_be_bytes).chain(values.iter().copied()).collect()
}

fn pixels(shape: Shape, values: &[u8], labels: &[u32]) -> Dataset {
    Dataset::new(shape, Samples::Pixels(values.to_vec()), Some(labels.to_vec())).unwrap()
}

/// A model with three classes, which may have names.
fn classifier(input: Shape, names: &[&str]) -> Model {
    let mut model = Model::sequential(input, "dense:3").unwrap();
    model.classes = names.iter().map(|&name| name.into()).collect();
    model
}

#[track_caller]
fn assert_refused(result: Result<impl Debug>, cause: &str) {
    let message = result.expect_err(cause).to_string();
    assert!(message.contains(cause), "no {cause:?} in {message:?}");
}

/// Reads inputs two at a time, and returns each one's name and values, and the failures.
fn read_inputs(paths: &[PathBuf], model: &Model) -> Result<(Vec<String>, Vec<f32>, Vec<String>)> {
    let inputs = Inputs::list(paths, model, false)?;
    let (all, mut names, mut values) = (Vec::from_iter(&inputs.samples), vec![], vec![]);
    let mut batches = Batches::new(&inputs, &all, model, usize::MAX);
    while let Some(batch) = batches.next(2)? {
        names.extend(batch.inputs.iter().map(|input| input.name.clone()));
        values.extend(batch.data.normalized::<f32>(0..batch.inputs.len(), model)?);
    }
    if names.is_empty() {
        return Err(none_readable(batches.failures));
    }
    Ok((names, values, batches.failures.iter().map(ToString::to_string).collect()))
}
