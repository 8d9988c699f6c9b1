"""Each rule of PTX's memory model, and each idiom outside it, as a faulty kernel and its mended twin."""

import numpy as np
import pytest

import ptxlab
from ptxlab.analysis.races.idioms import Idiom
from tests.analysis.test_asynchronous_faults import IDIOMS as ASYNCHRONOUS_IDIOMS
from tests.support.cuda_tools import nvcc_ptx
from tests.support.twins import SIGNATURE, blamed_line, findings, twin


def cuda(body, *headers):
    includes = "".join(f"#include <{header}>\n" for header in headers)
    start = "__shared__ int s[128]; int t = threadIdx.x, g = blockIdx.x * blockDim.x + t;"
    return f'{includes}extern "C" __global__ void k(int* y, int* x, unsigned* flag) {{ {start}{body}\n}}'


def hand_over(give, take, taker=64):
    return f"""
    if gid.x == 0:
        y[0] = 7
        {give}
    if gid.x == {taker}:
        {take}
        y[1] = y[0]  # here"""


def poll(order="acquire", until=1, flag=0, scope="gpu"):
    return f'while atomic_load(flag[{flag}], order="{order}", scope="{scope}") != {until}: pass\n        '


RELEASE = 'atomic_store(flag[0], 1, order="release")'
MBARRIER = """
    __shared__ long long bar; unsigned at = __cvta_generic_to_shared(&bar), to = __cvta_generic_to_shared(s + t);
    auto arrive = [=] { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(at) : "memory"); };
    auto wait = [=](int parity) {
        for (int done = 0; !done;) asm volatile(
            "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
            : "=r"(done) : "r"(at), "r"(parity) : "memory");
    };
    if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], COUNT;" :: "r"(at) : "memory");
    __syncthreads();"""
COPY = """
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(to), "l"(x + g) : "memory");"""
COPIES_ARRIVE = '\n    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(at) : "memory");'
START_COPY = "\n    s = shared(s32, 64)\n    cp.async.ca.shared.global(s[tid.x], x[gid.x], 4)"
LAST_BLOCK = """
    last = shared(pred, 1)
    y[gid.x] = gid.x
    {}
    if tid.x == 0:
        last[0] = {} == nctaid.x - 1
    sync()
    if last[0]:
        x[tid.x] = y[tid.x] + y[tid.x + 64]  # here"""
SHIFT = (
    "\n    s = shared(s32, 64)\n    s[tid.x] = 1\n    sync()\n    v = s[tid.x ^ 16]\n    {}\n    s[tid.x] = v  # here"
)
SWAP_LOOP = """
    seen = {}  # here
    while True:
        found = atomic_cas(flag[{}], seen, seen + 1)
        if found == seen:
            break
        seen = found"""

# Each with words that its message must have.
DONE_READING = """
    if ctaid.x == 0:
        y[tid.x] = x[tid.x]
        {}
        if tid.x == 0:
            atomic_store(flag[0], 1, order="{}")
    else:
        while atomic_load(flag[0], order="{}") == 0:
            pass
        x[tid.x] = 0  # here"""
