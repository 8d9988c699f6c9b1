"""The instructions of a kernel as they are collected, over registers that have no numbers yet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeAlias, TypeVar

from ptxlab.base.errors import CompileError
from ptxlab.builder import limits
from ptxlab.builder.ir import rules
from ptxlab.builder.ir.values import PRED, ArrayRef, Const, ElementRef, Reg, Scalar, VirtualRegister
from ptxlab.ptx import table, tree
from ptxlab.ptx.types import Type

_T = TypeVar("_T")

LOWEST_TARGET = 75
BF16_TARGET = 80
CLUSTER_TARGET = 90
STRAIGHT_LINE = "this needs a branch, but the body of `with guard` is straight-line; use `if` in place of the guard"


@dataclass(eq=False)
class IrLabel:
    name: str
    used: bool = False
    same_as: IrLabel | None = None

    @property
    def final(self) -> IrLabel:
        return self.same_as.final if self.same_as else self


@dataclass(frozen=True)
class MemRef:
    """`[base+offset]`"""

    base: Reg | ArrayRef | str | None
    offset: int = 0
    coordinates: tuple[Scalar, ...] = ()  # of a box, if `base` is a tensor map's address


@dataclass(frozen=True)
class Test:
    """`%p` or `!%p`"""

    pred: Reg
    negated: bool = False

    def __invert__(self) -> Test:
        return Test(self.pred, not self.negated)


@dataclass(frozen=True)
class Both:
    """`d|p`"""

    first: Operand
    second: Reg


# An `ArrayRef` stands for its symbol, a tuple is a vector, and a string is a name that PTX already has.
Operand: TypeAlias = "Reg | Const | int | str | ArrayRef | MemRef | Test | Both | IrLabel | tuple[Operand, ...]"


@dataclass(eq=False, slots=True)
class NameScope:
    """What one copy of a statement can name, for the debugger."""

    calls: tuple[str, ...]
    names: dict[str, object]


class Location(NamedTuple):
    """Where an instruction comes from. `note` tells the copies of an unrolled loop apart."""

    line: int
    column: int
    note: str = ""
    scope: NameScope | None = None


@dataclass(eq=False, slots=True)
class IrOp:
    """An instruction, or with `template` some ready-made PTX in which `placeholder(n)` is the nth operand."""

    mnemonic: str
    results: tuple[Operand, ...]
    sources: tuple[Operand, ...]
    place: Location
    guard: Test | None = None
    element: ElementRef | None = None  # what a memory instruction accesses
    template: list[tree.Statement] | None = None
    is_copy: bool = False  # a `mov` of the builder's own, not one that the source asked for

    def reads(self) -> Iterator[VirtualRegister]:
        yield from registers(self.sources)
        if self.guard:
            yield self.guard.pred.register.final
        if self.element:
            yield from registers(self.element.indices)


@dataclass(eq=False)
class Gap:
    """Room for instructions that can only be chosen later."""

    place: Location
    guard: Test | None


Code: TypeAlias = list[IrOp | IrLabel | Gap]


def placeholder(number: int) -> str:
    return f"%operand${number}$"


def registers(operands: Iterable[Operand | None]) -> Iterator[VirtualRegister]:
    for operand in operands:
        if isinstance(operand, Reg):
            yield operand.register.final
        elif isinstance(operand, tuple):
            yield from registers(operand)
        elif isinstance(operand, MemRef):
            yield from registers((operand.base, *operand.coordinates))
        elif isinstance(operand, Test):
            yield operand.pred.register.final
        elif isinstance(operand, Both):
            yield from registers((operand.first, operand.second))


def move_type(type_: Type) -> str:
    """The type that `mov` and `selp` are spelled with. Registers have 16 bits at least."""
    if rules.is_half(type_):
        return f"b{type_.bits}"
    return f"{type_.kind}16" if type_.bits == 8 else type_.name


def _is_per_thread(sources: tuple[Operand, ...]) -> bool:
    for source in sources:
        if isinstance(source, Reg):
            if source.register.final.per_thread:
                return True
        elif _is_per_thread(source) if isinstance(source, tuple) else isinstance(source, str) and "%tid" in source:
            return True
    return False


@cache
def _lowest_target(mnemonic: str) -> int | None:
    opcode, *modifiers = mnemonic.split(".")
    try:
        return min((signature.target for signature in table.signatures(opcode, tuple(modifiers))), default=None)
    except table.FormError:
        return None


@dataclass
class Emitter:
    arch: int | None  # the target that was asked for
    code: Code = field(default_factory=list)
    place: Location = Location(1, 1)  # noqa: RUF009 (a tuple)
    guard: Test | None = None
    needs: int = LOWEST_TARGET
    is_specific: bool = False  # to one generation of chips
    _count: int = 0
    constructs: Counter[str] = field(default_factory=Counter)

    def has(self, mnemonic: str) -> bool:
        """Whether the target has this instruction. With none given, that is the lowest that has the type."""
        needed = _lowest_target(mnemonic)
        lowest = CLUSTER_TARGET if "cluster" in mnemonic else BF16_TARGET if "bf16" in mnemonic else LOWEST_TARGET
        return needed is not None and needed <= (self.arch or lowest)

    def admit(self, type_: Type) -> None:
        if "bf16" in type_.name:
            if self.arch and self.arch < BF16_TARGET:
                raise CompileError(
                    f"{type_} needs sm_{BF16_TARGET}, but the target is sm_{self.arch}; raise `--arch`, or use f16"
                )
            self.needs = max(self.needs, BF16_TARGET)

    def is_form(self, mnemonic: str) -> bool:
        return _lowest_target(mnemonic) is not None

    def require(self, target: int, name: str, only: bool = False) -> None:
        """For a built-in of a newer chip, or with `only` of that one generation."""
        wanted = f"sm_{target}" + "a" * only
        if self.arch and (self.arch < target or (only and self.arch // 20 != target // 20)):
            raise CompileError(f"`{name}` needs {wanted}, but the target is sm_{self.arch}; give `--arch {wanted}`")
        self.needs = max(self.needs, target)
        self.is_specific |= only

    def new(self, type_: Type) -> Reg:
        self.admit(type_)
        return Reg(VirtualRegister(type_), type_)

    def count_instructions(self, count: int) -> None:
        self._count += count
        if self._count > limits.INSTRUCTIONS:
            raise limits.too_long(limits.INSTRUCTIONS, "instructions")

    def emit(self, mnemonic: str, results: tuple[Operand, ...], *sources: Operand) -> IrOp:
        self.count_instructions(1)
        if _is_per_thread(sources) and not mnemonic.startswith(("ld", "atom")):
            for register in registers(results):
                register.per_thread = True
        op = IrOp(mnemonic, results, sources, self.place, self.guard)
        self.code.append(op)
        return op

    def do(self, mnemonic: str, *sources: Operand) -> IrOp:
        """Emit an instruction that has no result."""
        return self.emit(mnemonic, (), *sources)

    def compute(self, mnemonic: str, type_: Type, *sources: Operand) -> Reg:
        """Emit an instruction into a new register."""
        if not mnemonic.endswith((".b16", ".b32")):
            sources = tuple(self.immediate(source) if isinstance(source, Const) else source for source in sources)
        result = self.new(type_)
        self.emit(mnemonic, (result,), *sources)
        return result

    def immediate(self, value: Scalar) -> Scalar:
        """`value`, in a register if PTX has no literal for its type."""
        return self.in_register(value) if value.type and (value.type is PRED or rules.is_half(value.type)) else value

    def in_register(self, value: Scalar) -> Reg:
        return value if isinstance(value, Reg) else self.copy(value)

    def copy(self, value: Scalar) -> Reg:
        result = self.new(rules.type_of(value))
        self.move(result, value)
        return result

    def move(self, target: Reg, value: Scalar) -> None:
        self.emit(f"mov.{move_type(target.type)}", (target,), value).is_copy = True

    def construct(self, kind: str) -> str:
        """The stem of the labels of one `if`, loop or inlined call: `$if1`, `$for2`."""
        self.constructs[kind] += 1
        return f"${kind}{self.constructs[kind]}"

    def label(self, label: IrLabel) -> None:
        self.code.append(label)

    def branch(self, label: IrLabel, test: Test | None = None) -> None:
        if self.guard:
            raise CompileError(STRAIGHT_LINE)
        label.used = True
        self.do("bra", label).guard = test

    def fuse_exit(self, skip: IrLabel) -> None:
        """Just before `skip` is placed: `@!p bra skip; ret;` becomes `@p ret;`, and likewise with a `bra`."""
        match self.code[-2:]:
            case [IrOp("bra", sources=(target,), guard=Test() as guard), IrOp("ret" | "bra", guard=None) as leave]:
                if target is skip:
                    leave.guard = ~guard
                    del self.code[-2]

    @contextmanager
    def setting(self, name: str, value: _T) -> Iterator[_T]:
        """Within the block, the field `name` holds `value`."""
        outer = getattr(self, name)
        setattr(self, name, value)
        try:
            yield value
        finally:
            setattr(self, name, outer)

    def capture(self, code: Code | None = None) -> AbstractContextManager[Code]:
        """Collect instructions aside, for the caller to place or drop."""
        return self.setting("code", [] if code is None else code)

    def within_guard(self, test: Test) -> Test:
        """A guard that holds where both `test` and the current guard do."""
        if not self.guard:
            return test
        with self.setting("guard", None):
            both = self.copy(Const(0, PRED))
        self.emit("not.pred" if test.negated else "mov.pred", (both,), test.pred)
        return Test(both)
