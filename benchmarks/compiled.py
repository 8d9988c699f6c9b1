"""The compiled tier beside NumPy and PoCL, as rows of the table in docs/performance.md.

Needs the `bench` extra, and PoCL: Debian's pocl-opencl-icd or conda-forge's pocl.
"""

import os
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyopencl as cl

import ptxlab
from ptxlab.sim.native.tier import tally
from ptxlab.sim.state import layout

EXAMPLES = Path(__file__).parents[1] / "examples"
ONE_WARP = Path(__file__).with_name("one_warp.ptxk")
RANDOM = np.random.default_rng(0)
ROUNDS = 9

MANDELBROT = """
def mandelbrot(steps: s32[n, n], n: s32):
    if gid.x < n and gid.y < n:
        cx = f32(gid.x) * (3.0 / f32(n)) - 2.0
        cy = f32(gid.y) * (3.0 / f32(n)) - 1.5
        x, y, count = 0.0, 0.0, 0
        while count < 256 and x * x + y * y <= 4.0:
            x, y = x * x - y * y + cx, 2.0 * x * y + cy
            count += 1
        steps[gid.y, gid.x] = count
"""
OPENCL = """
#pragma OPENCL FP_CONTRACT OFF
kernel void matmul(global float *C, global const float *A, global const float *B, int m, int n, int k) {
    local float a[16][16], b[16][16];
    int row = get_global_id(1), col = get_global_id(0), x = get_local_id(0), y = get_local_id(1);
    float acc = 0;
    for (int t = 0; t < k; t += 16) {
        a[y][x] = row < m && t + x < k ? A[row * k + t + x] : 0;
        b[y][x] = t + y < k && col < n ? B[(t + y) * n + col] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        #pragma unroll
        for (int j = 0; j < 16; j++) acc = fma(a[y][j], b[j][x], acc);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < m && col < n) C[row * n + col] = acc;
}
kernel void mandelbrot(global int *steps, int n) {
    int col = get_global_id(0), row = get_global_id(1);
    if (col < n && row < n) {
        float cx = col * (3.0f / n) - 2.0f, cy = row * (3.0f / n) - 1.5f, x = 0, y = 0;
        int count = 0;
        for (; count < 256 && x * x + y * y <= 4.0f; count++) {
            float next = x * x - y * y + cx;
            y = 2.0f * x * y + cy;
            x = next;
        }
        steps[row * n + col] = count;
    }
}
kernel void one_warp(global uint *out, int rounds) {
    uint v = get_local_id(0);
    for (int i = 0; i < rounds; i++) v = (v ^ (v >> 7)) * 1664525 + 1013904223;
    out[get_local_id(0)] = v;
}
"""


class Case(NamedTuple):
    name: str
    kernel: ptxlab.Kernel
    arguments: tuple  # the first is the output
    block: tuple[int, ...]
    rival_name: str
    rival: Callable[[], np.ndarray]  # gives its output


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def on_pocl(queue: cl.CommandQueue, program: cl.Program, name: str, kernel, arguments: tuple, size, block) -> Case:
    """The arrays stay in PoCL's buffers, and only the output is copied back."""
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    held = [cl.Buffer(queue.context, flags, hostbuf=x) if isinstance(x, np.ndarray) else np.int32(x) for x in arguments]
    function, output = cl.Kernel(program, kernel.name), np.empty_like(arguments[0])

    def run() -> np.ndarray:
        function(queue, size, block, *held)
        cl.enqueue_copy(queue, output, held[0])
        return output

    return Case(name, kernel, arguments, block, "PoCL", run)


def cases() -> Iterator[Case]:
    y, x, a = RANDOM.random(1 << 22, np.float32), RANDOM.random(1 << 22, np.float32), np.float32(2)
    theirs = y.copy()
    saxpy = ptxlab.load(EXAMPLES / "saxpy.ptxk")
    yield Case("saxpy, 2^22", saxpy, (y, x, a), (256,), "NumPy", lambda: np.add(theirs, a * x, out=theirs))

    (platform,) = (each for each in cl.get_platforms() if "PoCL" in each.version)
    queue = cl.CommandQueue(cl.Context(platform.get_devices()))
    case = partial(on_pocl, queue, cl.Program(queue.context, OPENCL).build())
    matrices = (*RANDOM.random((3, 512, 512), np.float32), 512, 512, 512)
    yield case("tiled matmul, 512", ptxlab.load(EXAMPLES / "matmul.ptxk"), matrices, (512, 512), (16, 16))
    image = np.zeros((1024, 1024), np.int32)
    yield case("Mandelbrot, 1024x1024", ptxlab.compile(MANDELBROT), (image, 1024), image.shape, (16, 16))
    yield case("one warp, 10^6 rounds", ptxlab.load(ONE_WARP), (np.zeros(32, np.uint32), 10**6), (32,), (32,))


def row(case: Case) -> str:
    def launch(check: bool) -> ptxlab.Run:
        before = tally["launches"]
        run = case.kernel.launch(*case.arguments, block=case.block, backend="sim", check=check, timeout=None)
        assert tally["launches"] == before + 1, "the launch fell back to the NumPy engine"
        return run

    works = [partial(launch, False), partial(launch, True), case.rival]
    compiling = []
    for check in (False, True):
        start = time.perf_counter()
        run = launch(check)  # whose own time leaves out the wait for the compiler
        compiling.append(time.perf_counter() - start - run.time_ms / 1e3)
        assert np.array_equal(case.arguments[0], case.rival())
    off, on, rival = np.median([[seconds(work) for work in works] for _ in range(ROUNDS)], axis=0)
    layout._HEAP_HINT_BYTES = 0  # an allocation that is never touched, and has had its effect
    tracemalloc.start()
    launch(True)
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    arrays = sum(each.nbytes for each in case.arguments if isinstance(each, np.ndarray))
    cells = [
        case.name,
        f"{case.rival_name}, {rival * 1e3:.1f} ms",
        *(f"{each * 1e3:.0f} ms, {each / rival:.2g}x" for each in (off, on)),
        f"{compiling[0]:.2f} s, {compiling[1]:.2f} s",
        f"{memory / 1e6:.2g} MB" + f", {memory / arrays:.1f}x the arrays" * (arrays > 1e6),
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    os.environ["PTXLAB_ENGINE"] = "compiled"
    print("| Work | Against | Checks off | Checks on | Compiling, off and on | Memory with checks |")
    print("|---|---|---|---|---|---|")
    for each in cases():
        if all(word in each.name for word in sys.argv[1:]):
            print(row(each), flush=True)
