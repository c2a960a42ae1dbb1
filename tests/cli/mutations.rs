//! Seeded, damaged flags and files, through the whole program. It may refuse them, but never crash.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::mutate::{header_mutations, mutations};
use crate::workplace::{Workplace, stripes};

/// Keeps what a mutation asks for within the machine's means.
const QUOTAS: &str = "-v 300000 && ulimit -t 2";

fn prepared() -> Workplace {
    let place = Workplace::new();
    place.write("data", stripes(["0", "1", "2"], 6));
    let line = "train --data data --model conv:2:k3,relu,maxpool:2,dense:3 --epochs 1 --out m";
    place.run(line).succeeds();
    place
}

/// Runs the command, and returns whether it failed.
fn ends_in_order(mut command: Command, input: &[u8]) -> bool {
    let output = command.args(["--device", "cpu"]).env("RAYON_NUM_THREADS", "2").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    let is_in_order = match output.status.code() {
        Some(0) => true,
        Some(1 | 2) => message.contains("error: "),
        Some(_) => false,
        // A run of millions of epochs uses up its time, and is killed.
        None => output.status.signal() == Some(9) && message.contains("samples/s"),
    };
    assert!(is_in_order, "{} on {}\n{message}", output.status, input.escape_ascii());
    !output.status.success()
}

#[test]
fn flags() {
    let place = prepared();
    for (start, good) in [
        ("demo conv", "--batch=1 --inputs=2 --outputs=2 --size=5x4 --groups=2 --seed=1"),
        ("demo depthwise --inputs=2 --size=4", "--filter=2x3 --stride=2 --padding=1 --dilation=1"),
        ("train --data=data --out=t --epochs=1", "--batch=2 --lr=0.1 --validation=0.3 --clip=1"),
        ("train --data=data --out=t --epochs=1", "--model=conv:2:k3:s2:p1:d1,maxpool:2,dense:3"),
        ("predict m data", "--input=1x6x6 --mean=0.5 --std=2 --classes=a,b,c --top=2"),
        ("explain m data --out=a.html", "--target=1,2 --rule=0=gamma:0.5 --limit=1 --high=3"),
    ] {
        let fails = |flags: &[u8]| {
            // An argument cannot hold a zero byte.
            let line = format!("{start} {}", String::from_utf8_lossy(flags).replace('\0', ""));
            ends_in_order(place.command_under(QUOTAS, &line), flags)
        };
        assert!(!fails(good.as_bytes()), "{good}");
        assert!(mutations(good.as_bytes(), 25).filter(|flags| fails(flags)).count() > 0);
    }
}

/// Runs `line` on a good file under this name, and on bad ones, of which some must be refused.
fn survives(line: &str, name: &str, good: &[u8], bad: impl Iterator<Item = Vec<u8>>) {
    let place = prepared();
    let fails = |bytes: &[u8]| {
        place.write(name, bytes);
        ends_in_order(place.command_under(QUOTAS, line), &bytes[..bytes.len().min(3000)])
    };
    assert!(!fails(good), "{line}");
    assert!(bad.filter(|bytes| fails(bytes)).count() > 0);
}

#[test]
fn operations() {
    for good in [
        &include_bytes!("../fixtures/ops/conv_grouped.safetensors")[..],
        include_bytes!("../fixtures/ops/separable.safetensors"),
        include_bytes!("../fixtures/ops/max_pool.safetensors"),
    ] {
        survives("op in --out out", "in", good, header_mutations(good, 30));
    }
}

#[test]
fn checkpoints() {
    let good = prepared().read("m.checkpoint");
    let bad = header_mutations(&good, 60).chain(mutations(&good, 20));
    survives("train --resume m --data data --plot run.svg", "m.checkpoint", &good, bad);
}

#[test]
fn starting_runs() {
    let good = br#"{"format_version":1,"folder":"","arguments":["","train","--data=x","--out=m",
        "--model=dense:3"]}"#;
    survives("train --resume m --data data", "m.starting", good, mutations(good, 30));
}
