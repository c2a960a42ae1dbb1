//! `predict`, `eval` and `train` on each device.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use warpsmith::{Device, DeviceKind};

use crate::compare::assert_max_relative;
use crate::locate::program_path;
use crate::saved::Saved;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.with_shared("reference/models", commands_match_pytorch_on_the_reference_models);
    suite.on(|target| target.kind != DeviceKind::Cpu, a_killed_run_resumes_on_its_own_device);
}

/// The flags that make the program open a device like this one.
pub fn flags(device: &Device) -> [String; 2] {
    let tier = device.tier().map_or("auto".into(), |tier| tier.to_string());
    [format!("--device={}", device.kind()), format!("--tier={tier}")]
}

/// The program in `folder`, with the words of `line` as its arguments.
fn command(device: Option<&Device>, folder: &Path, line: &str) -> Command {
    let mut command = Command::new(program_path());
    command.current_dir(folder).args(line.split(' ')).arg("--json");
    command.args(device.into_iter().flat_map(flags));
    command
}

fn json(mut command: Command) -> Value {
    let run = command.output().unwrap();
    assert!(run.status.success(), "{command:?}: {}", String::from_utf8_lossy(&run.stderr));
    serde_json::from_slice(&run.stdout).unwrap()
}

fn commands_match_pytorch_on_the_reference_models(device: &Device, references: &Path) {
    let folder = tempfile::tempdir().unwrap();
    let run = |line| json(command(Some(device), folder.path(), line));
    let saved = |name| Saved::read(&folder.path().join(name));
    for name in ["mlp", "cnn", "separable"] {
        for (kind, copy) in [("safetensors", "model"), ("expected.safetensors", "batch")] {
            let bytes = fs::read(references.join(format!("{name}.{kind}"))).unwrap();
            fs::write(folder.path().join(copy), bytes).unwrap();
        }
        let expected = saved("batch");
        let check = |key: &str, actual: &[f64]| {
            assert_max_relative(&format!("{name}: {key}"), actual, &expected.values(key), 2e-5);
        };
        run("predict model batch --out logits.safetensors");
        check("logits", &saved("logits.safetensors").values("logits"));
        let score = run("eval model --data batch");
        check("loss", &[score["loss"].as_f64().unwrap()]);
        assert_eq!(score["accuracy"], 0.875);

        run("train --from model --data batch --optimizer sgd --lr 0.05 --epochs 5 --out trained");
        let trained = saved("trained");
        assert_eq!(trained.keys(), saved("model").keys());
        for key in trained.keys() {
            check(&format!("sgd5.{key}"), &trained.values(&key));
        }
    }
}

fn a_killed_run_resumes_on_its_own_device(device: &Device) {
    let folder = tempfile::tempdir().unwrap();
    let row = |row: usize| format!("{},{},{},9,200\n", row % 3, 80 * (row % 3), 31 * row);
    fs::write(folder.path().join("data.csv"), (0..7).map(row).collect::<String>()).unwrap();
    // Enough that the kill finds it still at work.
    let epochs = if device.kind() == DeviceKind::Emulator { 12 } else { 200 };
    let train = |out: &str| {
        let flags = "--data data.csv --model dense:5,relu,dropout:0.2,dense:3";
        command(
            Some(device),
            folder.path(),
            &format!("train {flags} --batch 3 --epochs {epochs} --out {out}"),
        )
    };
    json(train("whole"));

    let mut child = train("broken").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains(" 3/")));
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success(), "it ended before it was killed");
    json(command(None, folder.path(), "train --resume broken"));
    let [whole, resumed] = ["whole", "broken"].map(|name| fs::read(folder.path().join(name)));
    assert!(whole.unwrap() == resumed.unwrap());
}