ERRORS = {
    "a flag with no barrier shows no read": (
        DONE_READING.format("«pass¦sync()»", "«relaxed¦release»", "acquire"),
        "block",
    ),
    "a relaxed flag shows no write": (
        DONE_READING.format("x[tid.x] = 1; sync()", "«relaxed¦release»", "«relaxed¦acquire»"),
        "release",
    ),
    "volatile tree sum": (
        cuda("""
    volatile int* part = s; part[t] = t; __syncthreads();
    for (int d = 32; d > 0; d /= 2) { if (t < d) part[t] = part[t] + part[t + d]; «¦__syncthreads();» }  // here
    if (t == 0) y[blockIdx.x] = part[0];"""),
        "`volatile` orders nothing",
    ),
    "volatile maximum": (
        cuda("""
    volatile int* p = s; p[t] = x[g]; __syncthreads();
    for (int d = 32; d > 0; d /= 2) { if (t < d && p[t + d] > p[t]) p[t] = p[t + d]; «¦__syncthreads();» }  // here"""),
        "`volatile` orders nothing",
    ),
    "volatile minimum beside an unrelated fence": (
        cuda("""
    volatile int* p = s; p[t] = -x[g]; __syncthreads();
    for (int d = 32; d > 0; d /= 2) { if (t < d && p[t + d] < p[t]) p[t] = p[t + d]; «¦__syncthreads();» }  // here
    if (t == 0) { y[blockIdx.x] = p[0]; __threadfence(); }"""),
        "`volatile` orders nothing",
    ),
    "volatile test and set beside a fence": (
        cuda("\n    volatile int* v = y + «0¦g»; if (x[g] > *v) *v = x[g]; __threadfence();  // here"),
        "`volatile` orders nothing",
    ),
    "volatile stores beside a flag elsewhere": (
        cuda("""
    volatile unsigned* ready = flag; if (g == 0) *ready = 1; while (!*ready);
    ((volatile int*)y)[«0¦g»] = g;  // here"""),
        "`volatile` orders nothing",
    ),
    "a volatile flag looked at once": (
        cuda("""
    volatile int* data = y; volatile unsigned* ready = flag;
    if (g == 0) { data[0] = 7; __threadfence(); *ready = 1; }
    __syncthreads();
    if (g == 64 && *ready) { «¦__threadfence();» data[1] = data[0]; }  // here"""),
        "`volatile` orders nothing",
    ),
    "a volatile flag that ends a loop of barriers": (
        cuda("""
    volatile int* changed = s; int v = x[g] % 4;
    do {
        «¦__syncthreads();» if (t == 0) *changed = 0;  // here
        __syncthreads(); if (v) { v--; *changed = 1; } __syncthreads();
    } while (*changed);"""),
        "`volatile` orders nothing",
    ),
    "a lock released by a plain store": (
        """
    if tid.x == 0:
        while atomic_cas(flag[0], 0, 1, order="acquire") != 0: pass
        fence(); «flag[0] = 0¦atomic_store(flag[0], 0)»  # here""",
        "must be written with an `atomic_store`",
    ),
    "a release with no acquire": (hand_over(RELEASE, poll("«relaxed¦acquire»")), "that is released gives order only"),
    "a copy that is not committed": (
        START_COPY + "\n    «pass¦cp.async.commit_group()»; cp.async.wait_group(0)\n    y[gid.x] = s[tid.x]  # here",
        "commit it",
    ),
    "volatile stores of many values": (
        cuda("\n    ((volatile int*)y)[«0¦g»] = g;  // here"),
        "`volatile` orders nothing",
    ),
    "volatile data behind a flag with no fences": (
        cuda("""
    volatile int* data = y; volatile unsigned* ready = flag;
    if (g == 0) { data[0] = 7; «¦__threadfence();» *ready = 1; }
    if (g == 64) { while (!*ready); «¦__threadfence();» x[0] = data[0]; }  // here"""),
        "a flag or a lock",
    ),
    "a relaxed add of zero": (
        hand_over("fence(); atomic_add(flag[0], 1)", "while atomic_add(flag[0], 0) == 0: pass\n        «pass¦fence()»"),
        "a flag or a lock",
    ),
    "a reduction acquires nothing": (
        hand_over(RELEASE, "«red.global.add.u32(flag[0], 1)¦x[0] = atom.global.add.u32(flag[0], 1)»; fence()"),
        "nothing orders the two blocks",
    ),
    "a guess from another address": (
        "\n    if gid.x == 0:\n        atomic_add(flag[1], 1)" + SWAP_LOOP.format("«flag[1]¦atomic_load(flag[1])»", 0),
        "atomically updated",
    ),
    "a shuffle of another mask": (
        SHIFT.format("v += shfl_xor(v, 1, mask=u32(0xFFFF) << (laneid & 16)); «pass¦sync_warp()»"),
        "with no `sync()` between",
    ),
    "a store ends a release sequence": (
        hand_over(
            f"{RELEASE}\n    if gid.x == 32:\n        {poll('relaxed')}«atomic_store¦atomic_exch»(flag[0], 2)",
            poll(until=2),
        ),
        "nothing orders the two blocks",
    ),
    "a release carries over to its own flag only": (
        hand_over(f"{RELEASE}; atomic_store(flag[«1¦0»], 2)", poll(until=2, flag="«1¦0»")),
        "nothing orders the two blocks",
    ),
    "an acquire completes a read of its own flag only": (
        hand_over(RELEASE, poll("relaxed") + 'atomic_store(flag[0], 0); atomic_load(flag[«1¦0»], order="acquire")'),
        "nothing orders the two blocks",
    ),
    "a release to the block": (
        hand_over("fence.acq_rel.«cta¦gpu»(); atomic_store(flag[0], 1)", poll()),
        "scope is `cta`",
    ),
    "an acquire from the block": (
        hand_over(RELEASE, poll("relaxed") + "fence.acq_rel.cta()", "«64¦32»"),
        "scope is `cta`",
    ),
    "a flag read in too narrow a scope": (
        hand_over(RELEASE, poll("relaxed", scope="«cta¦gpu»") + "fence()"),
        "nothing orders the two blocks",
    ),
    "only the last block may reset the tickets": (
        "\n    if tid.x == 0 and atomic_add(flag[0], 1) == «0¦nctaid.x - 1»:\n        flag[0] = 0  # here",
        "atomically updated",
    ),
    "a flag is reset only once it is seen": (
        f"""
    x[gid.x] = atomic_load(flag[1])
    if gid.x == 0:
        atomic_add(flag[0], 1)
    if gid.x == 64:
        {poll("relaxed", flag="«1¦0»", until="«0¦1»")}flag[0] = 0  # here""",
        "atomically updated",
    ),
    "a flag is read plainly only once it is seen": (
        f"""
    if gid.x == 0:
        atomic_store(flag[0], 1)
    if gid.x == 64:
        {poll("relaxed", flag="«1¦0»", until="«0¦1»")}y[0] = flag[0]  # here""",
        "wrote",
    ),
    "an arrival of the next phase": (
        cuda(
            MBARRIER.replace("COUNT", "2")
            + """
    if (t == 0) { «arrive(); arrive(); s[0] = g;¦s[0] = g; arrive(); arrive();» arrive(); }
    __syncwarp(1u << t % 32);
    if (t == 32) { wait(0); y[g] = s[0]; }  // here"""
        ),
        "wrote",
    ),
    "a copy's arrival releases no other write": (
        cuda(
            MBARRIER.replace("COUNT", "«64¦128»")
            + f"{COPY}\n    s[64 + t] = t;{COPIES_ARRIVE} «¦arrive();»"
            + "\n    wait(0); y[g] = s[63 - t] + s[127 - t];  // here"
        ),
        "wrote",
    ),
    "a copy's arrival is no wait": (
        cuda(MBARRIER.replace("COUNT", "64") + COPY + COPIES_ARRIVE + "\n    «¦wait(0);» y[g] = s[t];  // here"),
        "wait for the phase",
    ),
    "a barrier before the wait": (
        START_COPY
        + "\n    «sync(); cp.async.wait_all()¦cp.async.wait_all(); sync()»\n    y[gid.x] = s[63 - tid.x]  # here",
        "waits for it only on line 4, and the `sync()` must come after that wait",
    ),
    "a copy's source overwritten": (
        START_COPY + "\n    «pass¦cp.async.wait_all()»\n    x[gid.x] = 0  # here",
        "may still be reading",
    ),
    "an arrival covers only what came before it": (
        """
    s = shared(s32, 32)
    if tid.x < 32:
        «bar.arrive(1, 64); s[tid.x] = 1¦s[tid.x] = 1; bar.arrive(1, 64)»; bar.arrive(2, 64)
    else:
        bar.sync(1, 64)
        y[gid.x] = s[tid.x - 32]  # here
        bar.sync(2, 64)""",
        "that the one arrives at",
    ),
}
IDIOMS = {
    Idiom.SAME_VALUE: "\n    if «True¦gid.x == 0»:\n        y[0] = 5  # here",
    Idiom.ROUNDING: "\n    s = shared(f32, 64)\n    s[«0¦tid.x»] = f32(gid.x) * 1e-7 + 1.0  # here",
    Idiom.TICKET: LAST_BLOCK.format("sync()", 'atomic_add(flag[0], 1, order="«release¦acq_rel»")'),
    Idiom.SPLIT_FENCE: LAST_BLOCK.format(
        "«fence(); sync()¦sync(); fence()»", 'atomic_add(flag[0], 1, order="acquire")'
    ),
    Idiom.SHUFFLE: SHIFT.format("v = warp_sum(v); «pass¦sync_warp()»"),
    Idiom.RELAXED_FLAG: DONE_READING.format("sync()", "«relaxed¦release»", "«relaxed¦acquire»"),
    Idiom.EXIT: """
    s = shared(s32, 64)
    s[tid.x] = 1
    «pass¦sync()»
    if tid.x >= 32:
        return
    sync()
    y[gid.x] = s[tid.x + 32]  # here""",
    Idiom.FIRST_GUESS: "\n    if gid.x == 0:\n        atomic_add(flag[0], 1)\n    if gid.x != 64:\n        return"
    + SWAP_LOOP.format("«flag[0]¦atomic_load(flag[0])»", 0),
    Idiom.MIXED_SIZES: "\n    atomic_add(flag[1], 1)\n    red.global.add.u«64¦32»(flag[0], 1)  # here",
    Idiom.READ_ONLY: "\n    y[gid.x] = 1\n    sync()\n    x[gid.x] = ld.global«.nc¦».s32(y[gid.x ^ 1])  # here",
}
TWINS = {**{name: text for name, (text, _) in ERRORS.items()}, **{each.name: text for each, text in IDIOMS.items()}}


