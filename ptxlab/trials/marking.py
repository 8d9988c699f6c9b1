"""`ptxlab.check`: marks a kernel against a reference, on several seeds and awkward sizes."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptxlab.analysis.profile import profile_steps
from ptxlab.base.display import record_of
from ptxlab.base.errors import ArgumentError, did_you_mean, editor_line
from ptxlab.launch.arguments import const_names
from ptxlab.launch.casting import describe
from ptxlab.launch.expressions import evaluate, free_names, parse_call
from ptxlab.launch.plan import finish
from ptxlab.launch.shape import check_timeout
from ptxlab.ptx import table
from ptxlab.ptx.notation import forms
from ptxlab.ptx.tree import Instruction, walk
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.runtime.kernel import Kernel
from ptxlab.trials.cases import Case, CaseGenerator, CaseRecipe, cases, choose_sizes
from ptxlab.trials.options import Options
from ptxlab.trials.report import Report, preview
from ptxlab.trials.signatures import WrongSignature, conform, read_signature
from ptxlab.trials.trial import Trial
from ptxlab.trials.uncompiled import Uncompiled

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

_DEFAULT_BLOCK = 256
_ATOMICS = ("atom", "red", "st.relaxed", "st.release", "st.volatile")


def check(
    kernel: Kernel,
    expect: str | Mapping[str, Formula],
    *,
    signature: str | None = None,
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
    allow_warnings: bool = True,
    timeout: float = 10.0,
    cooperative: bool = False,
    cluster: Formula = None,
) -> None:
    """Mark `kernel` on the simulator. Raises `AssertionError`, showing the smallest case that fails.

    `expect` is the reference: `"y=a*x+y"`, or `{"y": lambda a, x, y: a * x + y}`. A race or any other error finding
    fails too, and warnings are printed; with `allow_warnings=False`, they fail. `at_most` limits the profile's
    counters, as in `{"bank_conflicts": 0}`, and `uses` and `avoids` name instructions, as in `"shfl.down"`. `args`,
    `grid`, `block`, `cluster` and `shared` are as the magic's flags.

    `signature`, as in `"y: f32[n], x: f32[n], n: s32"`, states the parameters that the kernel must have, and makes the
    check strict: outputs start as garbage, and there are cases with boundary values, sorted inputs and other schedules.
    """
    __tracebackhide__ = True
    if isinstance(kernel, Uncompiled):
        raise _failure(kernel.reason)
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"check marks a Kernel, and got {describe(kernel)}")
    if not isinstance(seeds, int | np.integer) or seeds < 1:
        raise ArgumentError(f"seeds is a count of 1 or more, and got {describe(seeds)}")
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance is not None and not (isinstance(tolerance, float | numbers.Real) and tolerance >= 0):
            raise ArgumentError(f"{name} is a number, 0 or more, and got {describe(tolerance)}")
    check_timeout(timeout)
    marked = record_of(kernel)
    texts = _Texts(marked)
    shape = {
        name: None if value is None else texts.of(value)
        for name, value in [("grid", grid), ("block", block), ("cluster", cluster)]
    }
    options = Options(
        shape["grid"],
        shape["block"],
        texts.of(shared),
        rtol=rtol,
        atol=atol,
        timeout=timeout,
        cooperative=cooperative,
        cluster=shape["cluster"],
    )
    given = texts.by_name(args, "args")
    const_texts = {name: given.pop(name) for name in const_names(marked.info) if name in given}
    consts = {name: evaluate(text, "args", texts.names) for name, text in const_texts.items()}
    if signature is not None:
        try:
            marked = conform(marked, read_signature(signature), consts)
        except WrongSignature as error:
            raise _failure(
                f"`{marked.name}` must keep the exercise's parameters, but {error}.\n  {signature}"
            ) from None
        if sizes is SIZES:
            sizes = (*SIZES, *_filling(block))
    elif consts:
        marked = marked.specialize(consts)
    is_strict = signature is not None
    exam = _Exam(marked, texts.by_name(expect, "expect"), given, texts.by_name(at_most, "at_most"), texts, is_strict)
    has_atomics = any(_find(marked, pattern) for pattern in _ATOMICS)
    tried = cases(choose_sizes(marked.info, sizes, exam.args), seeds, is_strict, has_atomics)
    missing = _instruction_problem(marked, _patterns(uses), _patterns(avoids))
    # A wrong result matters more than how it was reached, so it is told first.
    if problem := exam.first_problem(tried, options, allow_warnings) or missing:
        raise _failure(f"`{marked.name}` {problem}")
    print("\n".join([f"`{marked.name}` passes all {len(tried)} cases.", *exam.remarks.values()]))


def _failure(message: str) -> AssertionError:
    """One that IPython shows with no traceback."""
    error = AssertionError(message)
    error._render_traceback_ = functools.partial(list, [f"AssertionError: {error}"])  # type: ignore[attr-defined]
    return error


def _filling(block: Formula) -> tuple[int, ...]:
    """Sizes that fill a block exactly, and spill into the next."""
    with contextlib.suppress(ArgumentError):  # it depends on the parameters
        block = evaluate(block, "block") if isinstance(block, str) else block
    if isinstance(block, tuple | list) and block:
        block = block[0]
    width = int(block) if isinstance(block, numbers.Integral) and 0 < int(block) <= 1024 else _DEFAULT_BLOCK
    return width, width + 1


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
class _Exam:
    kernel: CompiledKernel
    expect: dict[str, str]
    args: dict[str, str]
    at_most: dict[str, str]
    texts: _Texts
    is_strict: bool

    def __post_init__(self) -> None:
        if not self.expect:
            raise ArgumentError('check needs something to expect, such as "y=a*x+y"')
        for counter in self.at_most.keys() - COUNTERS:
            hint = did_you_mean(counter, COUNTERS) or f"; choose from {', '.join(COUNTERS)}"
            raise ArgumentError(f"at_most: there is no counter `{counter}`{hint}")
        self.remarks: dict[object, str] = {}  # what does not fail the check, but should be known
        self.inputs = {name for text in self.expect.values() for name in free_names(text)}

    def first_problem(self, tried: list[Case], options: Options, allow_warnings: bool) -> str | None:
        costly = None
        for case in tried:
            report = self._run(case, options)
            if report.failed or (report.findings and not allow_warnings):
                return self._describe(report, case, self._errors(report))
            if costly is None and case.seed == 0 and (excess := self._excess(report)):
                costly = self._describe(report, case, excess, "gives the right result, but at too high a cost")
            self._remark(report)
        return costly

    def _run(self, case: Case, options: Options) -> Report:
        args = ", ".join(f"{name}=({text})" for name, text in {**case.size.extents, **self.args}.items())
        expect = tuple(f"{name}=({text})" for name, text in self.expect.items())
        names = {**self.texts.names, "rng": CaseGenerator(case)}
        if "seed" not in self.kernel.params:
            names["seed"] = case.seed
        recipe = CaseRecipe(case, self.inputs, set(self.expect), self.is_strict)
        options = replace(options, args=args or None, expect=expect, backend="sim", schedule=case.schedule)
        return finish(Trial(self.kernel, options, names, recipe).attempt())

    def _remark(self, report: Report) -> None:
        for finding in report.findings:
            self.remarks.setdefault((finding.kind, finding.line), finding.render(self.kernel.info.source))
        for name in () if self.is_strict else self.read_outputs(report):
            if self.kernel.params[name].loaded:
                self.remarks[name] = f"It reads `{name}`, which was tried only as zeros at the start."

    def read_outputs(self, report: Report) -> list[str]:
        """Those that the kernel reads, though neither the reference nor the exercise says what they hold."""
        origins = report.setup.origins if report.setup else {}
        params = (
            p for p in self.kernel.info.params if p.name in self.expect.keys() - self.inputs and (p.loaded or p.atomic)
        )
        return [param.name for param in params if origins.get(param.name) == "made up"]

    def _errors(self, report: Report) -> list[str]:
        if report.run is None:
            return report.problems()
        lines = [finding.render(self.kernel.info.source) for finding in report.findings]
        for verdict in report.verdicts:
            if not verdict.passed:
                output = report.outputs[verdict.name]
                assert output.expected is not None
                lines.append(f"`{verdict.name}`: {verdict.message}")
                lines += [_labelled("got", output.after, output.unwritten), _labelled("expected", output.expected)]
                if self.is_strict and verdict.name in self.read_outputs(report):
                    lines.append(f"{_labelled('before', output.before)}, garbage that the kernel should not read")
        return lines

    def _excess(self, report: Report) -> list[str]:
        if not self.at_most:
            return []
        setup = report.setup
        assert setup is not None and report.launch is not None
        profile = finish(profile_steps(replace(report.launch, timeout=None)))
        scalars = {name: v.item() if isinstance(v, np.generic) else v for name, v in setup.values.items()}
        lines = []
        for counter, text in self.at_most.items():
            count, limit = getattr(profile.total, counter), evaluate(text, "at_most", scalars, self.texts.names)
            if not isinstance(limit, numbers.Real):
                raise ArgumentError(f"at_most: the limit of {counter} is a number, and got {describe(limit)}")
            if count > limit:
                worst = max(profile.lines, key=lambda line: getattr(profile.lines[line], counter))
                lines.append(f"{counter} is {count:,}, most of all on line {self._line(worst)}; the limit is {limit:,}")
        return lines

    def _line(self, line: int) -> int:
        return editor_line(self.kernel.info.source, line)

    def _describe(self, report: Report, case: Case, problems: list[str], verb: str = "fails") -> str:
        if report.setup is None:
            return "\n".join(["cannot be run as the exercise asks.", *problems])
        values = report.setup.values
        scalars = [f"{name} = {value!s}" for name, value in values.items() if not isinstance(value, np.ndarray)]
        where = ", ".join([*scalars, str(report.setup.shape), str(case)])
        arrays = [(name, v) for name, v in values.items() if isinstance(v, np.ndarray) and name in self.inputs]
        shown = [_labelled(f"input {name}", array) for name, array in arrays] if report.failed else []
        return "\n".join([f"{verb}. The smallest such case: {where}.", *problems, *shown])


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


def _find(kernel: CompiledKernel, pattern: str) -> Instruction | None:
    opcode, *modifiers = pattern.split(".")
    for function in kernel.module.functions.values():
        for each in walk(function.body or []):
            if isinstance(each, Instruction) and each.opcode == opcode:
                present = {*each.modifiers, *(modifier.partition("::")[0] for modifier in each.modifiers)}
                if present.issuperset(modifiers):
                    return each
    return None


def _instruction_problem(kernel: CompiledKernel, uses: list[str], avoids: list[str]) -> str | None:
    for pattern in uses:
        if _find(kernel, pattern) is None:
            return f"gives the right result, but must use `{pattern}`, and its PTX has none."
    for pattern in avoids:
        if found := _find(kernel, pattern):
            line = editor_line(kernel.info.source, kernel.info.source_lines.get(found.line, found.line))
            return f"gives the right result, but must do without `{pattern}`, and line {line} has `{found.mnemonic}`."
    return None
