//! What takes the place of `cust`'s `launch!`.

use warpsmith_emulator::{Fault, Launch};

/// What a kernel gets unless the host asks the driver for more.
const MOST_SHARED_BYTES: u32 = 48 << 10;

/// The size of a grid or a block: a `u32`, a pair or a triple, as `launch!` takes them.
#[derive(Clone, Copy, Debug)]
pub struct Dimensions([u32; 3]);

impl From<u32> for Dimensions {
    fn from(x: u32) -> Self {
        Self([x, 1, 1])
    }
}

impl From<(u32, u32)> for Dimensions {
    fn from((x, y): (u32, u32)) -> Self {
        Self([x, y, 1])
    }
}

impl From<(u32, u32, u32)> for Dimensions {
    fn from(sizes: (u32, u32, u32)) -> Self {
        Self(sizes.into())
    }
}

impl Dimensions {
    fn are_within(self, limits: [u32; 3]) -> bool {
        self.0.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size))
    }
}

/// Runs `kernel<<<grid, block, shared_bytes>>>` on the CPU. The closure calls the kernel with the
/// host's own slices and pointers.
///
/// ```
/// use cuda_std::prelude::*;
///
/// #[kernel]
/// pub unsafe fn count(y: *mut u32) {
///     unsafe { *y.add(thread::index_1d() as usize) = thread::index_1d() };
/// }
///
/// let mut y = [0; 6];
/// let start = y.as_mut_ptr();
/// unsafe { cuda_std::emulate(2, 3, 0, || count(start)) }?;
/// std::assert_eq!(y, [0, 1, 2, 3, 4, 5]);
/// # Ok::<(), cuda_std::Fault>(())
/// ```
///
/// # Safety
/// The kernel's own contract holds: nothing checks its raw pointers. `kernel` launches no other.
pub unsafe fn emulate(
    grid: impl Into<Dimensions>,
    block: impl Into<Dimensions>,
    shared_bytes: u32,
    kernel: impl Fn(),
) -> Result<(), Fault> {
    let (grid, block) = (grid.into(), block.into());
    let refusal = if !grid.are_within([i32::MAX as u32, 65_535, 65_535]) {
        format!("no GPU takes a grid of {:?} blocks", grid.0)
    } else if !block.are_within([1024, 1024, 64]) || block.0.iter().product::<u32>() > 1024 {
        format!("no GPU takes a block of {:?} threads", block.0)
    } else if shared_bytes > MOST_SHARED_BYTES {
        format!("{shared_bytes} bytes of shared memory is past {MOST_SHARED_BYTES}")
    } else {
        let (grid, block, dynamic_shared_bytes) = (grid.0, block.0, shared_bytes);
        let launch = Launch { grid, block, dynamic_shared_bytes, ..Launch::default() };
        // SAFETY: the caller's promise.
        return unsafe { warpsmith_emulator::run(launch, &kernel) };
    };
    Err(Fault::of_launch(refusal))
}
