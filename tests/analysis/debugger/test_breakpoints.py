"""Conditions find their thread, and any value can be asked about."""

import numpy as np
import pytest

import ptxlab

LOOP = ptxlab.compile("""
def loop(y: s32[n], x: s32[n], n: s32):
    part = shared(s32, 64)
    i = gid.x
    part[tid.x] = x[i]
    acc = 0
    for k in range(3):
        acc += x[i] * k
    y[i] = acc
""")
CUDA = """__global__ void k(float *y, const float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = x[i + n];
}"""


def debugger(blocks=4):
    x = np.arange(64 * blocks, dtype=np.int32) + 100
    return LOOP.debug(x * 0, x, grid=blocks, block=64)


def thread_of(d):
    return d.block * 64 + d.warp * 32 + d.lane


@pytest.mark.parametrize(
    ("when", "thread"),
    [("i == 37", 37), ("i == 5", 5), ("x[i] == 300 and k == 2", 200), ("part[tid.x] == 231", 131), ("acc > 354", 255)],
)
def test_a_condition_goes_to_the_thread_in_which_it_holds(when, thread):
    d = debugger()
    d.run_to(8, when)
    assert (d.line, thread_of(d), d["i"][d.lane]) == (8, thread, thread)


def test_a_hit_in_a_later_batch():
    d = debugger(600)
    d.run_to(9, "i == 38000")
    assert thread_of(d) == 38000 and d["acc"][d.lane] == 3 * 38100


def test_each_hit_comes_once_and_then_the_end():
    d, hits = debugger(), []
    while d.run_to(9, "i % 70 == 40") or d.line:
        hits.append(thread_of(d))
    assert hits == [40, 110, 180, 250]


def test_a_warp_beside_the_followed_one_is_found():
    d = debugger()
    d.select(block=2)
    d.run_to(9)
    d.run_to(9, "i == 3")
    assert thread_of(d) == 3


@pytest.mark.parametrize(
    ("when", "thread"),
    [("threadIdx.x == 5 && blockIdx.x == 1", 69), ("threadIdx.x / 32 == 1 && !(threadIdx.x < 40u) || !true", 40)],
)
def test_a_cuda_cell_takes_c(when, thread):
    y = np.zeros(128, np.float32)
    d = ptxlab.compile(CUDA, cuda=True).debug(y, y.copy(), 0, grid=2, block=64)
    d.run_to(3, when)
    assert thread_of(d) == thread


def test_a_condition_divides_as_the_kernel_does():
    x = np.arange(64, dtype=np.int32) - 10
    for when, thread in (("x[i] % 4 == -1", 1), ("x[i] % 4 == 3", 13), ("x[i] // 4 == -1", 3)):
        d = LOOP.debug(x * 0, x, grid=1, block=64)
        d.run_to(9, when)
        assert thread_of(d) == thread


def test_the_array_of_a_cuda_finding():
    d = ptxlab.compile(CUDA, cuda=True).debug(np.zeros(64, np.float32), np.zeros(64, np.float32), 1, grid=1, block=64)
    with pytest.raises(ptxlab.LaunchError):
        d.finish()
    assert d._record.next_access(31) == ("x", 63, 0) and d._record.next_access(0) == ("x", 33, 0)


def test_why_of_a_variable_and_of_a_register():
    d = debugger()
    d.run_to(9, "i == 37")
    why = d.why("acc")
    assert (why.value, why.thread, why.line) == (411, (37, 0, 0), 8)
    assert "x[37]" in {link.element for link in why.chain}
    register = next(each.name for each in LOOP.registers if each.variable == "i")
    assert (d.why(register, 0).value, d.why(register, 0).line) == (32, 4)
    assert "comes with the launch" in repr(d.why("tid.x"))
    with pytest.raises(ptxlab.ArgumentError, match="one lane"):
        d.why("acc", 32)
    assert "has not set `acc`" in repr(debugger().why("acc"))
