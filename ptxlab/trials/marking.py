"""`ptxlab.check`: marks a kernel against a reference, on several seeds and awkward sizes."""

from __future__ import annotations

import ast
import functools
import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptxlab.base.display import record_of
from ptxlab.base.errors import ArgumentError, did_you_mean
from ptxlab.base.info import Param
from ptxlab.launch.arguments import const_names, entry_params
from ptxlab.launch.casting import describe
from ptxlab.launch.expressions import evaluate, free_names, parse_call
from ptxlab.launch.inputs import Fill, Recipe
from ptxlab.launch.plan import finish
from ptxlab.launch.scope import extent_names
from ptxlab.launch.shape import check_timeout
from ptxlab.ptx import table
from ptxlab.ptx.notation import forms
from ptxlab.ptx.tree import Instruction, walk
from ptxlab.ptx.types import TYPES
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.runtime.kernel import Kernel
from ptxlab.trials.options import Options
from ptxlab.trials.report import Report, preview
from ptxlab.trials.trial import Trial

# A plain value, a Python expression as text, or a function whose parameters are named after the kernel's.
Formula = Any

SIZES = (1, 31, 32, 33, 1000)
COUNTERS = (
    "warp_instructions",
    "divergent_branches",
    "global_requests",
    "global_sectors",
    "shared_requests",
    "bank_conflicts",
)

_OTHER_EXTENTS = (17, 19, 23, 5, 3)  # unequal, and just past a tile of 16
_LARGEST_SQUARE = 64


def check(
    kernel: Kernel,
    expect: str | Mapping[str, Formula],
    *,
    args: str | Mapping[str, Formula] | None = None,
    grid: Formula = None,
    block: Formula = None,
    shared: Formula = 0,
    sizes: Sequence[int | Mapping[str, int]] = SIZES,
    seeds: int = 2,
    rtol: float | None = None,
    atol: float | None = None,
    at_most: Mapping[str, Formula] | None = None,
    uses: str | Sequence[str] = (),
    avoids: str | Sequence[str] = (),
    timeout: float = 10.0,
) -> None:
    """Mark `kernel` on the simulator. Raises `AssertionError`, showing the smallest case that fails.

    `expect` is the reference: `"y=a*x+y"`, or `{"y": lambda a, x, y: a * x + y}`. A race or any other error finding
    fails too, and warnings are printed.
    `at_most` limits the profile's counters, as in `{"bank_conflicts": 0}`, and `uses` and `avoids` name
    instructions, as in `"shfl.down"`. `args`, `grid`, `block` and `shared` are as the magic's flags.
    """
    __tracebackhide__ = True
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"check marks a Kernel, and got {describe(kernel)}")
    if not isinstance(seeds, int | np.integer) or seeds < 1:
        raise ArgumentError(f"seeds is a count of 1 or more, and got {describe(seeds)}")
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance is not None and not (isinstance(tolerance, float | numbers.Real) and tolerance >= 0):
            raise ArgumentError(f"{name} is a number, 0 or more, and got {describe(tolerance)}")
    check_timeout(timeout)
    texts = _Texts(record_of(kernel))
    shape = {name: None if value is None else texts.of(value) for name, value in [("grid", grid), ("block", block)]}
    options = Options(shape["grid"], shape["block"], texts.of(shared), rtol=rtol, atol=atol, timeout=timeout)
    given = texts.by_name(args, "args")
    consts = {name: given.pop(name) for name in const_names(record_of(kernel).info) if name in given}
    if consts:
        kernel = kernel.specialize(**{name: evaluate(text, "args", texts.names) for name, text in consts.items()})
    exam = _Exam(kernel, texts.by_name(expect, "expect"), given, texts.by_name(at_most, "at_most"), texts)
    cases = [(size, seed) for size in _sizes(record_of(kernel), sizes, exam.args) for seed in range(seeds)]
    missing = _instruction_problem(record_of(kernel), _patterns(uses), _patterns(avoids))
    # A wrong result matters more than how it was reached, so it is told first.
    problem = exam.first_problem(cases, options) or missing
    if problem is not None:
        error = AssertionError(f"`{kernel.name}` {problem}")
        error._render_traceback_ = functools.partial(list, [f"AssertionError: {error}"])  # type: ignore[attr-defined]
        raise error
    print(f"`{kernel.name}` passes all {len(cases)} cases.", *exam.warnings.values(), sep="\n")


class _Texts:
    """Turns formulas into the expressions that a trial takes."""

    def __init__(self, kernel: CompiledKernel) -> None:
        self.names: dict[str, Any] = {}
        self._offered = {*kernel.params, "rng"}

    def of(self, formula: Formula) -> str:
        if isinstance(formula, str):
            return formula
        name = f"_formula{len(self.names)}"
        self.names[name] = formula
        is_function = callable(formula) and not isinstance(formula, type)  # a dtype is a const's value
        return f"{name}({', '.join(self._arguments(formula))})" if is_function else name

    def _arguments(self, function: Callable[..., Any]) -> Iterator[str]:
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if name in self._offered or parameter.default is parameter.empty:
                yield name if parameter.kind == parameter.POSITIONAL_ONLY else f"{name}={name}"

    def by_name(self, formulas: str | Mapping[str, Formula] | None, what: str) -> dict[str, str]:
        if isinstance(formulas, Mapping) or formulas is None:
            return {name: self.of(formula) for name, formula in (formulas or {}).items()}
        call = parse_call(formulas, what) if isinstance(formulas, str) else None
        if call is None or call.args or not all(keyword.arg for keyword in call.keywords):
            raise ArgumentError(f'{what} is text such as "y=a*x+y", or a dict by name, and got {describe(formulas)}')
        return {str(keyword.arg): ast.unparse(keyword.value) for keyword in call.keywords}


