// Runs an exported forward kernel, and checks it against a plain loop. See docs/kernels.md.
//
//   slicewright kernel --input 2,8,12,12 --filter 16,8,3,3 --pad 1 -o kernel.so
//   c++ -O2 -I pipeline/standalone examples/kernel/convolve.cpp ./kernel.so -o convolve && ./convolve
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <random>
#include <vector>

#include "kernel.h"

constexpr int N = 2, C = 8, K = 16, SIDE = 12, R = 3, PAD = 1;

static double expected(const float *image, const float *filter, int y, int x) {
    double sum = 0;
    for (int c = 0; c < C; c++)
        for (int r = 0; r < R; r++)
            for (int s = 0; s < R; s++) {
                int row = y + r - PAD, column = x + s - PAD;
                if (row >= 0 && row < SIDE && column >= 0 && column < SIDE)
                    sum += double(image[(c * SIDE + row) * SIDE + column]) * filter[(c * R + r) * R + s];
            }
    return sum;
}

int main() {
    std::puts(slicewright_kernel_description());

    std::vector<float> input(N * C * SIDE * SIDE), filters(K * C * R * R), output(N * K * SIDE * SIDE);
    std::mt19937 generator(0);
    std::normal_distribution<float> normal;
    for (auto *values : {&input, &filters})
        std::generate(values->begin(), values->end(), [&] { return normal(generator); });

    std::unique_ptr<SlicewrightKernel, decltype(&slicewright_kernel_close)> kernel(
        slicewright_kernel_open(nullptr, 0), slicewright_kernel_close);
    void *arguments[] = {input.data(), filters.data(), output.data()};
    if (!kernel || slicewright_kernel_run(kernel.get(), arguments)) {
        std::fputs("The kernel cannot run here.\n", stderr);
        return 1;
    }

    double error = 0, peak = 0;
    for (int i = 0; i < N * K * SIDE * SIDE; i++) {
        int x = i % SIDE, y = i / SIDE % SIDE, k = i / (SIDE * SIDE) % K, n = i / (SIDE * SIDE * K);
        double wanted = expected(&input[n * C * SIDE * SIDE], &filters[k * C * R * R], y, x);
        error = std::isnan(output[i]) ? INFINITY : std::max(error, std::abs(output[i] - wanted));
        peak = std::max(peak, std::abs(wanted));
    }
    std::printf("error / peak: %.1e\n", error / peak);
    return error < 1e-4 * peak ? 0 : 1;
}
