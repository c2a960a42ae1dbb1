//! Launches the GEMMs that are sums of a few outer products.

use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::gemm::Store;
use warpsmith_kernels::gemm::outer::{ROWS, outer_products};
use warpsmith_runtime::Grid;

use super::Operand;
use crate::Result;
use crate::ops::Gpu;
use crate::real::Stored;

/// With more, the arithmetic would take longer than the stores.
const MOST_DEPTH: usize = 8;

/// With more, a kernel that stores vec4s makes up for its slower start.
const MOST_PRODUCTS: usize = 1 << 22;

/// Whether this kernel can do the GEMM, and would beat one that has tiles.
pub fn is_worthwhile<T: Stored>(a: &Operand<T>, b: &Operand<T>, result: &Store<T>) -> bool {
    let are_plain = [a, b].iter().all(|operand| operand.is_packed() && operand.transposed);
    let ((rows, depth), (columns, _)) = (a.size(), b.size());
    are_plain && depth <= MOST_DEPTH && (!result.is_vec4 || rows * columns * depth <= MOST_PRODUCTS)
}

pub fn multiply<T: Stored>(
    gpu: &Gpu,
    a: Operand<T>,
    b: Operand<T>,
    result: Store<T>,
) -> Result<()> {
    let ((rows, depth), (columns, _)) = (a.size(), b.size());
    let grid = Grid::covering(rows.div_ceil(ROWS) * columns);
    let arguments = (a.data, b.data, rows as u32, Divisor::new(columns), depth as u32, result);
    // SAFETY: both matrices lie within their arrays, and `result` takes their product.
    Ok(unsafe { gpu.stream.launch(outer_products::kernel(), grid, arguments) }?)
}
