"""Triton's code for sm_90 and later. Its compiler, and not our reading of the manual, chose each layout here."""

import warnings

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ptxlab
from tests.support import triton_kernels as kernels
from tests.support.triton_kernels import Tiled, prepare

CORES = {90: "wgmma.mma_async", 100: "tcgen05.mma", 120: "mma.sync"}
both_chips = pytest.mark.parametrize("chip", [90, 100])


def run(kernel, chip, grid, *values, uses=(), schedule=None, **constants):
    ptx, arguments, launch = prepare(kernel, chip, grid, *values, **constants)
    assert not [word for word in (CORES[chip], *uses) if word not in ptx]
    with warnings.catch_warnings(action="ignore"):
        findings = ptxlab.compile(ptx).launch(*arguments, **launch, backend="sim", schedule=schedule).findings
    # To hand a value to specialised warps, Triton has every thread store it.
    excused = "both write the same value" if constants.get("SPECIALIZE") else "nothing is"
    assert not "\n".join(each.message for each in findings if each.severity == "error" or excused not in each.message)


def whole(rng, dtype, *shape):
    return rng.integers(-3, 4, shape).astype(dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@both_chips
@pytest.mark.parametrize(
    ("inputs", "sums", "tile"),
    [
        (np.float16, np.float32, (128, 64, 64)),
        (np.float16, np.float16, (64, 32, 16)),
        (ml_dtypes.bfloat16, np.float32, (64, 16, 32)),
        (np.float32, np.float32, (64, 64, 32)),
        (ml_dtypes.float8_e4m3fn, np.float32, (128, 32, 64)),
        (np.int8, np.int32, (128, 32, 128)),
    ],
)
def test_matmul(rng, chip, inputs, sums, tile):
    m, n, k = tile[0], 2 * tile[1], 4 * tile[2]
    a, b, c = whole(rng, inputs, m, k), whole(rng, inputs, k, n), np.zeros((m, n), sums)
    run(kernels.matmul, chip, (1, 2), c, a, b, m, n, k, BM=tile[0], BN=tile[1], BK=tile[2])
    assert_array_equal(c, product(a, b))


def described(maker, *pairs):
    return [Tiled(array, box) if maker == "host" else array for array, box in pairs]


# Triton cannot split a descriptor from the host among Hopper's warpgroups.
VARIANTS = [(90, "host", False), (90, "kernel", True), (100, "kernel", False), (100, "host", True)]
variants = pytest.mark.parametrize(("chip", "maker", "specialize"), VARIANTS)


@variants
@pytest.mark.parametrize("schedule", [None, 1])
def test_matmul_by_descriptors_whose_tiles_hang_over_the_edges(rng, chip, maker, specialize, schedule):
    m, n, k = 208, 80, 336
    a, b, c = whole(rng, np.float16, m, k), whole(rng, np.float16, n, k), np.zeros((m, n), np.float16)
    tensors = described(maker, (c, (128, 64)), (a, (128, 64)), (b, (64, 64)))
    uses = ["cp.async.bulk.tensor", *["setmaxnreg"] * specialize, *["tensormap.replace"] * (maker == "kernel")]
    options = {"BM": 128, "BN": 64, "BK": 64, "SPECIALIZE": specialize, "schedule": schedule}
    run(kernels.matmul_by_descriptors, chip, (2, 2), *tensors, m, n, k, uses=uses, **options)
    assert_array_equal(c, product(a, b.T))


@both_chips
def test_a_matmul_that_adds_to_its_result(rng, chip):
    a, b, c = whole(rng, np.float16, 64, 128), whole(rng, np.float16, 128, 96), whole(rng, np.float32, 64, 96)
    expected = c + product(a, b)
    run(kernels.matmul_adding, chip, (1, 2), c, a, b, 64, 96, 128, uses=["cp.reduce"], BM=64, BN=64, BK=32)
    assert_array_equal(c, expected)


def attention_case(rng):
    q, k, v = rng.standard_normal((3, 256, 64)).astype(np.float16)
    weights = np.exp2(product(q, k.T) / 4)
    return np.zeros_like(q), q, k, v, weights / weights.sum(axis=1, keepdims=True) @ v


@both_chips
def test_attention(rng, chip):
    out, q, k, v, expected = attention_case(rng)
    run(kernels.attention, chip, (4,), out, q, k, v, 256, BM=64, BN=64, D=64)
    assert_allclose(out, expected, atol=3e-3)


@variants
def test_attention_by_descriptors(rng, chip, maker, specialize):
    out, q, k, v, expected = attention_case(rng)
    tensors = described(maker, (out, (128, 64)), (q, (128, 64)), (k, (64, 64)), (v, (64, 64)))
    options = {"BM": 128, "BN": 64, "D": 64, "SPECIALIZE": specialize}
    run(kernels.attention_by_descriptors, chip, (2,), *tensors, 256, uses=["setmaxnreg"] * specialize, **options)
    assert_allclose(out, expected, atol=3e-3)


def narrow(rng, name):
    """The bytes of a 128x256 matrix, and its values."""
    values = whole(rng, {"e4m3": ml_dtypes.float8_e4m3fn, "e2m1": ml_dtypes.float4_e2m1fn}[name], 128, 256)
    codes = values.view(np.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4 if name == "e2m1" else codes, values.astype(np.float64)


@pytest.mark.parametrize(
    ("chip", "left", "right", "run_length", "kind"),
    [
        (100, "e4m3", "e2m1", 32, "mxf8f6f4"),
        (100, "e2m1", "e2m1", 32, "mxf4"),
        (100, "e2m1", "e2m1", 16, "mxf4nvf4"),
        (120, "e4m3", "e4m3", 32, "mxf8f6f4"),
        (120, "e2m1", "e2m1", 32, "mxf4nvf4"),
        (120, "e2m1", "e2m1", 16, "mxf4nvf4"),
    ],
)
def test_block_scaling(rng, chip, left, right, run_length, kind):
    (a, a_values), (b, b_values), c = narrow(rng, left), narrow(rng, right), np.zeros((128, 128), np.float32)
    scales = 2.0 ** rng.integers(-2, 3, (2, 128, 256 // run_length))
    coded = scales.astype(ml_dtypes.float8_e8m0fnu).view(np.uint8)
    coded = scales.astype(ml_dtypes.float8_e4m3fn) if run_length == 16 else coded
    options = {"K": 256, "BK": 128, "FA": left, "FB": right, "V": run_length}
    run(kernels.scaled_matmul, chip, (1,), c, a, b, *coded, uses=[f"kind::{kind}"], **options)
    a_scales, b_scales = scales.repeat(run_length, axis=2)
    assert_array_equal(c, (a_values * a_scales) @ (b_values * b_scales).T)
