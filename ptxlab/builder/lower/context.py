"""The state of one compilation: names, what is assigned on the current path, and what the kernel has declared."""

from __future__ import annotations

import ast
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ptxlab.base.errors import CompileError, CompileWarning
from ptxlab.base.info import ImpliedMap
from ptxlab.builder import limits
from ptxlab.builder.ir import folding
from ptxlab.builder.ir.emitter import Emitter, Gap, IrLabel
from ptxlab.builder.ir.values import LANGUAGE_TYPES, ArrayRef, Const, Named, Reg, Value, Want
from ptxlab.builder.syntax.source import Source
from ptxlab.builder.syntax.usage import Usage
from ptxlab.ptx.types import Type


@dataclass(frozen=True)
class Unreadable:
    """A name whose value depends on the path that was taken. `reason` completes "`name` ..."."""

    reason: str


SOMETIMES_UNASSIGNED = Unreadable("is not assigned on every path to here; give it a value before the branch or loop")
AMBIGUOUS = Unreadable("stands for different things on different paths to here; choose one before the branch or loop")

# What each local stands for at one point. None where that point cannot be reached.
Flow: TypeAlias = "dict[str, Value | Unreadable] | None"
Storage: TypeAlias = "Reg | tuple[Storage, ...]"


def merge(flows: Iterable[Flow]) -> Flow:
    """What holds where several paths meet."""
    reached = [flow for flow in flows if flow is not None]
    if not reached:
        return None
    merged = dict(reached[0])
    for other in reached[1:]:
        if other == merged:
            continue
        for name in merged.keys() ^ other.keys():
            merged[name] = SOMETIMES_UNASSIGNED
        for name, value in other.items():
            if merged[name] is not value and not isinstance(merged[name], Unreadable) and merged[name] != value:
                merged[name] = value if isinstance(value, Unreadable) else AMBIGUOUS
    return merged


@dataclass
class LoopExits:
    body: list[ast.stmt]
    next: IrLabel
    end: IrLabel
    continues: list[Flow] = field(default_factory=list)
    breaks: list[Flow] = field(default_factory=list)


@dataclass
class InlineFrame:
    """The kernel, or one inlined copy of a helper."""

    usage: Usage
    flow: Flow = field(default_factory=dict)
    storage: dict[str, Storage] = field(default_factory=dict)  # each variable's register, on any path
    pinned: dict[str, Value] = field(default_factory=dict)  # the variables of unrolled loops
    seen: set[str] = field(default_factory=set)  # every name assigned so far
    loops: list[LoopExits] = field(default_factory=list)
    returns: list[tuple[Gap, Value]] | None = None  # None in the kernel
    want: Want = None  # of the call that is being inlined
    conform: Callable[[Value], Value] = lambda value: value  # a result, as the helper's annotation asks for it

    @property
    def locals(self) -> dict[str, Value | Unreadable]:
        assert self.flow is not None
        return self.flow

    def fork(self) -> Flow:
        return None if self.flow is None else dict(self.flow)

    def forget(self, name: str) -> None:
        self.storage.pop(name, None)
        if self.flow:
            self.flow.pop(name, None)


