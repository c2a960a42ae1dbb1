//! `warpsmith` alone.

use crate::program::warpsmith;

#[test]
fn the_tour_checks_every_demo_learns_the_digits_and_explains_one() {
    let tour = warpsmith(["--device", "cpu", "--json"]).json();
    let path = tour["explanation"]["out"].as_str().unwrap();
    let picture = image::open(path).unwrap();
    std::fs::remove_file(path).unwrap();
    assert!(path.starts_with(std::env::temp_dir().to_str().unwrap()));
    assert_eq!((picture.width(), picture.height()), (3 * 230 + 6, 263 + 6));
    assert_eq!(tour["explanation"]["maps"][0]["class"], "7");
    let demos = tour["demos"].as_array().unwrap();
    assert!(demos.len() >= 6 && demos.iter().all(|demo| demo["passed"] == true), "{tour}");
    assert!(tour["training"]["test_accuracy"].as_f64().unwrap() > 0.93, "{tour}");
}
