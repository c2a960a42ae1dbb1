//! How each faulty kernel is launched, and what the emulator must say of it.

use warpsmith_device::hopper::TensorMap;
use warpsmith_device::{Input, Kernel, Output};
use warpsmith_kernels::specimens::faulty::*;
use warpsmith_runtime::FaultKind::{self, *};
use warpsmith_runtime::{Buffer, Cut, Grid, Result, Stream, TensorMapLayout};

#[derive(Clone, Copy)]
pub struct Case {
    kernel: Signature,
    blocks: usize,
    pub kind: FaultKind,
}

#[derive(Clone, Copy)]
enum Signature {
    Array(Kernel<(Input<f32>, Output<f32>)>),
    TensorMap(Kernel<(TensorMap, Output<f32>)>),
}

const fn case(kernel: Kernel<(Input<f32>, Output<f32>)>, blocks: usize, kind: FaultKind) -> Case {
    Case { kernel: Signature::Array(kernel), blocks, kind }
}

const fn tma_case(kernel: Kernel<(TensorMap, Output<f32>)>, kind: FaultKind) -> Case {
    Case { kernel: Signature::TensorMap(kernel), blocks: 1, kind }
}

pub const CASES: [Case; 21] = [
    case(faulty_no_guard::KERNEL, 2, OutOfBounds),
    case(faulty_border::KERNEL, 1, OutOfBounds),
    case(faulty_pitch::KERNEL, 1, OutOfBounds),
    case(faulty_alignment::KERNEL, 1, Misaligned),
    case(faulty_half_loaded::KERNEL, 1, Unwritten),
    case(faulty_uncleared::KERNEL, 1, Unwritten),
    case(faulty_reduction::KERNEL, 1, Race),
    case(faulty_lockstep::KERNEL, 1, Race),
    case(faulty_refill::KERNEL, 1, Race),
    case(faulty_total::KERNEL, 2, Race),
    case(faulty_index::KERNEL, 1, Race),
    case(faulty_ticket::KERNEL, 2, Race),
    case(faulty_early_return::KERNEL, 1, Divergence),
    case(faulty_two_barriers::KERNEL, 1, Divergence),
    case(faulty_mask::KERNEL, 1, Divergence),
    case(faulty_polling::KERNEL, 1, Deadlock),
    case(faulty_arrivals::KERNEL, 1, Deadlock),
    case(faulty_unawaited_copy::KERNEL, 1, Unawaited),
    tma_case(faulty_unawaited_tile::KERNEL, Unawaited),
    tma_case(faulty_unfenced_refill::KERNEL, Unfenced),
    case(faulty_assertion::KERNEL, 1, Panic),
];

impl Case {
    pub fn name(self) -> &'static str {
        match self.kernel {
            Signature::Array(kernel) => kernel.entry().name,
            Signature::TensorMap(kernel) => kernel.entry().name,
        }
    }

    /// Launches the kernel on `x = 0, 1, 2, …` and waits for it.
    ///
    /// # Safety
    /// On a GPU, nothing else in the process uses that GPU, and the fault is not a deadlock.
    pub unsafe fn run(self, stream: &Stream) -> Result<()> {
        let x = Buffer::from_slice(stream, &Vec::from_iter((0..THREADS).map(|i| i as f32)))?;
        let allocate = if self.kind == Unwritten { Buffer::unwritten } else { Buffer::zeros };
        let (mut y, grid) = (allocate(stream, x.len())?, Grid::new(self.blocks, THREADS));
        // SAFETY: the emulator stops a fault before it does harm; on a GPU there is nothing to harm.
        unsafe {
            match self.kernel {
                Signature::Array(kernel) => stream.launch(kernel, grid, (&x, &mut y))?,
                Signature::TensorMap(kernel) => {
                    let cut = Cut::Rectangle { width: 2, height: 1 };
                    let layout = TensorMapLayout {
                        sizes: [32, 2, 1, 1],
                        pitch: 32,
                        cut,
                        swizzled: true,
                        round_to_tf32: false,
                    };
                    let (map, grid) =
                        (x.slice().tensor_map(&layout)?, grid.with_shared_bytes(1024));
                    stream.launch(kernel, grid, (map, &mut y))?;
                }
            }
        }
        stream.synchronize()
    }
}
