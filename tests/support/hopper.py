"""Launches with clusters and tensor maps, for the simulator, the stand-in driver and a real GPU alike."""

import numpy as np
from numpy.testing import assert_array_equal

import ptxlab
from tests.support.cuda_tools import ROOT

MATMUL = ROOT / "examples" / "hopper" / "matmul.ptxk"
ROTATE = """
def rotate(y: s32[n], x: s32[n], n: s32):
    part = shared(s32, 32)
    part[tid.x] = x[gid.x]
    cluster_sync()
    y[gid.x] = peer(part, (cluster_rank + 1) % cluster_size)[tid.x]
    cluster_sync()
"""
# Copies one box to shared memory, and shows its bytes as they lie there.
SHOW_BOX = """.entry show(.param .u64 out, .param .align 64 .b8 map[128], .param .u32 size, {parameters}) {{
    .shared .align 1024 .b8 tile[16384]; .shared .align 8 .b64 full;
    .reg .b32 %r<9>; .reg .b64 %rd<4>; .reg .pred %p;
    {loads}
    ld.param.u32 %r7, [size]; ld.param.u64 %rd0, [out]; cvta.param.u64 %rd1, map;
    mbarrier.init.shared.b64 [full], 1; fence.proxy.async;
    mbarrier.arrive.expect_tx.shared.b64 _, [full], %r7;
    cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes
        [tile], [%rd1, {{{corner}}}], [full];
    wait: mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra wait;
    cp.async.bulk.global.shared::cta.bulk_group [%rd0], [tile], %r7;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
}}"""


def show_box(rank):
    return SHOW_BOX.format(
        rank=rank,
        parameters=", ".join(f".param .s32 x{axis}" for axis in range(rank)),
        loads=" ".join(f"ld.param.s32 %r{axis}, [x{axis}];" for axis in range(rank)),
        corner=", ".join(f"%r{axis}" for axis in reversed(range(rank))),
    )


def loaded_box(kernel, array, box, corner, backend="sim", **options):
    out = np.ones(box, array.dtype)
    tensor_map = ptxlab.tensor_map(array, box, **options)
    assert not kernel.launch(
        out.view(np.uint8), tensor_map, out.nbytes, *corner, grid=1, block=1, backend=backend
    ).findings
    return out


def blocks_read_their_neighbours(backend, size):
    x = np.arange(2 * size * 32, dtype=np.int32)
    y = np.zeros_like(x)
    run = ptxlab.compile(ROTATE).launch(y, x, block=32, cluster=size, backend=backend)
    assert (run.backend, run.findings) == (backend, [])
    assert_array_equal(y, np.roll(x.reshape(2, size, 32), -1, axis=1).ravel())


def a_box_hangs_over_the_corner(backend):
    array = np.arange(6 * 8, dtype=np.float32).reshape(6, 8)
    by_pointer = (
        show_box(2)
        .replace(".align 64 .b8 map[128]", ".u64 map")
        .replace("cvta.param.u64 %rd1, map", "ld.param.u64 %rd1, [map]")
    )
    for text in (show_box(2), by_pointer):
        box = loaded_box(ptxlab.compile(text), array, (4, 8), (-1, 4), backend)
        assert_array_equal(box, np.pad(array, 4)[3:7, 8:16])


def the_pipelined_matmul_is_right(backend, schedule=None):
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float16) for shape in ((200, 328), (328, 104)))
    c = np.zeros((200, 104), np.float32)
    run = ptxlab.load(MATMUL).launch(c, a, b, grid=(2, 2), block=288, backend=backend, schedule=schedule)
    assert (run.backend, run.findings) == (backend, [])
    assert_array_equal(c, a.astype(np.float32) @ b)
