//! Buffers that go round, since mapping a new one's pages takes longer than filling it.

use std::sync::{Mutex, MutexGuard};

use crate::{Real, Result, memory};

#[derive(Default)]
pub struct Spares<T>(Mutex<Vec<Vec<T>>>);

impl<T: Real> Spares<T> {
    /// A buffer with any contents.
    pub fn take(&self, len: usize) -> Result<Vec<T>> {
        let spare = self.all().pop().filter(|spare| spare.capacity() >= len);
        let mut buffer = spare.map_or_else(|| memory::zeros(len), Ok)?;
        buffer.resize(len, T::zero());
        Ok(buffer)
    }

    pub fn give_back(&self, buffer: Vec<T>) {
        self.all().push(buffer);
    }

    fn all(&self) -> MutexGuard<'_, Vec<Vec<T>>> {
        self.0.lock().expect("pushing and popping do not panic")
    }
}
