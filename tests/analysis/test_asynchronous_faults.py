"""Faults of clusters, bulk copies and tensor cores. `«bug¦mend»` marks where the twins differ.

A finding is at the line that ends in `here`, and names the one that ends in `there`.
"""

import re
import warnings

import numpy as np
import pytest

import ptxlab
from ptxlab.analysis.races.idioms import Idiom
from tests.support.cuda_tools import assert_assembles

HEAD = """def k(y: f32[128, 64], x: f16[128, 64], w: f16[128, 64]):
    a = shared(f16, 64, 64, swizzle=128)
    b = shared(f16, 64, 64, swizzle=128)
    tall = shared(f16, 128, 64, swizzle=128)
    words = shared(u32, 128)
    bars = shared(u64, 3)
    if tid.x == 0:
        mbarrier_init(bars[0], 1)
        mbarrier_init(bars[1], 1)
        mbarrier_init(bars[2], 128)
    sync()
"""
LOAD = """
    if tid.x == 0:
        mbarrier_arrive(bars[0], expect=4 * 8192)
        tma_load(a, x[0, 0], bars[0])
        tma_load(b, x[64, 0], bars[0])
        tma_load(tall, x[0, 0], bars[0])
    mbarrier_wait(bars[0], 0)
"""
PRODUCT = f"""{LOAD}
    acc = accumulator(f32, 64)
    wgmma_fence()
    wgmma(acc, a, b)  # there
    wgmma_commit()
"""
RESERVE = f"""{LOAD}
    if tid.x < 32:
        tmem_alloc(words[0], 64)
    sync()
    d = words[0]
"""
MULTIPLY = f"""{RESERVE}
    if tid.x == 0:
        tcgen05_mma(d, tall, b, add=False)  # there
        tcgen05_commit(bars[1])
"""
FREE = """
    sync()
    if tid.x < 32:
        tmem_free(d, 64)
"""
KEEP = "\n    y[tid.x, 0] = tmem_load(f32, d, 1)[0]"
UNWAITED = """
    v = asm("tcgen05.ld.sync.aligned.32x32b.x1.b32 {$0}, [$1];", d + u32(tid.x // 32 << 21), out=b32)  # there
    """

