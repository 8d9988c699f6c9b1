import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

import ptxlab
from ptxlab.notebook import magic
from tests.support.kernels import COPY, ENDLESS, example


def kernel(body, signature="y: f32[n], x: f32[n], a: f32 = 2, n: s32 = 100"):
    return ptxlab.compile(f"def answer({signature}):\n    {body}")


def test_a_right_kernel_passes(capsys):
    ptxlab.check(example("saxpy"), "y=a*x+y")
    assert capsys.readouterr().out == "`saxpy` passes all 10 cases.\n"


def test_several_extents_are_varied_apart():
    shapes = set()

    def reference(A, B):
        shapes.add((*A.shape, B.shape[1]))
        return A @ B

    ptxlab.check(example("matmul"), {"C": reference}, block="TILE, TILE", sizes=(1, 100), seeds=1)
    assert {(1, 1, 1), (100, 23, 19), (17, 100, 19), (17, 23, 100)} <= shapes and (100, 100, 100) not in shapes


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("if gid.x < min(n, 32): y[gid.x] = a * x[gid.x]", {}, r"(?s)n = 33.*y\[32\] was never written"),
        ("y[gid.x] = a * x[gid.x]", {"block": 32}, r"(?s)n = 1,.*out-of-bounds"),
        ("if gid.x < n: y[gid.x] = 0", {}, "input x"),
        ("if gid.x < n: y[gid.x] = a * abs(x[gid.x])", {}, "expected -"),
        ("if gid.x < n: y[gid.x] = 2 * x[gid.x]", {"args": {"a": lambda rng: rng.uniform(3, 4)}}, "a = 3"),
        ("pass", {}, "never written"),
    ],
)
def test_a_wrong_kernel_fails_at_the_smallest_case(body, options, message):
    with pytest.raises(AssertionError, match=message):
        ptxlab.check(kernel(body), "y=a*x", **options)


@pytest.mark.parametrize("type_", ["f32", "s32"])
def test_a_scalar_with_no_default_is_varied(type_):
    signature = f"y: f32[n], x: f32[n], a: {type_}, n: s32"
    ptxlab.check(kernel("if gid.x < n: y[gid.x] = a * x[gid.x]", signature), "y=a*x", sizes=[3])
    with pytest.raises(AssertionError):
        ptxlab.check(kernel("if gid.x < n: y[gid.x] = x[gid.x]", signature), "y=a*x", sizes=[3])


def test_args_set_consts():
    dtypes = set()
    ptxlab.check(ptxlab.compile(COPY), {"y": lambda x: dtypes.add(x.dtype.name) or x}, args={"T": np.int8}, sizes=[3])
    assert dtypes == {"int8"}


def test_a_race_fails_though_the_output_is_right():
    body = "s = shared(f32, 32); s[tid.x] = x[tid.x]; {}y[tid.x] = s[31 - tid.x]"
    signature = "y: f32[32], x: f32[32]"
    ptxlab.check(kernel(body.format("sync(); "), signature), "y=x[::-1]")
    with pytest.raises(AssertionError, match="race") as caught:
        ptxlab.check(kernel(body.format(""), signature), "y=x[::-1]")
    assert "wrong" not in str(caught.value)


def test_an_endless_kernel_fails():
    with pytest.raises(AssertionError, match="timeout"):
        ptxlab.check(ptxlab.compile(ENDLESS), "y=1", timeout=0.05)


def test_an_output_that_the_reference_does_not_read_starts_as_zeros():
    summing = kernel("for i in range(n): total[0] += x[i]", "total: f32[1], x: f32[n], n: s32")
    ptxlab.check(summing, {"total": lambda x: x.sum()}, grid=1, block=1, sizes=[{"n": 5}])


