"""What the compiled tier has been held against. A launch with anything else in it stays with the NumPy engine."""

from __future__ import annotations

import sys
from dataclasses import MISSING, fields

from ptxlab.launch.plan import Buffer, Launch
from ptxlab.ptx.effects import Action
from ptxlab.sim.code.ops import Op
from ptxlab.sim.state.layout import Layout
from ptxlab.sim.state.regions import Region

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
_FIELDS = {
    Launch: """ptx module info grid block shared arguments buffers timeout variables cooperative chip note bytes_moved
        others explain heap""",
    Buffer: "data track_writes address written track_touches",
    Region: "space size views data stride address borrowed written declared starts_unset touched _typed",
}


def is_covered(record: Launch | Buffer | Region) -> bool:
    """Whether each field that is not listed here has its default."""
    known = next(names.split() for kind, names in _FIELDS.items() if isinstance(record, kind))
    for field in (each for each in fields(record) if each.name not in known):
        value = getattr(record, field.name)
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if type(value) is not type(default) or value != default:
            return False
    return True


def covers_launch(layout: Layout) -> bool:
    is_plain = is_covered(layout.launch) and all(map(is_covered, layout.launch.buffers))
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
