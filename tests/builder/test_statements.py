"""Control flow, variables and helpers. `test_random_kernels` covers how they combine."""

import numpy as np
import pytest

import ptxlab
from tests.support.builder_tools import instructions, kernel_source, mnemonics, outputs, run


@pytest.mark.parametrize("bounds", [(5,), (2, 9, 3), (9, 2, -3), (3, 3), (5, 0), (0, 5, -1), (-3, 2)])
def test_range_counts_as_python_does(bounds):
    names = "abc"[: len(bounds)]
    scalars = {name: ("s32", value) for name, value in zip(names, bounds, strict=True)}
    expected = [len(range(*bounds)), sum(range(*bounds))]
    for loop in (f"range({', '.join(names)})", f"range{bounds}", f"unroll{bounds}"):
        assert outputs(f"for j in {loop}:\n    out[0] += 1\n    out[1] += j", count=2, **scalars) == expected


def test_a_range_that_ends_near_the_top_of_its_type_does_not_wrap():
    assert outputs("for j in range(0, 2**31 - 1, 2**30):\n    out[0] += 1") == [2]


def test_nor_does_one_whose_end_is_a_local_constant():
    assert outputs("stop = 2**31 - 1\nfor j in range(0, stop, 2**30):\n    out[0] += 1") == [2]


@pytest.mark.parametrize("bounds", ["5, 0, -u", "5, 0, -u32(2)", "u + 3, 0, -u", "1, 6, -(-2)"])
def test_a_negated_unsigned_step_counts_down(bounds):
    assert outputs(f"for j in range({bounds}):\n    out[0] += j", u=("u32", 2)) == [9]


@pytest.mark.parametrize(
    "loop",
    [
        "for j in range(4):\n    total += j",
        "for j in unroll(4):\n    total = total + j",
        "while total < 3:\n    total = 5",
        "while p:\n    i = total\n    for total in range(2):\n        pass",
    ],
)
def test_a_loop_cannot_carry_a_constant_from_outside(loop):
    with pytest.raises(ptxlab.CompileError, match="make it a variable before the loop"):
        instructions(loop, names={"total": 0})
    assert instructions(f"total = total\n{loop}", names={"total": 0})


def test_an_underscore_that_is_read_is_an_ordinary_variable():
    assert outputs("_ = 1\nfor j in range(3):\n    out[0] += _\n    _ = 2") == [5]
    assert outputs("out[0], _ = 1, 2.0\n_, out[0] = u64(1), 3") == [3]


def test_an_unsigned_range_can_count_down_past_zero():
    assert outputs("for j in range(u, -1, -1):\n    out[0] += j + 1", u=("u32", 3)) == [10]


def test_the_body_cannot_change_the_count():
    body = "for j in range(n):\n    j += 10\n    n -= 1\n    out[0] += 1\nout[1] = n"
    assert outputs(body, count=2, n=("s32", 4)) == [4, 0]


def test_a_loop_variable_keeps_its_last_value():
    assert outputs("for j in range(4):\n    pass\nfor k in (7, 8):\n    pass\nout[0], out[1] = j, k", count=2) == [3, 8]


def test_two_loops_may_use_one_name_for_two_types():
    body = "for j in range(u):\n    out[0] += 1\nfor j in range(-2, 0):\n    out[1] += j < 0"
    assert outputs(body, count=2, u=("u32", 3)) == [3, 2]


def test_a_loop_that_borrows_a_name_leaves_its_type_alone():
    body = "v = 0.5\nfor v in range(2):\n    pass\nelse:\n    v = 3\nout[0] = v / 2"
    assert outputs(body, "f32") == [1.5]


def test_the_variables_of_an_unrolled_loop_are_fresh_in_each_copy():
    assert outputs("for T in (s32, f32):\n    v = T(2.5)\n    out[0] += v", "f32") == [4.5]
    with pytest.raises(ptxlab.CompileError, match="`last`"):
        instructions("for k in unroll(2):\n    if k:\n        i = last\n    last = k")


