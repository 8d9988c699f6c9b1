"""Stepping, names and memory."""

import functools
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxlab
from ptxlab.analysis.debugger import debug, replay, snapshots
from tests.support.kernels import ENDLESS, RACY, SHIFT, example, example_source, run_cell
from tests.support.plain_ptx import source_of

LANES = np.arange(32)
EXAMPLES = ["block_sum", "half_add_one", "histogram", "matmul", "saxpy", "spin_lock", "spmv", "transpose"]

BRANCHY = """\
def branchy(y: s32[n], n: s32):
    i = gid.x
    total = 0
    if i % 2 == 0:
        half = i // 2
        total += half
    for k in range(i % 4):
        total += k
    y[i] = total
"""

HELPED = """\
def square(v):
    t = v * v
    return t
def helped(y: f32[32], x: f32[32], SCALE: const = 3):
    t = x[tid.x]
    for j in unroll(3):
        w = square(t + j) + x[0]
        y[tid.x] += w * SCALE
    y[tid.x] += square(t)
"""


def branchy(blocks=2):
    return ptxlab.compile(BRANCHY).debug(np.zeros(64 * blocks, np.int32), grid=blocks, block=64)


def example_report(name):
    source = example_source(name)
    return run_cell(source, source.splitlines()[0].removeprefix("#"))


def state(debugger):
    session = debugger._record
    registers = {name: debugger[name] for name in session.lanes.frame.routine.body.registers}
    return (
        (debugger.line, debugger.ptx_line, debugger.active.tolist()),
        {name: (values.data.tobytes(), values.mask.tobytes()) for name, values in registers.items()},
        {name: debugger.memory(name).tobytes() for name in session.arrays.by_name},
    )


def test_it_starts_before_the_first_instruction_and_steps_one_at_a_time():
    d = branchy()
    first = d.ptx_line
    assert d.line == 1 and d.active.all() and d["i"].mask.all()
    d.step()
    assert d.ptx_line == first + 1
    d.back(5)
    assert d.ptx_line == first
    d.step(10**6)
    assert (d.line, d.ptx_line, d.active.any()) == (None, None, False)
    assert "has left" in repr(d)


def test_lanes_part_and_rejoin():
    d = branchy()
    d.select(block=1, warp=1)
    d.run_to(6)
    even = LANES % 2 == 0
    assert d.line == 6 and (d.active == even).all()
    assert d["half"].dtype == np.int32 and (d["half"].mask == ~even).all()
    assert d["half"].compressed().tolist() == list(range(48, 64))
    for round_ in range(3):
        d.run_to(8)
        assert (d.active == (round_ < LANES % 4)).all()
    d.run_to(9)
    assert d.active.all() and not d.memory("y").any()
    total = d["total"]
    d.finish()
    assert (d.memory("y")[96:] == total).all() and (d["total"] == total).all()


def test_after_select_run_to_finds_the_line_wherever_the_warp_stands():
    d = branchy()
    d.run_to(6)
    d.select(warp=1)
    d.run_to(6)
    assert (d.line, d["i"][0]) == (6, 32)
    d.finish()
    d.select(block=(1,), warp=0)
    assert d.line is None
    d.run_to(3)
    assert (d.line, d["i"][0]) == (3, 64)
    d.run_to(2)
    assert d.line is None


@pytest.mark.parametrize(
    ("when", "k"),
    [
        ("k == 1", 1),
        ("i == 7 and k > 1", 2),
        ("tid.x %4 == 3 and 1 <= total < 2 and ctaid.x == 0", 2),
        ("y[i + 1000] == 0 or k == 1", None),
        ("half == 1 and k == 1 and n == 128", 1),
        ("i == 4", None),
        ("half == 0", None),
    ],
)
def test_a_condition_counts_in_active_lanes_where_its_names_are_set(when, k):
    d = branchy()
    d.run_to(8, when=when)
    assert d.line is None if k is None else (d.line, d["k"][3]) == (8, k)


