// Checks and times the CUDA C twins as `warpsmith demo --ladder` does the Rust. compare.py runs it.
//
// Usage: twins BATCH SIZE CHANNELS    prints "LADDER RUNG MICROSECONDS ERROR" for each twin

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <vector>

#include "depthwise.cuh"
#include "pointwise.cuh"

using Values = std::vector<double>;

// As in host/device/replay.rs: the median of 15 replays of a graph of 2 ms.
constexpr int REPLAYS = 15;
constexpr float GRAPH_MILLISECONDS = 2;
constexpr double TOLERANCE = 2e-6;

void check(cudaError_t status) {
    if (status != cudaSuccess) {
        std::fprintf(stderr, "error: %s\n", cudaGetErrorString(status));
        std::exit(1);
    }
}

// Random values on the host, and the same on the GPU.
struct Tensor {
    Values host;
    float* gpu;

    explicit Tensor(size_t len) {
        static std::mt19937 random;
        std::vector<float> values(len);
        for (float& value : values)
            value = std::uniform_real_distribution<float>(-1, 1)(random);
        host.assign(values.begin(), values.end());
        check(cudaMalloc(&gpu, len * sizeof(float)));
        check(cudaMemcpy(gpu, values.data(), len * sizeof(float), cudaMemcpyHostToDevice));
    }
};

Values exact_pointwise(const Values& x, const Values& w, const Values& bias, Shape shape) {
    Values y;
    for (int pixel = 0; pixel < shape.pixels; pixel++)
        for (int output = 0; output < shape.outputs; output++) {
            double sum = bias[output];
            for (int k = 0; k < shape.inputs; k++)
                sum += x[pixel * shape.inputs + k] * w[output * shape.inputs + k];
            y.push_back(std::max(sum, 0.0));
        }
    return y;
}

// Visits each product of a 3×3 filter with a border of one zero: its output, input and weight.
void for_each_product(int len, int size, int channels, const std::function<void(int, int, int)>& visit) {
    for (int index = 0; index < len; index++) {
        int channel = index % channels, pixel = index / channels;
        for (int tap = 0; tap < 9; tap++) {
            int down = tap / 3 - 1, across = tap % 3 - 1;
            int row = pixel / size % size + down, column = pixel % size + across;
            if (row >= 0 && row < size && column >= 0 && column < size)
                visit(index, index + (down * size + across) * channels, channel * 9 + tap);
        }
    }
}

Values exact_depthwise(const Values& x, const Values& w, const Values& bias, int size, int channels) {
    Values y(x.size());
    for_each_product(x.size(), size, channels, [&](int o, int i, int k) { y[o] += x[i] * w[k]; });
    for (size_t index = 0; index < y.size(); index++)
        y[index] = std::max(y[index] + bias[index % channels], 0.0);
    return y;
}

Values exact_weight_gradient(const Values& x, const Values& dy, int size, int channels) {
    Values dw(9 * channels);
    for_each_product(x.size(), size, channels, [&](int o, int i, int k) { dw[k] += x[i] * dy[o]; });
    return dw;
}

// ‖y − exact‖ / ‖exact‖ after one launch. y starts as NaN, so a missed element fails.
double error_of(const std::function<void()>& launch, float* y, const Values& exact) {
    std::vector<float> values(exact.size());
    check(cudaMemset(y, 0xff, values.size() * sizeof(float)));
    launch();
    check(cudaGetLastError());
    check(cudaMemcpy(values.data(), y, values.size() * sizeof(float), cudaMemcpyDeviceToHost));
    double distance = 0, norm = 0;
    for (size_t i = 0; i < exact.size(); i++) {
        distance += (values[i] - exact[i]) * (values[i] - exact[i]);
        norm += exact[i] * exact[i];
    }
    return distance == 0 ? 0 : std::sqrt(distance / norm);
}

float milliseconds_of(const std::function<void()>& work, cudaStream_t stream) {
    cudaEvent_t start, end;
    float time;
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&end));
    check(cudaEventRecord(start, stream));
    work();
    check(cudaEventRecord(end, stream));
    check(cudaStreamSynchronize(stream));
    check(cudaEventElapsedTime(&time, start, end));
    return time;
}

