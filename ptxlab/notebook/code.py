"""A kernel's PTX and registers as the card shows them. `Code` in `js/src/protocol.ts`."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable

from pygments.lexer import Lexer

from ptxlab import builder, toolchain
from ptxlab.analysis.layouts import has_layout
from ptxlab.base.errors import editor_line
from ptxlab.base.info import KernelInfo
from ptxlab.launch.plan import Launch
from ptxlab.notebook.highlight import PLAIN, highlight, text_of
from ptxlab.notebook.result import Json
from ptxlab.ptx import flow, table
from ptxlab.ptx.header import target_number
from ptxlab.ptx.lexer import PtxLexer
from ptxlab.ptx.liveness import liveness
from ptxlab.ptx.printer import format_variable
from ptxlab.ptx.tree import Function, Instruction, Variable, walk
from ptxlab.runtime.compiled import CompiledKernel


def describe_code(kernel: CompiledKernel | Launch) -> Json:
    body = flow.flatten(_entry(kernel))
    live = liveness(body)
    instructions: dict[int, Instruction] = {}
    for function in kernel.module.functions.values():
        for statement in walk(function.body or []):
            if isinstance(statement, Instruction):
                instructions.setdefault(statement.line, statement)
    source = kernel.info.source
    # Plain PTX is shown as it was written: in `kernel.ptx`, for ptxas, its comments have lost all but ASCII.
    written = source if kernel.info.language == "ptx" else kernel.ptx
    header = kernel.ptx[: len(kernel.ptx) - len(written)]  # an added one shares line 1, but gets a row of its own
    lines = highlight(written, _ptx_lexer(), {_as_written(name) for name in body.registers})
    above = [{"line": None, "tokens": highlight(header, _ptx_lexer())[0]}] if header else []
    own_lines = [instruction.line for instruction in body.instructions] or [_entry(kernel).line]
    archs = _architectures(kernel.module.target)
    return {
        "name": kernel.info.name,
        "text": header + written,
        "rows": above + _rows(lines, instructions, kernel.info),
        "help": {name: table.explain(each) for name, each in {i.mnemonic: i for i in instructions.values()}.items()},
        "declarations": _declarations(kernel, body, live.ranges),
        "span": [own_lines[0], own_lines[-1]],
        "linesAbove": {"source": editor_line(source, 0), "ptx": editor_line(source, 0, is_ptx=True)},
        "peak": live.peak,
        "archs": archs,
        "arch": archs[0],
        "hasLayouts": _has_layouts(kernel),
        "exportsCuda": not kernel.info.is_from_compiler,
    }


def cuda_listing(kernel: CompiledKernel) -> Json:
    from pygments.lexers.c_like import CudaLexer

    text = builder.to_cuda(kernel.ptx, kernel.info)
    rows = [{"line": line, "tokens": tokens} for line, tokens in enumerate(highlight(text, CudaLexer()), 1)]
    return {"text": text, "rows": rows}


def code_text(code: Json) -> str:
    """For a terminal."""
    lines = [code["text"].rstrip(), "", f"Registers: at most {code['peak']:,} live at once"]
    for declaration in code["declarations"]:
        lines.append(text_of(declaration["tokens"]))
        for each in declaration["registers"]:
            lines.append(f"  {each['name']:7} {each['type']:5} {each['variable']:12} {live_range(each, code)}")
    return "\n".join(lines)


def live_range(register: Json, code: Json) -> str:
    if not register["live"]:
        return "unused"
    first, last = (line + code["linesAbove"]["ptx"] for line in (register["live"][0][0], register["live"][-1][1]))
    return f"line {first}" if first == last else f"lines {first}-{last}"


@functools.cache
def _ptx_lexer() -> Lexer:
    return PtxLexer()


def _entry(kernel: CompiledKernel | Launch) -> Function:
    return kernel.module.functions[kernel.info.entry]


def _has_layouts(kernel: CompiledKernel | Launch) -> bool:
    """The module's other kernels do not count."""
    callable_ = (each for each in kernel.module.functions.values() if each is _entry(kernel) or not each.is_entry)
    statements = (statement for function in callable_ for statement in walk(function.body or []))
    is_swizzled = any(array.swizzle for array in kernel.info.arrays.values())
    return is_swizzled or any(isinstance(each, Instruction) and has_layout(each) for each in statements)