@dataclass(kw_only=True)
class Lowering(Emitter):
    source: Source
    notebook: Mapping[str, object]
    builtins: dict[str, Value]
    instruction: Callable[[str], Value]  # the single instruction with this mnemonic, or None
    frame: InlineFrame
    cell: dict[str, Value] = field(default_factory=dict)
    captured: dict[str, object] = field(default_factory=dict)
    arrays: list[ArrayRef] = field(default_factory=list)  # the shared and local ones
    maps: dict[ImpliedMap, str] = field(default_factory=dict)  # with their symbols
    strings: dict[str, str] = field(default_factory=dict)  # text -> its symbol
    parameters: dict[str, Value] = field(default_factory=dict)
    kernel_names: set[str] = field(default_factory=set)  # its parameters and variables, which a helper cannot see
    print_buffer: ArrayRef | None = None
    externs: set[str] = field(default_factory=set)
    warnings: dict[CompileWarning, None] = field(default_factory=dict)
    has_user_ptx: bool = False  # single instructions or `asm`, which the PTX checker must see
    covered: str | None = None
    inlining: list[str] = field(default_factory=list)  # the kernel, then the helpers being inlined
    wants_constant: bool = False  # a local assigned once from a constant then reads as that constant
    branchless: bool = False  # `and` and `or` then short-circuit by predication
    joins_types: bool = False  # whether an operand that a constant condition skips still counts for the type
    has_skipped: bool = False  # whether that has come up
    retyped: list[CompileWarning] = field(default_factory=list)  # where it changed a type
    type_tests: int = 0  # comparisons of types so far
    node: object = None  # the one being lowered
    depth: int = 0
    steps: int = 0
    copies: int = 0
    enclosing_copies: int = 1

    def warn(self, message: str) -> None:
        self.warnings[CompileWarning(message, self.place.line, self.place.column)] = None

    def check_depth(self) -> None:
        if self.depth > limits.NESTING:
            raise limits.too_deep()

    def count_locals(self) -> None:
        """Each statement takes a copy of the names in scope, so many of them make it count for more."""
        count = len(self.frame.locals)
        self.steps += count // 8
        if count > limits.LOCALS:
            raise limits.LimitError(f"this function has too many variables (the limit is {limits.LOCALS}); use arrays")

    def count_copies(self, count: int) -> None:
        self.copies += count
        if self.copies > limits.COPIES or count * self.enclosing_copies > limits.COPIES:
            raise limits.too_long(limits.COPIES, "copies of loop bodies and helpers")

    def knows(self, name: str) -> bool:
        """Whether the cell itself gives `name` a meaning."""
        return name in self.frame.seen or name in self.frame.pinned or name in self.cell

    def find(self, name: str) -> Value:
        """Locals, the cell, built-ins, then the notebook. None if there is no such name."""
        frame = self.frame
        value = frame.pinned[name] if name in frame.pinned else frame.locals.get(name)
        if isinstance(value, Unreadable):
            raise CompileError(f"`{name}` {value.reason}")
        if value is not None:
            return value.known if self.wants_constant and isinstance(value, Reg) and value.known else value
        value = self._find_outside(name)
        if is_constant(value) and any(frame.usage.assigned_in(name, loop.body) for loop in frame.loops):
            raise CompileError(
                f"`{name}` is a constant from outside this function, so every pass of the loop would start from it "
                f"again; make it a variable before the loop: `{name} = ...`"
            )
        return value

    def _gives_way(self, name: str) -> bool:
        builtin, own = self.builtins[name], self.notebook.get(name)
        is_taken = isinstance(own, numbers.Number | np.generic | tuple) or bool(own is not None and _as_type(own))
        return isinstance(builtin, Intrinsic) and builtin.yields and (is_taken or name in self.frame.seen)

    def _find_outside(self, name: str) -> Value:
        if name in self.cell:
            return self.cell[name]
        if name in self.builtins and not self._gives_way(name):
            return self.builtins[name]
        if name in self.frame.seen and name not in self.captured:
            raise CompileError(f"`{name}` {SOMETIMES_UNASSIGNED.reason}")
        if name not in self.notebook:
            return None
        value = from_python(self.notebook[name], f"`{name}` from the notebook")
        self.captured[name] = to_python(value)
        return value


class Intrinsic(Named):
    """A name with behaviour of its own."""

    is_function = True
    yields = False  # to a constant of the notebook that has its name

    def read(self, ctx: Lowering) -> Value:
        return self

    def attribute(self, ctx: Lowering, name: str) -> Value:
        raise CompileError(f"`{self.name}` has no `.{name}`")

    def call(self, ctx: Lowering, node: ast.Call, want: Want) -> Value:
        raise CompileError(f"`{self.name}` is not a function; leave out the brackets")


def from_python(value: object, what: str, depth: int = 0) -> Value:
    """A notebook's number, type or tuple of them. A NumPy scalar counts as a literal."""
    if isinstance(value, bool | np.bool_):
        return folding.truth(bool(value))
    if isinstance(value, numbers.Integral):
        return folding.result(int(value), None)
    if isinstance(value, numbers.Real) or (isinstance(value, np.generic) and value.dtype.name == "bfloat16"):
        return Const(float(value))
    if isinstance(value, tuple):
        if len(value) > limits.TUPLE_ITEMS or depth > 3:
            raise limits.LimitError(f"{what} is too large a tuple (the limit is {limits.TUPLE_ITEMS} items, 4 deep)")
        return tuple(from_python(item, what, depth + 1) for item in value)
    if type_ := _as_type(value):
        return type_
    fix = {"ndarray": "pass an array as a parameter", "function": "define a helper in this cell", "list": "use a tuple"}
    kind = type(value).__name__
    raise CompileError(
        f"{what} is of type `{kind}`, but only a number, a type or a tuple of them can be a constant"
        + (f"; {fix[kind]}" if kind in fix else "")
    )


def _as_type(value: object) -> Type | None:
    if isinstance(value, Type | str):
        return LANGUAGE_TYPES.get(str(value))
    if isinstance(value, np.dtype) or (isinstance(value, type) and value in _scalar_classes(value)):
        name = np.dtype(value).name
        prefixes = {"bool": "pred", "bfloat": "bf", "float": "f", "uint": "u", "int": "s"}
        stem = name.rstrip("0123456789")
        return LANGUAGE_TYPES.get(prefixes.get(stem, "?") + name[len(stem) :])
    return None


def _scalar_classes(candidate: type) -> Iterable[type]:
    return (*np.sctypeDict.values(), *((candidate,) if candidate.__name__ == "bfloat16" else ()))


def to_python(value: Value) -> object:
    if isinstance(value, tuple):
        return tuple(map(to_python, value))
    if isinstance(value, Const):
        return bool(value.value) if value.type is LANGUAGE_TYPES["pred"] else value.value
    return value


def is_constant(value: Value) -> bool:
    return all(map(is_constant, value)) if isinstance(value, tuple) else isinstance(value, Const | Type)
