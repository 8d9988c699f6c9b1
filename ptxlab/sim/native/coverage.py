"""What the compiled tier has been held against. A launch with anything else in it stays with the NumPy engine."""

from __future__ import annotations

import sys
from dataclasses import fields

from ptxlab.ptx.effects import Action
from ptxlab.sim.code.ops import Op
from ptxlab.sim.state.layout import Layout

_MOST_INSTRUCTIONS = 20_000
_OPCODES = {
    Action.COMPUTE: "cvta isspacep createpolicy activemask alloca stacksave stackrestore",  # and all of `sim.values`
    Action.HINT: "prefetch prefetchu applypriority discard pmevent",
    Action.LOAD: "ld ldu ldmatrix wmma",
    Action.STORE: "st stmatrix wmma",
    Action.ATOMIC: "atom",
    Action.REDUCTION: "red",
    Action.FENCE: "fence membar",
    Action.BARRIER: "bar barrier",
    Action.WARP_BARRIER: "bar",
    Action.COLLECTIVE: "shfl vote match redux elect",
    Action.SLEEP: "nanosleep",
    Action.BRANCH: "bra",
    Action.INDEXED_BRANCH: "brx",
    Action.CALL: "call",
    Action.RETURN: "ret",
    Action.EXIT: "exit",
    Action.TRAP: "trap",
}
_UNKNOWN_WORDS = ("cluster", "async", "bulk", "mbarrier")
_DIRECTIVES = {"maxntid", "reqntid", "minnctapersm", "maxnctapersm", "maxnreg", "noreturn", "pragma"}
_LAUNCH_FIELDS = {"ptx", "module", "info", "grid", "block", "shared", "arguments", "buffers", "timeout", "variables"}
_LAUNCH_FIELDS |= {"cooperative", "chip", "note", "bytes_moved"}


def covers_launch(layout: Layout) -> bool:
    launch = layout.launch
    others = (each for each in fields(launch) if each.name not in _LAUNCH_FIELDS)
    is_plain = all(getattr(launch, each.name) == each.default or not getattr(launch, each.name) for each in others)
    return is_plain and layout.schedule is None and sys.maxsize > 2**32 and sys.byteorder == "little"


def covers_program(layout: Layout) -> bool:
    entry = layout.program.entry
    is_plain = all(directive.name in _DIRECTIVES for directive in entry.function.directives)
    return is_plain and len(entry.ops) <= _MOST_INSTRUCTIONS and all(map(_covers, layout.program.ops()))


def _covers(op: Op) -> bool:
    does, instruction = op.effects, op.instruction
    if does.proxy not in ("generic", "texture") or any(word in instruction.mnemonic for word in _UNKNOWN_WORDS):
        return False
    return (does.action is Action.COMPUTE and bool(op.sources)) or instruction.opcode in _OPCODES.get(
        does.action, ""
    ).split()
