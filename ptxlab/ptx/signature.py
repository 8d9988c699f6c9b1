"""What the instruction table says about one spelling of an instruction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ptxlab.ptx.types import Type


@dataclass(frozen=True)
class Slot:
    """One operand. The type of an address is that of the data behind it, where there is one."""

    role: Literal["write", "read", "address", "label"]
    type: Type | None
    count: int = 1  # elements of a vector operand, each of `type`; 0 for a call's list of any length
    wider: bool = False  # the register may be wider than `type`, as in ld, st and cvt
    second: Type | None = None  # the optional destination after `|`
    constant: bool = False  # must be an immediate
    braces: bool = False  # written `{a}` even if `count` is 1
    values: Sequence[int] | None = None  # what an immediate may be
    fixed: bool = False  # `type` is the same in every spelling, and ptxas holds to it more strictly
    coordinates: int = 0  # that follow an address in its brackets, as in `[map, {x, y}]`
    name: str = field(default="", compare=False)


@dataclass(frozen=True)
class Signature:
    slots: tuple[Slot, ...]
    target: int  # lowest sm_ number
    version: tuple[int, int]  # lowest .version
    help: str
    last_target: int | None = None  # if it needs a target that ends in `a` or `f`: the highest sm_ number

    def suits(self, number: int, is_specific: bool) -> bool:
        return self.target <= number and (self.last_target is None or (is_specific and number <= self.last_target))
