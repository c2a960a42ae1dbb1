//! The files that `explain` writes.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::job::Job;
use crate::cli::output;
use crate::error::require;
use crate::explain::flipping::Curve;
use crate::explain::page::Page;
use crate::explain::{Case, Findings, sheet};
use crate::files::atomic::{self, Draft};
use crate::files::has_extension;
use crate::files::inputs::Input;
use crate::files::tensors::TensorStream;
use crate::nn::Shape;
use crate::{Error, Real, Result};

/// The most bytes of an input's name that a picture's name takes over.
const MAX_STEM: usize = 200;

/// The most maps in one picture or page.
const MAX_MAPS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Nothing,
    Picture,
    Page,
    Tensors,
    Folder,
}

impl Kind {
    pub fn of(out: Option<&Path>) -> Result<Self> {
        let Some(out) = out else { return Ok(Self::Nothing) };
        let names_folder = out.to_string_lossy().ends_with(std::path::is_separator);
        Ok(match () {
            _ if names_folder || out.is_dir() || out.extension().is_none() => Self::Folder,
            _ if has_extension(out, &["png"]) => Self::Picture,
            _ if has_extension(out, &["html", "htm"]) => Self::Page,
            _ if has_extension(out, &["safetensors"]) => Self::Tensors,
            _ => {
                return Err(Error::file(out, "--out takes .png, .html, .safetensors or a folder/"));
            }
        })
    }

    pub fn is_one_file(self) -> bool {
        matches!(self, Self::Picture | Self::Page | Self::Tensors)
    }

    /// As many inputs as one can look at in such a file.
    pub fn usual_limit(self) -> usize {
        match self {
            Self::Picture => 64,
            Self::Page => 16,
            Self::Nothing | Self::Tensors | Self::Folder => usize::MAX,
        }
    }
}

pub struct Destination<'a> {
    job: &'a Job<'a>,
    rules: Vec<String>,
    /// What goes into a picture or a page at the end.
    cases: Vec<Case>,
    tensors: Option<TensorStream>,
    file_names: FileNames,
}

impl<'a> Destination<'a> {
    /// Checks, before any work, that the results for `count` inputs can be written.
    pub fn open<T: Real>(job: &'a Job, count: usize) -> Result<Self> {
        let Job { kind, out, questions, .. } = job;
        let each = questions.rules.len() * questions.targets.len();
        let maps = each * if matches!(kind, Kind::Picture | Kind::Page) { count } else { 1 };
        require!(maps <= MAX_MAPS, "{maps} maps in one file are past the limit of {MAX_MAPS}");
        require!(
            *kind != Kind::Tensors || each == 1,
            "a .safetensors file holds one map for each input; give one --rule and one --target"
        );
        if *kind == Kind::Folder {
            create_folder(out)?;
            let mut file_names = FileNames::default();
            let planned =
                job.chosen.iter().map(|input| out.join(file_names.next_for(&input.place)));
            atomic::check_not_inputs(planned, &job.inputs.files)?;
        }
        let tensors =
            (*kind == Kind::Tensors).then(|| start_tensors::<T>(job, count)).transpose()?;
        let rules = questions.rules.iter().map(|(name, _)| name.clone()).collect();
        Ok(Self { job, rules, cases: vec![], tensors, file_names: FileNames::default() })
    }

