"""What a loaded module must do on any back end."""

import numpy as np

import ptxlab

SOURCE = """
struct View { float *data; int size; };
__constant__ float weight[2];
__device__ int calls = 10, *latest;
__global__ void scale(View v) {
    if (threadIdx.x < v.size) v.data[threadIdx.x] *= weight[threadIdx.x];
    atomicAdd(&calls, 1);
    if (threadIdx.x == 0) latest = &calls;
}
__global__ void report(int *y, int *alias) { y[0] = *latest; *alias += 100; }
"""


def variables_last(backend):
    module = ptxlab.module(SOURCE, cuda=True)
    module.variables["weight"][:] = 2, 3
    y, seen = np.ones(2, np.float32), np.zeros(1, np.int32)
    for _ in range(2):
        assert module["scale"].launch((y, 2), grid=1, block=2, backend=backend, check=False).backend == backend
    assert y.tolist() == [4, 9] and module.variables["calls"] == 14
    module["report"].launch(seen, module.variables["calls"].reshape(1), grid=1, block=1, backend=backend, check=False)
    assert seen[0] == 14 and module.variables["calls"] == 114
