"""What the card says of a run: the status line, messages and small print. `Result` in `js/src/protocol.ts`."""

from __future__ import annotations

import math
from typing import Any, Literal

from ptxlab import gpu
from ptxlab.base.errors import (
    CompileError,
    CompileWarning,
    Error,
    Finding,
    LaunchError,
    excerpt,
    shown_finding,
    with_editor_lines,
)
from ptxlab.base.info import KernelInfo
from ptxlab.launch.result import BACKEND_NAMES, Execution
from ptxlab.launch.shape import LaunchShape
from ptxlab.trials.report import Report

Tone = Literal["good", "bad", "warn", "plain"]
Json = dict[str, Any]

_PRINTED_LINES = 500
_PRINTED_CHARACTERS = 50_000
_CAPTURED_WIDTH = 40


def fact(key: str, text: str, tone: Tone = "plain", detail: str = "") -> Json:
    return {"key": key, "text": text, "tone": tone, "detail": detail}


def describe_idle(info: KernelInfo, state: str, explanation: str) -> Json:
    """When there is no run to show."""
    return _result([fact("state", state)], _warnings(info), _captured(info), placeholder=explanation)


def describe_run(run: Execution) -> Json:
    facts = [*_where(run.backend, run.why_not_gpu, run.shape), *_run_facts(run), *finding_facts(run.findings)]
    messages = [*_findings(run.findings, run.info), *_difference(run)]
    return _result(facts, messages, _run_notes(run), run.stdout)


def describe_report(report: Report, outputs: list[Json]) -> Json:
    info, shape = report.kernel.info, report.setup.shape if report.setup else None
    if report.run is not None:
        result = describe_run(report.run)
    elif isinstance(report.error, LaunchError) and report.backend and shape:
        facts = [
            *_where(report.backend, report.why_not_gpu, shape),
            fact("state", f"stopped: {report.findings[0].kind}", "bad"),
        ]
        result = _result(facts, _findings(report.findings, info), _shape_note(shape), report.stdout)
    else:
        result = _result([fact("state", "did not run", "bad")], [error_message(report.error)], [])
    for verdict in report.verdicts:
        result["facts"].append(fact("verdict", verdict.text, "good" if verdict.passed else "bad", verdict.message))
        if not verdict.passed:
            result["messages"].append(_message("bad", "not as expected", verdict.message))
    result["messages"] += _warnings(info)
    origins = report.setup.origins if report.setup else {}
    result["notes"] += [f"`{name}` was cut or repeated to fit." for name in origins if origins[name] == "resized"]
    result["notes"] += _captured(info)
    if report.run and not (outputs or result["messages"] or report.stdout):
        empty = " ".join(f"`{name}` has no elements." for name in report.outputs)
        result["placeholder"] = empty or "The kernel writes no array and prints nothing."
    return {**result, "outputs": outputs, "launch": f"{shape.block} {shape.shared}" if shape else ""}


def error_message(error: Error | None) -> Json:
    if isinstance(error, CompileError):
        return _diagnostic("bad", "error", error, error.source)
    return _message("bad", "error", str(error))


def note_message(text: str) -> Json:
    return _message("plain", "note", text)


def _result(facts: list[Json], messages: list[Json], notes: list[str], stdout: str = "", placeholder: str = "") -> Json:
    return {
        "facts": facts,
        "messages": messages,
        "notes": notes,
        "stdout": shorten(stdout),
        "outputs": [],
        "placeholder": placeholder,
        "launch": "",
    }


def backend_fact(backend: str, why_not_gpu: str | None) -> Json:
    name = BACKEND_NAMES[backend]
    if backend != "sim":
        name = name.replace("GPU", f"GPU ({gpu.chosen_device().name})")
    elif why_not_gpu:
        name += f" ({why_not_gpu.rstrip('.')})"
    return fact("backend", name)


def _where(backend: str, why_not_gpu: str | None, shape: LaunchShape) -> list[Json]:
    return [
        backend_fact(backend, why_not_gpu),
        fact("shape", str(shape).replace("x", "\u00d7"), detail=f"{shape.threads:,} threads"),
    ]


