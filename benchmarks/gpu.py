"""On a GPU: builder kernels against nvcc's, and the cost of a launch against CuPy's `RawKernel`.

    python -m benchmarks.gpu [--small]

`--small` only shows that the script works. The launch comparison needs CuPy.
"""

from __future__ import annotations

import argparse
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import ptxlab
from ptxlab import gpu
from ptxlab.toolchain import tools

EXAMPLES = Path(__file__).parents[1] / "examples"

# The algorithms of examples/, as one would write them in CUDA C++.
CUDA = {path.stem: path.read_text() for path in Path(__file__).parent.glob("cuda/*.cu")}


def cuda_kernel(name: str) -> ptxlab.Kernel:
    """nvcc's PTX, or NVRTC's where there is no nvcc. The driver assembles it, as it does ours."""
    if nvcc := tools.find_program("nvcc"):
        product = tools.run(
            nvcc, ["-ptx", f"-arch=sm_{gpu.chosen_device().capability}"], {"k.cu": CUDA[name].encode()}, "k.ptx"
        )
        return ptxlab.compile(product.data or sys.exit(product.log))
    return ptxlab.compile(CUDA[name], arch=f"sm_{gpu.chosen_device().capability}", cuda=True)


def compare_kernels(n: int, side: int, rounds: int) -> None:
    generator = np.random.default_rng(0)

    def values(*shape: int) -> np.ndarray:
        return generator.integers(-2, 3, shape).astype(np.float32)  # so that every sum is exact

    square = [values(side, side) for _ in range(3)]
    cases = {
        "saxpy": ([values(n), values(n), 2.0, n], n // 256, 256),
        "block_sum": ([values(1), values(n), n], n // 256, 256),
        "matmul": ([*square, side, side, side], (side // 16, side // 16), (16, 16)),
    }
    print(f"kernel time, against {'nvcc' if tools.find_program('nvcc') else 'NVRTC'} (target: 1.05x at most)")
    for name, ((start, *rest), grid, block) in cases.items():
        kernels = ptxlab.load(EXAMPLES / f"{name}.ptxk"), cuda_kernel(name)
        times: tuple[list[float], ...] = ([], [])
        for _ in range(rounds):  # in turns, so that both meet the same clock speeds
            results = start.copy(), start.copy()
            for kernel, result, record in zip(kernels, results, times, strict=True):
                record.append(kernel.launch(result, *rest, grid=grid, block=block, backend="gpu", check=False).time_ms)
            if not np.array_equal(*results):
                sys.exit(f"the two {name} kernels give different results")
        ours, theirs = map(statistics.median, times)
        print(f"  {name:<10} {ours:8.3f} ms against {theirs:8.3f} ms: {ours / theirs:.3f}x")


def microseconds(launch: Callable[[], object], finish: Callable[[], object], count: int = 2000) -> float:
    times = []
    for _ in range(7):
        begun = time.perf_counter()
        for _ in range(count):
            launch()
        finish()
        times.append((time.perf_counter() - begun) / count * 1e6)
    return statistics.median(times)


def compare_launches() -> None:
    import cupy

    y, x = cupy.zeros(256, cupy.float32), cupy.zeros(256, cupy.float32)
    kernel, raw = ptxlab.load(EXAMPLES / "saxpy.ptxk"), cupy.RawKernel(CUDA["saxpy"], "saxpy")
    a, n, wait = np.float32(2), np.int32(256), cupy.cuda.get_current_stream().synchronize
    ours = microseconds(lambda: kernel.launch(y, x, 2.0, 256, grid=1, block=256, backend="gpu", check=False), wait)
    waited = microseconds(lambda: (raw((1,), (256,), (y, x, a, n)), wait()), wait)
    queued = microseconds(lambda: raw((1,), (256,), (y, x, a, n)), wait)
    print(f"a launch on CuPy arrays with check=False, which waits for its kernel: {ours:.1f} us (target: 2x at most)")
    print(f"  against RawKernel and a wait {waited:8.1f} us: {ours / waited:.2f}x")
    print(f"  against RawKernel alone      {queued:8.1f} us: {ours / queued:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    small = parser.parse_args().small
    if reason := gpu.unavailable():
        print(f"nothing measured: {reason}")
        return
    print(f"{gpu.chosen_device().name} (sm_{gpu.chosen_device().capability})")
    compare_kernels(*((1024, 32, 1) if small else (1 << 25, 2048, 7)))
    if importlib.util.find_spec("cupy"):
        compare_launches()
    else:
        print("the cost of a launch is not measured: CuPy is not installed")


if __name__ == "__main__":
    main()
