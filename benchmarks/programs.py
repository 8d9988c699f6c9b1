"""1,000 launches of a small kernel from one program. Target: under 5 s, with the build and the checks."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np

import ptxlab
from ptxlab.toolchain.tools import find_program

LAUNCHES = 1000
ROUNDS = 5

KERNEL = """
__global__ void bump(float *y, float by, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += by;
}
"""
MAIN = """
#include <chrono>
#include <cstdio>
int main() {
    float *d, y[256];
    cudaMalloc(&d, sizeof y);
    cudaMemset(d, 0, sizeof y);
    auto start = std::chrono::steady_clock::now();
    for (int k = 0; k < LAUNCHES; k++) bump<<<2, 128>>>(d, k, 256);
    cudaMemcpy(y, d, sizeof y, cudaMemcpyDeviceToHost);
    printf("%f\\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    cudaFree(d);
    return y[255] != LAUNCHES * (LAUNCHES - 1) / 2;
}
"""


def timed(command, folder):
    """Its time by the clock, its processor time with that of its children, and what it printed."""
    start, before = perf_counter(), os.times()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4]), done.stdout


def from_python(kernel):
    y, start = np.zeros(256, np.float32), perf_counter()
    for k in range(LAUNCHES):
        kernel.launch(y, k, 256, grid=2, block=128, backend="sim")
    return perf_counter() - start


def main():
    kernel, rows = ptxlab.compile(KERNEL, cuda=True), []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bump.cu").write_text(KERNEL + MAIN)
        source = ["bump.cu", f"-DLAUNCHES={LAUNCHES}"]
        for _ in range(ROUNDS):
            whole, busy, printed = timed([sys.executable, "-m", "ptxlab", "run", *source, "--backend", "sim"], folder)
            nvcc = timed([find_program("nvcc"), *source], folder)[0]
            rows.append((whole, busy, nvcc, float(printed), from_python(kernel)))
    whole, busy, nvcc, loop, python = map(statistics.median, zip(*rows, strict=True))
    print(f"the whole command: {whole:.2f} s, {whole / nvcc:.1f}x a plain nvcc build ({nvcc:.2f} s)")
    print(f"its processor time: {busy:.2f} s")
    print(f"its {LAUNCHES:,} launches: {loop:.2f} s, {loop / python:.1f}x as many of Kernel.launch ({python:.2f} s)")


if __name__ == "__main__":
    main()
