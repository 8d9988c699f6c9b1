"""What plain PTX does with each parameter, found by following its value through the registers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ptxlab.base.info import Param
from ptxlab.ptx import flow, table
from ptxlab.ptx.effects import Action, Unit, effects
from ptxlab.ptx.layout import size_of
from ptxlab.ptx.tree import Address, Function, Instruction, Operand, Variable
from ptxlab.ptx.types import TYPES

# What is known of a register's value, as pairs of a role and a parameter:
#   base     the parameter plus an offset        from     computed from the parameter
#   copy     the parameter itself                scaled   computed from its product with another variable
#   element  a value loaded through it           loaded   computed from anything in memory
#   thread   computed from %tid                  made     the result of an instruction of that float type
#   block    computed from %ctaid
Fact = tuple[str, str]
Facts = frozenset[Fact]

_NOTHING: Facts = frozenset()
_THREAD, _BLOCK, _LOADED = ("thread", ""), ("block", ""), ("loaded", "")
_INHERITED = ("from", "scaled", "thread", "block", "loaded")
_MOVES = ("mov", "selp", "slct", "shfl")
# The source operands through which an address stays an address.
_OFFSETS = {"cvta": (1,), "add": (1, 2), "sub": (1,), "mad": (3,), "and": (1, 2), "or": (1, 2), "cvt": (1,)}
_ACCESSES = {Action.LOAD: "loaded", Action.STORE: "stored", Action.ATOMIC: "atomic", Action.REDUCTION: "atomic"}
_ELEMENTS = {"f16x2": "f16", "bf16x2": "bf16", "tf32": "f32"}
_MAX_PASSES = 8


@dataclass
class _Use:
    flags: set[str] = field(default_factory=set)
    element_types: set[str] = field(default_factory=set)  # of the memory instructions that reach it
    element_hints: set[str] = field(default_factory=set)  # of what makes and takes its elements
    hints: set[str] = field(default_factory=set)  # of what takes the parameter itself
    loads: set[tuple[int, int]] = field(default_factory=set)  # offsets and sizes, within the parameter


def read_usage(entry: Function) -> tuple[list[Param], str | None]:
    """The parameters, and the first that is stored to at an address built from %tid."""
    reader = _Reader(entry)
    return [reader.param(variable) for variable in entry.params], reader.covered


class _Tracer:
    """Works out the facts of each instruction's operands."""

    def __init__(self, entry: Function) -> None:
        self.body = flow.flatten(entry)
        self._params = {variable.name for variable in entry.params if not variable.shape}
        self._writes = [flow.writes(instruction) for instruction in self.body.instructions]
        counts = Counter(name for names in self._writes for name in names)
        self.reassigned = {name for name, count in counts.items() if count > 1}
        self._fixed: dict[str, Facts] = {"%tid": frozenset([_THREAD]), "%laneid": frozenset([_THREAD])}
        self._fixed["%ctaid"] = frozenset([_BLOCK])
        self._at_label: dict[int, dict[str, Facts]] = {index: {} for index in self.body.labels.values()}
        self._successors = flow.successors(self.body)
        self._names = [[list(flow.names_in(each)) for each in i.operands] for i in self.body.instructions]
        self.operands: list[list[Facts]] = []
        for _ in range(_MAX_PASSES):
            if not self._sweep():
                break

    def _sweep(self) -> bool:
        """One pass in the order of the text; says whether a loop's start has learnt something."""
        again, self.operands = False, []
        state: dict[str, Facts] = {}  # only registers written twice differ from place to place
        for index, instruction in enumerate(self.body.instructions):
            _merge(state, self._at_label.get(index, {}))
            operands = [
                _NOTHING.union(*(state.get(name) or self._fixed.get(name, _NOTHING) for name in names))
                for names in self._names[index]
            ]
            self.operands.append(operands)
            result = self._result(instruction, operands) if self._writes[index] else _NOTHING
            for name in self._writes[index]:
                kept = state.get(name, _NOTHING) if instruction.guard else _NOTHING
                (state if name in self.reassigned else self._fixed)[name] = result | kept
            for target in self._successors[index]:
                if target != index + 1 and target in self._at_label:
                    again |= _merge(self._at_label[target], state) and target <= index
            if index + 1 not in self._successors[index]:
                state = {}
        return again

    def _result(self, instruction: Instruction, operands: list[Facts]) -> Facts:
        opcode, sources = instruction.opcode, _NOTHING.union(*operands[1:])
        address = next((each for each in instruction.operands if isinstance(each, Address)), None)
        if address is not None:
            if address.base and address.base.name in self._params:
                return frozenset((role, address.base.name) for role in ("base", "copy", "from"))
            return frozenset([_LOADED, *(("element", name) for name in _named(sources, "base"))])
        if opcode in _MOVES and len(flow.writes(instruction)) == 1 and len(operands) > 1:
            return sources if opcode == "mov" else _NOTHING.union(*operands[1:3])
        result = {fact for fact in sources if fact[0] in _INHERITED}
        if _types(instruction)[:1] in (["u64"], ["s64"], ["b64"]) or "wide" in instruction.modifiers:
            offset = (facts for position, facts in enumerate(operands) if position in _OFFSETS.get(opcode, ()))
            result.update(("base", name) for facts in offset for name in _named(facts, "base"))
        if opcode in ("mul", "mad") and all(any(flow.names_in(each)) for each in instruction.operands[1:3]):
            result.update(("scaled", name) for facts in operands[1:3] for name in _named(facts, "from"))
        result.update(("made", name) for name in _types(instruction)[:1] if _is_float(name))
        return frozenset(result)


