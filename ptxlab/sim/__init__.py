"""Runs PTX text on the CPU, with lanes as NumPy vectors."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter

import numpy as np

from ptxlab.launch.plan import Launch, Outcome, Steps
from ptxlab.sim.machine.loop import Machine, Setup
from ptxlab.sim.state.events import Observer, Restart

__all__ = ["simulate"]

_SLICE_SECONDS = 0.01
_INSTRUCTIONS_BETWEEN_LOOKS = 16


def simulate(launch: Launch, observers: Sequence[Observer] = (), schedule: int | None = None) -> Steps[Outcome]:
    """Time spent between slices does not count against the launch's limit."""
    setup = Setup(launch, schedule)
    machine = Machine(setup, observers)
    spent = 0.0
    while True:
        start, running = perf_counter(), True
        try:
            with np.errstate(all="ignore"):
                while running and perf_counter() - start < _SLICE_SECONDS:
                    running = machine.run(_INSTRUCTIONS_BETWEEN_LOOKS)
                overdue = launch.timeout is not None and spent + perf_counter() - start > launch.timeout
                if overdue and machine.upcoming() is not None:
                    cause = f"still running after {launch.timeout:g} s (if it only needs longer, raise the timeout)"
                    machine.reporter.stop_at_standstill("timeout", cause)
        except Restart:
            machine = Machine(setup, observers)
        spent += perf_counter() - start
        if not running:
            return machine.outcome(spent * 1000)
        yield machine.progress
