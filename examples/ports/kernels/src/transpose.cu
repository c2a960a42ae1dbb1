namespace transposition {

constexpr unsigned SIDE = 32, LINES = 8;

extern "C" __global__ __launch_bounds__(SIDE * LINES) void transpose(
    const float* __restrict__ x, float* __restrict__ y, unsigned rows, unsigned columns) {
    __shared__ float tile[SIDE][SIDE + 1];
    unsigned across = threadIdx.x, left = blockIdx.x * SIDE, top = blockIdx.y * SIDE;
#pragma unroll
    for (unsigned turn = 0; turn < SIDE / LINES; turn++) {
        unsigned line = threadIdx.y + turn * LINES;
        bool is_inside = top + line < rows && left + across < columns;
        tile[line][across] = is_inside ? x[(top + line) * columns + left + across] : 0.0f;
    }
    __syncthreads();
#pragma unroll
    for (unsigned turn = 0; turn < SIDE / LINES; turn++) {
        unsigned line = threadIdx.y + turn * LINES;
        float value = tile[across][line];
        if (left + line < columns && top + across < rows)
            y[(left + line) * rows + top + across] = value;
    }
}

} // namespace transposition
