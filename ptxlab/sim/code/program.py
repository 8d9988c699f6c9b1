"""Decodes a kernel and every function it can reach, and refuses what the simulator cannot run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ptxlab.base.errors import BackendError, render
from ptxlab.base.info import KernelInfo
from ptxlab.ptx import flow, legacy, table
from ptxlab.ptx.depot import split_depot
from ptxlab.ptx.layout import size_of
from ptxlab.ptx.tree import Directive, Function, Instruction, Module, Variable, walk
from ptxlab.ptx.types import TYPES
from ptxlab.sim import instructions
from ptxlab.sim.code.ops import Op, Routine, Run, Shared
from ptxlab.sim.code.ranks import Loop as LoopShape
from ptxlab.sim.code.ranks import arrange
from ptxlab.sim.instructions.decoder import Decoder, NotSimulated
from ptxlab.sim.instructions.reuse import share_repeated_results
from ptxlab.sim.state.regions import FUNCTION_ADDRESSES, RESERVED_SHARED
from ptxlab.sim.state.scheduler import Loop

_CLUSTER_DIRECTIVES = ("reqnctapercluster", "explicitcluster", "blocksareclusters")
_LONGEST_RANGE = 1024  # of module variables declared as `name<N>`; any beyond are refused
_PROGRAMS_KEPT = 4
_recent: dict[tuple[int, int], Program] = {}


def decoded(module: Module, info: KernelInfo) -> Program:
    """The last few programs are kept, since a kernel is mostly launched again with other inputs."""
    key = (id(module), id(info))  # a kept program holds both, so their ids stay theirs
    kept = _recent.pop(key, None)
    program = _recent[key] = kept or Program(module, info)
    for stale in list(_recent)[:-_PROGRAMS_KEPT]:
        _recent.pop(stale, None)
    return program


class Program(Shared):
    def __init__(self, module: Module, info: KernelInfo) -> None:
        self._module = module
        self._info = info
        self._functions = module.functions
        for item in module.items:
            if isinstance(item, Directive) and item.name == "alias" and item.arguments[-1] in self._functions:
                self._functions[item.arguments[0]] = self._functions[item.arguments[-1]]
        self.variables = _module_variables(module)
        self.variables[RESERVED_SHARED] = Variable("shared", "b8", RESERVED_SHARED, shape=(1024,))
        names = dict.fromkeys(item.name for item in module.items if isinstance(item, Function))
        self.addresses = {name: FUNCTION_ADDRESSES + 16 * number for number, name in enumerate(names, 1)}
        self.routines: dict[str, Routine] = {}
        self.pointed_to: dict[int, Routine] = {}  # by address
        self._used: dict[int, Variable] = {}
        self._polling: dict[Routine, bool] = {}
        self._undecoded: list[Routine] = []

        self._check_launchable(self._functions[info.entry])
        self.entry = self.routine(info.entry)
        while self._undecoded:
            self._decode(self._undecoded.pop())
        for routine in self.routines.values():
            self._link(routine)

        used = self._used.values()
        own = [variable for variable in used if variable.space == "shared" and variable.name != RESERVED_SHARED]
        self.shared_bytes: int = sum(map(size_of, own))
        self.thread_bytes = sum(max(32, size_of(each)) for each in used if each.space in ("local", "param")) + sum(
            type_.size for routine in self.routines.values() for type_ in routine.body.registers.values()
        )
        self.serializes = any(
            op.instruction.opcode == "atom" and {"cas", "exch"}.intersection(op.instruction.modifiers)
            for op in self.ops()
        ) or any(routine in self._reachable(routine) for routine in self.routines.values())

    def ops(self) -> Iterator[Op]:
        return (op for routine in self.routines.values() for op in routine.ops)

    def defines(self, name: str) -> bool:
        return name in self._functions

    def uses(self, variable: Variable) -> bool:
        return id(variable) in self._used

    def routine(self, name: str) -> Routine:
        if name not in self._functions:
            raise NotSimulated(f"the external function `{name}`")
        if name not in self.routines:
            function = self._functions[name]
            body = flow.flatten(function)
            if self._info.language == "cuda":  # so that an index past one local array does not reach the next
                split_depot(body)
            body.instructions = [legacy.modernized(each, self._module) for each in body.instructions]
            passed = {each.name: each for each in (*function.params, *function.results) if each.space != "reg"}
            if not function.is_entry:
                passed |= {key: self._roomy(each) for key, each in passed.items() if None in each.shape}
            self.routines[name] = Routine(function, body, len(self.routines), body.variables | passed)
            self._undecoded.append(self.routines[name])
        return self.routines[name]

    def note_address_taken(self, name: str) -> None:
        if name in self._functions and not self._functions[name].is_entry:
            self.pointed_to[self.addresses[name]] = self.routine(name)

    def note_variable(self, variable: Variable | None) -> None:
        if variable is None or id(variable) in self._used:
            return
        if variable.space == "reg":
            raise NotSimulated(f"the register `{variable.name}`, declared outside any function,")
        if variable.type not in TYPES or (variable.linkage == "extern" and variable.space != "shared"):
            raise NotSimulated(f"the {'external ' * (variable.type in TYPES)}variable `{variable.name}`")
        self._used[id(variable)] = variable
        for name in flow.names_in(variable.initializer):
            self.note_address_taken(name)
            self.note_variable(self.variables.get(name))

    def _roomy(self, parameter: Variable) -> Variable:
        """A parameter declared with `[]`, made long enough for any argument."""
        statements = (each for function in self._functions.values() for each in walk(function.body or []))
        sizes = [size_of(each) for each in statements if isinstance(each, Variable) and each.space == "param"]
        return replace(parameter, type="b8", shape=(max(sizes, default=0),))

    def _check_launchable(self, entry: Function) -> None:
        for directive in entry.directives:
            if directive.name in _CLUSTER_DIRECTIVES:
                raise self._refusal(f"`.{directive.name}` (clusters)", directive.line)

    def _refusal(self, what: str, ptx_line: int, known: bool = True) -> BackendError:
        line = self._info.source_lines.get(ptx_line)
        message = f"{what} is not simulated; it can run on a GPU" if known else f"{what} is unknown to ptxlab"
        message += f" (PTX line {ptx_line})" if line is None else ""
        return BackendError(render("error", message, self._info.source, line))

    def _decode(self, routine: Routine) -> None:
        last_line = routine.body.instructions[-1].line if routine.body.instructions else routine.function.line
        registers = routine.body.registers
        for instruction in (*routine.body.instructions, Instruction("ret", line=last_line)):
            op = Op(instruction, element=self._info.accesses.get(instruction.line))
            op.writes = tuple(name for name in flow.writes(instruction) if name in registers)
            op.reads = tuple(name for name in flow.reads(instruction)[bool(instruction.guard) :] if name in registers)
            decoder = Decoder(self, routine, op)
            try:
                op.guard = decoder.reader(instruction.guard, TYPES["pred"]) if instruction.guard else None
                op.run = instructions.decode(decoder)
            except NotSimulated as refused:
                family = table.unlisted(instruction.opcode, instruction.modifiers)
                whole = f"`{instruction.mnemonic}`" + (f" ({family})" if family else "")
                known = bool(family or table.variants(instruction.opcode, instruction.modifiers))
                raise self._refusal(str(refused) or whole, instruction.line, known) from None
            routine.ops.append(op)
        routine.ops[-1].hidden = True
        share_repeated_results(routine)

    def _link(self, routine: Routine) -> None:
        """Ranks the ops, and points each at those that follow it, by way of a loop's end if that is backwards."""
        ops, body = routine.ops, routine.body
        for op in ops:
            op.polls |= any(self._polls(callee) for callee in self._callees(op))
        loop_ends: dict[int, Op] = {}
        for rank, item in enumerate(arrange([*map(list, flow.successors(body)), []])):
            if isinstance(item, LoopShape):
                end = loop_ends[item.head] = Op(ops[item.head].instruction, rank=rank, hidden=True)
                members = [ops[index] for index in item.members]
                end.next, end.run = ops[item.head], _loop_end(end, ops[item.head], members, body)
            else:
                ops[item].rank = rank

        def toward(source: Op, index: int) -> Op:
            return ops[index] if ops[index].rank > source.rank else loop_ends.get(index, ops[index])

        for index, op in enumerate(ops):
            op.next = toward(op, min(index + 1, len(ops) - 1))
            if op.instruction.opcode in ("bra", "brx"):
                name = next(flow.names_in(op.instruction.operands[-1]))
                op.targets = [toward(op, body.labels[label]) for label in body.branch_targets.get(name, (name,))]
        routine.start = ops[0]

    def _polls(self, routine: Routine) -> bool:
        if routine not in self._polling:
            self._polling[routine] = any(op.polls for op in routine.ops)
        return self._polling[routine]

    def _callees(self, op: Op) -> set[Routine]:
        if op.instruction.opcode != "call":
            return set()
        direct = {self.routines[name] for name in flow.reads(op.instruction) if name in self.routines}
        direct.update(self.pointed_to.values() if op.address_reads else ())
        return direct.union(*map(self._reachable, direct))

    def _reachable(self, routine: Routine) -> set[Routine]:
        found: set[Routine] = set()
        pending = [routine]
        while pending:
            caller = pending.pop()
            new = {*caller.callees, *(self.pointed_to.values() if caller.calls_indirectly else ())} - found
            found |= new
            pending += new
        return found