def _run_facts(run: Execution) -> list[Json]:
    facts = []
    if run.time_ms is not None:
        meaning = "the time that simulating took" if run.backend == "sim" else "the kernel's median time on the GPU"
        facts.append(fact("time", duration(run.time_ms), detail=meaning))
    if run.bandwidth is not None:
        facts.append(fact("bandwidth", f"{run.bandwidth:,.1f} GB/s", detail="if each array is read or written once"))
    facts.append(
        fact("checks", "checked" if run.checked else "not checked", detail="for races and uninitialised reads")
    )
    if run.backend == "both":
        facts.append(fact("both", "they differ", "warn") if run.difference else fact("both", "they agree", "good"))
    return facts


def duration(milliseconds: float) -> str:
    if milliseconds < 0.1:
        return f"{milliseconds * 1000:.1f} \u00b5s"
    if milliseconds < 1000:
        return f"{milliseconds:.{max(0, 1 - math.floor(math.log10(milliseconds)))}f} ms"
    return f"{milliseconds / 1000:.1f} s"


def finding_facts(findings: list[Finding]) -> list[Json]:
    kinds: dict[str, Tone] = {}
    for finding in findings:
        kinds[finding.kind] = "bad" if kinds.get(finding.kind) == "bad" else _tone(finding)
    return [fact("finding", kind, tone) for kind, tone in kinds.items()]


def _tone(finding: Finding) -> Tone:
    return "bad" if finding.severity == "error" else "warn"


def _findings(findings: list[Finding], info: KernelInfo) -> list[Json]:
    return [finding_message(finding, info.source, index) for index, finding in enumerate(findings)]


def finding_message(finding: Finding, source: str, index: int | None = None) -> Json:
    text, lines = shown_finding(finding, source)
    return _message(_tone(finding), finding.kind, text, "\n".join(lines), finding.ptx_line, index)


def _difference(run: Execution) -> list[Json]:
    return [_message("warn", "difference", run.difference)] if run.difference else []


def _warnings(info: KernelInfo) -> list[Json]:
    return [warning_message(warning, info.source) for warning in info.warnings]


def warning_message(warning: CompileWarning, source: str) -> Json:
    return _diagnostic("warn", "warning", warning, source)


def _message(
    tone: Tone, label: str, text: str, excerpt: str = "", ptx_line: int | None = None, finding: int | None = None
) -> Json:
    return {"tone": tone, "label": label, "text": text, "excerpt": excerpt, "ptxLine": ptx_line, "finding": finding}


def _diagnostic(tone: Tone, label: str, shown: CompileError | CompileWarning, source: str | None) -> Json:
    lines = excerpt(source, shown.line, shown.column)
    return _message(tone, label, with_editor_lines(shown.message, source), "\n".join(lines))


def _run_notes(run: Execution) -> list[str]:
    unchecked = [f"Not checked: {run.why_unchecked.rstrip('.')}."] if run.why_unchecked else []
    return [*_shape_note(run.shape), *unchecked]


def _shape_note(shape: LaunchShape) -> list[str]:
    return [f"{shape.note[0].upper()}{shape.note[1:]}."] if shape.note else []


def _captured(info: KernelInfo) -> list[str]:
    texts = (f"{name} = {value}" for name, value in info.captured.items())
    listed = ", ".join(
        f"`{text if len(text) <= _CAPTURED_WIDTH else text[:_CAPTURED_WIDTH] + '...'}`" for text in texts
    )
    return [f"From the notebook: {listed}."] if listed else []


def shorten(stdout: str, rest: str = ", in the run's `stdout`") -> str:
    shown = "\n".join(stdout[:_PRINTED_CHARACTERS].split("\n")[:_PRINTED_LINES])
    if not stdout[len(shown) :].strip("\n"):
        return shown.rstrip("\n")
    return f"{shown}\n... and {len(stdout) - len(shown):,} more characters{rest}"
