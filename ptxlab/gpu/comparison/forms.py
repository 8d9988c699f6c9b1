"""Kernels that run every spelling in the instruction table on edge values, and store all that each produces.

A thread has one 16-byte cell in each column of the inputs and of the outputs, and one in shared and in local memory.
"""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ptxlab.gpu.comparison import edges
from ptxlab.gpu.comparison.edges import CELL, THREADS
from ptxlab.ptx import table
from ptxlab.ptx.header import Version
from ptxlab.ptx.signature import Signature, Slot
from ptxlab.ptx.types import TYPES, Type

BLOCK = 256
COLUMN = THREADS * CELL
Operands = tuple[str, str, int]  # the arguments of `edges.column`

_SECONDS = 10  # for one launch

_HEAD = """.version {version[0]}.{version[1]}
.target sm_{capability}
.address_size 64
.const .align 16 .b32 constants[4] = {{0x80FF7F01, 0xFFF00000, 0x3F800000, 0x7FC08081}};
.visible .entry forms(.param .u64 outputs, .param .u64 inputs, .param .align 16 .b8 blob[16])
{{
.shared .align 128 .b8 cells[4096];
.local .align 16 .b8 own[16];
.reg .b32 %thread, %block;
.reg .b64 %in, %out, %in0, %out0, %shared, %shared0, %local, %offset;
.reg .pred %later_warp;
ld.param.u64 %in0, [inputs];
ld.param.u64 %out0, [outputs];
cvta.to.global.u64 %in0, %in0;
cvta.to.global.u64 %out0, %out0;
mov.u32 %thread, %tid.x;
mov.u32 %block, %ctaid.x;
mov.u64 %local, own;
mov.u64 %shared0, cells;
mad.wide.u32 %shared, %thread, 16, %shared0;
mad.lo.u32 %thread, %block, 256, %thread;
setp.ge.u32 %later_warp, %thread, 32;
mul.wide.u32 %offset, %thread, 16;
add.u64 %in, %in0, %offset;
add.u64 %out, %out0, %offset;
"""


@dataclass(frozen=True)
class Form:
    opcode: str
    modifiers: tuple[str, ...]
    signature: Signature

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    @property
    def space(self) -> str:
        spaces = (word.partition("::")[0] for word in self.modifiers)
        return next((word for word in spaces if word in ("global", "shared", "local", "const", "param")), "generic")

    @property
    def is_approximate(self) -> bool:
        return "approx" in self.modifiers or "full" in self.modifiers

    def __str__(self) -> str:
        shapes = [f"{slot.name}*{slot.count}" if slot.count > 1 else slot.name for slot in self.signature.slots]
        return f"{self.mnemonic} {','.join(shapes)}".strip()


@dataclass
class Case:
    """One form's share of a kernel."""

    form: Form
    inputs: list[Operands] = field(default_factory=list)
    outputs: list[tuple[int, str]] = field(default_factory=list)  # each column's number, and the name of its type


