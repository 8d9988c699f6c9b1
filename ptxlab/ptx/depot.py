"""The depot: the one `.local` array in which NVIDIA's compiler lays out all of a function's local objects.

It reaches each by adding that object's offset to `%SPL`, the depot's address, or to `%SP`, its generic address.
"""

from __future__ import annotations

import bisect
from dataclasses import replace

from ptxlab.ptx import flow
from ptxlab.ptx.layout import size_of
from ptxlab.ptx.tree import Address, Instruction, Integer, Name, Operand, Variable
from ptxlab.ptx.types import TYPES

_LOCAL, _GENERIC = Name("%SPL"), Name("%SP")


def split_depot(body: flow.Body) -> list[Variable]:
    """Make each object in the depot a variable of its own, named `depot+offset`, and return those."""
    depot = next((each for name, each in body.variables.items() if name.startswith("__local_depot")), None)
    users = [each for each in body.instructions if {_LOCAL.name, _GENERIC.name} & set(flow.reads(each))]
    if depot is None or not all(_sets_up(each) or _offset(each) is not None or _in_address(each) for each in users):
        return []
    starts = sorted({0, *(offset for each in users if (offset := _offset(each)) is not None)})
    if starts[0] < 0 or starts[-1] >= size_of(depot):
        return []
    _add_unnamed(starts, [each for each in users if _in_address(each)])
    objects = [
        replace(depot, name=f"{depot.name}+{start}", shape=(end - start,))
        for start, end in zip(starts, [*starts[1:], size_of(depot)], strict=True)
    ]

    def place(offset: int) -> tuple[Name, int]:
        index = bisect.bisect_right(starts, offset) - 1
        return Name(objects[index].name), offset - starts[index]

    def moved(operand: Operand) -> Operand:
        return Address(*place(operand.offset)) if _is_in_depot(operand) else operand  # type: ignore[union-attr]

    for index, each in enumerate(body.instructions):
        if (offset := _offset(each)) is not None:
            opcode, *space = ("mov",) if each.operands[1] == _LOCAL else ("cvta", "local")
            operands = each.operands[0], place(offset)[0]
            body.instructions[index] = replace(each, opcode=opcode, modifiers=(*space, "u64"), operands=operands)
        elif _in_address(each):
            modifiers = each.modifiers if "local" in each.modifiers else ("local", *each.modifiers)
            body.instructions[index] = replace(each, modifiers=modifiers, operands=tuple(map(moved, each.operands)))
    body.variables |= {each.name: each for each in objects}
    body.variables[depot.name] = replace(depot, shape=(0,))
    return objects


def _add_unnamed(starts: list[int], accesses: list[Instruction]) -> None:
    """An object whose address is never taken stays with the one before it, unless that would misalign it."""
    places = {
        (operand.offset, _access_size(each))
        for each in accesses
        for operand in each.operands
        if isinstance(operand, Address)
    }
    for offset, size in sorted(places, key=lambda place: (place[0], -place[1])):
        if offset > 0 and (offset - starts[bisect.bisect_right(starts, offset) - 1]) % size:
            bisect.insort(starts, offset)


def _access_size(instruction: Instruction) -> int:
    count = next((int(each[1:]) for each in instruction.modifiers if each in ("v2", "v4", "v8")), 1)
    return count * TYPES[instruction.modifiers[-1]].size


def _sets_up(instruction: Instruction) -> bool:
    return instruction.operands == (_GENERIC, _LOCAL)


def _offset(instruction: Instruction) -> int | None:
    match instruction:
        case Instruction("add", _, (_, base, Integer(offset))) if base in (_LOCAL, _GENERIC):
            return offset
    return None


def _is_in_depot(operand: Operand) -> bool:
    return isinstance(operand, Address) and operand.base in (_LOCAL, _GENERIC)


def _in_address(instruction: Instruction) -> bool:
    plain = instruction.opcode in ("ld", "st") and "volatile" not in instruction.modifiers
    return plain and any(map(_is_in_depot, instruction.operands))
