"""Folding never changes a result: an expression is the same whichever of its leaves are constants."""

import random

import numpy as np
import pytest

import ptxlab
from ptxlab.builder import build
from tests.support.builder_tools import kernel_source, mnemonics, outputs

DTYPES = {"pred": np.bool_, "u8": np.uint8, "s16": np.int16, "s32": np.int32, "u32": np.uint32}
DTYPES |= {"s64": np.int64, "u64": np.uint64, "f32": np.float32, "f64": np.float64}
RANKS = [np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64]
ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply}
BITWISE = {"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor}
RELATIONS = {"<": np.less, "<=": np.less_equal, "==": np.equal, "!=": np.not_equal}


def widened(*values):
    """In their common type, by the table of docs/language.md."""
    dtype = max((type(v) if type(v) in RANKS else np.int32 for v in values), key=RANKS.index)
    return [value.astype(dtype) for value in values]


def joined(a, b):
    return (a, b) if type(a) is type(b) else widened(a, b)


class Expressions:
    """Each is a pair: text, with `{n}` for the nth leaf, and the value that NumPy gives it."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.leaves = []

    def leaf(self, types=tuple(DTYPES)):
        name = self.rng.choice(types)
        if name[0] in "su":
            limits = np.iinfo(DTYPES[name])
            edges = [0, 1, 8, 31, 33, -1, -8, 2**32, 2**24 + 1, limits.min, limits.max]
            value = self.rng.choice([edge for edge in edges if limits.min <= edge <= limits.max])
        else:
            value = self.rng.choice([0, 1] if name == "pred" else [0.0, 0.1, -2.5, 3e9])
        self.leaves.append((name, DTYPES[name](value)))
        return f"{{{len(self.leaves) - 1}}}", self.leaves[-1][1]

    def any(self, depth):
        if not depth:
            return self.leaf()
        (s, a), (t, b) = self.any(depth - 1), self.any(self.rng.randrange(depth))
        kinds = ["if", "if", "and", "or", "negate", "min", *ARITHMETIC, self.rng.choice(list(RELATIONS))]
        if all(value.dtype.kind in "iu" for value in (a, b)):
            kinds += [*BITWISE, "<<", ">>", ">>", "popc"]
        kind = self.rng.choice(kinds)
        if kind == "if":
            test, truth = self.any(self.rng.randrange(2))
            return f"({s} if {test} else {t})", joined(a, b)[0 if truth else 1]
        if kind in ("and", "or"):
            return f"({s} {kind} {t})", joined(a, b)[0 if bool(a) == (kind == "or") else 1]
        if kind == "negate":
            return f"(-{s})", np.negative(*widened(a))
        if kind == "min":
            return f"min({s}, {t})", np.fmin(*widened(a, b))
        if kind == "popc":
            (a,) = widened(a)
            return f"popc({s})", np.bitwise_count(a.view(f"u{a.itemsize}")).astype(np.int32)
        if kind in ("<<", ">>"):
            (a,), (t, b) = widened(a), self.leaf(("u8", "u32", "u64"))
            amount = min(b.astype(np.uint32), 64)
            return f"({s} {kind} {t})", (np.left_shift if kind == "<<" else np.right_shift)(a, type(a)(amount))
        return f"({s} {kind} {t})", {**ARITHMETIC, **BITWISE, **RELATIONS}[kind](*widened(a, b))


def check_seed(seed):
    made = Expressions(seed)
    with np.errstate(all="ignore"):
        text, value = made.any(3)
    out = "f64" if value.dtype.kind == "f" else "s64"
    lines = []
    for index, share in enumerate((0, 0.5, 0.5, 1)):
        constants = [made.rng.random() < share for _ in made.leaves]
        leaves = [f"{t}({v.item()!r})" if constants[n] else f"a{n}" for n, (t, v) in enumerate(made.leaves)]
        lines.append(f"out[{index}] = {out}({text.format(*leaves)})")
    scalars = {f"a{n}": leaf for n, leaf in enumerate(made.leaves)}
    results = outputs("\n".join(lines), out, len(lines), **scalars)
    np.testing.assert_array_equal(results, value.astype(DTYPES[out]), f"seed {seed}: {lines}, {scalars}")


def test_random_expressions_give_numpys_value_whichever_leaves_are_constants():
    for seed in range(200):
        check_seed(seed)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("s64((u if {c} else -n) >> 1)", 2147483644),
        ("s64(({c} and u or -n) >> 1)", 2147483644),
        ("s64(((u, 0) if {c} else (-n, 0))[0] >> 1)", 2147483644),
        ("s64((0 if {c} else 2147483647) + 1)", -(2**31)),
        ("s64(0 + (0.5 if {c} else 16777217))", 16777216),
    ],
)
@pytest.mark.parametrize("condition", ["n < 0", "False"])
def test_a_constant_condition_gives_the_type_of_a_run_time_one(expression, value, condition):
    assert outputs(f"out[0] = {expression.format(c=condition)}", "s64", u=("u32", 1), n=("s32", 8)) == [value]


def test_the_skipped_operand_leaves_no_trace():
    helper = "def noisy(x):\n    print(x[0], bf16(1))\n    s = shared(f32, 4)\n    return x[0] if x[1] else s[0]\n"
    skipping, plain = (
        build(helper + kernel_source(f"y[0] = {value}", "y: f32[1], x: f32[2]"))
        for value in ("noisy(x) if False else 2.0", "2.0")
    )
    assert skipping[0].replace("noisy(x) if False else ", "") == plain[0]
    assert skipping[1].params == plain[1].params


def test_a_skipped_operand_need_not_compile():
    assert outputs("t = (4, 5)\nfor k in unroll(3):\n    out[k] = t[k] if k < 2 else 6", count=3) == [4, 5, 6]


def test_with_no_run_time_form_the_taken_operand_gives_the_type():
    assert mnemonics("x[0] = f32((d if f32 == f64 else f) * f)") == ["mul.rn.f32", "st.global.f32"]
    assert outputs("out[0] = TINY", "f64", helpers="TINY = 1e-300 if True else 0.0") == [1e-300]
    source = "def k(y: f16[1], v: f32, HALF: const = True):\n    w = f16(v) if HALF else v\n    y[0] = w"
    (warning,) = build(source)[1].warnings
    assert warning.line == 2 and "is f16 only because" in warning.message
    y = np.zeros(1, np.float16)
    ptxlab.compile(source).launch(y, 1.5, backend="sim")
    assert y[0] == 1.5
