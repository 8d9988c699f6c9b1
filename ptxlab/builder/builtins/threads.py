"""Where a thread is, and how it waits for the others."""

from __future__ import annotations

from dataclasses import replace

from ptxlab.base.errors import CompileError, did_you_mean
from ptxlab.builder.builtins.registry import BUILTINS, builtin
from ptxlab.builder.ir import arithmetic
from ptxlab.builder.ir.values import S32, Reg, Value
from ptxlab.builder.lower.context import Intrinsic, Lowering
from ptxlab.ptx.special import SPECIAL_REGISTERS

_SCOPES = ("gpu", "cta", "sys")


def _special(ctx: Lowering, name: str) -> Reg:
    return replace(ctx.compute("mov.u32", S32, f"%{name}"), nonnegative=True)


class _Position(Intrinsic):
    is_function = False

    def __init__(self, name: str) -> None:
        self.name = name

    def attribute(self, ctx: Lowering, name: str) -> Value:
        if name not in ("x", "y", "z"):
            raise CompileError(f"`{self.name}` has `.x`, `.y` and `.z`, but no `.{name}`")
        if self.name != "gid":
            return _special(ctx, f"{self.name}.{name}")
        return arithmetic.multiply_add(ctx, *(_special(ctx, f"{part}.{name}") for part in ("ctaid", "ntid", "tid")))

    def describe(self) -> str:
        return f"`{self.name}`, which has three axes; write `{self.name}.x`"


class Special(Intrinsic):
    def __init__(self, name: str, register: str) -> None:
        self.name, self.yields, self._register = name, name != register, register

    def read(self, ctx: Lowering) -> Value:
        ctx.require(SPECIAL_REGISTERS[f"%{self._register}"].target, self.name)
        return _special(ctx, self._register)


BUILTINS.update(
    {name: _Position(name) for name in ("tid", "ntid", "ctaid", "nctaid", "gid")}, laneid=Special("laneid", "laneid")
)


def one_of(word: str, allowed: tuple[str, ...], what: str) -> str:
    if word not in allowed:
        listed = ", ".join(f'"{each}"' for each in allowed)
        raise CompileError(f'{what} is one of {listed}, not "{word[:40]}"' + did_you_mean(word, allowed))
    return word


def checked_scope(scope: str) -> str:
    return one_of(scope, _SCOPES, "`scope`")


@builtin("sync")
def _sync(ctx: Lowering) -> None:
    ctx.do("bar.sync", 0)


@builtin("fence")
def _fence(ctx: Lowering, *, scope: str = "gpu") -> None:
    ctx.do(f"fence.sc.{checked_scope(scope)}")