class _Reader:
    def __init__(self, entry: Function) -> None:
        self.covered: str | None = None
        self._declared = {variable.name: variable for variable in entry.params}
        self._uses: defaultdict[str, _Use] = defaultdict(_Use)
        self._has_strides = False
        self._bounded: set[Facts] = set()  # what the thread numbers that a parameter bounds are made of
        self._tracer = _Tracer(entry)
        steps = list(zip(self._tracer.body.instructions, self._tracer.operands, strict=True))
        for variable in entry.params:
            if any(".ptr" in attribute for attribute in variable.attributes):
                self._uses[variable.name].flags.add("declared pointer")
        for instruction, operands in steps:
            self._note_values(instruction, operands)
        for instruction, operands in steps:
            for position, operand in enumerate(instruction.operands):
                if isinstance(operand, Address):
                    self._note_access(instruction, position, operands)

    def _flag(self, names: Iterable[str], flag: str) -> None:
        for name in names:
            self._uses[name].flags.add(flag)

    def _note_values(self, instruction: Instruction, operands: list[Facts]) -> None:
        opcode, does, types = instruction.opcode, effects(instruction), _types(instruction)
        first = bool(flow.writes(instruction))
        pairs = list(zip(instruction.operands, operands, strict=True))
        sources = _NOTHING.union(*(facts for operand, facts in pairs[first:] if not isinstance(operand, Address)))
        self._flag(_named(sources, "from"), "used")
        hint = [] if does.whole_warp else types[-1:]
        for name in _named(sources, "element"):
            self._uses[name].element_hints.update(hint)
        for name in _named(sources, "copy"):
            self._uses[name].hints.update(hint)
        if opcode in ("mov", "cvta"):  # a struct that is read through its address shows only some of its members
            self._flag(self._declared.keys() & set(flow.reads(instruction)), "used")
        if opcode == "cvta":
            self._flag(_named(sources, "copy"), "declared pointer")
        elif opcode in ("mul", "shl", "div", "rem") or (opcode == "mad" and len(operands) == 4):
            self._flag(_named(_NOTHING.union(*operands[1:3]), "copy"), "number")
        elif does.action is Action.CALL or (does.action is Action.STORE and does.space in ("local", "param")):
            self._flag(_named(sources, "base"), "escapes")
        elif does.action is Action.STORE:
            self._flag(_named(sources, "base"), "kept")
        elif opcode == "setp" and len(operands) > 2 and not any(map(_is_float, types)):
            for (_, limit), (index, facts) in ((pairs[1], pairs[2]), (pairs[2], pairs[1])):
                if self._is_index(index, facts) and not {_THREAD, _LOADED} & limit:
                    self._flag(_named(limit, "from"), "bound")
                    if _THREAD in facts and any(_named(limit, "from")):
                        self._bounded.add(facts & {_THREAD, _BLOCK})

    def _is_index(self, operand: Operand, facts: Facts) -> bool:
        counts = not self._tracer.reassigned.isdisjoint(flow.names_in(operand))
        return _LOADED not in facts and (_THREAD in facts or counts)

    def _note_access(self, instruction: Instruction, position: int, operands: list[Facts]) -> None:
        address, operand = operands[position], instruction.operands[position]
        assert isinstance(operand, Address)
        if operand.base and operand.base.name in self._declared:
            self._uses[operand.base.name].hints.update(self._moved_types(instruction, position))
            for size in (TYPES[name].size for name in _types(instruction)[-1:]):
                count = len(list(flow.names_in(instruction.operands[0])))
                self._uses[operand.base.name].loads.update((operand.offset + size * n, size) for n in range(count))
        flag = _access_kind(instruction, position)
        if flag is None:
            return
        self._has_strides |= any(_named(address, "scaled"))
        for name in self._pointers(address):
            use = self._uses[name]
            use.flags.add(flag)
            if address & {_THREAD, _BLOCK, _LOADED} not in self._bounded:
                use.flags.add("unbounded")
            use.element_types.update(_types(instruction)[-1:] if effects(instruction).action is not Action.COPY else ())
            use.element_hints.update(self._moved_types(instruction, position))
            use.element_hints.update(name for facts in operands[position + 1 :] for name in _named(facts, "made"))
            if flag == "stored" and _THREAD in address and self.covered is None:
                self.covered = name

    def _moved_types(self, instruction: Instruction, position: int) -> Iterator[str]:
        """The instruction's type, and those that its registers are declared with."""
        yield from _types(instruction)[-1:]
        others = (*instruction.operands[:position], *instruction.operands[position + 1 :])
        registers = self._tracer.body.registers
        yield from (registers[name].name for each in others for name in flow.names_in(each) if name in registers)

    def _pointers(self, address: Facts) -> list[str]:
        """Of the parameters that are summed in an address, those that are not plainly offsets."""
        names = sorted(n for n in _named(address, "base") if _is_wide(self._declared[n]))
        declared = [name for name in names if "declared pointer" in self._uses[name].flags]
        return declared or [name for name in names if "number" not in self._uses[name].flags] or names

    def param(self, variable: Variable) -> Param:
        name, use = variable.name, self._uses[variable.name]
        flags = use.flags
        if variable.shape or variable.vector > 1 or variable.type not in TYPES:
            return Param(
                name, "bytes", size=size_of(variable), guessed=True, loads=() if "used" in flags else tuple(use.loads)
            )
        if flags == {"declared pointer"}:  # never used, like the scratch pointers that Triton adds
            return Param(name, "scalar", variable.type, guessed=True)
        if flags & {"loaded", "stored", "atomic", "touched", "declared pointer"} and _is_wide(variable):
            return Param(
                name,
                "array",
                _best_type(use.element_types, use.element_hints),
                loaded="loaded" in flags,
                stored="stored" in flags,
                atomic="atomic" in flags,
                address_taken=bool(flags & {"touched", "escapes", "kept"}),
                guessed=True,
                follows_bound=bool(self._bounded) and not flags & {"unbounded", "escapes", "kept"},
            )
        type_name = _best_type({variable.type}, use.hints)
        unclear = _is_wide(variable) and variable.type != "s64" and not _is_float(type_name or "")
        if unclear and ("used" not in flags or ("escapes" in flags and not flags & {"number", "bound"})):
            return Param(name, "scalar", None, address_taken="escapes" in flags, guessed=True)
        # With rows and columns, 64 of each would overrun a made-up array of 64.
        bounds = "bound" in flags and not self._has_strides and TYPES[type_name or "b8"].is_integer
        return Param(name, "scalar", type_name, guessed=True, bounds_index=bounds)


