//! `warpsmith check`.

use crate::workplace::Workplace;

#[test]
fn the_report_has_an_error_for_each_layer_and_precision_and_no_emulated_times() {
    let place = Workplace::new();
    let rows = place.run("check --device emulator --tier ampere --json").json();
    for row in rows.as_array().unwrap() {
        assert!(row["passed"] == true && row["error"].is_number() && row["us"].is_null(), "{row}");
    }
    let report = String::from_utf8(place.read("warpsmith-check.md")).unwrap();
    for part in
        ["The emulator", "the ampere tier", "| f32 | ieee | tf32 | bf16 | f16 | f64 |", "24 of 24"]
    {
        assert!(report.contains(part), "no {part:?} in {report}");
    }
    assert!(!report.contains("µs"), "{report}");
}

#[test]
fn without_kernels_or_over_data_nothing_is_written() {
    let place = Workplace::new();
    place.write("data.csv", "1,2\n");
    let before = place.files();
    place.run("check").fails(2, "no GPU");
    place.run("check --device cpu").fails(2, "runs no kernels");
    place.run("check --device emulator --out data.csv").fails(2, "a file of data");
    assert!(place.files() == before);
}
