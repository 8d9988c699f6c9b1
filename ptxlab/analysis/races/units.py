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
        self.lifetimes = Lifetimes(batch, reporter, ordering)

    def issue(self, op: Op, group: Group, guard: np.ndarray | None) -> None:
        action, has_registers = op.effects.action, self._accumulators.concerns(op, group.frame)
        if action not in _CONTROLS and not has_registers:
            return
        lanes = group.lanes if guard is None else group.lanes[spread(guard, len(group.lanes))]
        if not len(lanes):
            return
        if action is Action.COMMIT:
            self._groups.commit(op, lanes, self._batch.time)
        elif action is Action.AWAIT:
            self._await(op, lanes)
        elif action is Action.CLUSTER_ARRIVE:
            self._ordering.cluster_arrive(op, lanes)
            self.lifetimes.cluster_arrive(lanes)
        elif action is not Action.PROXY_FENCE:
            self._accumulators.issue(op, group.frame, lanes)
        elif op.effects.proxy == "async":
            self._ordering.note(Completion.proxy_fence, lanes, op)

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
