"""A kernel run as its flags say: what the magic, its widgets and `ptxlab run` share."""

from __future__ import annotations

import re
from collections import ChainMap
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ptxlab import gpu
from ptxlab.base.errors import ArgumentError, Error
from ptxlab.base.info import Param
from ptxlab.base.source import clean
from ptxlab.frontend import Request
from ptxlab.launch import expect
from ptxlab.launch.arguments import Arguments
from ptxlab.launch.buffers import any_byte, array_of, on_copies
from ptxlab.launch.choices import Choices, inputs_of, read_args, read_consts
from ptxlab.launch.dlpack import EXPORT_ERRORS, host_array
from ptxlab.launch.expressions import Names, evaluate, free_names
from ptxlab.launch.inputs import Fill, Recipe
from ptxlab.launch.plan import Steps
from ptxlab.launch.result import Run
from ptxlab.launch.scope import extent_names
from ptxlab.launch.structs import Packed
from ptxlab.ptx.types import TYPES, type_name
from ptxlab.runtime import backends
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.trials.options import Options
from ptxlab.trials.report import Output, Report, Setup

# The array's name, the expectation as written, and the values.
Expected = tuple[str, str, np.ndarray]


def compile_cell(
    source: str | bytes, options: Options, names: Names, folder: Path | None = None, lines_above: int = 0
) -> CompiledKernel:
    """The kernel, with the `const` parameters that `--args` sets. `folder` is that of the source's file."""
    consts = read_consts(options.args, _declared_consts(source), names) if options.args and not options.cuda else {}
    request = Request(source, options.arch, options.entry, names, consts, options.cuda, folder, options.cuda_options)
    return CompiledKernel(replace(request, lines_above=lines_above))


def _declared_consts(source: str | bytes) -> list[str]:
    """Read from the text, since a `const` with no default does not compile without its value."""
    code = re.sub(r"#.*", "", clean(source))
    last_def = re.split(r"^[ \t]*def\s", code, flags=re.MULTILINE)[-1]
    return re.findall(r"[(,]\s*(\w+)\s*:\s*const\b", last_def)


class Trial:
    """Runs a kernel on copies of its inputs, again after each change."""

    def __init__(self, kernel: CompiledKernel, options: Options, names: Names, recipe: Recipe | None = None) -> None:
        self.kernel = kernel
        self.options = options
        self._first = kernel
        self._names = names
        self._recipe = recipe or Recipe()
        self._overrides: dict[str, Any] = {}  # oldest first
        self._given: dict[str | None, dict[str, Any]] = {None: {}}  # `--args` is evaluated once

    @property
    def inputs(self) -> list[Param]:
        """The kernel's parameters, and the variables of its module that it uses."""
        return inputs_of(self.kernel.info, self.kernel.variables)

    def set(self, name: str, value: Any) -> None:
        """Override a parameter with a number, an array or a `Fill`; None takes the override away."""
        param = next((each for each in self.inputs if each.name == name), None)
        if param is None:
            raise ArgumentError(f"`{self.kernel.name}` has no parameter `{name}`")
        if param.kind == "const":
            self.kernel = self.kernel.specialize({name: self._first.params[name].value if value is None else value})
        self._overrides.pop(name, None)
        if value is None:
            return
        if param.kind == "array" and not isinstance(value, Fill):
            value = to_host(value)
            for extent in extent_names(param) if np.ndim(value) >= len(param.extents) else ():
                self._overrides.pop(extent, None)
        self._overrides[name] = value

    def setup(self) -> Setup:
        return self._setup(self._choices())

    def steps(self) -> Steps[Report]:
        """Run once, and leave the result on the kernel too."""
        report = yield from self.attempt()
        report.kernel.last_run, report.kernel.outputs = Run(report.run) if report.run else None, report.arrays
        return report

    def attempt(self) -> Steps[Report]:
        """Run once. Errors land in the report."""
        report = Report(self.kernel)
        try:
            yield from self._run(report)
        except Error as error:
            report.error = error
        return report

    def _choices(self) -> Choices:
        info, args = self.kernel.info, self.options.args
        if args is not None and args not in self._given:
            self._given[args] = read_args(args, info, self.inputs, self._names, to_host)
        names = ChainMap(info.captured, self._names)  # type: ignore[arg-type]
        return Choices(
            info, self.kernel.entry, self.inputs, names, self._given[args], dict(self._overrides), self._recipe
        )

    def _setup(self, choices: Choices) -> Setup:
        values = {name: choices.value(name) for name in choices}
        grid, block, shared, cluster = (
            None if text is None else _evaluate(text, flag, choices)
            for flag, text in (
                ("--grid", self.options.grid),
                ("--block", self.options.block),
                ("--shared", self.options.shared),
                ("--cluster", self.options.cluster),
            )
        )
        shape = self.kernel.shape(
            _arguments(choices), grid, block, 0 if shared is None else shared, self.options.cooperative, cluster
        )
        return Setup(values, {name: choices.origins[name] for name in values}, shape)

    def _expected(self, choices: Choices, arguments: Arguments) -> list[Expected]:
        expected = []
        for name, text in expect.parse_expectations(self.options.expect, list(arguments.arrays)):
            value, label = _evaluate(text, "--expect", choices), f"{name}={text}"
            values = expect.shape_expected(
                arguments.params[name], value, np.asarray(arguments.arrays[name]), f"--expect `{label}`"
            )
            expected.append((name, label, values))
        return expected

    def _run(self, report: Report) -> Steps[None]:
        options, choices = self.options, self._choices()
        report.setup = self._setup(choices)
        arguments, origins = _arguments(choices), report.setup.origins
        expected = self._expected(choices, arguments)
        made_up = (param for param in self.kernel.params.values() if origins[param.name] == "made up")
        tracked = [param.name for param in made_up if param.kind == "array" and self._recipe.marks_gaps(param)]
        launch = report.launch = on_copies(self.kernel.bind(arguments, report.setup.shape, options.timeout, tracked))
        report.backend, report.why_not_gpu = backends.choose(options.backend, options.schedule, launch.module.target)
        result = yield from backends.execute(launch, options.backend, options.check, options.schedule)
        report.run = result.run
        outputs = _outputs(arguments, result)
        named = {name for name, _, _ in expected}
        for name, output in outputs.items():
            if arguments.params[name].may_be_written or name in named or output.changed.any():
                report.outputs[name] = output
        for name, label, values in expected:
            verdict = _judge(arguments.params[name], outputs[name], label, values, options)
            report.verdicts.append(_with_caveat(verdict, tracked))
        report.arrays = {name: output.after for name, output in outputs.items()}


