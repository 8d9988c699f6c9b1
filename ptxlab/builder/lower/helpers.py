"""The earlier `def`s of a cell, inlined at each call."""

from __future__ import annotations

import ast

from ptxlab.base.errors import CompileError, did_you_mean
from ptxlab.builder.ir import symbols
from ptxlab.builder.ir.coalescing import release
from ptxlab.builder.ir.conversions import coerce
from ptxlab.builder.ir.emitter import STRAIGHT_LINE, Code, Gap, IrLabel, registers
from ptxlab.builder.ir.values import ArrayRef, Reg, Value, VirtualRegister, Want, describe, scalar
from ptxlab.builder.limits import LimitError
from ptxlab.builder.lower import variables
from ptxlab.builder.lower.context import InlineFrame, Intrinsic, Lowering, is_constant
from ptxlab.builder.lower.dispatch import at, constant, evaluate, run
from ptxlab.builder.syntax.usage import Usage
from ptxlab.ptx.types import Type


def declared_parameters(ctx: Lowering, function: ast.FunctionDef) -> list[tuple[ast.arg, ast.expr | None]]:
    """Each parameter with its default."""
    arguments = function.args
    if function.decorator_list:
        raise ctx.source.error(
            "leave out the decorator: the last `def` is the kernel, and earlier ones are helpers",
            function.decorator_list[0],
        )
    if star := arguments.vararg or arguments.kwarg:
        raise ctx.source.error("`*` and `**` parameters are not supported; name each parameter", star)
    positional = arguments.posonlyargs + arguments.args
    defaults: list[ast.expr | None] = [None] * (len(positional) - len(arguments.defaults))
    parameters = positional + arguments.kwonlyargs
    seen = set()
    for parameter in parameters:
        if parameter.arg in seen:
            raise ctx.source.error(f"there are two parameters named `{parameter.arg}`", parameter)
        seen.add(parameter.arg)
    return list(zip(parameters, [*defaults, *arguments.defaults, *arguments.kw_defaults], strict=True))


def is_const(annotation: ast.expr | None) -> bool:
    return isinstance(annotation, ast.Name) and annotation.id == "const"


