"""Spoils each exercise's solution in one place at a time, and runs the lesson's own check on the result.

To try every mutant: `python -m tests.support.mutants [EXERCISE ...]`. It lists those that pass and are not among
the equivalent ones in `tests/course/equivalent_mutants.toml`.
"""

import contextlib
import functools
import io
import re
import sys
import tomllib
from collections import Counter
from dataclasses import dataclass

import ptxlab
from tests.support import lessons

_SWAPS = {
    **{"+": "- *", "-": "+", "*": "+", "//": "* %", "%": "//", "/": "*", "<<": ">>", ">>": "<<"},
    **{"&": "| ^", "|": "& ^", "^": "| &", "+=": "= -=", "and": "or", "or": "and", "break": "continue"},
    **{"<": "<= >", "<=": "< >", ">": ">= <", ">=": "> <", "==": "!= <= >=", "!=": "==", "max": "min", "inf": "0.0"},
    **{"gid": "tid", "tid": "ctaid ntid", "ctaid": "tid", "ntid": "nctaid", "nctaid": "ntid", "laneid": "tid.x"},
    **{"shfl_up": "shfl_down", "shfl_down": "shfl_up shfl_xor", "atomic_add": "atomic_sub atomic_exch"},
    **{"acq_rel": "acquire release relaxed", "u32": "s32", "s32": "u32"},
    **{"lt": "le gt", "ge": "gt lt", "add": "sub", "lo": "hi", "rni": "rzi rmi rpi", "rn": "rz", "bfly": "up down"},
}
_TOKEN = re.compile(r"0f[0-9A-F]{8}|0x[0-9A-F]+|\d+\.\d+|[%$]?\w+|//|<<|>>|[-+<>=!]=|\S")
_NOT_CODE = re.compile(r"\s*(?:$|def |[.{})]|\S+:$(?<!else:))")


@dataclass(frozen=True)
class Exercise:
    name: str
    solution: str
    check: str

    def verdict(self, source):
        """ "passes", "fails" or "does not compile"."""
        try:
            kernel = ptxlab.compile(source)
        except ptxlab.CompileError:
            return "does not compile"
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                exec(self.check, {"ptxlab": ptxlab, self.name: kernel})
        except AssertionError:
            return "fails"
        return "passes"

    def mutants(self):
        """Each one's source, by its name: the line's number, and what stands there now."""
        lines = self.solution.split("\n")
        return {
            f"{number}: {new.strip()}": "\n".join([*lines[: number - 1], new, *lines[number:]])
            for number, line in enumerate(lines, 1)
            if not _NOT_CODE.match(line)
            for new in _spoilt(line)
            if new != line
        }


def _spoilt(line):
    for token in _TOKEN.finditer(line):
        for new in _replacements(token[0], line[: token.start()]):
            yield line[: token.start()] + new + line[token.end() :]
    indent = line[: -len(line.lstrip())]
    if line.endswith(";"):
        yield indent + "/* dropped */"
    elif not line.endswith(":"):
        yield indent + "pass"
    yield re.sub(r"\] = ", "] += ", line)
    yield re.sub(r"\b(if|while) .*:$", r"\1 True:", line)
    yield re.sub(r" if .*? else [\d.]+", "", line)
    yield re.sub(r"guard\(.*\)", "guard(True)", line)
    yield re.sub(r"^(\s*(?:.* if|if) ).* and ", r"\1", line)
    yield re.sub(r" and .*?(?=:$| else)", "", line)
    yield re.sub(r"atomic_add\((.*?\]), (.*)\)$", r"\1 += \2", line)
    for load in re.finditer(r"(?<=[ (])[a-zA-Z]+\[[^\[\]]*\](?! *[-+]?= )", line):  # a value that loses sign or bits
        for spoiler in ("abs({})", "({} & 255)", "f32(f16({}))"):
            yield line[: load.start()] + spoiler.format(load[0]) + line[load.end() :]
    if items := re.search(r" in \((.*)\):", line):
        for item in items[1].split(", "):
            yield line.replace(items[1], ", ".join(each for each in items[1].split(", ") if each != item))


def _replacements(token, before):
    if token.startswith("0f"):
        return [f"0f{int(token[2:], 16) + (1 << 20):08X}"]
    if token.startswith("0x"):
        return [f"0x{int(token, 16) ^ bit:X}" for bit in (1, 16)]
    if token.isdecimal():
        return [str(int(token) + step) for step in (-1, 1)]
    if re.fullmatch(r"\d+\.\d+", token):
        return [str(float(token) + step) for step in (-1, 1)]
    if before.endswith(".") and token in ("x", "y"):
        return ["y" if token == "x" else "x"]
    if token in ("m", "n", "k"):
        return [f"({token} - 1)", f"({token} + 1)", f"min({token}, 64)"]
    sign = "%" if re.fullmatch(r"%\w+", token) else ""  # of a special register
    return [sign + new for new in _SWAPS.get(token.removeprefix(sign), "").split()]


@functools.cache
def exercises():
    found = {}
    for name in lessons.NAMES:
        lesson, solutions = lessons.lesson(name), {cell.id: cell.source for cell in lessons.solutions(name).cells}
        for starter, check in zip(lessons.starters(lesson), lessons.checks(lesson), strict=True):
            kernel = starter.id.removesuffix("-answer")
            # An endless mutant fails as surely after five seconds as after ten.
            quick = check.source.replace("signature=", "timeout=5, signature=")
            found[kernel] = Exercise(kernel, solutions[starter.id].partition("\n")[2], quick)
    return found


@functools.cache
def equivalent():
    """For each exercise, the mutants that are right answers too."""
    listed = tomllib.loads((lessons.ROOT / "tests/course/equivalent_mutants.toml").read_text("utf-8"))
    return {name: {each for group in listed.get(name, {}).values() for each in group} for name in exercises()}


def main(names):
    counts = Counter()
    for name in names or exercises():
        exercise = exercises()[name]
        assert exercise.verdict(exercise.solution) == "passes", name
        for label, source in exercise.mutants().items():
            verdict, is_listed = exercise.verdict(source), label in equivalent()[name]
            if (verdict == "passes") != is_listed:
                print(f"{name} {verdict}: {label}", flush=True)
            counts["equivalent" if is_listed and verdict == "passes" else verdict] += 1
    print(counts.total(), "mutants:", dict(counts))
    return bool(counts["passes"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