@dataclass
class _Size:
    extents: dict[str, int]
    length: int  # of the arrays that declare no extent

    @property
    def elements(self) -> int:
        return math.prod(self.extents.values()) if self.extents else self.length


def _sizes(kernel: CompiledKernel, sizes: Sequence[int | Mapping[str, int]], given: Mapping[str, str]) -> list[_Size]:
    """Smallest first."""
    params = entry_params(kernel.info)
    used = {name for param in params for name in extent_names(param)}
    extents = [p.name for p in params if (p.name in used or p.bounds_index) and p.name not in given]
    open_ended = any(p.kind == "array" and (None in p.extents or not p.extents) for p in params)
    found: dict[object, _Size] = {}
    for size in _checked_sizes(sizes, const_names(kernel.info)):
        for chosen in [dict(size)] if isinstance(size, Mapping) else _spread(size, extents):
            length = max(chosen.values(), default=1) if isinstance(size, Mapping) else size
            found.setdefault((*chosen.items(), length if open_ended else 0), _Size(chosen, length))
    return sorted(found.values(), key=lambda size: size.elements)


def _checked_sizes(sizes: Iterable[Any], consts: list[str]) -> list[Any]:
    listed = list(sizes) if isinstance(sizes, Iterable) and not isinstance(sizes, Mapping) else []
    extents = [extent for size in listed for extent in (size.values() if isinstance(size, Mapping) else [size])]
    if not listed or not all(isinstance(extent, numbers.Integral) and int(extent) >= 0 for extent in extents):
        raise ArgumentError(f'sizes is a list such as [1, 33] or [{{"m": 2, "n": 3}}], and got {describe(sizes)}')
    for name in consts:
        if any(isinstance(size, Mapping) and name in size for size in listed):
            raise ArgumentError(f"sizes: `{name}` is a const; set it in `args`, with one check for each value")
    return [{name: int(n) for name, n in size.items()} if isinstance(size, Mapping) else int(size) for size in listed]


def _spread(size: int, extents: list[str]) -> Iterator[dict[str, int]]:
    """With several extents, each takes the size in turn: 1,000 for all of a matmul's would be too much."""
    if len(extents) < 2 or size <= _LARGEST_SQUARE:
        yield dict.fromkeys(extents, size)
    others = {name: _OTHER_EXTENTS[n % len(_OTHER_EXTENTS)] for n, name in enumerate(extents)}
    yield from ({**others, name: size} for name in extents)


@dataclass(kw_only=True)
class _Recipe(Recipe):
    """Goes by what the reference reads, since a wrong kernel may not read it."""

    length: int
    seed: int
    inputs: set[str]
    outputs: set[str]

    def fill(self, param: Param) -> Fill:
        kind = "random" if param.name in self.inputs else super().fill(param).kind
        if kind == "zeros" or param.name in self.outputs - self.inputs:
            return Fill("zeros")
        return Fill("fractions" if TYPES[param.type or "b8"].kind == "f" else "random", self.seed)

    def scalar(self, param: Param) -> float:
        """A kernel that forgets a factor of 1 would pass."""
        if param.name not in self.inputs:
            return super().scalar(param)
        kind = TYPES[param.type or "b8"].kind
        return 1.5 + self.seed % 4 if kind == "f" else (1 + self.seed) % 2 if kind == "p" else 1 + 2 * (self.seed % 2)

    def marks_gaps(self, param: Param) -> bool:
        return param.name not in self.inputs and super().marks_gaps(param)


