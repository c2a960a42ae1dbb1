// The CUDA C twins of depthwise.rs and weight_gradient.rs in kernels/src/ladder.
#pragma once

#include "pointwise.cuh"

namespace depthwise {

struct Axis {
    unsigned inputs, outputs, taps, stride, dilation, padding;

    // Wraps around in the padding before the input.
    __device__ unsigned source(unsigned output, unsigned tap) const {
        return output * stride + tap * dilation - padding;
    }
};

struct Place {
    unsigned image, row, column;
};

struct Shape {
    unsigned batch;
    Axis height, width;
    unsigned channels, multiplier, filters;

    unsigned tiles(unsigned side) const {
        return batch * ((height.outputs + side - 1) / side) * ((width.outputs + side - 1) / side);
    }

    __device__ Place corner(unsigned side, unsigned tile) const {
        unsigned across = (width.outputs + side - 1) / side, down = (height.outputs + side - 1) / side;
        return {tile / across / down, tile / across % down * side, tile % across * side};
    }

    // A place in the padding gets a pixel on the border.
    __device__ unsigned input_pixel(unsigned image, unsigned row, unsigned column) const {
        row = min(row, height.inputs - 1), column = min(column, width.inputs - 1);
        return (image * height.inputs + row) * width.inputs + column;
    }

    // The number in y of the n-th pixel of a 2×2 tile, or -1 if it hangs over the edge.
    __device__ int pixel(Place corner, unsigned n) const {
        unsigned row = corner.row + n / 2, column = corner.column + n % 2;
        bool inside = row < height.outputs && column < width.outputs;
        return inside ? int((corner.image * height.outputs + row) * width.outputs + column) : -1;
    }
};

template <int N>
__device__ void convolve(float (&sums)[N], In x, In w, In bias, Shape shape, Place corner, int filter) {
    Axis height = shape.height, width = shape.width;
    int channel = filter / shape.multiplier;
    for (int tap_y = 0; tap_y < height.taps; tap_y++) {
#pragma unroll 1
        for (int tap_x = 0; tap_x < width.taps; tap_x++) {
            float weight = w[(filter * height.taps + tap_y) * width.taps + tap_x];
#pragma unroll
            for (int n = 0; n < N; n++) {
                unsigned row = height.source(corner.row + n / 2, tap_y);
                unsigned column = width.source(corner.column + n % 2, tap_x);
                unsigned pixel = shape.input_pixel(corner.image, row, column);
                float value = x[pixel * shape.channels + channel];
                bool inside = row < height.inputs && column < width.inputs;
                sums[n] += (inside ? value : 0.0f) * weight;
            }
        }
    }
    for (float& sum : sums)
        sum = fmaxf(sum + bias[filter], 0.0f);
}

__global__ void per_output(In x, In w, In bias, Out y, Shape shape) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    Place place = shape.corner(1, index / shape.filters);
    if (place.image < shape.batch) {
        float value[1] = {};
        convolve(value, x, w, bias, shape, place, index % shape.filters);
        y[index] = value[0];
    }
}

__global__ void tile(In x, In w, In bias, Out y, Shape shape) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x, filter = index % shape.filters;
    Place corner = shape.corner(2, index / shape.filters);
    if (corner.image < shape.batch) {
        float values[4] = {};
        convolve(values, x, w, bias, shape, corner, filter);
        for (int n = 0; n < 4; n++)
            if (int pixel = shape.pixel(corner, n); pixel >= 0)
                y[pixel * shape.filters + filter] = values[n];
    }
}

constexpr int FUSED_THREADS = 256, FUSED_OUTPUTS = FUSED_THREADS / 32 * 8;

__global__ __launch_bounds__(FUSED_THREADS) void fused(In x, In first_w, In first_bias, In w, In bias,
                                                       Out y, Shape shape, ::Shape second) {
    __shared__ float4 between[FUSED_THREADS];
    int me = threadIdx.x, lane = threadIdx.x % 32;
    unsigned parts = (second.outputs + FUSED_OUTPUTS - 1u) / FUSED_OUTPUTS;
    Place corner = shape.corner(2, blockIdx.x / parts);
    int output = blockIdx.x % parts * FUSED_OUTPUTS + threadIdx.x / 32 * 8;
    int w_rows[8];
    for (int j = 0; j < 8; j++)
        w_rows[j] = second.w_row(output + j);
    float sums[4 * 8] = {};
    for (int first = 0; first < second.inputs; first += FUSED_THREADS) {
        int count = min(FUSED_THREADS, second.inputs - first);
        if (me < count) {
            float v[4] = {};
            convolve(v, x, first_w, first_bias, shape, corner, first + me);
            between[me] = make_float4(v[0], v[1], v[2], v[3]);
        }
        __syncthreads();
        for (int k = lane; k < count; k += 32) {
            float4 v = between[k];
            float xs[] = {v.x, v.y, v.z, v.w};
#pragma unroll
            for (int n = 0; n < 4 * 8; n++)
                sums[n] += xs[n / 8] * w[w_rows[n % 8] + first + k];
        }
        __syncthreads();
    }
#pragma unroll
    for (float& sum : sums)
        sum = reductions::warp_sum(sum);
    float sum = reductions::pick(sums, lane);
    if (int pixel = shape.pixel(corner, lane / 8); pixel >= 0)
        second.store(y, bias, pixel, output + lane % 8, sum);
}

__device__ float correlate(In x, In dy, Shape shape, unsigned filter, unsigned tap, unsigned first,
                           unsigned step) {
    Axis height = shape.height, width = shape.width;
    unsigned channel = filter / shape.multiplier, tap_y = tap / width.taps, tap_x = tap % width.taps;
    float total = 0;
    for (unsigned line = first; line < shape.batch * height.outputs; line += step) {
        unsigned image = line / height.outputs, row = height.source(line % height.outputs, tap_y);
        float sum = 0;
#pragma unroll 1
        for (unsigned output_column = 0; output_column < width.outputs; output_column++) {
            unsigned column = width.source(output_column, tap_x);
            float value = x[shape.input_pixel(image, row, column) * shape.channels + channel];
            bool inside = row < height.inputs && column < width.inputs;
            float gradient = dy[(line * width.outputs + output_column) * shape.filters + filter];
            sum += (inside ? value : 0.0f) * gradient;
        }
        total += sum;
    }
    return total;
}

__global__ void per_weight(In x, In dy, Out dw, Shape shape) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned tap = index / shape.filters, filter = index % shape.filters;
    unsigned taps = shape.height.taps * shape.width.taps;
    if (tap < taps)
        dw[filter * taps + tap] = correlate(x, dy, shape, filter, tap, 0, 1);
}

constexpr int SPLITS = 32;

__global__ __launch_bounds__(32 * SPLITS) void split_k(In x, In dy, Out dw, Shape shape) {
    __shared__ float partials[32 * SPLITS];
    unsigned me = threadIdx.x, taps = shape.height.taps * shape.width.taps;
    unsigned tap = blockIdx.x % taps, filter = blockIdx.x / taps * 32 + me % 32;
    if (filter < shape.filters)
        partials[me] = correlate(x, dy, shape, filter, tap, me / 32, SPLITS);
    __syncthreads();
    if (me < 32 && filter < shape.filters) {
        float sum = 0;
        for (int split = 0; split < SPLITS; split++)
            sum += partials[32 * split + me];
        dw[filter * taps + tap] = sum;
    }
}

} // namespace depthwise
