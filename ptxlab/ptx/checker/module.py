"""Walks a module, scope by scope, and holds it to its target and version."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from ptxlab.base.errors import CompileError, CompileWarning, Error
from ptxlab.ptx import header, legacy, table
from ptxlab.ptx.checker.calls import check_call
from ptxlab.ptx.checker.context import Context, Mistake
from ptxlab.ptx.checker.declarations import check_variable
from ptxlab.ptx.checker.instructions import check_guard, check_operands
from ptxlab.ptx.checker.opcodes import nearest_opcode
from ptxlab.ptx.notation import OLDEST_TARGET, OLDEST_VERSION
from ptxlab.ptx.scopes import Declaration, Names, declared_name
from ptxlab.ptx.signature import Signature
from ptxlab.ptx.special import SPECIAL_REGISTERS
from ptxlab.ptx.tokens import RESERVED_NAMES
from ptxlab.ptx.tree import Directive, Function, Instruction, Label, Module, Node, Scope, Statement, Variable

_MANUAL = (9, 1)  # the version that the table was written from
_LAST_MINOR = {1: 5, 2: 3, 3: 2, 4: 3, 5: 1, 6: 5, 7: 8, 8: 8}
_OLD_SPELLINGS_UNTIL = {"wmma": (6, 5)}
_TYPE_NEEDS = {"f16x2": (53, (4, 2)), "b128": (70, (8, 3))}


def check(
    module: Module, source: str | None = None, arch: str | None = None, assemble: Callable[[], object] | None = None
) -> list[CompileWarning]:
    """Raises the first mistake as a `CompileError`. `arch` is a target that the module must also suit.

    `assemble` runs ptxas on the module, and is called only if it has an instruction that the table does not know.
    """
    checker = _Checker(module, source, arch, assemble)
    checker.run()
    return list(checker.warnings.values())


class _Checker:
    def __init__(
        self, module: Module, source: str | None, arch: str | None, assemble: Callable[[], object] | None
    ) -> None:
        self._assemble = assemble
        self._rejection: CompileError | None = None
        self.module = module
        self.source = source
        self.arch = arch
        self.warnings: dict[str, CompileWarning] = {}  # by message: one for each unknown instruction, however common
        self._target = min(module.target, arch or module.target, key=header.target_number)
        self._current = Function("", is_entry=False)
        self._target_number = header.target_number(self._target)

    def run(self) -> None:
        module, names = self.module, Names()
        with self._at(self._header_line()):
            self._header()
        for item in module.items:
            if isinstance(item, Function):
                self._function(item, names)
            elif isinstance(item, Variable):
                self._variable(item, names)
        if self._target != module.target:
            with self._at(self._header_line()):
                raise Mistake(f"this PTX is for {module.target}, which is newer than {self.arch}; lower its `.target`")
        if self._rejection:
            raise CompileError(self._rejection.message, self._rejection.line, source=self.source)

    def _header(self) -> None:
        major, minor = version = self.module.version
        if major < _MANUAL[0] and minor > _LAST_MINOR.get(major, -1):
            raise Mistake(f"there is no `.version {major}.{minor}` of PTX")
        if self.module.target in header.TARGETS or version <= _MANUAL:
            self._need(f".target {self.module.target}", 0, header.lowest_version(self.module.target))
        if "map_f64_to_f32" in self.module.target_options and header.target_number(self.module.target) >= 13:
            raise Mistake("`map_f64_to_f32` is only for targets before sm_13; remove it")
        if self.module.address_size != 64:
            raise Mistake("CUDA no longer has 32-bit addresses; write `.address_size 64` and keep addresses in .u64")

    def _header_line(self) -> Node:
        text = self.source or ""
        found = re.search(r"^[^/\n]*\.target\b", text, re.MULTILINE)
        return Node(line=text.count("\n", 0, found.start()) + 1 if found else 1)

    @contextmanager
    def _at(self, node: Node) -> Iterator[None]:
        try:
            yield
        except (Mistake, table.FormError) as mistake:
            column = self._column(node, mistake.about if isinstance(mistake, Mistake) else "")
            raise CompileError(str(mistake), node.line or None, column, self.source) from None
        except CompileError as error:
            raise CompileError(error.message, node.line or None, node.column or None, self.source) from None

    def _column(self, node: Node, about: str) -> int | None:
        lines = (self.source or "").split("\n")
        if about and node.column and 0 < node.line <= len(lines):
            pattern = re.compile(rf"(?<![\w%$.]){re.escape(about)}(?![\w$])")
            if found := pattern.search(lines[node.line - 1], node.column - 1):
                return found.start() + 1
        return node.column or None

    def _warn(self, node: Node, message: str) -> None:
        self.warnings.setdefault(message, CompileWarning(message, node.line, node.column or None))

    def _need(self, feature: str, target: int, version: tuple[int, int]) -> None:
        if target > max(self._target_number, OLDEST_TARGET):
            raise Mistake(f"`{feature}` needs sm_{target} or later, but the target is {self._target}")
        if version > max(self.module.version, OLDEST_VERSION):
            needed, given = ("{}.{}".format(*each) for each in (version, self.module.version))
            raise Mistake(f"`{feature}` needs `.version {needed}` or later, but this is `.version {given}`")

    def _function(self, function: Function, module_names: Names) -> None:
        with self._at(function):
            self._declare(function, module_names)
            if {"maxntid", "reqntid"} <= {each.name for each in function.directives}:
                raise Mistake(f"`{function.name}` cannot have both `.maxntid` and `.reqntid`; keep one")
            for directive in function.directives:
                if directive.name in header.DIRECTIVES:
                    self._need(f".{directive.name}", *header.DIRECTIVES[directive.name])
        if function.body is None:
            return
        self._current = function
        names = Names(module_names, function.body)
        for parameter in (*function.results, *function.params):
            self._variable(parameter, names, is_parameter=True)
            if function.is_entry and parameter.space != "param":
                with self._at(parameter):
                    raise Mistake(f"`{parameter.name}` is a kernel's parameter, so it must be .param")
        self._block(function.body, names)

    def _variable(self, variable: Variable, names: Names, is_parameter: bool = False) -> None:
        with self._at(variable):
            check_variable(variable, names, is_parameter)
            if names.parent is None and variable.space in ("reg", "local", "param") and self.module.version >= (3, 0):
                raise Mistake(f"`{variable.name}` is .{variable.space}, so it must be declared inside a function")
            if variable.type in _TYPE_NEEDS:
                self._need(f".{variable.type}", *_TYPE_NEEDS[variable.type])
            self._declare(variable, names)
        if variable.name in SPECIAL_REGISTERS and variable.count is None:
            self._warn(variable, f"`{variable.name}` hides the special register of that name; rename it")

    def _declare(self, new: Variable | Function, names: Names) -> None:
        if new.name in RESERVED_NAMES:
            raise Mistake(f"`{new.name}` is a reserved word; choose another name", new.name)
        old = names.clash(new)
        if names.parent is None and new.name == "A7":
            raise Mistake("ptxas keeps the name `A7` for itself; choose another", new.name)
        if old and not (names.parent is None and _may_repeat(old, new)):
            raise Mistake(f"`{new.name}` is already declared on line {old.line}", new.name)
        if not (old and _only_announces(new)):
            names.declare(new)

    def _block(self, statements: list[Statement], names: Names) -> None:
        for statement in statements:
            if isinstance(statement, Instruction):
                with self._at(statement):
                    self._instruction(legacy.modernized(statement, self.module), names)
            elif isinstance(statement, Variable):
                self._variable(statement, names)
            elif isinstance(statement, Scope):
                self._block(statement.body, Names(names, statement.body))
            elif name := declared_name(statement):
                with self._at(statement):
                    self._labelled(name, statement, names)

    def _labelled(self, name: str, statement: Statement, names: Names) -> None:
        if (first := names.single[name]) is not statement:
            raise Mistake(f"the label `{name}` is already on line {first.line}")
        if name in RESERVED_NAMES:
            raise Mistake(f"`{name}` is a reserved word; choose another name")
        if isinstance(statement, Directive) and statement.name != "callprototype":
            kind, wanted = ("label", Label) if statement.name == "branchtargets" else ("function", Function)
            for target in statement.arguments:
                if not isinstance(names.find(target), wanted):
                    raise Mistake(f"there is no {kind} `{target}` here", target)

    def _instruction(self, instruction: Instruction, names: Names) -> None:
        context = Context(instruction, self._current, names, self._need)
        check_guard(context)
        opcode, modifiers = instruction.opcode, instruction.modifiers
        if not table.variants(opcode, modifiers):
            if description := table.unlisted(opcode, modifiers):
                self._unlisted(instruction, description)
            else:
                self._unknown(instruction)
        elif opcode == "call":
            check_call(context)
        elif opcode in table.TEXTURE_OPCODES:
            self._texture(context)
        else:
            self._need_one_of(instruction, check_operands(context, table.variants(opcode, modifiers)))
        if (tidy := table.without_ignored(opcode, modifiers)) != modifiers and table.variants(opcode, modifiers):
            context.warnings.append(f"ptxas reads `{instruction.mnemonic[:120]}` as `{'.'.join((opcode, *tidy))}`")
        for message in context.warnings:
            self._warn(instruction, message)

    def _texture(self, context: Context) -> None:
        instruction = context.instruction
        try:
            check_operands(context, table.variants(instruction.opcode, instruction.modifiers))
        except Mistake:
            self._unlisted(instruction, str(table.unlisted(instruction.opcode, instruction.modifiers)))

    def _is_beyond_table(self, instruction: Instruction) -> bool:
        """Whether a form that the table lacks may be right in a PTX that is much older or newer."""
        return not _OLD_SPELLINGS_UNTIL.get(instruction.opcode, (1, 4)) <= self.module.version <= _MANUAL

    def _need_one_of(self, instruction: Instruction, signatures: list[Signature]) -> None:
        reachable = [each for each in signatures if each.suits(self._target_number, self._target[-1] in "af")]
        if not reachable and (last := signatures[0].last_target):
            first = signatures[0].target
            others = " or another Blackwell target that ends in `a` or `f`" * (last > first)
            raise Mistake(f"`{instruction.mnemonic}` needs sm_{first}a{others}, but the target is {self._target}")
        easiest = min(reachable, key=lambda each: each.version) if reachable else signatures[0]
        try:
            self._need(instruction.mnemonic, easiest.target, easiest.version)
        except Mistake as mistake:
            if not re.fullmatch(r"fence\.(acquire|release)\.\w+", instruction.mnemonic):
                raise
            self._need(instruction.mnemonic, 70, (6, 0))
            self._warn(instruction, f"{mistake}: ptxas 13.0 takes it all the same, and later ones do not")
        is_unsynchronised = instruction.opcode in ("shfl", "vote") and "sync" not in instruction.modifiers
        if is_unsynchronised and header.target_number(self.module.target) >= 70 and self.module.version >= (6, 4):
            fix = f"write `{instruction.opcode}.sync`, with a mask of lanes as its last operand"
            raise Mistake(f"`{instruction.mnemonic}` ended with sm_70; {fix}")

    def _unlisted(self, instruction: Instruction, description: str) -> None:
        mnemonic = instruction.mnemonic[:120]
        self._warn(instruction, f"`{mnemonic}` is {description}: it is not checked, and runs only on a GPU")

    def _unknown(self, instruction: Instruction) -> None:
        """Only ptxas can tell a mistake from a form that is older or newer than the table."""
        opcode, modifiers, verdict = instruction.opcode, instruction.modifiers, self._verdict
        is_new = opcode not in table.OPCODES
        if verdict is not True and not self._is_beyond_table(instruction):
            table.signatures(opcode, modifiers)  # raises for a known opcode, with the nearest form
        nearest, is_sure = nearest_opcode(opcode, modifiers) if is_new else ("", False)
        hint = f"; did you mean `{nearest}`?" if nearest else ""
        if isinstance(verdict, CompileError):
            if verdict.line != instruction.line:
                self._rejection = verdict  # unless a later line has a mistake that the checker can word better
            elif is_new:
                raise Mistake(f"there is no instruction `{opcode[:40]}`{hint}")
            elif re.search(r"requires|not supported on", verdict.message):
                raise Mistake(verdict.message)
            else:
                table.signatures(opcode, modifiers)
        elif not verdict and is_sure and not self._is_beyond_table(instruction):
            raise Mistake(f"there is no instruction `{opcode[:40]}`{hint}")
        what = f"`{instruction.mnemonic[:120]}` is not {'an instruction' if is_new else 'a form'} that ptxlab knows"
        if verdict is True:
            self._warn(instruction, f"{what}, though ptxas takes it: it runs only on a GPU")
        else:
            self._warn(instruction, f"{what}: it is not checked or simulated, and may not be PTX at all{hint}")

    @cached_property
    def _verdict(self) -> CompileError | bool:
        """What ptxas objects to first, True if to nothing, and False if it cannot say."""
        if self._assemble is None:
            return False
        try:
            self._assemble()
        except CompileError as error:
            return error if error.line else False
        except Error:
            return False
        return True


def _only_announces(declaration: Declaration) -> bool:
    if isinstance(declaration, Function):
        return declaration.body is None
    return isinstance(declaration, Variable) and declaration.linkage == "extern"


def _may_repeat(old: Declaration, new: Declaration) -> bool:
    return type(old) is type(new) and (_only_announces(old) or _only_announces(new))
