"""`alloca` and its stack pointer. Each call of a function that uses them has a local array to allocate from."""

from __future__ import annotations

import numpy as np

from ptxlab.ptx.tree import Integer, Variable
from ptxlab.ptx.types import TYPES
from ptxlab.sim.code.ops import Run
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import BITS, reinterpret, spread
from ptxlab.sim.state.group import Group

MAX_ALLOCATED = 4096
POINTER, _STACK = "stack pointer", "the stack"  # the spaces keep them apart from any name in PTX
_DEFAULT_ALIGNMENT = 8


def _decode(decoder: Decoder) -> Run:
    routine, op = decoder.routine, decoder.op
    routine.body.registers[POINTER] = TYPES["u64"]
    decoder.program.note_variable(
        routine.variables.setdefault(_STACK, Variable("local", "b8", _STACK, shape=(MAX_ALLOCATED,)))
    )
    readers, writers = decoder.sources(), decoder.destinations()
    dtype = BITS[4 if "u32" in decoder.modifiers else 8]
    if decoder.opcode == "stacksave":
        return lambda group: writers[0](group, reinterpret(group[POINTER], dtype))
    if decoder.opcode == "stackrestore":
        return lambda group: group.__setitem__(POINTER, reinterpret(readers[0](group), BITS[8]))
    given = decoder.operands[2:]
    alignment = max(given[0].value if given and isinstance(given[0], Integer) else 0, _DEFAULT_ALIGNMENT)

    def allocate(group: Group) -> None:
        start = (group[POINTER] + alignment - 1) // alignment * alignment
        end = start + np.minimum(readers[0](group), MAX_ALLOCATED + 1)
        if (full := spread(end > MAX_ALLOCATED, len(group.lanes))).any():
            deed = f"overflows its stack: the simulator lets one call allocate {MAX_ALLOCATED:,} bytes"
            group.batch.reporter.stop("out-of-bounds", op, group.lanes[full], deed)
        group[POINTER] = end
        writers[0](group, reinterpret(group[_STACK] + start, dtype))

    return allocate


DECODERS = dict.fromkeys(("alloca", "stacksave", "stackrestore"), _decode)