def test_plain_ptx_is_tried_at_each_size():
    plain, lengths = ptxlab.compile(ptxlab.compile(COPY).ptx), set()
    y, x, _ = (param.name for param in plain.params)
    ptxlab.check(plain, {y: x}, args={x: lambda rng: rng.random(7)}, sizes=[7])
    ptxlab.check(ptxlab.compile(COPY), {"y": lambda x: lengths.add(len(x)) or x})
    ptxlab.check(plain, f"{y}={x}")
    assert lengths == {1, 31, 32, 33, 1000}


def test_instructions_can_be_demanded():
    saxpy = example("saxpy")
    ptxlab.check(saxpy, "y=a*x+y", sizes=[1], uses=["ld.global", "mul.f32"], avoids="fma")
    with pytest.raises(AssertionError, match="must use `fma`"):
        ptxlab.check(saxpy, "y=a*x+y", sizes=[1], uses="fma")
    with pytest.raises(AssertionError, match=r"without `mul.f32`, and line 5 has `mul.rn.f32`"):
        ptxlab.check(saxpy, "y=a*x+y", sizes=[1], avoids="mul.f32")


def test_counters_can_be_demanded():
    transpose, options = example("transpose"), {"block": (32, 32), "at_most": {"bank_conflicts": 0}}
    ptxlab.check(transpose.specialize(PAD=1), "B=A.T", **options)
    with pytest.raises(AssertionError, match=r"(?s)right result.*bank_conflicts is 3,968, most of all on line 7"):
        ptxlab.check(transpose, "B=A.T", **options)
    ptxlab.check(example("saxpy"), "y=a*x+y", at_most={"global_sectors": "3 * cdiv(n, 8)"})


def test_a_changed_signature_fails():
    with pytest.raises(AssertionError, match="no array `out`"):
        ptxlab.check(example("saxpy"), {"out": np.zeros(1)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at_most": {"bank_conflict": 0}}, "bank_conflicts"),
        ({"at_most": {"bank_conflicts": None}}, "is a number"),
        ({"avoids": "atomm"}, "`atom`"),
        ({"avoids": "ld.globl"}, "`global`"),
        ({"uses": 3}, "name instructions"),
        ({"seeds": 0}, "seeds"),
        ({"sizes": 5}, "sizes"),
        ({"sizes": [{"n": -1}]}, "sizes"),
        ({"rtol": -1}, "rtol"),
        ({"timeout": 0}, "timeout"),
        ({"signature": "y: f33[n]"}, "signature: "),
    ],
)
def test_a_mistake_in_the_exercise_is_not_the_students(options, message):
    with pytest.raises(ptxlab.ArgumentError, match=message):
        ptxlab.check(example("saxpy"), "y=a*x+y", **options)


STATED = "y: f32[n], x: f32[n], a: f32 = 3, n: s32"
SCALE = "if gid.x < n: y[gid.x] = a * x[gid.x]"


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("y: f32[4], x: f32[n], a: f32, n: s32", r"its `y` is f32\[4\], not f32\[n\]"),
        ("y: f32[n], x: f16[n], a: f32, n: s32", r"its `x` is f16\[n\], not f32\[n\]"),
        ("y: f32[n], x: f32[n], a: f32, n: const = 1", "its `n` is a const"),
        ("y: f32[n], x: f32[n], a: f32, n: u8", "its `n` is u8, not s32"),
        ("x: f32[n], y: f32[n], a: f32, n: s32", "it has `x` in place of `y`"),
        ("y: f32[n], x: f32[n], a: f32, n: s32, m: s32", "it has `m` as well"),
    ],
)
def test_a_kernel_must_have_the_stated_signature(signature, message):
    with pytest.raises(AssertionError, match=message):
        ptxlab.check(kernel(SCALE, signature), "y=a*x", signature=STATED)


