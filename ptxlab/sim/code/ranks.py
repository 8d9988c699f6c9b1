"""Links a function's instructions, and ranks them so that running the lowest rank first makes diverged lanes rejoin.

The order is topological, with each loop kept in one piece and closed by a hidden end that all its back edges go
through. Lanes therefore wait for each other where their paths first meet, which is at the post-dominator of the
branch that split them, or before it where the other paths only leave the kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from graphlib import TopologicalSorter
from typing import NamedTuple

from ptxlab.base.errors import BackendError
from ptxlab.ptx import flow
from ptxlab.ptx.effects import Action, Effects
from ptxlab.sim.code.clock import CLOCKS
from ptxlab.sim.code.ops import Op, Routine, SpinLoop, reachable

MAX_LOOP_DEPTH = 200
_IDLE = (Action.COMPUTE, Action.BRANCH, Action.SLEEP)


class _Loop(NamedTuple):
    head: int
    members: list[int]


def link(routine: Routine, tick: Callable[[int], None]) -> None:
    """Ranks the ops, and points each at those that follow it, by way of a loop's end if that is backwards.

    `tick` is told of the instructions worked on.
    """
    ops, body = routine.ops, routine.body
    successors = [*map(list, flow.successors(body)), []]
    nodes = list(range(len(ops)))
    has_loop = any(after <= index for index in nodes for after in successors[index])
    loop_ends: dict[int, Op] = {}
    for rank, item in enumerate(_arrange(nodes, successors, None, 0, tick) if has_loop else nodes):
        if isinstance(item, _Loop):
            members = [ops[index] for index in item.members]
            loop = _spin_loop(members, body)
            _mark_clock_wait(members)
            end = loop_ends[item.head] = Op(ops[item.head].instruction, Effects(), rank=rank, hidden=True, loop=loop)
            end.next = ops[item.head]
        else:
            ops[item].rank = rank

    def toward(source: Op, index: int) -> Op:
        return ops[index] if ops[index].rank > source.rank else loop_ends.get(index, ops[index])

    for index, op in enumerate(ops):
        op.next = toward(op, min(index + 1, len(ops) - 1))
        if op.effects.branches:
            op.targets = [toward(op, target) for target in flow.branch_targets(body, op.instruction)]


def _spin_loop(members: list[Op], body: flow.Body) -> SpinLoop | None:
    changeable = (op.effects.reads_memory and op.effects.space not in ("param", "const") for op in _deciding(members))
    if not any(changeable) and not any(op.callees for op in members):
        return None
    called = (op for routine in reachable(members) for op in routine.ops)
    writes = tuple(dict.fromkeys(name for op in members for name in op.writes if name in body.registers))
    return SpinLoop(writes, any(op.polls for op in (*members, *called)))


def _mark_clock_wait(members: list[Op]) -> None:
    """Inner loops come first. Around one that waits, a reading is the start of the next wait."""
    if all(op.effects.action in _IDLE and not op.waits_for_clock for op in members):
        for op in _deciding(members):
            op.waits_for_clock = any(name in CLOCKS for name in flow.reads(op.instruction))


def _deciding(members: list[Op]) -> set[Op]:
    """The ops of a loop that have a say in which way its lanes go."""
    writers: dict[str, list[Op]] = {}
    for op in members:
        for name in op.writes:
            writers.setdefault(name, []).append(op)
    found = {op for op in members if op.effects.transfers_control}
    pending = list(found)
    while pending:
        new = {op for name in flow.reads(pending.pop().instruction) for op in writers.pop(name, ())} - found
        found |= new
        pending += new
    return found


def _arrange(
    nodes: list[int], successors: list[list[int]], head: int | None, depth: int, tick: Callable[[int], None]
) -> Iterator[int | _Loop]:
    """Instruction indices in running order. Each `_Loop` stands where that loop ends."""
    if depth > MAX_LOOP_DEPTH:
        raise BackendError(f"the simulator takes loops nested at most {MAX_LOOP_DEPTH} deep")
    tick(len(nodes))
    inside = set(nodes)
    edges = {node: [after for after in successors[node] if after in inside and after != head] for node in nodes}
    members = {component[0]: component for component in _components(edges)}
    leader = {node: first for first, component in members.items() for node in component}
    entries: dict[int, list[int]] = {first: [] for first in members}
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(members, ()))
    for node in nodes:
        for after in edges[node]:
            if leader[after] != leader[node]:
                entries[leader[after]].append(after)
                sorter.add(leader[after], leader[node])
    sorter.prepare()
    ready: list[int] = []
    while ready := sorted((*ready, *sorter.get_ready()), reverse=True):
        sorter.done(first := ready.pop())
        if members[first] == [first] and first not in edges[first]:
            yield first
        else:
            inner_head = min(entries[first], default=first)
            yield from _arrange(members[first], successors, inner_head, depth + 1, tick)
            yield _Loop(inner_head, members[first])


def _components(edges: dict[int, list[int]]) -> list[list[int]]:
    """Strongly connected components, each sorted (Kosaraju's two passes, without recursion)."""
    finished, seen = [], set()
    for root in edges:
        stack = [] if root in seen else [(root, iter(edges[root]))]
        seen.add(root)
        while stack:
            unseen = next((after for after in stack[-1][1] if after not in seen), None)
            if unseen is None:
                finished.append(stack.pop()[0])
            else:
                seen.add(unseen)
                stack.append((unseen, iter(edges[unseen])))

    before: dict[int, list[int]] = {node: [] for node in edges}
    for node, afters in edges.items():
        for after in afters:
            before[after].append(node)
    components = []
    for root in reversed(finished):
        if root in seen:
            seen.remove(root)
            component = [root]
            for node in component:
                found = seen.intersection(before[node])
                seen -= found
                component += found
            components.append(sorted(component))
    return components
