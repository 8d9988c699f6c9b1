"""Reads the instruction table, which is the text files in `forms/`. Their lines are:

    .rnd = rn rz rm rp                      a set of modifiers, for the rest of the file
    > Adds two floats.                      starts a paragraph, and is the help of its forms
    add{.rnd}.f32|f64  d, a, b  sm_53 4.2   a form: its modifiers, its operands, the lowest target and version
    with .rm .rp+.f32           sm_60 5.0   what forms need if they carry `.rm`, or both `.rp` and `.f32`
    never .v4+.f64                          what no form may carry
    .shape = n(8..32/8)                     the words n8, n16, n24 and n32

A form for `sm_90a` needs that very chip. `sm_90a..` holds for later targets that end in `a` or `f` too, and
`sm_100a..119` for those up to sm_119.

`with` and `never` hold for their paragraph, or for the whole file if they come before the first one.
Braces hold what is optional, and `|` separates choices. An operand is read, and has the form's first type, unless:

    d           it is written               a:u32       it has that type
    d|p         a predicate may follow      a:2         it has the form's second type
    [a]         it is an address            a:wide      twice as wide as the first type
    <a>         a label or a function       a:sum       s32 if any type is signed, else u32
    (a)         a call's list               a*4, a*v    a vector of four, or of what `.v2`, `.v4` or `.v8` says
    #a          it is a constant            a+          its register may be wider
    a=0..15     a constant's values         a if .x     it is there only with that modifier
    a*n/2       half the shape's N          a*2x        twice what `.x1` to `.x128` says
    [a]*r       coordinates follow the address, as many as `.1d` to `.5d` says
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from ptxlab.ptx.signature import Signature, Slot
from ptxlab.ptx.types import TYPES, Type

FAMILIES = (
    "integer",
    "float",
    "compare",
    "convert",
    "memory",
    "atomic",
    "sync",
    "matrix",
    "control",
    "video",
    "cluster",
    "bulk",
    "warpgroup",
    "tensor_memory",
    "texture",
)
OLDEST_TARGET = 20
OLDEST_VERSION = (2, 3)  # the first with `.address_size`
TYPE_MODIFIERS = frozenset(
    {*TYPES, "e4m3", "e5m2", "e3m2", "e2m3", "e2m1", "ue8m0", "ue4m3", "u4", "s4", "u2", "s2", "b1"}
)

# ptxas takes modifiers in any order, but tells two of one kind apart by which comes first.
_IN_ORDER = (
    TYPE_MODIFIERS,
    {"row", "col"},
    {"shared", "shared::cta", "shared::cluster", "global"},
    {"and", "xor", "popc"},
)
_KIND_OF = {word: frozenset(words) for words in _IN_ORDER for word in words}
_MOST_EXAMPLES = 256
_ROW = re.compile(r"(\S+)\s*(.*?)\s*(?:sm_(\d+)(a(?:\.\.\d*)?)? (\d)\.(\d))?")
_ANY_LATER = 999
_OPERAND = re.compile(
    r"(?P<mark>[#\[<(]?)(?P<name>\w+)[\]>)]?(?::(?P<type>\w+))?(?P<second>\|p)?(?:\*(?P<count>[\w/]+))?(?P<wider>\+)?"
    r"(?:=(?P<values>\S+))?(?: if \.(?P<condition>\w+))?"
)
_MEASURES = {"v": r"v([248])", "n": r"m\d+n(\d+)k\d+", "x": r"x(\d+)", "r": r"(\d)d"}
_ROLES: dict[str, Literal["address", "label"]] = {"[": "address", "<": "label"}
_Sets = dict[str, tuple[str, ...]]


class Choice(NamedTuple):
    """One place in a form: exactly one of `words`. An optional place that is left out is in no `Pattern`."""

    words: tuple[str, ...]
    optional: bool


Pattern = tuple[Choice, ...]


class _Note(NamedTuple):
    case: tuple[frozenset[str], ...]  # it holds for spellings with a modifier from each
    is_never: bool
    target: int
    version: tuple[int, int]
    last_target: int | None


@dataclass
class Paragraph:
    family: str
    help: str
    notes: list[tuple[str, _Sets]] = field(default_factory=list)


@dataclass
class Form:
    """One row of the table, taken apart only when it is first needed."""

    opcode: str
    row: str
    paragraph: Paragraph
    sets: _Sets

    @cached_property
    def patterns(self) -> list[Pattern]:
        """One pattern, or more if the form has modifiers that are optional only together."""
        alternatives: list[list[Pattern]] = []
        for optional, required in re.findall(r"\{(.*?)\}|(\.[^.{]+)", self.row.split()[0]):
            places = [_words(place, self.sets) for place in (optional or required).split(".")[1:]]
            together = tuple(Choice(words, bool(optional) and len(places) == 1) for words in places)
            alternatives.append([together] if len(places) == 1 else [(), together])
        return [sum(parts, ()) for parts in itertools.product(*alternatives)]

    def fits(self, modifiers: tuple[str, ...]) -> bool:
        if not any(_fits(pattern, modifiers) for pattern in self.patterns) or self.forbidden(modifiers):
            return False
        names = [name for name in _long_names().get(self.opcode, ()) if set(name) <= set(modifiers)]
        return not names or any(modifiers[: len(name)] == name for name in names if len(name) == max(map(len, names)))

    def forbidden(self, modifiers: tuple[str, ...]) -> list[str]:
        """Those of `modifiers` that a `never` line keeps apart."""
        case = next((note.case for note in self._notes_on(modifiers) if note.is_never), ())
        return [word for word in modifiers if any(word in words for words in case)]

    def signatures(self, modifiers: tuple[str, ...]) -> Iterator[Signature]:
        _, operands, target, version, last = _columns(self.row)
        for note in self._notes_on(modifiers):
            target, version = max(target, note.target), max(version, note.version)
            last = last or note.last_target
        short, long = re.sub(r"\{.*?\}", "", operands), re.sub(r"[{}]", "", operands)
        for shape in dict.fromkeys((short, long)):
            slots = (self._slot(text, modifiers) for text in shape.split(", ") if text)
            yield Signature(tuple(slot for slot in slots if slot), target, version, self.paragraph.help, last)

    def examples(self) -> Iterator[tuple[str, ...]]:
        """Every spelling, or if there are too many, enough to show each modifier with each type."""
        for pattern in self.patterns:
            places = [("", *choice.words) if choice.optional else choice.words for choice in pattern]
            few = math.prod(map(len, places)) <= _MOST_EXAMPLES
            for words in itertools.product(*places) if few else _covering(places):
                if not self.forbidden(modifiers := tuple(filter(None, words))):
                    yield modifiers

    def continuations(self, modifiers: tuple[str, ...]) -> Iterator[str]:
        """The modifiers that may come next, in the order in which the form is written."""
        for pattern in self.patterns:
            rest = pattern
            for word in modifiers:
                place = next((place for place, choice in enumerate(_reachable(rest)) if word in choice.words), None)
                rest = () if place is None else rest[place + 1 :]
            yield from (
                word for choice in _reachable(rest) for word in choice.words if not self.forbidden((*modifiers, word))
            )

    @cached_property
    def _notes(self) -> list[_Note]:
        return [note for line, sets in self.paragraph.notes for note in _parse_note(line, sets)]

    def _notes_on(self, modifiers: tuple[str, ...]) -> list[_Note]:
        return [note for note in self._notes if not any(words.isdisjoint(modifiers) for words in note.case)]

    def _slot(self, text: str, modifiers: tuple[str, ...]) -> Slot | None:
        parts = _OPERAND.fullmatch(text)
        assert parts, self.row
        if parts["condition"] and set(_words(parts["condition"], self.sets)).isdisjoint(modifiers):
            return None
        mark, name = parts["mark"], parts["name"]
        count = _count(parts["count"] or "1", modifiers)
        return Slot(
            role=_ROLES.get(mark) or ("write" if name == "d" else "read"),
            type=None if mark in ("<", "(") else _type(parts["type"] or "1", modifiers),
            count={"(": 0, "[": 1}.get(mark, count),
            wider=bool(parts["wider"]),
            second=TYPES["pred"] if parts["second"] else None,
            constant=mark == "#",
            braces=count == 1 and parts["count"] not in (None, "v") and mark != "[",
            values=_values(parts["values"]) if parts["values"] else None,
            fixed=parts["type"] in TYPES,
            coordinates=count if mark == "[" and parts["count"] else 0,
            name=name,
        )


@cache
def forms(families: tuple[str, ...] = FAMILIES) -> dict[str, list[Form]]:
    """The whole table, by opcode."""
    table: dict[str, list[Form]] = {}
    for family in families:
        for form in _read(family):
            table.setdefault(form.opcode, []).append(form)
    return table


@cache
def _long_names() -> dict[str, list[tuple[str, ...]]]:
    names: dict[str, list[tuple[str, ...]]] = {}
    for name in " ".join(data_lines("names")).split():
        opcode, *words = name.split(".")
        names.setdefault(opcode, []).append(tuple(words))
    return names


def data_lines(name: str) -> list[str]:
    text = (Path(__file__).parent / "forms" / f"{name}.txt").read_text(encoding="ascii")
    return [line for line in text.splitlines() if line and line[0] != "#"]


def _read(family: str) -> Iterator[Form]:
    sets: _Sets = {}
    paragraph = whole_file = Paragraph(family, "")
    for line in data_lines(family):
        if line[0] == ".":
            name, _, *words = line[1:].split()
            sets = {**sets, name: _words("|".join(each for word in words for each in _expanded(word)), sets)}
        elif line[0] == ">":
            paragraph = Paragraph(family, line[2:], list(whole_file.notes))
        elif line.startswith(("with ", "never ")):
            paragraph.notes.append((line, sets))
        else:
            for opcode in re.split(r"[.{ ]", line, maxsplit=1)[0].split("|"):
                yield Form(opcode, line, paragraph, sets)


def _expanded(word: str) -> list[str]:
    parts = re.fullmatch(r"(.*)\((.*)\)(.*)", word)
    return [f"{parts[1]}{number}{parts[3]}" for number in _values(parts[2])] if parts else [word]


def _count(text: str, modifiers: tuple[str, ...]) -> int:
    parts = re.fullmatch(r"(\d*)([vnxr]?)(?:/(\d))?", text)
    assert parts, text
    found = (re.fullmatch(_MEASURES[parts[2]], word) for word in modifiers) if parts[2] else ()
    return int(parts[1] or 1) * next((int(each[1]) for each in found if each), 1) // int(parts[3] or 1)


def _words(place: str, sets: _Sets) -> tuple[str, ...]:
    return tuple(word for name in place.split("|") for word in sets.get(name, (name,)))


@cache
def _columns(row: str) -> tuple[str, str, int, tuple[int, int], int | None]:
    parts = _ROW.fullmatch(" ".join(row.split()))
    assert parts, row
    if parts[3] is None:
        return parts[1], parts[2], OLDEST_TARGET, OLDEST_VERSION, None
    last = None if not parts[4] else int(parts[3]) if parts[4] == "a" else int(parts[4][3:] or _ANY_LATER)
    return parts[1], parts[2], int(parts[3]), (int(parts[5]), int(parts[6])), last


def _parse_note(line: str, sets: _Sets) -> Iterator[_Note]:
    keyword, cases, target, version, last = _columns(line)
    for case in cases.split():
        parts = tuple(frozenset(_words(name, sets)) for name in case[1:].split("+."))
        yield _Note(parts, keyword == "never", target, version, last)


def _fits(pattern: Pattern, modifiers: tuple[str, ...]) -> bool:
    free = list(pattern)
    for word in modifiers:
        if ordered := _KIND_OF.get(word):
            choice = next((choice for choice in free if not ordered.isdisjoint(choice.words)), None)
        else:
            choice = next((choice for choice in free if word in choice.words), None)
        if choice is None or word not in choice.words:
            return False
        free.remove(choice)
    return all(choice.optional for choice in free)


def _reachable(pattern: Pattern) -> Iterator[Choice]:
    for choice in pattern:
        yield choice
        if not choice.optional:
            return


def _covering(places: list[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    """The plainest spelling with each last word and one other change, then spellings that fill every place."""
    plain = [words[0] for words in places]
    for last in places[-1]:
        for position, words in enumerate(places[:-1]):
            for word in words:
                yield (*plain[:position], word, *plain[position + 1 : -1], last)
    filled = [tuple(filter(None, words)) for words in places]
    for turn in range(max(map(len, filled))):
        yield tuple(words[turn % len(words)] for words in filled)


def _type(text: str, modifiers: tuple[str, ...]) -> Type | None:
    names = [word for word in modifiers if word in TYPE_MODIFIERS]
    if text == "wide":
        return TYPES[f"{names[0][0]}{2 * TYPES[names[0]].bits}"]
    if text == "sum":
        return TYPES["s32" if "s32" in names else "u32"]
    if text.isdigit():
        return TYPES.get(names[int(text) - 1]) if names else None
    return TYPES[text]


def _values(text: str) -> Sequence[int]:
    if parts := re.fullmatch(r"(\d+)\.\.(\d+)(?:/(\d+))?", text):
        return range(int(parts[1]), int(parts[2]) + 1, int(parts[3] or 1))
    return tuple(map(int, text.split("/")))
