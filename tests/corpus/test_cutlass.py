"""CUTLASS's pipelines through nvcc: multicast, remote arrivals, specialised warps, and products across two blocks."""

import importlib.util
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ptxlab
from tests.support.corpus import CORPUS

M, N, K = 512, 128, 192
MARK = b"TMAP"


def build(folder, arch, *flags):
    """The PTX, and what the host code would launch it with."""
    headers = Path(importlib.util.find_spec("cutlass_library").origin).parent / "source"
    command = ["nvcc", "-std=c++17", "-w", "-DNDEBUG", "--expt-relaxed-constexpr", "--keep", *flags]
    command += [f"-gencode=arch=compute_{arch},code=compute_{arch}", CORPUS / "cutlass" / "gemm.cu", "-o", "gemm"]
    command += ["-I", headers / "include", "-I", headers / "tools/util/include"]
    subprocess.run([*command, "-L", Path(shutil.which("nvcc")).parents[1] / "lib"], cwd=folder, check=True)
    told = subprocess.run([folder / "gemm", *map(str, (M, N, K))], check=True, capture_output=True).stdout
    return (folder / "gemm.ptx").read_text(), json.loads(told)


def with_maps(params, arrays):
    """The struct as a tuple of words, with our tensor map wherever CUTLASS asked for one."""
    members, start = [], 0
    for at in (each.start() for each in re.finditer(MARK, params)):
        _, number, rank, swizzle, *sizes = np.frombuffer(params, np.uint32, 14, at).tolist()
        array = arrays[number - 1].reshape(sizes[:rank][::-1])
        members += [
            *np.frombuffer(params[start:at], "V16"),
            ptxlab.tensor_map(array, sizes[5:][:rank][::-1], (0, 32, 64, 128)[swizzle]),
        ]
        start = at + 128
    return (*members, *np.frombuffer(params[start:], "V16"))


@pytest.mark.parametrize(
    ("arch", "flags", "uses"),
    [("90a", [], ["wgmma", "multicast::cluster"]), ("100a", ["-DBLACKWELL"], ["tcgen05.mma.cta_group::2"])],
)
@pytest.mark.filterwarnings("ignore::ptxlab.KernelWarning")
def test_gemm(rng, tmp_path, arch, flags, uses):
    ptx, launch = build(tmp_path, arch, *flags)
    assert all(word in ptx for word in uses)
    kernel, params = ptxlab.compile(ptx), bytes.fromhex(launch.pop("params"))
    for schedule in (None, 1):
        a, b, c, d = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((M, K), (K, N), (M, N), (M, N)))
        run = kernel.launch(
            with_maps(params, (a, b, c, d)), **launch, cluster=2, backend="sim", timeout=60, schedule=schedule
        )
        # On Blackwell, CUTLASS sets up one mbarrier after its last `fence.mbarrier_init`.
        assert [(each.severity, "fence.mbarrier_init" in each.message) for each in run.findings] == [
            ("warning", True)
        ] * (arch == "100a")
        assert_array_equal(d, 2 * (a.astype(float) @ b) + c)
