"""The observer that counts what each instruction asks of the warp schedulers and of memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from ptxlab.analysis.profile import rules
from ptxlab.analysis.profile.rules import ABSENT
from ptxlab.base.errors import Dim3
from ptxlab.ptx.effects import Action
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import WARP, run_starts, spread
from ptxlab.sim.state.events import Access, AccessKind, Observer
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.layout import Layout


@dataclass(frozen=True)
class Sample:
    """The costliest request of one instruction to one state space."""

    space: str
    block: Dim3
    warp: int
    cost: int  # sectors, or bank conflicts
    width: int
    kind: AccessKind
    addresses: np.ndarray  # a row of 32 for each part: a matrix instruction has several
    elements: list[list[str]]  # their names


class Counting(Observer):
    """Call `settle` after the last instruction."""

    def start(self, layout: Layout) -> None:
        self._layout = layout
        self.counts: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by PTX line
        self.samples: dict[tuple[int, str], Sample] = {}  # by PTX line and space
        self._accesses: dict[str, list[Access]] = {}  # of the instruction under way
        self._first_thread = 0
        self._lanes = self._warp_starts = np.zeros(0, np.intp)

    def issue(self, op: Op, group: Group, guard: np.ndarray | None) -> None:
        self.settle()
        self._first_thread = group.batch.first_thread
        if group.lanes is not self._lanes:
            self._lanes, self._warp_starts = group.lanes, run_starts(group.lanes >> 5)
        self.counts[op.line]["warp_instructions"] += len(self._warp_starts)
        if op.effects.transfers_control and len(ways := _ways(op, group, guard)) > 1:
            parted = np.minimum.reduceat(ways, self._warp_starts) != np.maximum.reduceat(ways, self._warp_starts)
            self.counts[op.line]["divergent_branches"] += int(np.count_nonzero(parted))

    def access(self, access: Access) -> None:
        if access.is_bulk:  # a unit's work is no warp's request, and has no bank conflicts to count
            if access.region.space == "global":
                sectors = np.unique(_sectors_by_lane(access))
                self.counts[access.op.line]["global_sectors"] += len(sectors)
        elif access.region.space in ("global", "shared") and not access.op.effects.unit:
            self._accesses.setdefault(access.region.space, []).append(access)

    def settle(self) -> None:
        """Counts the accesses of the last instruction, which may have come in several events."""
        while self._accesses:
            self._count(*self._accesses.popitem())

    def _count(self, space: str, accesses: list[Access]) -> None:
        first = accesses[0]
        width, atomic = max(each.size * each.count for each in accesses), first.kind == "atomic"
        warps, addresses = _by_warp(accesses)
        if space == "global":
            costs = rules.sectors(addresses.reshape(len(warps), -1))
        else:
            passes = rules.passes(addresses.reshape(-1, WARP), width, atomic)
            costs = np.maximum(passes - 1, 0).reshape(len(warps), -1).sum(axis=1)
        counts = self.counts[first.op.line]
        counts[f"{space}_requests"] += len(warps)
        counts["global_sectors" if space == "global" else "bank_conflicts"] += int(costs.sum())

        worst = int(costs.argmax())
        known = self.samples.get((first.op.line, space))
        if known is None or costs[worst] > known.cost:
            thread = self._first_thread + int(warps[worst]) * WARP
            block, warp = self._layout.coordinates(thread)[0], thread % self._layout.block_width // WARP
            rows = addresses[worst].copy()
            names = [[_element(accesses, address) for address in row] for row in rows.tolist()]
            self.samples[first.op.line, space] = Sample(
                space, block, warp, int(costs[worst]), width, first.kind, rows, names
            )


def _sectors_by_lane(access: Access) -> np.ndarray:
    return access.lanes.astype(np.int64) << 40 | access.index.astype(np.int64) * access.size // rules.SECTOR_BYTES


def _ways(op: Op, group: Group, guard: np.ndarray | None) -> np.ndarray:
    """A number for each lane, equal for lanes that go to the same place."""
    taken = np.ones(1, bool) if guard is None else guard
    if op.effects.action is Action.INDEXED_BRANCH:
        lines = np.array([target.rank for target in op.targets])
        return np.where(taken, lines.take(op.sources[0](group), mode="clip"), op.next.rank)
    if op.address_reads:
        return group[op.address_reads[0]] * taken
    return taken


def _by_warp(accesses: list[Access]) -> tuple[np.ndarray, np.ndarray]:
    """The warps that take part, and their addresses by warp, part and lane."""
    in_parts = accesses[0].op.effects.whole_warp  # a matrix goes through the banks one register at a time
    present = np.zeros(max(int(each.lanes[-1]) for each in accesses) // WARP + 1, bool)
    for access in accesses:
        present[access.lanes >> 5] = True
    warps, rows = np.flatnonzero(present), np.cumsum(present) - 1
    addresses = np.full((len(warps), len(accesses) if in_parts else 1, WARP), ABSENT, np.int64)
    for number, access in enumerate(accesses):
        region, lanes, part = access.region, access.lanes, number * in_parts
        places = access.index.astype(np.int64) * access.size
        found = spread((places % region.stride if region.stride else places) + region.address, len(lanes))
        if len(lanes) == len(warps) * WARP:
            addresses[:, part] = found.reshape(-1, WARP)
        else:
            addresses[rows[lanes >> 5], part, lanes & 31] = found
    return warps, addresses


def _element(accesses: list[Access], address: int) -> str:
    for access in accesses:
        if 0 <= address - access.region.address < access.region.size:
            return access.region.element(address - access.region.address)
    return ""
