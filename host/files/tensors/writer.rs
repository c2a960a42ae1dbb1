//! Writing a safetensors file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde_json::json;

use super::reader::MAX_HEADER;
use crate::files::atomic;
use crate::tensor::Element;
use crate::{Error, Result};

/// Values are narrowed this many at a time, so that a tensor is never in memory twice.
const CHUNK: usize = 1 << 16;

/// A safetensors file to be written. The same contents always give the same bytes.
#[derive(Default)]
pub struct TensorWriter<'a> {
    metadata: BTreeMap<String, String>,
    tensors: BTreeMap<String, Entry<'a>>,
}

struct Entry<'a> {
    dtype: Dtype,
    shape: Vec<usize>,
    write: Box<WriteValues<'a>>,
}

type WriteValues<'a> = dyn Fn(&mut dyn Write) -> io::Result<()> + 'a;

impl<'a> TensorWriter<'a> {
    pub fn metadata(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.metadata.insert(key.into(), value.to_string());
        self
    }

    /// Adds a tensor, from a slice or a vector of as many values as `shape` has.
    pub fn reals<T: Element>(
        &mut self,
        name: &str,
        shape: &[usize],
        values: impl Into<Cow<'a, [T]>>,
    ) -> &mut Self {
        self.add(name, T::STORED_AS, shape, values.into(), write_bytes)
    }

    /// Adds a tensor that the host keeps in `f64`, and the file in `f32` unless `is_f64`.
    pub fn in_precision(
        &mut self,
        is_f64: bool,
        name: &str,
        shape: &[usize],
        values: impl Into<Cow<'a, [f64]>>,
    ) -> &mut Self {
        if is_f64 {
            return self.reals(name, shape, values);
        }
        self.add(name, Dtype::F32, shape, values.into(), |values, out| {
            values.chunks(CHUNK).try_for_each(|chunk| {
                write_bytes(&Vec::from_iter(chunk.iter().map(|&value| value as f32)), out)
            })
        })
    }

    #[cfg(test)]
    pub fn integers(
        &mut self,
        name: &str,
        shape: &[usize],
        values: impl Into<Cow<'a, [i64]>>,
    ) -> &mut Self {
        self.add(name, Dtype::I64, shape, values.into(), write_bytes)
    }

    fn add<T: Clone>(
        &mut self,
        name: &str,
        dtype: Dtype,
        shape: &[usize],
        values: Cow<'a, [T]>,
        write: fn(&[T], &mut dyn Write) -> io::Result<()>,
    ) -> &mut Self {
        assert_eq!(values.len(), shape.iter().product::<usize>(), "`{name}` is not {shape:?}");
        let write = Box::new(move |out: &mut dyn Write| write(&values, out));
        self.tensors.insert(name.into(), Entry { dtype, shape: shape.to_vec(), write });
        self
    }

    /// Writes the file atomically.
    pub fn write(&self, path: &Path) -> Result<()> {
        // The `safetensors` crate would write the metadata in a random order.
        let mut header = serde_json::Map::new();
        if !self.metadata.is_empty() {
            header.insert("__metadata__".into(), json!(self.metadata));
        }
        // Widest first, so that every tensor is aligned for readers that map the file.
        let mut tensors: Vec<_> = self.tensors.iter().collect();
        tensors.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.dtype.bitsize()));
        let mut end = 0;
        for &(name, Entry { dtype, shape, .. }) in &tensors {
            let data_offsets = (end, end + shape.iter().product::<usize>() * dtype.bitsize() / 8);
            end = data_offsets.1;
            let info = TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets };
            header.insert(name.clone(), json!(info));
        }
        let mut header = json!(header).to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        if header.len() as u64 > MAX_HEADER {
            let cause = format!("would have a header that is past the limit of {MAX_HEADER} bytes");
            return Err(Error::file(path, cause));
        }
        atomic::write_with(path, |out| {
            out.write_all(&(header.len() as u64).to_le_bytes())?;
            out.write_all(&header)?;
            tensors.iter().try_for_each(|(_, entry)| (entry.write)(out))
        })
    }
}

fn write_bytes<T: bytemuck::Pod>(values: &[T], out: &mut dyn Write) -> io::Result<()> {
    // The format is little-endian, as is every host that CUDA runs on.
    const { assert!(cfg!(target_endian = "little")) };
    out.write_all(bytemuck::cast_slice(values))
}
