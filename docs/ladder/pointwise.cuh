// The CUDA C twins of rungs 1 to 7 of the 1×1 ladder in kernels/src/ladder.
#pragma once

// x is [pixels][inputs], w is [outputs][inputs] and y is [pixels][outputs].
struct Shape {
    int pixels, inputs, outputs;

    // A tile that hangs over the edge reads the last row again.
    __device__ int x_row(int pixel) const { return min(pixel, pixels - 1) * inputs; }
    __device__ int w_row(int output) const { return min(output, outputs - 1) * inputs; }

    int tiles(int side) const { return (pixels + side - 1) / side * ((outputs + side - 1) / side); }

    // The first pixel (x) and the first output (y) of a square tile.
    __device__ int2 corner(unsigned side, unsigned tile) const {
        unsigned across = (outputs + side - 1) / side;
        return make_int2(tile / across * side, tile % across * side);
    }

    __device__ void store(float* y, const float* bias, int pixel, int output, float sum) const {
        if (pixel < pixels && output < outputs)
            y[pixel * outputs + output] = fmaxf(sum + bias[output], 0.0f);
    }
};

using In = const float* __restrict__;
using Out = float* __restrict__;

__global__ void per_output(In x, In w, In bias, Out y, Shape shape) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    int pixel = index / shape.outputs, output = index % shape.outputs;
    int x_row = shape.x_row(pixel), w_row = shape.w_row(output);
    float sum = 0;
    for (int k = 0; k < shape.inputs; k++)
        sum += x[x_row + k] * w[w_row + k];
    shape.store(y, bias, pixel, output, sum);
}

namespace reductions {

constexpr int THREADS = 64, WARPS = THREADS / 32;

template <int N> __device__ void block_sums(float (&values)[N]) {
    __shared__ float partial[N][THREADS];
    int me = threadIdx.x;
    for (int n = 0; n < N; n++)
        partial[n][me] = values[n];
    __syncthreads();
#pragma unroll
    for (int half = THREADS / 2; half > 0; half /= 2) {
        if (me < half)
            for (int n = 0; n < N; n++)
                partial[n][me] += partial[n][me + half];
        __syncthreads();
    }
    for (int n = 0; n < N; n++)
        values[n] = partial[n][0];
}

__global__ __launch_bounds__(THREADS) void block_reduction(In x, In w, In bias, Out y, Shape shape) {
    int pixel = blockIdx.x / shape.outputs, output = blockIdx.x % shape.outputs;
    int x_row = shape.x_row(pixel), w_row = shape.w_row(output);
    float sum[1] = {};
    for (int k = threadIdx.x; k < shape.inputs; k += THREADS)
        sum[0] += x[x_row + k] * w[w_row + k];
    block_sums(sum);
    if (threadIdx.x == 0)
        shape.store(y, bias, pixel, output, sum[0]);
}

__device__ void tile_sums(float (&sums)[4], In x, In w, Shape shape, int2 corner, int k, int step) {
    int x_rows[] = {shape.x_row(corner.x), shape.x_row(corner.x + 1)};
    int w_rows[] = {shape.w_row(corner.y), shape.w_row(corner.y + 1)};
    for (; k < shape.inputs; k += step) {
        float xs[] = {x[x_rows[0] + k], x[x_rows[1] + k]};
        float ws[] = {w[w_rows[0] + k], w[w_rows[1] + k]};
        for (int n = 0; n < 4; n++)
            sums[n] += xs[n / 2] * ws[n % 2];
    }
}

template <int N> __device__ float pick(const float (&values)[N], int n) {
    float picked = 0;
#pragma unroll
    for (int i = 0; i < N; i++)
        picked = i == n ? values[i] : picked;
    return picked;
}

__global__ __launch_bounds__(THREADS) void tiled_reduction(In x, In w, In bias, Out y, Shape shape) {
    int me = threadIdx.x;
    int2 corner = shape.corner(2, blockIdx.x);
    float sums[4] = {};
    tile_sums(sums, x, w, shape, corner, me, THREADS);
    block_sums(sums);
    if (me < 4)
        shape.store(y, bias, corner.x + me / 2, corner.y + me % 2, pick(sums, me));
}

__device__ float warp_sum(float value) {
    for (int distance = 16; distance > 0; distance /= 2)
        value += __shfl_xor_sync(0xffffffff, value, distance);
    return value;
}

__global__ __launch_bounds__(THREADS) void warp_reduction(In x, In w, In bias, Out y, Shape shape) {
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    int2 corner = shape.corner(2, blockIdx.x * WARPS + warp);
    float sums[4] = {};
    tile_sums(sums, x, w, shape, corner, lane, 32);
    for (float& sum : sums)
        sum = warp_sum(sum);
    if (lane < 4)
        shape.store(y, bias, corner.x + lane / 2, corner.y + lane % 2, pick(sums, lane));
}

} // namespace reductions

namespace tiles {

constexpr int THREADS = 256, SIDE = 64, DEPTH = 32;

__device__ int my_pixel(int i) { return threadIdx.x / 16 + 16 * i; }
__device__ int my_output(int j) { return threadIdx.x % 16 + 16 * j; }

__device__ void add_products(float (&sums)[4][4], const float (&xs)[4], const float (&ws)[4]) {
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++)
            sums[i][j] += xs[i] * ws[j];
}

