//! No command costs a run or a file that it was not meant to replace.

use image::GrayImage;

use crate::train::{LONG, start_until};
use crate::workplace::{Workplace, stripes};

/// Kills a run once its checkpoint has an epoch or more.
fn kill(place: &Workplace, line: &str) {
    let mut child = start_until(place, line, "epoch  4/");
    while !place.path("m.safetensors").exists() {
        std::thread::yield_now();
    }
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success(), "it ended before it was killed");
}

#[test]
fn a_killed_command_carries_on_when_it_is_repeated() {
    let (place, line) = (Workplace::new(), format!("{LONG} --out m.safetensors"));
    place.run(&format!("{LONG} --out whole")).succeeds();
    kill(&place, &line);
    let run = place.run(&line).succeeds();
    assert!(run.stderr.contains("Carrying on") && !run.stderr.contains("epoch  1/"), "{run:#?}");
    assert!(place.read("m.safetensors") == place.read("whole"));
    // A finished run is an earlier result, and is replaced.
    assert!(place.run(&line).succeeds().stderr.contains("epoch  1/"));
    assert!(!place.files().keys().any(|file| file.to_string_lossy().contains("unfinished")));
}

#[test]
fn an_unfinished_run_with_other_settings_is_kept_aside() {
    let place = Workplace::new();
    place.run(&format!("{LONG} --out whole")).succeeds();
    kill(&place, &format!("{LONG} --out m.safetensors"));
    let killed = place.read("m.safetensors.checkpoint");
    let others =
        [format!("{LONG} --init xavier"), format!("{LONG} --std 2"), LONG.replace("12", "1")];
    for (line, number) in others.iter().zip(1..) {
        place.write("m.safetensors.checkpoint", &killed);
        let run = place.run(&format!("{line} --out m.safetensors")).succeeds();
        let kept = format!("m.unfinished-{number}.safetensors.checkpoint");
        assert!(run.stderr.contains(&kept) && place.read(&kept) == killed, "{run:#?}");
    }
    place.run("train --resume m.unfinished-2.safetensors").succeeds();
    assert!(place.read("m.unfinished-2.safetensors") == place.read("whole"));
}

#[test]
fn a_second_run_cannot_share_an_output() {
    let place = Workplace::new();
    let endless = LONG.replace("12", "100000");
    let mut child = start_until(&place, &format!("{endless} --out m"), "samples/s");
    let runs = [place.run(&format!("{LONG} --out ./m")), place.run("train --resume m")];
    child.kill().unwrap();
    child.wait().unwrap();
    for run in runs {
        run.fails(2, "another run is writing it");
    }
    place.run("train --data digits --model dense:10 --epochs 1 --out m").succeeds();
    assert!(!place.path("m.lock").exists());
}

#[test]
fn an_output_replaces_only_its_own_kind() {
    let place = Workplace::new();
    place.write("data.csv", stripes(["0", "1", "2"], 6));
    place.write("page.html", "<!DOCTYPE html><title>Mine</title>");
    place.write_tensors(
        "x.safetensors",
        &[("op", "dense")],
        &[("x", &[1, 36], &[0.5]), ("w", &[1, 36], &[1.0])],
    );
    place.write("y.safetensors", place.read("x.safetensors"));
    GrayImage::new(20, 20).save(place.path("photo.png")).unwrap();
    image::RgbImage::from_pixel(20, 20, [208; 3].into()).save(place.path("grey.png")).unwrap();
    place.write("part.html", "\u{feff}\n<h1>Mine</h1>");
    place.write("phone.png", b"\0\0\0\x18ftypheic\0\0\0\0");
    place.write("data.gz", b"\x1f\x8b\x08");
    place.write("x.npy", b"\x93NUMPY");
    let train = "train --data data.csv --model dense:3 --epochs 1 --out";
    place.run(&format!("{train} run")).succeeds();
    place.run(&format!("{train} other.safetensors")).succeeds();
    // While its checkpoint holds it too, a trained model is only an earlier result.
    place.run("predict other.safetensors data.csv --out p.safetensors").succeeds();
    place.run("predict other.safetensors.checkpoint data.csv --out other.safetensors").succeeds();
    place.run("convert other.safetensors.checkpoint other.safetensors").succeeds();
    std::fs::remove_file(place.path("other.safetensors.checkpoint")).unwrap();
    for (command, own, others) in [
        (train, "m", &["x.safetensors", "photo.png", "run.checkpoint", "x.npy"][..]),
        ("explain m data.csv --out", "why.png", &["photo.png", "grey.png", "phone.png"]),
        ("explain m data.csv --out", "why.html", &["page.html", "part.html"]),
        ("explain m data.csv --out", "why.safetensors", &["other.safetensors", "x.safetensors"]),
        ("predict m data.csv --out", "p.safetensors", &["other.safetensors", "x.safetensors"]),
        ("op x.safetensors --out", "y", &["other.safetensors", "y.safetensors", "data.gz"]),
        ("convert m", "copy.safetensors", &["x.safetensors", "data.csv"]),
    ] {
        for _ in 0..2 {
            place.run(&format!("{command} {own}")).succeeds();
        }
        let before = place.files();
        for other in others {
            place.run(&format!("{command} {other}")).fails(2, "choose another name to write");
        }
        assert!(place.files() == before, "{command}");
    }
}

#[cfg(unix)]
#[test]
fn ctrl_c_keeps_an_earlier_file_of_results_and_leaves_no_draft() {
    let place = Workplace::new();
    place.write("data.csv", stripes(["0", "1", "2"], 6));
    place.run("train --data data.csv --epochs 1 --out m").succeeds();
    place.run("predict m data.csv --out r.safetensors").succeeds();
    let before = place.files();
    let has_draft = || {
        let mut files = place.path("").read_dir().unwrap().flatten();
        let is_filled = |file: &std::fs::DirEntry| file.metadata().is_ok_and(|all| all.len() > 0);
        files.any(|file| file.file_name().as_encoded_bytes()[0] == b'.' && is_filled(&file))
    };
    for command in ["predict", "explain"] {
        let line = format!("{command} m {} --out r.safetensors", "digits ".repeat(40));
        let mut child = place.command(&line).spawn().unwrap();
        while !has_draft() {
            assert!(child.try_wait().unwrap().is_none(), "it ended before Ctrl-C");
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        let id = child.id().to_string();
        std::process::Command::new("sh").args(["-c", "kill -INT $0", &id]).status().unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert!(place.files() == before, "{command}");
    }
}