class Writer:
    """Collects the PTX of a batch of forms."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.cases: list[Case] = []
        self.inputs: dict[Operands, int] = {}
        self.columns = 0
        self._numbers = itertools.count()

    def emit(self, *instructions: str) -> None:
        self.lines += [f"{instruction};" for instruction in instructions]

    def register(self, bits: int) -> str:
        name = f"%v{next(self._numbers)}"
        self.emit(f".reg {'.pred' if bits == 1 else f'.b{bits}'} {name}")
        return name

    def constant(self, slot: Slot) -> str:
        values = slot.values or [0]
        return str(values[zlib.crc32(str(self.cases[-1].form).encode()) % len(values)])

    def input(self, type_name: str, flavour: str = "edges") -> int:
        """The offset of the column with this case's next operand. One that only sets the carry takes no position."""
        key = type_name, flavour, sum(earlier != "carry" for _, earlier, _ in self.cases[-1].inputs)
        self.cases[-1].inputs.append(key)
        return COLUMN * self.inputs.setdefault(key, len(self.inputs))

    def output(self, type_name: str) -> int:
        self.cases[-1].outputs.append((self.columns, type_name))
        self.columns += 1
        return COLUMN * (self.columns - 1)

    def load(self, type_: Type, count: int = 1, flavour: str = "edges") -> list[str]:
        registers = [self.register(type_.bits) for _ in range(count)]
        for index, register in enumerate(registers):
            if index * type_.size % CELL == 0:
                start = self.input(type_.name, flavour)
            address = f"[%in+{start + index * type_.size % CELL}]"
            if type_.name == "pred":
                byte = self.register(16)
                self.emit(f"ld.global.u8 {byte}, {address}", f"setp.ne.u16 {register}, {byte}, 0")
            else:
                self.emit(f"ld.global.b{type_.bits} {register}, {address}")
        return registers

    def store(self, type_: Type, registers: list[str]) -> None:
        for index, register in enumerate(registers):
            if index * type_.size % CELL == 0:
                start = self.output(type_.name)
            address = f"[%out+{start + index * type_.size % CELL}]"
            if type_.name == "pred":
                byte = self.register(16)
                self.emit(f"selp.u16 {byte}, 1, 0, {register}", f"st.global.u8 {address}, {byte}")
            else:
                self.emit(f"st.global.b{type_.bits} {address}, {register}")

    def copy(self, to_space: str, to: str, from_space: str, source: str) -> None:
        """Copy one cell."""
        pair = f"{{{self.register(64)}, {self.register(64)}}}"
        self.emit(f"ld.{from_space}.v2.b64 {pair}, [{source}]", f"st.{to_space}.v2.b64 [{to}], {pair}")

    def address(self, form: Form, base: str, offset: int) -> str:
        """An operand for a place in global memory, in the form's own state space."""
        if form.space != "generic":
            return f"[{base}+{offset}]"
        generic = self.register(64)
        self.emit(f"cvta.global.u64 {generic}, {base}")
        return f"[{generic}+{offset}]"

    def instruction(
        self, form: Form, given: Mapping[str, str], flavour: Callable[[Slot], str] = lambda slot: "edges"
    ) -> None:
        """Load the operands that are not `given` by name, run the form, and store its results."""
        operands, results = [], []
        for slot in form.signature.slots:
            if slot.name in given:
                operands.append(given[slot.name])
            elif slot.constant:
                operands.append(self.constant(slot))
            elif slot.role == "read":
                operands.append(operand(slot, self.load(type_of(slot), slot.count, flavour(slot))))
            else:
                # A narrow result goes to a wider register, to show how it is extended.
                type_ = type_of(slot)
                if slot.wider and type_.is_integer and type_.bits < 32 and "bf16" not in form.modifiers:
                    type_ = TYPES["b32"]
                results.append((type_, [self.register(type_.bits) for _ in range(slot.count)]))
                operands.append(operand(slot, results[-1][1]))
                if slot.second:
                    results.append((slot.second, [self.register(slot.second.bits)]))
                    operands[-1] += f"|{results[-1][1][0]}"
        self.emit(f"{form.mnemonic} {', '.join(operands)}")
        for type_, registers in results:
            self.store(type_, registers)


def type_of(slot: Slot) -> Type:
    assert slot.type is not None, "only labels and some addresses have none"
    return slot.type


def operand(slot: Slot, registers: list[str]) -> str:
    return f"{{{', '.join(registers)}}}" if slot.count > 1 or slot.braces else registers[0]


@dataclass
class FormBatch:
    ptx: str
    cases: list[Case]
    inputs: np.ndarray
    columns: int

    @classmethod
    def of(
        cls, forms: list[Form], recipe: Callable[[Writer, Form], None], capability: int, version: Version
    ) -> FormBatch:
        writer = Writer()
        for form in forms:
            writer.cases.append(Case(form))
            writer.lines.append(f"// {form}")
            recipe(writer, form)
        ptx = _HEAD.format(version=version, capability=capability) + "\n".join(writer.lines) + "\nret;\n}\n"
        inputs = np.concatenate([*(edges.column(*key) for key in writer.inputs), np.zeros(COLUMN, np.uint8)])
        return cls(ptx, writer.cases, inputs, writer.columns)

    def run(self, kernel: Any, backend: str) -> np.ndarray:
        """The output columns, from `kernel`, which is this batch compiled."""
        blob = edges.column("b64", "edges", 2)[:16].view([("bytes", "u1", 16)])[0]
        outputs = np.zeros((self.columns + 1, COLUMN), np.uint8)
        shape = {"grid": THREADS // BLOCK, "block": BLOCK}
        kernel.launch(outputs, self.inputs, blob, **shape, backend=backend, check=False, timeout=_SECONDS)
        return outputs


@functools.cache
def all_forms() -> list[Form]:
    return [Form(*spelling) for spelling in table.spellings(newest=(9, 0))]  # as CUDA 13.0 assembles
