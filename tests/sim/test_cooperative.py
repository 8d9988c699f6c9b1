from tests.support.grid_sync import SOURCE, blocks_wait_for_each_other
from tests.support.kernels import run_cell


def test_blocks_wait_for_each_other():
    blocks_wait_for_each_other("sim")


def test_a_plain_launch_is_told_what_to_add():
    assert "`--cooperative`" in run_cell(SOURCE, "--cuda --grid 2 --block 32").findings[0].message
    assert not run_cell(SOURCE, "--cuda --grid 2 --block 32 --cooperative --expect y=y[::-1]").failed


def test_a_blocks_barrier_is_no_substitute():
    report = run_cell(SOURCE.replace("grid.sync()", "__syncthreads()"), "--cuda --grid 2 --block 32 --cooperative")
    assert report.failed and report.findings[0].kind == "race"
