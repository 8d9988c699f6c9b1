"""What the builder says about mistakes.

`diagnostics.txt` is a snapshot of each message with its line and caret. After a deliberate change, rewrite it with
`python -m tests.builder.test_diagnostics` and read the difference.
"""

import random
import re
from pathlib import Path

import numpy as np
import pytest

from ptxlab.base.errors import ArgumentError, CompileError
from ptxlab.builder import build, limits
from ptxlab.ptx import checker, parser
from tests.support.builder_tools import kernel_source
from tests.support.cuda_tools import EXAMPLES

SNAPSHOT = Path(__file__).with_name("diagnostics.txt")
PARAMETERS = "x: f32[n], A: s32[4, 4], w: u8[:], n: s32, u: u32, f: f32, d: f64, h: f16, p: pred"

BODIES = r"""
i = tidd.x
i = tid
i = tid.w
tid = tid.x; j = tid.y
i = threadIdx.x + blockIdx.y
i = cuda.grid(1)
i = cuda.blockDim.x
__syncthreads()
cuda.syncthreads()
t = cuda.shared.array(16, f32)
cuda.atomic.add(x, 0, 1)
atomicAdd(x[0], 1)
atomic_add(x, 0, 1)
atomic_add(f, 1)
f = math.sqrt(f)
f = np.exp(f)
f = math.erf(f)
f = sqrtf(f)
f = float(n)
u = __shfl_down_sync(0xFFFFFFFF, u, 1)
u = clock
if n > 0 && n < 9: pass
int i = 0
f = 1.0f
n++
add.s32 n, n, 1
if n > 0
x[0] = n / 2
f = f % 2
f = f ** n
n = f
total = 0; total += f
n = 1 << 70
n = 1 // 0
v = h + bf16(h)
v = b32(u) * f
v = exp(d)
v = bitcast(u64, f)
v = pack(h, f)
x[f] = 1
x[0, 1] = 1
A[0][1] = 1
x[1:3] = 0
x = 1
f = x + 1
n = x.shape[0]
n = len(w)
t = shared(f32, n)
t = shared(f32, 128, 128)
t = shared(16, f32)
t = local(f32)
v = [1, 2]
v = sync()
sync
n: f32 = 1
a, b = 1, 2, 3
return f
break
for v in x: pass
for j in range(f): pass
for j in unroll(n): pass
with guard(p): return
with guard(p): atomic_min(x[0], f)
v = shfl_down(f, 1, widht=8)
v = shfl_down(f, 1, width=3)
atomic_and(x[0], 1)
atomic_add(x[0], 1, order="aquire")
atomic_load(x[0], order="release")
atomic_add(x[0], d)
print(f"{f:x}")
assert n, f"n is {n}"
v = mul.u32(u, u)
v = mull.lo.u32(u, u)
v = add.s32(n, f)
v = add.s32(n, 0.5)
add.s32(n, n, 1)
v = ld.global.f32(u)
v = ld.shared.f32(x[0])
v = ld.global.f32([x + n])
a, b = ld.global.v4.f32(x[0])
st.global.v2.f32(x[0], f)
bra(n)
v = redux.sync.add.s32(n, 0xFFFFFFFF)
v = asm("add.s32 $0, $1, $2;", n, out=s32)
v = asm("mov.s32 $0, 1;", n, out=s32)
v = asm("add.s32 %0, %1, 1;", n, out=s32)
v = asm("add.s32 $0, %r1, 1;", out=s32)
v = asm("add.s32 $0, $1, 1", n, out=s32)
v = asm("mul.s32 $0, $1, 2;", n, out=s32)
v = asm("add.s32 $0, $1, 1;", f, out=s32)
asm("add.s32 $0, $0, 1;", n)
asm("add.s32 %0, %0, 1;" : "+r"(n))
v = ld.param.s32([n])
v = shfl_down(0xFFFFFFFF, u, 1)
x(0) = 1
i = gid.x()
N: const = 4
print("n = %d" % n)
f = sum(x)
sum += f
for j in reversed(range(4)): pass
v = (1, 2)[n]
print("é", é)
f = table
for j in unroll(10**9): pass
n = 2**10**9
"""

