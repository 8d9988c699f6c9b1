"""A function as a flat list of instructions, and the ways that control and values pass between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ptxlab.ptx.effects import Action, effects
from ptxlab.ptx.scopes import Declaration, Names, component_position
from ptxlab.ptx.special import SPECIAL_REGISTERS
from ptxlab.ptx.tree import (
    Address,
    Directive,
    Function,
    Instruction,
    Label,
    Module,
    Name,
    Negated,
    Not,
    Operand,
    Pair,
    Parenthesized,
    Scope,
    Statement,
    Symbol,
    Variable,
    Vector,
    walk,
)
from ptxlab.ptx.types import TYPES, Type


@dataclass
class Body:
    """Names are unique here: one that hides or repeats another gets a suffix, as in `t@2`."""

    instructions: list[Instruction] = field(default_factory=list)
    registers: dict[str, Type] = field(default_factory=dict)  # of a range such as `%r<9>`, only those in use
    labels: dict[str, int] = field(default_factory=dict)  # the instruction that follows, or one past the last
    variables: dict[str, Variable] = field(default_factory=dict)  # those of the body, not the parameters
    branch_targets: dict[str, tuple[str, ...]] = field(default_factory=dict)
    declarations: dict[str, Variable] = field(default_factory=dict)  # the `.reg` of each register


def scalar_names(variable: Variable) -> list[str]:
    """The registers of a `Body` that a `.reg` parameter or result stands for."""
    if variable.vector == 1:
        return [variable.name]
    return [f"{variable.name}.{letter}" for letter in "xyzw4567"[: variable.vector]]


def flatten(function: Function) -> Body:
    flattener = _Flattener(function, set())
    if flattener.outside & flattener.taken:  # a name of the module turned up after a block had taken it
        flattener = _Flattener(function, flattener.outside)
    return flattener.body


class _Flattener:
    def __init__(self, function: Function, outside: set[str]) -> None:
        self.body = Body()
        self.outside = outside
        self.taken: set[str] = set()
        self._unique: dict[tuple[int, str], str] = {}
        self._repeats: dict[str, int] = {}
        self._order: dict[int, int] = {}
        self._parameters = Names()
        for parameter in (*function.results, *function.params):
            self._declare(parameter, self._parameters)
        self._top = Names(self._parameters, function.body or ())
        self._block(function.body or [], self._top)
        places = {name: (self._order[id(each)], len(name), name) for name, each in self.body.declarations.items()}
        self.body.registers = {name: self.body.registers[name] for name in sorted(places, key=places.__getitem__)}

    def _block(self, statements: list[Statement], names: Names) -> None:
        body = self.body
        known: dict[Operand, Operand] = {}
        for statement in statements:
            match statement:
                case Instruction():
                    body.instructions.append(self._instruction(statement, names, known))
                case Label(name):
                    body.labels[self._rename(name, names)] = len(body.instructions)
                case Variable():
                    self._declare(statement, names)
                    known.clear()
                case Directive("branchtargets", targets, str(label)):
                    renamed = tuple(self._rename(target, names) for target in targets)
                    body.branch_targets[self._rename(label, names)] = renamed
                case Scope(inner):
                    self._block(inner, Names(names, inner))

    def _declare(self, variable: Variable, names: Names) -> None:
        names.declare(variable)
        self._order[id(variable)] = len(self._order)
        if variable.count is None:
            unique = self._rename(variable.name, names)
            if variable.initializer is not None and unique in self.body.variables:
                self.body.variables[unique].initializer = self._operand(variable.initializer, names)

    def _rename(self, name: str, names: Names) -> str:
        declaration = names.find(name)
        if declaration is None:
            self.outside.add(name)
            return name
        if isinstance(declaration, Variable) and declaration.count is not None:
            name = declaration.name + str(int(name[len(declaration.name) :]))  # `%r01` is `%r1`
        key = id(declaration), name
        if key not in self._unique:
            self._unique[key] = self._fresh(name, declaration)
            if isinstance(declaration, Variable):
                self._record(self._unique[key], declaration)
        return self._unique[key]

    def _fresh(self, name: str, declaration: Declaration) -> str:
        is_parameter = self._parameters.own(name) is declaration
        outer = None if is_parameter else self._top.own(name)
        hides = name in self.taken or name in self.outside or (outer is not None and outer is not declaration)
        if is_parameter or not hides:
            self.taken.add(name)
            return name
        self._repeats[name] = self._repeats.get(name, 1) + 1
        return f"{name}@{self._repeats[name]}"

    def _record(self, name: str, declaration: Variable) -> None:
        variable = replace(declaration, name=name, count=None)
        if variable.space == "reg":
            for scalar in scalar_names(variable):
                self.body.registers[scalar] = TYPES.get(variable.type, TYPES["b64"])
                self.body.declarations[scalar] = declaration
        elif self._parameters.own(name) is not declaration:
            self.body.variables[name] = variable

    def _instruction(self, instruction: Instruction, names: Names, known: dict[Operand, Operand]) -> Instruction:
        operands = tuple(
            known.get(each) or known.setdefault(each, self._operand(each, names)) for each in instruction.operands
        )
        guard = instruction.guard and self._operand(instruction.guard, names)
        if operands == instruction.operands and guard == instruction.guard:
            return instruction
        return replace(instruction, operands=operands, guard=guard if isinstance(guard, Name | Not) else None)

    def _operand(self, operand: Operand, names: Names) -> Operand:
        match operand:
            case Name():
                return self._whole(operand, names)
            case Address(base, _, extra):
                extra = tuple(self._operand(each, names) for each in extra)
                return replace(operand, base=base and self._scalar(base, names), extra=extra)
            case Symbol(name, index_register=register):
                register = register and self._rename(register, names)
                return replace(operand, name=self._rename(name, names), index_register=register)
            case Vector(elements) | Parenthesized(elements):
                return type(operand)(tuple(self._operand(each, names) for each in elements))
            case Not(inner) | Negated(inner):
                return type(operand)(self._scalar(inner, names))
            case Pair(first, second):
                return Pair(self._operand(first, names), self._operand(second, names))
        return operand

    def _whole(self, name: Name, names: Names) -> Name | Vector:
        scalar = self._scalar(name, names)
        if name.component is None:
            declaration = names.find(name.name)
            if isinstance(declaration, Variable) and declaration.space == "reg" and declaration.vector > 1:
                return Vector(tuple(map(Name, scalar_names(replace(declaration, name=scalar.name)))))
            if declaration is None and name.name in SPECIAL_REGISTERS and SPECIAL_REGISTERS[name.name].is_vector:
                return Vector(tuple(Name(name.name, letter) for letter in "xyzw"))
        return scalar

    def _scalar(self, name: Name, names: Names) -> Name:
        unique, position = self._rename(name.name, names), component_position(name.component)
        if position is None:
            return name if unique == name.name else Name(unique, name.component)
        letter = "xyzw"[position]
        return Name(f"{unique}.{letter}") if names.find(name.name) else Name(unique, letter)


def names_in(operand: Operand | None) -> Iterator[str]:
    match operand:
        case Name(name) if name != "_":
            yield name
        case Symbol(name, index_register=register):
            yield from filter(None, (name, register))
        case Address(base, _, extra):
            for each in (base, *extra):
                yield from names_in(each)
        case Vector(elements) | Parenthesized(elements):
            for each in elements:
                yield from names_in(each)
        case Not(inner) | Negated(inner):
            yield inner.name
        case Pair(first, second):
            yield from (*names_in(first), *names_in(second))


def _has_destination(instruction: Instruction) -> bool:
    first, does = instruction.operands[0] if instruction.operands else None, effects(instruction)
    return does.has_result and isinstance(first, Parenthesized if does.action is Action.CALL else Name | Vector | Pair)


def writes(instruction: Instruction) -> list[str]:
    """The names that an instruction writes."""
    return list(names_in(instruction.operands[0])) if _has_destination(instruction) else []


def reads(instruction: Instruction) -> list[str]:
    """The names in its guard and its other operands. Those in `Body.registers` are registers."""
    sources = instruction.operands[_has_destination(instruction) and not effects(instruction).accumulates :]
    return [name for operand in (instruction.guard, *sources) for name in names_in(operand)]


def branch_targets(body: Body, branch: Instruction) -> list[int]:
    name = next(names_in(branch.operands[-1]))
    return [body.labels[label] for label in body.branch_targets.get(name, (name,))]


def successors(body: Body) -> list[tuple[int, ...]]:
    """Where control can go from each instruction. Leaving the function is `len(body.instructions)`."""
    end = len(body.instructions)
    result = []
    for index, instruction in enumerate(body.instructions):
        does = effects(instruction)
        targets = branch_targets(body, instruction) if does.branches else [end if does.leaves else index + 1]
        result.append(tuple(dict.fromkeys([*targets, index + 1] if instruction.guard else targets)))
    return result


def predecessors(following: list[tuple[int, ...]]) -> list[list[int]]:
    """The reverse of `successors`, with one more entry for the end."""
    result: list[list[int]] = [[] for _ in range(len(following) + 1)]
    for node, targets in enumerate(following):
        for target in targets:
            result[target].append(node)
    return result


def reached_names(module: Module, entry: Function) -> set[str]:
    """The names in an entry and in all that it may call, each with its component: `%tid.x`."""
    functions, found, pending = module.functions, set[str](), [entry]
    while pending:
        for statement in walk(pending.pop().body or []):
            for each in statement.operands if isinstance(statement, Instruction) else ():
                found.update(
                    [f"{each.name}.{each.component}"] if isinstance(each, Name) and each.component else names_in(each)
                )
        pending += [functions.pop(name) for name in found & functions.keys()]
    return found
