"""Whatever a launch shows is the same under both engines."""

import numpy as np
import pytest

import ptxlab
from tests.support import engines, random_kernels
from tests.support.engines import small_batches, under_both

N = 512
HEAD = "def k(y: s32[n], x: s32[n], n: s32):\n    s = shared(s32, 64)\n    t, g = tid.x, gid.x\n"


def launch_of(body, block=64, n=N):
    source = HEAD + "".join(f"    {line}\n" for line in body.split("; "))
    return ptxlab.compile(source)._plan(
        np.zeros(n, np.int32), np.arange(n, dtype=np.int32), grid=n // block, block=block
    )


def test_random_kernels_that_share_memory():
    counts = engines.compare(range(24))
    assert counts[False, "clean", "compiled"] >= 15
    assert counts[True, "clean", "compiled"] >= 8
    assert counts[True, "findings", "numpy"] >= 4


@pytest.mark.parametrize("seed", range(6))
def test_random_arithmetic(seed):
    kernel = random_kernels.random_kernel(seed)
    launch = ptxlab.compile(kernel.source)._plan(*kernel.arguments(), grid=1, block=random_kernels.THREADS)
    assert under_both(launch, False)[1]["launches"] == 1


CORRECT = {
    "a block barrier": "s[t] = g; sync(); y[g] = s[63 - t]",
    "a warp barrier": "s[t] = g; sync_warp(); y[g] = s[t ^ 7]",
    "a barrier for global memory": "y[g] = g; sync(); v = y[g ^ 63]; sync(); y[g] = v",
    "leaving before a barrier": "if t >= 40 + ctaid.x:;     return; s[t] = g; sync(); y[g] = s[39 - t % 40]",
    "all read, then one writes": "s[t] = g; sync(); v = s[0]; sync(); s[t] = v; y[g] = s[t]",
    "atomics from every block": "x[g] = atomic_add(y[g & 3], g)",
    "an input that is written late": "v = x[g]; if ctaid.x == 7:;     x[g] = v + 1",
    "a search": "low, high = 0, n; while low < high:;     middle = (low + high) // 2;     if x[middle] < g:;"
    "         low = middle + 1;     else:;         high = middle; y[g] = low",
    "printing, and what NumPy computes": "if t == 3:;     print(g, sin(f32(g)), fns.b32(g, 0, 2))",
}


@pytest.mark.parametrize("body", CORRECT.values(), ids=CORRECT)
def test_a_correct_kernel_passes_the_screen(body):
    with small_batches():
        shown, done = under_both(launch_of(body), True)
    assert shown["findings"] == [] and done["launches"] == 1


FAULTY = {
    "no barrier": ("race", "s[t] = g; y[g] = s[63 - t]"),
    "a warp barrier between two warps": ("race", "s[t] = g; sync_warp(); y[g] = s[63 - t]"),
    "a barrier of half a warp": ("race", "s[t] = g; if t < 16:;     sync_warp(mask=0xFFFF);     y[g] = s[t + 16]"),
    "a write after a read": ("race", "s[t] = g; sync(); v = s[t ^ 1]; s[t] = v"),
    "two lanes read, and one writes": ("race", "s[t] = g; sync(); v = s[t | 1]; if t & 1:;     s[t] = v"),
    "two lanes of one instruction": ("race", "y[g // 2] = g"),
    "a barrier between two blocks": ("race", "y[g] = g; sync(); x[g] = y[g ^ 64]"),
    "the first batch and the last": ("race", "y[g] = x[g]; if g == n - 1:;     x[0] = 1"),
    "an atomic and a load": ("race", "atomic_add(y[0], 1); if g == 0:;     x[0] = y[0]"),
    "atomics of one block's scope": ("race", 'atomic_add(y[0], 1, scope="cta")'),
    "leaving for a barrier": ("race", "s[t] = g; if t >= 32:;     return; sync(); y[g] = s[t + 32]"),
    "shared memory in the last block": ("uninitialized", "if g != n - 1:;     s[t] = g; sync(); y[g] = s[63 - t]"),
    "a division": ("divide-by-zero", "y[g] = 7 // (g - 300)"),
    "a shuffle": ("warp-mask", "if g != 300:;     y[g] = shfl_xor(g, 1)"),
}


@pytest.mark.parametrize(("kind", "body"), FAULTY.values(), ids=FAULTY)
def test_a_finding_is_left_to_the_checks(kind, body):
    with small_batches():
        shown, done = under_both(launch_of(body), True)
    assert kind in [each.kind for each in shown["findings"]]
    assert (done["trials"], done["launches"]) == (1, 0)


@pytest.mark.parametrize("index", ["g + 1", "g - (g // 500) * 600", "s64(g) << (g // 511) * 40"])
def test_a_late_fault_is_reached_in_compiled_code(index):
    with small_batches():
        shown, done = under_both(launch_of(f"for i in range(t):;     y[g] += i; y[g] = x[{index}]"), True)
    assert [each.kind for each in shown["error"]] == ["out-of-bounds"] and done["faults"] == 1


