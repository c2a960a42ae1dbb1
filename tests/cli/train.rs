//! `train`, and `eval` and `predict` on what it writes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::program::finish;
use crate::workplace::{Workplace, stripes};

const SMALL: &str = "--data stripes.csv --model dense:8,relu,dropout:0.1,dense:3";

fn with_stripes() -> Workplace {
    let place = Workplace::new();
    place.write("stripes.csv", stripes(["0", "1", "2"], 90));
    place
}

#[test]
fn the_defaults_learn_the_built_in_digits_and_eval_agrees() {
    let place = Workplace::new();
    let run = place.run("train --data digits --test digits --model mlp --epochs 2 --out m --json");
    assert!(run.stderr.contains("epoch 2/2: loss") && run.stderr.contains("samples/s"), "{run:#?}");
    let trained = run.json();
    assert!(trained["test_accuracy"].as_f64().unwrap() > 0.88, "{trained}");
    assert!(trained["seconds"].as_f64().unwrap() > 0.0);
    assert_eq!(trained["loss"], trained["epochs"][1]["loss"]);

    let scored = place.run("eval m --data digits --json").json();
    assert_eq!(
        (&scored["accuracy"], &scored["samples"]),
        (&trained["test_accuracy"], &1000.into())
    );
    let right: u64 = (0..10).map(|class| scored["confusion"][class][class].as_u64().unwrap()).sum();
    assert_eq!(scored["accuracy"], right as f64 / 1000.0);
}

#[test]
fn every_built_in_model_suits_other_images_and_keeps_the_class_names() {
    let place = Workplace::new();
    place.write("train.csv", stripes(["top", "middle", "low"], 60));
    // With one class missing, numbering by the alphabet would give the others wrong labels.
    let test = stripes(["top", "middle", "low"], 9);
    place.write(
        "test.csv",
        test.split_inclusive('\n').filter(|row| !row.starts_with("low")).collect::<String>(),
    );
    for model in ["mlp", "cnn", "separable"] {
        let line = format!("train --data train.csv --model {model} --epochs 8 --lr 0.005 --out m");
        place.run(&line).succeeds();
        let report = place.run("eval m --data test.csv").succeeds().stdout;
        assert!(
            report.contains("Accuracy 100.00% (6 of 6)") && report.contains("2 top"),
            "{report}"
        );
        let guesses = place.run("predict m test.csv --top 1 --json").json();
        assert_eq!(guesses[0]["top"][0]["name"], "top");
        assert_eq!(guesses[1]["top"][0]["name"], "middle");
    }
}

#[test]
fn one_class_is_enough_only_for_a_model_of_more() {
    let place = Workplace::new();
    place.write("all.csv", stripes(["top", "middle", "low"], 6));
    place.write("top.csv", stripes(["top"; 3], 6));
    place.write("zero.csv", stripes(["0"; 3], 3));
    place.run("train --data top.csv --out m").fails(2, "top.csv: has only the class `top`");
    place.run("train --data top.csv --model dense:2 --out m").fails(2, "only the class `top`");
    place.run("train --data zero.csv --out m").fails(2, "only the class `0`");
    place.run("train --data all.csv --epochs 1 --out m").succeeds();
    let run = place.run("train --data top.csv --from m --epochs 1 --out m").succeeds();
    assert!(run.stderr.contains("3 classes: low, middle, top\n"), "{run:#?}");

    let metadata = [("input", "1x6x6"), ("layers", "dense:1")];
    place.write_tensors("one", &metadata, &[("0.weight", &[1, 36], &[1.0])]);
    let run = place.run("train --data zero.csv --from one --epochs 1 --out m").succeeds();
    assert!(run.stderr.contains("The one logit becomes two"), "{run:#?}");
}

#[test]
fn a_test_on_the_training_samples_is_pointed_out() {
    let place = with_stripes();
    place.write("other.csv", stripes(["0", "1", "2"], 9));
    for (test, is_same) in [("./stripes.csv", true), ("other.csv", false)] {
        let run = place.run(&format!("train {SMALL} --test {test} --epochs 1 --out m")).succeeds();
        assert_eq!(run.stderr.contains("--validation"), is_same, "{run:#?}");
    }
}

#[test]
fn validation_is_scored_and_plotted() {
    let place = with_stripes();
    let line = format!("train {SMALL} --epochs 3 --validation 0.1 --plot p.svg --out m --json");
    let accuracy = place.run(&line).json()["validation_accuracy"].as_f64().unwrap();
    assert!((accuracy * 9.0 - (accuracy * 9.0).round()).abs() < 1e-9, "nine are held: {accuracy}");
    let plot = String::from_utf8(place.read("p.svg")).unwrap();
    assert_eq!((plot.matches("<polyline").count(), plot.matches("<circle").count()), (4, 12));
}

