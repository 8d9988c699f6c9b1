"""Observers of the simulator: the checks, the profile and the debugger."""

from __future__ import annotations

from ptxlab.analysis.races import RaceCheck
from ptxlab.analysis.undefined import UndefinedCheck
from ptxlab.ptx.effects import Action, Arithmetic, Effects, effects, effects_of
from ptxlab.sim.state.events import Observer
from ptxlab.sim.state.layout import Layout

__all__ = ["Action", "Arithmetic", "Effects", "Layout", "checks", "effects", "effects_of"]


def checks() -> list[Observer]:
    """Fresh observers for one launch."""
    return [RaceCheck(), UndefinedCheck()]