CELLS = [
    "",
    "x = 1\nprint(x)",
    "import math\ndef k(): pass",
    "@cuda.jit\ndef k(): pass",
    "__global__ void k() {}",
    "def k(x): pass",
    "def k(x: float): pass",
    "def k(x: f32[n]): pass",
    "def k(x: f32[n, :], n: s32): pass",
    "def k(x: f32[a], a: f32): pass",
    "def k(T: const): pass",
    "def k(n: s32 = 4, N: const = 2 * n): pass",
    "def k(A: f32[2, -(-n // 4)], n: s32): pass",
    "def f():\n    return i\ndef k(n: s32):\n    i = 1\n    n = f()",
    "def k(out: f32[4], in: f32[4]): pass",
    "def k(x: f32*, n: s32): pass",
    "def tanh(x: f32[4]):\n    x[0] = tanh(x[0])",
    "def k(n: s32):\n    n = f(n)\ndef f(v):\n    return v",
    "def f(v) -> s32:\n    return v\ndef k(a: f32):\n    a = f(a)",
    "def k(x: bf16[4]): pass",
    "def f(v):\n    return f(v)\ndef k(n: s32):\n    n = f(n)",
    "def f(v):\n    return v / 2\ndef k(n: s32):\n    n = f(n)",
    "def f(v):\n    if v:\n        return 1\ndef k(n: s32):\n    n = f(n)",
    "def f():\n    return n\ndef k(n: s32):\n    n = f()",
    "def k(x: f32[4], y: f32[4], n: s32):\n    while n:\n        x, y = y, x",
    "    def k(n: s32):\n    \tn = m",
]


def diagnostics():
    shown = []
    for source in [*(kernel_source(body, PARAMETERS) for body in BODIES.strip().split("\n")), *CELLS]:
        try:
            build(source, "sm_75" if "redux" in source or "bf16[" in source else None, {"table": np.zeros(3), "np": np})
            shown.append(f"no error in {source}\n\n")
        except CompileError as error:
            shown.append(f"{error}\n\n")
    return "".join(shown)


def test_each_mistake_is_told_as_in_the_snapshot():
    assert diagnostics() == SNAPSHOT.read_text("utf-8")


def test_an_unknown_const_is_an_argument_error():
    with pytest.raises(ArgumentError, match="did you mean `TILE`"):
        build("def k(TILE: const = 1): pass", consts={"TILES": 2})


