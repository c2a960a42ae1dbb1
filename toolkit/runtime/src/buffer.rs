//! Typed device memory, borrowed like a `Vec`.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use warpsmith_device::{Input, Output};

use crate::memory::Allocation;
use crate::{Error, PinnedBuffer, Result, Stream, graph};

/// An array on a device. It keeps its stream and context alive, and its copies follow the work
/// queued on that stream. So do its allocation and its drop: neither waits.
pub struct Buffer<T> {
    allocation: Arc<Allocation>,
    len: usize,
    element: PhantomData<T>,
}

/// A part of a [`Buffer`] to read.
#[derive(Clone, Copy)]
pub struct Slice<'a, T> {
    allocation: &'a Arc<Allocation>,
    /// In bytes.
    offset: usize,
    len: usize,
    element: PhantomData<T>,
}

/// A part of a [`Buffer`] to write.
#[derive(Debug)]
pub struct SliceMut<'a, T>(Slice<'a, T>);

impl<T: Pod> Buffer<T> {
    /// `len` elements whose bytes are all zero.
    pub fn zeros(stream: &Stream, len: usize) -> Result<Self> {
        Self::new(stream, len, true)
    }

    /// Memory as `cudaMalloc` leaves it. The emulator reports a kernel that reads an element, or a
    /// copy that takes one to the host, before something has written it.
    pub fn unwritten(stream: &Stream, len: usize) -> Result<Self> {
        Self::new(stream, len, false)
    }

    fn new(stream: &Stream, len: usize, zeroed: bool) -> Result<Self> {
        let allocation = Allocation::new(stream, len.saturating_mul(size_of::<T>()), zeroed)?;
        Ok(Self { allocation: Arc::new(allocation), len, element: PhantomData })
    }

    /// Borrows `len` elements of another library's memory, and never frees them.
    ///
    /// # Safety
    /// They lie at `address` on the stream's device, aligned for `T`. They stay there until the
    /// result and every graph that uses it have been dropped, and their queued work is done. Any
    /// other access that conflicts with that work is ordered with it, as by being on the same stream.
    pub unsafe fn from_raw_parts(stream: &Stream, address: usize, len: usize) -> Self {
        let allocation = Allocation::borrowed(stream, address, len * size_of::<T>());
        Self { allocation: Arc::new(allocation), len, element: PhantomData }
    }

    /// A copy of `values`.
    pub fn from_slice(stream: &Stream, values: &[T]) -> Result<Self> {
        let mut buffer = Self::unwritten(stream, values.len())?;
        buffer.slice_mut().copy_from(values)?;
        Ok(buffer)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Waits for the stream, and copies the elements to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.slice().to_vec()
    }

    /// All of it, to read.
    pub fn slice(&self) -> Slice<'_, T> {
        Slice { allocation: &self.allocation, offset: 0, len: self.len, element: PhantomData }
    }

    /// All of it, to write.
    pub fn slice_mut(&mut self) -> SliceMut<'_, T> {
        SliceMut(self.slice())
    }
}

impl<'a, T: Pod> Slice<'a, T> {
    /// The number of elements.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Whether the slice starts on a 16-byte boundary, as vector accesses need.
    pub fn is_aligned(self) -> bool {
        self.first_byte().is_multiple_of(16)
    }

    fn first_byte(self) -> usize {
        self.allocation.address + self.offset
    }

