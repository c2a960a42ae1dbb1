namespace gravity {

constexpr unsigned THREADS = 256;

extern "C" __global__ __launch_bounds__(THREADS) void n_body(
    const float4* __restrict__ bodies, float3* __restrict__ accelerations, unsigned count,
    float softening) {
    __shared__ float4 tile[THREADS];
    auto body = [&](unsigned index) { return index < count ? bodies[index] : float4{}; };
    unsigned index = blockIdx.x * THREADS + threadIdx.x;
    float4 own = body(index);
    float3 sum = {};
    for (unsigned first = 0; first < count; first += THREADS) {
        tile[threadIdx.x] = body(first + threadIdx.x);
        __syncthreads();
#pragma unroll 16
        for (unsigned other = 0; other < THREADS; other++) {
            float4 at = tile[other];
            float x = at.x - own.x, y = at.y - own.y, z = at.z - own.z;
            float inverse = rsqrtf(softening + x * x + y * y + z * z);
            float pull = at.w * inverse * inverse * inverse;
            sum.x += x * pull, sum.y += y * pull, sum.z += z * pull;
        }
        __syncthreads();
    }
    if (index < count)
        accelerations[index] = sum;
}

} // namespace gravity