def test_a_tuple_loop_takes_values_and_pairs():
    body = "for v in (a, a + 1):\n    a = 0\n    out[0] += v\nfor j, w in ((1, 10), (2, 20)):\n    out[j] = w"
    assert outputs(body, count=3, a=("s32", 5)) == [11, 10, 20]


def test_an_if_on_a_constant_keeps_only_the_taken_arm():
    assert mnemonics("if 2 > 3:\n    undefined()\nelif f32 == f32:\n    i += 1\nelse:\n    sync()") == ["add.s32"]


def test_tuple_assignment_reads_before_it_writes():
    body = "a, b = b, a + b\nout[0], out[1] = a, b\nj = 2\nout[j], j = 9, 3\nt = a, b\nt = t[1], t[0]\nout[j] = t[1]"
    assert outputs(body, count=4, a=("s32", 1), b=("s32", 2)) == [2, 3, 9, 2]


def test_a_copy_does_not_follow_its_original():
    assert outputs("b = a\nc = u32(a)\na += 1\nout[0], out[1] = b, c", count=2, a=("s32", 1)) == [1, 1]


@pytest.mark.parametrize(
    "body",
    [
        "if p:\n    v = 1\ni = v",
        "while p:\n    v = 1\ni = v",
        "for j in range(i):\n    pass\ni = j",
        "with guard(p):\n    v = 1\ni = v",
        "if p:\n    v = 1\nelse:\n    i = v",
        "v: s32\ni = v",
        "for j in range(4):\n    if p:\n        break\n    v = 1\ni = v",
    ],
)
def test_reading_what_a_path_leaves_unassigned_is_an_error(body):
    with pytest.raises(ptxlab.CompileError, match="assigned") as error:
        instructions(body, names={"v": 3, "j": 3})
    assert error.value.line == body.count("\n") + 2


@pytest.mark.parametrize(
    "body",
    [
        "if p:\n    v = 1\nelse:\n    v = 2",
        "if p:\n    return\nelse:\n    v = 2",
        "if p:\n    trap()\nelse:\n    v = 2",
        "while True:\n    v = 1\n    if p:\n        break",
    ],
)
def test_a_variable_assigned_on_every_path_can_be_read(body):
    assert instructions(f"{body}\nx[0] = v")[-1].startswith("st.global")


@pytest.mark.parametrize(
    "value",
    [
        "x[i] if i < 3 else 0",
        "i < 3 and x[i]",
        "0 if i >= 3 or x[i] == 0 else x[i]",
        "x[i] if 0 <= i < 3 > x[i] - 9 else 0",
    ],
)
@pytest.mark.parametrize("guard", ["if True", "with guard(i >= 0)"])
def test_short_circuits_never_touch_memory_past_the_end(value, guard):
    out = np.ones(8, np.int32)
    run(
        kernel_source(f"i = tid.x\n{guard}:\n    out[i] = {value}", "out: s32[8], x: s32[3]"),
        out,
        np.int32([4, 5, 6]),
        threads=8,
    )
    assert out.tolist() == [4, 5, 6, 0, 0, 0, 0, 0]


def test_a_guard_has_no_branch():
    assert mnemonics("with guard(i < 4 and x[i] > 0):\n    f = x[0] * 2") == [
        *("setp.lt.s32", "@mul.wide.s32", "@add.s64", "@ld.global.f32", "@setp.gt.f32", "@ld.global.f32", "@mul.rn.f32")
    ]


def test_a_guard_is_read_once():
    assert outputs("with guard(p):\n    p = False\n    out[0] = 1", p=("pred", True)) == [1]


def test_nested_guards_both_apply():
    body = "i = tid.x\nwith guard(i > 0):\n    with guard(not i == 2):\n        out[i] = 1"
    assert outputs(body, count=4, threads=4) == [0, 1, 0, 1]


