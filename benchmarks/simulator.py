"""The NumPy engine beside NumPy, Numba's CUDA simulator and C, with and without checks. Needs the `bench` extra."""

import ctypes
import os
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

import ptxlab

os.environ["PTXLAB_ENGINE"] = "numpy"
os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
from numba import cuda, float32

EXAMPLES = Path(__file__).parents[1] / "examples"
ONE_WARP = Path(__file__).with_name("one_warp.ptxk")
RANDOM = np.random.default_rng(0)

COLLATZ = """
def collatz(steps: u32[n], n: s32):
    if gid.x < n:
        v = u64(gid.x + 1)
        count = 0
        while v != 1:
            if v & 1:
                v = 3 * v + 1
            else:
                v >>= 1
            count += 1
        steps[gid.x] = count
"""
LOCK = """
def lock(total: u32[1], flag: u32[1]):
    while atomic_cas(flag[0], 0, 1, order="acquire") != 0:
        pass
    total[0] += 1
    atomic_store(flag[0], 0, order="release")
"""
C_LOOPS = """
#include <stdint.h>
void collatz(uint32_t *steps, int n) {
    for (int i = 0; i < n; i++) {
        uint32_t count = 0;
        for (uint64_t v = i + 1; v != 1; count++) v = v & 1 ? 3 * v + 1 : v >> 1;
        steps[i] = count;
    }
}
void histogram(uint32_t *bins, const uint8_t *data, int n) { for (int i = 0; i < n; i++) bins[data[i] % 16]++; }
void one_warp(uint32_t *out, int rounds) {
    for (uint32_t lane = 0; lane < 32; lane++) {
        uint32_t v = lane;
        for (int i = 0; i < rounds; i++) v = (v ^ (v >> 7)) * 1664525 + 1013904223;
        out[lane] = v;
    }
}
"""


@cuda.jit
def numba_saxpy(y, x, a, n):
    i = cuda.grid(1)
    if i < n:
        y[i] = a * x[i] + y[i]


@cuda.jit
def numba_matmul(C, A, B):
    a = cuda.shared.array((16, 16), float32)
    b = cuda.shared.array((16, 16), float32)
    col, row = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    acc = float32(0)
    for t in range(0, A.shape[1], 16):
        a[ty, tx] = A[row, t + tx]
        b[ty, tx] = B[t + ty, col]
        cuda.syncthreads()
        for j in range(16):
            acc += a[ty, j] * b[j, tx]
        cuda.syncthreads()
    C[row, col] = acc


def seconds(work: Callable[[], object], repeats: int = 7) -> float:
    """The best of several runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def simulated(kernel: ptxlab.Kernel, *args: object, **shape: object) -> tuple[float, float]:
    """Seconds for a whole `launch`, with checks off and on."""
    off, on = (
        seconds(lambda check=check: kernel.launch(*args, backend="sim", check=check, timeout=None, **shape))
        for check in (False, True)
    )
    return off, on


def show(name: str, times: tuple[float, float], rival: str, rival_time: float) -> None:
    off, on = times
    ratio = f"{off / rival_time:,.0f}x its time" if off > rival_time else f"{rival_time / off:,.0f}x faster"
    ratio += f", {rival_time / on:,.0f}x with checks" if on < rival_time else ""
    print(f"{name:28} {off * 1e3:8.2f} ms  checks {on / off:4.2f}x  {rival} {rival_time * 1e3:.3f} ms: {ratio}")


def floats(*shape: int) -> np.ndarray:
    return RANDOM.random(shape, np.float32)


def against_numpy_and_numba() -> None:
    saxpy, matmul = ptxlab.load(EXAMPLES / "saxpy.ptxk"), ptxlab.load(EXAMPLES / "matmul.ptxk")
    y, x, a = floats(1 << 20), floats(1 << 20), np.float32(2)
    show("saxpy, 2^20", simulated(saxpy, y, x, a), "NumPy", seconds(lambda: np.add(y, a * x, out=y), 50))

    y, x = floats(1 << 16), floats(1 << 16)
    numba_time = seconds(lambda: numba_saxpy[256, 256](y, x, a, len(y)), 1)
    show("saxpy, 65,536", simulated(saxpy, y, x, a), "Numba", numba_time)

    C, A, B = floats(64, 64), floats(64, 64), floats(64, 64)
    numba_time = seconds(lambda: numba_matmul[(4, 4), (16, 16)](C, A, B), 1)
    show("matmul, 64x64", simulated(matmul, C, A, B, block=(16, 16)), "Numba", numba_time)
    C, A, B = floats(256, 256), floats(256, 256), floats(256, 256)
    show("matmul, 256x256", simulated(matmul, C, A, B, block=(16, 16)), "NumPy", seconds(lambda: A @ B))


def against_c() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/c.so"], input=C_LOOPS.encode(), check=True
        )
        c = ctypes.CDLL(f"{folder}/c.so")
    data = RANDOM.integers(0, 256, 1 << 20, np.uint8)
    cases = [
        ("divergent: Collatz, 65,536", ptxlab.compile(COLLATZ), 1 << 16, (1 << 16,), {}),
        (
            "atomic histogram, 2^20",
            ptxlab.load(EXAMPLES / "histogram.ptxk"),
            16,
            (data, len(data)),
            {"grid": 128, "block": 256},
        ),
        ("one warp, 10,000 rounds", ptxlab.load(ONE_WARP), 32, (10_000,), {}),
    ]
    for name, kernel, length, args, shape in cases:
        ours, theirs = np.zeros(length, np.uint32), np.zeros(length, np.uint32)
        c_args = [each.ctypes if isinstance(each, np.ndarray) else each for each in (theirs, *args)]
        kernel.launch(ours, *args, backend="sim", **shape)
        c[kernel.name](*c_args)
        assert (ours == theirs).all()
        c_time = seconds(lambda function=c[kernel.name], c_args=c_args: function(*c_args))
        show(name, simulated(kernel, ours, *args, **shape), "C", c_time)


def synchronising() -> None:
    """Where the checks have most to do."""
    total, x = floats(1), floats(1 << 18)
    words = np.zeros(1, np.uint32), np.zeros(1, np.uint32)
    cases = {
        "block sum, 2^18": simulated(ptxlab.load(EXAMPLES / "block_sum.ptxk"), total, x, grid=1 << 10, block=256),
        "one lock, 1,024 threads": simulated(ptxlab.compile(LOCK), *words, grid=4, block=256),
    }
    for name, (off, on) in cases.items():
        print(f"{name:28} {off * 1e3:8.2f} ms  checks {on / off:4.2f}x")


def scaling() -> None:
    saxpy = ptxlab.load(EXAMPLES / "saxpy.ptxk")
    small, large = ((floats(n), floats(n)) for n in (1 << 20, 10 << 20))
    times = [
        seconds(lambda arrays=arrays: saxpy.launch(*arrays, backend="sim", check=False)) for arrays in (small, large)
    ]
    print(f"saxpy, ten times the grid: {times[1] / times[0]:.1f}x the time")
    for check in (False, True):
        tracemalloc.start()
        saxpy.launch(*large, backend="sim", check=check)
        print(f"saxpy, 10 x 2^20, check={check}: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB beyond the arrays")
        tracemalloc.stop()


if __name__ == "__main__":
    against_numpy_and_numba()
    against_c()
    synchronising()
    scaling()
