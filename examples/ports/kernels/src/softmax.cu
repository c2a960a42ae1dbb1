#include <cfloat>

namespace normalised_exponential {

constexpr unsigned THREADS = 256;

template <class Combine> __device__ float reduce_warp(float value, Combine combine) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

template <class Combine> __device__ float reduce_block(float value, Combine combine, float neutral) {
    __shared__ float of_warps[THREADS / 32];
    unsigned lane = threadIdx.x % 32;
    value = reduce_warp(value, combine);
    if (lane == 0)
        of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    return reduce_warp(lane < THREADS / 32 ? of_warps[lane] : neutral, combine);
}

extern "C" __global__ __launch_bounds__(THREADS) void softmax(
    const float4* __restrict__ x, float4* __restrict__ y, unsigned vectors) {
    x += blockIdx.x * vectors, y += blockIdx.x * vectors;
    float greatest = -FLT_MAX, sum = 0;
    for (unsigned i = threadIdx.x; i < vectors; i += THREADS) {
        float4 v = x[i];
        float earlier = greatest;
        greatest = fmaxf(fmaxf(fmaxf(fmaxf(greatest, v.x), v.y), v.z), v.w);
        sum = sum * expf(earlier - greatest) + expf(v.x - greatest) + expf(v.y - greatest) +
              expf(v.z - greatest) + expf(v.w - greatest);
    }
    float of_row = reduce_block(greatest, [](float a, float b) { return fmaxf(a, b); }, -FLT_MAX);
    sum = reduce_block(sum * expf(greatest - of_row), [](float a, float b) { return a + b; }, 0);
    float scale = 1 / sum;
    auto share = [=](float value) { return expf(value - of_row) * scale; };
    for (unsigned i = threadIdx.x; i < vectors; i += THREADS) {
        float4 v = x[i];
        y[i] = {share(v.x), share(v.y), share(v.z), share(v.w)};
    }
}

} // namespace normalised_exponential
