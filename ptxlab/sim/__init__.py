"""Runs PTX text on the CPU, with lanes as NumPy vectors. `docs/internals.md` follows a launch through it."""

from ptxlab.sim.machine import simulate

__all__ = ["simulate"]