@pytest.mark.parametrize(("readers", "is_clean"), [(5, True), (12, False)])
@pytest.mark.parametrize("check", [False, True])
def test_a_register_that_only_some_lanes_set(readers, is_clean, check):
    ptx = f""".version 7.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 y) {{
    .reg .b32 %t, %v; .reg .b64 %y; .reg .pred %p;
    ld.param.u64 %y, [y];
    mov.u32 %t, %tid.x;
    setp.ge.u32 %p, %t, 9;
    @%p bra JOIN;
    mov.u32 %v, 7;
JOIN:
    mad.wide.u32 %y, %t, 4, %y;
    setp.lt.u32 %p, %t, {readers};
    @%p st.global.u32 [%y], %v;
}}"""
    shown, done = under_both(ptxlab.compile(ptx)._plan(np.zeros(32, np.uint32), grid=1, block=32), check)
    assert done["launches"] == is_clean and bool(shown["findings"]) == (check and not is_clean)


@pytest.mark.parametrize("filled", [N, N - 1])
def test_global_memory_that_a_program_has_not_filled(filled):
    launch = launch_of("y[g] = x[g]; y[g] += 1")
    launch.buffers[0].written, launch.buffers[1].written = np.zeros(4 * N, bool), np.arange(4 * N) < 4 * filled
    shown, done = under_both(launch, True)
    assert (len(shown["findings"]), done["launches"]) == ((0, 1) if filled == N else (1, 0))


def test_a_stray_address_misses_a_variable_that_is_not_there_yet():
    ptx = """.version 7.0
.target sm_80
.address_size 64
.visible .entry k() {
    .shared .b32 a[64], b[64]; .reg .b32 %t, %a, %b;
    mov.u32 %t, %warpid;
    mov.u32 %a, a;
    mad.lo.u32 %a, %t, 263168, %a;
    ld.shared.u32 %t, [%a];
    mov.u32 %b, b;
}"""
    shown, done = under_both(ptxlab.compile(ptx)._plan(grid=1, block=64), False)
    assert shown["error"][0].kind == "out-of-bounds" and done["faults"] == 1


def test_a_selected_copysign():
    """LLVM gets this one wrong for AVX-512."""
    body = "a, b = f32(x[g] - 200), f32(x[g]) * 0.375; sync(); y[g] = s32(selp.f32(b, copysign.f32(a, b), b > 99.0))"
    assert under_both(launch_of(body), False)[1]["launches"] == 1


def test_a_race_of_a_later_warp_comes_before_a_fault():
    shown, _ = under_both(launch_of("y[g] = 1; sync(); v = y[g - 64 * (g // 511)]; y[g] = x[g - 1] + v"), True)
    assert [each.kind for each in shown["error"]] == ["out-of-bounds", "race"]


def test_a_race_with_the_checks_off_has_the_same_result():
    shown, done = under_both(launch_of("for i in range(3):;     y[(g * 7 + i) % n] += y[(g + 33) % n] + g"), False)
    assert done["launches"] == 1 and any(shown["buffers"][0])


LONG_LOOP = "v = 0; if {};     for i in range({}):;         if x[i & 63] & 4:;             v += i; "
RESTING = {
    "alone": LONG_LOOP.format("g >= 0:", 9000) + "y[g] = v",
    "while others go on": LONG_LOOP.format("t & 1:", "4090 + 4 * t") + "y[(g * 2) % n] = v + y[(g * 2 + 2) % n]",
    "before a barrier": LONG_LOOP.format("t == ctaid.x:", 5000) + "s[t] = v; sync(); y[g] = s[0]",
}


@pytest.mark.parametrize("body", RESTING.values(), ids=RESTING)
def test_a_long_loop_that_might_be_waiting_lets_the_others_run(body):
    """The clock shows whether both engines issued the same instructions in the same order."""
    _, done = under_both(launch_of(body + '; x[g] = asm("mov.u32 $0, %clock;", out=s32)', n=128), False)
    assert done["launches"] == 1


def test_cores_share_the_blocks_of_a_long_launch():
    body = (
        "v = g; for i in range(300):;     s[t] = v; " + "    sync();     v += s[(t + i) & 63] * 3;     sync(); y[g] = v"
    )
    assert under_both(launch_of(body, n=1 << 14), True)[1]["launches"] == 1


def test_compiled_code_and_numpy_take_turns_with_the_checks_off():
    body = "v = u32(g); for i in range(3):;     v = v * 3 + 1;     v ^= match.any.sync.b32(v & 3, 0xFFFFFFFF); y[g] = v"
    with small_batches():
        _, done = under_both(launch_of(body), False)
    assert done["launches"] == 0 and done["instructions in turns"] > 30
