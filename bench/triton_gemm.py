"""`y = x·wᵀ` in Triton, whose `tf32x3` is the quickest peer at float32 accuracy."""

from collections.abc import Iterator
from functools import partial

import torch
import triton
import triton.language as tl
from timing import replayed_microseconds

# For each precision: the tensors' type, Triton's name for the arithmetic, and the error allowed.
MODES = {
    "f32": (torch.float32, "tf32x3", 2e-6),
    "tf32": (torch.float32, "tf32", 2e-3),
    "bf16": (torch.bfloat16, "tf32", 8e-3),
    "f16": (torch.float16, "tf32", 1e-3),
}

# A block's tile along m, n and k, where k counts words; its warps; its pipeline's stages.
CONFIGURATIONS = [
    ((128, 256, 32), 8, 3),
    ((128, 128, 32), 8, 3),
    ((128, 128, 32), 4, 4),
    ((128, 128, 16), 4, 4),
    ((128, 64, 32), 4, 4),
    ((64, 64, 32), 4, 4),
    ((32, 64, 64), 4, 4),
    ((16, 32, 128), 4, 4),
]


@triton.jit
def gemm(
    x: tl.tensor,
    w: tl.tensor,
    y: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
    mode: tl.constexpr,
) -> None:
    # Eight rows of tiles at a time share their operands in L2.
    row_tile, column_tile = tl.swizzle2d(
        tl.program_id(1), tl.program_id(0), tl.cdiv(m, tile_m), tl.cdiv(n, tile_n), 8
    )
    top, left = row_tile * tile_m, column_tile * tile_n
    a = tl.make_block_ptr(x, (m, k), (k, 1), (top, 0), (tile_m, tile_k), (1, 0))
    b = tl.make_block_ptr(w, (k, n), (1, k), (0, left), (tile_k, tile_n), (0, 1))
    accumulator = tl.zeros((tile_m, tile_n), tl.float32)
    for _ in range(0, k, tile_k):
        # The checks cost time, so whole tiles go without.
        if m % tile_m == 0 and k % tile_k == 0:
            factor = tl.load(a)
        else:
            factor = tl.load(a, boundary_check=(0, 1), padding_option="zero")
        if n % tile_n == 0 and k % tile_k == 0:
            other = tl.load(b)
        else:
            other = tl.load(b, boundary_check=(0, 1), padding_option="zero")
        accumulator = tl.dot(factor, other, accumulator, input_precision=mode)
        a, b = tl.advance(a, (0, tile_k)), tl.advance(b, (tile_k, 0))
    c = tl.make_block_ptr(y, (m, n), (n, 1), (top, left), (tile_m, tile_n), (1, 0))
    tl.store(c, accumulator.to(y.dtype.element_ty), boundary_check=(0, 1))


def microseconds(m: int, n: int, k: int, precision: str) -> float:
    """The time of the quickest configuration. Each is checked first."""
    dtype, mode, tolerance = MODES[precision]
    x, w = (torch.randn(rows, k, dtype=dtype, device="cuda") for rows in (m, n))
    exact = x.double() @ w.double().T

    def times() -> Iterator[float]:
        for (rows, columns, words), warps, stages in CONFIGURATIONS:
            y = x.new_full((m, n), torch.nan)
            launch = gemm[triton.cdiv(n, columns), triton.cdiv(m, rows)]
            arguments = x, w, y, m, n, k, rows, columns, words * 4 // dtype.itemsize, mode
            call = partial(launch, *arguments, num_warps=warps, num_stages=stages)
            try:
                call()
            except triton.OutOfResources:
                continue
            error = (y - exact).norm() / exact.norm()
            assert error < tolerance, f"Triton is off by {error}"
            yield replayed_microseconds(call)

    return min(times())
