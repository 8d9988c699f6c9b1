"""What an instruction does, as typed facts: its rows in `forms/effects.txt`, and what its modifiers add to them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cache, cached_property, lru_cache
from typing import Any, Literal, get_args

from ptxlab.ptx.notation import data_lines
from ptxlab.ptx.tree import Instruction

StateSpace = Literal["global", "shared", "local", "const", "param"]
MemoryOrder = Literal["relaxed", "acquire", "release", "acq_rel", "sc"]
MemoryScope = Literal["cta", "cluster", "gpu", "sys"]
Proxy = Literal["generic", "async", "alias", "tensormap", "texture"]

_TYPE_NAME = re.compile(r"pred|([busf]|bf|tf)\d+(x\d)?|u?e\dm\d(x\d)?")


class Action(StrEnum):
    COMPUTE = auto()
    HINT = auto()  # changes nothing that a kernel can see
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()
    REDUCTION = auto()  # an atomic that gives nothing back
    COPY = auto()  # asynchronous
    COMMIT_COPIES = auto()
    AWAIT_COPIES = auto()
    ARRIVE_AFTER_COPIES = auto()  # this and the next three act on an mbarrier
    ARRIVE = auto()
    COUNT_BYTES = auto()
    AWAIT_PHASE = auto()
    START = auto()  # hands work to a `Unit`
    COMMIT = auto()  # gathers that work into a group
    AWAIT = auto()
    SIGNAL = auto()  # has a unit tell an mbarrier once its work is done
    FENCE_REGISTERS = auto()
    FILL = auto()
    PUBLISH_MAP = auto()
    ALLOCATE = auto()  # this and the next are of tensor memory
    DEALLOCATE = auto()
    FENCE = auto()
    PROXY_FENCE = auto()
    BARRIER = auto()
    WARP_BARRIER = auto()
    CLUSTER_ARRIVE = auto()
    CLUSTER_WAIT = auto()
    COLLECTIVE = auto()  # lanes of a warp pool their values
    SLEEP = auto()
    BRANCH = auto()
    INDEXED_BRANCH = auto()
    CALL = auto()
    RETURN = auto()
    EXIT = auto()
    TRAP = auto()


class Unit(Enum):
    """What carries out an asynchronous operation. Each has its own way to tell that it is done."""

    INBOUND = "inbound"  # copies and stores into shared memory: an mbarrier counts their bytes
    OUTBOUND = "outbound"  # bulk copies to global memory, in groups
    WARPGROUP_CORE = "warpgroup_core"  # `wgmma`, in groups
    TENSOR_CORE = "tensor_core"  # `tcgen05.mma` and `.cp`, which a commit tells an mbarrier of
    TENSOR_LOADS = "tensor_loads"
    TENSOR_STORES = "tensor_stores"


class Arithmetic(Enum):
    """How the result is made, where something other than the instruction's own code needs to know."""

    MOVE = "move"
    ADD = "add"
    DIVIDE = "divide"
    AND = "and"
    OR = "or"
    SELECT = "select"
    INSERT = "insert"  # of some bits into a word
    SHUFFLE = "shuffle"
    EXCHANGE = "exchange"
    COMPARE_AND_SWAP = "compare_and_swap"