def _arguments(choices: Choices) -> Arguments:
    arguments = Arguments()
    for name, param in choices.params.items():
        if param.kind != "const":
            arguments.add(param, choices.value(name))
    return arguments


def to_host(value: Any) -> Any:
    """A copy of an array that is on a GPU, a view of another library's array, and anything else as it is."""
    if isinstance(value, np.ndarray):
        return value
    if (found := gpu.device_array(value)) is None:
        try:
            return host_array(value) if hasattr(type(value), "__dlpack__") else value
        except EXPORT_ERRORS as error:
            raise ArgumentError(f"this {type(value).__name__} cannot be read as a NumPy array: {error}") from None
    memory, dtype, shape = found
    return gpu.download(memory).view(dtype).reshape(shape)


def _evaluate(text: str, flag: str, choices: Choices) -> Any:
    """Arrays are copied, since `x.sort()` would change them. A tensor map or a texture stands for its array."""
    try:
        values = {name: choices[name] for name in free_names(text) if name in choices}
    except ArgumentError:
        values = {}  # `evaluate` says what is wrong, under the flag's name
    values |= {name: each.wrapped for name, each in values.items() if isinstance(each, Packed)}
    arrays = {name: each.copy() for name, each in values.items() if isinstance(each, np.ndarray)}
    return evaluate(text, flag, arrays, choices, choices.names)


def _outputs(arguments: Arguments, result: backends.Result) -> dict[str, Output]:
    outputs = {}
    for pointer in result.launch.pointers:
        before, after = result.launch.buffers[pointer.buffer].data, result.outcome.buffers[pointer.buffer]
        assert isinstance(before, np.ndarray) and after is not None
        written = result.outcome.written.get(pointer.buffer)
        param = arguments.params[pointer.name]
        outputs[pointer.name] = Output(
            pointer.name,
            _type_name(param.type if not param.guessed else None, pointer.dtype),
            array_of(pointer, before),
            array_of(pointer, after.copy() if after is before else after),
            any_byte(pointer, before != after),
            None if written is None else ~any_byte(pointer, written),
        )
    return outputs


def _type_name(declared: str | None, dtype: np.dtype) -> str:
    if declared is not None and TYPES[declared].dtype == dtype:
        return declared
    return type_name(dtype)


def _with_caveat(verdict: expect.Verdict, tracked: list[str]) -> expect.Verdict:
    """Made-up arrays that the kernel does not load are zeros, which can let a wrong kernel pass."""
    unread = [name for name in free_names(verdict.text.partition("=")[2]) if name in tracked]
    if not verdict.passed or not unread:
        return verdict
    return replace(verdict, message=f"{verdict.message}; but `{unread[0]}` is all zeros, as the kernel never reads it")


def _judge(param: Param, output: Output, label: str, expected: np.ndarray, options: Options) -> expect.Verdict:
    wrong = expect.mismatches(param, output.after, expected, options.rtol, options.atol)
    if output.unwritten is not None:
        wrong |= output.unwritten
    if output.wrong is None or not output.wrong.any():  # of several expectations, show the first that is missed
        output.expected, output.wrong = expected, wrong
    if not wrong.any():
        return expect.Verdict(label, output.name, True, f"{wrong.size:,} of {wrong.size:,} elements match")
    message = expect.explain(output.name, output.after, expected, wrong, output.unwritten)
    return expect.Verdict(label, output.name, False, message)
