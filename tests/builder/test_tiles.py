import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ptxlab
from ptxlab.ptx.types import TYPES
from tests.support import hopper
from tests.support.cuda_tools import run_ptxas

PRODUCT = """
def k(C: {sums}[ROWS, 32], A: {type}[ROWS, K], B: {type}[{b_shape}]):
    a = shared({type}, ROWS, K, swizzle=SWIZZLE)
    b = shared({type}, {b_shape}, swizzle={b_swizzle})
    bars = shared(u64, 2)
    if tid.x == 0:
        mbarrier_init(bars[0], 1)
        mbarrier_init(bars[1], 1)
        mbarrier_arrive(bars[0], expect=ROWS * SWIZZLE)
        tma_load(a, A[0, 0], bars[0])
    for i in range(tid.x, 32 * K, 128):
        b[i // len(B[0]), i % len(B[0])] = B[i // len(B[0]), i % len(B[0])]
    fence_proxy()
    sync()
    mbarrier_wait(bars[0], 0)
"""
ENDS = {
    64: """
    acc = accumulator({sums}, 32)
    wgmma_fence()
    wgmma(acc, a, {b})
    wgmma_commit()
    wgmma_wait()
    for row, column, value in fragment(acc):
        C[row, column] = value""",
    128: """
    slot = shared(u32, 1)
    if tid.x < 32:
        tmem_alloc(slot[0], 32)
    sync()
    if tid.x == 0:
        tcgen05_mma(slot[0], a, {b}, add=False)
        tcgen05_commit(bars[1])
    mbarrier_wait(bars[1], 0)
    values = tmem_load({sums}, slot[0], 32)
    for j in unroll(32):
        C[tid.x, j] = values[j]
    sync()
    if tid.x < 32:
        tmem_free(slot[0], 32)""",
}