FAULTS = {
    "a tile read before its wait": ("race", "may still be writing; first wait for the phase", """
    if tid.x == 0:
        mbarrier_arrive(bars[0], expect=8192)
        tma_load(a, x[0, 0], bars[0])  # there
    «sync()¦mbarrier_wait(bars[0], 0)»
    y[tid.x, 0] = f32(a[tid.x % 64, 0])  # here
    mbarrier_wait(bars[0], 0)"""),
    "a wait for the other tile": ("race", "may still be writing", """
    if tid.x == 0:
        mbarrier_arrive(bars[0], expect=8192)
        mbarrier_arrive(bars[1], expect=8192)
        tma_load(a, x[0, 0], bars[0])  # there
        tma_load(b, x[0, 0], bars[1])
    mbarrier_wait(bars[«1¦0»], 0)
    y[tid.x, 0] = f32(a[tid.x % 64, 0])  # here
    mbarrier_wait(bars[«0¦1»], 0)"""),
    "bytes of one copy not expected": ("race", "an `expect_tx` that includes them", """
    if tid.x == 0:
        mbarrier_arrive(bars[0], expect=«8192¦2 * 8192»)
        tma_load(a, x[0, 0], bars[0])
        tma_load(b, x[0, 0], bars[0])  # there
    mbarrier_wait(bars[0], 0)
    y[tid.x, 0] = f32(b[tid.x % 64, 0])  # here"""),
    "too many bytes expected": ("deadlock", r"`bars\[0\]` \(8,192 fewer bytes have come than the `expect_tx`", """
    if tid.x == 0:
        mbarrier_arrive(bars[0], expect=«2 * 8192¦8192»)  # there
        tma_load(a, x[0, 0], bars[0])
    mbarrier_wait(bars[0], 0)  # here"""),
    "elements expected, and not bytes": ("deadlock", "4,096 more bytes have come than", """
    if tid.x == 0:
        mbarrier_arrive(bars[0], expect=64 * 64«¦ * 2»)  # there
        tma_load(a, x[0, 0], bars[0])
    mbarrier_wait(bars[0], 0)  # here"""),
    "the wrong parity": ("deadlock", r"parity 1 of the mbarrier `bars\[2\]` \(nobody has arrived", """
    mbarrier_arrive(bars[2])
    mbarrier_wait(bars[2], «1¦0»)  # here"""),
    "an arrival missing": ("deadlock", "1 of its 128 arrivals is missing", """
    if «tid.x > 0¦True»:
        mbarrier_arrive(bars[2])
    mbarrier_wait(bars[2], 0)  # here"""),
    "a wait that may come before the set-up": ("race", r"`more\[0\]`", """
    more = shared(u64, 1)
    if tid.x == 0:
        mbarrier_init(more[0], 1)  # there
        mbarrier_arrive(more[0])
    «pass¦sync()»
    mbarrier_wait(more[0], 0)  # here"""),
    "every thread starts the copy": ("race", "let only one thread start it", """
    if tid.x == 0:
        mbarrier_arrive(bars[0], expect=«2 * ¦»8192)
    if tid.x < «2¦1»:
        tma_load(a, x[0, 0], bars[0])  # here
    mbarrier_wait(bars[0], 0)"""),
    "a tile refilled while threads read it": ("race", "the `cp.async.bulk` of thread 0 writes `a", f"""{LOAD}
    y[tid.x, 0] = f32(a[tid.x % 64, 0])  # there
    «pass¦sync()»
    if tid.x == 0:
        mbarrier_arrive(bars[1], expect=8192)
        tma_load(a, x[64, 0], bars[1])  # here
    mbarrier_wait(bars[1], 0)"""),
    "a tile refilled while wgmma reads it": ("race", "`wgmma` .* be reading.*`wgmma.wait_group`", f"""{PRODUCT}
    wgmma_wait(«1¦0»)
    sync()
    if tid.x == 0:
        mbarrier_arrive(bars[1], expect=8192)
        tma_load(b, x[0, 0], bars[1])  # here
    mbarrier_wait(bars[1], 0)
    wgmma_wait(0)"""),
    "accumulators read before the wait": ("race", r"reads `accumulator\[0\]`.*may still be writing", f"""{PRODUCT}
    «pass¦wgmma_wait(0)»
    for row, column, value in fragment(acc):
        y[row, column] = value  # here"""),
    "a product that was never committed": ("race", "commit it", f"""{LOAD}
    acc = accumulator(f32, 64)
    wgmma_fence()
    wgmma(acc, a, b)  # there
    «pass¦wgmma_commit()»
    wgmma_wait(0)
    y[tid.x, 0] = fragment(acc)[0][2]  # here"""),
    "no proxy fence before wgmma": ("race", r"no proxy fence between; put a `fence_proxy\(\)`", f"""{LOAD}
    a[tid.x % 64, tid.x // 64] = f16(1)  # there
    «pass¦fence_proxy()»
    sync()
    acc = accumulator(f32, 64)
    wgmma_fence()
    wgmma(acc, a, b)  # here
    wgmma_commit()
    wgmma_wait(0)"""),
    "a proxy fence in the one thread, before the barrier": ("race", "no proxy fence", f"""{LOAD}
    a[tid.x % 64, tid.x // 64] = f16(1)  # there
    if tid.x == 0:
        «fence_proxy()¦pass»
    sync()
    if tid.x == 0:
        «pass¦fence_proxy()»
        tma_store(w[0, 0], a)  # here
        tma_commit()
        tma_wait()"""),
    "a tile changed while it is stored": ("race", "no barrier puts this access after that wait", f"""{LOAD}
    if tid.x == 0:
        tma_store(w[0, 0], a)  # there
        tma_commit()
        tma_wait()
    «pass¦sync()»
    a[tid.x % 64, tid.x // 64] = f16(1)  # here"""),
    "a stored tile read back too soon": ("race", "without `.read`", f"""{LOAD}
    if tid.x == 0:
        tma_store(w[0, 0], a)  # there
        tma_commit()
        asm("cp.async.bulk.wait_group«.read¦» 0;")
        y[0, 0] = f32(w[0, 0])  # here"""),
    "a block that ends under its store": ("race", "reads `a` in block 0 .* may end", f"""{LOAD}
    if tid.x == 0:
        tma_store(w[0, 0], a)  # here
        tma_commit()
        «pass¦tma_wait()»"""),
    "a tile stored that nothing wrote": ("uninitialized", "which nothing has written", f"""{LOAD}
    spare = shared(f16, 8, 64)
    if tid.x == 0:
        tma_store(w[0, 0], «spare¦a»)  # here
        tma_commit()
        tma_wait()"""),
    "a box that starts within a chunk": ("misaligned", "must be a multiple of 8", """
    if tid.x == 0:
        mbarrier_arrive(bars[0], expect=8192)
        tma_load(a, x[0, «4¦8»], bars[0])  # here
    mbarrier_wait(bars[0], 0)"""),
    "a part of a warpgroup": ("deadlock", "all 128 threads of the warpgroup", f"""{LOAD}
    acc = accumulator(f32, 64)
    wgmma_fence()
    if tid.x < «64¦128»:
        wgmma(acc, a, b)  # here
    wgmma_commit()
    wgmma_wait(0)"""),
    "tensor memory read before the product ends": ("race", "`tcgen05.commit`", f"""{MULTIPLY}
    «sync()¦mbarrier_wait(bars[1], 0)»{KEEP}  # here
    mbarrier_wait(bars[1], 0){FREE}"""),
    "a tile changed while tcgen05 reads it": ("race", "`tcgen05.mma` .* may still be reading", f"""{MULTIPLY}
    «sync()¦mbarrier_wait(bars[1], 0)»
    b[tid.x % 64, tid.x // 64] = f16(1)  # here
    mbarrier_wait(bars[1], 0){FREE}"""),
    "tensor memory freed while it is read": ("race", "`tcgen05.dealloc`", f"""{MULTIPLY.replace("# there", "")}
    mbarrier_wait(bars[1], 0){KEEP}  # there
    «pass¦sync()»
    if tid.x < 32:
        tmem_free(d, 64)  # here"""),
    "a free before a relaxed wait": ("race", "`tcgen05.dealloc`", f"""{MULTIPLY.replace("# there", "")}
    mbarrier_wait(bars[1], 0){KEEP}  # there
    mbarrier.arrive.relaxed.cta.shared.b64(bars[2])
    if tid.x < 32:
        while «False¦not mbarrier.try_wait.parity.relaxed.cta.shared.b64(bars[2], 0)»:
            pass
        tmem_free(d, 64)  # here"""),
    "a load neither awaited nor used": ("race", "tcgen05.wait::ld", f"""{MULTIPLY.replace("# there", "")}
    mbarrier_wait(bars[1], 0){UNWAITED}«pass¦asm("tcgen05.wait::ld.sync.aligned;")»
    sync()
    if tid.x < 32:
        tmem_free(d, 64)  # here
    y[tid.x, 0] = v"""),
    "tensor memory never freed": ("leak", "64 columns never freed", """
    if tid.x < 32:
        tmem_alloc(words[0], 64)  # here
        «pass¦tmem_free(words[0], 64)»"""),
    "columns that were not reserved": ("out-of-bounds", "column 64 of tensor memory", f"""{RESERVE}
    v = tmem_load(f32, d + «33¦32», 32)  # here{FREE}"""),
    "a sum that starts from garbage": ("uninitialized", "`tensor memory", f"""{RESERVE}
    if tid.x == 0:
        tcgen05_mma(d, tall, b, add=«True¦False»)  # here
        tcgen05_commit(bars[1])
    mbarrier_wait(bars[1], 0){FREE}"""),
}  # fmt: skip

