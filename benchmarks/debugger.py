"""In a 256x256 matmul: a step back, anywhere, against a full run. Targets: at most 1/10, in under 500 MB."""

import os
import random
import resource
import statistics
import sys
from pathlib import Path
from time import perf_counter

import numpy as np

import ptxlab

SIZE = 256
PLACES = 40
TRIES = 3


def seconds(work):
    start = perf_counter()
    work()
    return perf_counter() - start


def step_back(debugger):
    """A step back, and what a user then looks at: without that, the step alone would cost next to nothing."""
    debugger.back()
    return debugger["acc"], debugger.memory("a"), debugger.memory("C")


def cold_step_back(debugger, step):
    """From a place just reached from far away, so that nothing nearby is kept."""
    debugger.finish()
    debugger.memory("C")
    debugger.back(10**9)
    debugger.step(300 if step > 1500 else 3000)
    debugger["acc"]
    debugger.back(10**9)
    debugger.step(step)
    return seconds(lambda: step_back(debugger))


def main():
    kernel = ptxlab.load(Path(__file__).parents[1] / "examples/matmul.ptxk")
    a, b = np.random.default_rng(0).random((2, SIZE, SIZE), np.float32)
    c = np.zeros((SIZE, SIZE), np.float32)
    shape = {"grid": (SIZE // 16, SIZE // 16), "block": (16, 16), "timeout": None}
    run = min(seconds(lambda: kernel.launch(c, a, b, **shape, backend="sim", check=False)) for _ in range(TRIES))
    print(f"full run, checks off: {run * 1000:.0f} ms")

    start = perf_counter()
    debugger = kernel.debug(np.zeros_like(c), a, b, **shape)
    print(f"opening the debugger: {(perf_counter() - start) / run:.1f} runs")
    places, cold, warm = random.Random(0), [], []
    for block in (0, 100, 200, 255):
        debugger.select(block=block, warp=block % 8)
        for step in places.sample(range(1, debugger._record.trace.issued), PLACES // 4):
            cold.append(min(cold_step_back(debugger, step) for _ in range(TRIES)))
            warm.append(seconds(lambda: step_back(debugger)))
    for name, times in (("first step back after a jump", cold), ("the next step back", warm)):
        print(f"{name}: median {statistics.median(times) / run:.3f}, worst {max(times) / run:.3f} of a run")

    debugger.finish()
    assert np.array_equal(debugger.memory("C"), c)
    print(f"why: {seconds(lambda: debugger.why('C', (200, 100))) / run:.1f} runs")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak memory of the process: {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    os.environ.setdefault("PTXLAB_ENGINE", "numpy")
    main()