    /// Takes a batch. If each input gets a file of its own, it returns those; one that is not
    /// finite gets none.
    pub fn add<T: Real>(
        &mut self,
        inputs: &[&Input],
        findings: &Findings<T>,
    ) -> Result<Vec<PathBuf>> {
        let case = |row: usize| findings.case(row, &inputs[row].name, inputs[row].label, true);
        if let Some(tensors) = &mut self.tensors {
            let (names, target) =
                (Vec::from_iter(inputs.iter().map(|input| &input.name[..])), &findings.targets[0]);
            let classes = target.classes.iter().map(|&class| class as i64).collect();
            let labels =
                inputs.iter().map(|input| input.label.map_or(-1, |label| label as i64)).collect();
            tensors.add(&names, &[&target.maps[0], &findings.logits], &[classes, labels])?;
        } else if self.job.kind == Kind::Folder {
            let files = inputs
                .iter()
                .map(|input| self.job.out.join(self.file_names.next_for(&input.place)));
            let files = Vec::from_iter(files);
            let folders = files.chunk_by(|one, next| one.parent() == next.parent());
            folders.filter_map(|files| files[0].parent()).try_for_each(create_folder)?;
            let rows = files.par_iter().enumerate().with_max_len(1);
            let failure = rows.find_map_first(|(row, file)| {
                self.write_picture(file, &[Some(case(row)).filter(Case::is_finite)?]).err()
            });
            return failure.map_or(Ok(files), Err);
        } else if self.job.kind != Kind::Nothing {
            self.cases.extend((0..inputs.len()).map(case));
        }
        Ok(vec![])
    }

    /// Writes what is left to write, and returns the path if there is one.
    pub fn close(mut self, curves: &[Curve]) -> Result<Option<&'a Path>> {
        let Job { kind, out, title, model, .. } = *self.job;
        self.tensors.take().map(TensorStream::finish).transpose()?;
        match kind {
            Kind::Nothing => return Ok(None),
            Kind::Folder | Kind::Tensors => {}
            Kind::Picture => self.write_picture(out, &self.cases)?,
            Kind::Page => {
                let page = Page { title, model, rules: &self.rules, cases: &self.cases, curves };
                atomic::write_with(out, |out| write!(out, "{page}"))?;
            }
        }
        Ok(Some(out))
    }

    fn write_picture(&self, path: &Path, cases: &[Case]) -> Result<()> {
        let rows: Vec<_> =
            cases.par_iter().flat_map_iter(|case| case.rows(self.job.model, &self.rules)).collect();
        let (bytes, draft) = (sheet::png(&sheet::draw(&rows)), Draft::beside(path)?);
        draft.with_file(|mut file| file.write_all(&bytes))?;
        draft.keep()
    }
}

fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path)
        .map_err(|error| Error::file(path, format!("cannot be a folder: {error}")))
}

fn start_tensors<T: Real>(job: &Job, count: usize) -> Result<TensorStream> {
    let Shape { channels, height, width } = job.model.input;
    let map = &[channels, height, width][..if height * width == 1 { 1 } else { 3 }];
    let reals = [("relevance", map), ("logits", &[job.model.output_shape().elements()])];
    let has_labels = job.chosen.iter().any(|input| input.label.is_some());
    let integers = &["target", "label"][..1 + usize::from(has_labels)];
    let names = (job.chosen.iter().map(|input| input.name.as_str()), count);
    let metadata = [("rule", &job.questions.rules[0].0[..])];
    let file = TensorStream::create::<T>(job.out, &reals, integers, &metadata, names)?;
    file.note().iter().for_each(output::note);
    Ok(file)
}

/// Names a folder's pictures. It counts each name's uses, in lower case as some file systems see it.
#[derive(Default)]
struct FileNames(HashMap<String, usize>);

impl FileNames {
    /// `pets/cat.relevance.png` for `pets/cat`, and `pets/cat.relevance-2.png` for another.
    fn next_for(&mut self, place: &Path) -> PathBuf {
        let mut name = place.file_name().unwrap_or_default().to_owned();
        if name.len() > MAX_STEM {
            let stem = name.to_string_lossy();
            name = OsString::from(&stem[..stem.floor_char_boundary(MAX_STEM)]);
        }
        let folder = place.parent().unwrap_or(place);
        let key = crate::files::path_text(&folder.join(&name)).to_lowercase();
        name.push(match self.0.entry(key).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => ".relevance.png".into(),
            uses => format!(".relevance-{uses}.png"),
        });
        folder.join(name)
    }
}