@dataclass(frozen=True)
class Effects:
    action: Action = Action.COMPUTE
    operation: Arithmetic | None = None
    types: tuple[str, ...] = ()
    space: StateSpace | None = None  # the first that it names; None for a generic address
    order: MemoryOrder | None = None  # None for a weak access
    scope: MemoryScope = "gpu"
    proxy: Proxy = "generic"
    unit: Unit | None = None
    remote: bool = False  # it names `.shared::cluster`
    volatile: bool = False
    whole_warp: bool = False  # all 32 lanes run it together
    whole_warpgroup: bool = False  # and so do four warps
    has_result: bool = True  # a register as its first operand is written
    accumulates: bool = False  # and read
    reads_carry: bool = False
    writes_carry: bool = False

    @cached_property
    def reads_memory(self) -> bool:
        """Into a register, or on its way to other memory."""
        return self.action in (Action.LOAD, Action.ATOMIC, Action.COPY, Action.AWAIT_PHASE, Action.START)

    @cached_property
    def writes_memory(self) -> bool:
        updates = (Action.ATOMIC, Action.REDUCTION, Action.ARRIVE_AFTER_COPIES, Action.ARRIVE, Action.COUNT_BYTES)
        bulk = (Action.START, Action.SIGNAL, Action.FILL, Action.PUBLISH_MAP, Action.ALLOCATE, Action.DEALLOCATE)
        return self.action in (Action.STORE, Action.COPY, *updates, *bulk)

    @property
    def acquires(self) -> bool:
        return self.order in ("acquire", "acq_rel", "sc")

    @property
    def releases(self) -> bool:
        return self.order in ("release", "acq_rel", "sc")

    @property
    def swaps(self) -> bool:
        return self.operation in (Arithmetic.EXCHANGE, Arithmetic.COMPARE_AND_SWAP)

    @cached_property
    def branches(self) -> bool:
        """To a label."""
        return self.action in (Action.BRANCH, Action.INDEXED_BRANCH)

    @cached_property
    def leaves(self) -> bool:
        """The function, at least."""
        return self.action in (Action.RETURN, Action.EXIT, Action.TRAP)

    @cached_property
    def transfers_control(self) -> bool:
        return self.branches or self.action in (Action.CALL, Action.RETURN, Action.EXIT)

    @cached_property
    def steers(self) -> bool:
        """It may send its threads elsewhere, or make them wait."""
        waits = (Action.BARRIER, Action.WARP_BARRIER, Action.CLUSTER_WAIT, Action.COLLECTIVE)
        return self.transfers_control or self.action in waits


_MODIFIERS: dict[str, dict[str, Any]] = {
    **{space: {"space": space} for space in get_args(StateSpace)},
    **{order: {"order": order} for order in get_args(MemoryOrder)},
    **{scope: {"scope": scope} for scope in get_args(MemoryScope)},
    "volatile": {"order": "relaxed", "scope": "sys", "volatile": True},
    "nc": {"proxy": "texture"},
    "cc": {"writes_carry": True},
}
_WEAK = (Action.START, Action.PUBLISH_MAP, Action.PROXY_FENCE)  # an order that these name is not a thread's
_PROXIES: dict[str, dict[str, Any]] = {proxy: {"proxy": proxy} for proxy in get_args(Proxy)}
_WORDS: dict[str, dict[str, Any]] = {
    **_MODIFIERS,
    **_PROXIES,
    **{action.value: {"action": action} for action in Action},
    **{operation.value: {"operation": operation} for operation in Arithmetic},
    **{unit.value: {"unit": unit} for unit in Unit},
    **{flag: {flag: True} for flag in ("whole_warp", "whole_warpgroup", "has_result", "accumulates", "reads_carry")},
    "weak": {"order": None},
    "no_result": {"has_result": False},
}


def effects(instruction: Instruction) -> Effects:
    """They are known even of an instruction that the table has no form for."""
    return effects_of(instruction.opcode, instruction.modifiers)


@lru_cache(maxsize=8192)
def effects_of(opcode: str, modifiers: tuple[str, ...]) -> Effects:
    facts: dict[str, Any] = {"types": tuple(filter(_TYPE_NAME.fullmatch, modifiers))}
    for needed, words in _rows().get(opcode, ()):
        for word in words if needed.issubset(modifiers) else ():
            facts |= _WORDS[word]
    meanings = _MODIFIERS | _PROXIES if facts.get("action") is Action.PROXY_FENCE else _MODIFIERS
    for modifier in reversed(modifiers):  # of two state spaces, the first counts
        facts |= meanings.get(modifier.partition("::")[0], {})
    if facts.get("action") in _WEAK:
        facts["order"] = None
    return Effects(**facts, remote="shared::cluster" in modifiers)


@cache
def _rows() -> dict[str, list[tuple[frozenset[str], list[str]]]]:
    rows: dict[str, list[tuple[frozenset[str], list[str]]]] = {}
    for spelling, *words in map(str.split, data_lines("effects")):
        opcodes, *needed = spelling.split(".")
        for opcode in opcodes.split("|"):
            rows.setdefault(opcode, []).append((frozenset(needed), words))
    return rows
