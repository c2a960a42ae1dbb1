namespace prefix_sum {

constexpr unsigned THREADS = 256, WARPS = THREADS / 32;

__device__ unsigned scan_warp(unsigned value) {
#pragma unroll
    for (unsigned distance = 1; distance < 32; distance *= 2) {
        unsigned below = __shfl_up_sync(~0u, value, distance);
        value += threadIdx.x % 32 >= distance ? below : 0;
    }
    return value;
}

__device__ unsigned scan_block(unsigned value, unsigned& total) {
    __shared__ unsigned totals[WARPS];
    unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32, scanned = scan_warp(value);
    if (lane == 31)
        totals[warp] = scanned;
    __syncthreads();
    unsigned of_warp = totals[lane % WARPS], of_warps = scan_warp(of_warp);
    unsigned before = __shfl_sync(~0u, of_warps - of_warp, warp);
    total = __shfl_sync(~0u, of_warps, WARPS - 1);
    return before + scanned - value;
}

__device__ uint4 own_sums(const uint4* __restrict__ x, unsigned vectors) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    uint4 sums = index < vectors ? x[index] : uint4{};
    sums.y += sums.x, sums.z += sums.y, sums.w += sums.z;
    return sums;
}

extern "C" __global__ __launch_bounds__(THREADS) void scan_offsets(
    const uint4* __restrict__ x, unsigned* offsets, unsigned* tickets, unsigned vectors) {
    unsigned blocks = gridDim.x, total, carry = 0;
    bool is_last = false;
    scan_block(own_sums(x, vectors).w, total);
    if (threadIdx.x == 0) {
        offsets[blockIdx.x] = total;
        __threadfence();
        is_last = atomicInc(tickets, blocks - 1) == blocks - 1;
    }
    if (!__syncthreads_or(is_last))
        return;
    __threadfence();
    for (unsigned first = 0; first < blocks; first += THREADS) {
        unsigned i = first + threadIdx.x, before = scan_block(i < blocks ? offsets[i] : 0, total);
        if (i < blocks)
            offsets[i] = carry + before;
        carry += total;
        __syncthreads();
    }
}

extern "C" __global__ __launch_bounds__(THREADS) void scan(
    const uint4* __restrict__ x, const unsigned* __restrict__ offsets, uint4* __restrict__ y,
    unsigned vectors) {
    uint4 sums = own_sums(x, vectors);
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x, total;
    unsigned before = offsets[blockIdx.x] + scan_block(sums.w, total);
    if (index < vectors)
        y[index] = {sums.x + before, sums.y + before, sums.z + before, sums.w + before};
}

} // namespace prefix_sum