def _module_variables(module: Module) -> dict[str, Variable]:
    """By name. A definition counts for more than an `.extern` of the same name."""
    declared = [item for item in module.items if isinstance(item, Variable)]
    variables = {}
    for variable in sorted(declared, key=lambda each: each.linkage != "extern"):
        if variable.count is None:
            variables[variable.name] = variable
        for number in range(min(variable.count or 0, _LONGEST_RANGE)):
            variables[f"{variable.name}{number}"] = replace(variable, name=f"{variable.name}{number}", count=None)
    return variables


def _loop_end(end: Op, head: Op, members: list[Op], body: flow.Body) -> Run:
    if not any(op.reads_memory for op in _deciding(members)):
        return lambda group: None
    writes = tuple(dict.fromkeys(name for op in members for name in op.writes if name in body.registers))
    loop = Loop(head, writes, any(op.polls for op in members))
    return lambda group: group.batch.scheduler.end_round(group, end, loop)


def _deciding(members: list[Op]) -> set[Op]:
    """The ops of a loop that have a say in which way its lanes go."""
    writers: dict[str, list[Op]] = {}
    for op in members:
        for name in op.writes:
            writers.setdefault(name, []).append(op)
    found = {op for op in members if op.instruction.opcode in ("bra", "brx", "call", "ret", "exit")}
    pending = list(found)
    while pending:
        new = {op for name in flow.reads(pending.pop().instruction) for op in writers.pop(name, ())} - found
        found |= new
        pending += new
    return found