def test_variables_of_helpers_and_unrolled_loops():
    x = LANES.astype(np.float32)
    d = ptxlab.compile(HELPED).debug(np.zeros(32, np.float32), x, block=32)
    for j in range(3):
        d.run_to(7)
        assert d["j"][0] == j and (d["t"] == x).all()
        d.run_to(2)
        assert (d["v"] == x + j).all()
        d.run_to(8)
        assert (d["w"] == (x + j) ** 2).all() and (d["t"] == x).all() and d["SCALE"][5] == 3
    d.run_to(2)
    assert (d["v"] == x).all()
    d.finish()
    assert (d["t"] == x).all() and (d["w"] == (x + 2) ** 2).all()
    d.back(1000)
    d.run_to(7)
    d.run_to(7)
    assert d["j"][0] == 1
    d.run_to(8, when="j == 2")
    assert d["w"][0] == 4


def test_each_copy_of_a_one_line_unrolled_body_is_a_stop():
    a = np.ones((16, 16), np.float32)
    d = example("matmul").debug(np.zeros_like(a), a, 2 * a, block=(16, 16))
    for j in range(3):
        d.run_to(12)
        assert (d["acc"] == 2 * j).all()
    assert d.memory("b").shape == (16, 16) and (d.memory("b") == 2).all()


def test_variables_have_their_own_types():
    source = "def k(y: u8[32]):\n a: s8 = -3\n b = f16(1.5)\n c = tid.x < 3\n e = bf16(2)\n y[tid.x] = 1"
    d = ptxlab.compile(source).debug(np.zeros(32, np.uint8), block=20)
    d.finish()
    assert [(str(d[name].dtype), d[name][0]) for name in "abce"] == [
        ("int8", -3),
        ("float16", 1.5),
        ("bool", True),
        ("bfloat16", 2),
    ]
    assert (d["a"].mask == (LANES >= 20)).all()


def test_plain_ptx_with_calls_guards_and_byte_arrays():
    outside = ".shared .align 4 .b8 tile[128]; .func (.reg .b32 b) twice(.reg .b32 a) { add.u32 b, a, a; }"
    body = """
        setp.lt.u32 %p1, %t, 4;
        @%p1 mov.f32 %f3, 0f40000000;
        call (%r1), twice, (%t);
        mov.u32 %r2, tile; mad.lo.u32 %r2, %t, 4, %r2;
        @%p1 st.shared.f32 [%r2], %f3;
        st.global.u32 [%mine], %r1;
    """
    d = ptxlab.compile(source_of(body, outside)).debug(np.zeros(32, np.uint32), block=32)
    d.run_to(4, when="%t % 32 == 31 and not %p1")
    assert (d.line, d.ptx_line) == (4, 4) and d["%f3"].compressed().tolist() == [2] * 4
    d.step()
    assert (d["a"] == LANES).all() and d["b"].mask.all() and d["%r1"].mask.all() and d["%t"][9] == 9
    d.step()
    assert (d["%r1"] == 2 * LANES).all()
    d.finish()
    assert d.memory("tile").tolist() == [2.0] * 4 + [0] * 28 and (d["%r1"] == 2 * LANES).all()


def test_local_and_dynamic_shared_memory():
    source = """\
def k(y: s32[64]):
    mine = local(s32, 2)
    ours = shared(s32)
    mine[1] = gid.x
    ours[tid.x] = gid.x
    y[gid.x] = mine[1] + ours[tid.x]
"""
    d = ptxlab.compile(source).debug(np.zeros(64, np.int32), grid=2, block=32, shared=128)
    d.select(block=1)
    assert d.memory("mine").shape == (32, 2) and not d.memory("ours").any()
    d.run_to(6)
    assert (d.memory("mine")[:, 1] == LANES + 32).all() and (d.memory("ours") == LANES + 32).all()