    /// The stream that the buffer was made on.
    pub fn stream(self) -> &'a Stream {
        &self.allocation.stream
    }

    /// The elements in `range`.
    ///
    /// # Panics
    /// If the range does not lie within the slice.
    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} of {}", self.len);
        Self { offset: self.offset + range.start * size_of::<T>(), len: range.len(), ..self }
    }

    /// The whole elements of another type that lie within the same bytes.
    pub fn cast<U: Pod>(self) -> Slice<'a, U> {
        // A borrowed buffer may start off the boundary that `U` needs.
        let origin = self.allocation.address.wrapping_neg() % align_of::<U>();
        let end = self.offset + self.len * size_of::<T>();
        let start = origin + self.offset.saturating_sub(origin).next_multiple_of(size_of::<U>());
        let (offset, len) = (start.min(end), end.saturating_sub(start) / size_of::<U>());
        Slice { allocation: self.allocation, offset, len, element: PhantomData }
    }

    /// Waits for the stream, and copies the elements to the host.
    pub fn to_vec(self) -> Result<Vec<T>> {
        let no_room = |()| Error::OutOfHostMemory { bytes: self.len * size_of::<T>() };
        let mut values = bytemuck::allocation::try_zeroed_vec(self.len).map_err(no_room)?;
        self.copy_to(&mut values)?;
        Ok(values)
    }

    /// Waits for the stream, and overwrites as many elements on the host.
    pub fn copy_to(self, values: &mut [T]) -> Result<()> {
        require_same_len(self.len, values.len())?;
        self.allocation.read(self.offset, bytemuck::cast_slice_mut(values))
    }

    /// Queues a copy to as many elements on the host, and does not wait.
    pub fn copy_to_pinned(self, to: &mut PinnedBuffer<T>) -> Result<()> {
        require_same_len(self.len, to.len())?;
        to.download(self.allocation, self.offset)
    }

    /// The slice as a kernel sees it, to put into a struct parameter. The result borrows nothing:
    /// that the buffer is alive is part of the contract of the launch.
    pub fn input(self) -> Input<T> {
        // SAFETY: the elements lie there for as long as the buffer lives.
        unsafe { Input::from_raw_parts(self.address(), self.len) }
    }

    /// Where it starts in the device's memory, for as long as its buffer lives.
    pub fn address(self) -> usize {
        // Every address that a launch can use comes from here.
        graph::keep_alive(self.allocation);
        self.first_byte()
    }
}

impl<'a, T: Pod> SliceMut<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The same elements, to read.
    pub fn as_slice(&self) -> Slice<'_, T> {
        self.0
    }

    /// The same elements, to lend to a launch without giving this slice away.
    pub fn reborrow(&mut self) -> SliceMut<'_, T> {
        SliceMut(self.0)
    }

    /// The elements in `range`.
    ///
    /// # Panics
    /// If the range does not lie within the slice.
    pub fn part(self, range: Range<usize>) -> Self {
        Self(self.0.part(range))
    }

    /// The elements before `middle`, and those from it on.
    ///
    /// # Panics
    /// If `middle` lies past the end.
    pub fn split_at(self, middle: usize) -> (Self, Self) {
        (Self(self.0.part(0..middle)), Self(self.0.part(middle..self.0.len)))
    }

    /// As [`Slice::cast`].
    pub fn cast<U: Pod>(self) -> SliceMut<'a, U> {
        SliceMut(self.0.cast())
    }

    /// Overwrites the elements with as many from the host.
    pub fn copy_from(self, values: &[T]) -> Result<()> {
        let Slice { allocation, offset, len, .. } = self.0;
        require_same_len(values.len(), len)?;
        allocation.write(offset, bytemuck::cast_slice(values))
    }

    /// Queues a copy of as many elements of another buffer on the same stream, and does not wait.
    pub fn copy_from_device(self, from: Slice<T>) -> Result<()> {
        require_same_len(from.len, self.len())?;
        if from.stream() != self.0.stream() {
            return Err(Error::Invalid("cannot copy between buffers of different streams".into()));
        }
        let bytes = from.len * size_of::<T>();
        Allocation::copy((from.allocation, from.offset), (self.0.allocation, self.0.offset), bytes)
    }

    /// Queues a copy of as many elements from the host, and does not wait.
    pub fn copy_from_pinned(self, from: &PinnedBuffer<T>) -> Result<()> {
        require_same_len(from.len(), self.len())?;
        from.upload(self.0.allocation, self.0.offset)
    }

    /// As [`Slice::address`], to write through.
    pub fn address(&mut self) -> usize {
        self.0.address()
    }

    /// As [`Slice::input`].
    pub fn output(self) -> Output<T> {
        // SAFETY: the elements lie there for as long as the buffer lives.
        unsafe { Output::from_raw_parts(self.0.address(), self.0.len) }
    }
}

fn require_same_len(from: usize, to: usize) -> Result<()> {
    let refusal = || Error::Invalid(format!("cannot copy {from} elements into {to}"));
    (from == to).then_some(()).ok_or_else(refusal)
}

impl<T> Drop for Buffer<T> {
    /// A graph that is being recorded must not hold the freeing.
    fn drop(&mut self) {
        graph::keep_alive(&self.allocation);
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Slice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (start, len) = (self.offset / size_of::<T>().max(1), &self.len);
        f.debug_struct("Slice").field("start", &start).field("len", len).finish_non_exhaustive()
    }
}
