//! Vectors as large as a user's tensors. Where `vec!` would end the process, these give an error.

use crate::real::sealed::Element;
use crate::{Error, Result};

/// The system clears each page only when it is first used.
pub fn zeros<T: Element>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| lack_of::<T>(len))
}

pub fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| lack_of::<T>(len))?;
    Ok(values)
}

pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = with_capacity(items.len())?;
    values.extend(items);
    Ok(values)
}

pub fn append<T: Copy>(values: &mut Vec<T>, more: &[T]) -> Result<()> {
    values.try_reserve(more.len()).map_err(|_| lack_of::<T>(values.len() + more.len()))?;
    values.extend_from_slice(more);
    Ok(())
}

fn lack_of<T>(len: usize) -> Error {
    Error::OutOfMemory { on_host: true, bytes: Some(len.saturating_mul(size_of::<T>())) }
}
