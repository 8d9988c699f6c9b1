"""The PTX as a reader sees it, and what `KernelInfo` says about it."""

import re

import ml_dtypes
import numpy as np
import pytest

from ptxlab.base.errors import CompileError
from ptxlab.base.info import ArrayInfo, Held, Subscript
from ptxlab.builder import build, complete
from ptxlab.ptx.types import TYPES
from tests.support.builder_tools import instructions, kernel_source, mnemonics, one_module
from tests.support.cuda_tools import EXAMPLES, assert_assembles
from tests.support.kernels import example_source

SCALE = """\
.version 6.3
.target sm_75
.address_size 64

.visible .entry scale(
    .param .u64 y,
    .param .s32 n
)
{
    .reg .pred %p<2>;
    .reg .b32 %r<3>;
    .reg .b64 %rd<5>;
    .reg .f32 %f<3>;

    // def scale(y: f32[n], n: s32, K: const = 3):
    ld.param.u64       %rd1, [y];
    cvta.to.global.u64 %rd2, %rd1;
    ld.param.s32       %r1, [n];

    // i = tid.x
    mov.u32            %r2, %tid.x;

    // if i < n:
    setp.lt.s32        %p1, %r2, %r1;
    @!%p1 bra          $if1_end;

    // y[i] *= K - 1  # caf\\xe9
    mul.wide.s32       %rd3, %r2, 4;
    add.s64            %rd4, %rd2, %rd3;
    ld.global.f32      %f1, [%rd4];
    mul.rn.f32         %f2, %f1, 0f40000000;
    st.global.f32      [%rd4], %f2;

$if1_end:
    // end of scale
    ret;
}
"""


def test_a_whole_kernel():
    ptx, info = build(
        "def scale(y: f32[n], n: s32, K: const = 3):\n    i = tid.x\n    if i < n:\n        y[i] *= K - 1  # café"
    )
    assert ptx == SCALE
    assert info.variables == {"%rd2": "y", "%r1": "n", "%r2": "i"}
    assert info.source_lines == {16: 1, 17: 1, 18: 1, 21: 2, 24: 3, 25: 3, 28: 4, 29: 4, 30: 4, 31: 4, 32: 4, 36: 1}
    element = Subscript("y", (Held("%r2", "s32"),), (Held("%r1", "s32"),))
    assert info.accesses == {30: element, 32: element}
    assert info.covered == "y"


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_the_examples_assemble(arch):
    assert_assembles(one_module([build(path.read_text())[0] for path in EXAMPLES]), arch)


@pytest.mark.parametrize(
    "body",
    [
        "i = i * 2 + u",
        "f = x[i]",
        "f = x[i] if p else f + 1",
        "i, u = i + 1, u * 2",
        "p = i < 3 and p",
        "d = fma(d, d, 1)",
    ],
)
def test_no_mov_stands_between_a_result_and_its_variable(body):
    assert not [each for each in mnemonics(body) if each.startswith("mov")]


def test_nothing_is_merged_or_dropped():
    assert mnemonics("a = i * 1\nb = i * 1\nc2 = x[0] + 0.0") == [
        "mul.lo.s32",
        "mul.lo.s32",
        "ld.global.f32",
        "add.rn.f32",
    ]


def test_labels_are_named_for_their_construct():
    body = """
        for j in range(i):
            while p:
                if f:
                    continue
                elif d:
                    i = 1
                else:
                    break
    """
    labels = [line for line in instructions(body) if line.endswith(":")]
    assert labels == ["$for1:", "$while1:", "$if1_else:", "$if1_end:", "$while1_end:", "$for1_end:"]


@pytest.mark.parametrize(
    ("body", "parameters", "arch", "header"),
    [
        ("pass", "", None, "6.3 sm_75"),
        ("f = tanh(f)", "f: f32", None, "7.0 sm_75"),
        ("pass", "x: bf16[1]", None, "7.0 sm_80"),
        ("f = b", "f: f32, b: bf16", None, "7.1 sm_80"),
        ("b = add.bf16(b, b)", "b: bf16", None, "7.8 sm_90"),
        ("pass", "", "sm_120", "8.7 sm_120"),
    ],
)
def test_the_header_asks_for_no_more_than_the_kernel_needs(body, parameters, arch, header):
    ptx, _ = build(kernel_source(body, parameters), arch)
    assert " ".join(ptx.split()[1:4:2]) == header
    assert_assembles(ptx, header.split()[1])


