"""Each kernel is written once: `«bug¦mend»` marks where the twins differ, and `# here` the line to be blamed."""

import pytest

from tests.support.twins import SIGNATURE, blamed_line, findings, twin

PLAIN = ".entry k(.param .u64 y, .param .u64 x, .param .u64 flag) { .reg .pred p<3>; .reg .b32 r<5>; .reg .b64 a<3>;"
HAND_OVER = """
    if gid.x == 0:
        y[0] = 7
        {}
    if gid.x == 64:
        while {} == 0:
            pass
        {}
        y[1] = y[0]  # here"""
COPY = """
    s = shared(s32, 128)
    cp.async.ca.shared.global(s[tid.x], x[tid.x], 4)
    cp.async.commit_group()
    cp.async.ca.shared.global(s[tid.x + 64], x[tid.x], 4)
    cp.async.commit_group()
    {}
    y[gid.x] = s[{}]  # here"""

BUGS = {
    "out-of-bounds": {
        "no guard": "\n    if gid.x «<=¦<» 64:\n        y[gid.x * 4] = 1  # here",
        "left neighbour": "\n    y[gid.x] = x[gid.x - 1] «¦if gid.x > 0 else 0»  # here",
        "past the row": "\n    t = shared(s32, 16, 8)\n    t[tid.x // 8, tid.x % 8 «+ 1¦»] = 1  # here",
        "into the next array": """
    a = shared(s32, «32¦64»)
    b = shared(s32, 64)
    b[tid.x] = 0
    a[tid.x] = 1  # here""",
        "local": "\n    own = local(s32, 4)\n    own[tid.x % «5¦4»] = 1  # here",
        "by address": "\n    y[gid.x] = ld.global.s32([addr(x[255]) «+ 4¦»])  # here",
        "index from data": "\n    atomic_add(flag[x[gid.x] «¦% 4»], 1)  # here",
    },
    "misaligned": {
        "vector": "\n    a, b = ld.global.v2.s32(x[gid.x «¦* 2»])  # here\n    y[gid.x] = a + b",
        "byte offset": "\n    y[gid.x] = ld.global.s32([addr(x[0]) + gid.x «¦* 4»])  # here",
    },
    "race": {
        "reduction": """
    s = shared(s32, 64)
    s[tid.x] = x[gid.x]
    sync()
    for d in (32, 16, 8, 4, 2, 1):
        if tid.x < d:
            s[tid.x] += s[tid.x + d]  # here
        «pass¦sync()»
    if tid.x == 0:
        y[ctaid.x] = s[0]""",
        "within a warp": """
    s = shared(s32, 64)
    s[tid.x] = x[gid.x]
    «pass¦sync_warp()»
    y[gid.x] = s[tid.x ^ 1]  # here""",
        "a warp sync between warps": """
    s = shared(s32, 64)
    s[tid.x] = x[gid.x]
    «sync_warp()¦sync()»
    y[gid.x] = s[tid.x ^ 32]  # here""",
        "half a warp synced": """
    s = shared(s32, 64)
    s[tid.x] = x[gid.x]
    sync_warp(mask=u32(0xFFFF) << (laneid & 16))
    y[gid.x] = s[tid.x ^ «16¦8»]  # here""",
        "tile overwritten": """
    s = shared(s32, 64)
    for i in range(2):
        s[tid.x] = x[gid.x] + i  # here
        sync()
        y[gid.x] += s[63 - tid.x]
        «pass¦sync()»""",
        "histogram": "\n    «y[x[gid.x] % 4] += 1¦atomic_add(y[x[gid.x] % 4], 1)»  # here",
        "between blocks": """
    y[gid.x] = gid.x
    sync()
    x[gid.x] = y[gid.x ^ «64¦32»]  # here""",
        "in place": "\n    v = x[gid.x + 1]\n    «x¦y»[gid.x] = v  # here",
        "one cell, many values": "\n    y[«tid¦gid».x] = gid.x  # here",
        "zeroed under the atomics": """
    s = shared(s32, 4)
    if tid.x < 4:
        s[tid.x] = 0
    «pass¦sync()»
    atomic_add(s[tid.x % 4], 1)  # here""",
        "read under the atomics": """
    atomic_add(flag[ctaid.x], 1)
    «pass¦sync()»
    y[gid.x] = flag[ctaid.x]  # here""",
        "bytes of a word": """
    st.global.u8([addr(y[0]) + gid.x], 1)
    x[gid.x] = ld.global.«u32¦u8»([addr(y[0]) + (gid.x «& ~3¦»)])  # here""",
        "read beside a swap loop": """
    seen = atomic_load(flag[0])
    while True:
        found = atomic_cas(flag[0], seen, seen + 1)
        if found == seen:
            break
        seen = found
    y[gid.x] = «flag[0]¦seen»  # here""",
        "overwritten while read": """
    s = shared(s32, 64)
    s[tid.x] = 1
    sync()
    v = s[tid.x ^ 1]
    «pass¦sync_warp()»
    s[tid.x] = v  # here""",
        "a shuffle for a warp sync": """
    s = shared(s32, 64)
    s[tid.x] = 1
    «v = shfl_xor(tid.x, 1)¦sync_warp()»
    y[gid.x] = s[tid.x ^ 1]  # here""",
        "a shuffle between warps": """
    s = shared(s32, 64)
    s[tid.x] = 1
    sync()
    v = warp_sum(s[tid.x ^ 32])
    «pass¦sync()»
    s[tid.x] = v  # here""",
        "relaxed lock": """
    while atomic_cas(flag[0], 0, 1«¦, order="acquire"») != 0:
        pass
    y[0] += 1  # here
    atomic_store(flag[0], 0«¦, order="release"»)""",
        "no release": HAND_OVER.format(
            'atomic_store(flag[0], 1«¦, order="release"»)', 'atomic_load(flag[0], order="acquire")', "pass"
        ),
        "no fence after": HAND_OVER.format(
            "fence(); atomic_store(flag[0], 1)", "atomic_load(flag[0])", "«pass¦fence()»"
        ),
        "fence too late": HAND_OVER.format(
            "«atomic_store(flag[0], 1); fence()¦fence(); atomic_store(flag[0], 1)»", "atomic_load(flag[0])", "fence()"
        ),
        "block-wide fence": HAND_OVER.format(
            "fence.acq_rel.«cta¦gpu»(); atomic_store(flag[0], 1)", "atomic_load(flag[0])", "fence()"
        ),
        "block-wide atomic": '\n    atomic_add(flag[«0¦ctaid.x»], 1, scope="cta")  # here',
        "last block": """
    last = shared(pred, 1)
    y[gid.x] = gid.x
    sync()
    if tid.x == 0:
        last[0] = atomic_add(flag[0], 1«¦, order="acq_rel"») == nctaid.x - 1
    sync()
    if last[0]:
        x[tid.x] = y[tid.x] + y[tid.x + 64]  # here""",
        "copy not waited for": COPY.format("cp.async.wait_group(«1¦0»)", "tid.x + 64"),
        "another's copy": COPY.format("cp.async.wait_group(1)«¦; sync()»", "63 - tid.x"),
        "copy waited for too late": COPY.format(
            "«sync(); cp.async.wait_all()¦cp.async.wait_all(); sync()»", "63 - tid.x"
        ),
    },
    "barrier": {
        "split warp": "\n    if tid.x < «16¦32»:\n        sync()  # here\n    else:\n        sync()",
        "uneven loop": "\n    for i in range(«tid¦ctaid».x % 2):\n        sync()  # here\n    sync()",
    },
    "uninitialized": {
        "shared": """
    s = shared(s32, 64)
    if tid.x < «32¦64»:
        s[tid.x] = 1
    sync()
    v = s[63 - tid.x]  # here
    y[gid.x] = v + 1""",
        "counts not zeroed": """
    s = shared(s32, 1)
    «pass¦if tid.x == 0: s[0] = 0»
    sync()
    atomic_add(s[0], 1)  # here
    sync()
    y[gid.x] = s[0]""",
        "local, as an address": """
    own = local(s32, 2)
    own[«0¦1»] = 0
    i = own[1]  # here
    v = x[i]""",
        "register": PLAIN
        + """
    mov.u32 r0, %tid.x; setp.lt.u32 p0, r0, 5; @p0 mov.u32 r1, 1; «¦@!p0 mov.u32 r1, 2;»
    setp.eq.u32 p1, r1, 1;  // here
    @p1 ret; }""",
    },
    "warp-mask": {
        "lane outside the mask": """
    if laneid < 16:
        y[gid.x] = shfl_down(x[gid.x], 8, mask=0xFFFF«¦, width=16»)  # here""",
        "lane that left": """
    if laneid >= «20¦32»:
        return
    v = shfl_xor(x[gid.x], 16)  # here
    y[gid.x] = v""",
        "own lane missing": "\n    y[gid.x] = shfl_idx(x[gid.x], 0, mask=«0xFFFF¦0xFFFFFFFF»)  # here",
        "lanes at a barrier": """
    v = 0
    if laneid < 16:
        v = shfl_idx(x[gid.x], 0«¦, mask=0xFFFF»)  # here
    sync()
    y[gid.x] = v""",
    },
    "divide-by-zero": {
        "stored": "\n    v = 100 // x[gid.x]  # here\n    «pass¦if x[gid.x] == 0: v = 0»\n    y[gid.x] = v",
        "through a shuffle": "\n    v = 100 % laneid  # here\n    y[gid.x] = shfl_idx(v, «0¦1»)",
    },
    "deadlock": {
        "flag never set": """
    «pass¦atomic_store(flag[0], 1)»
    while atomic_load(flag[0]) == 0:  # here
        pass""",
        "barrier count": "\n    bar.sync(1, «96¦64»)  # here",
    },
    "assert": {"fails": '\n    assert gid.x < «100¦128», "too far"  # here'},
}
CASES = [pytest.param(kind, text, id=f"{kind}: {name}") for kind, bugs in BUGS.items() for name, text in bugs.items()]


