"""The part of the race check that only kernels with clusters, bulk copies, `wgmma` or `tcgen05` need."""

from __future__ import annotations

import numpy as np

from ptxlab.analysis.races.accumulators import Accumulators
from ptxlab.analysis.races.completion import Completion, Track
from ptxlab.analysis.races.groups import Groups
from ptxlab.analysis.races.lifetimes import Lifetimes
from ptxlab.analysis.races.ordering import Ordering
from ptxlab.analysis.races.survey import Survey
from ptxlab.ptx.effects import Action, Unit
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import spread
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.reporter import Reporter

_CONTROLS = frozenset((Action.COMMIT, Action.AWAIT, Action.CLUSTER_ARRIVE, Action.PROXY_FENCE))


class Units:
    def __init__(self, survey: Survey, batch: Batch, reporter: Reporter, ordering: Ordering) -> None:
        self._batch, self._ordering = batch, ordering
        self._groups = Groups(batch.width, survey.group_waits)
        self._accumulators = Accumulators(batch, reporter)
        self._loads: dict[str, np.ndarray] = {}  # by register: when each lane's unused `tcgen05.ld` into it began
        self.lifetimes = Lifetimes(batch, reporter, ordering)

    def issue(self, op: Op, group: Group, guard: np.ndarray | None) -> None:
        action, has_registers = op.effects.action, self._accumulators.concerns(op, group.frame)
        has_loads = op.effects.unit is Unit.TENSOR_LOADS or not self._loads.keys().isdisjoint(op.reads)
        if action not in _CONTROLS and not has_registers and not has_loads:
            return
        lanes = group.lanes if guard is None else group.lanes[spread(guard, len(group.lanes))]
        if not len(lanes):
            return
        if has_loads:
            self._follow_loads(op, lanes)
        if action is Action.COMMIT:
            self._groups.commit(op, lanes, self._batch.time)
        elif action is Action.AWAIT:
            self._await(op, lanes)
        elif action is Action.CLUSTER_ARRIVE:
            self._ordering.cluster_arrive(op, lanes)
            self.lifetimes.cluster_arrive(lanes)
        elif has_registers:
            self._accumulators.issue(op, group.frame, lanes)
        elif action is Action.PROXY_FENCE and op.effects.proxy == "async":
            self._ordering.note(Completion.proxy_fence, lanes, op)

    def _follow_loads(self, op: Op, lanes: np.ndarray) -> None:
        """A GPU holds up the first use of a loaded register until the load has ended."""
        if op.effects.unit is not Unit.TENSOR_LOADS:
            for times in (self._loads[name] for name in op.reads if name in self._loads):
                if len(users := lanes[times[lanes] != 0]):
                    self._ordering.load_used(users, times[users])
                    times[users] = 0
        elif op.writes:
            times = self._loads.get(op.writes[0], np.zeros(self._batch.width, np.int64))
            times[lanes] = self._batch.time
            self._loads |= dict.fromkeys(op.writes, times)
        else:
            for times in {id(each): each for each in self._loads.values()}.values():
                times[lanes] = 0

    def _await(self, op: Op, lanes: np.ndarray) -> None:
        unit, times = op.effects.unit, self._groups.ended(op, lanes, self._batch.time)
        assert unit is not None
        lanes, times = lanes[times != 0], times[times != 0]
        if not len(lanes):
            return
        for track in dict.fromkeys((Track(unit), Track.of(unit, "read" not in op.instruction.modifiers))):
            self._ordering.end(track, lanes, times)
        if unit is Unit.WARPGROUP_CORE:
            self._accumulators.end(lanes, times)