CLUSTER_FAULTS = {
    "a block's barrier between blocks": ("race", r"`words\[0\]` in block 1 .* no barrier of the cluster", """
    cluster_sync()
    words[tid.x] = 1  # there
    «sync()¦cluster_sync()»
    y[tid.x, ctaid.x] = peer(words, cluster_rank ^ 1)[tid.x]  # here
    cluster_sync()"""),
    "a block that ends while another reads it": ("race", "that block may end", """
    words[tid.x] = 1
    cluster_sync()
    y[tid.x, ctaid.x] = peer(words, cluster_rank ^ 1)[tid.x]  # here
    «sync()¦cluster_sync()»"""),
    "a block that has ended": ("race", "that block has ended", """
    words[tid.x] = 1
    cluster_sync()
    if cluster_rank == 0:
        «return¦pass»
    else:
        y[tid.x, 0] = peer(words, 0)[tid.x]  # here
    cluster_sync()"""),
    "a multicast over a tile that the other block still reads": ("race", "writes `a.*` in block 1", f"""{LOAD}
    if tid.x == 0:
        mbarrier_arrive(bars[1], expect=8192)
    cluster_sync()
    y[tid.x, ctaid.x] = f32(a[tid.x % 64, 0])  # there
    «sync()¦cluster_sync()»
    if tid.x == 0 and cluster_rank == 0:
        tma_load(a, x[64, 0], bars[1], multicast=0b11)  # here
    mbarrier_wait(bars[1], 0)"""),
    "a remote arrival that comes before the data": ("race", r"`words\[0\]`", """
    cluster_sync()
    «mbarrier_arrive(peer(bars, cluster_rank ^ 1)[2])¦pass»
    peer(words, cluster_rank ^ 1)[tid.x] = 1  # there
    «pass¦mbarrier_arrive(peer(bars, cluster_rank ^ 1)[2])»
    mbarrier_wait(bars[2], 0)
    y[tid.x, ctaid.x] = words[tid.x]  # here"""),
    "a free before a relaxed barrier": ("race", "`tcgen05.dealloc`", f"""{MULTIPLY.replace("# there", "")}
    mbarrier_wait(bars[1], 0)
    y[tid.x, ctaid.x] = tmem_load(f32, d, 1)[0]  # there
    barrier.cluster.arrive.relaxed()
    «pass¦barrier.cluster.wait()»
    if tid.x < 32:
        tmem_free(d, 64)  # here"""),
    "a rank beyond the cluster": ("out-of-bounds", "block 2 of a cluster of 2", """
    cluster_sync()
    atomic_store(peer(words, cluster_rank «+¦^» 1)[tid.x], 1)  # here
    cluster_sync()"""),
}  # fmt: skip

