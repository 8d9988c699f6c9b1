"""Finds pairs of accesses to one place, at least one a write, that nothing orders. It never judges by the result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ptxlab.analysis.races import idioms
from ptxlab.analysis.races.copies import Copies
from ptxlab.analysis.races.ordering import THREAD, Ordering, is_block_scoped
from ptxlab.analysis.races.shadow import Cells, Forgotten, Shadow, Touch
from ptxlab.ptx.effects import Action
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import BITS, pick, reinterpret, spread
from ptxlab.sim.state.access import VERBS
from ptxlab.sim.state.events import Access, Exchange, Observer, Rendezvous, Restart
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.layout import Layout
from ptxlab.sim.state.regions import Region


class _Kind(NamedTuple):
    writes: bool
    scope: str | None  # within which it is atomic


_KINDS = {
    "write": _Kind(True, None),
    "read": _Kind(False, None),
    "gpu write": _Kind(True, "gpu"),
    "gpu read": _Kind(False, "gpu"),
    "cta write": _Kind(True, "cta"),
    "cta read": _Kind(False, "cta"),
}
_RIVALS = {
    name: [
        other_name
        for other_name, other in _KINDS.items()
        if (kind.writes or other.writes) and not kind.scope == other.scope == "gpu"
    ]
    for name, kind in _KINDS.items()
}
_CONTROLS = {Action.FENCE, Action.COMMIT_COPIES, Action.AWAIT_COPIES, Action.ARRIVE_AFTER_COPIES}
_ATOMICS = (Action.ATOMIC, Action.REDUCTION)
_ROUNDING = 2.0**-10  # relative; generous, as the terms of a sum may cancel
_BARRIERS = {"builder": "`sync()`", "cuda": "`__syncthreads()`"}
_ORDERS = {
    "builder": ('`order="release"`', '`order="acquire"`'),
    "cuda": ("a `__threadfence()` before", "one after"),
}


class RaceCheck(Observer):
    def __init__(self) -> None:
        self._thorough: set[str] = set()  # arrays whose whole history an earlier attempt turned out to need

    def start(self, layout: Layout) -> None:
        self._ordering = Ordering(layout.program)
        self._shadows: dict[Region, Shadow] = {}
        self._ops: dict[int, Op] = {}  # by time
        self._guesses = idioms.swap_guesses(layout.program)

    def start_batch(self) -> None:
        self._ordering.start_batch(self.batch)
        self._copies = Copies(self.batch.width)
        self._forget_shared()

    def issue(self, op: Op, group: Group, guard: np.ndarray | None) -> None:
        if op.effects.action not in _CONTROLS:
            return
        lanes = group.lanes if guard is None else group.lanes[spread(guard, len(group.lanes))]
        if op.effects.action is Action.FENCE:
            self._ordering.fence(op, lanes)
            return
        # For other threads, a copy is a write made at the moment its own thread waits for it.
        for region, copy_op, touch, _ in self._copies.control(op, lanes):
            shadow = self._shadow(region, touch.size)
            stamps = touch.lanes + np.int64(self._stamp(copy_op))
            for _, cells in touch.cells(shadow.cell_size):
                shadow.history("write").latest[cells] = stamps

    def arrive(self, lanes: np.ndarray) -> None:
        self._ordering.arrive(lanes)

    def exchange(self, exchange: Exchange) -> None:
        self._ordering.exchange(exchange)

    def rendezvous(self, rendezvous: Rendezvous) -> None:
        self._ordering.rendezvous(rendezvous)
        if rendezvous.level == "block" and len(rendezvous.lanes) == self.batch.alive_count:
            self._forget_shared()

    def access(self, access: Access) -> None:
        region, op = access.region, access.op
        if region.space not in ("global", "shared"):
            return
        self._ordering.access(access)
        kind = "read" if access.kind == "load" else "write"
        if op.effects.order is not None or op in self._guesses:
            kind = f"{'cta' if is_block_scoped(op) and region.space == 'global' else 'gpu'} {kind}"
        touch = Touch(spread(access.index, len(access.lanes)), access.size, access.count, access.lanes, self._stamp(op))
        shadow = self._shadow(region, access.size)
        for positions, stamps in self._copies.clashes(region, touch):
            self._report_unfinished_copy(access, positions, stamps)
        if kind != "write":
            shadow.note(kind, touch)  # first, because atomics of two blocks can clash within one instruction
        try:
            self._check(access, touch, kind, shadow)
        except Forgotten:
            self._thorough.add(region.views[0].name)
            raise Restart from None
        if kind == "write" and op.effects.action is Action.COPY:
            self._copies.start(region, op, touch)

    def _check(self, access: Access, touch: Touch, kind: str, shadow: Shadow) -> None:
        rivals = {
            name: shadow.history(name) for name in _RIVALS[kind] if name in shadow.backlogs or name == kind == "write"
        }
        if not rivals:
            return
        mine = touch.lanes + np.int64(touch.stamp)
        for element, cells in touch.cells(shadow.cell_size):
            for name, history in rivals.items():
                for positions, stamps in history.pairs(cells, mine):
                    racing = ~self._ordering.ordered(stamps, touch.lanes[positions])
                    if name == "read":
                        racing &= ~self._ordering.exchanged_since(stamps, touch.lanes[positions])
                    if _KINDS[name].scope and _KINDS[kind].scope:
                        racing &= self._block(stamps) != self._block(mine[positions])
                    if racing.any():
                        self._report(access, element, positions[racing], stamps[racing], _KINDS[name].writes)
                if kind == "write" and name != "write":
                    history.clear(cells)  # whatever follows this write follows those too, or races with it
            if kind == "write":
                for positions, stamps in _overwrite(rivals["write"].latest, cells, mine):
                    self._report(access, element, positions, stamps, True)

    def _shadow(self, region: Region, size: int) -> Shadow:
        if region not in self._shadows:
            self._shadows[region] = Shadow(len(region.data), region.views[0].name in self._thorough)
        self._shadows[region].refine(size)
        return self._shadows[region]

    def _forget_shared(self) -> None:
        self._shadows = {region: shadow for region, shadow in self._shadows.items() if region.space == "global"}

    def _stamp(self, op: Op) -> int:
        self._ops[self.batch.time] = op
        return self.batch.time << 32 | self.batch.first_thread

    def _block(self, stamps: np.ndarray) -> np.ndarray:
        return (stamps & THREAD) // self.batch.block_width

    def _report(self, access: Access, element: int, positions: np.ndarray, stamps: np.ndarray, wrote: bool) -> None:
        harmless = ""
        if wrote and access.values is not None:
            mine, theirs = self._values(access, element, positions, stamps)
            differs = mine != theirs
            if not differs.any():
                harmless = "; both write the same value"
            elif self._differ_by_rounding(access, stamps, mine, theirs):
                harmless = "; both write the same value, but for rounding"
            else:
                positions, stamps = positions[differs], stamps[differs]

        def message() -> str:
            reporter, other = self.reporter, self._ops[int(stamps[0] >> 32)]
            did = "atomically updated" if other.effects.action in _ATOMICS else "wrote" if wrote else "read"
            thread = self.batch.layout.thread_name(int(stamps[0] & THREAD))
            return (
                f"{self._describe(access, element, positions[0])}, which {thread} "
                f"{did} on {reporter.line_name(other)}, {self._missing(access, positions[0], stamps[:1], other)}"
            ) + harmless

        self.reporter.report("race", access.op, access.lanes[positions], message, "warning" if harmless else "error")

    def _values(
        self, access: Access, element: int, positions: np.ndarray, stamps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The bits that these stores write, and those that the stamped writes did."""
        assert access.values is not None
        values = spread(reinterpret(access.values[element], BITS[access.size]), len(access.lanes))
        if stamps[0] >> 32 == self.batch.time:
            rivals = np.searchsorted(access.lanes, (stamps & THREAD) - self.batch.first_thread)
            return values[positions], values[rivals]
        return values[positions], access.region.elements(access.size)[pick(access.index, positions) + element]

    def _differ_by_rounding(self, access: Access, stamps: np.ndarray, mine: np.ndarray, theirs: np.ndarray) -> bool:
        """Triton has every lane store its copy of a warp's sum, and each lane added the terms in another order."""
        if stamps[0] >> 32 != self.batch.time or access.region.space != "shared" or access.size not in (4, 8):
            return False
        with np.errstate(all="ignore"):
            close = np.allclose(mine.view(f"f{access.size}"), theirs.view(f"f{access.size}"), _ROUNDING, 0, True)
        return close and idioms.stores_a_float_sum(access.op, access.frame.routine)

    def _report_unfinished_copy(self, access: Access, positions: np.ndarray, stamps: np.ndarray) -> None:
        reporter, thread = self.reporter, self.batch.layout.thread_name(int(stamps[0] & THREAD))
        message = (
            f"{self._describe(access, 0, positions[0])}, which the `cp.async` of "
            f"{thread} on {reporter.line_name(self._ops[int(stamps[0] >> 32)])} "
            "may still be writing; that thread must first run `cp.async.wait_group` or `cp.async.wait_all`"
        )
        reporter.report("race", access.op, access.lanes[positions], lambda: message)

    def _describe(self, access: Access, element: int, position: int) -> str:
        reporter = self.reporter
        index = int(access.index[position if len(access.index) > 1 else 0]) + element
        name = access.region.element(index * access.size)
        thread = reporter.lane_name(access.lanes[position])
        return f"{thread} {VERBS[access.kind]} `{name}` on {reporter.line_name(access.op)}"

    def _missing(self, access: Access, position: int, stamp: np.ndarray, other: Op) -> str:
        batch, language = self.batch, self.batch.layout.launch.info.language
        if access.op.effects.order and other.effects.order:
            return "and an atomic whose scope is `cta` is not atomic between blocks"
        if self._block(stamp)[0] != batch.first_block + access.lanes[position] // batch.block_width:
            text = "and nothing orders the two blocks"
        elif stamp[0] >> 32 == self.batch.time:
            return "in the same instruction"
        else:
            text = f"with no {_BARRIERS.get(language, 'barrier')} between"
        if _is_signalled_weakly(self.batch.layout.program.ops(), other, access.op):
            release, acquire = _ORDERS.get(language, ("`.release`", "`.acquire`"))
            return f"{text}; a flag or a lock gives order only if it is written with {release} and read with {acquire}"
        if self._is_joint_update(access, position, other):
            return f"{text}; threads that update one element together need an atomic"
        return text

    def _is_joint_update(self, access: Access, position: int, other: Op) -> bool:
        """As in `bins[b] += 1`, and not in `s[t] = s[t + 1]`, where each element has one writer."""
        reporter, index = self.reporter, spread(access.index, len(access.lanes))
        same_line = reporter.line(other) == reporter.line(access.op) and other is not access.op
        return same_line and access.kind == "store" and int(np.sum(index == index[position])) > 1


def _is_signalled_weakly(ops: Iterable[Op], earlier: Op, later: Op) -> bool:
    """Whether the code looks like a hand-over from one access to the other that lacks a release or an acquire."""
    strong = [op for op in ops if op.effects.order and op.effects.action in (Action.LOAD, Action.STORE, *_ATOMICS)]
    signals = {op.effects.order for op in strong if op.effects.writes_memory and op.line > earlier.line}
    waits = {op.effects.order for op in strong if op.polls and op.line < later.line}
    return bool(signals and waits) and {"relaxed"} in (signals, waits)


def _overwrite(latest: np.ndarray, cells: Cells, stamps: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Records a write, and gives the lanes that lost a cell to another lane, with the winner's stamp."""
    latest[cells] = stamps
    if not isinstance(cells, slice):
        winners = latest[cells]
        if len(positions := np.flatnonzero(winners != stamps)):
            yield positions, winners[positions]
