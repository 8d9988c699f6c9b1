"""Questions to the instruction table. The table itself is in `forms/`, in the notation of `notation.py`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache

from ptxlab.ptx import advice
from ptxlab.ptx.describe import meaning_of
from ptxlab.ptx.notation import data_lines, forms
from ptxlab.ptx.printer import format_operand
from ptxlab.ptx.signature import Signature, Slot
from ptxlab.ptx.tree import Address, Instruction, Name, Not, Operand, Parenthesized, Symbol, Vector
from ptxlab.ptx.types import Type

OPCODES = frozenset(forms())

# ptxas takes many more operands for these than the table has: samplers, offsets, and coordinates to spare.
TEXTURE_OPCODES = frozenset(forms(("texture",)))

_MAY_REPEAT = {"sat", "satfinite", "relu", "NaN", "cc", "approx", "shiftamt", "sync", "uni"}
_FLOAT_CLASSES = {"finite", "infinite", "number", "notanumber", "normal", "subnormal"}
_STRAY_TYPES = {(name,) for name in ("u4", "s4", "u2", "s2", "b1", "bf16", "tf32")}
_IGNORED = {
    "testp": set(),
    "bar": {*_FLOAT_CLASSES, "all", "any"},
    "wmma": {*_FLOAT_CLASSES, "v8"},
    **{opcode: {*_FLOAT_CLASSES, "row", "col"} for opcode in ("ldmatrix", "stmatrix", "movmatrix")},
}


class FormError(ValueError):
    """A wrong spelling of a known opcode. The message gives the nearest right one."""


@lru_cache(maxsize=8192)
def signatures(opcode: str, modifiers: tuple[str, ...]) -> tuple[Signature, ...]:
    """Every shape of operands that this spelling takes. Empty for an instruction that the table does not cover."""
    found: dict[tuple[Slot, ...], Signature] = {}
    for signature in variants(opcode, modifiers):
        found.setdefault(signature.slots, signature)
    if not found and opcode in OPCODES and unlisted(opcode, modifiers) is None:
        raise FormError(advice.wrong_spelling(opcode, modifiers, forms()[opcode]))
    return tuple(found.values())


@lru_cache(maxsize=8192)
def variants(opcode: str, modifiers: tuple[str, ...]) -> tuple[Signature, ...]:
    """As `signatures`, with a shape repeated where it came to different targets in different versions."""
    modifiers = without_ignored(opcode, modifiers)
    rows = (form for form in forms().get(opcode, ()) if form.fits(modifiers))
    return tuple(signature for form in rows for signature in form.signatures(modifiers))


def without_ignored(opcode: str, modifiers: tuple[str, ...]) -> tuple[str, ...]:
    """Less the modifiers that ptxas passes over in silence."""
    ignored = _IGNORED.get(opcode, _FLOAT_CLASSES)
    return tuple(
        word
        for position, word in enumerate(modifiers)
        if word not in ignored and not (word in _MAY_REPEAT and word in modifiers[:position])
    )


def match(instruction: Instruction, registers: Mapping[str, Type] | None = None) -> Signature | None:
    """The signature that fits the number and shapes of the operands, if the table has one.

    Only `registers` can tell `cp.async` with a predicate from `cp.async` with a size.
    """
    operands = instruction.operands
    candidates = [
        each for each in variants(instruction.opcode, instruction.modifiers) if len(each.slots) == len(operands)
    ]
    fitting = [each for each in candidates if all(map(has_shape, operands, each.slots))]
    if len(fitting) > 1 and instruction.opcode == "cp":
        return fitting[_is_predicate(operands[3], registers or {})]
    return fitting[0] if fitting else None


def has_shape(operand: Operand, slot: Slot) -> bool:
    if isinstance(operand, Parenthesized) or slot.count == 0:
        return isinstance(operand, Parenthesized) and slot.count == 0
    if not isinstance(operand, Symbol) and isinstance(operand, Address) != (slot.role == "address"):
        return False
    return slot.count == (len(operand.elements) if isinstance(operand, Vector) else 1)


def _is_predicate(operand: Operand, registers: Mapping[str, Type]) -> bool:
    type_ = registers.get(operand.name) if isinstance(operand, Name) else None
    return isinstance(operand, Not) or (type_ is not None and type_.kind == "p")


@cache
def _unlisted() -> list[tuple[frozenset[str], frozenset[str], str]]:
    rows = []
    for line in data_lines("unlisted"):
        spelling, description = line.split(maxsplit=1)
        opcodes, _, words = spelling.partition(".")
        rows.append((frozenset(opcodes.split("|")), frozenset(words.split("|")) - {""}, description))
    return rows


def unlisted(opcode: str, modifiers: tuple[str, ...]) -> str | None:
    """What this is, if it belongs to a part of PTX that the table leaves out."""
    for opcodes, words, description in _unlisted():
        if opcode in opcodes and (
            not words or any(word in words or word.split("::")[0] in words for word in modifiers)
        ):
            return description
    if opcode in ("mma", "movmatrix") and modifiers[-1:] in _STRAY_TYPES and variants(opcode, modifiers[:-1]):
        return "a matrix instruction with one type too many, which ptxas takes"
    rows = forms(("unlisted_forms",)).get(opcode, ())
    return next((form.paragraph.help for form in rows if form.fits(without_ignored(opcode, modifiers))), None)


def spellings(
    newest: tuple[int, int] | None = None, specific: bool = False
) -> Iterator[tuple[str, tuple[str, ...], Signature]]:
    """Examples of every form, each in every shape of operands: all of its spellings unless there are hundreds.

    Forms of a version after `newest` are left out. `specific` gives
    the forms that need a target such as sm_90a, in place of the others.
    """
    for opcode, rows in forms().items():
        for modifiers in dict.fromkeys(example for form in rows for example in form.examples()):
            for signature in signatures(opcode, modifiers):
                if (newest is None or signature.version <= newest) and (signature.last_target is not None) == specific:
                    yield opcode, modifiers, signature


def explain(instruction: Instruction) -> str:
    """What the instruction does, then what its modifiers and its guard mean."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    signature = match(instruction) or next(iter(variants(opcode, modifiers)), None)
    if signature is None:
        return f"This is {unlisted(opcode, modifiers) or 'an instruction that ptxlab does not know'}."
    clauses = [f".{word} {meaning}" for word in dict.fromkeys(modifiers) if (meaning := meaning_of(opcode, word))]
    sentences = [signature.help, f"Here {'; '.join(clauses)}."] if clauses else [signature.help]
    if guard := instruction.guard:
        name, state = (guard.operand, "false") if isinstance(guard, Not) else (guard, "true")
        sentences.append(f"It runs only in threads where {format_operand(name)} is {state}.")
    return " ".join(sentences)


def complete(prefix: str) -> list[str]:
    """`prefix` with its last word finished in each possible way: "mul.w" gives "mul.wide"."""
    opcode, *words = prefix.split(".")
    if not words:
        return sorted(name for name in OPCODES if name.startswith(opcode))
    started = words.pop()
    following = {word for form in forms().get(opcode, ()) for word in form.continuations(tuple(words))}
    return [".".join((opcode, *words, word)) for word in sorted(following) if word.startswith(started)]