__device__ void store_sums(Out y, In bias, Shape shape, int2 corner, const float (&sums)[4][4]) {
#pragma unroll
    for (int i = 0; i < 4; i++)
#pragma unroll
        for (int j = 0; j < 4; j++)
            shape.store(y, bias, corner.x + my_pixel(i), corner.y + my_output(j), sums[i][j]);
}

__global__ __launch_bounds__(THREADS) void register_tile(In x, In w, In bias, Out y, Shape shape) {
    int2 corner = shape.corner(SIDE, blockIdx.x);
    int x_rows[4], w_rows[4];
    for (int i = 0; i < 4; i++) {
        x_rows[i] = shape.x_row(corner.x + my_pixel(i));
        w_rows[i] = shape.w_row(corner.y + my_output(i));
    }
    float sums[4][4] = {};
    for (int k = 0; k < shape.inputs; k++) {
        float xs[4], ws[4];
        for (int i = 0; i < 4; i++) {
            xs[i] = x[x_rows[i] + k];
            ws[i] = w[w_rows[i] + k];
        }
        add_products(sums, xs, ws);
    }
    store_sums(y, bias, shape, corner, sums);
}

// T is float or float4.
template <class T, int PITCH, class RowStart>
__device__ void stage(float (&tile)[SIDE][PITCH], In matrix, RowStart row_start, int first, int inputs) {
    constexpr int N = sizeof(T) / sizeof(float), ACROSS = DEPTH / N;
    int column = threadIdx.x % ACROSS * N, k = first + column;
#pragma unroll
    for (int turn = 0; turn < SIDE * ACROSS / THREADS; turn++) {
        int row = threadIdx.x / ACROSS + turn * (THREADS / ACROSS);
        T values = *reinterpret_cast<const T*>(&matrix[row_start(row) + min(k, inputs - N)]);
        *reinterpret_cast<T*>(&tile[row][column]) = k < inputs ? values : T{};
    }
}

__global__ __launch_bounds__(THREADS) void shared_tile(In x, In w, In bias, Out y, Shape shape) {
    __shared__ float x_tile[SIDE][DEPTH + 1], w_tile[SIDE][DEPTH + 1];
    int2 corner = shape.corner(SIDE, blockIdx.x);
    auto x_row = [&](int row) { return shape.x_row(corner.x + row); };
    auto w_row = [&](int row) { return shape.w_row(corner.y + row); };
    float sums[4][4] = {};
    for (int first = 0; first < shape.inputs; first += DEPTH) {
        stage<float>(x_tile, x, x_row, first, shape.inputs);
        stage<float>(w_tile, w, w_row, first, shape.inputs);
        __syncthreads();
#pragma unroll
        for (int k = 0; k < DEPTH; k++) {
            float xs[4], ws[4];
            for (int i = 0; i < 4; i++) {
                xs[i] = x_tile[my_pixel(i)][k];
                ws[i] = w_tile[my_output(i)][k];
            }
            add_products(sums, xs, ws);
        }
        __syncthreads();
    }
    store_sums(y, bias, shape, corner, sums);
}

__global__ __launch_bounds__(THREADS) void vector_loads(In x, In w, In bias, Out y, Shape shape) {
    __shared__ __align__(16) float x_tile[SIDE][DEPTH + 4], w_tile[SIDE][DEPTH + 4];
    int2 corner = shape.corner(SIDE, blockIdx.x);
    auto x_row = [&](int row) { return shape.x_row(corner.x + row); };
    auto w_row = [&](int row) { return shape.w_row(corner.y + row); };
    float sums[4][4] = {};
    for (int first = 0; first < shape.inputs; first += DEPTH) {
        if (shape.inputs % 4 == 0) {
            stage<float4>(x_tile, x, x_row, first, shape.inputs);
            stage<float4>(w_tile, w, w_row, first, shape.inputs);
        } else {
            stage<float>(x_tile, x, x_row, first, shape.inputs);
            stage<float>(w_tile, w, w_row, first, shape.inputs);
        }
        __syncthreads();
#pragma unroll
        for (int vec4 = 0; vec4 < DEPTH / 4; vec4++) {
            float4 a[4], b[4];
            for (int i = 0; i < 4; i++) {
                a[i] = reinterpret_cast<float4*>(x_tile[my_pixel(i)])[vec4];
                b[i] = reinterpret_cast<float4*>(w_tile[my_output(i)])[vec4];
            }
            add_products(sums, {a[0].x, a[1].x, a[2].x, a[3].x}, {b[0].x, b[1].x, b[2].x, b[3].x});
            add_products(sums, {a[0].y, a[1].y, a[2].y, a[3].y}, {b[0].y, b[1].y, b[2].y, b[3].y});
            add_products(sums, {a[0].z, a[1].z, a[2].z, a[3].z}, {b[0].z, b[1].z, b[2].z, b[3].z});
            add_products(sums, {a[0].w, a[1].w, a[2].w, a[3].w}, {b[0].w, b[1].w, b[2].w, b[3].w});
        }
        __syncthreads();
    }
    store_sums(y, bias, shape, corner, sums);
}

} // namespace tiles
