"""Loads a kernel and runs it."""

from __future__ import annotations

from collections.abc import Sequence

from ptxlab.base.errors import BackendError
from ptxlab.launch.plan import Launch, Outcome, Steps
from ptxlab.sim.machine.compiled import Trial, Turns, metered, mode_for
from ptxlab.sim.machine.loading import load
from ptxlab.sim.machine.loop import Machine
from ptxlab.sim.native.tier import Tier
from ptxlab.sim.state.events import Observer, Restart
from ptxlab.sim.state.layout import Layout

_OVER = object()


def lay_out(launch: Launch, schedule: int | None = None) -> Layout:
    return Layout(launch, load(launch), schedule)


def simulate(launch: Launch, observers: Sequence[Observer] = (), schedule: int | None = None) -> Steps[Outcome]:
    layout, spent = lay_out(launch, schedule), 0.0
    tier = Tier(layout, mode_for(observers))
    yield from tier.prepare()
    turns, is_tried = None if observers else Turns(tier), False
    while True:
        machine = Machine(layout, observers)
        machine.seconds = spent
        try:
            slices = metered(tier, machine, machine.slices())
            while True:
                if not is_tried and (code := tier.code()) and not machine.reporter.findings():
                    trial, is_tried = Trial(tier, code, layout, machine.seconds), True
                    if outcome := (yield from trial.run()):
                        return outcome
                    machine.seconds = trial.seconds
                machine.offer = turns if is_tried else None
                if next(slices, _OVER) is _OVER:
                    return machine.outcome()
                yield machine.progress
        except Restart:
            spent = machine.seconds
        except MemoryError:
            fix = "use smaller arrays" + ", or turn the checks off with `--no-check` or `check=False`" * bool(observers)
            raise BackendError(f"this machine has too little memory to simulate the launch; {fix}") from None
