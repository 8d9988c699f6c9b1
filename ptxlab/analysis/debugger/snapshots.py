"""Copies of a machine that cost little: register vectors are shared with it, and one that repeats is kept once."""

from __future__ import annotations

import bisect
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from ptxlab.sim.machine.loop import Machine

BUDGET_BYTES = 256 << 20
_MOST = 128
_OBJECT_BYTES = 200


class _Vector:
    """Stands in a snapshot for a register's values, and turns back into them when the snapshot is copied."""

    def __init__(self, values: np.ndarray, block_width: int) -> None:
        self.part, self._repeats = values, 1
        if len(values) > block_width and not len(values) % block_width:
            first = values[:block_width].tobytes()
            # Whatever is computed from `tid` alone, such as a shared address, is the same in every block.
            if values[-block_width:].tobytes() == first and values.tobytes() == first * (len(values) // block_width):
                self.part, self._repeats = values[:block_width].copy(), len(values) // block_width

    def __deepcopy__(self, memo: dict[int, object]) -> np.ndarray:
        return self.part if self._repeats == 1 else self.part[None].repeat(self._repeats, axis=0).reshape(-1)


class Snapshot:
    """A machine as it was, without its observers and what it had printed."""

    def __init__(self, machine: Machine) -> None:
        self.time = machine.completed
        registers = {id(values): values for values in _registers(machine)}
        vectors = {key: _Vector(values, machine.layout.block_width) for key, values in registers.items()}
        memo: dict[int, Any] = {id(machine.observers): [], id(machine.reporter.stdout): [], **vectors}
        self._machine = copy.deepcopy(machine, memo)
        regions = (region for space in machine.memory.spaces.values() for region in space.regions)
        arrays = [
            *(vector.part for vector in vectors.values()),
            *(each for each in memo.values() if isinstance(each, np.ndarray)),
            *(region.data for region in regions if not region.borrowed),
        ]
        self.size = sum(array.nbytes for array in arrays) + _OBJECT_BYTES * len(memo)

    def restore(self) -> Machine:
        return copy.deepcopy(self._machine)


def _registers(machine: Machine) -> Iterator[np.ndarray]:
    for file in machine.batch.register_files.values():
        yield from (file.read(name, None) for name in file.values)  # once read, a vector is never changed in place
    if machine.scheduler.group is not None:
        yield from machine.scheduler.group.values()


class Snapshots:
    """Snapshots spread over a launch, thinned to a budget. The first, of the launch's start, always stays."""

    def __init__(self, machine: Machine) -> None:
        self._kept = [Snapshot(machine)]
        self.spacing = 0  # in instructions: a snapshot nearer than this to the last would only be dropped again

    def add(self, machine: Machine) -> None:
        kept, snapshot = self._kept, Snapshot(machine)
        if snapshot.size > BUDGET_BYTES:
            self.spacing = 2 * (snapshot.time - self.before(snapshot.time).time + self.spacing)
            return
        bisect.insort(kept, snapshot, key=lambda each: each.time)
        while len(kept) > 2 and (len(kept) > _MOST or sum(each.size for each in kept) > BUDGET_BYTES):
            index = min(range(1, len(kept) - 1), key=lambda at: kept[at + 1].time - kept[at - 1].time)
            self.spacing = (kept[index + 1].time - kept[index - 1].time) // 2
            del kept[index]

    def before(self, time: int) -> Snapshot:
        return self._kept[bisect.bisect_right(self._kept, time, key=lambda snapshot: snapshot.time) - 1]
