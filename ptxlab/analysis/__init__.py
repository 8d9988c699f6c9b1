"""Observers of the simulator: the checks, the profile and the debugger."""

from __future__ import annotations

from ptxlab.analysis.alignment import AlignmentCheck
from ptxlab.analysis.map_fences import MapFenceCheck
from ptxlab.analysis.races import RaceCheck
from ptxlab.analysis.undefined import UndefinedCheck
from ptxlab.sim.state.events import Observer


def checks() -> list[Observer]:
    """Fresh observers for one launch."""
    return [RaceCheck(), UndefinedCheck(), AlignmentCheck(), MapFenceCheck()]
