"""Every way into and out of tensor memory. Gluon, Triton's lower level, knows which thread holds which element."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier

import ptxlab
from tests.support.triton_kernels import prepare

COLUMNS = 64


@gluon.jit
def _offsets(ROWS: gl.constexpr, layout: gl.constexpr):
    return (
        gl.arange(0, ROWS, gl.SliceLayout(1, layout))[:, None] * 64
        + gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :]
    )


@gluon.jit
def store_and_load(Y, X, ROWS: gl.constexpr, STRIDE: gl.constexpr, IN: gl.constexpr, OUT: gl.constexpr):
    tile = blackwell.allocate_tensor_memory(
        X.dtype.element_ty, [ROWS, 64], blackwell.TensorMemoryLayout((ROWS, 64), STRIDE)
    )
    stored: gl.constexpr = tile.get_reg_layout(instr_variant=IN)
    loaded: gl.constexpr = tile.get_reg_layout(instr_variant=OUT)
    tile.store(gl.load(X + _offsets(ROWS, stored)))
    gl.store(Y + _offsets(ROWS, loaded), tile.load(loaded))


@gluon.jit
def copy_and_load(Y, X, SWIZZLE: gl.constexpr):
    tile = blackwell.allocate_tensor_memory(gl.float32, [128, 64], blackwell.TensorMemoryLayout((128, 64), 1))
    layout: gl.constexpr = tile.get_reg_layout()
    offsets = _offsets(128, layout)
    staged = gl.allocate_shared_memory(gl.float32, [128, 64], gl.NVMMASharedLayout(SWIZZLE, 32), gl.load(X + offsets))
    done = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(done, count=1)
    fence_async_shared()
    blackwell.tcgen05_copy(staged, tile)
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    gl.store(Y + offsets, tile.load(layout))


def assert_passes_through(kernel, rows, dtype, uses, **constants):
    x = np.arange(rows * COLUMNS, dtype=f"u{np.dtype(dtype).itemsize}").reshape(rows, COLUMNS).view(dtype)
    y = np.zeros_like(x)
    ptx, arguments, launch = prepare(kernel, 100, (1,), y, x, **constants)
    assert not [word for word in uses if word not in ptx]
    assert not ptxlab.compile(ptx).launch(*arguments, **launch, backend="sim").findings
    assert_array_equal(y, x)


@pytest.mark.parametrize("shape", ["16x64b", "16x128b", "16x256b"])
@pytest.mark.parametrize("way", ["ld", "st"])
@pytest.mark.parametrize(("dtype", "stride"), [(np.float32, 1), (np.float16, 2)])
def test_each_shape_agrees_with_a_thread_for_each_lane(shape, way, dtype, stride):
    uses = [f"tcgen05.{way}.sync.aligned.{shape}", "32x32b", *[".pack::16b", ".unpack::16b"] * (stride == 2)]
    shapes = dict(zip(("IN", "OUT"), ("32x32b", shape)[:: 1 if way == "ld" else -1], strict=True))
    assert_passes_through(store_and_load, 128, dtype, uses, ROWS=128, STRIDE=stride, **shapes)


def test_a_tile_of_64_rows_goes_in_by_half_warps():
    assert_passes_through(
        store_and_load, 64, np.float32, ["16x32bx2", "16x256b"], ROWS=64, STRIDE=1, IN="32x32b", OUT="16x256b"
    )


def test_from_triton_takes_gluon():
    x, y = np.arange(128 * COLUMNS, dtype=np.float32), np.zeros(128 * COLUMNS, np.float32)
    ptxlab.from_triton(copy_and_load, arch="sm_100")[(1,)](y, x, SWIZZLE=128)
    assert_array_equal(y, x)


@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_a_copy_from_shared_memory(swizzle):
    assert_passes_through(copy_and_load, 128, np.float32, ["tcgen05.cp"], SWIZZLE=swizzle)
