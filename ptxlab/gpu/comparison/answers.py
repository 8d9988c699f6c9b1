"""Runs forms on both back ends, and says where their answers differ."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ptxlab.base.errors import BackendError, Error
from ptxlab.gpu.comparison import edges, recipes
from ptxlab.gpu.comparison.edges import CELL, FLOATS, THREADS
from ptxlab.gpu.comparison.forms import Case, Form, FormBatch
from ptxlab.gpu.faults import newest_ptx
from ptxlab.gpu.job import DeviceInfo
from ptxlab.ptx.header import TARGETS, Version, target_number

Compile = Callable[[str], Any]  # `ptxlab.compile`, which is in a layer above this one

_BATCH = 80
_EXAMPLES = 4  # of each form that differs
_TOLERANCES = {"bf16": 2**-6, "bf16x2": 2**-6, "f16": 2**-9, "f16x2": 2**-9}  # relative, for approximations


@dataclass
class Answer:
    """What came of one form. It has no `case` if it did not run, and then a `problem` unless it is not simulated."""

    form: Form
    problem: str | None = None
    case: Case | None = None
    columns: np.ndarray | None = None  # the defined bytes, from the GPU if it ran there
    examples: tuple[str, ...] = ()


def header_for(device: DeviceInfo) -> tuple[int, Version]:
    """The newest target that the GPU runs, and the newest version that its driver reads."""
    version = newest_ptx(device.driver)
    numbers = [target_number(name) for name, needs in TARGETS.items() if name[-1].isdigit() and needs <= version]
    return max(number for number in numbers if number <= device.capability), version


def answers(
    forms: Iterable[Form],
    capability: int,
    version: Version,
    compile: Compile,
    on_gpu: bool = True,
    deadline: float = math.inf,
) -> Iterator[Answer]:
    """An answer for each of `forms` that can be tried. A kernel that fails is halved, to find the form at fault.

    The first kernel to start after `deadline` is the last.
    """
    tried = recipes.triable(forms, capability, version)
    pending = [tried[start : start + _BATCH] for start in range(0, len(tried), _BATCH)][::-1]
    while pending:
        some, is_late = pending.pop(), time.monotonic() > deadline
        if is_late:
            pending.clear()
        batch, simulated = FormBatch.of(some, recipes.write, capability, version), None
        try:
            kernel = compile(batch.ptx)
            simulated = batch.run(kernel, "sim")
            real = batch.run(kernel, "gpu") if on_gpu else simulated
        except Error as error:
            if len(some) > 1 and not is_late:
                pending += [some[len(some) // 2 :], some[: len(some) // 2]]
            elif simulated is None and isinstance(error, BackendError):
                yield from [Answer(some[0])] * (len(some) == 1)
            else:
                side = "simulator" if simulated is None else "GPU"
                name = f"{some[0]}" + f", or one of the {len(some) - 1} after it" * (len(some) > 1)
                yield Answer(some[0], f"{name}: failed on the {side}: {str(error).splitlines()[0]}")
            continue
        yield from (_answer(case, _defined_bytes(case, real), _defined_bytes(case, simulated)) for case in batch.cases)


def _answer(case: Case, on_gpu: np.ndarray, simulated: np.ndarray) -> Answer:
    threads = _differing_threads(case, on_gpu, simulated)
    if not len(threads):
        return Answer(case.form, None, case, on_gpu)
    operands = [edges.column(*key) for key in case.inputs]
    examples = tuple(
        f"thread {thread}, cells in little-endian bytes: {_cells(operands, thread)} gave "
        f"{_cells(on_gpu, thread)} on the GPU and {_cells(simulated, thread)} on the simulator"
        for thread in threads[:: -(-len(threads) // _EXAMPLES)]
    )
    return Answer(case.form, f"{case.form}: {len(threads)} threads differ; {examples[0]}", case, on_gpu, examples)


def _defined_bytes(case: Case, outputs: np.ndarray) -> np.ndarray:
    """The case's columns, without the bits that the manual leaves open."""
    columns = np.zeros((len(case.outputs), THREADS * CELL), np.uint8)
    for column, (number, type_name) in zip(columns, case.outputs, strict=True):
        column[:] = outputs[number]
        if type_name == "tf32":
            column.view(np.uint32)[:] &= 0xFFFFE000
        if type_name in FLOATS:
            values: np.ndarray = column.view(FLOATS[type_name])
            with np.errstate(invalid="ignore"):
                values[np.isnan(values)] = np.nan
                if case.form.opcode in ("mma", "wmma"):  # the sign of a zero sum depends on the order of adding
                    values[values == 0] = 0
    return columns


def _differing_threads(case: Case, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    differs = ours != theirs
    if case.form.is_approximate:
        ((_, type_name),) = case.outputs
        rtol = _TOLERANCES.get(type_name, 2**-10 if case.form.opcode == "tanh" else 2**-16)
        a, b = (columns.view(FLOATS[type_name]).astype(float) for columns in (ours, theirs))
        differs = ~np.isclose(a, b, rtol=rtol, atol=2**-18, equal_nan=True)
    return np.flatnonzero(differs.reshape(len(ours), THREADS, -1).any(axis=(0, 2))) if len(ours) else np.zeros(0, int)


def _cells(columns: Iterable[np.ndarray], thread: int) -> str:
    return " ".join(column[thread * CELL : (thread + 1) * CELL].tobytes().hex() for column in columns)
