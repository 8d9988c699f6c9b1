"""Finds registers that a thread touches while a `wgmma` still has them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ptxlab.ptx import flow
from ptxlab.ptx.effects import Action, Arithmetic, Unit
from ptxlab.sim.code.ops import Frame, Op
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.reporter import Reporter


class _Loan(NamedTuple):
    product: Op
    times: np.ndarray  # for each lane, when it last started that
    is_sum: bool  # and not a part of A, which may still be read


class Accumulators:
    def __init__(self, batch: Batch, reporter: Reporter) -> None:
        self._batch, self._reporter = batch, reporter
        self._loans: dict[tuple[int, int], dict[str, _Loan]] = {}  # by `Frame.storage` and register
        self._started: dict[Op, np.ndarray] = {}
        self._ended = np.zeros(batch.width, np.int64)
        self._has_fenced = np.zeros(batch.width, bool)

    def concerns(self, op: Op, frame: Frame) -> bool:
        loans = self._loans.get(frame.storage)
        return op.effects.unit is Unit.WARPGROUP_CORE or bool(
            loans and not loans.keys().isdisjoint(op.reads + op.writes)
        )

    def issue(self, op: Op, frame: Frame, lanes: np.ndarray) -> None:
        loans = self._loans.setdefault(frame.storage, {})
        if op.effects.action is Action.FENCE_REGISTERS:
            self._has_fenced[lanes] = True
        elif op.effects.accumulates:
            self._start(op, loans, lanes)
        elif op.effects.operation is Arithmetic.MOVE and op.reads:
            # Compilers copy these registers freely, and ptxas makes the copy and its source one register.
            source = next(
                (loans[name] for name in op.reads if name in loans and self._is_out(loans[name], lanes).any()), None
            )
            for name in op.writes:
                if source or name in loans:
                    loan = source or loans[name]
                    times = loans[name].times.copy() if name in loans else np.zeros_like(loan.times)
                    times[lanes] = source.times[lanes] if source else 0
                    loans[name] = loan._replace(times=times)
        else:
            for name in op.reads:
                if name in loans and loans[name].is_sum:
                    self._check(op, name, loans[name], lanes, "reads")
            for name in op.writes:
                if name in loans:
                    self._check(op, name, loans[name], lanes, "writes")

    def end(self, lanes: np.ndarray, times: np.ndarray) -> None:
        self._ended[lanes] = np.maximum(self._ended[lanes], times)
        for loans in self._loans.values():
            vectors = {id(loan.times): loan.times for loan in loans.values()}
            open_ = {key for key, vector in vectors.items() if (vector > self._ended).any()}
            for name in [name for name, loan in loans.items() if id(loan.times) not in open_]:
                del loans[name]

    def _start(self, op: Op, loans: dict[str, _Loan], lanes: np.ndarray) -> None:
        reporter, (sums, a) = self._reporter, (list(flow.names_in(each)) for each in op.instruction.operands[:2])
        if len(early := lanes[~self._has_fenced[lanes]]):
            message = f"{reporter.lane_name(early[0])} starts a `wgmma` with no `wgmma.fence` before it; add one"
            reporter.report("race", op, early, lambda: message, "warning")
        a = a if len(a) > 1 else []
        for name in a:
            if name in loans and loans[name].is_sum:
                self._check(op, name, loans[name], lanes, "reads")
        times = self._started.setdefault(op, np.zeros(self._batch.width, np.int64))
        times[lanes] = self._batch.time
        loans.update(dict.fromkeys(a, _Loan(op, times, False)) | dict.fromkeys(sums, _Loan(op, times, True)))

    def _is_out(self, loan: _Loan, lanes: np.ndarray) -> np.ndarray:
        return loan.times[lanes] > self._ended[lanes]

    def _check(self, op: Op, name: str, loan: _Loan, lanes: np.ndarray, verb: str) -> None:
        if len(culprits := lanes[self._is_out(loan, lanes)]):
            reporter = self._reporter
            shown = self._batch.layout.launch.info.variables.get(name, name.partition("@")[0])
            message = (
                f"{reporter.lane_name(culprits[0])} {verb} `{shown}` on {reporter.line_name(op)}, which the `wgmma` on "
                f"{reporter.line_name(loan.product)} may still be {'writing' if loan.is_sum else 'reading'}; "
                "commit it, and wait for its group with `wgmma.wait_group` first"
            )
            reporter.report("race", op, culprits, lambda: message)
