import numpy as np
import pytest

import ptxlab
from ptxlab.launch.plan import finish
from tests.support.gpu_launches import COUNTER
from tests.support.kernels import run_cell, trial
from tests.support.lasting import variables_last

FILTER = """
__constant__ float taps[3];
__constant__ int shift = 1;
__constant__ float idle[2];
__device__ unsigned calls;
template <int N> __global__ void blur(float *y, const float *x) {
    for (int j = 0; j < N; j++) y[threadIdx.x] += taps[j] * x[threadIdx.x] + shift;
    atomicAdd(&calls, 1);
}
"""


def test_variables_last_on_the_simulator():
    variables_last("sim")


def test_variables_have_the_sources_types():
    module = ptxlab.module(
        """struct P { char c; double d; }; union U { int i; float f; };
        __constant__ short grid[2][3] = {{1, 2, 3}, {-4}};
        __device__ P points[2] = {{1, 2.5}};
        __device__ U mixed;
        namespace a { __device__ bool flag = true; } namespace b { __device__ float flag = 0.5; }
        __global__ void k() {}""",
        cuda=True,
    )
    variables = module.variables
    assert variables["grid"].dtype == np.int16 and variables["grid"].tolist() == [[1, 2, 3], [-4, 0, 0]]
    assert variables["points"]["d"].tolist() == [2.5, 0] and variables["mixed"].nbytes == 4
    assert (variables["a::flag"].item(), variables["b::flag"].item()) == (True, 0.5)
    with pytest.raises(ptxlab.ArgumentError, match="did you mean `points`"):
        variables["point"]
    for wrong in (2.7, [1, 2]):
        with pytest.raises(ptxlab.ArgumentError, match="`grid` is int16"):
            variables["grid"] = wrong
    assert "point" not in variables and list(module) == ["k"]


def test_plain_ptx_lasts_in_a_module_and_starts_afresh_from_compile():
    module, y = ptxlab.module(COUNTER), np.zeros(1, np.uint32)
    for kernel, expected in ((module["count"], [10, 11]), (ptxlab.compile(COUNTER), [10, 10])):
        assert [kernel.launch(y, grid=1, block=1) and y[0] for _ in range(2)] == expected
    module.variables["calls"] = 7
    module["count"].launch(y, grid=1, block=1)
    assert (y[0], module.variables["calls"]) == (7, 8)


def test_instances_share_variables_and_a_failed_launch_changes_none(tmp_path):
    (tmp_path / "blur.cu").write_text(FILTER)
    module, y, x = ptxlab.module(tmp_path / "blur.cu"), np.zeros(2, np.float32), np.ones(2, np.float32)
    module.variables["taps"] = 1, 10, 100
    module["blur<2>"].launch(y, x)
    module["blur<3>"].launch(y, x)
    with pytest.raises(ptxlab.LaunchError):
        module["blur<3>"].launch(y, x, grid=1, block=3)
    module["blur<3>"].profile(y, x)
    assert y.tolist() == [13 + 114] * 2 and module.variables["calls"] == 4
    with pytest.raises(ptxlab.CompileError, match="no kernel"):
        module["sharpen"]


def test_a_launch_says_that_constant_memory_was_never_filled():
    kernel = ptxlab.compile(FILTER, cuda=True, entry="blur<3>")
    with pytest.warns(ptxlab.KernelWarning, match=r'`taps` .* reads as zeros.*variables\["taps"\]'):
        kernel.launch(np.zeros(2, np.float32), np.ones(2, np.float32))


def test_a_cell_offers_the_variables_that_its_kernel_uses():
    report = run_cell(FILTER, '--cuda --entry blur<3> --expect "y=y+taps.sum()*x+3*shift" --expect calls=64')
    assert not report.failed and report.setup.values["taps"].any()
    assert list(report.setup.values) == ["y", "x", "taps", "shift", "calls"]
    cell = trial(FILTER, '--cuda --entry blur<3> --args "y=[0], x=[2], taps=[1, 2], shift=0"')
    assert finish(cell.steps()).arrays["y"].tolist() == [6]
    cell.set("taps", [1, 1, 5])
    assert finish(cell.steps()).arrays["y"].tolist() == [14]


def test_a_constant_array_says_nothing_of_an_extent():
    source = "__constant__ int w[2]; __global__ void k(int *y, int n) { if (threadIdx.x < n) y[threadIdx.x] = w[1]; }"
    assert run_cell(source, '--cuda --args "w=[1, 2]"').setup.values["n"] == 64


def test_a_cell_fills_constants_that_are_structs_or_mere_bytes():
    source = """struct P { int n; float s; }; __constant__ P p[2]; struct Twice {};
    __global__ void k(float *y, Twice) { y[threadIdx.x] = p[1].n * p[1].s; }"""
    assert not run_cell(source, '--cuda --args "p=[(0, 0), (2, 1.5)]" --expect y=3').failed
    ptx = ptxlab.compile("__constant__ float w[2]; __global__ void k(float *y) { *y = w[1]; }", cuda=True).ptx
    assert not run_cell(ptx, '--args "np.zeros(1, f32.dtype), w=np.float32([1, 2])" --expect "_Z1kPf_param_0=2"').failed
    assert "no stated type" in str(run_cell(ptx, '--args "w=[1, 2]"').error)