HELPERS = """
def bump(v):
    v += 1
    return v

def swap(a, b):
    return b, a

def put(x, j, v=7):
    x[j] = v

def sign(v):
    if v < 0:
        return -1
    if v > 0:
        return v / v
    return 0

def scratch(T, n):
    room = local(T, n)
    room[n - 1] = len(room)
    return room
"""


def test_helpers_take_scalars_by_value_and_arrays_by_reference():
    body = "b = bump(a)\na, b = swap(a, b)\nput(out, 0, a)\nput(out, v=b, j=1)\nput(out, 2)"
    assert outputs(body, count=3, helpers=HELPERS, a=("s32", 1)) == [2, 1, 7]


def test_helpers_are_generic():
    body = "out[0], out[1], out[2] = bump(f) + bump(1), sign(f) + 10 * sign(-f), scratch(u8, 3)[2]"
    assert outputs(body, "f32", 3, helpers=HELPERS, f=("f32", 0.5)) == [3.5, -9, 3]


@pytest.mark.parametrize(
    ("result", "first", "second", "use", "expected"),
    [
        ("f64", "0.1", "0.2", "f(p) + 0", 0.1),
        ("f64", "0.1 if p else 0.3", "0.2", "f(p) + 0", 0.1),
        ("s32", "1", "2", "f(p)", 1),
        ("s64", "-1", "u32(1)", "f(p)", -1),
        ("T", "200", "2", "f(p, s8)", -56),
        ("(f64, s32)", "0.1, 1", "0.2, 2", "f(p)[0]", 0.1),
        ("tuple[f64, s32]", "0.1, 1", "0.2, 2", "f(p)[0]", 0.1),
    ],
)
def test_each_result_takes_the_type_of_the_annotation(result, first, second, use, expected):
    for body in (f"if p:\n        return {first}\n    return {second}", f"return {first}"):
        helper = f"def f(p, T=f32) -> {result}:\n    {body}"
        assert outputs(f"out[0] = {use}", "f64", helpers=helper, p=("pred", True)) == [expected]


def test_a_helper_takes_annotated_arrays_and_constants():
    helper = "def last(x: T[:], N: const, T=s32):\n    return x[N - 1] + len(local(T, N))"
    assert outputs("n = 1\nout[1] = 5\nout[0] = last(out, n + 1)", count=2, helpers=helper) == [7, 5]


def test_a_helper_that_reads_the_notebook_s_namesake_of_a_parameter_gets_a_warning():
    source = "def f():\n    return n + m\ndef k(n: s32):\n    n = f()"
    (warning,) = ptxlab.compile(source, constants={"n": 1, "m": 2})._record.info.warnings
    assert (warning.line, "notebook's `n`" in warning.message) == (2, True)


def test_constants_of_the_cell_the_parameters_and_the_notebook():
    source = """
        ONE: u64 = 1
        def k(out: f64[4], A: const = 2 * B, B: const = out.size, C: const = 1 / 3):
            out[0], out[1], out[2], out[3] = ONE << 40, A, C, T(W[1][0]) + FLAG
    """
    out = np.zeros(4)
    run(source, out, constants={"T": np.int16, "W": (1, (2.5,)), "FLAG": True, "out": out})
    assert out.tolist() == [2**40, 8, 1 / 3, 3]


def test_names_are_looked_up_in_order():
    source = """
        A = 2
        inf = 3
        def k(out: s32[4]):
            tid = tid.x
            out[0], out[1], out[2], out[3] = tid, A, inf, B + min(5, 6)
    """
    kernel = ptxlab.compile(source, constants={"A": 20, "B": np.int64(30), "min": 1, "tid": 9, "unused": object()})
    out = np.zeros(4, np.int32)
    kernel[1, 1](out)
    assert out.tolist() == [0, 2, 3, 35]
    assert kernel._record.info.captured == {"B": 30}


def test_a_local_assigned_once_from_a_constant_serves_as_an_extent():
    body = "n = 4\nm = 2 * n\nt = shared(s32, m + 1)\nfor j in unroll(n):\n    out[0] += len(t)"
    assert outputs(body) == [36]


