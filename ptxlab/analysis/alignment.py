"""Warns of an access that is aligned only because of where its variable happens to lie."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ptxlab.ptx import flow
from ptxlab.ptx.effects import Action, Arithmetic
from ptxlab.sim.code.ops import Op
from ptxlab.sim.state.events import Access, Observer
from ptxlab.sim.state.layout import Layout

_MATRIX_ALIGNMENTS = {"ldmatrix": 16, "stmatrix": 16}  # of a row; each lane moves only a word of it
_BOX_ALIGNMENT = 128
_MENDS = {"builder": "`align={}`", "cuda": "`__align__({})`", "numba": "`alignment={}`", "ptx": "`.align {}`"}


class AlignmentCheck(Observer):
    is_screened = True  # `sim/native/runner.py` doubts such an access

    def start(self, layout: Layout) -> None:
        self._layout = layout
        self._takes_care: dict[str, bool] = {}

    def access(self, access: Access) -> None:
        region, op = access.region, access.op
        if region.declared is None:
            return
        symbol, declared = region.declared
        needed = _MATRIX_ALIGNMENTS.get(op.instruction.opcode, access.size * access.count)
        if access.is_bulk and (region.space == "shared" and region.size == self._layout.launch.shared):
            return  # dynamic shared memory starts well aligned, and compilers count on that
        if access.is_bulk and "tensor" in op.instruction.modifiers and region.space == "shared":
            needed = _BOX_ALIGNMENT
        if needed <= declared or needed & needed - 1:
            return
        if symbol not in self._takes_care:
            self._takes_care[symbol] = any(each.effects.operation is Arithmetic.AND for each in self._users(symbol))
        if self._takes_care[symbol]:  # it looks at the address's low bits, to round it or to choose a path
            return
        name, mend = region.views[0].name, _MENDS.get(self._layout.launch.info.language, _MENDS["ptx"]).format(needed)

        def message() -> str:
            return (
                f"{self.reporter.lane_name(access.lanes[0])} needs an address in `{name}` that is a multiple of "
                f"{needed}, but `{name}` is only sure to start at a multiple of {declared}; declare it with {mend}"
            )

        self.reporter.report("misaligned", op, access.lanes, message, "warning")

    def _users(self, symbol: str) -> Iterator[Op]:
        """The instructions that may compute with a variable's address."""
        routines = self._layout.program.routines.values()
        for routine in routines:
            readers, pending = defaultdict[str, list[Op]](list), [symbol]
            for op in routine.ops:
                if op.effects.action is Action.COMPUTE:
                    for name in flow.reads(op.instruction):
                        readers[name].append(op)
                elif len(routines) > 1 and op.effects.action is Action.LOAD and op.effects.types[-1][1:] == "64":
                    pending += op.writes  # a pointer may come to a function through memory
            while pending:
                for op in readers.pop(pending.pop(), ()):
                    pending += op.writes
                    yield op