DOUBLING = "def f0(v):\n    return v\n" + "".join(
    f"def f{n}(v):\n    return f{n - 1}(f{n - 1}(v))\n" for n in range(1, 30)
)
PAST_A_LIMIT = {
    "characters": "#" * (limits.SOURCE_CHARACTERS + 1),
    "brackets": kernel_source("n = " + "(" * 1000 + "n" + ")" * 1000, "n: s32"),
    "signs": kernel_source("n = " + "-" * 50_000 + "n", "n: s32"),
    "calls": kernel_source("n = " + "abs(" * 150 + "n" + ")" * 150, "n: s32"),
    "digits": kernel_source("n = " + "9" * 5000, "n: s32"),
    "shift": kernel_source("n = 1 << 10**9", "n: s32"),
    "default": "def k(n: s32 = 2**10**9): pass",
    "nested unrolling": kernel_source("for i in unroll(1000):\n    for j in unroll(1000):\n        pass", ""),
    "instructions": kernel_source(f"for i in unroll(9000):\n    asm('{'membar.gl;' * 100}')", ""),
    "inlining": DOUBLING + kernel_source("n = f29(n)", "n: s32"),
    "tuples": "A = 1, 1\n" + "A = A, A\n" * 100,
    "variables": kernel_source("\n".join(f"v{n} = 0" for n in range(1002)), ""),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_source_past_a_limit_is_refused(case):
    with pytest.raises(CompileError, match="the limit is"):
        build(PAST_A_LIMIT[case])


def test_long_flat_source_is_not_taken_for_deep():
    chain = "if n == 0:\n    n = 1\n" + "".join(f"elif n == {case}:\n    n = 2\n" for case in range(1, 200))
    ptx, _ = build(kernel_source(chain + "n = " + " + ".join(["n"] * 400), "n: s32"))
    assert ptx.count("add.s32") == 399


_TOKEN = re.compile(r"\w+|\s+|.")
_WORDS = """0 -1 1.5 1e999 2**64 True None "s" f"{n}" () (1,2) [n] [] {} x n f p h w A x[0] tid tid.x f32 u8 pred
f16x2 bf16 b64 const shared local len addr min fma cdiv pack unpack bitcast asm print range unroll guard shfl_up
ballot atomic_min atomic_cas mov.b64 ld.global.f32 setp.lt.s32 not and or if else in is lambda return break
* ** // << ~ - < == , : = += . ( ) [ ] \\ \0 é"""


_SOUND = """
v = min(f, 1.5) if p and n < 3 or u else abs(d) ** 2
a, b = unpack(pack(h, 1), f16); x[n] += a - -b
v = bitcast(u32, f) >> 3 & ~popc(n); w[v] = cdiv(u8(v), 2) % 7
v = atomic_min(w[n], 1, order="acquire") + atomic_cas(A[1, n], 0, p)
v = shfl_up(d, n, mask=ballot(p), width=8) * warp_sum(h) / floor(exp(f))
t = shared(f32, 4, 2); t[n, 1] = len(t); v = addr(t[0, 0])
lo, hi = mov.b64(d); v, p = shfl.sync.up.b32(lo, 1, 0, u)
st.global.v2.f32([x + 8], (f, ld.global.f32(x[n])))
v = asm("mad.lo.s32 $0, $1, $2, 1;", n, 3, out=s32)
print(n, f"{f:5.2f} {p}", (1, h), sep=""); assert 0 <= n < 4, "s"
for j in range(n, 0, -2): x[j] = fma(f, j, 1)
for j, k in ((1, f), (2, 3)): f = j * k
for j in unroll(1, 4): n = n + j if j in (1, 2) else 0
with guard(not p): v: f64 = 1; t = v, n
while n != u: n -= 1; continue
"""


def mutated(rng):
    if rng.random() < 0.8:
        lines = rng.choice([BODIES, _SOUND, _SOUND, _SOUND]).strip().split("\n")
        head, text = kernel_source("pass", PARAMETERS) + "    ", rng.choice(lines)
    else:
        head, text = "", rng.choice([*CELLS[1:], *(path.read_text() for path in EXAMPLES)])
    tokens, words = _TOKEN.findall(text), _WORDS.split()
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        position = rng.choice(
            [index for index, token in enumerate(tokens) if token[:1].isalnum() or rng.random() < 0.1] or [0]
        )
        tokens[position] = rng.choice(
            [rng.choice(words), rng.choice(words[:25]), rng.choice(tokens), f"{rng.choice(words)}({tokens[position]})"]
        )
    return head + "".join(tokens)


def fuzz(seeds):
    """The PTX of those that compile."""
    for seed in seeds:
        source = mutated(random.Random(seed))
        try:
            yield source, build(source)[0]
        except CompileError as error:
            assert 1 <= error.line <= source.count("\n") + 1 and error.column >= 1, source


def test_mangled_source_gives_a_compile_error_or_valid_ptx():
    built = [checker.check(parser.parse(ptx)) for _, ptx in fuzz(range(2000))]
    assert len(built) > 100


if __name__ == "__main__":
    SNAPSHOT.write_text(diagnostics(), "utf-8")
