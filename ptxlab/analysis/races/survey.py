"""What the race check learns from a kernel's code before it runs: which accesses are flags, tickets and guesses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ptxlab.ptx import flow
from ptxlab.ptx.constants import WARP_SIZE
from ptxlab.ptx.effects import Action, Arithmetic
from ptxlab.ptx.tree import Integer
from ptxlab.ptx.types import TYPES
from ptxlab.sim.code.ops import Op, Routine, reachable
from ptxlab.sim.code.program import Program

RELAXABLE = (Action.CLUSTER_ARRIVE, Action.ARRIVE, Action.AWAIT_PHASE)  # meetings that need not release or acquire
_OF_UNITS = (Action.CLUSTER_ARRIVE, Action.ALLOCATE, Action.FILL)


class Survey:
    def __init__(self, program: Program) -> None:
        ordered = [op.signal or op for op in program.ops() if (op.signal or op).effects.order is not None]
        self.has_units = any(op.effects.unit or op.effects.action in _OF_UNITS for op in program.ops())
        self.group_waits = [op for op in program.ops() if op.effects.action is Action.AWAIT]
        self.strong = [op for op in ordered if op.effects.reads_memory or op.effects.writes_memory]
        self.meets_relaxed = any(op.effects.action in RELAXABLE and op.effects.order == "relaxed" for op in ordered)
        self.has_fence = any(op.effects.action is Action.FENCE for op in ordered)
        self.releases = any(op.effects.releases for op in ordered)
        self.has_acquiring_access = any(op.effects.acquires for op in self.strong)
        barriers = (op for op in program.ops() if op.effects.action is Action.BARRIER and not op.effects.has_result)
        self.has_counted_barrier = any(len(op.instruction.operands) > 1 for op in barriers)
        self.awaits_copies = any(op.effects.action is Action.AWAIT_COPIES for op in program.ops())
        narrow = [op.effects for op in ordered if is_block_scoped(op) and op.effects.space != "shared"]
        self.has_block_scope = any(each.acquires or each.releases for each in narrow)
        self.has_block_atomics = any(each.reads_memory or each.writes_memory for each in narrow)
        writes = [op for op in self.strong if op.effects.writes_memory]
        self.writes_after_release = (
            len({(op.effects.releases, op.effects.releases and is_block_scoped(op)) for op in writes}) > 1
        )
        self.flag_size = min(map(_element_size, self.strong), default=4)
        self.final_release = _final_release(program.entry)

        self.polls: set[Op] = set()  # strong reads on which the end of a loop depends
        self.tested: set[Op] = set()  # those on which any branch does
        self.in_step: set[Op] = set()  # those that end only loops with a block's barrier, so all must read the same
        self._updating: set[Op] = set()  # those that decide a volatile store or give its value, as data does
        self.guesses: dict[Op, set[Op]] = defaultdict(set)  # for a compare-and-swap, plain loads of what it may expect
        for routine in program.routines.values() if self.strong else ():
            self._read(routine)
        adds = {
            op for op in self.strong if op.effects.action is Action.ATOMIC and op.effects.operation is Arithmetic.ADD
        }
        self.tickets = adds - self.polls
        self.may_flag_a_barrier = bool(self.polls and writes) and any(map(_is_block_barrier, program.ops()))
        self.flags = self.polls | (self.tested - self._updating) if self.has_fence else self.polls

    def minds_change(self, update: Op) -> bool:
        """Whether order depends on which lanes of an atomic change the value, or of an arrival end a phase."""
        is_plain = update.effects.action in (Action.ATOMIC, Action.REDUCTION)
        return self.releases and (not is_plain or update in self.tickets or update.effects.swaps)

    def _read(self, routine: Routine) -> None:
        slices = _Slices(routine)
        tests = [op for op in routine.ops if op.instruction.guard]
        self.tested |= _strong_reads(
            slices.behind(name for op in tests for name in flow.names_in(op.instruction.guard))
        )
        if stores := [op for op in routine.ops if _is_volatile_store(op)]:
            deciding = [op for op in tests if op in stores or (op.effects.branches and _guards_a_volatile_store(op))]
            names = [name for op in deciding for name in flow.names_in(op.instruction.guard)]
            names += (name for op in stores for name in flow.names_in(op.instruction.operands[1]))
            self._updating |= _strong_reads(slices.behind(names))
        exits: dict[bool, list[str]] = {False: [], True: []}  # by whether the loop has a barrier of the block
        barriers = [op.rank for op in routine.ops if _is_block_barrier(op)]
        for op, ranks in _loop_exits(routine, tests):
            exits[any(rank in ranks for rank in barriers)] += flow.names_in(op.instruction.guard)
        waits = _strong_reads(slices.behind(exits[False]))
        polls = waits | _strong_reads(slices.behind(exits[True]))
        self.in_step |= _strong_reads(slices.behind(exits[True], Action.BARRIER)) - waits
        # A compiler peels off the first round of a polling loop.
        addresses = {op.instruction.operands[1] for op in polls}
        self.polls |= polls | {
            op for op in routine.ops if op in self.tested and op.instruction.operands[1] in addresses
        }
        for op in routine.ops:
            # A debug build calls a function for each swap, and then any argument may be the expected value.
            swaps = [each for each in (op, *_called([op])) if each.effects.operation is Arithmetic.COMPARE_AND_SWAP]
            if swaps:
                expected = flow.reads(op.instruction) if op.callees else flow.names_in(op.instruction.operands[2])
                loads = {each for each in slices.behind(expected) if _is_plain_load(each)}
                for swap in swaps:
                    self.guesses[swap] |= loads


class _Slices:
    """Follows values back through a function's registers and the arguments of its calls, whatever the path."""

    def __init__(self, routine: Routine) -> None:
        self._makers: dict[str, list[Op]] = defaultdict(list)
        for op in routine.ops:
            passes = op.effects.action is Action.STORE and op.effects.space == "param"
            for name in flow.names_in(op.instruction.operands[0]) if passes else flow.writes(op.instruction):
                self._makers[name].append(op)

    def behind(self, names: Iterable[str], stop: Action | None = None) -> set[Op]:
        wanted, makers, found = list(names), dict(self._makers), set()
        while wanted:
            for op in makers.pop(wanted.pop(), ()):
                found.add(op)
                if (not op.effects.reads_memory or op.effects.space == "param") and op.effects.action is not stop:
                    wanted += flow.reads(op.instruction)
        return found