#[test]
fn the_seed_decides_every_bit() {
    let place = with_stripes();
    let [one, again, other] = [1, 1, 2].map(|seed| {
        place.run(&format!("train {SMALL} --epochs 2 --seed {seed} --out m")).succeeds();
        place.read("m")
    });
    assert!(one == again && one != other);
}

#[test]
fn double_precision_stays_with_the_model() {
    let place = with_stripes();
    place.run(&format!("train {SMALL} --epochs 1 --precision f64 --out m")).succeeds();
    let run = place.run("train --data stripes.csv --from m --epochs 1 --out m").succeeds();
    assert!(run.stderr.contains("cpu in f64"), "{run:#?}");
    assert!(String::from_utf8_lossy(&place.read("m")).contains("F64"));
}

/// Starts a run and returns once it has printed `awaited`.
pub fn start_until(place: &Workplace, line: &str, awaited: &str) -> Child {
    let mut child =
        place.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains(awaited)), "no {awaited:?}");
    child
}

/// Long enough that a signal sent after its first epochs finds it still at work.
pub const LONG: &str = "train --data digits --model dense:8,relu,dropout:0.1,dense:10 --epochs 12 \
                    --batch 48 --validation 0.1";

#[test]
fn a_killed_run_resumes_to_the_same_bits() {
    let place = Workplace::new();
    let unbroken = place.run(&format!("{LONG} --out whole --json")).json();
    for (line, awaited) in
        [(&format!("{LONG} --out m")[..], "epoch  1/"), ("train --resume m", "epoch  4/")]
    {
        let mut child = start_until(&place, line, awaited);
        child.kill().unwrap();
        assert!(!child.wait().unwrap().success(), "it ended before it was killed");
    }
    // The second time there is nothing left to do.
    for _ in 0..2 {
        let resumed = place.run("train --resume m --json").json();
        assert!(place.read("m") == place.read("whole"));
        assert_eq!(resumed["loss"], unbroken["loss"]);
        assert_eq!(resumed["epochs"].as_array().unwrap().len(), 12);
    }
}

#[cfg(unix)]
#[test]
fn a_run_killed_while_it_reads_resumes_as_itself_and_not_as_an_older_run() {
    let place = with_stripes();
    let line = format!("train {SMALL} --epochs 2 --seed 5 --precision f64");
    place.run(&format!("{line} --out whole")).succeeds();
    place.run(&format!("train {SMALL} --epochs 1 --out older")).succeeds();
    fs::create_dir(place.path("elsewhere")).unwrap();
    for out in ["older", "new"] {
        // Opening a pipe that nobody writes to holds the run for as long as it takes.
        fs::rename(place.path("stripes.csv"), place.path("aside")).unwrap();
        let made = std::process::Command::new("mkfifo").arg(place.path("stripes.csv")).status();
        assert!(made.unwrap().success());
        let mut child = start_until(&place, &format!("{line} --out {out}"), "Using --device");
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), None, "it ended before it was killed");
        fs::rename(place.path("aside"), place.path("stripes.csv")).unwrap();

        // A run that is refused does not take the killed one's place.
        place.run(&format!("train --data missing.csv --out {out}")).fails(2, "missing.csv");
        let mut resume = place.command(&format!("train --resume ../{out}"));
        finish(resume.current_dir(place.path("elsewhere"))).succeeds();
        assert!(place.read(out) == place.read("whole"));
        assert!(!place.path(&format!("{out}.starting")).exists());
    }
}

#[cfg(unix)]
#[test]
fn ctrl_c_saves_first() {
    let place = Workplace::new();
    let unbroken = place.run(&format!("{LONG} --out whole --json")).json();
    let mut child = start_until(&place, &format!("{LONG} --out m"), "epoch  1/");
    let kill = format!("kill -INT {}", child.id());
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    assert_eq!(child.wait().unwrap().code(), Some(130));
    place.run("eval m --data digits").succeeds();
    let resumed = place.run("train --resume m --json").json();
    assert!(place.read("m") == place.read("whole"));
    assert_eq!(resumed["epochs"][1]["loss"], unbroken["epochs"][1]["loss"]);
}