double microseconds_of(const std::function<void()>& launch, cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    launch();
    int calls = std::clamp(int(GRAPH_MILLISECONDS / milliseconds_of(launch, stream)), 2, 100);
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    for (int call = 0; call < calls; call++)
        launch();
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    std::vector<float> times(REPLAYS);
    for (float& time : times)
        time = milliseconds_of([&] { check(cudaGraphLaunch(executable, stream)); }, stream);
    std::sort(times.begin(), times.end());
    return times[REPLAYS / 2] * 1e3 / calls;
}

int main(int count, char** arguments) {
    auto number = [&](int i) { return count == 4 ? std::atoi(arguments[i]) : 0; };
    int batch = number(1), size = number(2), channels = number(3);
    double largest = std::max({1.0 * batch * size * size, 1.0 * channels, 9.0}) * channels;
    if (std::min({batch, size, channels}) < 1 || largest > 2e9) {
        std::fprintf(stderr, "usage: twins BATCH SIZE CHANNELS, for 1 to 2e9 elements a tensor\n");
        return 2;
    }
    Shape shape{batch * size * size, channels, channels};
    depthwise::Axis axis{unsigned(size), unsigned(size), 3, 1, 1, 1};
    depthwise::Shape window{unsigned(batch), axis, axis, unsigned(channels), 1, unsigned(channels)};
    int len = shape.pixels * channels;
    Tensor x(len), dy(len), y(std::max(len, 9 * channels)), w(channels * channels), bias(channels);
    Tensor filters(9 * channels), filter_bias(channels);
    cudaStream_t stream;
    check(cudaStreamCreate(&stream));

    bool passed = true;
    auto run = [&](const char* name, const Values& exact, auto kernel, int blocks, int threads,
                   auto... parameters) {
        auto launch = [&] { kernel<<<blocks, threads, 0, stream>>>(parameters...); };
        double error = error_of(launch, y.gpu, exact);
        passed &= error <= TOLERANCE;
        std::printf("%s %.3f %.2e\n", name, microseconds_of(launch, stream), error);
    };
    auto covering = [](int items, int each) { return (items + each - 1) / each; };

    Values exact = exact_pointwise(x.host, w.host, bias.host, shape);
    auto run_1x1 = [&](const char* name, auto kernel, int blocks, int threads) {
        run(name, exact, kernel, blocks, threads, x.gpu, w.gpu, bias.gpu, y.gpu, shape);
    };
    run_1x1("conv1x1 per-output", per_output, covering(len, 256), 256);
    {
        using namespace reductions;
        run_1x1("conv1x1 block-reduction", block_reduction, len, THREADS);
        run_1x1("conv1x1 tiled-reduction", tiled_reduction, shape.tiles(2), THREADS);
        run_1x1("conv1x1 warp-reduction", warp_reduction, covering(shape.tiles(2), WARPS), THREADS);
    }
    {
        using namespace tiles;
        run_1x1("conv1x1 register-tile", register_tile, shape.tiles(SIDE), THREADS);
        run_1x1("conv1x1 shared-tile", shared_tile, shape.tiles(SIDE), THREADS);
        run_1x1("conv1x1 vector-loads", vector_loads, shape.tiles(SIDE), THREADS);
    }

    exact = exact_depthwise(x.host, filters.host, filter_bias.host, size, channels);
    auto run_depthwise = [&](const char* name, auto kernel, int side) {
        run(name, exact, kernel, covering(window.tiles(side) * channels, 256), 256, x.gpu,
            filters.gpu, filter_bias.gpu, y.gpu, window);
    };
    run_depthwise("depthwise per-output", depthwise::per_output, 1);
    run_depthwise("depthwise tile", depthwise::tile, 2);
    run("depthwise fused", exact_pointwise(exact, w.host, bias.host, shape), depthwise::fused,
        window.tiles(2) * covering(channels, depthwise::FUSED_OUTPUTS), depthwise::FUSED_THREADS,
        x.gpu, filters.gpu, filter_bias.gpu, w.gpu, bias.gpu, y.gpu, window, shape);

    exact = exact_weight_gradient(x.host, dy.host, size, channels);
    run("depthwise per-weight", exact, depthwise::per_weight, covering(9 * channels, 256), 256,
        x.gpu, dy.gpu, y.gpu, window);
    run("depthwise split-k", exact, depthwise::split_k, 9 * covering(channels, 32),
        32 * depthwise::SPLITS, x.gpu, dy.gpu, y.gpu, window);

    if (!passed)
        std::fprintf(stderr, "error: a twin's error is past %g\n", TOLERANCE);
    return !passed;
}
