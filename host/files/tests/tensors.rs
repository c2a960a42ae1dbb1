use super::*;
use crate::files::tensors::{Stored, TensorFile, TensorWriter};

fn with_header(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn written(folder: &Folder, name: &str) -> Vec<u8> {
    let mut file = TensorWriter::default();
    for key in ["one", "two", "three", "four", "five"] {
        file.metadata(key, key.len());
    }
    file.reals("a", &[3], vec![1.0_f32, 2.0, 3.0]).reals("b", &[1, 1], vec![0.1_f64]);
    file.integers("c", &[2], vec![-7, 1 << 40]).write(&folder.path(name)).unwrap();
    fs::read(folder.path(name)).unwrap()
}

#[test]
fn writing_is_repeatable_and_the_reference_crate_reads_it() {
    let folder = Folder::new();
    let bytes = written(&folder, "first");
    assert_eq!(bytes, written(&folder, "second"));
    let theirs = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(theirs.tensor("b").unwrap().data(), 0.1_f64.to_le_bytes());
    let ours = TensorFile::open(&folder.path("first")).unwrap();
    assert_eq!((ours.metadata("three"), ours.is_f64("b")), (Some("5"), true));
    assert_eq!(ours.integers("c").unwrap(), Stored { shape: vec![2], values: vec![-7, 1 << 40] });
    assert_refused(ours.integers("b"), "`b` holds 0.1: not a whole number");
    assert_refused(ours.reals::<f32>("d"), "has no tensor `d`");
}

#[test]
fn every_number_type_is_read() {
    let folder = Folder::new();
    for (dtype, bytes) in [
        ("F16", &[0x00, 0xc2][..]),
        ("BF16", &[0x40, 0xc0]),
        ("F32", &(-3.0_f32).to_le_bytes()),
        ("F64", &(-3.0_f64).to_le_bytes()),
        ("I8", &[0xfd]),
        ("I16", &(-3_i16).to_le_bytes()),
        ("I32", &(-3_i32).to_le_bytes()),
    ] {
        let len = bytes.len();
        let header =
            format!(r#"{{"x":{{"dtype":"{dtype}","shape":[],"data_offsets":[0,{len}]}}}}"#);
        let file = TensorFile::open(&folder.put("x", with_header(&header, bytes))).unwrap();
        assert_eq!(file.reals::<f32>("x").unwrap().values, [-3.0], "{dtype}");
    }
}

#[test]
fn a_file_that_is_cut_off_or_another_kind_is_refused() {
    let folder = Folder::new();
    let open = |bytes: &[u8]| TensorFile::open(&folder.put("x", bytes)).map(drop);
    let whole = written(&folder, "whole");
    (0..whole.len()).for_each(|len| assert_refused(open(&whole[..len]), "is cut off"));
    let huge = r#"{"x":{"dtype":"U8","shape":[1099511627776],"data_offsets":[0,1099511627776]}}"#;
    assert_refused(open(&with_header(huge, &[0])), "is cut off");
    assert_refused(open(b"PK\x03\x04\0\0\x08\x08\0\0"), "save_file({key: value.contiguous()");
    assert_refused(open(b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j"), "is a PyTorch pickle");
    assert_refused(open(b"version https://git-lfs"), "Git LFS pointer");
    assert_refused(open(b"<!doctype html>"), "is not a safetensors file");
}

#[test]
fn a_tensor_of_many_chunks_comes_back_in_order() {
    let (folder, values) = (Folder::new(), Vec::from_iter(0..50_001));
    let mut file = TensorWriter::default();
    file.integers("x", &[values.len()], &values[..]).write(&folder.path("long")).unwrap();
    assert_eq!(
        TensorFile::open(&folder.path("long")).unwrap().integers("x").unwrap().values,
        values
    );
}

#[test]
fn a_header_that_could_not_be_read_back_is_not_written() {
    let (folder, mut file) = (Folder::new(), TensorWriter::default());
    file.metadata("classes", "a".repeat(16 << 20));
    assert_refused(file.write(&folder.path("model")), "past the limit of 16777216 bytes");
}
