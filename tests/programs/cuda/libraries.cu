// Thrust and CUB, whose host code asks the runtime for much before it launches.
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cub/device/device_reduce.cuh>
#include <numeric>
#include <vector>

#include "cases.h"

static std::vector<int> scattered(int n) {
    std::vector<int> values(n);
    for (int i = 0; i < n; i++) values[i] = i * 7919 % 1009 - 500;
    return values;
}

CASE(thrust_sorts_and_scans) {
    std::vector<int> expected = scattered(6000), found(6000);
    thrust::device_vector<int> x(expected.begin(), expected.end());
    thrust::sort(x.begin(), x.end());
    thrust::inclusive_scan(x.begin(), x.end(), x.begin());
    thrust::copy(x.begin(), x.end(), found.begin());
    std::sort(expected.begin(), expected.end());
    std::partial_sum(expected.begin(), expected.end(), expected.begin());
    EXPECT(found == expected && x[17] == expected[17]);
}

CASE(cub_reduces) {
    std::vector<int> values = scattered(20000);
    thrust::device_vector<int> x(values.begin(), values.end()), sum(1);
    void *room = nullptr;
    size_t bytes = 0;
    OK(cub::DeviceReduce::Sum(room, bytes, x.data().get(), sum.data().get(), 20000));
    OK(cudaMalloc(&room, bytes));
    OK(cub::DeviceReduce::Sum(room, bytes, x.data().get(), sum.data().get(), 20000));
    EXPECT(sum[0] == std::accumulate(values.begin(), values.end(), 0));
    OK(cudaFree(room));
}

int main(int, char **argv) { return run_case(argv[1]); }
