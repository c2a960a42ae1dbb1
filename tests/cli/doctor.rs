//! `warpsmith doctor`.

use std::process::Command;

use serde_json::Value;

use crate::program::finish;
use crate::workplace::Workplace;

fn finding(doctor: &mut Command, topic: &str) -> Value {
    let findings = finish(doctor).json();
    findings.as_array().unwrap().iter().find(|row| row["topic"] == topic).unwrap().clone()
}

#[test]
fn what_is_missing_comes_with_its_fix() {
    let place = Workplace::new();
    let mut doctor = place.command("doctor --json");
    doctor.env("RUSTC", place.path("absent")).env_remove("RUST_SRC_PATH");
    for (topic, fix) in [
        ("gpu", "install a current driver"),
        ("rustc", "rustup toolchain install 1.95.0"),
        ("rust-src", "rustup component add rust-src"),
    ] {
        let row = finding(&mut doctor, topic);
        assert!(row["ok"] == false && row["fix"].as_str().unwrap().contains(fix), "{row}");
    }
}

#[test]
fn rusts_sources_are_found_where_the_builder_looks() {
    let place = Workplace::new();
    std::fs::create_dir_all(place.path("library/core")).unwrap();
    let mut doctor = place.command("doctor --json");
    doctor.env("RUSTC", place.path("absent")).env("RUST_SRC_PATH", "library");
    let row = finding(&mut doctor, "rust-src");
    assert!(row["ok"] == true && row["found"] == "library", "{row}");
}
