"""Single instructions and `asm`."""

import numpy as np
import pytest

from ptxlab.builder import build
from ptxlab.builder.ir.values import LANGUAGE_TYPES
from ptxlab.ptx import table
from tests.support.builder_tools import SCALARS, instructions, kernel_source, mnemonics, one_module, outputs, run
from tests.support.cuda_tools import assert_assembles

FORMS = {
    "r = mad.lo.u32(ctaid.x, 2, i)": ["mov.u32 %r3, %ctaid.x", "mad.lo.u32 %r4, %r3, 2, %r1"],
    "r = mov.u32(tid.x)": ["mov.u32 %r3, %tid.x"],
    "i = mov.b32(i)": ["mov.b32 %r1, %r1"],
    "v = ld.global.f32([l + 4])": ["ld.global.f32 %f2, [%rd3+4]"],
    "v = ld.global.f32([8 + x - 12])": ["ld.global.f32 %f2, [%rd2+-4]"],
    "a, b = ld.global.v2.f32(x[2])": ["ld.global.v2.f32 {%f2, %f3}, [%rd2+8]"],
    "st.global.v2.f32(x[0], (f, 1))": ["st.global.v2.f32 [%rd2], {%f1, 0f3F800000}"],
    "lo, hi = mov.b64(d)": ["mov.b64 {%r3, %r4}, %fd1"],
    "i, p = shfl.sync.down.b32(i, 1, 31, 0xFFFFFFFF)": ["shfl.sync.down.b32 %r1|%p1, %r1, 1, 31, 0xFFFFFFFF"],
    "i = shfl.sync.up.b32(i, 1, 0, u)": ["shfl.sync.up.b32 %r1, %r1, 1, 0, %r2"],
    "u = and.b32(not.b32(u), 3)": ["not.b32 %r3, %r2", "and.b32 %r2, %r3, 3"],
    "t = shared(f32, 4)\nf = ld.shared::cta.f32([t + 4])": ["ld.shared::cta.f32 %f1, [t+4]"],
    "t = shared(f32, 4)\ncp.async.ca.shared.global(t[0], x[0], 16)": ["cp.async.ca.shared.global [t], [%rd2], 16"],
    "f = ld.global.L2::128B.f32(x[0])": ["ld.global.L2::128B.f32 %f1, [%rd2]"],
    "add = add.f32(x[1], 1)": ["ld.global.f32 %f2, [%rd2+4]", "add.f32 %f3, %f2, 0f3F800000"],
    "p = setp.lt.and.s32(i, 1, not p)": ["setp.lt.and.s32 %p1, %r1, 1, !%p1"],
    "h = add.f16(h, 1.0)": ["mov.b16 %rs4, 15360", "add.f16 %rs2, %rs2, %rs4"],
    "bar.sync(0)": ["bar.sync 0"],
    "f = asm('add.f32 $0, $1, $2;', f, 0.5, out=f32)": ["add.f32 %f2, %f1, 0f3F000000", "mov.f32 %f1, %f2"],
    "i, u = asm('mov.b64 $0, $1;', l, out=(s32, u32))": ["mov.b64 {%r1, %r2}, %rd3"],
    "asm('st.global.u32 [$0+4], $1;', addr(x[0]), -7)": ["st.global.u32 [%rd2+4], -7"],
}


@pytest.mark.parametrize("body", FORMS)
def test_what_a_call_emits(body):
    assert instructions(body) == FORMS[body]


def test_those_calls_assemble():
    assert_assembles(one_module([build(kernel_source(body, f"x: f32[:], {SCALARS}"))[0] for body in FORMS]), "sm_80")


def call_of(opcode, modifiers, signature):
    """A call with a parameter for each operand, or None if the language cannot hold one of them."""
    parameters, arguments, results = [], [], 0
    for slot in signature.slots:
        if (
            slot.role == "label"
            or not slot.count
            or slot.coordinates
            or (slot.type and slot.role != "address" and (slot.type.bits == 8 and not slot.wider))
        ):
            return None
        if slot.role == "write":
            results += (slot.count + bool(slot.second)) * (opcode != "mbarrier" or "shared::cluster" not in modifiers)
            continue
        name = f"a{len(arguments)}"
        if slot.role == "address":
            parameters.append(f"{name}: u64")
            arguments.append(f"[{name}]")
        elif slot.constant:
            arguments.append(str(slot.values[0] if slot.values else 1))
        else:
            is_wide = slot.type.bits == 128
            type_ = "b64" if is_wide else slot.type.name if slot.type.name in LANGUAGE_TYPES else f"b{slot.type.bits}"
            parameters.append(f"{name}: {type_}")
            value = f"mov.b128(({name}, {name}))" if is_wide else name
            arguments.append(value if slot.count == 1 else f"({', '.join([value] * slot.count)})")
    targets = ", ".join(f"r{index}" for index in range(results))
    return f"{targets}{' = ' * bool(results)}{'.'.join((opcode, *modifiers))}({', '.join(arguments)})", ", ".join(
        parameters
    )