@pytest.mark.parametrize("name", ERRORS)
def test_the_race_is_an_error_at_its_line(name):
    text, words = ERRORS[name]
    source = twin(text, mended=False)
    errors = [each for each in findings(source) if each.severity == "error" and each.kind == "race"]
    assert any(words in each.message and f"line {blamed_line(source)}" in each.message for each in errors), errors


def test_every_idiom_has_a_kernel():
    assert {*IDIOMS, *ASYNCHRONOUS_IDIOMS} == set(Idiom)


@pytest.mark.parametrize("idiom", IDIOMS)
def test_an_idiom_is_a_warning_that_names_it(idiom):
    source = twin(IDIOMS[idiom], mended=False)
    (finding,) = findings(source)
    assert (finding.kind, finding.severity, finding.line) == ("race", "warning", blamed_line(source))
    assert f"; {idiom.reliance}. " in finding.message and idiom.fix.split("{")[0] in finding.message


@pytest.mark.parametrize("name", TWINS)
def test_the_mended_twin_is_clean(name):
    assert findings(twin(TWINS[name], mended=True)) == []


@pytest.mark.parametrize("name", [name for name, text in TWINS.items() if "__global__" not in text])
def test_dropping_history_changes_no_verdict(name, monkeypatch):
    sources = [twin(TWINS[name], mended) for mended in (False, True)]
    expected = [[(each.severity, each.line) for each in findings(source)] for source in sources]
    for limit in ("shadow.BACKLOG_LIMIT", "shadow.OVERFLOW_LIMIT", "shadow.PAIR_LIMIT", "ordering.LOG_LIMIT"):
        monkeypatch.setattr(f"ptxlab.analysis.races.{limit}", 2)
    assert [[(each.severity, each.line) for each in findings(source)] for source in sources] == expected