def is_block_scoped(op: Op) -> bool:
    """A block mostly is its whole cluster. Where it is not, CUTLASS uses `.cta` between blocks, so that counts too."""
    return op.effects.scope in ("cta", "cluster")


def summed_across(store: Op, routine: Routine) -> int | None:
    """None unless it stores a sum of floats. Else the bits in which lanes may differ, and still have the same terms."""
    names, bits = set(flow.names_in(store.instruction.operands[1])), None
    for op in reversed(routine.ops[: routine.ops.index(store)]):
        if names.isdisjoint(op.writes):
            continue
        names.difference_update(op.writes)
        does, operands = op.effects, op.instruction.operands
        if does.operation is Arithmetic.ADD and "f" in does.types[-1]:
            bits = bits or 0
        elif bits is not None and "bfly" in op.instruction.modifiers and isinstance(operands[2], Integer):
            bits |= operands[2].value % WARP_SIZE
        elif does.operation is not Arithmetic.MOVE and op.instruction.opcode != "cvt":
            continue
        names.update(op.reads)
    return bits


def _final_release(entry: Routine) -> Op | None:
    """One that no other can follow."""
    last = max((op for op in entry.ops if op.effects.releases or op.callees), key=lambda op: op.rank, default=None)
    return None if last and any(end.next.rank <= last.rank < end.rank for end in _loop_ends(entry)) else last


def _loop_ends(routine: Routine) -> set[Op]:
    """A loop's ranks run from its head's to its hidden end's."""
    return {end for op in routine.ops for end in (op.next, *op.targets) if end.hidden and end.next.rank < end.rank}


def _loop_exits(routine: Routine, tests: list[Op]) -> Iterator[tuple[Op, range]]:
    """Each with the ranks of the innermost loop that it leaves."""
    ends = _loop_ends(routine)
    for op in (op for op in tests if op.effects.transfers_control):
        ranks = [each.rank for each in (op.next, *op.targets)]
        loops = (end for end in ends if end.next.rank <= op.rank < end.rank)
        if left := [range(end.next.rank, end.rank) for end in loops if op.effects.leaves or max(ranks) > end.rank]:
            yield op, min(left, key=len)


def _guards_a_volatile_store(branch: Op) -> bool:
    """Whether only one of its arms leads to such a store, and with no fence on the way."""
    arms = branch.next, branch.targets[0]
    return any(
        any(map(_is_volatile_store, _ahead(arm, Action.FENCE) - _ahead(other, None)))
        for arm, other in (arms, arms[::-1])
    )


def _ahead(start: Op, stop: Action | None) -> set[Op]:
    """The ops that can follow without going round a loop, up to one with the action `stop`."""
    found, pending = set(), [start]
    while pending:
        op = pending.pop()
        if op not in found and op.effects.action is not stop:
            found.add(op)
            goes_on = op.instruction.guard or not (op.effects.branches or op.effects.leaves)
            pending += (each for each in (*op.targets, *[op.next] * bool(goes_on)) if each.rank > op.rank)
    return found


def _is_block_barrier(op: Op) -> bool:
    return op.effects.action is Action.BARRIER and len(op.instruction.operands) == 1


def _is_volatile_store(op: Op) -> bool:
    return op.effects.volatile and op.effects.action is Action.STORE


def _called(ops: Iterable[Op]) -> Iterator[Op]:
    return (op for routine in reachable(list(ops)) for op in routine.ops)


def _strong_reads(ops: set[Op]) -> set[Op]:
    return {op for op in (*ops, *_called(ops)) if op.effects.reads_memory and op.effects.order is not None}


def _is_plain_load(op: Op) -> bool:
    return op.effects.action is Action.LOAD and op.effects.order is None and op.effects.space != "param"


def _element_size(op: Op) -> int:
    return op.element.narrow[1] if op.element and op.element.narrow else TYPES[op.effects.types[-1]].size
