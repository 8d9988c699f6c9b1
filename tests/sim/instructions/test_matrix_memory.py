"""`ldmatrix`, `stmatrix` and `wmma`, from memory to memory."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ptxlab
from tests.support.corpus import run_cleanly
from tests.support.instructions import FLOAT_DTYPES, forms_of

DTYPES = FLOAT_DTYPES | {"s8": np.int8, "u8": np.uint8, "s32": np.int32}
PADDING = 16


def vector(name, count):
    return f"{{{', '.join(f'%{name}{index}' for index in range(count))}}}"


def wmma_kernel(f, c_layout, strides):
    shape, layouts = f.modifiers[5], (c_layout, *f.modifiers[3:5], c_layout)
    lines = []
    for role, slot, layout, type_, stride in zip(
        "dabc", f.signature.slots, layouts, wmma_types(f), strides, strict=True
    ):
        lines.append(f".reg .b{slot.type.bits} %{role}<8>; .reg .b64 %to_{role}; ld.param.u64 %to_{role}, [{role}];")
        rest, registers = f"{role}.sync.aligned.{layout}.{shape}.global.{type_}", vector(role, slot.count)
        if role == "d":
            store = f"wmma.store.{rest} [%to_d], {registers}{stride};"
        else:
            lines.append(f"wmma.load.{rest} {registers}, [%to_{role}]{stride};")
    lines += [f"{f} {', '.join(map(vector, 'dabc', (slot.count for slot in f.signature.slots)))};", store]
    return ".entry k(.param .u64 d, .param .u64 a, .param .u64 b, .param .u64 c) {\n" + "\n".join(lines) + "}"


def wmma_types(f):
    types = [word for word in f.modifiers[6:] if word in DTYPES]
    return types if len(types) == 4 else [types[0], "f16", "f16", types[1]]


def test_every_wmma():
    rng = np.random.default_rng(0)
    for f in (f for f in forms_of("wmma") if f.pick("mma")):
        (m, n, k), c_layout = map(int, re.findall(r"\d+", f.modifiers[5])), rng.choice(["row", "col"])
        a, b, c = (rng.integers(0 if f.pick("u8") else -4, 5, shape) for shape in ((m, k), (k, n), (m, n)))
        padding, layouts = rng.choice([0, PADDING]), (c_layout, *f.modifiers[3:5], c_layout)
        expected, *inputs = (
            np.pad(x if layout == "row" else x.T, ((0, 0), (0, padding)), constant_values=99).astype(DTYPES[type_], "C")
            for x, layout, type_ in zip((a @ b + c, a, b, c), layouts, wmma_types(f), strict=True)
        )
        strides, d = [f", {x.shape[1]}" if padding else "" for x in (expected, *inputs)], np.full_like(expected, 99)
        run_cleanly(wmma_kernel(f, c_layout, strides), d, *inputs, block=32)
        assert_array_equal(d, expected, str(f))


def rows_kernel(instruction, barrier="bar.sync 0;"):
    """Each thread copies 16 bytes of `x` to `tile` and `%x`, runs the instruction, then copies both back."""
    return f""".version 7.8 .target sm_90 .address_size 64
    .entry k(.param .u64 x, .param .u64 registers, .param .u64 rows) {{ .shared .align 16 .b8 tile[1024];
        .reg .b32 %x<4>, %tid_x, %own, %row;
        .reg .b64 %data, %out, %rows;
        mov.u32 %tid_x, %tid.x;
        ld.param.u64 %data, [x]; mad.wide.u32 %data, %tid_x, 16, %data;
        ld.param.u64 %out, [registers]; mad.wide.u32 %out, %tid_x, 16, %out;
        ld.param.u64 %rows, [rows]; mad.wide.u32 %rows, %tid_x, 4, %rows; ld.u32 %row, [%rows];
        mov.u32 %own, tile; add.u32 %row, %row, %own; mad.lo.u32 %own, %tid_x, 16, %own;
        ld.v4.b32 {vector("x", 4)}, [%data]; st.shared.v4.b32 [%own], {vector("x", 4)};
        {barrier}
        {instruction};
        bar.sync 0;
        st.v4.b32 [%out], {vector("x", 4)};
        ld.shared.v4.b32 {vector("x", 4)}, [%own]; st.v4.b32 [%data], {vector("x", 4)};
    }}"""


def matrices_in_registers(registers):
    """By warp, matrix, row and column."""
    return registers.reshape(2, 8, 4, 4, 2).transpose(0, 3, 1, 2, 4).reshape(2, 4, 8, 8)


@pytest.mark.parametrize("trans", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("opcode", ["ldmatrix", "stmatrix"])
def test_rows_move_between_memory_and_registers(opcode, count, trans):
    rows = np.random.default_rng(0).permutation(64).reshape(2, 4, 8)
    offsets = (16 * rows).astype(np.uint32)
    offsets[:, count:] = 0xFFFF  # lanes whose addresses are not needed
    operands = ", ".join([vector("x", count), "[%row]"][:: 1 if opcode == "ldmatrix" else -1])
    before = np.arange(512, dtype=np.uint16).reshape(64, 8)
    tile, registers = before.copy(), np.zeros_like(before)
    run_cleanly(
        rows_kernel(f"{opcode}.sync.aligned.m8n8.x{count}{trans}.shared.b16 {operands}"), tile, registers, offsets
    )
    in_memory = tile[rows[:, :count]]
    assert_array_equal(matrices_in_registers(registers)[:, :count], in_memory.swapaxes(2, 3) if trans else in_memory)
    assert_array_equal(tile if opcode == "ldmatrix" else registers, before)


def launch_ldmatrix(offsets, **options):
    kernel = ptxlab.compile(rows_kernel("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%x0}, [%row]", **options))
    return kernel.launch(*np.zeros((2, 256), np.uint32), np.uint32(offsets), grid=1, block=64, backend="sim")


@pytest.mark.parametrize(("offset", "kind"), [(8, "misaligned"), (1024, "out-of-bounds")])
def test_a_bad_row_address_stops_the_launch(offset, kind):
    with pytest.raises(ptxlab.LaunchError) as raised:
        launch_ldmatrix([0, 0, 0, offset] + [0] * 60)
    assert [(finding.kind, finding.line) for finding in raised.value.findings] == [(kind, 12)]


def test_reading_another_warps_rows_needs_a_barrier():
    with pytest.warns(ptxlab.KernelWarning):
        run = launch_ldmatrix(16 * np.arange(64)[::-1], barrier="")
    assert {finding.kind for finding in run.findings} == {"race"}
