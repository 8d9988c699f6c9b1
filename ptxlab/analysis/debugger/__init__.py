"""Steps through a launch, forward and back, one warp at a time."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ptxlab.analysis.debugger.breakpoints import Breakpoint, run_to
from ptxlab.analysis.debugger.conditions import Condition
from ptxlab.analysis.debugger.session import Session
from ptxlab.analysis.debugger.why import Link, Why
from ptxlab.base.display import LiveFacade
from ptxlab.base.errors import ArgumentError, LaunchError
from ptxlab.launch.plan import Launch, finish
from ptxlab.sim.lanes import WARP
from ptxlab.sim.state.layout import Layout

__all__ = ["Debugger", "Link", "Why", "debug"]


class Debugger(LiveFacade[Session]):
    """Follows one warp, which stands just before an instruction. Get one from `Kernel.debug`.

    Moving forward into a fault raises its `LaunchError`. The debugger then stands just before it, and still works.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._just_selected = True
        self._hit: int | None = None

    @property
    def line(self) -> int | None:
        """The source line about to run, or None once the warp has left."""
        return self._record.lines.get(self.ptx_line or 0)

    @property
    def ptx_line(self) -> int | None:
        return self._record.ptx_line

    @property
    def active(self) -> np.ndarray:
        """For each of the 32 lanes, whether it takes part in the next instruction. A false guard does not count."""
        return self._record.active

    @property
    def block(self) -> int:
        """The followed warp's block, as a number through the grid."""
        return self._record.block

    @property
    def warp(self) -> int:
        return self._record.warp

    @property
    def lane(self) -> int:
        """The lane in which a condition has just held, or else the first active one."""
        return int(self.active.argmax()) if self._hit is None else self._hit

    def select(self, block: int | Sequence[int] = 0, warp: int = 0) -> None:
        """Follow another warp, from this same moment. `block` is a number through the grid, or `(x, y, z)`."""
        layout = self._record.replay.layout
        number, warps = _block_number(block, layout), layout.block_width // WARP
        if not (isinstance(warp, numbers.Integral) and 0 <= warp < warps):
            raise ArgumentError(
                f"there is no warp {warp!r}: a block of {layout.block_size} threads has 0 to {warps - 1}"
            )
        finish(self._record.select(number, int(warp)))
        self._just_selected, self._hit = True, None

    def step(self, n: int = 1) -> None:
        """Run `n` instructions of the warp. The other warps go on as they do in a launch."""
        self._go(self._record.step + _count(n, "step"))

    def back(self, n: int = 1) -> None:
        """Undo `n` instructions of the warp, and all that the other warps did meanwhile."""
        self._go(self._record.step - _count(n, "back"))

    def run_to(self, line: int, when: str | None = None) -> None:
        """Stop before the warp next runs a source line, or else at the end.

        `when` is tried on every thread, those of this warp first, and the debugger follows the one in which it holds.
        Straight after `select`, a warp that stands at the line stays, and one that has passed it for good goes back.
        """
        session = self._record
        lines = sorted(set(session.lines.values()))
        if not isinstance(line, numbers.Integral) or line not in lines:
            near = min(lines, key=lambda each: abs(each - line - 0.1)) if lines and isinstance(line, int) else None
            raise ArgumentError(f"line {line!r} has no instruction" + (f"; the nearest is line {near}" if near else ""))
        condition = None if when is None else Condition(when, session.launch.info.language == "cuda")
        hit = finish(run_to(session, [Breakpoint(int(line), True, condition)], 1, self._just_selected))
        if hit is None:
            self._run_out()
        else:
            self._just_selected, self._hit = False, hit.lane

    def finish(self) -> None:
        """Run to the end of the launch. If a thread faults, its warp becomes the selected one."""
        failure = self._record.replay.failure
        if failure is not None:
            finish(self._record.visit_finding(failure.findings[0]))
        self._run_out()

    def __getitem__(self, name: str) -> np.ma.MaskedArray:
        """A variable or a register in the 32 lanes, masked in those that have not set it."""
        return self._record.lanes[name]

    def memory(self, name: str) -> np.ndarray:
        """A copy of an array as it is now. Of shared memory, the block's; of local memory, a row for each lane."""
        return self._record.memory(name).copy()

    def why(self, name: str, *index: int | Sequence[int]) -> Why:
        """The write that made an element as it is now, or as it will end if nothing has written it yet.

        The index has a number for each axis, or one number that counts through the flattened array.
        For a variable or a register it is a lane, by default `lane`.
        """
        if (
            isinstance(name, str)
            and name not in self._record.arrays.by_name
            and self._record.lanes.find(name) is not None
        ):
            (lane, *more) = index or (self.lane,)
            if more or not isinstance(lane, numbers.Integral) or not 0 <= int(lane) < WARP:
                raise ArgumentError(f'`{name}` is no array: give one lane from 0 to 31, as in why("{name}", 5)')
            return finish(self._record.why_held(name, int(lane)))
        parts = index[0] if len(index) == 1 and isinstance(index[0], Sequence | np.ndarray) else index
        return finish(self._record.why(name, tuple(parts), self._record.time))

    def _go(self, step: int) -> None:
        trace = self._record.trace
        if step > trace.issued and len(trace) > trace.issued:
            self._run_out()
        self._record.move(step)
        self._just_selected, self._hit = False, None

    def _run_out(self) -> None:
        replay = self._record.replay
        self._record.move_to_time(replay.end)
        self._just_selected, self._hit = False, None
        if replay.failure is not None:
            raise LaunchError(replay.failure.findings, replay.failure.source, replay.failure.stdout)


def debug(launch: Launch, schedule: int | None = None) -> Debugger:
    """Runs the launch once, and stands at its start."""
    session = Session(launch, schedule)
    finish(session.open())
    return Debugger(session)


def _count(n: object, method: str) -> int:
    if not isinstance(n, numbers.Integral) or n < 0:
        raise ArgumentError(f"{method} takes a number of instructions, 0 or more, and got {n!r}")
    return int(n)


def _block_number(block: Any, layout: Layout) -> int:
    launch, blocks = layout.launch, layout.grid_size
    if isinstance(block, numbers.Integral) and 0 <= int(block) < blocks:
        return int(block)
    if isinstance(block, Sequence) and 1 <= len(block) <= 3:
        point: Any = (*block, 0, 0)[:3]
        if all(isinstance(at, numbers.Integral) and 0 <= int(at) < n for at, n in zip(point, launch.grid, strict=True)):
            return layout.block_number(point)
    raise ArgumentError(f"there is no block {block!r}: the grid is {launch.grid}, with blocks 0 to {blocks - 1:,}")
