"""Holds an access against the earlier ones to its cells, and says of each conflict: no race, an idiom, or an error."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ptxlab.analysis.races.completion import Track
from ptxlab.analysis.races.idioms import Idiom
from ptxlab.analysis.races.observation import observed
from ptxlab.analysis.races.ordering import Ordering
from ptxlab.analysis.races.shadow import WRITE, Manner, Pairs, Shadow
from ptxlab.analysis.races.spans import Spans
from ptxlab.analysis.races.stamps import ACTOR, ASYNC, Cells, Touch, as_array, changes, wide
from ptxlab.analysis.races.survey import Survey, summed_across
from ptxlab.analysis.races.wording import Race, Wording
from ptxlab.ptx.effects import Action, Unit
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import BITS, pick, reinterpret, spread
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.events import Access, Restart
from ptxlab.sim.state.regions import Region
from ptxlab.sim.state.reporter import Reporter

_OF_MBARRIERS = (Action.ARRIVE, Action.COUNT_BYTES, Action.AWAIT_PHASE, Action.SIGNAL)
_IN_ORDER = (Unit.TENSOR_CORE, Unit.TENSOR_STORES)
_ROUNDING = 2.0**-10  # relative; generous, as the terms of a sum may cancel


class _Clash(NamedTuple):
    """One element of an access, against the earlier accesses of one manner."""

    access: Access
    manner: Manner
    shadow: Shadow
    element: int
    cells: Cells
    earlier: Manner


@cache
def _may_race(a: Manner, b: Manner, in_one_block: bool) -> bool:
    morally_strong = a.scope and b.scope and a.size == b.size and (in_one_block or a.scope == b.scope == "gpu")
    return (a.writes or b.writes) and (not morally_strong or (a.is_data and b.is_data))


class Judge:
    def __init__(self, survey: Survey, ordering: Ordering, flag_arrays: set[str]) -> None:
        """It adds to `flag_arrays` those that a volatile flag is read from. Their volatile stores may conflict."""
        self._flag_arrays, self._taken_for_data = flag_arrays, set[str]()
        self._survey, self._ordering = survey, ordering
        self._spans = Spans()
        self._ops: dict[int, Op] = {}  # by time
        self._copies: dict[tuple[int, int], tuple[Op, Op]] = {}  # by time and address of the region

    def start_batch(self, batch: Batch, reporter: Reporter) -> None:
        self._batch, self._reporter = batch, reporter
        self._wording = Wording(self._survey, batch, reporter)

    def note_copy(self, region: Region, copy: Op, finisher: Op) -> None:
        self._copies[self._batch.time, region.address] = copy, finisher

    def check(self, access: Access, touch: Touch, manner: Manner, shadow: Shadow, copies: Iterable[Pairs]) -> None:
        """Reports the races of an access, and adds it to the shadow. `copies` are those in flight that it meets."""
        self._ops[self._batch.time] = op = access.op
        if (
            op.effects.volatile
            and not manner.is_data
            and (array := access.region.views[0].name) not in self._flag_arrays
        ):
            self._flag_arrays.add(array)
            if array in self._taken_for_data:
                raise Restart
        for positions, stamps in copies:
            in_flight = WRITE._replace(writes=access.region.space == "shared")
            self._report(_Clash(access, manner, shadow, 0, touch.index, in_flight), positions, stamps)
        if op.effects.proxy == "async" and not manner.overwrites and WRITE in shadow.backlogs:
            self._check_proxy(access, touch, shadow)
        alone = access.region.space != "global"
        if (
            alone
            and not (manner.scope or access.is_bulk)
            and self._spans.is_harmless(shadow, manner, touch, self._ordering.epochs.warp)
        ):
            shadow.note(manner, touch)
            return
        if manner.scope and not alone and self._survey.has_block_atomics:
            alone = shadow.claim(touch, self._cluster_of(touch.stamps))
        if manner.overwrites:
            shadow.history(manner)
        elif not manner.is_data and op.effects.action is not Action.COPY:
            shadow.note(manner, touch)  # first, because atomics of two blocks can clash within one instruction
        rivals = [earlier for earlier in shadow.backlogs if _may_race(earlier, manner, alone)]
        for element, cells in touch.cells(shadow.cell_size) if rivals or manner.is_data else ():
            clash = partial(_Clash, access, manner, shadow, element, cells)
            superseded = [(earlier, self._compare(clash(earlier), touch)) for earlier in rivals]
            for earlier, where in superseded:  # only now, as a read of one manner may have observed a write of another
                if where is not None:
                    shadow.history(earlier).clear(where)
            if manner.writes and (manner.overwrites or manner.is_data):
                self._write(clash(manner), touch)
        if manner.is_data and not manner.writes:
            shadow.note(manner, touch)

    def _check_proxy(self, access: Access, touch: Touch, shadow: Shadow) -> None:
        """Units see a thread's write only after a proxy fence, however well the two are ordered."""
        for element, cells in touch.cells(shadow.cell_size):
            stamps = shadow.history(WRITE).latest[cells]
            is_recent = (stamps != 0) & (stamps & ACTOR & ~ASYNC >= self._batch.first_thread)
            asked = np.flatnonzero(changes(stamps, touch.lanes) & is_recent)
            if len(asked):
                asked = asked[~self._ordering.is_fenced(access.region.space, stamps[asked], touch.lanes[asked])]
            if len(asked) and len(asked := asked[self._ordering.precedes(stamps[asked], touch.lanes[asked])]):
                self._report_unfenced(access, element, asked, stamps[asked])

    def _report_unfenced(self, access: Access, element: int, positions: np.ndarray, stamps: np.ndarray) -> None:
        is_copy = [(time, access.region.address) in self._copies for time in (stamps >> 32).tolist()]
        worst, lanes = int(np.argmin(is_copy)), access.lanes[positions]
        race = self._race(access, element, int(positions[worst]), int(stamps[worst]), WRITE)
        if is_copy[worst]:
            message = partial(self._wording.warning, race, [Idiom.UNFENCED_COPY])
            self._reporter.report("race", access.op, lanes, message, "warning")
        else:
            self._reporter.report("race", access.op, lanes, partial(self._wording.unfenced, race))

    def _compare(self, clash: _Clash, touch: Touch) -> Cells | None:
        """Reports the races, and gives the cells whose history of that manner is no longer needed."""
        history, lanes, epochs = clash.shadow.history(clash.earlier), touch.lanes, self._ordering.epochs
        if clash.access.op.effects.proxy == "texture" and len(stale := np.flatnonzero(history.latest[clash.cells])):
            self._report(clash, stale, history.latest[clash.cells][stale], [Idiom.READ_ONLY])
        unordered = np.zeros(len(lanes), bool) if clash.manner.is_data else None
        # A thread's own accesses are in order, and so is the work that it gives to a unit that takes it in turn.
        in_turn = clash.earlier.unit is clash.manner.unit and clash.manner.unit in _IN_ORDER
        own = touch.stamps if in_turn or not clash.manner.unit else touch.stamps - ASYNC
        for positions, stamps in history.pairs(clash.cells, own, lambda s, p: epochs.cover_block(s, lanes[p])):
            if not _may_race(clash.earlier, clash.manner, True):
                apart = self._blocks_differ(lanes[positions], stamps)
                positions, stamps = positions[apart], stamps[apart]
            racing = ~self._precedes(clash, frozenset(), positions, stamps)
            if clash.access.region.space == "tensor" and self._survey.meets_relaxed and racing.any():
                # Tensor memory is outside the memory model: the order of execution is enough.
                racing &= ~self._precedes(clash, frozenset([Idiom.RELAXED_ARRIVAL]), positions, stamps)
            if racing.any():
                if unordered is not None:
                    unordered[positions[racing]] = True
                if self._judge(clash, positions[racing], stamps[racing]):
                    break
        # Whatever follows a write follows what it was held against too, or races with it.
        if clash.manner.overwrites and clash.earlier != clash.manner:
            return clash.cells
        if unordered is not None and self._supersedes(clash.manner, clash.earlier):
            return as_array(clash.cells)[~np.isin(touch.index, touch.index[unordered])]
        return None

    def _blocks_differ(self, lanes: np.ndarray, stamps: np.ndarray) -> np.ndarray:
        """For scopes, the blocks of a cluster count as one."""
        return self._cluster_of(stamps) != self._cluster_of(wide(lanes) + self._batch.first_thread)

    def _cluster_of(self, stamps: np.ndarray) -> np.ndarray:
        return (stamps & ACTOR & ~ASYNC) // self._batch.layout.cluster_width

    def _supersedes(self, later: Manner, earlier: Manner) -> bool:
        """Whether all that could race with some volatile data could also race with a later store of it."""
        return later.writes and earlier.is_data and later.size == earlier.size and not self._survey.has_block_atomics

    def _write(self, clash: _Clash, touch: Touch) -> None:
        """Records a write of data, and judges the lanes that lose a cell to another lane."""
        history, stamps = clash.shadow.history(clash.manner), touch.stamps
        history.add(clash.cells, stamps)
        if not isinstance(clash.cells, slice):
            winners = history.latest[clash.cells]
            if len(positions := np.flatnonzero(winners != stamps)):
                self._judge(clash, positions, winners[positions])

    def _precedes(
        self, clash: _Clash, idioms: frozenset[Idiom], positions: np.ndarray, stamps: np.ndarray
    ) -> np.ndarray:
        """In causality order, and counting what `idioms` rely on."""
        lanes, precedes = clash.access.lanes[positions], partial(self._ordering.precedes_with, idioms)
        if unit := clash.earlier.unit:
            ordered = precedes(stamps, lanes, Track.of(unit, clash.earlier.writes))
            return (
                ordered | precedes(stamps - ASYNC, lanes) if unit is clash.manner.unit is Unit.TENSOR_CORE else ordered
            )
        ordered = precedes(stamps, lanes)
        if clash.earlier.writes and len(open_ := np.flatnonzero(~ordered)):
            manners = [manner for manner in clash.shadow.backlogs if manner.scope and not manner.unit]
            # Others can observe a weak write only through an atomic of its own thread.
            if any(manner.reads and (manner.writes or clash.earlier.scope) for manner in manners):
                histories = {manner: clash.shadow.history(manner) for manner in (*manners, clash.earlier)}
                cells, now = as_array(clash.cells)[positions[open_]], self._batch.time

                def witnessed(reads: np.ndarray, askers: np.ndarray) -> np.ndarray:
                    return precedes(reads, askers) & (reads >> 32 < now)

                ordered[open_] = observed(
                    histories, cells, stamps[open_], lanes[open_], witnessed, self._batch.layout.cluster_width
                )
        return ordered

    def _judge(self, clash: _Clash, positions: np.ndarray, stamps: np.ndarray) -> bool:
        """Reports conflicts that are not ordered, and says whether any is an error."""
        a, b = clash.earlier, clash.manner
        if (a.is_guess and b.scope) or (b.is_guess and a.scope):
            return self._report(clash, positions, stamps, [Idiom.FIRST_GUESS])
        volatile_stores = a.is_data and b.is_data and a.writes and b.writes
        if a.scope and b.scope and a.size != b.size and (volatile_stores or not (a.is_data and b.is_data)):
            same_size = a._replace(size=b.size, is_data=False)
            apart = self._blocks_differ(clash.access.lanes[positions], stamps) & _may_race(same_size, b, False)
            if not apart.any():
                return self._report(clash, positions, stamps, [Idiom.MIXED_SIZES])
        if volatile_stores:
            if (array := clash.access.region.views[0].name) in self._flag_arrays:
                return False
            self._taken_for_data.add(array)

        idioms = self._ordering.idioms()
        if clash.access.op.effects.action not in _OF_MBARRIERS:
            idioms -= {Idiom.RELAXED_ARRIVAL}
        if a.writes:
            idioms -= {Idiom.RELAXED_FLAG}
        if idioms:
            excused = self._is_excused(clash, idioms, positions, stamps)
            if excused.any():
                pair = positions[excused], stamps[excused]
                self._report(clash, *pair, lambda: self._needed(clash, idioms, *pair))
                positions, stamps = positions[~excused], stamps[~excused]
            if not len(positions):
                return False
        if a.writes and clash.access.values is not None:
            mine, theirs = self._values(clash, positions, stamps)
            if (mine == theirs).all():
                return not volatile_stores and self._report(clash, positions, stamps, [Idiom.SAME_VALUE])
            if self._differ_by_rounding(clash.access, positions, stamps, mine, theirs):
                return self._report(clash, positions, stamps, [Idiom.ROUNDING])
            positions, stamps = positions[mine != theirs], stamps[mine != theirs]
        return self._report(clash, positions, stamps)

    def _is_excused(
        self, clash: _Clash, idioms: frozenset[Idiom], positions: np.ndarray, stamps: np.ndarray
    ) -> np.ndarray:
        excused = self._precedes(clash, idioms, positions, stamps) & (stamps >> 32 < self._batch.time)
        if Idiom.SHUFFLE in idioms and clash.earlier.writes:
            # A shuffle shows that a read has been made, and passes on an acquire, but shows its own warp no write.
            warps = (clash.access.lanes[positions] + self._batch.first_thread) >> 5
            if len(own := np.flatnonzero(excused & ((stamps & ACTOR) >> 5 == warps))):
                excused[own] = self._precedes(clash, idioms - {Idiom.SHUFFLE}, positions[own], stamps[own])
        return excused

    def _needed(
        self, clash: _Clash, idioms: frozenset[Idiom], positions: np.ndarray, stamps: np.ndarray
    ) -> list[Idiom]:
        for idiom in Idiom:
            if (
                idiom in idioms
                and len(idioms) > 1
                and self._is_excused(clash, idioms - {idiom}, positions, stamps).all()
            ):
                idioms -= {idiom}
        return [idiom for idiom in Idiom if idiom in idioms]

    def _values(self, clash: _Clash, positions: np.ndarray, stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bits that these stores write, and those that the stamped writes did."""
        access = clash.access
        assert access.values is not None
        values = spread(reinterpret(access.values[clash.element], BITS[access.size]), len(access.lanes))
        if stamps[0] >> 32 == self._batch.time:
            rivals = np.searchsorted(access.lanes, (stamps & ACTOR) - self._batch.first_thread)
            return values[positions], values.take(rivals, mode="clip")
        return values[positions], access.region.elements(access.size)[pick(access.index, positions) + clash.element]

    def _differ_by_rounding(
        self, access: Access, positions: np.ndarray, stamps: np.ndarray, mine: np.ndarray, theirs: np.ndarray
    ) -> bool:
        """Triton has every lane store its copy of a warp's sum, and each lane added the terms in another order."""
        if stamps[0] >> 32 != self._batch.time or access.region.space != "shared":
            return False
        if (bits := summed_across(access.op, access.frame.routine)) is None:
            return False
        apart = (stamps & ACTOR) - self._batch.first_thread ^ access.lanes[positions]
        if not (apart & ~bits).any():  # however far apart, as the terms may cancel
            return True
        floats = f"f{access.size}"
        return access.size in (4, 8) and np.allclose(mine.view(floats), theirs.view(floats), _ROUNDING, 0, True)

    def _race(self, access: Access, element: int, position: int, stamp: int, earlier: Manner) -> Race:
        other, finisher = self._copies.get((stamp >> 32, access.region.address)) or (self._ops[stamp >> 32], None)
        race = Race(access, element, position, stamp, other, earlier.writes, finisher, earlier.unit)
        starter = (stamp & ACTOR & ~ASYNC) - self._batch.first_thread
        if earlier.unit and starter >= 0:
            pair = np.array([stamp]), np.array([starter])
            is_awaited = self._ordering.precedes_with(frozenset(), *pair, Track.of(earlier.unit, earlier.writes))
            return race._replace(is_awaited=bool(is_awaited[0]))
        return race

    def _report(
        self,
        clash: _Clash,
        positions: np.ndarray,
        stamps: np.ndarray,
        idioms: list[Idiom] | Callable[[], list[Idiom]] | None = None,
    ) -> bool:
        """A warning if there are `idioms`, and otherwise an error. Says whether it is an error."""
        first = positions.argmin()
        access, stamp = clash.access, int(stamps[first])
        is_same_value = idioms in ([Idiom.SAME_VALUE], [Idiom.ROUNDING]) and access.region.space == "shared"
        if is_same_value and self._batch.layout.launch.info.language == "triton":
            return False  # shared memory is the compiler's, which does this by design and beyond its users' reach

        def message() -> str:
            race = self._race(access, clash.element, int(positions[first]), stamp, clash.earlier)
            if idioms is None:
                return self._wording.error(race)
            return self._wording.warning(race, idioms() if callable(idioms) else idioms)

        self._reporter.report(
            "race", access.op, np.roll(access.lanes[positions], -first), message, "warning" if idioms else "error"
        )
        return idioms is None
