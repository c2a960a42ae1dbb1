//! Vectors as large as a user's tensors. Where `vec!` would end the process, these give an error.

use std::cell::Cell;

use crate::real::sealed::Storable;
use crate::{Error, Result};

thread_local! {
    static IS_ATTEMPT: Cell<bool> = const { Cell::new(false) };
}

/// Runs an allocation whose failure the caller handles. Any other that fails ends the program.
pub fn attempt<T>(allocate: impl FnOnce() -> T) -> T {
    let outer = IS_ATTEMPT.replace(true);
    let outcome = allocate();
    IS_ATTEMPT.set(outer);
    outcome
}

/// Whether this thread is inside an [`attempt`].
pub fn is_attempt() -> bool {
    IS_ATTEMPT.get()
}

/// The system clears each page only when it is first used.
pub fn zeros<T: Storable>(len: usize) -> Result<Vec<T>> {
    attempt(|| bytemuck::allocation::try_zeroed_vec(len)).map_err(|()| lack_of::<T>(len))
}

pub fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    attempt(|| values.try_reserve_exact(len)).map_err(|_| lack_of::<T>(len))?;
    Ok(values)
}

pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = with_capacity(items.len())?;
    values.extend(items);
    Ok(values)
}

pub fn append<T: Copy>(values: &mut Vec<T>, more: &[T]) -> Result<()> {
    attempt(|| values.try_reserve(more.len()))
        .map_err(|_| lack_of::<T>(values.len() + more.len()))?;
    values.extend_from_slice(more);
    Ok(())
}

fn lack_of<T>(len: usize) -> Error {
    Error::OutOfMemory { on_host: true, bytes: Some(len.saturating_mul(size_of::<T>())) }
}
