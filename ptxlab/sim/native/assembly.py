"""Writes one function of LLVM's assembly language. Lane vectors are traced values, and scalars are plain text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ptxlab.sim.lanes import BITS, WARP
from ptxlab.sim.native.loops import Loop
from ptxlab.sim.native.traced import BOOL, COMPARISONS, Node, named, node_of, walk

_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "left": "shl"}
_ARITHMETIC |= {f"bitwise_{name}": name for name in ("and", "or", "xor")}
_BY_SIGN = {"right": ("lshr", "ashr"), "quotient": ("udiv", "sdiv")}
_INTRINSICS = {"population": "ctpop", **{name: name for name in ("sqrt", "rint", "trunc", "floor", "ceil", "fma")}}
_PREDICATES = dict(zip(COMPARISONS, ("eq", "ne", "lt", "le", "gt", "ge"), strict=True))


def element_type(dtype: np.dtype) -> str:
    floats = {4: "float", 8: "double"} if dtype.kind == "f" else {}
    return "i1" if dtype == BOOL else floats.get(dtype.itemsize, f"i{8 * dtype.itemsize}")


class Function:
    """Its vectors have `width` lanes. `declared` gathers the declarations that the module needs."""

    def __init__(self, name: str, result: str, parameters: str, declared: set[str], width: int = WARP) -> None:
        self.width = width
        # Only with a frame pointer does LLVM align the vectors that it spills.
        self._opening = f'define {result} @{name}({parameters}) nounwind "frame-pointer"="all" {{'
        self._declared = declared
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._known: dict[object, str] = {}  # values that dominate the next line, by their text or node

    def text(self) -> str:
        return "\n".join((self._opening, *self._stack, *self._lines, "unreachable", "}"))

    def type(self, dtype: np.dtype) -> str:
        return f"<{self.width} x {element_type(dtype)}>"

    def do(self, line: str) -> None:
        self._lines.append(line)

    def new(self, expression: str) -> str:
        name = self._name()
        self.do(f"{name} = {expression}")
        return name

    def pure(self, expression: str) -> str:
        """A value that is the same wherever this call of the function works it out."""
        if expression not in self._known:
            self._known[expression] = self.new(expression)
        return self._known[expression]

    def call(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        self._declared.add(f"declare {result} @{name}({', '.join(type_ for type_, _ in arguments)})")
        text = f"call {result} @{name}({', '.join(map(' '.join, arguments))})"
        if result == "void":
            self.do(text)
            return ""
        return self.new(text)

    def variable(self, type_: str, first: str | None = None) -> str:
        name = self._name()
        self._stack.append(f"{name} = alloca {type_}")
        if first is not None:
            self.do(f"store {type_} {first}, ptr {name}")
        return name

    def change(self, type_: str, place: str, operation: str, operand: str) -> None:
        old = self.new(f"load {type_}, ptr {place}")
        self.do(f"store {type_} {self.new(f'{operation} {type_} {old}, {operand}')}, ptr {place}")

    def at(self, pointer: str, index: str | int, type_: str = "i8") -> str:
        return self.pure(f"getelementptr {type_}, ptr {pointer}, i64 {index}")

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        inside, after, known = self._name(), self._name(), dict(self._known)
        self.do(f"br i1 {condition}, label {inside}, label {after}")
        self._label(inside)
        yield
        self.do(f"br label {after}")
        self._label(after)
        self._known = known

    @contextmanager
    def repeat(self) -> Iterator[Callable[[str], None]]:
        """A loop. It gives the function that leaves it on a condition."""
        top, after, known = self._name(), self._name(), dict(self._known)

        def leave(condition: str) -> None:
            self.do(f"br i1 {condition}, label {after}, label {(rest := self._name())}")
            self._label(rest)

        self.do(f"br label {top}")
        self._label(top)
        yield leave
        self.do(f"br label {top}")
        self._label(after)
        self._known = known

    @contextmanager
    def count(self, start: str | int, stop: str | int, step: str | int = 1) -> Iterator[str]:
        counter = self.variable("i64", str(start))
        with self.repeat() as leave:
            index = self.new(f"load i64, ptr {counter}")
            leave(self.new(f"icmp sge i64 {index}, {stop}"))
            self.do(f"store i64 {self.new(f'add i64 {index}, {step}')}, ptr {counter}")
            yield index

    def give(self, typed_value: str) -> None:
        self.do(f"ret {typed_value}")
        self._label(self._name())

    def give_if(self, condition: str, typed_value: str) -> None:
        leaving, rest = self._name(), self._name()
        self.do(f'br i1 {condition}, label {leaving}, label {rest}, !prof !{{!"branch_weights", i32 1, i32 2000}}')
        self._label(leaving)
        self.do(f"ret {typed_value}")
        self._label(rest)

    # Between scalars and lane vectors.

    def vector(self, value: str, dtype: np.dtype) -> Any:
        return named(value, dtype)

    def spread(self, scalar: str, dtype: np.dtype) -> Any:
        type_ = self.type(dtype)
        first = self.pure(f"insertelement {type_} poison, {element_type(dtype)} {scalar}, i32 0")
        mask = f"<{self.width} x i32> zeroinitializer"
        return named(self.pure(f"shufflevector {type_} {first}, {type_} poison, {mask}"), dtype)

    def lane_numbers(self) -> Any:
        return named(f"<{', '.join(f'i32 {lane}' for lane in range(self.width))}>", BITS[4])

    def flags(self, mask: str) -> Any:
        return named(self.pure(f"bitcast i32 {mask} to {self.type(BOOL)}"), BOOL)

    def mask(self, flags: Any) -> str:
        return self.pure(f"bitcast {self.typed(flags)} to i32")

    def any(self, flags: Any) -> str:
        return self.pure(f"icmp ne i32 {self.mask(flags)}, 0")

    def first_of(self, values: Any, mask: str) -> tuple[str, str]:
        """The first lane in a mask, or lane 0, and its value."""
        lane = self.pure(f"and i32 {self.call('i32', 'llvm.cttz.i32', ('i32', mask), ('i1', 'false'))}, 31")
        return lane, self.pure(f"extractelement {self.typed(values)}, i32 {lane}")

    def typed(self, values: Any) -> str:
        return " ".join(self.argument(values))

    def argument(self, values: Any) -> tuple[str, str]:
        node = node_of(values)
        return self.type(node.dtype), self.emit(node)

    def emit(self, root: Node, resolve: Callable[[Node], str] | None = None) -> str:
        """An input's value is its text, unless there is a function to `resolve` it."""
        known = {} if resolve else self._known  # a register may hold something else next time
        for node in () if root in known else walk(root):
            if node.operation == "input":
                known[node] = resolve(node) if resolve else node.value
            elif node not in known:
                known[node] = self._operation(node, [known[each] for each in node.operands])
        return known[root]

    def _operation(self, node: Node, values: list[str]) -> str:
        operation, result = node.operation, self.type(node.dtype)
        if operation == "constant":
            if node.dtype == BOOL:
                return f"splat (i1 {int(bool(node.value))})"
            bits = BITS[node.dtype.itemsize]
            return self._view(f"splat ({element_type(bits)} {node.value})", bits, node.dtype)
        source = node.operands[0].dtype
        type_, is_float, is_signed = self.type(source), source.kind == "f", source.kind == "i"
        if operation == "view":
            return self._view(values[0], source, node.dtype)
        if operation == "cast":
            return self._cast(values[0], source, node.dtype)
        if operation == "loop":
            return self._loop(node.value, type_, values[0])
        if operation == "where":
            return self.pure(f"select {type_} {values[0]}, {result} {values[1]}, {result} {values[2]}")
        if operation in _INTRINSICS:
            name = f"llvm.{_INTRINSICS[operation]}.v{self.width}{'f' if is_float else 'i'}{8 * source.itemsize}"
            return self.call(result, name, *((type_, value) for value in values))
        if operation in _PREDICATES:
            predicate = _PREDICATES[operation]
            if is_float:
                word = f"fcmp {'u' if predicate == 'ne' else 'o'}{predicate}"
            else:
                word = f"icmp {'' if predicate in ('eq', 'ne') else 'us'[is_signed]}{predicate}"
        else:
            word = _BY_SIGN[operation][is_signed] if operation in _BY_SIGN else "f" * is_float + _ARITHMETIC[operation]
        return self.pure(f"{word} {type_} {values[0]}, {values[1]}")

    def _loop(self, loop: Loop, type_: str, value: str) -> str:
        source, result, arrays = self.variable(type_, value), self.variable(type_), self.variable("[2 x ptr]")
        for number, array in enumerate((source, result)):
            self.do(f"store ptr {array}, ptr {self.at(arrays, number, 'ptr')}")
        lengths, strides = self.variable("i64", str(self.width)), self.variable("[2 x i64]", "[i64 8, i64 8]")
        function, context, data = (f"inttoptr (i64 {address} to ptr)" for address in loop[:3])
        self.new(f"call i32 {function}(ptr {context}, ptr {arrays}, ptr {lengths}, ptr {strides}, ptr {data})")
        return self.new(f"load {type_}, ptr {result}")

    def _view(self, value: str, source: np.dtype, target: np.dtype) -> str:
        if self.type(source) == self.type(target):
            return value
        return self.pure(f"bitcast {self.type(source)} {value} to {self.type(target)}")

    def _cast(self, value: str, source: np.dtype, target: np.dtype) -> str:
        grows = source == BOOL or target.itemsize > source.itemsize
        if source.kind == "f":
            word = {"f": "fpext" if grows else "fptrunc", "i": "fptosi", "u": "fptoui"}[target.kind]
        elif target.kind == "f":
            word = "sitofp" if source.kind == "i" else "uitofp"
        elif self.type(source) == self.type(target):
            return value
        else:
            word = "trunc" if not grows else "sext" if source.kind == "i" else "zext"
        value = self.pure(f"{word} {self.type(source)} {value} to {self.type(target)}")
        # Out of range, LLVM's result is poison, which could defeat a bounds check.
        return self.pure(f"freeze {self.type(target)} {value}") if word.startswith("fpto") else value

    def _name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def _label(self, name: str) -> None:
        self.do(f"{name[1:]}:")
