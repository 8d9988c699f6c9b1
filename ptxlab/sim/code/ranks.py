"""Ranks a function's instructions so that running the lowest rank first makes diverged lanes rejoin.

The order is topological, with each loop kept in one piece and closed by a hidden end that all its back edges go
through. Lanes therefore wait for each other where their paths first meet, which is at the post-dominator of the
branch that split them, or before it where the other paths only leave the kernel.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

from ptxlab.base.errors import BackendError

MAX_LOOP_DEPTH = 200


@dataclass
class Loop:
    head: int
    members: list[int]


def arrange(successors: list[list[int]]) -> list[int | Loop]:
    """Instruction indices in running order. Each `Loop` stands where that loop ends."""
    if all(after > index for index, afters in enumerate(successors) for after in afters):
        return list(range(len(successors)))
    return list(_arrange(list(range(len(successors))), successors, None, 0))


def _arrange(nodes: list[int], successors: list[list[int]], head: int | None, depth: int) -> Iterator[int | Loop]:
    if depth > MAX_LOOP_DEPTH:
        raise BackendError(f"the simulator takes loops nested at most {MAX_LOOP_DEPTH} deep")
    inside = set(nodes)
    edges = {node: [after for after in successors[node] if after in inside and after != head] for node in nodes}
    components = _components(edges)
    leader = {node: component[0] for component in components for node in component}
    members = {component[0]: component for component in components}
    entries: dict[int, list[int]] = {first: [] for first in members}
    for node, afters in edges.items():
        for after in afters:
            if leader[after] != leader[node]:
                entries[leader[after]].append(after)

    unmet = {first: len(entered) for first, entered in entries.items()}
    ready = sorted(first for first, count in unmet.items() if not count)
    while ready:
        first = heapq.heappop(ready)
        component = members[first]
        if len(component) == 1 and first not in edges[first]:
            yield first
        else:
            inner_head = min(entries[first], default=first)
            yield from _arrange(component, successors, inner_head, depth + 1)
            yield Loop(inner_head, component)
        for follower in (leader[after] for node in component for after in edges[node] if leader[after] != first):
            unmet[follower] -= 1
            if not unmet[follower]:
                heapq.heappush(ready, follower)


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
