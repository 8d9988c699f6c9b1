"""The part of the screen that looks for races. It may doubt a correct kernel, but passes none that has a race.

It knows three kinds of order: a thread's own, a barrier of its whole warp, and one of its whole block. Each cell of
memory has a 64-bit word, with the last thread to touch it, when that was, and five bits for each of three levels:

| Level | The kinds of access | The flag says that they came from several |
|---|---|---|
| grid | ever | blocks |
| block | since the block's last barrier | warps |
| warp | since the warp's last barrier | threads |

Where the flag is up, the accesses must be all reads, or all atomics of one size.
"""

from __future__ import annotations

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ptxlab.sim.lanes import WARP
from ptxlab.sim.native import jit
from ptxlab.sim.native.assembly import Function
from ptxlab.sim.native.context import Field
from ptxlab.sim.native.moves import adjacent, field, gather, of_warp, scatter
from ptxlab.sim.native.steps import U32, U64, Kind, Step

READ, WRITE, _ATOMIC_32, _ATOMIC_64, _SEVERAL = 1, 2, 4, 8, 16
_KINDS = 15
_GRID, _BLOCK, _WARP, _CLOCK = 0, 5, 10, 15  # where each starts in the word's upper half


class Manner(NamedTuple):
    kind: int
    is_read_only: bool = False  # `ld.global.nc`, which must not even follow its own thread's write


def manner_of(step: Step) -> Manner:
    """A strong load or store counts as weak, and an atomic that other blocks cannot rely on as a store."""
    does = step.op.effects
    if step.kind is Kind.LOAD:
        return Manner(READ, does.proxy != "generic")
    if step.kind is Kind.ATOMIC and (step.space == "shared" or does.scope in ("gpu", "sys")):
        return Manner({4: _ATOMIC_32, 8: _ATOMIC_64}[step.size])
    return Manner(WRITE)


@cache
def record_routine(manner: Manner) -> str:
    """It notes a warp's access to some cells, and gives nonzero if that may be a race."""
    return jit.routine(partial(_write_record, manner))


def _write_record(manner: Manner, name: str, declared: set[str]) -> Function:
    f = Function(name, "i32", f"ptr %context, ptr %shadow, i64 %warp, i32 %mask, <{WARP} x i32> %cells", declared)
    active, cells = f.flags("%mask"), f.vector("%cells", U32)

    def own(table: Field) -> Any:
        return f.spread(f.new(f"load i32, ptr {of_warp(f, table, '%warp')}"), U32)

    first, now, warps = (
        f.spread(field(f, each, "i32"), U32) for each in (Field.FIRST_THREAD, Field.BARRIERS, Field.BLOCK_WARPS)
    )
    warp_start = first + f.spread(f.new("trunc i64 %warp to i32"), U32) * WARP
    thread, block_start = warp_start + f.lane_numbers(), first + own(Field.BLOCKS) * warps * WARP

    (word,) = gather(f, "%shadow", cells, active, U64, unit=8)
    last, state = word.astype(U32), (word >> 32).astype(U32)
    age = now - (state >> _CLOCK) & (1 << 32 - _CLOCK) - 1  # when the clock wraps round, old accesses look new
    in_block = last - block_start < warps * WARP
    since_block = in_block & (age <= now - own(Field.BLOCK_EPOCHS)) & (state != 0)
    in_warp = last - warp_start < WARP
    since_warp = since_block & in_warp & (age <= now - own(Field.WARP_EPOCHS))
    levels = {_GRID: (state != 0, in_block), _BLOCK: (since_block, in_warp), _WARP: (since_warp, last == thread)}
    new, clash = now << _CLOCK, np.False_
    for shift, (counts, is_alone) in levels.items():
        bits = np.where(counts, state >> shift & (_KINDS | _SEVERAL), 0) | manner.kind
        bits = np.where(counts & ~is_alone, bits | _SEVERAL, bits)
        clash = clash | _is_conflict(bits, manner)
        new = new | bits << shift
    if manner.is_read_only:
        clash = clash | (state & _KINDS & ~np.uint32(READ) != 0)
    f.give_if(f.any(active & clash), "i32 1")

    # A cell that many have read in this epoch needs no news of one more.
    changes = active & ((new != state) | (last != thread) & (new & (_SEVERAL | _SEVERAL << _BLOCK) == 0))
    f.give_if(f.new(f"icmp eq i32 {f.mask(changes)}, 0"), "i32 0")
    word = new.astype(U64) << 32 | thread
    scatter(f, "%shadow", cells, changes, [word], unit=8)
    f.give_if(adjacent(f, cells, changes, 1)[0], "i32 0")

    (stored,) = gather(f, "%shadow", cells, changes, U64, unit=8)
    beaten = changes & (stored != word)  # by another lane of the warp, at the same cell
    with f.when(f.any(beaten)):
        new = new | _SEVERAL << _WARP
        f.give_if(f.any(beaten & _is_conflict(new >> _WARP & _KINDS | _SEVERAL, manner)), "i32 1")
        scatter(f, "%shadow", cells, beaten, [new.astype(U64) << 32 | thread], unit=8)
    f.give("i32 0")
    return f


def _is_conflict(bits: Any, manner: Manner) -> Any:
    """Of a level's five bits, with this access counted."""
    return bits >= _SEVERAL if manner.kind == WRITE else (bits >= _SEVERAL) & (bits != _SEVERAL | manner.kind)
