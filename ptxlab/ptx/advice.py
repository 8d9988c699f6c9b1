"""What to say about a wrong spelling of an instruction: the nearest right one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ptxlab.base.errors import did_you_mean
from ptxlab.ptx.notation import TYPE_MODIFIERS, Choice, Form, Pattern
from ptxlab.ptx.types import TYPES

# Mistakes whose fix is more than another spelling: the words that show one, and the way round it.
_DETOURS = (
    ("atom sub", "PTX has no atomic subtraction; add the negated value"),
    ("red sub", "PTX has no atomic subtraction; add the negated value"),
    *((f"atom {word} f32", "write a loop around `atom.cas.b32`") for word in ("min", "max")),
    *((f"atom {word} f64", "write a loop around `atom.cas.b64`") for word in ("min", "max")),
    *(
        (f"shfl {name}", "unpack with `mov.b64 {lo, hi}, value`, shuffle each half as `.b32`, and pack them again")
        for name in ("b64", "u64", "s64", "f64")
    ),
    *((f"div {name}", "convert to `.f32`, divide, and convert back") for name in ("f16", "bf16")),
)
# Dropping one of these would make another instruction of it.
_ESSENTIAL = {"global", "shared", "local", "const", "param", "add", "min", "max", "and", "or", "xor", "exch", "cas"}


class _Repair(NamedTuple):
    cost: float
    spelling: tuple[str, ...]
    missing: list[Choice]
    extra: list[str]
    replaced: list[str]

    @property
    def changes(self) -> tuple[int, int, int]:
        return len(self.missing), len(self.extra), len(self.replaced)


def either(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def wrong_spelling(opcode: str, modifiers: tuple[str, ...], forms: list[Form]) -> str:
    written = ".".join((opcode, *modifiers))[:120]
    for words, detour in _DETOURS:
        if set(words.split()) <= {opcode, *modifiers}:
            return f"there is no `{written}`: {detour}"
    known = {word for form in forms for pattern in form.patterns for choice in pattern for word in choice.words}
    repairs = [(_repair(pattern, modifiers[:16], known), form) for form in forms for pattern in form.patterns]
    for repair, form in repairs:
        if repair.cost == 0 and (clash := form.forbidden(modifiers)):
            return f"`{written}` cannot have {' with '.join(f'.{word}' for word in clash)}"
    allowed = sorted((repair for repair, form in repairs if not form.forbidden(repair.spelling)), key=lambda r: r.cost)
    if not allowed:
        return f"there is no `{written}`"
    return f"`{written}` {_fault(modifiers, allowed)} `{'.'.join((opcode, *allowed[0].spelling))}`"


def _fault(modifiers: tuple[str, ...], repairs: list[_Repair]) -> str:
    """The words between the wrong spelling and the best repair, which is the first."""
    best = repairs[0]
    if best.changes == (0, 0, 0):
        return "has its modifiers in the wrong order; write"
    if best.changes == (1, 0, 0):
        words = [word for each in repairs if each.changes == best.changes for word in each.missing[0].words]
        return f"needs {'a type' if words[0] in TYPE_MODIFIERS else _dotted(words)}, as in"
    if best.changes == (0, 1, 0):
        word = best.extra[0]
        return f"has .{word} twice; write" if modifiers.count(word) > 1 else f"takes no .{word[:40]}; write"
    if best.changes == (0, 0, 1):
        return f"takes no .{best.replaced[0][:40]}; the nearest form is"
    return "is not a form of PTX; the nearest is"


def _dotted(words: Iterable[str]) -> str:
    return either(f".{word}" for word in dict.fromkeys(words))


def _repair(pattern: Pattern, modifiers: tuple[str, ...], known: set[str]) -> _Repair:
    """The fewest changes that make `modifiers` fit. Changing a type changes the meaning, so it costs most."""
    chosen: dict[int, str] = {}
    type_places = [place for place, choice in enumerate(pattern) if choice.words[0] in TYPE_MODIFIERS]
    repair = _Repair(0, (), [], [], [])
    cost = 0.0
    for word in modifiers:
        if word in TYPE_MODIFIERS and type_places:
            choice = pattern[place := type_places.pop(0)]
            chosen[place] = min(choice.words, key=lambda other: _type_distance(word, other))
            cost += _type_distance(word, chosen[place])
            repair.replaced.extend([word] if word not in choice.words else [])
        elif free := [place for place, choice in enumerate(pattern) if word in choice.words and place not in chosen]:
            chosen[free[0]] = word
        else:
            repair.extra.append(word)
    for place, choice in enumerate(pattern):
        if place in chosen:
            continue
        meant = [(word, did_you_mean(word[:40], choice.words)) for word in repair.extra if word not in known]
        if typo := next(((word, hint.split("`")[1]) for word, hint in meant if hint), None):
            repair.extra.remove(typo[0])
            repair.replaced.append(typo[0])
            chosen[place], cost = typo[1], cost + 0.9
        elif not choice.optional:
            repair.missing.append(choice)
            chosen[place], cost = choice.words[0], cost + 1
    spelling = tuple(word for _, word in sorted(chosen.items()))
    cost += sum(4 if word in _ESSENTIAL else 1.5 for word in repair.extra)
    return repair._replace(cost=cost, spelling=spelling)


def _type_distance(written: str, other: str) -> float:
    if written == other:
        return 0
    if written not in TYPES or other not in TYPES:
        return 4
    a, b = TYPES[written], TYPES[other]
    kinds = 0 if a.kind == b.kind else 0.1 if b.kind == "b" else 0.2 if a.is_integer and b.is_integer else 2
    return 1.6 + kinds + (a.bits != b.bits) + abs(a.bits - b.bits) / 256
