"""`alloca` and its stack pointer. Each call of a function that uses them has a local array to allocate from."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ptxlab.ptx.tree import Integer, Variable
from ptxlab.ptx.types import TYPES
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import BITS, reinterpret, spread
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.machine import Run, State

MAX_ALLOCATED = 4096
POINTER, _STACK = "stack pointer", "the stack"  # the spaces keep them apart from any name in PTX
_DEFAULT_ALIGNMENT = 8


def _decode(decode: Callable[[Decoder, np.dtype], Run], decoder: Decoder) -> Run:
    routine = decoder.routine
    routine.body.registers[POINTER] = TYPES["u64"]
    decoder.program.note_variable(
        routine.variables.setdefault(
            _STACK, Variable("local", "b8", _STACK, shape=(MAX_ALLOCATED,), align=MAX_ALLOCATED)
        )
    )
    return decode(decoder, TYPES[decoder.effects.types[0]].dtype)


def _save(decoder: Decoder, dtype: np.dtype) -> Run:
    (write,) = decoder.destinations()
    return lambda state, group: write(group, reinterpret(group[POINTER], dtype))


def _restore(decoder: Decoder, dtype: np.dtype) -> Run:
    (read,) = decoder.sources()
    return lambda state, group: group.__setitem__(POINTER, reinterpret(read(group), BITS[8]))


def _allocate(decoder: Decoder, dtype: np.dtype) -> Run:
    readers, writers = decoder.sources(), decoder.destinations()
    given = decoder.operands[2:]
    alignment = max(given[0].value if given and isinstance(given[0], Integer) else 0, _DEFAULT_ALIGNMENT)

    def allocate(state: State, group: Group) -> None:
        start = (group[POINTER] + alignment - 1) // alignment * alignment
        end = start + np.minimum(readers[0](group), MAX_ALLOCATED + 1)
        if (full := spread(end > MAX_ALLOCATED, len(group.lanes))).any():
            fault = f"overflows its stack: the simulator lets one call allocate {MAX_ALLOCATED:,} bytes"
            state.reporter.stop("out-of-bounds", group, fault, full)
        group[POINTER] = end
        writers[0](group, reinterpret(group[_STACK] + start, dtype))

    return allocate


DECODERS = {
    "alloca": partial(_decode, _allocate),
    "stacksave": partial(_decode, _save),
    "stackrestore": partial(_decode, _restore),
}