def test_a_summary_of_readers_does_not_hide_the_one_that_races(monkeypatch):
    monkeypatch.setattr("ptxlab.analysis.races.shadow.OVERFLOW_LIMIT", 8)
    monkeypatch.setattr("ptxlab.analysis.races.shadow.BACKLOG_LIMIT", 8)
    source = f"""{SIGNATURE}
    y[tid.x] = x[0]
    y[tid.x + 64] = x[0] if tid.x == 31 else 0
    if tid.x != 13:
        sync_warp(mask=u32(0xFFFFDFFF))
    if tid.x == 0:
        x[0] = 1"""
    (finding,) = findings(source, grid=1, block=32)
    assert "which thread 13 read" in finding.message


def test_volatile_stores_may_conflict_on_a_flag_that_is_polled_only_later():
    assert findings(cuda("volatile unsigned* turn = flag; *turn = g + 1; while (!*turn);")) == []


@pytest.mark.parametrize(
    "wait",
    [
        "do { __syncthreads(); if (t == 40) *ready = 1; } while (!__syncthreads_or(*ready));",
        """for (int r = 1, seen = 0; seen < x[3]; r++) {
            if (t == 40) *ready = r; while ((seen = *ready) < r); __syncthreads();
        }""",
    ],
)
def test_a_volatile_flag_may_be_polled_in_a_loop_of_barriers_if_all_get_one_answer(wait):
    assert findings(cuda(f"volatile int* ready = s; if (t == 0) *ready = 0; __syncthreads(); {wait}")) == []


def test_advice_on_release_and_acquire_needs_a_flag_or_a_lock():
    source = f"""{SIGNATURE}
    y[gid.x] = 1
    x[gid.x] = atomic_add(flag[0], 1)
    x[gid.x] += y[gid.x ^ 1]"""
    assert findings(source)[0].message.endswith("with no `sync()` between")


def test_volatile_data_that_is_compared_is_no_flag_to_advise_on():
    source = twin(ERRORS["volatile minimum beside an unrelated fence"][0], mended=False)
    assert findings(source)[0].message.endswith("`volatile` orders nothing")


@pytest.mark.parametrize("half", [0, 1])
def test_data_behind_a_flag_that_is_read_in_another_size_gets_the_idiom_too(half):
    give, take = (
        f'atomic_store(flag[{half}], 1, order="release")',
        f"ld.acquire.gpu.global.«u64(flag[0])¦u32(flag[{half}])»",
    )
    text = hand_over(give, f"while {take} == 0: pass")
    source = twin(text, mended=False)
    (finding,) = [each for each in findings(source) if each.line == blamed_line(source)]
    assert finding.severity == "warning" and Idiom.MIXED_SIZES.reliance in finding.message
    assert findings(twin(text, mended=True)) == []


