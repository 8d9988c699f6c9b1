"""Bulk copies and clusters as libcu++ spells them, optimised and in a debug build."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ptxlab
from tests.support.corpus import CORPUS, run_cleanly
from tests.support.cuda_tools import nvcc_ptx


@pytest.fixture(params=[(), ("-G",)], ids=["plain", "debug"], scope="module")
def run(request):
    ptx = nvcc_ptx((CORPUS / "libcudacxx" / "bulk.cu").read_text(), "sm_100", *request.param)
    assert "cp.async.bulk.shared" in ptx
    return functools.partial(run_cleanly, ptx)


def test_a_box_that_hangs_over_the_edge(run):
    x = np.arange(8 * 24, dtype=np.int32).reshape(8, 24)
    expected = x.copy()
    expected[6:, 12:] *= -1
    run(ptxlab.tensor_map(x, (4, 16)), 12, 6, entry="negate_box")
    assert_array_equal(x, expected)


def test_memcpy_async(run):
    x, y = np.arange(3 * 64, dtype=np.int32).reshape(3, 64), np.zeros((3, 64), np.int32)
    run(y, x, 3, entry="reverse_rows")
    assert_array_equal(y, x[:, ::-1])


def test_an_asynchronous_store_to_another_block(run):
    run(y := np.zeros((4, 64), np.int32), entry="trade_numbers", grid=4)
    assert (y.T == [1, 0, 3, 2]).all()


def test_cluster_launch_control_does_each_task_once(run):
    run(visits := np.zeros(5, np.int32), entry="steal_blocks", grid=5)
    assert (visits == 1).all()
