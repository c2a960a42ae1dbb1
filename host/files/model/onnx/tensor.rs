//! A tensor's values, from the model's file or from one beside it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use half::{bf16, f16};

use super::constant::{Constant, MAX_RANK, count, span};
use super::proto::Tensor;
use crate::files::{Parsed, excerpt, refuse};
use crate::memory;
use crate::nn::MAX_PARAMETERS;

pub const DOUBLE: i32 = 11;

/// ONNX's numbers for `f32`, `f16`, `f64` and `bf16`.
pub const FLOATS: [i64; 4] = [1, 10, DOUBLE as i64, 16];

/// Reads a tensor of the model at `path`.
pub fn read(tensor: &Tensor, path: &Path) -> Parsed<Constant> {
    let values = || -> Parsed<_> {
        let dims: Vec<usize> =
            tensor.dims.iter().map(|&size| size.try_into()).collect::<Result<_, _>>()?;
        if dims.len() > MAX_RANK || span(&dims) > MAX_PARAMETERS {
            refuse!("its shape is past the limit of {MAX_PARAMETERS} weights");
        }
        let values = values_of(tensor, count(&dims), path)?;
        if values.len() != count(&dims) {
            refuse!("it has {} values for the shape {dims:?}", values.len());
        }
        Ok(Constant { dims, values, is_integer: !FLOATS.contains(&tensor.data_type.into()) })
    };
    Ok(values()
        .map_err(|cause| format!("the tensor `{}`: {cause}", excerpt(tensor.name.as_bytes())))?)
}

fn values_of(tensor: &Tensor, len: usize, path: &Path) -> Parsed<Vec<f64>> {
    let (size, of_bits): (usize, fn(u64) -> f64) = match tensor.data_type {
        1 => (4, |bits| f32::from_bits(bits as u32).into()),
        6 => (4, |bits| (bits as i32).into()),
        7 => (8, |bits| bits as i64 as f64),
        9 => (1, |bits| bits as f64),
        10 => (2, |bits| f16::from_bits(bits as u16).into()),
        DOUBLE => (8, f64::from_bits),
        16 => (2, |bits| bf16::from_bits(bits as u16).into()),
        other => refuse!("its data type, number {other}, is not supported"),
    };
    let external = (!tensor.external.is_empty()).then(|| external_bytes(tensor, len * size, path));
    let external = external.transpose()?;
    let raw = external.as_deref().unwrap_or(&tensor.raw);
    let of_bytes =
        |bytes: &[u8]| of_bits(bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)));
    Ok(match (tensor.data_type, raw) {
        (1, []) => memory::collect(tensor.floats.iter().map(|&value| value.into()))?,
        (DOUBLE, []) => tensor.doubles.clone(),
        (_, []) => tensor
            .narrow_ints
            .iter()
            .chain(&tensor.ints)
            .map(|&bits| of_bits(bits as u64))
            .collect(),
        (1, _) => memory::collect(
            raw.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()),
        )?,
        _ => memory::collect(raw.chunks_exact(size).map(of_bytes))?,
    })
}

fn external_bytes(tensor: &Tensor, len: usize, model: &Path) -> Parsed<Vec<u8>> {
    let entry =
        |key| tensor.external.iter().find(|entry| entry.key == key).map(|entry| &entry.value[..]);
    let location = entry("location").ok_or("its external data has no location")?;
    let (shown, model) = (excerpt(location.as_bytes()), std::path::absolute(model)?);
    let outside = format!("its data, `{shown}`, lies outside the model's folder");
    let is_plain =
        |part| matches!(part, std::path::Component::Normal(_) | std::path::Component::CurDir);
    if !Path::new(location).components().all(is_plain) {
        return Err(outside.into());
    }
    let path = model.with_file_name(location).canonicalize();
    let path =
        path.map_err(|cause| format!("its data, `{shown}`, must lie beside the model: {cause}"))?;
    // In the hub's cache both files are links into one other folder.
    let folders =
        [model.with_file_name("").canonicalize()?, model.canonicalize()?.with_file_name("")];
    if !folders.iter().any(|folder| path.starts_with(folder)) {
        return Err(outside.into());
    }
    let offset: u64 = entry("offset").map_or(Ok(0), str::parse)?;
    let stated: usize = entry("length").map_or(Ok(len), str::parse)?;
    let found = path.metadata()?;
    if !found.is_file() || stated != len || offset.saturating_add(len as u64) > found.len() {
        refuse!("`{shown}` does not hold its {len} bytes; it is cut off, or another model's");
    }
    let (mut file, mut bytes) = (File::open(path)?, memory::zeros(len)?);
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}
