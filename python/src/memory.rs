//! Python's arrays as tensors.

use std::{ptr, slice};

use warpsmith::tensor::{Element, Tensor};
use warpsmith::{Device, Error, Result};

/// A device, and where a call's arrays lie.
pub struct Memory {
    device: Device,
    /// Whether they are on the host and the device needs copies. Otherwise it borrows them.
    is_copied: bool,
}

impl Memory {
    /// # Safety
    /// Each address and shape that the result is given is that of a row-major array, on the host
    /// or else on the device, which outlives the work on it. Whatever else touches the array is
    /// ordered with that work. An output overlaps nothing.
    pub unsafe fn new(device: Device, on_host: bool) -> Self {
        Self { device, is_copied: on_host }
    }

    pub fn input<T: Element>(&self, address: u64, shape: &[usize]) -> Result<Tensor<T>> {
        if self.is_copied {
            // SAFETY: the promise to `new`.
            Tensor::from_slice(&self.device, shape, unsafe { on_host(address, shape) }?)
        } else {
            // SAFETY: the promise to `new`.
            unsafe { Tensor::from_raw_parts(&self.device, shape, address) }
        }
    }

    /// Has `write` fill an array.
    pub fn output<T: Element>(
        &self,
        address: u64,
        shape: &[usize],
        write: impl FnOnce(&mut Tensor<T>) -> Result<()>,
    ) -> Result<()> {
        if !self.is_copied {
            return write(&mut self.input(address, shape)?);
        }
        let mut tensor = Tensor::zeros(&self.device, shape)?;
        write(&mut tensor)?;
        let values = tensor.to_vec()?;
        // SAFETY: the promise to `new`.
        unsafe { ptr::copy_nonoverlapping(values.as_ptr(), pointer(address)?, values.len()) };
        Ok(())
    }
}

/// # Safety
/// The elements of `shape` lie at `address`, and stay as they are for `'a`.
pub unsafe fn on_host<'a, T>(address: u64, shape: &[usize]) -> Result<&'a [T]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { slice::from_raw_parts(pointer(address)?, shape.iter().product()) })
}

fn pointer<T>(address: u64) -> Result<*mut T> {
    let refusal = || Error::Invalid(format!("no array of this type can lie at {address:#x}"));
    Some(address as *mut T).filter(|at| !at.is_null() && at.is_aligned()).ok_or_else(refusal)
}
