import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.plain_ptx import launch

LANES = np.arange(32)
quick = settings(max_examples=25, deadline=None, derandomize=True)
schedules = pytest.mark.parametrize("schedule", [None, 1, 2])


@quick
@given(st.sampled_from(["up", "down", "bfly", "idx"]), st.integers(0, 40), st.sampled_from([2, 8, 32]))
def test_shuffles_follow_the_rules_of_cuda_c(mode, amount, width):
    control = (32 - width) << 8 | (0 if mode == "up" else 31)
    out, _ = launch(
        f"shfl.sync.{mode}.b32 %r1|%p1, %g, {amount}, {control}, -1; @%p1 add.u32 %r1, %r1, 100; st.u32 [%mine], %r1;",
        block=64,
    )
    amount %= 32
    start = LANES // width * width
    source = {"up": LANES - amount, "down": LANES + amount, "bfly": LANES ^ amount, "idx": start + amount % width}[mode]
    valid = (source < start + width) & ((source >= start) | (mode == "bfly"))
    expected = np.where(valid, source + 100, LANES)
    assert out.tolist() == [*expected, *expected + 32]


def mask_of(lanes):
    return sum(1 << lane for lane in lanes)


COLLECTIVES = {
    "setp.gt.s32 %p2, %r2, 0; vote.sync.ballot.b32 %r3, %p2, %r1;": lambda v, me: mask_of(i for i in v if v[i] > 0),
    "setp.gt.s32 %p2, %r2, 1; vote.sync.all.pred %p2, !%p2, %r1; selp.u32 %r3, 1, 0, %p2;": lambda v, me: (
        max(v.values()) <= 1
    ),
    "match.any.sync.b32 %r3, %r2, %r1;": lambda v, me: mask_of(i for i in v if v[i] == v[me]),
    "match.all.sync.b32 %r3, %r2, %r1;": lambda v, me: mask_of(v) * (len(set(v.values())) == 1),
    "redux.sync.add.s32 %r3, %r2, %r1;": lambda v, me: sum(v.values()),
    "redux.sync.min.s32 %r3, %r2, %r1;": lambda v, me: min(v.values()),
    "redux.sync.max.u32 %r3, %r2, %r1;": lambda v, me: max(each % 2**32 for each in v.values()),
    "elect.sync %r3|%p2, %r1;": lambda v, me: min(v),
}


@pytest.mark.parametrize("instruction", COLLECTIVES)
@settings(quick, max_examples=10)
@given(mask=st.integers(0, 2**32 - 1), threads=st.integers(1, 32), seed=st.integers(0, 99), split=st.booleans())
def test_two_teams_in_a_warp_each_get_their_own_answer(instruction, mask, threads, seed, split):
    values = np.random.default_rng(seed).integers(-2, 3, threads).astype(np.int32)
    # With `split`, the odd lanes reach the same instruction by another path, and their team must wait for them.
    out, run = launch(
        f"""
        mov.u32 %r1, {mask}; bfe.u32 %r4, %r1, %lane, 1; setp.eq.u32 %p1, %r4, 0; @%p1 not.b32 %r1, %r1;
        ld.global.u32 %r2, [%mine]; and.b32 %r4, %lane, {int(split)}; setp.ne.u32 %p1, %r4, 0; @%p1 bra ODD;
        {instruction} st.global.u32 [%mine], %r3; ret;
        ODD: {instruction} st.global.u32 [%mine], %r3;
        """,
        block=threads,
        out=values.view(np.uint32).copy(),
    )
    for me in range(threads):
        team = {lane: int(values[lane]) for lane in range(threads) if mask >> lane & 1 == mask >> me & 1}
        assert out[me] == COLLECTIVES[instruction](team, me) % 2**32
    assert not run.findings


@schedules
def test_reducing_barriers_count_the_threads_that_are_left(schedule):
    out, run = launch(
        """
        setp.ge.u32 %p1, %t, 70; @%p1 ret;
        setp.lt.u32 %p1, %g, 110; bar.red.popc.u32 %r1, 0, %p1; bar.red.and.pred %p2, 1, %p1;
        @%p2 add.u32 %r1, %r1, 1000; st.global.u32 [%mine], %r1;
        """,
        grid=2,
        block=100,
        schedule=schedule,
    )
    assert out.tolist() == [1070] * 70 + [0] * 30 + [10] * 70 + [0] * 30
    assert not run.findings


PIPELINE = """
    mov.u32 %r1, s; mad.lo.u32 %r1, %lane, 4, %r1; mov.u32 %r2, 0; mov.u32 %r3, 0;
    {setup}
    setp.ge.u32 %p1, %t, 64; @%p1 ret; setp.lt.u32 %p1, %t, 32; @%p1 bra CONSUME;
    PRODUCE: add.u32 %r4, %r2, %lane; st.shared.u32 [%r1], %r4; {filled} {wait_emptied}
    add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 5; @%p1 bra PRODUCE; ret;
    CONSUME: {wait_filled} ld.shared.u32 %r4, [%r1]; add.u32 %r3, %r3, %r4; {emptied}
    add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 5; @%p1 bra CONSUME;
    st.global.u32 [%mine], %r3;
"""
WAIT = "{{ and.b32 %r5, %r2, 1; W: mbarrier.try_wait.parity.shared.b64 %p2, [{}], %r5; @!%p2 bra W; }}"
SIGNALS = {
    "named barriers": {
        "setup": "",
        "filled": "bar.arrive 1, 64;",
        "wait_filled": "bar.sync 1, 64;",
        "emptied": "bar.arrive 2, 64;",
        "wait_emptied": "bar.sync 2, 64;",
    },
    "mbarriers": {
        "setup": "setp.eq.u32 %p1, %t, 0; @%p1 mbarrier.init.shared.b64 [full], 32; "
        "@%p1 mbarrier.init.shared.b64 [empty], 32; bar.sync 0;",
        "filled": "mbarrier.arrive.shared.b64 _, [full];",
        "wait_filled": WAIT.format("full"),
        "emptied": "mbarrier.arrive.shared.b64 _, [empty];",
        "wait_emptied": WAIT.format("empty"),
    },
}


@schedules
@pytest.mark.parametrize("signals", SIGNALS)
def test_a_producer_and_a_consumer_take_turns(signals, schedule):
    outside = ".shared .u32 s[32]; .shared .b64 full; .shared .b64 empty;"
    out, run = launch(PIPELINE.format(**SIGNALS[signals]), outside, grid=2, block=96, schedule=schedule)
    assert (out.reshape(2, 96)[:, :32] == 10 + 5 * LANES).all()
    assert not run.findings
