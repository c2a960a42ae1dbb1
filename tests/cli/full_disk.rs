//! Every file that a command writes, when there is no room for it.

use crate::program::finish;
use crate::workplace::{Workplace, stripes};

#[test]
fn a_write_that_fails_is_named_and_changes_no_file() {
    let place = Workplace::new();
    place.write("data.csv", stripes(["0", "1", "2"], 60));
    place.write("mnist_train.csv", format!("7{}\n", ",128".repeat(784)));
    place.write("dense", include_bytes!("../fixtures/ops/dense.safetensors"));
    let layers = [("input", "1x6x6"), ("layers", "conv:1:k3")];
    place.write_tensors("conv", &layers, &[("0.weight", &[1, 1, 3, 3], &[0.5])]);
    for (line, file) in [
        ("train --data data.csv --model dense:3 --epochs 1 --out m", "m.starting"),
        ("train --resume m", "m.checkpoint"),
        ("predict m data.csv --out logits.safetensors", "logits.safetensors"),
        ("explain m data.csv --limit 1 --out why.png", "why.png"),
        ("explain m data.csv --limit 1 --out why.html", "why.html"),
        ("explain m data.csv --limit 1 --out why.safetensors", "why.safetensors"),
        ("explain m data.csv --limit 1 --out maps/", "maps/data-0.relevance.png"),
        ("convert m copy.safetensors", "copy.safetensors"),
        ("convert conv conv.txt", "conv.txt"),
        ("op dense --out y", "y"),
        ("-train 1 mlp.txt", "mlp.txt"),
    ] {
        place.run(line).succeeds();
        let before = place.files();
        let cause = format!("error: {file}: cannot be written: File too large");
        finish(&mut place.command_under("-f 0", line)).fails(2, &cause);
        assert!(place.files() == before, "{line}");
    }
}

#[test]
fn the_tour_leaves_no_empty_picture() {
    let place = Workplace::new();
    let mut tour = place.command_under("-f 0", "--device cpu");
    finish(tour.env("TMPDIR", place.path(""))).fails(2, ".png: cannot be written");
    assert!(place.files().is_empty());
}

#[test]
fn a_run_that_finds_no_room_resumes_once_there_is() {
    let place = Workplace::new();
    place.write("data.csv", stripes(["0", "1", "2"], 6));
    let line = "train --data data.csv --model dense:3 --epochs 999 --plot run.svg";
    place.run(&format!("{line} --out whole")).succeeds();
    // A block is 512 bytes or twice that. Two hold no checkpoint; 48 hold those of early epochs.
    for (blocks, has_trained) in [(2, false), (48, true)] {
        let out = format!("in-{blocks}");
        let mut command =
            place.command_under(&format!("-f {blocks}"), &format!("{line} --out {out}"));
        let run = finish(&mut command).fails(2, "checkpoint: cannot be written");
        assert_eq!(run.stderr.contains("epoch   1/999"), has_trained);
        place.run(&format!("train --resume {out}")).succeeds();
        assert!(place.read(&out) == place.read("whole"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_standard_output_is_an_error() {
    let full = std::fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
    let place = Workplace::new();
    let line = "train --data digits --model dense:10 --epochs 1 --out m";
    finish(place.command(line).stdout(full)).fails(2, "standard output: No space left");
    place.run("eval m --data digits").succeeds();
}
