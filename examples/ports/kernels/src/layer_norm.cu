#include <cuda_bf16.h>

namespace layer_norm {

constexpr unsigned THREADS = 128;
constexpr float EPSILON = 1e-5f;

struct Widened {
    float values[8];

    __device__ Widened(uint4 vector) {
        auto pairs = reinterpret_cast<const __nv_bfloat162*>(&vector);
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            float2 both = __bfloat1622float2(pairs[pair]);
            values[2 * pair] = both.x, values[2 * pair + 1] = both.y;
        }
    }
};

__device__ float gelu(float x) {
    return 0.5f * x * (1 + tanhf(0.7978846f * (x + 0.044715f * x * x * x)));
}

extern "C" __global__ __launch_bounds__(THREADS) void layer_norm_gelu(
    const uint4* __restrict__ x, const uint4* __restrict__ weight, const uint4* __restrict__ bias,
    uint4* __restrict__ y, unsigned rows, unsigned vectors) {
    unsigned row = (blockIdx.x * THREADS + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (row >= rows)
        return;
    x += row * vectors, y += row * vectors;
    float share = 1.0f / (8 * vectors);
    auto mean_of = [&](auto term) {
        float sum = 0;
        for (unsigned i = lane; i < vectors; i += 32)
            for (float value : Widened(x[i]).values)
                sum += term(value);
#pragma unroll
        for (int distance = 16; distance > 0; distance /= 2)
            sum += __shfl_xor_sync(~0u, sum, distance);
        return sum * share;
    };
    float mean = mean_of([](float value) { return value; });
    float scale = rsqrtf(mean_of([=](float value) { return (value - mean) * (value - mean); }) + EPSILON);
    for (unsigned i = lane; i < vectors; i += 32) {
        Widened v(x[i]), w(weight[i]), b(bias[i]);
        auto result = [&](int i) { return gelu((v.values[i] - mean) * scale * w.values[i] + b.values[i]); };
        uint4 vector;
#pragma unroll
        for (int pair = 0; pair < 4; pair++)
            reinterpret_cast<__nv_bfloat162*>(&vector)[pair] =
                __floats2bfloat162_rn(result(2 * pair), result(2 * pair + 1));
        y[i] = vector;
    }
}

} // namespace layer_norm
