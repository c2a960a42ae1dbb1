//! Reading a safetensors file, a tensor at a time.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use bytemuck::Pod;
use bytemuck::allocation::try_zeroed_vec;
use half::{bf16, f16};
use rayon::prelude::*;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::files::LFS_POINTER;
use crate::geometry::element_count;
use crate::{Error, Real, Result, memory};

/// The longest header, in bytes.
pub(super) const MAX_HEADER: u64 = 16 << 20;

/// Tensors are converted this many elements at a time, so that they are never in memory twice.
const CHUNK: usize = 1 << 13;

const EXPORT_ADVICE: &str = "is a PyTorch pickle, which can run code when it is loaded. \
Export it as safetensors:

    import torch
    from safetensors.torch import save_file
    state = torch.load(\"model.pth\", map_location=\"cpu\", weights_only=True)
    state = state.get(\"state_dict\", state)
    save_file({key: value.contiguous() for key, value in state.items()}, \"model.safetensors\")";

/// A tensor as a file holds it: row-major, in the file's own layout.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored<T> {
    pub shape: Vec<usize>,
    pub values: Vec<T>,
}

/// An open safetensors file. Each tensor is read when it is asked for.
pub struct TensorFile {
    path: PathBuf,
    file: Mutex<File>,
    header: Metadata,
    data_start: u64,
}

impl TensorFile {
    /// Reads the header and checks it against the file's length.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| Error::file(path, error))?;
        let (header, data_start) = read_header(&file).map_err(|cause| Error::file(path, cause))?;
        Ok(Self { path: path.to_owned(), file: file.into(), header, data_start })
    }

    /// An error that names this file.
    pub fn error(&self, cause: impl ToString) -> Error {
        Error::file(&self.path, cause.to_string())
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// The metadata's keys, in alphabetical order.
    pub fn keys(&self) -> Vec<String> {
        let mut keys =
            Vec::from_iter(self.header.metadata().iter().flat_map(|all| all.keys()).cloned());
        keys.sort_unstable();
        keys
    }

    /// The tensors' names, in alphabetical order.
    pub fn names(&self) -> Vec<String> {
        let mut names = self.header.offset_keys();
        names.sort_unstable();
        names
    }

    pub fn contains(&self, name: &str) -> bool {
        self.header.info(name).is_some()
    }

    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        Ok(&self.info(name)?.shape)
    }

    /// Whether the file has this tensor, and in double precision.
    pub fn is_f64(&self, name: &str) -> bool {
        self.header.info(name).is_some_and(|info| info.dtype == Dtype::F64)
    }

    /// Whether the file has this tensor, and as bytes.
    pub fn is_u8(&self, name: &str) -> bool {
        self.header.info(name).is_some_and(|info| info.dtype == Dtype::U8)
    }

    /// Reads a tensor of any number type.
    pub fn reals<T: Real>(&self, name: &str) -> Result<Stored<T>> {
        self.read(name, |_| true, T::of)
    }

    /// Reads a tensor of whole numbers, which may be stored as floats. They are exact up to 2⁵³.
    pub fn integers(&self, name: &str) -> Result<Stored<i64>> {
        self.read(name, |value| value.fract() == 0.0, |value| value as i64)
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        self.header.info(name).ok_or_else(|| self.error(format!("has no tensor `{name}`")))
    }

    fn read<T: Pod + Send>(
        &self,
        name: &str,
        fits: impl Fn(f64) -> bool + Sync,
        convert: impl Fn(f64) -> T + Sync,
    ) -> Result<Stored<T>> {
        let TensorInfo { dtype, shape, data_offsets } = self.info(name)?;
        let len = element_count(name, shape).map_err(|error| self.error(error))?;
        let mut values = memory::attempt(|| try_zeroed_vec(len))
            .map_err(|()| self.error(format!("`{name}` does not fit in memory")))?;
        let bytes_of = |elements: usize| elements * dtype.bitsize() / 8;
        let unsupported = || self.error(format!("`{name}` has the unsupported type {dtype:?}"));
        let fill = |(index, values): (usize, &mut [T])| {
            let mut bytes = vec![0; bytes_of(values.len())];
            self.read_at(data_offsets.0 + bytes_of(index * CHUNK), &mut bytes)?;
            let chunk = decode(*dtype, &bytes).ok_or_else(unsupported)?;
            if let Some(value) = chunk.iter().find(|&&value| !fits(value)) {
                return Err(self.error(format!("`{name}` holds {value}: not a whole number")));
            }
            values.iter_mut().zip(chunk).for_each(|(place, value)| *place = convert(value));
            Ok(())
        };
        match values.par_chunks_mut(CHUNK).enumerate().find_map_first(|chunk| fill(chunk).err()) {
            Some(error) => Err(error),
            None => Ok(Stored { shape: shape.clone(), values }),
        }
    }

    fn read_at(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let mut file = self.file.lock().expect("reading does not panic");
        file.seek(SeekFrom::Start(self.data_start + offset as u64))
            .and_then(|_| file.read_exact(bytes))
            .map_err(|error| self.error(error))
    }
}

/// The header, and where the data starts.
fn read_header(mut file: &File) -> Result<(Metadata, u64), String> {
    let about = file.metadata().map_err(|error| error.to_string())?;
    if !about.is_file() {
        return Err("is a folder or a pipe, not a safetensors file".into());
    }
    let size = about.len();
    let mut start = [0; 9];
    file.read_exact(&mut start).map_err(|_| format!("is cut off: it has only {size} bytes"))?;
    let [length @ .., brace] = start;
    let length = u64::from_le_bytes(length);
    if brace != b'{' || length > MAX_HEADER {
        return Err(match start {
            [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => EXPORT_ADVICE.into(),
            [b'v', b'e', b'r', b's', b'i', b'o', b'n', ..] => LFS_POINTER.into(),
            [.., b'{'] => format!("claims a header of {length} bytes; the limit is {MAX_HEADER}"),
            _ => "is not a safetensors file".into(),
        });
    }
    let data_start = 8 + length;
    if size < data_start {
        return Err(format!("is cut off inside its header, after {size} bytes"));
    }
    let mut text = vec![0; length as usize];
    file.seek(SeekFrom::Start(8))
        .and_then(|_| file.read_exact(&mut text))
        .map_err(|error| error.to_string())?;
    let header: Metadata =
        serde_json::from_slice(&text).map_err(|error| format!("has a damaged header: {error}"))?;
    let expected = data_start.saturating_add(header.data_len() as u64);
    if size != expected {
        let fault = if size < expected { "cut off" } else { "too long" };
        return Err(format!("is {fault}: it has {size} bytes, but its header says {expected}"));
    }
    Ok((header, data_start))
}

fn decode(dtype: Dtype, bytes: &[u8]) -> Option<Vec<f64>> {
    macro_rules! each {
        ($number:ty, $widen:expr) => {
            bytes.as_chunks().0.iter().map(|&one| $widen(<$number>::from_le_bytes(one))).collect()
        };
    }
    Some(match dtype {
        Dtype::F16 => each!(f16, f64::from),
        Dtype::BF16 => each!(bf16, f64::from),
        Dtype::F32 => each!(f32, f64::from),
        Dtype::F64 => each!(f64, f64::from),
        Dtype::U8 | Dtype::BOOL => each!(u8, f64::from),
        Dtype::I8 => each!(i8, f64::from),
        Dtype::U16 => each!(u16, f64::from),
        Dtype::I16 => each!(i16, f64::from),
        Dtype::U32 => each!(u32, f64::from),
        Dtype::I32 => each!(i32, f64::from),
        Dtype::U64 => each!(u64, |value| value as f64),
        Dtype::I64 => each!(i64, |value| value as f64),
        _ => return None,
    })
}
