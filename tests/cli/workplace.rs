//! A temporary folder to run the program in.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use tempfile::TempDir;

use crate::program::{Run, command, finish};

/// A tensor's name, shape and values.
pub type Filled<'a> = (&'a str, &'a [usize], &'a [f32]);

pub struct Workplace(TempDir);

impl Workplace {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The contents of every file, hidden ones and those in folders too.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut paths) = (BTreeMap::new(), vec![self.0.path().to_owned()]);
        while let Some(path) = paths.pop() {
            match path.read_dir() {
                Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => drop(files.insert(path.clone(), fs::read(path).unwrap())),
            }
        }
        files
    }

    /// The program, here, with the words of `line` as its arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = command();
        command.current_dir(self.0.path()).args(line.split_whitespace());
        command
    }

    pub fn run(&self, line: &str) -> Run {
        finish(&mut self.command(line))
    }

    /// As [`Workplace::command`], under a quota such as `-v 1000` of `ulimit`.
    #[cfg(unix)]
    pub fn command_under(&self, quota: &str, line: &str) -> Command {
        let (program, mut shell) = (command(), Command::new("sh"));
        shell.args(["-c", &format!(r#"ulimit {quota} && exec "$0" "$@""#)]);
        shell.envs(program.get_envs().filter_map(|(key, value)| Some((key, value?))));
        shell.arg(program.get_program()).args(line.split_whitespace()).current_dir(self.0.path());
        shell
    }

    /// Writes a safetensors file of `f32` tensors, each repeating its values to fill its shape.
    pub fn write_tensors(&self, name: &str, metadata: &[(&str, &str)], tensors: &[Filled]) {
        let bytes = |&(_, shape, values): &Filled| {
            let values = values.iter().cycle().take(shape.iter().product());
            Vec::from_iter(values.flat_map(|value| value.to_le_bytes()))
        };
        let bytes = Vec::from_iter(tensors.iter().map(bytes));
        let views = tensors.iter().zip(&bytes).map(|(&(name, shape, _), bytes)| {
            (name, TensorView::new(Dtype::F32, shape.to_vec(), bytes).unwrap())
        });
        let metadata = metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        self.write(name, safetensors::serialize(views, Some(metadata)).unwrap());
    }
}

/// A CSV of noisy 6×6 pictures. The three labels take turns, and tell which third is bright.
pub fn stripes(labels: [&str; 3], rows: usize) -> String {
    let row = |row: usize| {
        let pixel =
            |at: usize| (row * 36 + at) * 89 % 97 + if at / 12 == row % 3 { 150 } else { 0 };
        let pixels: String = (0..36).map(|at| format!(",{}", pixel(at))).collect();
        format!("{}{pixels}\n", labels[row % 3])
    };
    (0..rows).map(row).collect()
}

/// The values of an `f32` tensor in a safetensors file.
pub fn tensor(file: &[u8], name: &str) -> Vec<f32> {
    let file = safetensors::SafeTensors::deserialize(file).unwrap();
    bytemuck::pod_collect_to_vec(file.tensor(name).unwrap().data())
}