def test_blocks_of_different_batches():
    x = np.arange(100_000, dtype=np.float32)
    d = example("block_sum").debug(np.zeros(1, np.float32), x, grid=391, block=256)
    for block in (390, 0, 200, 127, 128):
        d.select(block=block, warp=1)
        d.run_to(5)
        assert d["gid.x"][0] == block * 256 + 32 and d.memory("part")[32] == block * 256 + 32
        d.finish()
        assert d.memory("part")[0] == x[block * 256 :][:256].sum(dtype=np.float64) or block > 200
        assert not d["stride"].mask.any()


@pytest.mark.parametrize("name", EXAMPLES)
def test_final_memory_is_a_plain_runs(name):
    report = example_report(name)
    d = debug(report.launch)
    d.step(25)
    d.finish()
    assert report.arrays and all(d.memory(key).tobytes() == array.tobytes() for key, array in report.arrays.items())


def test_it_follows_a_schedule_and_leaves_the_arguments_alone():
    kernel, x, answers = ptxlab.compile(RACY), np.arange(256, dtype=np.int32), set()
    for seed in (None, 0, 1, 2):
        total = np.zeros(1, np.int32)
        d = kernel.debug(total, x, block=64, schedule=seed)
        d.finish()
        assert total[0] == 0
        kernel.launch(total, x, block=64, schedule=seed, backend="sim", check=False)
        assert d.memory("total") == total
        answers.add(int(total[0]))
    assert len(answers) > 1


def test_an_unset_register_reads_as_in_a_plain_run():
    body = "setp.lt.u32 %p1, %t, 4; @!%p1 bra REST; mov.u32 %r1, 5; ret; REST: st.global.u32 [%mine], %r1;"
    kernel, out = ptxlab.compile(source_of(body)), np.ones(32, np.uint32)
    d = kernel.debug(out, block=32)
    d.finish()
    kernel.launch(out, block=32, backend="sim", check=False)
    assert (d.memory("out_") == out).all() and d["%r1"].compressed().tolist() == [5] * 4


def test_a_launch_that_has_to_start_over_with_more_blocks():
    source = """\
def k(flag: u32[1], y: u32[40]):
    if ctaid.x == 39:
        atomic_exch(flag[0], 1)
    while atomic_load(flag[0]) == 0:
        pass
    y[ctaid.x] = 7
"""
    d = ptxlab.compile(source).debug(np.zeros(1, np.uint32), np.zeros(40, np.uint32), grid=40, block=128)
    d.run_to(6)
    assert d.memory("flag") == 1
    d.finish()
    assert (d.memory("y") == 7).all()


@functools.cache
def walked(name, schedule):
    """A debugger, and each state on a walk that never goes back."""
    launch = example_report(name).launch
    d, states = debug(launch, schedule), []
    d.select(block=1)
    while len(states) <= min(d._record.trace.issued, 220):
        states.append(state(d))
        d.step()
    fresh = debug(launch, schedule)
    fresh.select(block=1)
    return fresh, states


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([("block_sum", None), ("spin_lock", None), ("spmv", 1), ("histogram", 2)]),
    st.lists(st.integers(0, 220), min_size=2, max_size=5),
)
def test_back_then_forward_is_as_never_going_back(case, places):
    d, states = walked(*case)
    for place in (each % len(states) for each in places):
        distance = place - d._record.step
        d.step(distance) if distance > 0 else d.back(-distance)
        assert state(d) == states[place]


