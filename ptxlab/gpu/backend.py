"""The back end's entry points. They import the rest only once it is known that a driver is here."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

import numpy as np

from ptxlab.base.errors import BackendError, LaunchError, render
from ptxlab.base.info import KernelInfo
from ptxlab.gpu.choice import chosen_ordinal, has_driver, missing_software
from ptxlab.gpu.faults import NO_GPU, DriverError, Refusal
from ptxlab.gpu.job import Call, DeviceInfo, ListDevices, Open
from ptxlab.launch.plan import DeviceMemory, Launch, Outcome, Steps, finish

OLDEST_CAPABILITY = 75


def unavailable() -> str | None:
    """Why the chosen GPU cannot run kernels on host arrays, or None if it can."""
    if reason := missing_software():
        return reason
    try:
        chosen_device()
    except BackendError as error:
        return str(error)
    return None


def is_broken() -> bool:
    """Whether a GPU that ptxlab could use seems to be here, and does not work."""
    if unavailable() is None or not has_driver():
        return False
    try:
        return any(device.capability >= OLDEST_CAPABILITY for device in devices())
    except BackendError as error:
        return not (isinstance(error, DriverError) and error.code in NO_GPU)


def unsuited(target: str) -> str | None:
    """Why the chosen GPU cannot run PTX for `target`, or None if it can."""
    device = chosen_device()
    return (
        None if device.runs(target) else f"the kernel needs {target}, and the {device.name} is sm_{device.capability}"
    )


def devices() -> list[DeviceInfo]:
    return _ask(ListDevices())


def execute(launch: Launch) -> Steps[Outcome]:
    variables = tuple((symbol, pointer.buffer) for symbol, pointer in launch.variables.items())
    call = Call(
        launch.ptx,
        launch.info.entry,
        launch.grid,
        launch.block,
        launch.shared,
        launch.arguments,
        variables,
        launch.cooperative,
        launch.cluster,
    )
    try:
        for buffer in launch.buffers:
            if isinstance(buffer.data, DeviceMemory):
                return _in_place().execute(launch, call)
        ordinal = chosen_device().ordinal
        from ptxlab.gpu import contained

        return (yield from contained.execute(call, launch.buffers, ordinal, launch.timeout))
    except LaunchError as error:
        _locate_assertion(error, launch.info)
        raise
    except Refusal as error:
        raise BackendError(_with_source_line(error, launch.info)) from None


def download(memory: DeviceMemory) -> np.ndarray:
    """A copy of the bytes, once the work that is queued for them is done."""
    return _in_place().download(memory)


def upload(memory: DeviceMemory, data: np.ndarray) -> None:
    _in_place().upload(memory, data)


@functools.cache
def _in_place() -> ModuleType:
    if reason := missing_software():
        raise BackendError(f"cannot use an array that is on a GPU: {reason}")
    from ptxlab.gpu import inplace

    return inplace


def _ask(request: ListDevices | Open) -> Any:
    if reason := missing_software():
        raise BackendError(reason)
    from ptxlab.gpu.supervisor import with_worker

    return finish(with_worker(lambda worker: worker.ask(request)))


def chosen_device() -> DeviceInfo:
    found = _probe(chosen_ordinal())
    if isinstance(found, str):
        raise BackendError(found)
    return found


@functools.cache
def _probe(ordinal: int) -> DeviceInfo | str:
    """The worker asks the driver, so that this process stays free of CUDA, and can still fork."""
    try:
        device = _ask(Open(ordinal))
        if device.capability < OLDEST_CAPABILITY:
            return f"the {device.name} is sm_{device.capability}, and ptxlab needs sm_{OLDEST_CAPABILITY} or later"
        from ptxlab.gpu import selftest

        selftest.require_working(device)
    except BackendError as error:
        return str(error)
    return device


def _locate_assertion(error: LaunchError, info: KernelInfo) -> None:
    error.source = info.source
    finding = error.findings[0]
    if info.language == "ptx" and finding.line is not None:  # a line of whatever the PTX was compiled from
        finding.message = finding.message.replace("failed", f"failed at line {finding.line} of its source file", 1)
        finding.line = None


def _with_source_line(error: Refusal, info: KernelInfo) -> str:
    line = error.ptx_line if info.language == "ptx" else info.source_lines.get(error.ptx_line or 0)
    return str(error) if line is None else render("error", str(error), info.source, line)
