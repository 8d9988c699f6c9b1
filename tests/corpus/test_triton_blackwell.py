"""Instructions that Triton chooses for ordinary code from sm_100 on."""

import ml_dtypes
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from numpy.testing import assert_array_equal
from triton.tools.tensor_descriptor import TensorDescriptor

import ptxlab


def run(kernel, instruction, *arguments, **constants):
    adapted = ptxlab.from_triton(kernel, "sm_100", backend="sim")
    assert not adapted[(1,)](*arguments, **constants).findings
    assert instruction in adapted.ptx


@triton.jit
def extremes(y, x):
    values = tl.load(x + tl.arange(0, 256))
    tl.store(y, tl.min(values, 0))
    tl.store(y + 1, tl.max(values, 0))


@pytest.mark.parametrize("offset", [-10, 0, 10])
def test_the_least_and_greatest_of_floats(rng, offset):
    x, y = rng.standard_normal(256, np.float32) + offset, np.zeros(2, np.float32)
    x[::7] = np.nan
    run(extremes, "redux.sync.max.f32", y, x)
    assert y.tolist() == [np.nanmin(x), np.nanmax(x)]


@triton.jit
def move_rows(target, source, sources, targets, column):
    lines = tl.arange(0, 32)
    target.scatter(source.gather(tl.load(sources + lines), column), tl.load(targets + lines), 0)


@pytest.mark.parametrize("width", [16, 64])
def test_rows_are_gathered_and_scattered_with_zeros_beyond_the_edges(rng, width):
    x, y = rng.standard_normal((40, width)).astype(np.float16), np.ones((48, width), np.float16)
    sources, targets = rng.integers(0, 44, 32, np.int32), rng.permutation(52)[:32].astype(np.int32)
    expected = np.ones((52, width), np.float16)
    expected[targets] = np.pad(x, (0, 8))[sources, 8:]
    descriptors = (TensorDescriptor.from_tensor(torch.from_numpy(each), [1, width]) for each in (y, x))
    run(move_rows, "tile::gather4", *descriptors, sources, targets, 8)
    assert_array_equal(y, expected[:48])


def test_a_gather_for_hopper_is_a_compile_error_that_gives_ptxas_reason():
    rows, indices = TensorDescriptor.from_tensor(torch.zeros(32, 16), [1, 16]), np.zeros(32, np.int32)
    with pytest.raises(ptxlab.CompileError, match=r"ptxas refuses .* sm_90: .*gather4"):
        ptxlab.from_triton(move_rows, "sm_90")[(1,)](rows, rows, indices, indices, 0)


@triton.jit
def cast(y, x):
    at = tl.arange(0, 512)
    tl.store(y + at, tl.load(x + at).to(y.dtype.element_ty))


def test_casts_between_bf16_and_fp8(rng):
    x = (100 * rng.standard_normal(512)).clip(-448, 448).astype(ml_dtypes.bfloat16)
    narrow, back = np.zeros(512, ml_dtypes.float8_e4m3fn), np.zeros_like(x)
    run(cast, "e4m3x2.bf16x2", narrow, x)
    run(cast, "bf16x2.e4m3x2", back, narrow)
    assert_array_equal(back, x.astype(narrow.dtype).astype(x.dtype))
