"""Checks an instruction's guard, and its operands against the signatures of its spelling."""

from __future__ import annotations

from ptxlab.ptx import table
from ptxlab.ptx.advice import either
from ptxlab.ptx.checker import leniency, video
from ptxlab.ptx.checker.addresses import check_address
from ptxlab.ptx.checker.context import Context, Mistake, is_register, sketch
from ptxlab.ptx.checker.values import SINK, check_scalar, check_value
from ptxlab.ptx.constants import WARP_SIZE
from ptxlab.ptx.signature import Signature, Slot
from ptxlab.ptx.tree import Directive, Integer, Label, Name, Not, Operand, Pair
from ptxlab.ptx.types import TYPES

_MAY_DISCARD = ("atom", "setp", "mbarrier", "elect", "lop3", "match")
_NEED_BOTH_RESULTS = ("elect", "lop3")
_SECOND_RESULT = Slot("write", TYPES["pred"], fixed=True)


def check_guard(context: Context) -> None:
    guard = context.instruction.guard
    if guard is None:
        return
    name = guard.operand if isinstance(guard, Not) else guard
    found = context.find(name.name)
    type_ = context.type_of(name, found) if is_register(found) else None
    if type_ is not TYPES["pred"]:
        actual = f"is .{type_}, but " if type_ else ""
        raise Mistake(f"the guard `{name.name}` {actual}must be a .pred register; set one with `setp`", name.name)


def check_operands(context: Context, signatures: tuple[Signature, ...]) -> list[Signature]:
    """The signatures that the operands suit: at least one."""
    instruction, operands = context.instruction, context.instruction.operands
    candidates = [each for each in signatures if len(each.slots) == len(operands)]
    if not candidates and (leniency.allows_extra_operand(instruction) or leniency.allows_no_mbarrier(instruction)):
        context.warnings.append(f"{_wrong_count(context, signatures)} (ptxas lets this pass)")
        return list(signatures)
    if not candidates:
        raise Mistake(_wrong_count(context, signatures))
    if len(candidates) > 1:
        shapes = [context.as_vector(operand) or operand for operand in operands]
        candidates = [each for each in candidates if all(map(table.has_shape, shapes, each.slots))] or candidates[:1]
    suited, mistakes = [], []
    for signature in candidates:
        try:
            for operand, slot in zip(operands, signature.slots, strict=True):
                _CHECKS[slot.role](context, operand, slot)
            suited.append(signature)
        except Mistake as mistake:
            mistakes.append(mistake)
    if not suited:
        raise mistakes[0]
    if video.is_video(context.opcode):
        video.check_selectors(context)
    return suited


def _wrong_count(context: Context, signatures: tuple[Signature, ...]) -> str:
    mnemonic, given = context.instruction.mnemonic, len(context.instruction.operands)
    counts = sorted({len(each.slots) for each in signatures})
    nearest = min(signatures, key=lambda each: abs(len(each.slots) - given))
    example = f"{mnemonic} {', '.join(map(sketch, nearest.slots))}".rstrip()
    return f"`{mnemonic}` takes {either(map(str, counts))} operand{'s' * (counts != [1])}, not {given}: `{example};`"


def _check_destination(context: Context, operand: Operand, slot: Slot) -> None:
    if isinstance(operand, Pair):
        if slot.second is None:
            raise context.mistake(operand, "cannot have a second destination after `|`")
        if operand.first == operand.second == SINK:
            raise context.mistake(operand, "must keep at least one result")
        if operand.second != SINK:
            check_scalar(context, operand.second, _SECOND_RESULT)
        operand = operand.first
    elif slot.second and context.opcode in _NEED_BOTH_RESULTS:
        raise context.mistake(operand, "needs a predicate as a second destination, as in `d|p`")
    if context.opcode == "mbarrier" and "shared::cluster" in context.instruction.modifiers and operand != SINK:
        raise context.mistake(operand, "cannot take a token from another block's mbarrier; write `_`")
    if operand != SINK or context.opcode not in _MAY_DISCARD:
        check_value(context, operand, slot)


def _check_source(context: Context, operand: Operand, slot: Slot) -> None:
    check_value(context, operand, slot)
    if slot.name == "threads" and isinstance(operand, Integer):
        if operand.value % WARP_SIZE:
            raise context.mistake(operand, f"counts threads in whole warps, so it must be a multiple of {WARP_SIZE}")
        if operand.value == 0 and "arrive" in context.instruction.modifiers:
            raise context.mistake(operand, "counts the barrier's threads, so it cannot be 0")


def _check_label(context: Context, operand: Operand, slot: Slot) -> None:
    found = context.find(operand.name) if isinstance(operand, Name) and not operand.component else None
    if slot.name == "target" and not isinstance(found, Label):
        raise context.mistake(operand, "must be a label")
    if slot.name == "targets" and not (isinstance(found, Directive) and found.name == "branchtargets"):
        raise context.mistake(operand, "must be the label of a `.branchtargets` list")


_CHECKS = {"write": _check_destination, "read": _check_source, "address": check_address, "label": _check_label}
