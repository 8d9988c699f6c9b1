"""A whole cell: its constants, its helpers and its kernel."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from ptxlab.base.errors import CompileError
from ptxlab.base.info import KernelInfo
from ptxlab.builder.builtins import BUILTINS
from ptxlab.builder.ir.conversions import coerce
from ptxlab.builder.ir.emitter import LOWEST_TARGET, IrOp
from ptxlab.builder.ir.symbols import Symbols
from ptxlab.builder.ir.values import Text, Value, scalar
from ptxlab.builder.lower import assignment, instructions, loops, parameters, statements  # noqa: F401 (they register)
from ptxlab.builder.lower.context import InlineFrame, Lowering, is_constant
from ptxlab.builder.lower.dispatch import at, evaluate, run, unsupported
from ptxlab.builder.lower.helpers import Helper, is_const
from ptxlab.builder.output.writer import END, write
from ptxlab.builder.syntax.source import Source
from ptxlab.builder.syntax.usage import Usage
from ptxlab.ptx import header


def lower(
    source: Source, arch: str | None, names: Mapping[str, object], consts: Mapping[str, object]
) -> tuple[str, KernelInfo]:
    def start() -> Lowering:
        return Lowering(
            _target(arch),
            source=source,
            notebook=names,
            builtins=BUILTINS,
            instruction=instructions.find,
            frame=InlineFrame(Usage([])),
        )

    first = start()
    try:
        return _lower(first, arch, consts, joins_types=True)
    except CompileError:
        if not first.has_skipped:
            raise
    # With run-time conditions this would not compile, so there is no result to differ from: each choice may have
    # the type of the operand that it takes, as in `y[i] = f16(v) if HALF else v`.
    second = start()
    second.warnings = dict.fromkeys(first.retyped)
    return _lower(second, arch, consts, joins_types=False)


def _lower(ctx: Lowering, arch: str | None, consts: Mapping[str, object], joins_types: bool) -> tuple[str, KernelInfo]:
    kernel = _top_level(ctx)
    symbols = Symbols()
    entry = symbols.claim(kernel.name)
    ctx.frame = InlineFrame(kernel.usage)
    ctx.inlining.append(kernel.name)
    ctx.kernel_names = {*kernel.usage.assignments, *(parameter.arg for parameter, _ in kernel.parameters)}
    with at(ctx, kernel.function):
        declared = parameters.bind(ctx, kernel.function, consts, symbols)
        ctx.joins_types = joins_types  # not before: outside the body, no condition can wait for run time
        run(ctx, kernel.function.body)
        last = ctx.code[-1] if ctx.code else None
        if not (isinstance(last, IrOp) and last.mnemonic == "ret" and not last.guard):
            ctx.place = ctx.place._replace(note=END)
            ctx.do("ret")
    return write(ctx, kernel.name, entry, declared, symbols, arch)


def _target(arch: str | None) -> int | None:
    if arch is None:
        return None
    header.lowest_version(arch)
    if header.target_number(arch) < LOWEST_TARGET:
        raise CompileError(f"{arch} is too old: the builder writes PTX for sm_{LOWEST_TARGET} and later")
    return header.target_number(arch)


def _top_level(ctx: Lowering) -> Helper:
    """Fill `ctx.cell`, and return the kernel."""
    kernel = None
    for node in ctx.source.tree.body:
        with at(ctx, node):
            match node:
                case ast.FunctionDef():
                    ctx.cell[node.name] = kernel = Helper(ctx, node)
                case ast.Assign(targets, value):
                    constant = _constant(ctx, value)
                    for target in targets:
                        _define(ctx, target, constant)
                case ast.AnnAssign(target, annotation, ast.expr() as value):
                    constant = _constant(ctx, value)
                    if not is_const(annotation):
                        type_ = assignment.annotated_type(ctx, annotation)
                        constant = coerce(ctx, scalar(constant), type_, "the constant", ctx.source.segment(value))
                    _define(ctx, target, constant)
                case ast.Expr(ast.Constant()) | ast.Pass():
                    pass
                case ast.Import() | ast.ImportFrom() | ast.ClassDef() | ast.AsyncFunctionDef():
                    raise unsupported(node)
                case _:
                    raise CompileError(
                        "outside a `def`, a cell holds only `NAME = constant` lines; "
                        "indent this into the kernel, or move it to a cell of its own"
                    )
    if kernel is None:
        raise CompileError("there is no kernel here; define one: `def name(out: f32[n], n: s32 = 64):`", 1, 1)
    _refuse_late_helper(ctx, kernel)
    return kernel


def _refuse_late_helper(ctx: Lowering, last: Helper) -> None:
    for each in ctx.cell.values():
        if isinstance(each, Helper) and each.name not in last.usage.read and last.name not in ctx.builtins:
            calls = (node.func for node in ast.walk(each.function) if isinstance(node, ast.Call))
            if each is not last and any(isinstance(name, ast.Name) and name.id == last.name for name in calls):
                message = f"the last `def` is the kernel, but `{each.name}` calls this one; move it above `{each.name}`"
                raise ctx.source.error(message, last.function)


def _constant(ctx: Lowering, node: ast.expr) -> Value:
    with at(ctx, node), ctx.capture() as code:
        value = evaluate(ctx, node)
        if any(isinstance(item, IrOp) for item in code) or not (is_constant(value) or isinstance(value, Text)):
            raise CompileError(
                "outside a `def`, a name is for a number, a type or a tuple known at compile time; "
                "move this line into the kernel"
            )
    return value


def _define(ctx: Lowering, target: ast.expr, value: Value) -> None:
    for name, part in assignment.pairs(ctx, target, value):
        if not isinstance(name, ast.Name):
            raise ctx.source.error("outside a `def`, only a name can be assigned to", name)
        ctx.cell[name.id] = part
