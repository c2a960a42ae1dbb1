//! Writing a safetensors file of results for many inputs, a few inputs at a time.
//!
//! Which inputs there are is known only at the end, since some may be unreadable. So the first
//! tensor is written in place behind room for the header, which spaces may pad. The others wait in
//! drafts of their own.

use std::collections::BTreeMap;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde_json::{Map, json};

use super::reader::MAX_HEADER;
use crate::files::atomic::Draft;
use crate::real::DType;
use crate::{Real, Result};

/// Enough of a header for the tensors' own entries.
const ENTRIES: usize = 2048;

/// The most of a header that the inputs' names may take.
const MAX_NAMES: usize = MAX_HEADER as usize / 4 * 3;

pub struct TensorStream {
    dtype: Dtype,
    /// Each with its name and the shape of one input's part.
    reals: Vec<(&'static str, Vec<usize>, Draft)>,
    /// Each has one value for each input.
    integers: Vec<(&'static str, Vec<i64>)>,
    metadata: BTreeMap<&'static str, String>,
    /// Those of the inputs so far, unless they might not fit.
    names: Option<Vec<String>>,
    count: usize,
    /// Where the first of `reals` starts.
    start: usize,
}

impl TensorStream {
    /// Starts a file with tensors of `T`, for up to `most` of the inputs that have these `names`.
    pub fn create<'a, T: Real>(
        path: &Path,
        reals: &[(&'static str, &[usize])],
        integers: &[&'static str],
        metadata: &[(&'static str, &str)],
        (names, most): (impl Iterator<Item = &'a str>, usize),
    ) -> Result<Self> {
        // The list is JSON within a JSON string.
        let mut lengths =
            Vec::from_iter(names.map(|name| json!(json!(name).to_string()).to_string().len()));
        lengths.sort_unstable();
        let names_room =
            Some(lengths.iter().rev().take(most).sum()).filter(|&room| room <= MAX_NAMES);
        let room = ENTRIES + json!(metadata).to_string().len() + names_room.unwrap_or(0);
        let start = room.next_multiple_of(8) + integers.len() * most * size_of::<i64>();
        let reals =
            reals.iter().map(|&(name, shape)| Ok((name, shape.to_vec(), Draft::beside(path)?)));
        let reals: Vec<_> = reals.collect::<Result<_>>()?;
        reals[0].2.with_file(|mut file| file.seek(SeekFrom::Start(start as u64)))?;
        Ok(Self {
            dtype: if T::DTYPE == DType::F64 { Dtype::F64 } else { Dtype::F32 },
            reals,
            integers: integers.iter().map(|&name| (name, vec![])).collect(),
            metadata: metadata.iter().map(|&(key, text)| (key, text.into())).collect(),
            names: names_room.map(|_| vec![]),
            count: 0,
            start,
        })
    }

    /// A note, if the file will not name its inputs.
    pub fn note(&self) -> Option<&'static str> {
        self.names
            .is_none()
            .then_some("The inputs' names are too many for the file; --json lists them")
    }

    /// Adds some inputs, with their parts of the tensors in the order given to `create`.
    pub fn add<T: Real>(
        &mut self,
        names: &[&str],
        reals: &[&[T]],
        integers: &[Vec<i64>],
    ) -> Result<()> {
        for ((_, shape, draft), values) in self.reals.iter().zip(reals) {
            let bytes: &[u8] = bytemuck::cast_slice(values);
            assert_eq!(
                8 * bytes.len(),
                names.len() * shape.iter().product::<usize>() * self.dtype.bitsize()
            );
            draft.with_file(|mut file| file.write_all(bytes))?;
        }
        self.integers.iter_mut().zip(integers).for_each(|((_, all), more)| all.extend(more));
        self.names.iter_mut().for_each(|all| all.extend(names.iter().map(|&name| name.into())));
        self.count += names.len();
        Ok(())
    }

    /// Completes the file and gives it its name.
    pub fn finish(mut self) -> Result<()> {
        self.metadata.extend(self.names.as_ref().map(|names| ("inputs", json!(names).to_string())));
        let integers = Vec::from_iter(self.integers.iter().flat_map(|(_, all)| all).copied());
        let integers: &[u8] = bytemuck::cast_slice(&integers);
        let (mut header, length) = (self.header(), self.start - integers.len() - 8);
        assert!(header.len() <= length, "`create` leaves room for the header");
        header.resize(length, b' ');
        let (_, _, whole) = self.reals.remove(0);
        for (_, _, draft) in &self.reals {
            let mut rest =
                draft.with_file(|mut file| file.rewind().and_then(|()| file.try_clone()))?;
            whole.with_file(|mut file| io::copy(&mut rest, &mut file))?;
        }
        whole.with_file(|mut file| {
            file.rewind()?;
            [&(length as u64).to_le_bytes()[..], &header, integers]
                .iter()
                .try_for_each(|part| file.write_all(part))
        })?;
        whole.keep()
    }

    fn header(&self) -> Vec<u8> {
        let integers = self.integers.iter().map(|(name, _)| (name, Dtype::I64, &[][..]));
        let reals = self.reals.iter().map(|(name, shape, _)| (name, self.dtype, &shape[..]));
        let (mut header, mut end) =
            (Map::from_iter([("__metadata__".into(), json!(self.metadata))]), 0);
        for (&name, dtype, each) in integers.chain(reals) {
            let shape = [&[self.count], each].concat();
            let data_offsets = (end, end + shape.iter().product::<usize>() * dtype.bitsize() / 8);
            end = data_offsets.1;
            header.insert(name.into(), json!(TensorInfo { dtype, shape, data_offsets }));
        }
        json!(header).to_string().into_bytes()
    }
}