def assert_assembles_quietly(kernel):
    """ptxas also says when it has to put waits between products."""
    result = run_ptxas(kernel.ptx, re.search(r"sm_\w+", kernel.ptx)[0])
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("rows", ENDS)
@pytest.mark.parametrize(
    ("type_", "swizzle", "is_transpose"),
    [
        ("f16", 128, False),
        ("f16", 32, False),
        ("bf16", 64, True),
        ("f32", 128, True),
        ("s8", 64, True),
        ("u8", 32, True),
    ],
)
def test_a_tile_from_a_copy_times_a_tile_that_threads_filled(rows, type_, swizzle, is_transpose):
    dtype, sums = TYPES[type_].dtype, "s32" if type_[0] in "su" else "f32"
    k = swizzle // dtype.itemsize
    b_shape, b_swizzle = ("32, K", swizzle) if is_transpose else ("K, 32", 32 * dtype.itemsize)
    source = (PRODUCT + ENDS[rows]).replace("len(B[0])", "K" if is_transpose else "32")
    source = source.format(
        type=type_, sums=sums, b_shape=b_shape, b_swizzle=b_swizzle, b="b.T" if is_transpose else "b"
    )
    kernel = ptxlab.compile(source, constants={"ROWS": rows, "K": k, "SWIZZLE": swizzle})
    assert_assembles_quietly(kernel)
    a, b = (np.random.default_rng(0).integers(0, 9, shape).astype(dtype) for shape in ((rows, k), (k, 32)))
    c = np.zeros((rows, 32), TYPES[sums].dtype)
    assert not kernel.launch(c, a, b.T.copy() if is_transpose else b, grid=1, block=128, backend="sim").findings
    assert_array_equal(c, a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("schedule", [None, 1])
def test_the_pipelined_matmul(schedule):
    hopper.the_pipelined_matmul_is_right("sim", schedule)
    assert_assembles_quietly(ptxlab.load(hopper.MATMUL))


def test_the_matmul_in_tensor_memory():
    kernel = ptxlab.load(hopper.MATMUL.with_stem("matmul_tcgen05"))
    a, b = (np.random.default_rng(0).integers(-4, 5, shape).astype(np.float16) for shape in ((200, 264), (264, 104)))
    c = np.zeros((200, 104), np.float32)
    assert not kernel.launch(c, a, b, grid=(2, 2), block=128, backend="sim").findings
    assert (c == a.astype(np.float32) @ b).all()
    assert_assembles_quietly(kernel)


def test_tiles_add_up_in_an_array():
    kernel = ptxlab.compile("""
def k(y: f32[4, 8]):
    tile = shared(f32, 4, 8)
    tile[tid.x // 8, tid.x % 8] = tid.x
    fence_proxy()
    sync()
    if tid.x == 0:
        tma_add(y[0, 0], tile)
        tma_commit()
        tma_wait()""")
    y = np.ones((4, 8), np.float32)
    assert_assembles_quietly(kernel)
    assert not kernel.launch(y, grid=3, block=32, backend="sim").findings
    assert_array_equal(y.ravel(), 1 + 3 * np.arange(32))


def test_rows_that_a_tensor_map_cannot_step_by_name_their_array():
    arrays = np.zeros((8, 8), np.float32), np.zeros((8, 50), np.float16), np.zeros((50, 8), np.float16)
    with pytest.raises(ptxlab.ArgumentError, match=r"`A`, of shape \(8, 50\), is copied in tiles, but .* 100 bytes"):
        ptxlab.load(hopper.MATMUL).launch(*arrays, grid=1, block=288)


def test_a_notebooks_constant_keeps_a_name_that_is_also_a_built_in():
    y = np.zeros(1, np.int32)
    ptxlab.compile(
        "def k(y: s32[1]):\n    y[0] = cluster_size + peer", constants={"cluster_size": 4, "peer": 3}
    ).launch(y)
    assert y[0] == 7


HEAD = "def k(x: f16[64, 64]):\n    a = shared(f16, 2, 64, 64, swizzle=128)\n    bars = shared(u64, 1)\n    "


@pytest.mark.parametrize(
    ("line", "arch", "words"),
    [
        ("tma_load(a, x[0, 0], bars[0])", None, "a 2x64x64 tile of `a`.*with 3 axes"),
        ("tma_load(a[0, 0, 0], x[0, 0], bars[0])", None, "leave out its last indices"),
        ("tma_load(x, x[0, 0], bars[0])", None, "a tile is a shared array"),
        ("tma_load(a[0], x[0, 0], a[0, 0, 0])", None, r"an mbarrier is an element of `shared\(u64, n\)`"),
        ("mbarrier_wait(peer(bars, 1)[0], 0)", None, "only the block that holds"),
        ("mbarrier_wait(bars[0], 0.5)", None, "must be an integer"),
        ("b = shared(f16, 64, 32, swizzle=128)", None, "the bytes of one row"),
        ("b = shared(f16, 30, 64, 64, swizzle=128)", None, "227 KB"),
        ("wgmma(accumulator(f32, 32), a[0], a[1])", None, "the product is 64x64 f32, but the accumulator is 64x32"),
        ("wgmma(x, a[0], a[1])", None, "expected an accumulator"),
        ("x[0, 0] = accumulator(f32, 8)", None, r"fragment\(acc\)"),
        ("peer(x, 0)", None, "whole shared array"),
        ("cluster_sync()", "sm_80", "`cluster_sync` needs sm_90, but the target is sm_80"),
        ("wgmma_fence()", "sm_90", "`--arch sm_90a`"),
        ("wgmma_fence()", "sm_100a", "needs sm_90a"),
        ("wgmma_fence(); tmem_free(0, 32)", None, "needs sm_90a"),
        ("wgmma.fence.sync.aligned()", None, "has no call form|not defined|has no `.fence`"),
    ],
)
def test_mistakes(line, arch, words):
    with pytest.raises(ptxlab.CompileError, match=words):
        ptxlab.compile(HEAD + line, arch=arch)


def test_a_finding_names_a_swizzled_element_as_the_source_does():
    kernel = ptxlab.compile(HEAD + "x[0, 0] = a[1, 5, 9]")
    with pytest.warns(ptxlab.KernelWarning):
        (finding,) = kernel.launch(np.zeros((64, 64), np.float16), grid=1, block=1, backend="sim").findings
    assert "`a[1, 5, 9]`" in finding.message