def test_snapshots_stay_within_their_budget_and_restore_exactly(monkeypatch):
    monkeypatch.setattr(snapshots, "BUDGET_BYTES", 4 << 20)
    monkeypatch.setattr(replay, "_SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(replay, "_WORK_PER_SNAPSHOT", 0)
    a, b = np.random.default_rng(0).integers(0, 9, (2, 64, 64)).astype(np.float32)
    d = example("matmul").debug(np.zeros_like(a), a, b, block=(16, 16))
    kept = d._record.replay._snapshots._kept
    assert 2 < len(kept) < 20 and sum(each.size for each in kept) <= 4 << 20
    for t in (48, 0, 32, 16):
        d.select(block=(1, 2), warp=0)
        d.run_to(10, when=f"t == {t}")
        assert (d["acc"] == (a[32:34, :t] @ b[:t, 16:32]).ravel()).all()


def test_a_fault_raises_and_leaves_the_debugger_just_before_it():
    d = ptxlab.compile(SHIFT).debug(np.zeros(100, np.float32), np.ones(100, np.float32))
    with pytest.raises(ptxlab.LaunchError, match=r"x\[100\]"):
        d.finish()
    assert (d.line, d["tid.x"][3], d.active.sum()) == (5, 99, 4) and d.memory("y").all()
    at_fault = state(d)
    d.back(3)
    d.step(3)
    with pytest.raises(ptxlab.LaunchError):
        d.step()
    assert state(d) == at_fault and d.why("y", 99).line == 4


def test_an_endless_loop_and_a_deadlock_can_be_debugged(monkeypatch):
    d = ptxlab.compile(ENDLESS).debug(np.zeros(1, np.int32), timeout=0.1)
    d.run_to(4, when="y[0] == 5")
    assert d.memory("y") == 5
    with pytest.raises(ptxlab.LaunchError, match="timeout"):
        d.finish()
    assert d.line in (3, 4) and d.memory("y") > 5

    monkeypatch.setattr(replay, "MAX_INSTRUCTIONS", 160)
    with pytest.raises(ptxlab.LaunchError, match="160 instructions"):
        ptxlab.compile(ENDLESS).debug(np.zeros(1, np.int32), timeout=None).finish()

    d = ptxlab.compile(source_of("mov.u32 %r1, 9;\nbar.sync 0, 64;")).debug(np.zeros(32, np.uint32), block=32)
    with pytest.raises(ptxlab.LaunchError, match="deadlock"):
        d.finish()
    assert d.line == 3 and d.active.all() and d["%r1"][0] == 9


def test_cuda_has_its_own_lines_and_array_names():
    source = """\
__global__ void flip(float* y, int n) {
    __shared__ float tile[32];
    tile[threadIdx.x] = y[threadIdx.x] + n;
    __syncthreads();
    y[threadIdx.x] = tile[31 - threadIdx.x];
}"""
    with warnings.catch_warnings(action="error"):
        d = ptxlab.compile(source, cuda=True).debug(LANES.astype(np.float32), 1, block=32)
        d.run_to(4, when="n == 1")
        assert d.line == 4 and (d.memory("tile") == LANES + 1).all()
        assert {"tile[31]", "y[31]"} <= {link.element for link in d.why("y", 0).chain}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda d: d.select(block=2), "no block 2"),
        (lambda d: d.select(block=(0, 1)), "no block"),
        (lambda d: d.select(warp=-1), "has 0 to 1"),
        (lambda d: d.step(-1), "0 or more"),
        (lambda d: d.back("2"), "0 or more"),
        (lambda d: d.run_to(40), "nearest is line 9"),
        (lambda d: d.run_to(8, when="i = 3"), "equality is `==`"),
        (lambda d: d.run_to(8, when="totl > 3"), "did you mean `total`"),
        (lambda d: d.run_to(8, when="%r99 > 3"), "`%r99`"),
        (lambda d: d.run_to(8, when="y > 3"), "gives an array"),
        (lambda d: d["totl"], "did you mean `total`"),
        (lambda d: d["y"], r'memory\("y"\)'),
        (lambda d: d.memory("z"), "there are y"),
        (lambda d: d.why("y", 128), r"shape is \(128,\)"),
        (lambda d: d.why("y", -1), "no element"),
    ],
)
def test_mistakes_are_named(mistake, message):
    d = branchy()
    with pytest.raises(ptxlab.ArgumentError, match=message):
        mistake(d)
    assert d.line == 1
