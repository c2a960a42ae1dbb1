#include <cfloat>
#include <math_constants.h>

#include "tiles.cuh"

namespace flash {

constexpr unsigned THREADS = 128, SIDE = 64;
constexpr float SCALE = CUDART_L2E_F / 8;

template <class Combine> __device__ float across_row(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(~0u, value, 1));
    return combine(value, __shfl_xor_sync(~0u, value, 2));
}

__device__ unsigned narrow_pair(float low, float high) {
    half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<unsigned&>(pair);
}

extern "C" __global__ __launch_bounds__(THREADS) void attention(
    const half* __restrict__ q, const half* __restrict__ k, const half* __restrict__ v,
    half* __restrict__ y, unsigned tokens) {
    __shared__ Tile<SIDE, SIDE> keys, values;
    unsigned head = blockIdx.y * tokens * SIDE;
    auto fetch = [&](Tile<SIDE, SIDE>& tile, const half* from, unsigned first) {
        tile.fetch<THREADS>(from + head, tokens, SIDE, first, 0);
        commit_copies();
    };
    auto arrive = [] {
        wait_for_copies<0>();
        __syncthreads();
    };
    unsigned top = blockIdx.x * SIDE, row = threadIdx.x / 32 * 16, lane = threadIdx.x % 32;
    fetch(values, q, top);
    fetch(keys, k, 0);
    arrive();
    uint4 queries[] = {values.a(row, 0), values.a(row, 16), values.a(row, 32), values.a(row, 48)};

    float sums[8][4] = {}, greatest[] = {-FLT_MAX, -FLT_MAX}, totals[2] = {};
    for (unsigned first = 0; first < tokens; first += SIDE) {
        arrive();
        fetch(values, v, first);
        float scores[8][4] = {};
#pragma unroll
        for (int n = 0; n < 16; n++) {
            int slice = n / 4, j = n % 4;
            uint4 b = keys.b(16 * j, 16 * slice);
            mma_sync(scores[2 * j], queries[slice], b, 0);
            mma_sync(scores[2 * j + 1], queries[slice], b, 1);
        }
        arrive();
        if (first + SIDE < tokens) {
            fetch(keys, k, first + SIDE);
        } else {
#pragma unroll
            for (int n = 0; n < 32; n++)
                if (first + n / 4 * 8 + n % 2 + lane % 4 * 2 >= tokens)
                    scores[n / 4][n % 4] = -CUDART_INF_F;
        }
#pragma unroll
        for (int r = 0; r < 2; r++) {
            float most = greatest[r];
#pragma unroll
            for (int n = 0; n < 16; n++)
                most = fmaxf(most, scores[n / 2][2 * r + n % 2]);
            most = across_row(most, [](float a, float b) { return fmaxf(a, b); });
            float fading = exp2f((greatest[r] - most) * SCALE);
            greatest[r] = most, totals[r] *= fading;
#pragma unroll
            for (int n = 0; n < 16; n++) {
                float& score = scores[n / 2][2 * r + n % 2];
                score = exp2f(score * SCALE - most * SCALE);
                totals[r] += score;
                sums[n / 2][2 * r + n % 2] *= fading;
            }
        }
#pragma unroll
        for (int slice = 0; slice < 4; slice++) {
            auto &low = scores[2 * slice], &high = scores[2 * slice + 1];
            uint4 a = {narrow_pair(low[0], low[1]), narrow_pair(low[2], low[3]),
                       narrow_pair(high[0], high[1]), narrow_pair(high[2], high[3])};
#pragma unroll
            for (int j = 0; j < 4; j++) {
                uint4 b = values.b_transposed(16 * slice, 16 * j);
                mma_sync(sums[2 * j], a, b, 0);
                mma_sync(sums[2 * j + 1], a, b, 1);
            }
        }
    }
#pragma unroll
    for (int r = 0; r < 2; r++) {
        unsigned token = top + row + 8 * r + lane / 4;
        float scale = 1 / across_row(totals[r], [](float a, float b) { return a + b; });
        if (token < tokens) {
            auto pairs = reinterpret_cast<unsigned*>(y + (head + token * SIDE + lane % 4 * 2));
#pragma unroll
            for (int j = 0; j < 8; j++)
                pairs[4 * j] = narrow_pair(sums[j][2 * r] * scale, sums[j][2 * r + 1] * scale);
        }
    }
}

} // namespace flash
