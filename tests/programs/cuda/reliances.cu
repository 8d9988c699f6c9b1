// Where Thrust goes outside the rules. On sm_100 its scan is made of bulk copies, and its compaction has relaxed flags.
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/set_operations.h>
#include <thrust/unique.h>

#include <vector>

#include "cases.h"

CASE(compacts_and_scans) {
    std::vector<int> values(12000);
    for (int i = 0; i < 12000; i++) values[i] = i / 30;
    thrust::device_vector<int> x(values.begin(), values.end());
    EXPECT(thrust::unique(x.begin(), x.end()) - x.begin() == 400);
    thrust::inclusive_scan(x.begin() + 1, x.begin() + 399, x.begin() + 1);
    EXPECT(x[398] == 398 * 399 / 2 && x[399] == 399);
}

CASE(intersects) {
    std::vector<int> values(9000);
    for (int i = 0; i < 9000; i++) values[i] = i / 14;
    thrust::device_vector<int> x(values.begin(), values.end()), y(9000);
    EXPECT(thrust::set_intersection(x.begin(), x.end(), x.begin() + 100, x.end(), y.begin()) - y.begin() == 8900);
}

CASE(compacts_what_nothing_wrote) {
    int *x;
    OK(cudaMalloc(&x, 400));
    thrust::unique(thrust::device_pointer_cast(x), thrust::device_pointer_cast(x + 100));
    OK(cudaFree(x));
}

int main(int, char **argv) { return run_case(argv[1]); }