@pytest.mark.parametrize(("kind", "text"), CASES)
def test_the_bug_is_found_at_its_line(kind, text):
    source = twin(text, mended=False)
    line = blamed_line(source)
    assert [(each.kind, each.severity, each.line) for each in findings(source)] == [(kind, "error", line)]
    assert kind in {each.kind for each in findings(source, schedule=1)}


@pytest.mark.parametrize(("kind", "text"), CASES)
def test_the_mended_twin_is_clean(kind, text):
    for schedule in (None, 1, 2):
        assert findings(twin(text, mended=True), schedule=schedule) == []


def test_a_race_is_told_once_in_the_students_terms():
    (finding,) = findings(twin(BUGS["race"]["within a warp"], mended=False))
    assert finding.message == (
        "thread 0 of block 0 reads `s[1]` on line 5, which thread 1 of block 0 wrote on line 3, "
        "with no `sync()` between"
    )
    assert (finding.block, finding.thread, finding.count) == ((0, 0, 0), (0, 0, 0), 128)


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        (BUGS["race"]["histogram"], "need an atomic"),
        (BUGS["race"]["relaxed lock"], 'read with `order="acquire"`'),
        (BUGS["race"]["no release"], 'read with `order="acquire"`'),
        (BUGS["race"]["zeroed under the atomics"], "with no `sync()` between"),
        ("\n    if gid.x < 32:\n        x[tid.x] = x[tid.x + 1]", "with no `sync()` between"),
    ],
)
def test_the_advice_suits_the_race(text, ending):
    assert findings(twin(text, mended=False))[0].message.endswith(ending)


