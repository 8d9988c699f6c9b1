// For sm_100, where the scan is made of bulk copies, and a compaction has only relaxed flags.
#include <thrust/device_vector.h>
#include <thrust/scan.h>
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

int main(int, char **argv) { return run_case(argv[1]); }
