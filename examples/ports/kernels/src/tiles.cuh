#pragma once

#include <cuda_fp16.h>

template <unsigned ROWS, unsigned WIDTH> struct alignas(16) Tile {
    half at[ROWS][WIDTH + 8];

    __device__ unsigned address(unsigned row, unsigned column) {
        return __cvta_generic_to_shared(&at[row][column]);
    }

    template <unsigned THREADS>
    __device__ void fetch(const half* from, unsigned rows, unsigned columns, unsigned top, unsigned left) {
        constexpr unsigned ACROSS = WIDTH / 8;
#pragma unroll
        for (unsigned turn = 0; turn < ROWS * ACROSS / THREADS; turn++) {
            unsigned row = threadIdx.x / ACROSS + turn * THREADS / ACROSS, column = threadIdx.x % ACROSS * 8;
            bool is_inside = top + row < rows && left + column < columns;
            asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(address(row, column)),
                         "l"(from + ((top + row) * columns + left + column)), "r"(is_inside ? 16 : 0));
        }
    }

    __device__ uint4 load(unsigned row, unsigned column) {
        uint4 f;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w) : "r"(address(row, column)));
        return f;
    }

    __device__ uint4 a(unsigned row, unsigned column) {
        unsigned lane = threadIdx.x % 32;
        return load(row + lane % 16, column + lane / 16 * 8);
    }

    __device__ uint4 b(unsigned row, unsigned column) {
        unsigned lane = threadIdx.x % 32;
        return load(row + lane % 8 + lane / 16 * 8, column + lane / 8 % 2 * 8);
    }

    __device__ uint4 b_transposed(unsigned row, unsigned column) {
        unsigned lane = threadIdx.x % 32;
        uint4 f;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)
                     : "r"(address(row + lane % 16, column + lane / 16 * 8)));
        return f;
    }
};

// With the first or the second `b` of a pair.
__device__ inline void mma_sync(float (&sums)[4], uint4 a, uint4 b, int which) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(which ? b.z : b.x), "r"(which ? b.w : b.y));
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;"); }

template <int PENDING> __device__ void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