def test_both_idioms_of_the_classic_last_block_are_named():
    (finding,) = findings(twin(LAST_BLOCK.format("fence(); sync()", "atomic_add(flag[0], 1)"), False))
    assert finding.severity == "warning"
    assert Idiom.TICKET.reliance in finding.message and Idiom.SPLIT_FENCE.reliance in finding.message


@pytest.mark.parametrize("flags", [(), ("-G",)])
@pytest.mark.parametrize(("start", "severity"), [("flag[0]", "warning"), ("flag[1]", "error")])
def test_a_first_guess_is_known_in_any_build(flags, start, severity):
    body = f"""
    if (g == 0) atomicAdd(flag + 1, 1);
    unsigned old = {start}, assumed;
    do {{ assumed = old; old = atomicCAS(flag, assumed, assumed + x[t]); }} while (assumed != old);"""
    assert {each.severity for each in findings(nvcc_ptx(cuda(body), "sm_80", *flags))} == {severity}


@pytest.mark.parametrize("flags", [(), ("-G",)])
def test_a_polled_volatile_flag_is_known_in_any_build(flags):
    source = twin(ERRORS["volatile data behind a flag with no fences"][0], mended=True)
    assert findings(nvcc_ptx(source, "sm_80", *flags)) == []


def test_cooperative_groups_reduce_over_four_warps_is_no_error():
    body = """
    namespace cg = cooperative_groups;
    auto tile = cg::tiled_partition<128>(cg::this_thread_block());
    y[g] = cg::reduce(tile, x[g], cg::plus<int>());"""
    found = findings(cuda(body, "cooperative_groups.h", "cooperative_groups/reduce.h"), block=128)
    assert {each.severity for each in found} == {"warning"}


@pytest.mark.parametrize("lanes", [64, 128, 1 << 15])
def test_order_passes_down_a_chain_of_blocks_and_batches(lanes, monkeypatch):
    monkeypatch.setattr("ptxlab.sim.state.layout._BATCH_LANES", lanes)
    source = """def k(y: s32[n], ready: u32[n], n: s32):
    b = ctaid.x
    if tid.x == 1:
        y[b] = 1
    if tid.x == 0 and b > 0:
        while atomic_load(ready[b - 1], order="acquire") == 0: pass
    sync()
    if tid.x == 0:
        if b != BROKEN: fence()
        atomic_store(ready[b], 1)
    if b == n - 1 and tid.x == 2:
        for i in range(b):
            y[b] += y[i]"""
    arrays = np.zeros(9, np.int32), np.zeros(9, np.uint32)
    assert (
        ptxlab.compile(source.replace("BROKEN", "99")).launch(*arrays, grid=9, block=32, backend="sim").findings == []
    )
    with pytest.warns(ptxlab.KernelWarning, match="nothing orders the two blocks"):
        ptxlab.compile(source.replace("BROKEN", "3")).launch(arrays[0], 0 * arrays[1], grid=9, block=32, backend="sim")


def test_each_lane_releases_what_it_knows_when_flags_lie_in_another_order():
    text = """
    y[gid.x] = 1
    if gid.x < 32:
        sync_warp()
    atomic_store(x[127 - gid.x], -1, order="release")
    if gid.x == 64:
        while atomic_load(x[«127 - 32¦127»], order="acquire") != -1: pass
        y[200] = y[«33¦1»]  # here"""
    (finding,) = findings(source := twin(text, mended=False))
    assert (finding.severity, finding.line) == ("error", blamed_line(source))
    assert findings(twin(text, mended=True)) == []


def test_check_passes_an_idiom_and_mentions_it(capsys):
    kernel = ptxlab.compile("def k(y: s32[1]):\n    y[0] = 5")
    ptxlab.check(kernel, expect="y=5", block=32, grid=1)
    printed = capsys.readouterr().out
    assert "passes" in printed and Idiom.SAME_VALUE.reliance in printed


def test_a_race_of_very_many_reads_with_very_many_atomics_is_found_in_time():
    source = f"{SIGNATURE}\n    atomic_add(flag[gid.x % 4], 1)\n    assert flag[gid.x % 4] > 0"
    assert [each.kind for each in findings(source, grid=512, block=256, timeout=30)][:1] == ["race"]
