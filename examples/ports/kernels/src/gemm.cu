#include "tiles.cuh"

namespace product {

constexpr unsigned THREADS = 256, SIDE = 128, DEPTH = 32;

extern "C" __global__ __launch_bounds__(THREADS, 2) void gemm(
    const half* __restrict__ a, const half* __restrict__ b, float* __restrict__ c, unsigned m,
    unsigned n, unsigned k) {
    __shared__ Tile<SIDE, DEPTH> stages[2][2];
    unsigned top = blockIdx.y * SIDE, left = blockIdx.x * SIDE;
    auto fetch = [&](unsigned step) {
        stages[step % 2][0].fetch<THREADS>(a, m, k, top, step * DEPTH);
        stages[step % 2][1].fetch<THREADS>(b, n, k, left, step * DEPTH);
        commit_copies();
    };
    unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    unsigned row = warp / 4 * 64, column = warp % 4 * 32;

    float sums[4][4][4] = {};
    fetch(0);
    for (unsigned step = 0; step * DEPTH < k; step++) {
        wait_for_copies<0>();
        __syncthreads();
        if ((step + 1) * DEPTH < k)
            fetch(step + 1);
        auto& stage = stages[step % 2];
#pragma unroll
        for (unsigned depth = 0; depth < DEPTH; depth += 16) {
            uint4 bs[] = {stage[1].b(column, depth), stage[1].b(column + 16, depth)};
#pragma unroll
            for (int i = 0; i < 4; i++) {
                uint4 as = stage[0].a(row + 16 * i, depth);
#pragma unroll
                for (int j = 0; j < 4; j++)
                    mma_sync(sums[i][j], as, bs[j / 2], j % 2);
            }
        }
    }
#pragma unroll
    for (int i = 0; i < 8; i++)
#pragma unroll
        for (int j = 0; j < 4; j++) {
            unsigned y = top + row + 8 * i + lane / 4, x = left + column + 8 * j + lane % 4 * 2;
            float2 pair = {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
            if (y < m && x < n)
                *reinterpret_cast<float2*>(c + (y * n + x)) = pair;
        }
}

} // namespace product
