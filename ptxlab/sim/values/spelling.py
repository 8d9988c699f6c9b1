"""An instruction's modifiers as a decoder sees them, and helpers that all the families share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from ptxlab.ptx.effects import effects_of
from ptxlab.ptx.signature import Signature
from ptxlab.ptx.tree import Operand
from ptxlab.ptx.types import TYPES, Type
from ptxlab.sim.lanes import BITS, as_bits, reinterpret

Lanes = np.ndarray
Function = Callable[..., Any]
T = TypeVar("T")


class NotSimulated(Exception):
    """The instruction being decoded is refused. The argument, if any, names the part at fault."""


class Spelling:
    """Decoders take the modifiers that they implement. One that is left over makes the instruction not simulated."""

    def __init__(
        self,
        opcode: str,
        modifiers: Sequence[str],
        signature: Signature,
        operands: Sequence[Operand] = (),
        chip: int = 80,
    ) -> None:
        self.chip = chip
        self.opcode = opcode
        self.signature = signature
        self.operands = operands
        self.effects = effects_of(opcode, tuple(modifiers))
        self.types = list(self.effects.types)
        self.untaken = [word for word in modifiers if word not in self.types]

    @property
    def is_float(self) -> bool:
        return bool(self.types) and self.types[0].startswith(("f", "bf"))

    @property
    def type(self) -> Type:
        """The type of an instruction that has exactly one."""
        if len(self.types) != 1:
            raise NotSimulated
        return lookup(TYPES, self.types[0])

    def take(self, word: str) -> bool:
        present = word in self.untaken
        if present:
            self.untaken.remove(word)
        return present

    def optional(self, *words: str) -> str | None:
        """Take the first of `words` that is present."""
        return next((word for word in words if self.take(word)), None)

    def choose(self, table: Mapping[str, T]) -> T | None:
        """Take a modifier that is a key of `table`, if there is one, and give its entry."""
        word = self.optional(*table)
        return None if word is None else table[word]

    def required(self, *words: str) -> str:
        word = self.optional(*words)
        if word is None:
            raise NotSimulated
        return word


Decoder = Callable[[Spelling], Function]


def lookup(table: Mapping[Any, T], key: object) -> T:
    if key not in table:
        raise NotSimulated
    return table[key]


def lane_dtype(type_: Type) -> np.dtype:
    """The dtype in which values of this type are handed to an instruction."""
    return np.dtype(np.uint16) if type_.name == "bf16" else type_.dtype


def unsigned(bits: int) -> np.dtype:
    return np.dtype(f"u{bits // 8}")


def signed(bits: int) -> np.dtype:
    return np.dtype(f"i{bits // 8}")


def is_traced(*operands: Lanes) -> bool:
    """Whether the compiled tier is recording what is done to them. Then they have no bytes to rearrange."""
    return not all(isinstance(each, np.ndarray) for each in operands)


def split(lanes: Lanes, element: np.dtype) -> list[Lanes]:
    """The elements packed in each value, lowest first."""
    count = lanes.itemsize // element.itemsize
    if is_traced(lanes):
        return [reinterpret(as_bits(lanes) >> 8 * element.itemsize * index, element) for index in range(count)]
    elements = np.ascontiguousarray(lanes).view(element)
    return [elements[index::count].copy() for index in range(count)]


def join(*elements: Lanes) -> Lanes:
    """The inverse of `split`."""
    size = elements[0].itemsize * len(elements)
    if is_traced(*elements):
        parts = (reinterpret(each, BITS[size]) << 8 * each.itemsize * index for index, each in enumerate(elements))
        return reduce(np.bitwise_or, parts)
    packed = np.empty((max(map(len, elements)), len(elements)), elements[0].dtype)
    for index, element in enumerate(elements):
        packed[:, index] = element.view(packed.dtype)
    return packed.reshape(-1).view("V16" if size == 16 else f"u{size}")


def on_pairs(function: Function, element: np.dtype) -> Function:
    """`function` applied to each half of packed operands, as in `add.f16x2`."""

    def packed(*operands: Lanes) -> Lanes:
        if is_traced(*operands):
            return join(*map(function, *(split(x, element) for x in operands)))
        count = max(map(len, operands))
        halves = (x.repeat(count // len(x)).view(element) for x in operands)
        return function(*halves).view(operands[0].dtype)

    return packed
