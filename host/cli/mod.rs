//! The command line: one file per command.

mod allocator;
mod answers;
mod bench;
mod check;
mod classic_mlp;
mod completions;
mod convert;
mod demo;
mod doctor;
mod eval;
mod explain;
mod interrupt;
mod model_flags;
mod op;
mod options;
mod output;
mod pipeline;
mod predict;
mod quotas;
mod sizes;
mod tour;
mod train;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

pub use self::allocator::Allocator;
use self::options::Options;
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  warpsmith                                    the tour: demos, training, an explanation
  warpsmith demo conv --filter 5 --stride 2    check one kernel against the CPU
  warpsmith op conv.safetensors --out y.safetensors
  warpsmith train --data digits --model cnn --out cnn.safetensors
  warpsmith eval cnn.safetensors --data digits --json
  warpsmith explain cnn.safetensors digits --limit 8 --out why.png

Exit codes: 0 done, 1 a check or the device failed, 2 bad usage or input, 130 Ctrl-C.";

/// Neural-network GPU kernels in Rust: train and explain image classifiers.
#[derive(Parser)]
#[command(name = "warpsmith", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Train a model on a data set
    Train(Box<train::Train>),
    /// Score a model on a data set: accuracy, loss and the confusion matrix
    Eval(eval::Eval),
    /// Name the likeliest classes of pictures or samples
    Predict(predict::Predict),
    /// Show which pixels spoke for and against a class
    Explain(Box<explain::Explain>),
    /// Turn ONNX into safetensors, or convert between a model and the two text formats
    Convert(convert::Convert),
    /// Run kernels on random data and check all of their output against the CPU
    Demo(demo::Demo),
    /// Run one operation, forward and backward, on the tensors of a file
    Op(op::Op),
    /// Check and time the benchmark's workloads on the GPU
    Bench(bench::Bench),
    /// Try the GPU in every precision, and write a short report of errors and times
    Check(check::Check),
    /// Say what this machine has, what it lacks, and how to get it
    Doctor(doctor::Doctor),
    /// Print the script that completes commands and flags in a shell
    Completions(completions::Completions),
    /// Train a 784-512-10 MLP on mnist_train.csv and write its weights as text
    #[command(name = "-train")]
    ClassicTrain(classic_mlp::Start),
    /// Train that MLP further, from its weights file
    #[command(name = "-train-increment")]
    ClassicIncrement(classic_mlp::Increment),
    /// Score that MLP on mnist_test.csv
    #[command(name = "-test")]
    ClassicTest(classic_mlp::Test),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    interrupt::install();
    let Arguments { command, options } = Arguments::parse();
    match quotas::prepare().and_then(|()| run(command, &options)) {
        Ok(()) if interrupt::requested() => ExitCode::from(interrupt::EXIT_CODE),
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error}"));
            ExitCode::from(exit_code(&error))
        }
    }
}

fn run(command: Option<Command>, options: &Options) -> Result<()> {
    let Some(command) = command else { return tour::run(options) };
    match command {
        Command::Train(command) => command.run(options),
        Command::Eval(command) => command.run(options),
        Command::Predict(command) => command.run(options),
        Command::Explain(command) => command.run(options),
        Command::Convert(command) => command.run(options),
        Command::Demo(command) => command.run(options),
        Command::Op(command) => command.run(options),
        Command::Bench(command) => command.run(options),
        Command::Check(command) => command.run(options),
        Command::Doctor(command) => command.run(options),
        Command::Completions(command) => command.run(Arguments::command(), options),
        Command::ClassicTrain(command) => command.run(options),
        Command::ClassicIncrement(command) => command.run(options),
        Command::ClassicTest(command) => command.run(options),
    }
}

fn exit_code(error: &Error) -> u8 {
    match error {
        Error::OutOfMemory { .. } | Error::Device(_) | Error::Numerical(_) => 1,
        Error::Invalid(_) | Error::File { .. } | Error::Unavailable(_) => 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words of each example in a command's help, up to a remark or a redirection.
    fn examples(command: &clap::Command) -> Vec<Vec<String>> {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let words = |line: &str| {
            let words = line.split(' ').take_while(|word| !["", ">"].contains(word));
            words.map(String::from).collect()
        };
        help.lines()
            .map(str::trim)
            .filter(|line| line.starts_with("warpsmith"))
            .map(words)
            .collect()
    }

    #[test]
    fn every_command_has_examples_of_itself_and_they_parse() {
        let program = Arguments::command();
        let chosen = |words: &Vec<String>| match program.clone().try_get_matches_from(words) {
            Ok(matches) => matches.subcommand_name().map(String::from),
            Err(error) => panic!("{}\n{error}", words.join(" ")),
        };
        assert!(Vec::from_iter(examples(&program).iter().map(chosen)).contains(&None));
        for command in program.get_subcommands() {
            let names = Vec::from_iter(examples(command).iter().map(chosen));
            assert!(names.contains(&Some(command.get_name().into())), "{}", command.get_name());
        }
    }
}