@pytest.mark.parametrize("line", ["m = n if n > 2 else 1", "m = 33 - clz(n)", "m: s64 = n", "N, m = 1, N + n - 8"])
def test_so_does_one_computed_from_it(line):
    assert outputs(f"n = 4\n{line}\nout[0] = len(local(s32, m))", helpers="N = 8") == [4]


def test_an_extent_outlasts_a_change_to_its_parameter():
    a = np.zeros((2, 3), np.int32)
    run(kernel_source("n = 100\nA[1, 2] = len(A) + n", "A: s32[m, n], m: s32, n: s32"), a, 2, 3)
    assert a[1, 2] == 102


def test_len_computes_an_extent_from_the_parameters_as_they_came():
    x = np.zeros(2, np.int32)
    run(kernel_source("n = 100\nx[0] = len(x)", "x: s32[cdiv(n, 4)], n: s32"), x, 5)
    assert x[0] == 2


@pytest.mark.parametrize("index", ["0, 3", "1, -1", "2, 0", "j, j + 2"])
@pytest.mark.parametrize("array", ["A", "shared(s32, 2, 3)", "local(s32, 2, 3)"])
def test_an_index_is_checked_by_axis(array, index):
    source = kernel_source(f"B = {array}\nB[{index}] = 1", "A: s32[2, n], n: s32, j: s32")
    with pytest.raises(ptxlab.LaunchError) as error:
        run(source, np.zeros((2, 3), np.int32), 3, 1)
    assert (error.value.findings[0].kind, error.value.findings[0].line) == ("out-of-bounds", 3)


def test_every_mix_of_constant_and_run_time_indices_and_extents():
    cube = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    indices = [f"{a}, {b}, {c}" for a in ("1", "i") for b in ("2", "j") for c in ("3", "u8(j + 1)")]
    for extents in ("2, 3, 4", "2, j + 1, 4", ":, 3, 2 * j", "i + 1, j + 1, 4 * i"):
        out = np.zeros(8, np.int32)
        body = "\n".join(f"out[{n}] = A[{index}]" for n, index in enumerate(indices))
        run(kernel_source(body, f"out: s32[8], A: s16[{extents}], i: s32, j: u64"), out, cube, 1, 2)
        assert out.tolist() == [23] * 8


def test_print():
    body = """
        print("i", i, f, d, h, l, u, p, 100, "%s é")
        print(f"{i:4d}|{f:.2f}|{u:#x}|{i=}|{i:<3}|{2 * 3}", (i, 1), sep=";", end="!")
        print()
    """
    parameters = "i: s32, f: f32, d: f64, h: f16, l: s64, u: u32, p: pred"
    stdout = run(kernel_source(body, parameters), -3, 0.1, 1 / 3, 1.5, -(2**40), 2**32 - 1, True).stdout
    assert stdout == (
        "i -3 0.1 0.333333333333333 1.5 -1099511627776 4294967295 1 100 %s é\n"
        "  -3|0.10|0xffffffff|i=-3|-3 |6;(-3, 1)!\n"
    )


def test_a_constant_pair_prints_as_a_pair():
    assert run(kernel_source("v = f16x2(1.5)\nprint(v, f16x2(1.5))", "")).stdout == "(1.5, 1.5) (1.5, 1.5)\n"


@pytest.mark.parametrize(("message", "shown"), [(', "100% wrong"', "100% wrong"), ("", "tid.x < 5")])
def test_assert_stops_the_kernel(message, shown):
    source = kernel_source(f"pass\nassert tid.x < 5{message}", "")
    run(source, threads=5)
    with pytest.raises(ptxlab.LaunchError) as error:
        run(source, threads=6)
    (finding,) = error.value.findings
    assert (finding.kind, finding.line, finding.thread) == ("assert", 3, (5, 0, 0))
    assert shown in finding.message
