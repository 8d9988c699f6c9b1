"""One 256x256x256 product of f16 matrices through `mma`, `wgmma` and `tcgen05`, with checks off and on."""

import os
import time
from pathlib import Path

import numpy as np

import ptxlab

os.environ["PTXLAB_ENGINE"] = "numpy"

SIZE = 256
EXAMPLES = Path(__file__).parents[1] / "examples" / "hopper"
# A warp for each 16x8 tile of C, with its fragments straight from global memory.
MMA = """
def pair(X, row, column, down):
    return bitcast(b32, pack(X[row, column], X[row + down, column + 1 - down]))

def matmul(C: f32[m, n], A: f16[m, k], B: f16[k, n], m: s32, n: s32, k: s32):
    row, column, within = ctaid.y * 16 + (laneid >> 2), ctaid.x * 8, (laneid & 3) * 2
    c = (0.0, 0.0, 0.0, 0.0)
    for t in range(within, k, 16):
        a = (pair(A, row, t, 0), pair(A, row + 8, t, 0), pair(A, row, t + 8, 0), pair(A, row + 8, t + 8, 0))
        b = (pair(B, t, column + (laneid >> 2), 1), pair(B, t + 8, column + (laneid >> 2), 1))
        c = mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32(a, b, c)
    for i in unroll(4):
        C[row + i // 2 * 8, column + within + i % 2] = c[i]
"""


def seconds(kernel: ptxlab.Kernel, check: bool, grid: tuple[int, int], block: int) -> float:
    A, B = np.random.default_rng(0).standard_normal((2, SIZE, SIZE)).astype(np.float16)
    C = np.zeros((SIZE, SIZE), np.float32)
    start = time.perf_counter()
    run = kernel.launch(C, A, B, grid=grid, block=block, backend="sim", check=check, timeout=None)
    elapsed = time.perf_counter() - start
    assert not run.findings and np.allclose(C, A.astype(float) @ B, atol=1e-3)
    return elapsed


if __name__ == "__main__":
    cases = {
        "mma": (ptxlab.compile(MMA, arch="sm_90"), (SIZE // 8, SIZE // 16), 32),
        "wgmma": (ptxlab.load(EXAMPLES / "matmul.ptxk"), (SIZE // 64, SIZE // 128), 288),
        "tcgen05": (ptxlab.load(EXAMPLES / "matmul_tcgen05.ptxk"), (SIZE // 64, SIZE // 128), 128),
    }
    checked = {}
    for name, (kernel, grid, block) in cases.items():
        first = seconds(kernel, True, grid, block)
        off, checked[name] = (min(seconds(kernel, check, grid, block) for _ in range(5)) for check in (False, True))
        print(
            f"{name:8} with checks {checked[name]:.2f} s ({first:.2f} s the first time), "
            f"{checked[name] / checked['mma']:.2f}x mma's; checks cost {checked[name] / off:.2f}x"
        )