IDIOMS = {
    Idiom.RELAXED_ARRIVAL: """
    barrier.cluster.arrive«.relaxed¦»()
    barrier.cluster.wait()
    mbarrier_arrive(peer(bars, cluster_rank ^ 1)[2])
    cluster_sync()""",
    Idiom.USED_LOAD: f"""{MULTIPLY}
    mbarrier_wait(bars[1], 0){UNWAITED}«pass¦asm("tcgen05.wait::ld.sync.aligned;")»
    y[tid.x, ctaid.x] = v{FREE}""",
    Idiom.UNFENCED_COPY: f"""{LOAD}
    sync()
    if tid.x == 0:
        cp.async.ca.shared.global(a[0, 0], w[0, 0], 16)
        cp.async.wait_all()
        «pass¦fence_proxy()»
    sync()
    acc = accumulator(f32, 64)
    wgmma_fence()
    wgmma(acc, a, b)
    wgmma_commit()
    wgmma_wait()""",
}


def findings(body, mended, **shape):
    source = HEAD + re.sub("«(.*?)¦(.*?)»", r"\2" if mended else r"\1", body)
    kernel = ptxlab.compile(source)
    arrays = np.zeros((128, 64), np.float32), np.ones((128, 64), np.float16), np.zeros((128, 64), np.float16)
    with warnings.catch_warnings(action="ignore", category=ptxlab.KernelWarning):
        try:
            return kernel, source, kernel.launch(*arrays, block=128, backend="sim", **shape).findings
        except ptxlab.LaunchError as error:
            return kernel, source, error.findings


def line_of(source, word):
    return next((number for number, line in enumerate(source.split("\n"), 1) if line.endswith(f"# {word}")), None)


@pytest.mark.parametrize("name", FAULTS | CLUSTER_FAULTS)
def test_the_fault_is_found_at_both_lines_and_its_twin_is_clean(name):
    kind, words, body = (FAULTS | CLUSTER_FAULTS)[name]
    shape = {"grid": 2, "cluster": 2} if name in CLUSTER_FAULTS else {"grid": 1}
    _, source, found = findings(body, False, **shape)
    told = [
        each.message
        for each in found
        if (each.kind, each.severity, each.line) == (kind, "error", line_of(source, "here"))
    ]
    assert told and re.search(words, told[0]), "\n".join(map(str, found))
    if (other := line_of(source, "there")) and kind != "uninitialized":
        assert f"line {other}" in told[0]
    for schedule in (None, 1, 2):
        kernel, _, found = findings(body, True, schedule=schedule, **shape)
        assert not "\n".join(map(str, found))
    assert_assembles(kernel.ptx, re.search(r"sm_\w+", kernel.ptx)[0])


@pytest.mark.parametrize("name", [name for name, (kind, _, _) in FAULTS.items() if kind == "race"])
def test_a_race_is_found_under_another_schedule_too(name):
    assert any(each.severity == "error" for each in findings(FAULTS[name][2], False, grid=1, schedule=3)[2])


@pytest.mark.parametrize(
    ("words", "body", "shape"),
    [
        ("no `wgmma.fence`", PRODUCT.replace("wgmma_fence()", "«pass¦wgmma_fence()»") + "    wgmma_wait(0)",
         {"grid": 1}),
        ("may not have started",
         "    «pass¦cluster_sync()»\n    peer(words, cluster_rank ^ 1)[tid.x] = 1\n    cluster_sync()",
         {"cluster": 2}),
        ("lanes start at 0",
         MULTIPLY + "    mbarrier_wait(bars[1], 0)\n    tmem_load(f32, d«+ (cluster_rank * 128 << 16)¦», 1)" + FREE,
         {"cluster": 2}),
        *((idiom.reliance, body, {"cluster": 2}) for idiom, body in IDIOMS.items()),
    ],
)  # fmt: skip
def test_what_mostly_works_is_a_warning(words, body, shape):
    (warning,) = findings(body, False, **shape)[2]
    assert warning.severity == "warning" and words in warning.message
    assert not findings(body, True, **shape)[2]
