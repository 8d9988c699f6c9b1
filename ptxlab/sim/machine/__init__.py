"""Loads a kernel and runs it."""

from __future__ import annotations

from collections.abc import Sequence

from ptxlab.base.errors import BackendError
from ptxlab.launch.plan import Launch, Outcome, Steps
from ptxlab.sim.machine.loading import load
from ptxlab.sim.machine.loop import Machine
from ptxlab.sim.state.events import Observer, Restart
from ptxlab.sim.state.layout import Layout


def lay_out(launch: Launch, schedule: int | None = None) -> Layout:
    return Layout(launch, load(launch), schedule)


def simulate(launch: Launch, observers: Sequence[Observer] = (), schedule: int | None = None) -> Steps[Outcome]:
    layout, spent = lay_out(launch, schedule), 0.0
    while True:
        machine = Machine(layout, observers)
        machine.seconds = spent
        try:
            for _ in machine.slices():
                yield machine.progress
            return machine.outcome()
        except Restart:
            spent = machine.seconds
        except MemoryError:
            fix = "use smaller arrays" + ", or turn the checks off with `--no-check` or `check=False`" * bool(observers)
            raise BackendError(f"this machine has too little memory to simulate the launch; {fix}") from None
