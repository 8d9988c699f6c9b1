"""Which back end runs a launch, and what the simulator adds to a run on a GPU."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

import numpy as np

from ptxlab import gpu
from ptxlab.base.errors import ArgumentError, BackendError, Finding, LaunchError
from ptxlab.launch.buffers import any_byte, array_of, bytes_of, on_host
from ptxlab.launch.casting import element_name, is_float
from ptxlab.launch.plan import Launch, Outcome, Steps
from ptxlab.launch.result import Execution

BACKENDS = ("auto", "gpu", "sim", "both")
CHECKED_THREADS = 65_536
CHECK_SECONDS = 1.0
REPLAY_SECONDS = 10.0

_UNCHECKED = "the race and uninitialised-read checks were turned off"


@dataclass
class Result:
    run: Execution
    launch: Launch  # the one that `outcome` answers
    outcome: Outcome


def choose(backend: str, schedule: int | None, target: str, on_device: bool = False) -> tuple[str, str | None]:
    """The back end to use, and why it is not the GPU."""
    asker = "the simulator was asked for"
    if backend == "auto":
        backend = os.environ.get("PTXLAB_BACKEND", "").strip().lower() or "auto"
        asker = "PTXLAB_BACKEND is sim"
        if backend not in BACKENDS:
            raise ArgumentError(f"PTXLAB_BACKEND is `{backend}`; set it to one of {', '.join(BACKENDS)}")
    elif backend not in BACKENDS:
        raise ArgumentError(f"backend is {backend!r}; choose from {', '.join(BACKENDS)}")
    if backend == "sim":
        return "sim", asker
    if backend == "auto" and schedule is not None:
        return "sim", "only the simulator can follow a schedule"
    # Asking starts the worker process, which a launch in place has no use for.
    reason = None if on_device and backend != "both" else gpu.unavailable()
    if reason is None and backend == "auto" and not on_device:
        reason = gpu.unsuited(target)
    if reason is None:
        return ("gpu" if backend == "auto" else backend), None
    if backend == "auto":
        return "sim", reason
    raise BackendError(
        f"the back end `{backend}` needs a GPU: {reason.rstrip('.')}. "
        "The back end `sim` runs anywhere, and `ptxlab doctor` says more"
    )


def execute(launch: Launch, backend: str, check: bool, schedule: int | None) -> Steps[Result]:
    backend, why_not_gpu = choose(backend, schedule, launch.module.target, launch.on_device)
    run = Execution(
        backend, launch.info, launch.shape, why_not_gpu=why_not_gpu, why_unchecked=None if check else _UNCHECKED
    )
    if backend != "gpu":
        launch = on_host(launch, gpu.download)
    try:
        if backend == "sim":
            outcome = yield from _simulate(launch, check, schedule)
            run.checked, run.findings = check, outcome.findings
        else:
            outcome = yield from _on_gpu(launch, run, check, schedule)
    except LaunchError as error:
        _add_origins(launch, error.findings)
        error.source = launch.info.source
        raise
    _add_origins(launch, run.findings)
    run.stdout, run.time_ms = outcome.stdout, outcome.time_ms
    return Result(run, launch, outcome)


def _simulate(launch: Launch, check: bool, schedule: int | None) -> Steps[Outcome]:
    from ptxlab import analysis, sim  # a launch on a GPU with no checks never needs them

    return sim.simulate(launch, analysis.checks() if check else (), schedule)


def _on_gpu(launch: Launch, run: Execution, check: bool, schedule: int | None) -> Steps[Outcome]:
    # The simulator goes first: it sees faults that a GPU passes over, and spares the GPU those that it would not.
    simulated = None
    if run.backend == "both":
        simulated = yield from _simulate(replace(launch, chip=gpu.chosen_device().capability), check, schedule)
    elif check:
        simulated = yield from _check_if_small(launch, run, schedule)
    if simulated is not None:
        run.checked, run.findings = check, simulated.findings
    try:
        outcome = yield from gpu.execute(launch)
    except LaunchError as fault:
        if simulated is None and not launch.on_device:
            fault.findings[:] = yield from _replay(launch, fault.findings)
        raise
    if simulated is not None and run.backend == "both":
        run.difference = first_difference(launch, outcome, simulated)
    run.bytes_moved = launch.bytes_moved
    return outcome


def _check_if_small(launch: Launch, run: Execution, schedule: int | None) -> Steps[Outcome | None]:
    if launch.shape.threads > CHECKED_THREADS:
        run.why_unchecked = f"a GPU launch of over {CHECKED_THREADS:,} threads is not simulated; try a smaller one"
        return None
    launch = replace(on_host(launch, gpu.download), timeout=min(CHECK_SECONDS, launch.timeout or CHECK_SECONDS))
    try:
        return (yield from _simulate(launch, True, schedule))
    except BackendError as error:
        run.why_unchecked = str(error)
    except LaunchError as error:
        if error.findings[0].kind != "timeout":
            raise
        run.why_unchecked = f"simulating it takes over {launch.timeout:g} s; try a smaller launch"
    return None


def _replay(launch: Launch, findings: list[Finding]) -> Steps[list[Finding]]:
    """The GPU's `findings`, with the line and thread if the simulator can find them."""
    fault = findings[0]
    seconds = CHECK_SECONDS if fault.kind == "timeout" else REPLAY_SECONDS
    if fault.line is not None:
        return findings
    try:
        yield from _simulate(replace(launch, timeout=min(seconds, launch.timeout or seconds)), False, None)
    except BackendError:
        pass
    except LaunchError as error:
        found, *others = error.findings
        if found.kind != "timeout" or fault.kind == "timeout":
            message = f"{fault.message.rstrip('.')}. Replayed on the simulator: {found.message}"
            return [replace(found, message=message), *others]
    return findings


def first_difference(launch: Launch, on_gpu: Outcome, simulated: Outcome) -> str | None:
    """Where the two differ in a bit, the payloads of NaNs aside."""
    for pointer in launch.pointers:
        first, second = on_gpu.buffers[pointer.buffer], simulated.buffers[pointer.buffer]
        assert first is not None and second is not None
        if np.array_equal(bytes_of(pointer, first), bytes_of(pointer, second)):
            continue
        a, b = array_of(pointer, first), array_of(pointer, second)
        differs = any_byte(pointer, first != second)
        if is_float(pointer.dtype):
            differs &= ~(np.isnan(a) & np.isnan(b))
        if differs.any():
            index = np.unravel_index(np.argmax(differs), differs.shape)
            return (
                f"The GPU and the simulator differ in {int(differs.sum()):,} of {differs.size:,} elements of "
                f"`{pointer.name}`; first at {element_name(pointer.name, index)}: "
                f"GPU {a[index]!s}, simulator {b[index]!s}."
            )
    return None


def _add_origins(launch: Launch, findings: list[Finding]) -> None:
    for finding in findings:
        origin = launch.info.origins.get(finding.ptx_line or 0)
        named = launch.info.header_lines.get(finding.ptx_line or 0, origin)
        if origin and named and named not in finding.message:
            finding.message += f" ({origin})"
