"""The instruction that a wrong opcode was most likely meant to be."""

from __future__ import annotations

import difflib

from ptxlab.ptx import table
from ptxlab.ptx.notation import data_lines, forms

# What other assembly languages call them.
_FOREIGN = {"load": "ld", "store": "st", "jmp": "bra", "jump": "bra", "branch": "bra", "cmp": "setp", "mod": "rem"}
_FOREIGN |= {"multiply": "mul", "subtract": "sub", "divide": "div", "shuffle": "shfl", "sync": "bar.sync"}


def nearest_opcode(opcode: str, modifiers: tuple[str, ...]) -> tuple[str, bool]:
    """The nearest name, if one is near, and whether that change alone makes the instruction right."""
    word = opcode[:40].lower()
    unlisted = {name for line in data_lines("unlisted") for name in line.split()[0].partition(".")[0].split("|")}
    names = sorted(table.OPCODES | unlisted)
    close = difflib.get_close_matches(word, names, n=3, cutoff=0.66)
    for name in close:
        if name == word or (modifiers and table.variants(name, modifiers)):
            return name, True
    if word in _FOREIGN:
        return _FOREIGN[word], False
    for name in sorted(names, key=len, reverse=True):  # a dot left out, as in `shflbfly`
        rest = word.removeprefix(name).lstrip("_")
        rows = forms().get(name, ()) if word.startswith(name) else ()
        if any(rest in choice.words for form in rows for pattern in form.patterns for choice in pattern):
            return f"{name}.{rest}", False
    return next(iter(close or difflib.get_close_matches(word, names, n=1, cutoff=0.4)), ""), False
