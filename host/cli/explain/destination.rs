//! The files that `explain` writes.

use std::collections::HashMap;
use std::path::Path;

use crate::error::require;
use crate::explain::flipping::Curve;
use crate::explain::heatmap::{self, Painter};
use crate::explain::page::Page;
use crate::explain::{Case, Questions};
use crate::files::inputs::Inputs;
use crate::files::overwrite::{self, Contents};
use crate::files::tensors::TensorWriter;
use crate::files::{atomic, has_extension};
use crate::nn::{Model, Shape};
use crate::{Error, Result};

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
    kind: Kind,
    path: &'a Path,
    title: &'a str,
    model: &'a Model,
    rules: Vec<String>,
    /// What goes into the one file at the end.
    cases: Vec<Case>,
    file_names: FileNames,
}

impl<'a> Destination<'a> {
    /// Checks, before any work, that the results can be written.
    pub fn open(
        kind: Kind,
        path: &'a Path,
        title: &'a str,
        model: &'a Model,
        inputs: &Inputs,
        questions: &Questions,
    ) -> Result<Self> {
        let each = questions.rules.len() * questions.targets.len();
        let maps =
            each * if matches!(kind, Kind::Picture | Kind::Page) { inputs.names.len() } else { 1 };
        require!(maps <= MAX_MAPS, "{maps} maps in one file are past the limit of {MAX_MAPS}");
        require!(
            kind != Kind::Tensors || each == 1,
            "a .safetensors file holds one map for each input; give one --rule and one --target"
        );
        match kind {
            Kind::Nothing => {}
            Kind::Folder => {
                let no_folder = |error| Error::file(path, format!("cannot be a folder: {error}"));
                std::fs::create_dir_all(path).map_err(no_folder)?;
                let mut file_names = FileNames::default();
                let planned = inputs.names.iter().map(|name| path.join(file_names.next_for(name)));
                atomic::check_not_inputs(planned, &inputs.files)?;
            }
            Kind::Picture | Kind::Page | Kind::Tensors => {
                overwrite::check(path, Contents::Results, &inputs.files)?
            }
        }
        let rules = questions.rules.iter().map(|(name, _)| name.clone()).collect();
        Ok(Self {
            kind,
            path,
            title,
            model,
            rules,
            cases: vec![],
            file_names: FileNames::default(),
        })
    }

    pub fn add(&mut self, mut case: Case) -> Result<()> {
        match self.kind {
            Kind::Nothing => {}
            Kind::Folder => {
                let path = self.path.join(self.file_names.next_for(&case.name));
                self.write_picture(&path, &[case])?;
            }
            Kind::Tensors => {
                case.x = vec![];
                self.cases.push(case);
            }
            Kind::Picture | Kind::Page => self.cases.push(case),
        }
        Ok(())
    }

    /// Writes what is left to write, and returns the path if there is one.
    pub fn close(self, curves: &[Curve]) -> Result<Option<&'a Path>> {
        let Self { path, title, model, .. } = self;
        match self.kind {
            Kind::Nothing => return Ok(None),
            Kind::Folder => {}
            Kind::Picture => self.write_picture(path, &self.cases)?,
            Kind::Page => {
                let page = Page { title, model, rules: &self.rules, cases: &self.cases, curves };
                atomic::write_with(path, |out| write!(out, "{page}"))?;
            }
            Kind::Tensors => self.write_tensors()?,
        }
        Ok(Some(path))
    }

    fn write_picture(&self, path: &Path, cases: &[Case]) -> Result<()> {
        let painter = Painter::new(self.model);
        let rows: Vec<_> = cases.iter().flat_map(|case| case.panels(&painter)).collect();
        atomic::write(path, &heatmap::png(&heatmap::grid(&rows)))
    }

    fn write_tensors(&self) -> Result<()> {
        let (count, Shape { channels, height, width }) = (self.cases.len(), self.model.input);
        let mut file = TensorWriter::default();
        let mut put = |name, shape: &[usize], of: fn(&Case) -> &Vec<f64>| {
            let values = Vec::from_iter(self.cases.iter().flat_map(of).copied());
            file.in_precision(self.model.is_f64, name, shape, values);
        };
        let shape = [count, channels, height, width];
        let shape = if height * width == 1 { &shape[..2] } else { &shape };
        put("relevance", shape, |case| &case.targets[0].maps[0]);
        put("logits", &[count, self.cases[0].logits.len()], |case| &case.logits);
        let targets: Vec<_> = self.cases.iter().map(|case| case.targets[0].class as i64).collect();
        file.integers("target", &[count], targets).metadata("rule", &self.rules[0]).write(self.path)
    }
}

/// Names a folder's pictures. It counts each name's uses, in lower case as some file systems see it.
#[derive(Default)]
struct FileNames(HashMap<String, usize>);

impl FileNames {
    /// `cat.relevance.png` for `cat.jpg`, and `cat.relevance-2.png` for another cat.
    fn next_for(&mut self, input: &str) -> String {
        // A sample of a data set is `FILE[INDEX]`.
        let sample = input.strip_suffix(']').and_then(|name| name.rsplit_once('['));
        let (file, index) = sample.map_or((input, String::new()), |(f, i)| (f, format!("-{i}")));
        let stem = Path::new(file).file_stem().unwrap_or_default().to_string_lossy();
        let name = format!("{}{index}.relevance", &stem[..stem.floor_char_boundary(200)]);
        match self.0.entry(name.to_lowercase()).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => format!("{name}.png"),
            uses => format!("{name}-{uses}.png"),
        }
    }
}
