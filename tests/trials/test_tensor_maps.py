"""Tensor maps in a cell's flags and in a check."""

import pytest

import ptxlab
from tests.support import hopper
from tests.support.kernels import run_cell

REST = "out=np.zeros((4, 8), np.float32), size=128, x0=1, x1=4"
ARGS = f"map=ptxlab.tensor_map(np.arange(128, dtype=np.float32).reshape(8, 16), (4, 8)), {REST}"


def test_ptxlab_needs_no_import_and_a_map_stands_for_its_array():
    report = run_cell(hopper.show_box(2), f'--block 1 --args "{ARGS}" --expect "out=map[1:5, 4:12]"')
    assert [verdict.passed for verdict in report.verdicts] == [True]


def test_a_check_can_make_maps():
    kernel = ptxlab.compile(hopper.show_box(2))
    ptxlab.check(kernel, "out=map[1:5, 4:12]", args=ARGS, grid=1, block=1, sizes=(1,), seeds=1)
    with pytest.raises(AssertionError, match="32 of 32 elements wrong"):
        ptxlab.check(kernel, "out=map[:4, :8]", args=ARGS, grid=1, block=1, sizes=(1,), seeds=1)


def test_a_missing_map_says_how_to_make_one():
    assert "map=ptxlab.tensor_map(" in run_cell(hopper.show_box(2), f'--block 1 --args "{REST}"').text()