@dataclass
class _Exam:
    kernel: Kernel
    expect: dict[str, str]
    args: dict[str, str]
    at_most: dict[str, str]
    texts: _Texts

    def __post_init__(self) -> None:
        if not self.expect:
            raise ArgumentError('check needs something to expect, such as "y=a*x+y"')
        for counter in self.at_most.keys() - COUNTERS:
            hint = did_you_mean(counter, COUNTERS) or f"; choose from {', '.join(COUNTERS)}"
            raise ArgumentError(f"at_most: there is no counter `{counter}`{hint}")
        self.warnings: dict[int | None, str] = {}  # by line
        self.inputs = {name for text in self.expect.values() for name in free_names(text)}

    def first_problem(self, cases: list[tuple[_Size, int]], options: Options) -> str | None:
        costly = None
        for size, seed in cases:
            report = self._run(size, seed, options)
            if report.failed:
                return self._describe(report, seed, self._errors(report))
            for finding in report.findings:
                self.warnings.setdefault(finding.line, finding.render(record_of(self.kernel).info.source))
            if costly is None and seed == 0 and (excess := self._excess(report)):
                costly = self._describe(report, seed, excess, "gives the right result, but at too high a cost")
        return costly

    def _run(self, size: _Size, seed: int, options: Options) -> Report:
        args = ", ".join(f"{name}=({text})" for name, text in {**size.extents, **self.args}.items())
        expect = tuple(f"{name}=({text})" for name, text in self.expect.items())
        names = {**self.texts.names, "rng": np.random.default_rng(seed)}
        recipe = _Recipe(length=size.length, seed=seed, inputs=self.inputs, outputs=set(self.expect))
        trial = Trial(
            record_of(self.kernel), replace(options, args=args or None, expect=expect, backend="sim"), names, recipe
        )
        return finish(trial.attempt())

    def _errors(self, report: Report) -> list[str]:
        if report.run is None:
            return report.problems()
        lines = [
            finding.render(record_of(self.kernel).info.source)
            for finding in report.findings
            if finding.severity == "error"
        ]
        for verdict in report.verdicts:
            if not verdict.passed:
                output = report.outputs[verdict.name]
                assert output.expected is not None
                lines.append(f"`{verdict.name}`: {verdict.message}")
                lines += [_labelled("got", output.after, output.unwritten), _labelled("expected", output.expected)]
        return lines

    def _excess(self, report: Report) -> list[str]:
        if not self.at_most:
            return []
        setup = report.setup
        assert setup is not None
        values = [setup.values[param.name] for param in entry_params(record_of(self.kernel).info)]
        profile = self.kernel.profile(*values, grid=setup.grid, block=setup.block, shared=setup.shared, timeout=None)
        scalars = {name: v.item() if isinstance(v, np.generic) else v for name, v in setup.values.items()}
        lines = []
        for counter, text in self.at_most.items():
            count, limit = getattr(profile.total, counter), evaluate(text, "at_most", scalars, self.texts.names)
            if not isinstance(limit, numbers.Real):
                raise ArgumentError(f"at_most: the limit of {counter} is a number, and got {describe(limit)}")
            if count > limit:
                worst = max(profile.lines, key=lambda line: getattr(profile.lines[line], counter))
                lines.append(f"{counter} is {count:,}, most of all on line {worst}; the limit is {limit:,}")
        return lines

    def _describe(self, report: Report, seed: int, problems: list[str], verb: str = "fails") -> str:
        if report.setup is None:
            return "\n".join(["cannot be run as the exercise asks.", *problems])
        values = report.setup.values
        scalars = [f"{name} = {value!s}" for name, value in values.items() if not isinstance(value, np.ndarray)]
        case = ", ".join([*scalars, str(report.setup.shape), f"seed {seed}"])
        arrays = [(name, v) for name, v in values.items() if isinstance(v, np.ndarray) and name in self.inputs]
        shown = [_labelled(f"input {name}", array) for name, array in arrays] if report.failed else []
        return "\n".join([f"{verb}. The smallest such case: {case}.", *problems, *shown])


def _labelled(label: str, array: np.ndarray, gaps: np.ndarray | None = None) -> str:
    prefix = f"  {label + ':':<10} "
    return prefix + preview(array, gaps).replace("\n", "\n" + " " * len(prefix))


def _patterns(given: str | Sequence[str]) -> list[str]:
    """A misspelt pattern would match nothing, so `avoids` would pass every kernel."""
    patterns = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise ArgumentError(f'uses and avoids name instructions, as in "shfl.down", and got {describe(pattern)}')
        opcode, *modifiers = pattern.split(".")
        if table.unlisted(opcode, tuple(modifiers)):
            continue
        if opcode not in table.OPCODES:
            raise ArgumentError(f"`{opcode}` is not an instruction{did_you_mean(opcode, table.OPCODES)}")
        choices = (choice for form in forms()[opcode] for spelling in form.patterns for choice in spelling)
        known = {part for choice in choices for word in choice.words for part in (word, word.partition("::")[0])}
        for word in set(modifiers) - known:
            raise ArgumentError(f"`{opcode}` has no modifier `{word}`{did_you_mean(word, known)}")
    return patterns


def _instruction_problem(kernel: CompiledKernel, uses: list[str], avoids: list[str]) -> str | None:
    bodies = (function.body or [] for function in kernel.module.functions.values())
    instructions = [each for body in bodies for each in walk(body) if isinstance(each, Instruction)]

    def find(pattern: str) -> Instruction | None:
        opcode, *modifiers = pattern.split(".")
        for each in instructions:
            present = {*each.modifiers, *(modifier.partition("::")[0] for modifier in each.modifiers)}
            if each.opcode == opcode and present.issuperset(modifiers):
                return each
        return None

    for pattern in uses:
        if find(pattern) is None:
            return f"gives the right result, but must use `{pattern}`, and its PTX has none."
    for pattern in avoids:
        if found := find(pattern):
            line = kernel.info.source_lines.get(found.line, found.line)
            return f"gives the right result, but must do without `{pattern}`, and line {line} has `{found.mnemonic}`."
    return None
