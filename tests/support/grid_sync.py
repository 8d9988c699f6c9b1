"""What a cooperative launch must do on any back end."""

import numpy as np
import pytest

import ptxlab
from tests.support.gpu_launches import compiled

SOURCE = """#include <cooperative_groups.h>
__global__ void reverse(int *y, int *between) {
    auto grid = cooperative_groups::this_grid();
    between[grid.thread_rank()] = y[grid.thread_rank()];
    grid.sync();
    y[grid.thread_rank()] = between[grid.size() - 1 - grid.thread_rank()];
}"""


def blocks_wait_for_each_other(backend):
    kernel, y = compiled(SOURCE, cuda=True), np.arange(64 * 40, dtype=np.int32)
    run = kernel.launch(y, y * 0, grid=40, block=64, cooperative=True, backend=backend)
    assert y.tolist() == list(range(len(y)))[::-1] and run.checked and not run.findings
    with pytest.raises(ptxlab.ArgumentError, match="at once"):
        kernel.launch(y, y * 0, grid=10**5, block=1024, cooperative=True, backend=backend)