def test_a_target_below_the_lowest_is_refused():
    with pytest.raises(CompileError, match="sm_75"):
        build("def k(): pass", "sm_70")


def test_names_that_ptxas_would_reject_are_renamed():
    source = """
        def A7(WARP_SZ: s32, _: s32, function_name: f32[1], größe: s32, vprintf: s32):
            inlined_at = shared(f32, 1)
            inlined_at[0] = function_name[größe]
            print(_)
    """
    ptx, info = build(source)
    assert (info.name, [param.name for param in info.params]) == (
        "A7",
        ["WARP_SZ", "_", "function_name", "größe", "vprintf"],
    )
    assert f".entry {info.entry}(" in ptx
    assert_assembles(ptx)


def test_parameters_are_described_without_the_cell():
    source = """
        N, DROP = 8, -1
        def k(a: T[cdiv(n, 2 * W), N], b: u8[:], c: s32[W] = np.full(W, DROP ** 2), d: f32[1] = N, e: f32[1] = 0,
              n: s32 = N, W: const = M + 1, T: const = f16, Q: const = int(np.sqrt(W + 1))):
            c[tid.x] = b[0]
            atomic_add(d[0], 1)
            p = addr(e[0])
    """
    _, info = build(source, names={"M": 2})
    a, b, c, d, e, n, w, t, q = info.params
    assert (a.type, a.extents, b.extents, c.extents) == ("f16", ("cdiv(n, 6)", "8"), (None,), ("3",))
    assert (eval(c.default, {"np": np, "W": 1}), eval(n.default)) == ([1], 8)
    assert (w.value, t.value, q.value, info.captured) == (3, TYPES["f16"], 2, {"M": 2})
    flags = [(each.loaded, each.stored, each.atomic, each.address_taken) for each in (b, c, d, e)]
    assert flags == [tuple(row == column for column in range(4)) for row in range(4)]


@pytest.mark.parametrize("given", [TYPES["bf16"], "bf16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)])
def test_a_const_type_can_be_given_in_several_ways(given):
    assert build(example_source("spmv"), consts={"T": given})[1].params[0].type == "bf16"


@pytest.mark.parametrize(
    ("body", "covered"),
    [
        ("a[ctaid.x] = 1\ni = gid.x * 2\nb[i + 1] = 1\na[i] = 1", "b"),
        ("a[b[tid.x]] = 1", None),
        ("atomic_add(a[tid.x], 1)", None),
    ],
)
def test_the_array_that_a_default_launch_covers(body, covered):
    assert build(kernel_source(body, "a: s32[9], b: s32[9]"))[1].covered == covered


def test_each_inlined_array_has_its_own_symbol_and_name():
    _, info = build("def f():\n    t = shared(f16, 2, 3)\ndef k():\n    f()\n    f()\n    rest = shared(u8)")
    assert info.arrays == {
        "t": ArrayInfo("t", "f16", (2, 3)),
        "t_2": ArrayInfo("t_2", "f16", (2, 3)),
        "rest": ArrayInfo("rest", "u8", None),
    }


def test_completion():
    assert {"shfl_down", "shfl"} <= {word.rstrip(".") for word in complete("shf")}
    assert complete("gid.") == ["gid.x", "gid.y", "gid.z"]
    assert complete("mul.w") == ["mul.wide"]


@pytest.mark.parametrize("call", ["shfl_xor(x[0], 1, mask=15, width=4)", "ballot(x[0] > 0, mask=15)"])
def test_a_mask_may_go_by_position(call):
    by_name, by_position = (
        re.sub("//.*", "", build(f"def k(x: u32[1]):\n    x[0] = {each}")[0])
        for each in (call, re.sub(r"\w+=", "", call))
    )
    assert by_name == by_position


def test_selectors_and_truth_tables_stay_hexadecimal():
    ptx, _ = build("""def k(x: u32[1]):
    v = asm("prmt.b32 $0, $1, 0, 0x0123;", x[0], out=u32)
    x[0] = lop3.b32(v, v, 3, 232)""")
    assert re.findall(r", (\w+, 0x\w+);\n", ptx) == ["0, 0x0123", "3, 0xE8"]