def _rows(lines: list[list[str]], instructions: dict[int, Instruction], info: KernelInfo) -> list[Json]:
    """The builder writes each source line into the PTX as a comment. Those of other compilers replace their `.loc`s."""
    source = info.source.split("\n")
    rows: list[Json] = []
    latest = None
    heading: Json = {}
    for line, tokens in enumerate(lines, 1):
        row: Json = {"line": line, "tokens": tokens}
        if info.language == "ptx":
            row["label"] = str(editor_line(info.source, line))
        if line in instructions:
            row["mnemonic"] = instructions[line].mnemonic
            origin = info.source_lines.get(line)
            if info.is_from_compiler and origin and origin != latest and origin <= len(source):
                indent = tokens[0] if tokens[0].isspace() else PLAIN
                heading = {"line": None, "tokens": [indent, f"c// {source[origin - 1].strip()}"], "heading": True}
                rows.append(heading)
            if origin and "source" not in heading:
                heading.update(source=origin, tag=editor_line(info.source, origin))
                if info.language == "builder" and "tokens" in heading:
                    heading["tokens"][-1] = _unescaped(heading["tokens"][-1], source[origin - 1].strip())
            latest = origin
        elif info.is_from_compiler and text_of(tokens).split()[:1] == [".loc"]:
            continue
        elif info.language == "builder" and len(tokens) == 2 and tokens[0].isspace() and tokens[1][0] == "c":
            heading = row = {**row, "heading": True}
            if not rows[-1]["tokens"]:  # a heading's band does the work of the blank line above it
                rows.pop()
        rows.append(row)
    return rows


def _unescaped(comment: str, line: str) -> str:
    """The builder's comments are ASCII, for ptxas."""
    return comment.replace(line.encode("ascii", "backslashreplace").decode(), line)


def _declarations(
    kernel: CompiledKernel | Launch, body: flow.Body, ranges: dict[str, list[tuple[int, int]]]
) -> list[Json]:
    writes, reads = _lines_of(body, flow.writes), _lines_of(body, flow.reads)
    info = kernel.info
    registers = defaultdict(list)
    for name, type_ in body.registers.items():
        written = _as_written(name)
        is_hidden = written != name  # by a scope; what the front end knows of that name is about the outer register
        registers[id(body.declarations[name])].append(
            {
                "name": written,
                "type": type_.name if is_hidden else info.register_types.get(name, type_.name),
                "variable": "" if is_hidden else info.variables.get(name, ""),
                "live": ranges[name],
                "writes": writes[name],
                "reads": reads[name],
            }
        )
    declared = [v for v in walk(_entry(kernel).body or []) if isinstance(v, Variable) and v.space == "reg"]
    lines = highlight("".join(f"{format_variable(variable)};\n" for variable in declared), _ptx_lexer())
    return [
        {"line": variable.line, "tokens": tokens, "registers": registers[id(variable)]}
        for variable, tokens in zip(declared, lines, strict=False)
    ]


def _lines_of(body: flow.Body, names_in: Callable[[Instruction], list[str]]) -> defaultdict[str, list[int]]:
    lines = defaultdict(list)
    for instruction in body.instructions:
        for name in set(names_in(instruction)):
            lines[name].append(instruction.line)
    return lines


def _as_written(register: str) -> str:
    """Without the suffix that tells apart the registers of two scopes."""
    return re.sub(r"@\d+", "", register) if "@" in register else register


def _architectures(target: str) -> list[str]:
    """Those that can run PTX for `target`, oldest first. PTX for sm_90a runs on nothing else."""
    if not target[-1].isdigit():
        return [target]
    return [arch for arch in toolchain.ARCHITECTURES if target_number(arch) >= target_number(target)] or [target]
