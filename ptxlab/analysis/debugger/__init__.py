"""Steps through a launch, forward and back, one warp at a time."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ptxlab.analysis.debugger.conditions import Condition
from ptxlab.analysis.debugger.session import Session, linear
from ptxlab.analysis.debugger.why import Link, Why
from ptxlab.base.errors import ArgumentError, LaunchError
from ptxlab.launch.plan import Launch, finish
from ptxlab.ptx.effects import Action, Arithmetic, Effects, effects, effects_of
from ptxlab.sim.lanes import WARP
from ptxlab.sim.state.layout import Layout

__all__ = ["Action", "Arithmetic", "Debugger", "Effects", "Layout", "Link", "Why", "debug", "effects", "effects_of"]


class Debugger:
    """Follows one warp, which stands just before an instruction. Get one from `Kernel.debug`.

    Moving forward into a fault raises its `LaunchError`. The debugger then stands just before it, and still works.
    """

    def __init__(self, session: Session, kernel: object = None) -> None:
        self.kernel = kernel  # for a notebook to show
        self.session = session
        self._just_selected = True

    @property
    def line(self) -> int | None:
        """The source line about to run, or None once the warp has left."""
        return self.session.lines.get(self.ptx_line or 0)

    @property
    def ptx_line(self) -> int | None:
        return self.session.ptx_line

    @property
    def active(self) -> np.ndarray:
        """For each of the 32 lanes, whether it takes part in the next instruction. A false guard does not count."""
        return self.session.active

    def select(self, block: int | Sequence[int] = 0, warp: int = 0) -> None:
        """Follow another warp, from this same moment. `block` is a number through the grid, or `(x, y, z)`."""
        layout = self.session.replay.layout
        number, warps = _block_number(block, layout.launch), layout.block_width // WARP
        if not (isinstance(warp, numbers.Integral) and 0 <= warp < warps):
            raise ArgumentError(
                f"there is no warp {warp!r}: a block of {layout.block_size} threads has 0 to {warps - 1}"
            )
        finish(self.session.select(number, int(warp)))
        self._just_selected = True

    def step(self, n: int = 1) -> None:
        """Run `n` instructions of the warp. The other warps go on as they do in a launch."""
        self._go(self.session.step + _count(n, "step"))

    def back(self, n: int = 1) -> None:
        """Undo `n` instructions of the warp, and all that the other warps did meanwhile."""
        self._go(self.session.step - _count(n, "back"))

    def run_to(self, line: int, when: str | None = None) -> None:
        """Stop before the warp next runs a source line, with `when` true in an active lane; or else at the end.

        Straight after `select`, a warp that stands at the line stays, and one that has passed it for good goes back.
        """
        session = self.session
        lines = sorted(set(session.lines.values()))
        if not isinstance(line, numbers.Integral) or line not in lines:
            near = min(lines, key=lambda each: abs(each - line - 0.1)) if lines and isinstance(line, int) else None
            raise ArgumentError(f"line {line!r} has no instruction" + (f"; the nearest is line {near}" if near else ""))
        condition = None if when is None else Condition(when, session.arrays)
        starts = session.starts_of(int(line))
        ahead = starts.searchsorted(session.step, "left" if self._just_selected else "right")
        candidates = np.concatenate((starts[ahead:], starts[: ahead * self._just_selected]))
        found = finish(session.search(candidates, condition))
        if found is None:
            self._run_out()
        else:
            self._go(found)

    def finish(self) -> None:
        """Run to the end of the launch. If a thread faults, its warp becomes the selected one."""
        failure = self.session.replay.failure
        if failure is not None:
            finish(self.session.visit_finding(failure.findings[0]))
        self._run_out()

    def __getitem__(self, name: str) -> np.ma.MaskedArray:
        """A variable or a register in the 32 lanes, masked in those that have not set it."""
        return self.session.lanes[name]

    def memory(self, name: str) -> np.ndarray:
        """A copy of an array as it is now. Of shared memory, the block's; of local memory, a row for each lane."""
        return self.session.memory(name).copy()

    def why(self, name: str, *index: int | Sequence[int]) -> Why:
        """The write that made an element as it is now, or as it will end if nothing has written it yet.

        The index has a number for each axis, or one number that counts through the flattened array.
        """
        parts = index[0] if len(index) == 1 and isinstance(index[0], Sequence | np.ndarray) else index
        return finish(self.session.why(name, tuple(parts), self.session.time))

    def __repr__(self) -> str:
        session = self.session
        head = f"Debugger of {session.launch.info.name}: block {session.block}, warp {session.warp}"
        if self.line is None or self.ptx_line is None:
            return f"{head}, {'has left the kernel' if session.step else 'never starts'}"
        source, ptx = session.launch.info.source.split("\n"), session.launch.ptx.split("\n")
        lines = [
            f"{head}, after {session.step:,} of its {session.trace.issued:,} instructions",
            f"  line {self.line}: {source[self.line - 1].strip()}",
            f"  PTX line {self.ptx_line}: {' '.join(ptx[self.ptx_line - 1].split())}",
            f"  lanes: {''.join('#' if each else '.' for each in self.active)}",
        ]
        return "\n".join(lines)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from ptxlab import notebook

        return notebook.mimebundle(self)

    def _ipython_display_(self) -> None:
        from ptxlab import notebook

        notebook.show(self)

    def _go(self, step: int) -> None:
        trace = self.session.trace
        if step > trace.issued and len(trace) > trace.issued:
            self._run_out()
        self.session.move(step)
        self._just_selected = False

    def _run_out(self) -> None:
        replay = self.session.replay
        self.session.move_to_time(replay.end)
        self._just_selected = False
        if replay.failure is not None:
            raise LaunchError(replay.failure.findings, replay.failure.source, replay.failure.stdout)


def debug(launch: Launch, schedule: int | None = None, kernel: object = None) -> Debugger:
    """Runs the launch once, and stands at its start."""
    session = Session(launch, schedule)
    finish(session.open())
    return Debugger(session, kernel)


def _count(n: object, method: str) -> int:
    if not isinstance(n, numbers.Integral) or n < 0:
        raise ArgumentError(f"{method} takes a number of instructions, 0 or more, and got {n!r}")
    return int(n)


def _block_number(block: Any, launch: Launch) -> int:
    blocks = math.prod(launch.grid)
    if isinstance(block, numbers.Integral) and 0 <= int(block) < blocks:
        return int(block)
    if isinstance(block, Sequence) and 1 <= len(block) <= 3:
        point: Any = (*block, 0, 0)[:3]
        if all(isinstance(at, numbers.Integral) and 0 <= int(at) < n for at, n in zip(point, launch.grid, strict=True)):
            return int(linear(point, launch.grid))
    raise ArgumentError(f"there is no block {block!r}: the grid is {launch.grid}, with blocks 0 to {blocks - 1:,}")
