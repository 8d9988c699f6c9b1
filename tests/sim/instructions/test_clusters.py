import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ptxlab
from tests.support import hopper
from tests.support.cuda_tools import assert_assembles


@pytest.mark.parametrize("size", [1, 2, 3, 16])
def test_blocks_read_their_neighbours(size):
    hopper.blocks_read_their_neighbours("sim", size)


def test_clusters_stay_whole_over_several_batches():
    x = np.arange(2100 * 32, dtype=np.int32)
    y = np.zeros_like(x)
    assert not ptxlab.compile(hopper.ROTATE).launch(y, x, block=32, cluster=7, backend="sim").findings
    assert_array_equal(y, np.roll(x.reshape(-1, 7, 32), -1, axis=1).ravel())


def test_cooperative_groups_know_their_place_and_share_a_histogram():
    source = """
    #include <cooperative_groups.h>
    namespace cg = cooperative_groups;
    __global__ void __cluster_dims__(2, 3, 1) places(int* y, int* bins, const int* x) {
        __shared__ int mine[4];
        cg::cluster_group cluster = cg::this_cluster();
        int block = blockIdx.y * gridDim.x + blockIdx.x, rank = cluster.block_rank();
        if (threadIdx.x < 4) mine[threadIdx.x] = 0;
        cluster.sync();
        int value = x[block * 32 + threadIdx.x];
        int* theirs = cluster.map_shared_rank(mine, value / 4);
        atomicAdd(theirs + value % 4, cluster.query_shared_rank(theirs) == value / 4);
        cluster.sync();
        if (threadIdx.x < 4) atomicAdd(&bins[rank * 4 + threadIdx.x], mine[threadIdx.x]);
        dim3 at = cluster.block_index(), which = cg::this_grid().cluster_index();
        int told[6] = {rank, int(at.x), int(at.y), int(which.x), int(which.y), int(cg::this_grid().num_clusters())};
        if (threadIdx.x == 0) for (int i = 0; i < 6; i++) y[block * 6 + i] = told[i];
    }"""
    kernel, x = (
        ptxlab.compile(source, cuda=True, arch="sm_90"),
        np.random.default_rng(0).integers(0, 24, 24 * 32, np.int32),
    )
    y, bins = np.zeros((6, 4, 6), np.int32), np.zeros(24, np.int32)
    assert not kernel.launch(y, bins, x, grid=(4, 6), block=32, backend="sim").findings
    assert_array_equal(bins, np.bincount(x))
    for row, column in np.ndindex(6, 4):
        assert y[row, column].tolist() == [row % 3 * 2 + column % 2, column % 2, row % 3, column // 2, row // 3, 4]
    with pytest.raises(ptxlab.ArgumentError, match="cluster is 2, but the kernel demands 2x3"):
        kernel.launch(y, bins, x, grid=(4, 6), block=32, cluster=2)
    with pytest.raises(ptxlab.ArgumentError, match="grid is 4x4 blocks, which is no whole number of clusters of 2x3"):
        kernel.launch(y, bins, x, grid=(4, 4), block=32)


PASS_ON = """.entry k(.param .u64 y) .reqnctapercluster 2 {{
    .shared .align 16 .b32 mine[4], got[4]; .shared .align 8 .b64 full;
    .reg .b32 %rank, %other, %to, %bar, %r<4>; .reg .b64 %rd<2>; .reg .pred %p;
    mov.u32 %rank, %cluster_ctarank; xor.b32 %other, %rank, 1;
    st.shared.v4.b32 [mine], {{%rank, 5, 6, 7}}; st.shared.v4.b32 [got], {{10, 10, 10, 10}};
    mbarrier.init.shared.b64 [full], 1; mbarrier.arrive.expect_tx.shared.b64 _, [full], {size};
    fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;
    mapa.shared::cluster.u32 %to, got, %other; mapa.shared::cluster.u32 %bar, full, %other;
    {send};
    wait: mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra wait;
    ld.shared.v4.b32 {{%r0, %r1, %r2, %r3}}, [got];
    ld.param.u64 %rd0, [y]; mad.wide.u32 %rd1, %rank, 16, %rd0; st.global.v4.b32 [%rd1], {{%r0, %r1, %r2, %r3}};
    barrier.cluster.arrive; barrier.cluster.wait;
}}"""
BYTES = "mbarrier::complete_tx::bytes"


@pytest.mark.parametrize(
    ("send", "size", "first_block"),
    [
        (f"st.async.shared::cluster.{BYTES}.v2.b32 [%to+8], {{%rank, 3}}, [%bar]", 8, [10, 10, 1, 3]),
        (f"red.async.relaxed.cluster.shared::cluster.{BYTES}.add.u32 [%to], %rank, [%bar]", 4, [11, 10, 10, 10]),
        (f"cp.async.bulk.shared::cluster.shared::cta.{BYTES} [%to], [mine], 16, [%bar]", 16, [1, 5, 6, 7]),
        (f"cp.reduce.async.bulk.shared::cluster.shared::cta.{BYTES}.add.u32 [%to], [mine], 16, [%bar]", 16,
         [11, 15, 16, 17]),
    ],
)  # fmt: skip
def test_each_block_sends_to_the_other(send, size, first_block):
    kernel, y = ptxlab.compile(PASS_ON.format(send=send, size=size)), np.zeros((2, 4), np.uint32)
    assert_assembles(kernel.ptx)
    assert not kernel.launch(y, grid=2, block=1, backend="sim").findings
    assert y[0].tolist() == first_block


@pytest.mark.parametrize(
    ("send", "words"),
    [
        (f"st.async.shared::cluster.{BYTES}.b32 [%to], %rank, [full]", "names an mbarrier in another"),
        ("st.shared.b32 [%to], 1", "needs `.shared::cluster`"),
        ("barrier.cluster.wait", "without having arrived"),
    ],
)
def test_mistakes_between_blocks_are_named(send, words):
    with pytest.raises(ptxlab.LaunchError, match=words):
        ptxlab.compile(PASS_ON.format(send=send, size=4)).launch(np.zeros(8, np.uint32), grid=2, block=1, backend="sim")


def test_a_launch_without_clusters_says_to_use_them():
    source = "def k(y: s32[32]):\n    s = shared(s32, 32)\n    y[tid.x] = peer(s, 1)[tid.x]"
    with pytest.raises(ptxlab.LaunchError, match="launch it with `cluster`"):
        ptxlab.compile(source).launch(np.zeros(32, np.int32), backend="sim")


def test_profile_and_check_take_a_cluster():
    kernel, x = ptxlab.compile(hopper.ROTATE), np.arange(128, dtype=np.int32)
    assert "cluster 4" in str(kernel.launch(x.copy(), x, block=32, cluster=4, backend="sim"))
    assert kernel.profile(x.copy(), x, block=32, cluster=4).total.shared_requests == 8
    rotated = {"y": lambda x: np.roll(x.reshape(-1, 2, 32), 1, axis=1).ravel()}
    ptxlab.check(kernel, rotated, block=32, cluster=2, sizes=[64, 256])
    with pytest.raises(AssertionError):
        ptxlab.check(kernel, rotated, block=32, cluster=1, sizes=[64])


def test_the_debugger_finds_a_block_by_its_place_in_the_grid():
    kernel = ptxlab.compile(
        "def k(y: s32[1]):\n    v = ctaid.y * 100 + ctaid.x * 10 + cluster_rank\n    cluster_sync()"
    )
    debugger = kernel.debug(np.zeros(1, np.int32), grid=(4, 6), block=32, cluster=(2, 3))
    debugger.select(block=(3, 1))
    debugger.run_to(3)
    assert debugger["v"][0] == 133


@pytest.mark.parametrize(("last", "told"), [("", ["leaving the kernel"]), ("barrier.cluster.arrive;", [])])
def test_leaving_stands_in_for_arriving_at_the_clusters_barrier(last, told, recwarn):
    kernel = ptxlab.compile(f""".entry k(.param .u64 y) .reqnctapercluster 2 {{
        .reg .b64 %y; .reg .b32 %r; .reg .pred %p; ld.param.u64 %y, [y]; mov.u32 %r, %cluster_ctarank;
        setp.eq.u32 %p, %r, 0; @%p bra FIRST; st.global.u32 [%y], 7; {last} ret;
        FIRST: barrier.cluster.arrive; barrier.cluster.wait; ld.global.u32 %r, [%y]; st.global.u32 [%y+4], %r; }}""")
    y = np.zeros(2, np.uint32)
    findings = kernel.launch(y, grid=2, block=1, backend="sim").findings
    assert y.tolist() == [7, 7] and [each.severity for each in findings] == ["warning"] * len(told)
    assert all(words in each.message for words, each in zip(told, findings, strict=True))