def test_each_shape_in_the_table_can_be_called():
    """One spelling of each row, for each shape of operands."""
    shapes = {
        (opcode, signature.help, signature.slots): (opcode, modifiers, signature)
        for opcode, modifiers, signature in table.spellings()
    }
    texts = []
    for opcode, modifiers, signature in shapes.values():
        is_retired = opcode in ("shfl", "vote") and "sync" not in modifiers
        call = (
            call_of(opcode, modifiers, signature) if modifiers and not is_retired and signature.target <= 90 else None
        )
        if call and "param" not in "".join(modifiers):
            ptx, _ = build(kernel_source(*call))
            assert f" {'.'.join((opcode, *modifiers))}" in ptx.split(call[0][:150])[1], call
            texts.append(ptx)
    assert len(texts) > 500
    assert_assembles(one_module(texts), "sm_90", "-O0")


@pytest.mark.parametrize(
    ("call", "type_"),
    [
        ("mov.b32(f)", "f32"),
        ("and.b32(1, i)", "s32"),
        ("ld.global.b64([l])", "b64"),
        ("mov.b64((i, i))", "b64"),
        ("shl.b64(l, u)", "s64"),
    ],
)
def test_a_bits_result_takes_the_type_of_its_first_source_of_that_width(call, type_):
    _, info = build(kernel_source(f"v = {call}", SCALARS))
    assert [info.register_types[register] for register, name in info.variables.items() if name == "v"] == [type_]


def test_tensor_cores_accumulate_into_a_tuple():
    body = """
        ones = pack(f16(1), f16(1))
        c = 0.0, 0.0, 0.0, 0.0
        for _ in range(3):
            c = mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32((ones, ones), ones, c)
        st.global.v4.f32(out[4 * laneid], c)
    """
    assert outputs(body, "f32", count=128, threads=32) == [24] * 128


def test_asm_numbers_results_first_and_reads_ten_as_ten():
    template = "mov.u32 $0, $10; add.u32 $1, $2, $3;" + " add.u32 $1, $1, $%d;" * 6 % (4, 5, 6, 7, 8, 9)
    assert outputs(
        f"out[0], out[1] = asm('{template}', 1, 1, 1, 1, 1, 1, 1, 1, n, out=[u32, u32])", count=2, n=("s32", 42)
    ) == [42, 8]


def test_asm_results_never_share_a_register_with_inputs():
    body = "a, b = asm('div.u32 $0, $2, $3; rem.u32 $1, $2, $3;', a, b, out=[u32, u32])\nout[0], out[1] = a, b"
    assert outputs(body, count=2, a=("u32", 17), b=("u32", 5)) == [3, 2]


@pytest.mark.parametrize("braces", ["{%s}", "%s"])
def test_a_template_with_its_own_names_can_be_inlined_twice(braces):
    text = """.reg .b32 %r<3>; .reg .pred %p1; mov.b32 %r1, 0; mov.b32 %r2, $1;
        $$again: add.s32 %r1, %r1, %r2; sub.s32 %r2, %r2, 1; setp.gt.s32 %p1, %r2, 0; @%p1 bra $$again; // not $7
        mov.b32 $0, %r1;"""
    source = f'def total(n):\n    return asm("""{braces % text}""", n, out=s32)\n' + kernel_source(
        "x[0] = total(total(n))", "x: s32[1], n: s32"
    )
    x = np.zeros(1, np.int32)
    run(source, x, 3)
    assert x[0] == 21
    assert_assembles(build(source)[0])


def test_a_float_constant_suits_either_width():
    body = "out[0] = asm('add.rn.f64 $0, $1, $2;', d, 0.1, out=f64)\nout[1] = asm('mov.f32 $0, $1;', 0.1, out=f32)"
    assert outputs(body, "f64", count=2, d=("f64", 0.0)) == [0.1, float(np.float32(0.1))]


def test_and_so_does_one_in_a_vector():
    assert outputs("asm('st.global.v2.f64 [$0], $1;', addr(out[0]), (0.1, 0.2))", "f64", count=2) == [0.1, 0.2]
    for operands in ("$1;', (0.0, 2.0)", "{$1, $2};', 0.0, 2.0"):
        assert outputs(f"out[0] = asm('mov.b64 $0, {operands}, out=u64)", "u64") == [1 << 62]


def test_constant_bits_can_be_a_float_operand():
    assert outputs("out[0] = add.f32(b32(0x3F800000), 1)", "f32") == [2]


def test_a_move_of_a_choice_between_special_registers():
    body = "out[0] = mov.u32(n or ntid.x)\nwith guard(n):\n    out[1] = mov.u32(tid.x if n else ntid.x)"
    assert outputs(body, count=2, n=("s32", 3)) == [3, 0]


def test_parameters_may_have_the_names_that_calls_and_templates_use():
    names = ["format", "values", "status", "message", "file", "line", "function", "character_size", "done"]
    body = "print(values)\nassert line\nasm('bra done; done: bra k; k:')"
    source = kernel_source(body, ", ".join(f"{name}: s32" for name in names))
    assert_assembles(build(source)[0])
    assert run(source, *range(len(names))).stdout == "1\n"


def test_an_unknown_instruction_passes_through_with_a_warning():
    ptx, info = build(kernel_source("pass\nasm('txq.num_mipmap_levels.b32 $0, [$1];', t, out=u32)", "t: u64"), "sm_90a")
    assert [warning.line for warning in info.warnings] == [3]
    assert_assembles(ptx, "sm_90a")


def test_a_guard_covers_every_instruction_of_a_template():
    assert mnemonics("with guard(p):\n    asm('membar.gl; membar.cta;')") == ["@membar.gl", "@membar.cta"]
