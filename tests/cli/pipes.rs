//! Every command, with its output in a pipe: open, closed, or with colour asked for.

use std::io::{PipeWriter, pipe};

use crate::program::finish;
use crate::workplace::{Workplace, stripes};

/// A call of each command, with its exit code and the file that it writes. Later ones read what
/// earlier ones wrote.
const CALLS: [(&str, i32, Option<&str>); 17] = [
    ("--help", 0, None),
    ("--version", 0, None),
    ("--no-such-flag", 2, None),
    ("completions bash", 0, None),
    ("doctor", 0, None),
    ("bench", 2, None),
    ("check", 2, None),
    ("demo dense --batch 1 --inputs 8", 0, None),
    ("op dense --out y.safetensors", 0, Some("y.safetensors")),
    ("train --data data.csv --epochs 2 --out m.safetensors", 0, Some("m.safetensors")),
    ("eval m.safetensors --data data.csv", 0, None),
    ("predict m.safetensors data.csv --out p.safetensors", 0, Some("p.safetensors")),
    ("explain m.safetensors data.csv --preview --out why.png", 0, Some("why.png")),
    ("convert m.safetensors copy.safetensors", 0, Some("copy.safetensors")),
    ("-train 2 first.txt", 0, Some("first.txt")),
    ("-train-increment 3 4 first.txt second.txt", 0, Some("second.txt")),
    ("-test second.txt", 0, None),
];

fn workplace() -> Workplace {
    let place = Workplace::new();
    place.write("data.csv", stripes(["0", "1", "2"], 6));
    place.write("dense", include_bytes!("../fixtures/ops/dense.safetensors"));
    for name in ["mnist_train.csv", "mnist_test.csv"] {
        place.write(name, format!("7{}\n", ",128".repeat(784)));
    }
    place
}

fn closed_pipe() -> PipeWriter {
    pipe().unwrap().1
}

#[test]
fn a_closed_pipe_costs_no_file_and_changes_no_exit_code() {
    let (unread, unheard) = (workplace(), workplace());
    for (line, code, file) in CALLS {
        let without_stdout = finish(unread.command(line).stdout(closed_pipe()));
        let without_stderr = finish(unheard.command(line).stderr(closed_pipe()));
        assert_eq!(without_stdout.stderr.contains("error"), code != 0, "{without_stdout:?}");
        assert_eq!(without_stderr.stdout.is_empty(), code != 0, "{without_stderr:?}");
        for (run, place) in [(without_stdout, &unread), (without_stderr, &unheard)] {
            assert_eq!(run.code, Some(code), "{line}: {run:?}");
            assert!(file.is_none_or(|file| place.path(file).is_file()), "{line}: {run:?}");
            assert!(!(run.stdout + &run.stderr).contains(['\x1b', '\r']), "{line} drew in a pipe");
        }
    }
}

#[test]
fn a_closed_pipe_hides_no_failure_and_ends_the_tour() {
    let place = workplace();
    place.run("train --data data.csv --epochs 1 --out m.safetensors").succeeds();
    place.write("broken.png", "not a picture");
    let mut predict = place.command("predict m.safetensors data.csv broken.png");
    finish(predict.stdout(closed_pipe())).fails(2, "broken.png");

    let tour = finish(place.command("--device cpu").stdout(closed_pipe()));
    assert_eq!(tour.succeeds().stderr, "");
}

#[test]
fn no_color_wins_over_colour_that_is_forced() {
    let place = workplace();
    place.run("train --data data.csv --epochs 1 --out m.safetensors").succeeds();
    for line in ["--help", "--no-such-flag", "explain m.safetensors data.csv --preview --out a.png"]
    {
        for (no_color, has_colour) in [("", true), ("1", false)] {
            let run =
                finish(place.command(line).env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color));
            assert_eq!((run.stdout + &run.stderr).contains('\x1b'), has_colour, "{line}");
        }
    }
}