#[test]
fn resuming_needs_the_checkpoint_and_the_same_data() {
    let place = with_stripes();
    place.run("train --resume m").fails(2, "no run to resume");
    place.run(&format!("train {SMALL} --epochs 1 --out m")).succeeds();
    place.run("train --resume m --lr 0.1").fails(2, "cannot be used with");

    fs::rename(place.path("stripes.csv"), place.path("moved.csv")).unwrap();
    place.write("stripes.csv", stripes(["1", "0", "2"], 90));
    place.run("train --resume m").fails(2, "stripes.csv: has changed since the run began");
    place.run("train --resume m.checkpoint --data moved.csv").succeeds();

    place.write("m.checkpoint", &place.read("m.checkpoint")[..2000]);
    place.run("train --resume m").fails(2, "cut off");
    place.write("m.checkpoint", place.read("m"));
    place.run("train --resume m").fails(2, "is not a checkpoint");
}

#[test]
fn a_run_that_diverges_keeps_the_last_good_file() {
    let place = with_stripes();
    // Each epoch's one step multiplies the weights by about 6, and so the loss by about 36.
    let line = format!("train {SMALL} --batch 90 --optimizer sgd --lr 1 --weight-decay 7");
    let run = place.run(&format!("{line} --epochs 2 --out good")).succeeds();
    assert!(run.stderr.contains("If it diverged, lower --lr"), "{run:#?}");
    for (epochs, cause) in
        [(3, "the run diverged"), (9, "the run diverged"), (60, "the loss turned")]
    {
        let run = place.run(&format!("{line} --epochs {epochs} --out m")).fails(1, cause);
        assert!(run.stderr.contains("m keeps epoch 2"), "{run:#?}");
        assert!(place.read("m") == place.read("good"));
    }
    // This loss falls again, as every unit dies.
    let line = "train --data digits --model dense:8,relu,dense:10 --optimizer sgd --lr 100";
    place.run(&format!("{line} --epochs 3 --out m")).fails(1, "the run diverged");
    // In the second, the only loss comes before the update that spoils the weights.
    for (flags, cause) in
        [("", "the loss turned NaN in epoch 1"), ("--batch 90 --epochs 1", "diverged")]
    {
        place
            .run(&format!("train {SMALL} --optimizer sgd --lr 1e30 {flags} --out m"))
            .fails(1, cause);
        assert!(place.read("m") == place.read("good"));
    }
}

#[test]
fn bad_requests_are_refused_before_training() {
    let place = with_stripes();
    place.write("wild.csv", stripes(["0", "1", "7"], 6));
    for (flags, cause) in [
        ("--out missing/m", "its folder does not exist"),
        ("--out stripes.csv", "is one of the input files"),
        ("--out m.pth", "train writes safetensors"),
        ("--out m --plot p.png", "ends in .svg"),
        ("--out m --test wild.csv", "wild.csv: line 3: the label 7 is out of range"),
        ("--out m --model dense:2", "stripes.csv: line 3: the label 2 is out of range"),
        ("--out m --model dense:5 --classes a,b,c", "end with dense:3"),
        ("--out m --model resnet", "--model takes mlp, cnn, separable, resnet9, resnet18"),
        ("--out m --model conv:4:k9,dense:3", "no output"),
        ("--out m --model dense:3,add", "it takes 2 inputs"),
        ("--out m --model flatten", "no weights to train"),
        ("--out m --epochs 0", "--epochs"),
        ("--out m --epochs 4000000000", "past the limit"),
        ("--out m --lr -1", "0 or more"),
        ("--out m --lr nan", "0 or more"),
        ("--out m --clip 0", "above zero"),
        ("--out m --validation 10", "from 0 to below 1"),
        ("--out m --validation 0.999", "leaves none"),
        ("--out m --std 0", "above zero"),
    ] {
        place.run(&format!("train --data stripes.csv {flags}")).fails(2, cause);
        assert_eq!(fs::read_dir(place.path(".")).unwrap().count(), 2, "{flags} left a file");
    }
    assert_eq!(place.read("stripes.csv"), stripes(["0", "1", "2"], 90).as_bytes());
}

#[test]
fn predict_does_the_inputs_that_it_can_and_names_the_others() {
    let place = with_stripes();
    place.run(&format!("train {SMALL} --epochs 1 --out m")).succeeds();
    place.write("broken.png", "not a picture");
    let run = place.run("predict m stripes.csv broken.png").fails(2, "broken.png");
    assert_eq!(run.stdout.lines().count(), 90);
    place.run("predict m stripes.csv --out m").fails(2, "is one of the input files");
}