def test_writing_one_value_is_only_a_warning():
    assert [each.severity for each in findings(SIGNATURE + "\n    y[0] = 5\n    y[0] = 5")] == ["warning", "warning"]
    assert [each.severity for each in findings(SIGNATURE + "\n    y[0] = gid.x // 127")] == ["error"]


@pytest.mark.parametrize(
    ("value", "severity"), [("f32(gid.x) * 1e-7 + 1.0", "warning"), ("f32(gid.x) + 1.0", "error"), ("bits", "error")]
)
def test_sums_that_differ_only_by_rounding_are_one_value(value, severity):
    bits = "bitcast(f32, 0x3F800000 + gid.x)"
    (finding,) = findings(f"{SIGNATURE}\n    s = shared(f32, 1)\n    s[0] = {value.replace('bits', bits)}")
    assert finding.severity == severity


@pytest.mark.parametrize(("steps", "severity"), [("8, 4, 2, 1", "warning"), ("8, 4, 2", "error")])
@pytest.mark.parametrize("type_", ["f32", "f16"])
def test_a_whole_butterfly_gives_one_value_even_if_its_terms_cancel(type_, steps, severity):
    (finding,) = findings(f"""{SIGNATURE}
    s = shared({type_}, 2)
    a, b = {type_}(f32(tid.x % 32) * 0.37 - 5.735), {type_}(1.7)
    v = fma(a, b, shfl_xor(a * b, 16))
    for step in ({steps}):
        v += shfl_xor(v, step)
    s[tid.x // 32] = v""")
    assert finding.severity == severity and ("but for rounding" in finding.message) == (severity == "warning")


def test_checks_off_leaves_only_the_bounds():
    assert findings(twin(BUGS["race"]["histogram"], mended=False), check=False) == []
    assert findings(twin(BUGS["out-of-bounds"]["past the row"], mended=False), check=False)[0].kind == "out-of-bounds"


@pytest.mark.parametrize(("barrier", "kinds"), [("sync()", []), ("sync_warp()", ["race"])])
def test_a_summarized_history_keeps_the_verdict(barrier, kinds, monkeypatch):
    monkeypatch.setattr("ptxlab.analysis.races.shadow.OVERFLOW_LIMIT", 100)
    monkeypatch.setattr("ptxlab.analysis.races.shadow.PAIR_LIMIT", 10)
    source = f"""{SIGNATURE}
    total = 0
    for i in range(64):
        total += x[ctaid.x * 64 + i]
    {barrier}
    x[gid.x] = total"""
    assert [each.kind for each in findings(source)] == kinds
