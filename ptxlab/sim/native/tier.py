"""Decides when a kernel is worth compiling, and has that done in another thread while the NumPy engine goes on."""

from __future__ import annotations

import contextlib
import math
import os
import threading
from collections import Counter
from concurrent import futures
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from ptxlab.base.errors import ArgumentError, BackendError
from ptxlab.launch.plan import Steps
from ptxlab.sim.code.ops import Shared
from ptxlab.sim.code.program import Program
from ptxlab.sim.native import coverage
from ptxlab.sim.native.context import Mode
from ptxlab.sim.state.layout import Layout

if TYPE_CHECKING:
    from ptxlab.sim.native.code import Code

ENGINES = ("auto", "numpy", "compiled")
tally: Counter[str] = Counter()  # of what compiled code has done in this process, for tests and benchmarks

_OLDEST_LLVMLITE = [0, 45]
_FIRST_COMPILE_SECONDS = 0.4  # importing llvmlite, and compiling what all kernels share
_COMPILE_SECONDS, _SECONDS_PER_INSTRUCTION = 0.03, 0.0015
_LEAST_SECONDS = 0.03  # a launch's first slices say little about the rest
_SMALL_LAUNCH_SECONDS = 0.003  # however often it is made, nobody waits for it
_DEBUGGER_SHARE = 0.25  # of its time that compiled code saves: it cannot take the batch that is followed
_WAIT_SECONDS = 0.01


def engine() -> str:
    name = os.environ.get("PTXLAB_ENGINE", "").strip().lower() or "auto"
    if name not in ENGINES:
        raise ArgumentError(f"PTXLAB_ENGINE is `{name}`; set it to one of {', '.join(ENGINES)}")
    return name


class _Job:
    def __init__(self, program: Program, mode: Mode) -> None:
        self.is_written = threading.Event()
        self.future = _compiler().submit(self._compile, program, mode)

    def _compile(self, program: Program, mode: Mode) -> Code:
        try:
            from ptxlab.sim.native.code import Code

            return Code(program, mode, self.is_written.set)
        finally:
            self.is_written.set()


class _History:
    """What the launches of one program have shown."""

    def __init__(self, program: Program) -> None:
        self.seconds = 0.0  # in the NumPy engine
        self.is_covered: bool | None = None
        self.jobs: dict[Mode, _Job] = {}
        self.written_arrays: set[int] = set()


_history = lru_cache(maxsize=16)(_History)


@cache
def _compiler() -> futures.ThreadPoolExecutor:
    return futures.ThreadPoolExecutor(1, "ptxlab compiler")


@cache
def has_llvmlite() -> bool:
    """Colab has one that is too old, for Numba."""
    from importlib import metadata  # which takes longer than a small launch

    found = (each.version.split(".")[:2] for each in metadata.distributions(name="llvmlite"))
    return list(map(int, next(found, ["0"]))) >= _OLDEST_LLVMLITE


def _forget_threads() -> None:
    _compiler.cache_clear()
    _history.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


class Tier(Shared):
    """One launch's way to compiled code."""

    def __init__(self, layout: Layout, mode: Mode | None) -> None:
        """`mode` is None if the launch has observers that only the NumPy engine can serve."""
        name = engine()
        self.is_forced = name == "compiled"
        if self.is_forced and not has_llvmlite():
            raise BackendError("PTXLAB_ENGINE=compiled needs llvmlite; install ptxlab's `fast` extra, or unset it")
        self._layout, self._history = layout, _history(layout.program)
        self._mode = mode if name != "numpy" and coverage.covers_launch(layout) else None
        self.written_arrays = self._history.written_arrays

    def prepare(self) -> Steps[None]:
        """If compiled code is asked for, waits for it. That time does not count against the launch."""
        self.note_work(0, 0, None)
        job = self._start() if self.is_forced else None
        while job and futures.wait([job.future], _WAIT_SECONDS).not_done:
            yield None

    def note_work(self, seconds: float, spent: float, done: float | None) -> None:
        """The NumPy engine has run for `seconds` more. The launch has `spent` so long on the fraction `done`."""
        history, left = self._history, (self._layout.launch.timeout or math.inf) - spent
        remaining = spent / done - spent if done else 0
        history.seconds += seconds
        cost = _COMPILE_SECONDS + _SECONDS_PER_INSTRUCTION * sum(
            len(each.ops) for each in self._layout.program.routines.values()
        )
        cost += 0 if _compiler.cache_info().currsize else _FIRST_COMPILE_SECONDS
        # Compiling holds the launch up, and must not make it time out.
        saving = (history.seconds + remaining) * (_DEBUGGER_SHARE if self._mode and self._mode.keeps_registers else 1)
        if saving > cost and history.seconds > _LEAST_SECONDS and cost < left / 2:
            self._start()

    def note_end(self, seconds: float) -> None:
        """The NumPy engine has finished after `seconds` more. That counts when the kernel is next launched."""
        self._history.seconds += seconds if seconds > _SMALL_LAUNCH_SECONDS else 0

    def waits(self) -> bool:
        """Waits a moment if the compiler is in Python, where two threads would only take turns, and slowly."""
        job = self._mode and self._history.jobs.get(self._mode)
        return bool(job and not job.is_written.wait(_WAIT_SECONDS))

    def code(self) -> Code | None:
        """If it is ready. Should compiling fail, the NumPy engine just goes on."""
        job = self._mode and self._history.jobs.get(self._mode)
        if not job or not job.future.done() or (job.future.exception() and not self.is_forced):
            return None
        return job.future.result()

    def _start(self) -> _Job | None:
        history = self._history
        if self._mode is None or not has_llvmlite():
            return None
        if history.is_covered is None:
            history.is_covered = coverage.covers_program(self._layout)
        if history.is_covered and self._mode not in history.jobs:
            with contextlib.suppress(RuntimeError):  # no thread can start, as when Python is shutting down
                history.jobs[self._mode] = _Job(self._layout.program, self._mode)
        return history.jobs.get(self._mode)
