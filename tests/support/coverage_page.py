"""`python -m tests.support.coverage_page` offers the simulator every form, and writes docs/coverage.md."""

import functools
import itertools
import re

from ptxlab.base.errors import BackendError
from ptxlab.base.info import KernelInfo
from ptxlab.launch.plan import Launch
from ptxlab.ptx import notation, table
from ptxlab.ptx.header import target_number
from ptxlab.ptx.parser import parse
from ptxlab.sim.machine.loading import load
from tests.support.cuda_tools import ROOT
from tests.support.instructions import Form, all_forms
from tests.support.ptx_forms import header_for, instruction_text, kernel_text, operands_for

PAGE = ROOT / "docs" / "coverage.md"
TITLES = {
    "integer": "Integers and bits",
    "float": "Floating point",
    "compare": "Comparison and selection",
    "convert": "Moves and conversions",
    "memory": "Memory",
    "atomic": "Atomics",
    "sync": "Barriers and warps",
    "matrix": "Tensor cores",
    "control": "Control flow",
    "video": "Video",
    "cluster": "Clusters",
    "texture": "Textures and surfaces",
    "bulk": "Bulk copies (TMA)",
    "warpgroup": "Hopper's tensor cores",
    "tensor_memory": "Blackwell's tensor cores",
}
INTRODUCTION = """\
# Instruction coverage

<!-- Generated from the instruction table by `python -m tests.support.coverage_page`. Do not edit. -->

The checker knows every instruction in these tables, and the simulator runs all their forms but those marked as
refused. A kernel that can reach a refused instruction raises `BackendError` with its name and line, and can still run
on a GPU. "From" is the lowest target of any form. [Numerics](numerics.md) says where bits may differ from hardware.
"""


def is_simulated(forms):
    """Whether the simulator accepts a kernel that has all of these."""
    lines = [instruction_text(f.opcode, f.modifiers, operands_for(f.signature)) for f in forms]
    text = kernel_text(lines)
    try:
        load(Launch(text, parse(text), KernelInfo("k", "k", "ptx", text, []), (1, 1, 1), (1, 1, 1), 0, [], [], None))
    except BackendError:
        return False
    return True


def refused_among(forms):
    if is_simulated(forms):
        return []
    half = len(forms) // 2
    return refused_among(forms[:half]) + refused_among(forms[half:]) if half else forms


@functools.cache
def verdicts():
    """For each opcode, its forms and those that are refused. A call needs a callee, so the corpus tests that."""
    groups = {}
    for form in (*all_forms(), *itertools.starmap(Form, table.spellings(specific=True))):
        groups.setdefault(form.opcode, []).append(form)
    return {opcode: (forms, [] if opcode == "call" else refused_among(forms)) for opcode, forms in groups.items()}


def telltales(forms, refused):
    """A few modifiers, or pairs of them, that every refused form has one of and no simulated form has."""

    def marks(f):
        return {mark for size in (1, 2) for mark in itertools.combinations(f.modifiers, size)}

    harmless = set().union(*(marks(f) for f in forms if f not in refused))
    chosen, left = [], [marks(f) - harmless for f in refused]
    while left:
        assert all(left), f"no modifier tells the refused forms of {forms[0].opcode} from the others"
        best = min(set().union(*left), key=lambda mark: (-sum(mark in each for each in left), len(mark), mark))
        chosen.append(best)
        left = [each for each in left if best not in each]
    return sorted(chosen)


def status(forms, refused):
    if len(refused) in (0, len(forms)):
        return "**refused**" if refused else "yes"
    return "**refused** with " + ", ".join("+".join(f"`.{word}`" for word in x) for x in telltales(forms, refused))


def code(words):
    return f"`{' '.join(words)}`" if words else ""


def family_rows(family):
    for opcode, (forms, refused) in sorted(verdicts().items()):
        rows = [row for row in notation.forms()[opcode] if row.paragraph.family == family]
        if own := [f for f in forms if any(row.fits(f.modifiers) for row in rows)]:
            words = dict.fromkeys(word for f in own for word in f.modifiers)
            types = [word for word in words if word in notation.TYPE_MODIFIERS]
            others = dict.fromkeys(re.sub(r"^m64n\d+", "m64nN", word) for word in words if word not in types)
            target = min((header_for(f.signature)[0] for f in own), key=lambda name: (target_number(name), name))
            verdict = status(own, [f for f in refused if f in own])
            yield f"| `{opcode}` | {code(types)} | {code(others)} | {target} | {verdict} |"


def unlisted_rows():
    for line in notation.data_lines("unlisted"):
        opcodes, _, words = line.split()[0].partition(".")
        first = opcodes.split("|")[0], tuple(words.split("|")[:1])
        modifiers = code(words.split("|")) if words else "any"
        yield f"| {code(opcodes.split('|'))} | {modifiers} | {table.unlisted(*first)} |"


def page():
    lines = [INTRODUCTION]
    for family in notation.FAMILIES:
        lines += [f"## {TITLES[family]}", "", "| Opcode | Types | Modifiers | From | Simulated |", "|---" * 5 + "|"]
        lines += [*family_rows(family), ""]
    lines += ["## Outside the table", "", "These pass the checker with a warning, and the simulator refuses them.", ""]
    lines += ["| Opcodes | With one of | What it is |", "|---" * 3 + "|", *unlisted_rows(), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
