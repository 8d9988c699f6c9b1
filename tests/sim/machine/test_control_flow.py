import copy
import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxlab
from ptxlab.sim.machine import lay_out
from ptxlab.sim.machine.loop import Machine
from ptxlab.sim.state import layout
from tests.support.plain_ptx import launch, source_of

LANES = np.arange(32)
FULL = 0xFFFFFFFF


def stopped(*args, **options):
    with pytest.raises(ptxlab.LaunchError) as raised:
        launch(*args, **options)
    return raised.value.findings[0]


def test_arms_run_apart_and_rejoin_even_if_one_is_placed_after_the_join():
    out, _ = launch("""
        setp.lt.u32 %p1, %lane, 4; @%p1 bra COLD;
        activemask.b32 %r1;
        JOIN: activemask.b32 %r2; xor.b32 %r1, %r1, %r2; st.global.u32 [%mine], %r1; ret;
        COLD: activemask.b32 %r1; bra JOIN;
    """)
    assert out.tolist() == [FULL ^ 0xF] * 4 + [0xF] * 28


def test_lanes_that_continue_wait_for_the_rest_of_the_round():
    out, _ = launch("""
        mov.u32 %r1, 0; mov.u32 %r3, -1;
        LOOP: activemask.b32 %r2; and.b32 %r3, %r3, %r2; add.u32 %r1, %r1, 1;
        setp.eq.u32 %p2, %r1, 5; @%p2 bra DONE;
        setp.lt.u32 %p1, %lane, 7; @%p1 bra LOOP;
        add.u32 %r4, %r1, 1; bra LOOP;
        DONE: st.global.u32 [%mine], %r3;
    """)
    assert (out == FULL).all()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 8)), min_size=8, max_size=8), st.sampled_from([None, 1]))
def test_any_tangle_of_branches_gives_what_each_thread_would_alone(jumps, schedule):
    body = "mov.u32 %r1, %g; mov.u32 %r2, 0;\n"
    for number, (bit, target) in enumerate(jumps):
        body += f"""L{number}: mad.lo.u32 %r1, %r1, 1103515245, {number + 1}; add.u32 %r2, %r2, 1;
            bfe.u32 %r3, %r1, {16 + bit}, 1; setp.lt.u32 %p1, %r2, 30; setp.ne.and.u32 %p1, %r3, 0, %p1;
            @%p1 bra L{target};\n"""
    out, _ = launch(body + "L8: st.global.u32 [%mine], %r1;", grid=2, block=40, schedule=schedule)

    def alone(value):
        place = steps = 0
        while place < 8:
            value, steps = (value * 1103515245 + place + 1) % 2**32, steps + 1
            place = jumps[place][1] if steps < 30 and value >> 16 + jumps[place][0] & 1 else place + 1
        return value

    assert out.tolist() == [alone(thread) for thread in range(80)]


def test_indexed_branch():
    body = """T: .branchtargets A, B, C; rem.u32 %r1, %t, MOD; brx.idx %r1, T;
        A: st.global.u32 [%mine], 10; ret; B: st.global.u32 [%mine], 20; ret; C: st.global.u32 [%mine], 30;"""
    assert (launch(body.replace("MOD", "3"))[0] == LANES % 3 * 10 + 10).all()
    assert stopped(body.replace("MOD", "4")).thread == (3, 0, 0)


RECURSIVE = """.func (.reg .b32 sum, .reg .b32 depth) down(.reg .b32 n) { .reg .pred p; .reg .b32 m;
    mov.u32 sum, 0; mov.u32 depth, 0; setp.eq.u32 p, n, 0; @p ret;
    sub.u32 m, n, 1; call (sum, depth), down, (m); add.u32 sum, sum, n; add.u32 depth, depth, 1; }"""