def test_the_stated_defaults_and_constants_count_and_the_students_do_not():
    lazy = kernel("if gid.x < n: y[gid.x] = 0", "y: f32[n], x: f32[n] = 0, a: f32 = 0, n: s32 = 1")
    ptxlab.check(lazy, "y=a*x")
    with pytest.raises(AssertionError, match=r"a = 3\.0"):
        ptxlab.check(lazy, "y=a*x", signature=f"def answer({STATED}):")
    assert lazy.params[2].default == "0"
    first = kernel("y[0] = x[0]", "y: f32[N], x: f32[N], N: const = 1")
    with pytest.raises(AssertionError, match="N = 8"):
        ptxlab.check(first, "y=x", signature="y: f32[N], x: f32[N], N: const = 8")


def test_plain_ptx_is_held_to_the_stated_widths():
    plain = kernel(SCALE).ptx
    ptxlab.check(ptxlab.compile(plain), "y=a*x", signature=STATED, sizes=[3])
    with pytest.raises(AssertionError, match=r"its `n` is \.s32, not s64"):
        ptxlab.check(ptxlab.compile(plain), "y=a*x", signature=STATED.replace("s32", "s64"))


def test_outputs_start_as_garbage_only_under_a_signature_that_gives_them_no_value(capsys):
    adding = kernel(SCALE.replace("] =", "] +="))
    ptxlab.check(adding, "y=a*x", sizes=[3])
    assert "It reads `y`" in capsys.readouterr().out
    with pytest.raises(AssertionError, match="garbage"):
        ptxlab.check(adding, "y=a*x", signature=STATED)
    stated = "bins: s32[16], x: s32[n], n: s32"
    counting, reference = kernel("if gid.x < n: atomic_add(bins[x[gid.x]], 1)", stated), "bins=np.bincount(x, None, 16)"
    ptxlab.check(counting, reference)
    ptxlab.check(counting, reference, signature=stated.replace("[16]", "[16] = 0"), sizes=[40])


def test_a_strict_check_has_ends_ties_sorted_inputs_and_full_blocks():
    seen = []
    stated = "y: s32[n], x: s32[n], n: s32"
    copy = kernel("if gid.x < n: y[gid.x] = x[gid.x]", stated)
    reference = {"y": lambda x: seen.append(x.tolist()) or x}
    ptxlab.check(copy, reference, signature=stated, args="x=rng.integers(-10**9, 10**9, n)", block=96)
    full = [x for x in seen if len(x) == 96]
    assert all(-(10**9) <= value < 10**9 for x in seen for value in x)
    assert any({-(10**9), 0, 10**9 - 1} <= set(x) for x in full) and any(len(x) == 97 for x in seen)
    assert any(x == sorted(x) for x in full) and any(x == sorted(x, reverse=True) for x in full)


def test_a_warning_is_told_and_does_not_fail(capsys):
    ptxlab.check(kernel("y[0] = 1", "y: s32[1]"), "y=1", block=64)
    assert "passes all 2 cases.\nline 2: warning (" in capsys.readouterr().out


@pytest.mark.parametrize(
    "source",
    [
        "def helper(v):\n    return v\ndef answer(y: f32[1])\n    y[0] = helper(1)",
        "dfe answer(y: f32[1]):\n    pass",
        "def answer(y: f32[1]):\n    y[0] = late(1)\ndef late(v):\n    return v",
        ".visible .entry answer() { ret }",
        "__global__ void answer(float *y) {}",
    ],
)
@pytest.mark.parametrize("flags", ["", "--allow-errors", "--gird 2"])
@pytest.mark.parametrize("had_compiled", [False, True])
def test_a_kernel_that_did_not_compile_fails(source, flags, had_compiled):
    shell = SimpleNamespace(user_ns={"answer": kernel("y[0] = 1", "y: f32[1]")} if had_compiled else {})
    with contextlib.suppress(ptxlab.Error):
        magic.run_cell(shell, flags, source)
    with pytest.raises(AssertionError, match="`answer` did not compile"):
        ptxlab.check(shell.user_ns["answer"], "y=1")
    with pytest.raises(ptxlab.CompileError, match="`answer` did not compile"):
        shell.user_ns["answer"].launch(np.zeros(1, np.float32))
    assert "helper" not in shell.user_ns
