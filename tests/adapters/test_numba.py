"""Real Numba kernels, judged by NumPy."""

import inspect
import math

import numpy as np
import pytest
import torch
from numba import cuda, float32

import ptxlab
from tests.adapters import raising

pytestmark = pytest.mark.filterwarnings("error::ptxlab.KernelWarning")

TILE = 4


@cuda.jit(device=True)
def length(z):
    return math.hypot(z.real, z.imag)


@cuda.jit
def affine(y, x, pair, z, negate):
    i, j = cuda.grid(2)
    if i < y.shape[0] and j < y.shape[1]:
        v = pair[0] * x[i, j] + pair[1][j] + length(z)
        y[i, j] = -v if negate else v


@cuda.jit
def transpose(y, x, waits):
    tile = cuda.shared.array((TILE, TILE), float32)
    i, j = cuda.threadIdx.x, cuda.threadIdx.y
    tile[i, j] = x[i, j]  # the write
    if waits:
        cuda.syncthreads()
    y[i, j] = tile[j, i]  # the read


@cuda.jit
def total(out, x):
    part = cuda.shared.array(0, np.int32)
    part[cuda.threadIdx.x] = x[cuda.grid(1)]
    cuda.syncthreads()
    cuda.atomic.add(out, 0, part[cuda.blockDim.x - 1 - cuda.threadIdx.x])
    if cuda.grid(1) == 0:
        print("first", x[0])


@cuda.jit
def misspelt(y):
    y[0] = cuda.threadIdx.w  # no such axis


def line_of(words, module=None):
    lines = inspect.getsource(module or inspect.getmodule(line_of)).split("\n")
    return next(number for number, line in enumerate(lines, 1) if line.endswith(words))


def test_arrays_of_any_layout_tuples_and_device_functions():
    x, whole, row = np.arange(15.0).reshape(5, 3).T, np.zeros((3, 10), np.float32), torch.arange(5)
    run = ptxlab.from_numba(affine)[(1, 2), (4, 4)](whole[:, ::2], x, (np.float32(2), row), 3 + 4j, negate=True)
    assert isinstance(run, ptxlab.Run) and not run.findings
    assert np.array_equal(whole[:, ::2], -(2 * x + row.numpy() + 5)) and not whole[:, 1::2].any()


def test_dynamic_shared_memory_atomics_and_print():
    out, x = np.zeros(1, np.int32), np.arange(3, 67, dtype=np.int32)
    run = ptxlab.from_numba(total)[2, 32, 0, 128](out, x)
    assert out[0] == x.sum() and run.stdout.split() == ["first", "3"]


def test_a_missing_barrier_names_both_lines_and_the_element():
    kernel, x = ptxlab.from_numba(transpose), np.arange(16, dtype=np.float32).reshape(4, 4)
    y = np.zeros_like(x)
    assert kernel[1, (4, 4)](y, x, True).profile().lines[line_of("# the read")].shared_requests == 1
    assert np.array_equal(y, x.T)
    with pytest.warns(ptxlab.KernelWarning):
        (finding,) = kernel[1, (4, 4)](y, x, False).findings
    assert finding.line == line_of("# the read")
    assert "reads `tile[0, 1]`" in finding.message and f"line {line_of('# the write')}" in finding.message
    assert "`cuda.syncthreads()`" in finding.message
    with pytest.raises(ptxlab.LaunchError, match=r"reads `x\[4, 0\]`, but `x` has the shape 4 x 4"):
        kernel[1, (5, 4)](y, x, True)


def test_mistakes_in_the_call_or_the_source_are_named():
    y = np.zeros(4, np.float32)
    with pytest.raises(ptxlab.CompileError, match="Unknown attribute 'w'") as stop:
        ptxlab.from_numba(misspelt)[1, 1](y)
    assert stop.value.line == line_of("# no such axis")
    for call, words in [
        (lambda: ptxlab.from_numba(length), "a device function"),
        (lambda: ptxlab.from_numba(total)[1](y, y), r"total\[grid, block\]"),
        (lambda: ptxlab.from_numba(total)[1, 1](y), "missing a required argument: 'x'"),
        (lambda: ptxlab.from_numba(total)[1, 1](y, [1]), "`x` is .*pass a number"),
    ]:
        with pytest.raises(ptxlab.ArgumentError, match=words):
            call()


def test_code_that_numba_would_link_in_is_refused():
    @cuda.jit
    def waits(y):
        cuda.cg.this_grid().sync()

    with pytest.raises(ptxlab.BackendError, match=r"`cudaCG.*Numba would link in"):
        ptxlab.from_numba(waits)[1, 1](np.zeros(1))


@pytest.mark.parametrize(("tpb", "threads"), [(0, 512), (32, 320)])
def test_forall_rounds_up_to_whole_blocks(tpb, threads):
    @cuda.jit
    def mark(y):
        y[cuda.grid(1)] = 1

    y = np.zeros(1024, np.int32)
    ptxlab.from_numba(mark).forall(300, tpb)(y)
    assert (y == (np.arange(1024) < threads)).all()


@pytest.mark.parametrize("options", [{}, {"opt": False}, {"debug": True, "opt": False}])
def test_an_exception_is_a_finding_at_its_line(options):
    kernel, x, y = ptxlab.from_numba(cuda.jit(**options)(raising.guarded)), np.full(8, 6), np.zeros(8, int)
    assert not kernel[1, 8](y, x, 1).findings and (y == 13).all()
    cases = [
        (1, 1, "# asserted", 'thread 5 .*AssertionError: one, "ü"'),
        (2, 1, "# raised", "thread 5 .*IndexError"),
        (3, 1, "# passed on", "thread 5 .*a function that this line calls raises"),
        (6, 0, "# by Numba", "ValueError: range.* must not be zero"),
        *[(5, 1, "# divided", "thread 5 .*ZeroDivisionError")] * ("debug" in options),
    ]
    for x[5], step, line, words in cases:
        with pytest.raises(ptxlab.LaunchError, match=words) as stop:
            kernel[1, 8](y, x, step)
        assert [(each.kind, each.line) for each in stop.value.findings] == [("assert", line_of(line, raising))]


def test_a_kernel_that_cannot_raise_has_numbas_own_code():
    def instructions(ptx):
        return [line.split()[0] for line in ptx.split("\n") if line.startswith("\t") and line.endswith(";")]

    def double(y):
        y[cuda.grid(1)] *= 2

    kernel = ptxlab.from_numba(cuda.jit(double))
    kernel[1, 4](np.ones(4, np.float32))
    own, _ = cuda.compile_ptx(double, (float32[::1],), lineinfo=True, cc=(7, 5))
    assert instructions(kernel.ptx) == instructions(own) != []
