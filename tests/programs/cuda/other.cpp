#include <cuda_runtime.h>

int twice(int x) { return 2 * x; }

void release(int *d) {
    cudaFree(d);
}