def _merge(into: dict[str, Facts], other: dict[str, Facts]) -> bool:
    new = [name for name, facts in other.items() if not facts <= into.get(name, _NOTHING)]
    into.update({name: into.get(name, _NOTHING) | other[name] for name in new})
    return bool(new)


def _named(facts: Facts, role: str) -> Iterator[str]:
    return (name for each, name in facts if each == role)


def _types(instruction: Instruction) -> list[str]:
    return [name for name in effects(instruction).types if name in TYPES]


def _is_float(name: str) -> bool:
    return name in _ELEMENTS or (name in TYPES and TYPES[name].kind == "f")


def _is_wide(variable: Variable) -> bool:
    return variable.type in ("u64", "s64", "b64")


def _access_kind(instruction: Instruction, position: int) -> str | None:
    does = effects(instruction)
    if does.action is Action.COPY and does.proxy == "generic":
        return "loaded" if position == 1 else None
    if instruction.opcode in table.TEXTURE_OPCODES:  # an object's handle is no address
        return None
    if does.action is Action.START and "global" in instruction.modifiers and "tensor" not in instruction.modifiers:
        if does.unit is Unit.INBOUND:
            return "loaded" if position == 1 else None
        return None if position else "atomic" if "reduce" in instruction.modifiers else "stored"
    if does.action is Action.HINT or (does.space and "global" not in instruction.modifiers):
        return None
    return _ACCESSES.get(does.action, "touched")


def _best_type(types: set[str], hints: set[str]) -> str | None:
    """One type for data that is moved as `types`. Compilers move floats as bits, so its other uses count too."""
    floats = {name for name in types if _is_float(name)}
    widths = {TYPES[name].bits for name in types}
    floats = floats or {name for name in hints if _is_float(name) and TYPES[name].bits in widths}
    if floats:
        elements = {_ELEMENTS.get(name, name) for name in floats}
        return elements.pop() if len(elements) == 1 else None
    if len(widths) != 1:
        return None
    for names in (types, hints):
        if numbers := sorted(name for name in names if TYPES[name].kind in "su" and TYPES[name].bits in widths):
            return numbers[0]
    return min(types)
