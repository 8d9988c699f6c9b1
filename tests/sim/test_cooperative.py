import numpy as np
import pytest

import ptxlab
from tests.support.gpu_launches import compiled
from tests.support.grid_sync import SOURCE, blocks_wait_for_each_other
from tests.support.kernels import run_cell


def test_blocks_wait_for_each_other():
    blocks_wait_for_each_other("sim")


def test_a_plain_launch_is_told_what_to_add():
    kernel, y = compiled(SOURCE, cuda=True), np.zeros(64, np.int32)
    with pytest.raises(ptxlab.LaunchError, match="cooperative=True"):
        kernel.launch(y, y.copy(), grid=2, block=32)
    ptxlab.check(kernel, "y=y[::-1]", grid=2, block=32, sizes=[64], cooperative=True, at_most={"bank_conflicts": 0})


def test_a_blocks_barrier_is_no_substitute():
    report = run_cell(SOURCE.replace("grid.sync()", "__syncthreads()"), "--cuda --grid 2 --block 32 --cooperative")
    assert report.failed and report.findings[0].kind == "race"