class Helper(Intrinsic):
    def __init__(self, ctx: Lowering, function: ast.FunctionDef) -> None:
        self.name = function.name
        self.function = function
        self.parameters = declared_parameters(ctx, function)
        self.usage = Usage(function.body)

    def call(self, ctx: Lowering, node: ast.Call, want: Want) -> Value:
        if self.name in ctx.inlining:
            cycle = " -> ".join([*ctx.inlining[ctx.inlining.index(self.name) :], self.name])
            fix = "write it as a loop"
            if self.name in ctx.builtins:
                fix = f"your function hides the built-in `{self.name}`, so give it another name"
            raise CompileError(f"recursion ({cycle}) cannot be inlined; {fix}")
        ctx.count_copies(1)
        given = self._arguments(ctx, node)
        caller, ctx.frame = ctx.frame, InlineFrame(self.usage, returns=[], want=want)
        ctx.inlining.append(self.name)
        try:
            private = self._bind(ctx, given)
            self._expect_result(ctx)
            return self._inline(ctx, private)
        except CompileError as error:
            if error.line not in (None, node.lineno) and len(ctx.inlining) <= 2 and not isinstance(error, LimitError):
                error.message += f" (in the call of `{self.name}` on line {node.lineno})"
            raise
        finally:
            ctx.inlining.pop()
            ctx.frame = caller

    def _arguments(self, ctx: Lowering, call: ast.Call) -> dict[str, Value]:
        parameters = {parameter.arg: parameter for parameter, _ in self.parameters}
        usage = f"`{self.name}({', '.join(parameters)})`"
        if len(call.args) > len(parameters):
            raise CompileError(f"too many arguments: {len(call.args)} for {usage}")
        nodes = dict(zip(parameters, call.args, strict=False))
        for keyword in call.keywords:
            if keyword.arg not in parameters:
                raise CompileError(
                    f"{usage} has no `{keyword.arg or '**'}`" + did_you_mean(keyword.arg or "", parameters)
                )
            if keyword.arg in nodes:
                raise CompileError(f"{usage} gets `{keyword.arg}` twice")
            nodes[keyword.arg] = keyword.value
        for parameter, default in self.parameters:
            if parameter.arg not in nodes and default is None:
                raise CompileError(f"{usage} is missing `{parameter.arg}`")
        return {
            name: (constant if is_const(parameters[name].annotation) else evaluate)(ctx, node)
            for name, node in nodes.items()
        }

    def _bind(self, ctx: Lowering, given: dict[str, Value]) -> set[VirtualRegister]:
        """Name the arguments. Returns the temporaries among them, which are the helper's own."""
        frame = ctx.frame
        values = {p.arg: evaluate(ctx, default) for p, default in self.parameters if default and p.arg not in given}
        values |= given
        numbers = (leaf for leaf in variables.leaves(tuple(values.values())) if isinstance(leaf, Reg))
        private = {register for register in registers(numbers) if not register.owned}
        # A type may come after the parameter that it annotates.
        for parameter, _ in sorted(self.parameters, key=lambda pair: not isinstance(values[pair[0].arg], Type)):
            name = parameter.arg
            value = self._conform(ctx, parameter.annotation, values[name], f"`{name}` of `{self.name}`")
            if self.usage.assignments[name] or value is None:
                variables.assign(ctx, name, value, len(ctx.code), f"the argument for {name}", changing=True)
            else:
                frame.locals[name] = variables.hold(ctx, name, value, copy=False)
                frame.seen.add(name)
        return private

    def _expect_result(self, ctx: Lowering) -> None:
        """Each `return` converts to the annotation, so that a literal takes that type and not the caller's."""
        annotation = self.function.returns
        if annotation is None:
            return
        ctx.frame.conform = lambda value: self._conform(ctx, annotation, value, f"the result of `{self.name}`")
        if items := _tuple_items(annotation):
            ctx.frame.want = len(items)
        elif isinstance(annotation, ast.Name) and not is_const(annotation):
            ctx.frame.want = type_ if isinstance(type_ := evaluate(ctx, annotation), Type) else None

    def _conform(self, ctx: Lowering, annotation: ast.expr | None, value: Value, what: str) -> Value:
        """`value` as an annotation asks for it."""
        if annotation is None or isinstance(annotation, ast.Constant):
            return value
        if is_const(annotation):
            if not is_constant(value):
                raise CompileError(f"{what} is `const`, but gets {describe(value)}")
            return value
        if items := _tuple_items(annotation):
            if not isinstance(value, tuple) or len(value) != len(items):
                raise CompileError(f"{what} is a tuple of {len(items)}, but gets {describe(value)}")
            return tuple(self._conform(ctx, *pair, what) for pair in zip(items, value, strict=True))
        type_ = evaluate(ctx, annotation.value if isinstance(annotation, ast.Subscript) else annotation)
        if not isinstance(type_, Type):
            raise CompileError(f"the annotation of {what} must be a type, but is {describe(type_)}")
        if not isinstance(annotation, ast.Subscript):
            return coerce(ctx, scalar(value), type_, what)
        if not isinstance(value, ArrayRef) or value.type is not type_:
            found = f"an array of {value.type}" if isinstance(value, ArrayRef) else describe(value)
            raise CompileError(f"{what} is an array of {type_}, but gets {found}")
        return value

    def _inline(self, ctx: Lowering, private: set[VirtualRegister]) -> Value:
        frame = ctx.frame
        with ctx.capture() as body:
            run(ctx, self.function.body)
        assert frame.returns is not None
        if frame.flow is not None:
            frame.returns.append((gap := Gap(ctx.place, ctx.guard), None))
            body.append(gap)
        if len(frame.returns) != 1 or not all(isinstance(item, IrLabel) for item in _after_gap(body)):
            return self._join(ctx, body, frame.returns)
        ctx.code += [item for item in body if not isinstance(item, Gap)]
        result = frame.returns[0][1]
        private.update(registers(frame.storage.values()))
        for leaf in variables.leaves(result):
            if isinstance(leaf, Reg) and leaf.register.final in private:
                release(leaf)
        return result

    def _join(self, ctx: Lowering, body: Code, returns: list[tuple[Gap, Value]]) -> Value:
        """Fill each `return` with the moves into the result, and a jump to the end."""
        values = [value for _, value in returns]
        result = None
        if any(value is not None for value in values):
            with at(ctx, self.function):
                if any(value is None for value in values):
                    raise CompileError(f"`{self.name}` returns a value on some paths only; end every path with one")
                result = variables.common_storage(ctx, values, ctx.frame.want)
        end, by_gap = IrLabel(f"{ctx.construct(symbols.identifier(self.name) + '_')}_end"), dict(returns)
        call_place, since = ctx.place, len(ctx.code)
        last = next((item for item in reversed(body) if not isinstance(item, IrLabel)), None)
        for item in body:
            if not isinstance(item, Gap):
                ctx.code.append(item)
                continue
            if item.guard != ctx.guard:
                raise CompileError(STRAIGHT_LINE, item.place.line, item.place.column)
            ctx.place = item.place
            if result is not None:
                variables.fill(ctx, result, by_gap[item], since)
            if item is not last:
                ctx.branch(end)
            since = len(ctx.code)
        ctx.place = call_place
        ctx.label(end)
        return result


def _tuple_items(annotation: ast.expr) -> list[ast.expr]:
    """Of `(f32, s32)` or `tuple[f32, s32]`."""
    match annotation:
        case ast.Tuple(items) | ast.Subscript(ast.Name("tuple"), ast.Tuple(items)):
            return items
    return []


def _after_gap(body: Code) -> Code:
    return body[next(index for index, item in enumerate(body) if isinstance(item, Gap)) + 1 :]
