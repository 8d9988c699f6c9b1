"""Whole kernels on a GPU."""

import pytest

import ptxlab
from ptxlab.ptx.header import target_number
from tests.support import hopper, textures
from tests.support.cuda_tools import EXAMPLES
from tests.support.grid_sync import blocks_wait_for_each_other
from tests.support.kernels import run_cell
from tests.support.lasting import variables_last
from tests.support.plain_arithmetic import same
from tests.support.random_kernels import THREADS, random_kernel

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("backend", ["gpu", "both"])
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, backend):
    """The first line has the flags. The made-up inputs are small, so that even sums in another order are equal."""
    source = path.read_text()
    report = run_cell(source, f"{source.splitlines()[0].removeprefix('#')} --backend {backend}")
    assert not report.problems()
    assert report.run.backend == backend and report.run.checked and report.run.time_ms > 0
    assert report.verdicts
    assert report.run.difference is None, "an expectation allows for rounding; the comparison does not"


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_kernels(device, first):
    for seed in range(first, first + 50):
        case = random_kernel(seed)
        kernel, on_gpu, simulated = ptxlab.compile(case.source), case.arguments(), case.arguments()
        if target_number(kernel._record.module.target) > device.capability:
            continue
        for backend, arrays in {"gpu": on_gpu, "sim": simulated}.items():
            kernel.launch(*arrays, grid=1, block=THREADS, backend=backend, check=False)
        assert all(map(same, on_gpu, simulated)), f"seed {seed}:\n{on_gpu}\n{simulated}\n{case.source}"
        assert all(map(same, on_gpu, case.expected())), f"seed {seed}, against Python:\n{case.source}"


def test_a_modules_variables_last():
    variables_last("gpu")


def test_a_cooperative_launch():
    blocks_wait_for_each_other("gpu")


@pytest.mark.parametrize(
    "launch",
    [
        lambda: hopper.blocks_read_their_neighbours("gpu", 4),
        lambda: hopper.a_box_hangs_over_the_corner("gpu"),
        lambda: hopper.the_pipelined_matmul_is_right("gpu"),
    ],
    ids=["clusters", "a tensor map", "wgmma"],
)
def test_hopper(device, launch):
    if device.capability != 90:
        pytest.skip("needs a Hopper GPU")
    launch()


def test_texture_and_surface_objects():
    textures.textures_read_as_documented("gpu")
    textures.surfaces_keep_what_is_written("gpu")
