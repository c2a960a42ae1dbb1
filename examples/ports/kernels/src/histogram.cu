namespace counting {

constexpr unsigned BINS = 256;

extern "C" __global__ __launch_bounds__(BINS) void histogram(
    const uint4* __restrict__ x, unsigned* counts, unsigned vectors) {
    __shared__ unsigned bins[BINS];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (unsigned i = blockIdx.x * BINS + threadIdx.x; i < vectors; i += gridDim.x * BINS) {
        uint4 vector = x[i];
        unsigned words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
        for (int byte = 0; byte < 16; byte++)
            atomicAdd(&bins[words[byte / 4] >> (8 * (byte % 4)) & 0xff], 1);
    }
    __syncthreads();
    atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);
}

} // namespace counting
