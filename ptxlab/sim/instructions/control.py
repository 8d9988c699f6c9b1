"""Branches, leaving the kernel, and the instructions that change nothing here."""

from __future__ import annotations

import numpy as np

from ptxlab.sim.code.ops import Run
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import spread
from ptxlab.sim.state.group import Departed, Group


def _branch(decoder: Decoder) -> Run:
    op = decoder.op
    op.steers = True

    def run(group: Group) -> None:
        group.op = op.targets[0]

    return run


def _indexed_branch(decoder: Decoder) -> Run:
    op = decoder.op
    op.steers = True
    (read,) = op.sources = tuple(decoder.sources())

    def run(group: Group) -> None:
        index = spread(read(group), len(group.lanes))
        if (beyond := index >= len(op.targets)).any():
            deed = f"picks target {index[beyond][0]} from a list of {len(op.targets)}"
            group.batch.reporter.stop("out-of-bounds", op, group.lanes[beyond], deed)
        group.batch.scheduler.suspend()
        for choice in np.unique(index):
            group.batch.scheduler.add(group.frame, op.targets[choice], group.lanes[index == choice])

    return run


def leave(decoder: Decoder) -> Run:
    decoder.op.steers = True

    def run(group: Group) -> None:
        if group.batch.machine.keeps_final_registers:
            group.batch.departed.append(Departed(group.frame, group.lanes, dict(group)))
        group.batch.scheduler.suspend(keep_registers=False)
        group.batch.retire(group.lanes)

    return run


def _trap(decoder: Decoder) -> Run:
    return lambda group: group.batch.reporter.stop("trap", decoder.op, group.lanes, f"reaches `{decoder.opcode}`")


def nothing(decoder: Decoder) -> Run:
    return lambda group: None


def _fence(decoder: Decoder) -> Run:
    """Memory here is always up to date, so a fence matters only to observers."""
    if not decoder.choice("proxy", "mbarrier_init"):  # those order no ordinary accesses
        decoder.note_order("acq_rel")
    return nothing(decoder)


def _sleep(decoder: Decoder) -> Run:
    decoder.op.polls = True
    return nothing(decoder)


DECODERS = {
    "bra": _branch,
    "brx": _indexed_branch,
    "exit": leave,
    "trap": _trap,
    "brkpt": _trap,
    "fence": _fence,
    "membar": _fence,
    "nanosleep": _sleep,
    **dict.fromkeys(("prefetch", "prefetchu", "applypriority", "discard", "pmevent", "griddepcontrol"), nothing),
}