def test_recursion_with_register_arguments_and_two_results():
    out, run = launch("call (%r1, %r2), down, (%t); mad.lo.u32 %r1, %r2, 1000, %r1; st.u32 [%mine], %r1;", RECURSIVE)
    assert (out == LANES * 1000 + LANES * (LANES + 1) // 2).all()
    assert not run.findings


def test_endless_recursion_names_the_limit():
    assert "256 deep" in stopped("call (%r1, %r2), down, (-1);", RECURSIVE).message


LOCK = """
    SPIN: atom.acquire.gpu.global.cas.b32 %r1, [%out], 0, 1; EXTRA setp.ne.u32 %p1, %r1, 0; @%p1 bra SPIN;
    ld.global.u32 %r2, [%out+4]; add.u32 %r2, %r2, 1; st.global.u32 [%out+4], %r2;
    st.release.gpu.global.u32 [%out], 0;
"""


@pytest.mark.parametrize("schedule", [None, 3])
@pytest.mark.parametrize("extra", ["", "add.u32 %r9, %r9, 1; nanosleep.u32 %r9;", "red.global.add.u32 [%out+8], 1;"])
def test_a_lock_inside_a_warp_ends(extra, schedule):
    out, run = launch("mov.u32 %r9, 0;" + LOCK.replace("EXTRA", extra), grid=2, block=40, schedule=schedule)
    assert out[1] == 80
    assert not run.findings


WAIT_FOR_BLOCK = """
    setp.ne.u32 %p1, %t, 0; @%p1 ret;
    setp.eq.u32 %p1, %r0, FIRST; mov.u32 %r1, 0; mov.u32 %r9, 0; @%p1 bra PASS;
    add.u32 %r2, %r0, STEP; mad.wide.u32 %rd1, %r2, 4, %out;
    WAIT: ld.acquire.gpu.u32 %r1, [%rd1]; EXTRA setp.eq.u32 %p1, %r1, 0; @%p1 bra WAIT;
    PASS: add.u32 %r1, %r1, 1; mad.wide.u32 %rd1, %r0, 4, %out; st.release.gpu.u32 [%rd1], %r1;
"""


@pytest.mark.parametrize("extra", ["", "add.u32 %r9, %r9, 1;"])
@pytest.mark.parametrize(("first", "step"), [(0, -1), (39, 1)])
def test_a_block_may_wait_for_one_in_another_batch(first, step, extra, monkeypatch):
    monkeypatch.setattr(layout, "_BATCH_LANES", 256)
    body = WAIT_FOR_BLOCK.replace("FIRST", str(first)).replace("STEP", str(step)).replace("EXTRA", extra)
    out, run = launch(body, grid=40)
    assert out[:40].tolist() == list(range(1, 41))[::-step]
    assert not run.findings


def test_a_deadlock_says_where_each_group_stands():
    finding = stopped(
        """
        setp.lt.u32 %p1, %t, 32; @%p1 bra WAIT;
        bar.sync 0; ret;
        WAIT: ld.volatile.global.u32 %r1, [%out]; setp.eq.u32 %p1, %r1, 0; @%p1 bra WAIT;
        """,
        block=96,
    )
    assert finding.kind == "deadlock"
    assert "thread 0 and 31 more are looping until memory changes on line 4" in finding.message
    assert "thread 32 and 63 more are waiting at a barrier on line 3" in finding.message


def test_an_inner_loop_that_repeats_itself_is_no_deadlock():
    out, _ = launch("""
        mov.u32 %r1, 0;
        OUTER: mov.u32 %r2, 0;
        INNER: ld.volatile.global.u32 %r3, [%mine]; add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 2; @%p1 bra INNER;
        add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 100; @%p1 bra OUTER;
        st.global.u32 [%mine], %r1;
    """)
    assert (out == 100).all()


def test_an_endless_loop_times_out_and_leaves_the_array():
    out = np.zeros(32, np.uint32)
    finding = stopped("st.global.u32 [%mine], 1;\nL: bra L;", out=out, timeout=0.05)
    assert (finding.kind, finding.line, finding.count) == ("timeout", 3, 32)
    assert not out.any()


def test_ctrl_c_leaves_the_array():
    out = np.zeros(32, np.uint32)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            launch("st.global.u32 [%mine], 1; L: bra L;", out=out)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert not out.any()


def test_a_seed_repeats_and_different_seeds_show_a_race():
    body = "ld.global.u32 %r1, [%out]; add.u32 %r1, %r1, 1; st.global.u32 [%out], %r1;"
    totals = [launch(body, block=512, check=False, schedule=seed)[0][0] for seed in (0, 1, 2, 3, 4, 5, 0)]
    assert totals[0] == totals[-1]
    assert len(set(totals)) > 2


def test_a_copy_of_a_machine_runs_on_by_itself():
    kernel = ptxlab.compile(source_of(LOCK.replace("EXTRA", "")))
    machine = Machine(lay_out(kernel._plan(np.zeros(2, np.uint32), grid=2, block=8), schedule=5))
    machine.run(90)
    twin = copy.deepcopy(machine)
    for each in (machine, twin):
        assert not each.run(10_000)
        assert each.outcome().buffers[0].view(np.uint32).tolist() == [0, 16]
    assert machine.completed == twin.completed


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("multimem.st.b32 [%out], %r1;", "multimem.st"),
        ("mov.u32 %r1, %pm0;", "%pm0"),
        ("{ .param .b64 a; .param .b64 r; call (r), elsewhere, (a); }", "elsewhere"),
        ("ld.v2.u32 {%tid.x, %r1}, [%out];", "%tid"),
        (".reg .b128 q; add.u64 %rd1, q+1, 1;", "`q`"),
    ],
)
def test_what_is_not_simulated_is_refused_by_name_and_line(body, named):
    with pytest.raises(ptxlab.BackendError, match=f"line 2: .*{named}.* not simulated"):
        launch(body, ".extern .func (.param .b64 r) elsewhere(.param .b64 n);")


def test_too_many_threads_are_refused():
    with pytest.raises(ptxlab.BackendError, match="at most 2,147,483,648 threads"):
        launch("ret;", grid=2**30, block=1024, out=np.zeros(1, np.uint32))
