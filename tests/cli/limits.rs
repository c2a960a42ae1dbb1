//! Input that is past a limit, or past the memory, on `cpu` with 1 GB of it.

use std::io::Write;

use flate2::write::GzEncoder;
use image::GrayImage;

use crate::program::{Run, finish};
use crate::workplace::{Workplace, stripes};

/// With the threads of a large machine, which take memory too.
fn run_in_1_gb(place: &Workplace, line: &str) -> Run {
    let mut command = place.command_under("-v 1000000", &format!("--device cpu {line}"));
    finish(command.env("RAYON_NUM_THREADS", "32"))
}

/// `model` takes 6×6 pictures, such as those of `data.csv`.
fn prepared() -> Workplace {
    let place = Workplace::new();
    place.write("data.csv", stripes(["0", "1", "2"], 6));
    run_in_1_gb(&place, "train --data data.csv --epochs 1 --out model").succeeds();
    place
}

/// A few megabytes that unpack to `start`, and then to 2 GiB of `unit`.
fn gzip_bomb(start: &[u8], unit: &[u8]) -> Vec<u8> {
    let [start, rest] = [start, &unit.repeat((1 << 20) / unit.len())].map(|bytes| {
        let mut encoder = GzEncoder::new(vec![], Default::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    });
    [start, rest.repeat(2048)].concat()
}

fn idx_header(sizes: [u32; 3]) -> Vec<u8> {
    [0x803].into_iter().chain(sizes).flat_map(u32::to_be_bytes).collect()
}

/// Makes `a.png` and `a.jpg`, whose headers claim 60,000×60,000 pixels.
fn write_huge_pictures(place: &Workplace) {
    let [mut png, mut jpeg] = ["a.png", "a.jpg"].map(|name| {
        GrayImage::new(8, 8).save(place.path(name)).unwrap();
        place.read(name)
    });
    png[16..24].copy_from_slice(&60_000_u32.to_be_bytes().repeat(2));
    let mut checksum = flate2::Crc::new();
    checksum.update(&png[12..29]);
    png[29..33].copy_from_slice(&checksum.sum().to_be_bytes());
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame + 5..][..4].copy_from_slice(&60_000_u16.to_be_bytes().repeat(2));
    place.write("a.png", png);
    place.write("a.jpg", jpeg);
}

#[test]
fn small_files_that_claim_much_are_refused() {
    let place = prepared();
    let header = r#"{"x":{"dtype":"U8","shape":[1099511627776],"data_offsets":[0,1099511627776]}}"#;
    place.write("claim", [&header.len().to_le_bytes(), header.as_bytes()].concat());
    place.write("past-images", idx_header([1 << 20, 1 << 10, 1 << 10]));
    place.write("within-images", idx_header([1900, 1 << 10, 1 << 10]));
    place.write("images.gz", gzip_bomb(&idx_header([1 << 24, 6, 6]), &[0]));
    place.write("rows.gz", gzip_bomb(b"", b"1,2\n"));
    let layer = b"conv stride 1 1 zero_padding true weight_dim 4 size_NCHW 9999999 1 6 6 ";
    place.write("layer.gz", gzip_bomb(layer, b"0 "));
    place.write_tensors("deep", &[("input", "1"), ("layers", &"relu,".repeat(4097))], &[]);
    write_huge_pictures(&place);
    for (line, cause) in [
        ("eval model --data claim", "is cut off"),
        ("eval claim --data data.csv", "is cut off"),
        ("op claim --out out", "is cut off"),
        ("eval model --data past-images", "past the limit of 256000000000"),
        ("eval model --data within-images", "do not fit in memory"),
        ("eval model --data images.gz", "150 times its size"),
        ("train --data rows.gz --out out", "150 times its size"),
        ("predict layer.gz data.csv --input 6x6", "150 times its size"),
        ("predict model data.csv --classes rows.gz", "150 times its size"),
        ("predict deep data.csv", "past the limit of 4096 layers"),
        ("predict model a.png", "60000×60000 is past the limit"),
        ("explain model a.jpg", "60000×60000 is past the limit"),
    ] {
        run_in_1_gb(&place, line).fails(2, cause);
    }
}

#[test]
fn a_run_that_would_not_fit_is_refused_and_costs_no_file() {
    let place = prepared();
    let before = place.files();
    for (flags, code, cause) in [
        ("dense:100000,dense:100000", 2, "past the limit of 2000000000"),
        ("dense:30000,dense:30000", 2, "past the limit of 500000000"),
        ("dense:10000,dense:10000", 2, "weights does not fit in memory"),
        ("dense:30000,dense:10", 2, "weights does not fit in memory"),
        ("conv:10000:k1 --batch 4000", 2, "past the limit of 2000000000"),
        ("conv:500:k1,globalavgpool --batch 4000", 1, "a smaller --batch"),
    ] {
        let line = format!("train --data digits --out model --model {flags}");
        run_in_1_gb(&place, &line).fails(code, cause);
        assert!(place.files() == before, "{flags}");
    }
}

#[test]
fn a_shape_past_the_limit_is_refused_and_one_past_the_memory_is_an_error() {
    let place = Workplace::new();
    for (side, code, cause) in [(100_000, 2, "past the limit"), (40_000, 1, "out of host memory")] {
        let tensors = [("x", &[side, 1][..], &[1.0][..]), ("w", &[side, 1], &[1.0])];
        place.write_tensors("outer", &[("op", "dense")], &tensors);
        for line in [
            "op outer --out out".into(),
            format!("demo dense --batch {side} --inputs {side}"),
            format!("demo dense --batch {side} --inputs 1 --outputs {side}"),
        ] {
            run_in_1_gb(&place, &line).fails(code, cause);
        }
    }
}
