"""CUTLASS's pipelines through nvcc: multicast, remote arrivals, specialised warps, and products across two blocks."""

import importlib.util
import json
import re
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ptxlab
from tests.support.corpus import CORPUS

M, N, K = 512, 128, 192
MARK = b"TMAP"
HEADERS = Path(importlib.util.find_spec("cutlass_library").origin).parent / "source"


def build(folder, arch, *flags):
    """The PTX, and what the host code would launch it with."""
    command = ["nvcc", "-std=c++17", "-w", "-DNDEBUG", "--expt-relaxed-constexpr", "--keep", *flags]
    command += [f"-gencode=arch=compute_{arch},code=compute_{arch}", CORPUS / "cutlass" / "gemm.cu", "-o", "gemm"]
    command += ["-I", HEADERS / "include", "-I", HEADERS / "tools/util/include"]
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


@pytest.fixture(scope="module")
def narrow():
    command = ["nvcc", "-std=c++17", "-w", "--expt-relaxed-constexpr", "-arch=sm_120a", "-ptx", "-o", "-"]
    command += ["-I", HEADERS / "include", CORPUS / "cutlass" / "narrow.cu"]
    return ptxlab.module(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


@pytest.mark.parametrize(
    ("op", "size", "bits"),
    [
        ("U8x8_LDSM_T", 256, 8),
        ("U8x16_LDSM_T", 512, 8),
        ("U8x4_STSM_T", 128, 8),
        ("U8x16_STSM_T", 512, 8),
        ("SU4_DU8x16_x1_LDSM_N", 128, 4),
        ("SU6_DU8x16_x4_LDSM_N", 512, 6),
    ],
)
def test_moves_of_narrow_matrices(rng, narrow, op, size, bits):
    x, y = rng.integers(0, 256, (2, size // 16, 16), np.uint8)
    assert not narrow[op].launch(y, x, grid=1, block=32, backend="sim").findings
    rows = [int.from_bytes(row, "little") for row in x]
    assert y.tolist() == [[row >> bits * at & (1 << bits) - 1 for at in range(16)] for row in rows]


def test_a_product_of_fp4_and_fp6(rng, narrow):
    a, b, d = rng.integers(0, 16, (32, 16), np.uint8), rng.integers(0, 64, (32, 8), np.uint8), np.zeros((8, 16), "f4")
    assert not narrow["product"].launch(d, a, b, grid=1, block=32, backend="sim").findings
    left, right = a.view(ml_dtypes.float4_e2m1fn).astype(float), b.view(ml_dtypes.float6_e3m2fn).astype(float)
    assert_array_equal(d, right.T @ left)
