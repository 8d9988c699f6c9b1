"""Words a race: the two accesses, what is missing between them, and the fix."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from ptxlab.analysis.races.idioms import Idiom
from ptxlab.analysis.races.stamps import ACTOR, ASYNC
from ptxlab.analysis.races.survey import Survey, is_block_scoped
from ptxlab.ptx.effects import Action, Unit
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import spread
from ptxlab.sim.state.access import VERBS
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.events import Access
from ptxlab.sim.state.reporter import Reporter

_TERMS = ("barrier", "warp_barrier", "fence", "atomic_load", "atomic_store", "release", "acquire")
_PTX = ("barrier", "`bar.warp.sync`", "a `fence`", "an `ld.relaxed`", "an `st.release`", "`.release`", "`.acquire`")
_SPELLINGS = {
    "builder": (
        "`sync()`",
        "a `sync_warp()`",
        "a `fence()`",
        "an `atomic_load`",
        "an `atomic_store`",
        '`order="release"`',
        '`order="acquire"`',
    ),
    "numba": (
        "`cuda.syncthreads()`",
        "a `cuda.syncwarp()`",
        "a `cuda.threadfence()`",
        "an atomic load",
        "an atomic store",
        "a `cuda.threadfence()` before it",
        "a `cuda.threadfence()` after it",
    ),
    "cuda": (
        "`__syncthreads()`",
        "a `__syncwarp()`",
        "a `__threadfence()`",
        "an atomic or `volatile` load",
        "an `atomicExch`",
        "`memory_order_release` (or a `__threadfence()` before)",
        "`memory_order_acquire` (or a `__threadfence()` after)",
    ),
}
_NAME_WORDS = {"async", "reduce", "bulk", "mma", "cp", "ld", "st", "commit", "dealloc"}
WAITS = {
    Unit.INBOUND: "wait for the phase of the mbarrier that counts its bytes",
    Unit.OUTBOUND: "commit it, and wait for its group with `cp.async.bulk.wait_group`",
    Unit.WARPGROUP_CORE: "commit it, and wait for its group with `wgmma.wait_group`",
    Unit.TENSOR_CORE: "wait for the phase of an mbarrier that a `tcgen05.commit` after it arrives at",
    Unit.TENSOR_LOADS: "wait for it with `tcgen05.wait::ld`",
    Unit.TENSOR_STORES: "wait for it with `tcgen05.wait::st`",
}


class Race(NamedTuple):
    """One lane of an access, and the earlier access that it conflicts with."""

    access: Access
    element: int
    position: int
    stamp: int
    other: Op
    wrote: bool
    finisher: Op | None  # if the other is a copy: the wait or the arrival that its stamp is of
    unit: Unit | None = None  # that the other is the work of
    is_awaited: bool = False  # by the thread that started it


def instruction_name(op: Op) -> str:
    """Without its options."""
    words = takewhile(_NAME_WORDS.__contains__, op.instruction.modifiers)
    return f"`{'.'.join((op.instruction.opcode, *words))}`"


class Wording:
    def __init__(self, survey: Survey, batch: Batch, reporter: Reporter) -> None:
        self._survey, self._batch, self._reporter = survey, batch, reporter
        self._terms = dict(zip(_TERMS, _SPELLINGS.get(batch.layout.launch.info.language, _PTX), strict=True))

    def error(self, race: Race) -> str:
        if race.other.effects.action is Action.COPY:
            return self._copy(race)
        if race.unit:
            return self._unfinished(race, race.unit)
        return f"{self._pair(race)}, {self._missing(race)}{self._advice(race)}"

    def unfenced(self, race: Race) -> str:
        fence = "a `fence_proxy()`" if self._batch.layout.launch.info.language == "builder" else "a `fence.proxy.async`"
        return f"{self._pair(race)}, with no proxy fence between; put {fence} after that write, and before the barrier"

    def warning(self, race: Race, idioms: Iterable[Idiom]) -> str:
        reliance = " and ".join(idiom.reliance for idiom in idioms)
        fix = ", and ".join(idiom.fix.format_map(self._terms) for idiom in idioms)
        return f"{self._pair(race)}; {reliance}. PTX's memory model does not allow that: {fix}"

    def _access(self, race: Race) -> str:
        access, reporter = race.access, self._reporter
        index = int(access.index[race.position if len(access.index) > 1 else 0]) + race.element
        thread, name = reporter.lane_name(access.lanes[race.position]), access.region.element(index * access.size)
        if access.is_bulk or access.op.effects.unit:
            thread = f"the {instruction_name(access.op)} of {thread}"
        owner = index * access.size // access.region.stride if access.region.stride else None
        is_near = owner in (None, access.lanes[race.position] // self._batch.block_width)
        where = "" if is_near else f" in {self._batch.layout.block_name(self._batch.first_block + (owner or 0))}"
        return f"{thread} {VERBS[access.kind]} `{name}`{where} on {reporter.line_name(access.op)}"

    def _thread(self, race: Race) -> str:
        return self._batch.layout.thread_name(race.stamp & ACTOR & ~ASYNC)

    def _pair(self, race: Race) -> str:
        is_atomic = race.other.effects.action in (Action.ATOMIC, Action.REDUCTION)
        did = "atomically updated" if is_atomic else "wrote" if race.wrote else "read"
        return f"{self._access(race)}, which {self._thread(race)} {did} on {self._reporter.line_name(race.other)}"

    def _unfinished(self, race: Race, unit: Unit) -> str:
        other = f"the {instruction_name(race.other)} of {self._thread(race)} on {self._reporter.line_name(race.other)}"
        text = f"{self._access(race)}, which {other} may still be {'writing' if race.wrote else 'reading'}"
        if race.stamp >> 32 == self._batch.time:
            return f"{text}; let only one thread start it"
        if race.is_awaited:
            return f"{text}; that thread waits for it, but no barrier puts this access after that wait"
        if unit is Unit.INBOUND:
            return f"{text}; first {WAITS[unit]}, with the right parity and an `expect_tx` that includes them"
        whole = ", without `.read`" * (unit is Unit.OUTBOUND and race.wrote)
        return f"{text}; {'first' if unit is Unit.TENSOR_CORE else 'that thread must first'} {WAITS[unit]}{whole}"

    def _copy(self, race: Race) -> str:
        line_name = self._reporter.line_name
        text = (
            f"{self._access(race)}, which the `cp.async` of {self._thread(race)} on {line_name(race.other)} "
            f"may still be {'writing' if race.wrote else 'reading'}"
        )
        if race.finisher is None and self._survey.awaits_copies:
            return f"{text}; no wait of that thread has covered it yet: commit it, and wait for its group first"
        if race.finisher is None:
            return f"{text}; that thread must first run `cp.async.wait_group` or `cp.async.wait_all`"
        if race.stamp & ASYNC:
            return f"{text}; first wait for the phase of the mbarrier that it arrives at on {line_name(race.finisher)}"
        text += f"; that thread waits for it only on {line_name(race.finisher)}, "
        if self._blocks_differ(race):
            return f"{text}and nothing orders the two blocks"
        return f"{text}and the {self._terms['barrier']} must come after that wait"

    def _missing(self, race: Race) -> str:
        ops = race.access.op, race.other
        if (
            all(op.effects.order for op in ops)
            and race.access.region.space == "global"
            and any(map(is_block_scoped, ops))
        ):
            return "and an atomic whose scope is `cta` is not atomic between blocks"
        if self._blocks_differ(race) and race.access.region.space == "shared":
            return "with no barrier of the cluster between"
        if self._blocks_differ(race):
            return "and nothing orders the two blocks"
        if race.stamp >> 32 == self._batch.time:
            return "in the same instruction"
        if self._survey.has_counted_barrier:
            return "with no barrier between that the one arrives at and the other then waits for"
        return f"with no {self._terms['barrier']} between"

    def _advice(self, race: Race) -> str:
        later, earlier = race.access.op, race.other
        if all(op.effects.order for op in (later, earlier)) and any(map(is_block_scoped, (later, earlier))):
            return ""
        advice = "; `volatile` orders nothing" * (later.effects.volatile or earlier.effects.volatile)
        for strong, weak in ((earlier, later), (later, earlier)):
            is_plain = weak.effects.action is Action.STORE and weak.effects.order is None
            if strong in self._survey.polls and is_plain and weak.line > strong.line:  # an earlier store may set it up
                return f"; a flag or a lock that others poll must be written with {self._terms['atomic_store']}"
        if self._hands_over(earlier, later):
            if self._blocks_differ(race) and self._survey.has_block_scope:
                return f"{advice}; a fence, release or acquire whose scope is `cta` gives no order between blocks"
            rule = "; a flag or a lock gives order only if it is written with {release} and read with {acquire}"
            if any(op.effects.releases and op.line > earlier.line for op in self._survey.strong):
                rule = "; a flag or a lock that is released gives order only if it is also read with {acquire}"
            return advice + rule.format_map(self._terms)
        return advice + "; threads that update one element together need an atomic" * self._is_joint_update(race)

    def _hands_over(self, earlier: Op, later: Op) -> bool:
        """Whether a flag or a lock is written after one access and awaited before the other, and might be at fault."""
        survey = self._survey
        waits = survey.polls | {op for op in survey.tested if op.effects.action is Action.LOAD or op.effects.swaps}
        waits = {op for op in waits | (survey.tickets if survey.has_fence else set()) if op.line < later.line}
        waits -= {op for op in waits if op.effects.action is Action.AWAIT_PHASE or survey.guesses.get(op)}
        waits -= {op for op in waits if op.effects.volatile and op not in survey.flags}
        signals = {op for op in survey.strong if op.effects.writes_memory and op.line > earlier.line}
        signals.discard(later)
        is_weak = not any(op.effects.acquires for op in waits) or not any(op.effects.releases for op in signals)
        return bool(waits and signals) and (is_weak or survey.has_block_scope)

    def _is_joint_update(self, race: Race) -> bool:
        """As in `bins[b] += 1`, and not in `s[t] = s[t + 1]`, where each element has one writer."""
        access, index = race.access, spread(race.access.index, len(race.access.lanes))
        same_line = (
            self._reporter.line_name(race.other) == self._reporter.line_name(access.op) and race.other is not access.op
        )
        return same_line and access.kind == "store" and int(np.sum(index == index[race.position])) > 1

    def _blocks_differ(self, race: Race) -> bool:
        batch, theirs = self._batch, race.stamp & ACTOR & ~ASYNC
        return theirs // batch.block_width != batch.first_block + race.access.lanes[race.position] // batch.block_width
