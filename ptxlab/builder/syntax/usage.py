"""Where a function's source reads and assigns its names."""

from __future__ import annotations

import ast
import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

Position = tuple[int, int]


def names(nodes: Iterable[ast.AST], use: type[ast.expr_context]) -> Iterator[ast.Name]:
    return (name for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name) and type(name.ctx) is use)


def _start(node: ast.stmt | ast.expr) -> Position:
    return node.lineno, node.col_offset


def _end(node: ast.stmt | ast.expr) -> Position:
    return node.end_lineno or 0, node.end_col_offset or 0


class Usage:
    def __init__(self, body: list[ast.stmt]) -> None:
        self.assignments: Counter[str] = Counter()
        self.annotated: set[str] = set()
        self.read: set[str] = set()
        self._stores: dict[str, list[Position]] = defaultdict(list)
        # A read is (where, None). An assignment is (where it takes effect, up to where it is sure to have run).
        self._events: dict[str, list[tuple[Position, Position | None]]] = defaultdict(list)
        self._scan(body)
        for events in self._events.values():
            events.sort(key=lambda event: (event[0], event[1] is None))
        for stores in self._stores.values():
            stores.sort()

    def _scan(self, body: list[ast.stmt]) -> None:
        # Each node with the stretch of source in which its assignments are sure to have run.
        pending: list[tuple[ast.AST, Position, Position]] = [(node, _end(node), _end(body[-1])) for node in body]
        while pending:
            node, start, end = pending.pop()
            if isinstance(node, ast.Name):
                self._note(node, start, end)
                continue
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                self._note_read(node.target)
            elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                self.annotated.add(node.target.id)
            elif isinstance(node, ast.For):
                start, end = _start(node.body[0]), _end(node.body[-1])
            for _, child in ast.iter_fields(node):
                for item in child if isinstance(child, list) else (child,):
                    if isinstance(item, ast.stmt):
                        pending.append((item, _end(item), _end(child[-1])))
                    elif isinstance(item, ast.AST):
                        pending.append((item, start, end))

    def _note(self, name: ast.Name, start: Position, end: Position) -> None:
        if isinstance(name.ctx, ast.Load):
            self._note_read(name)
        else:
            self.assignments[name.id] += 1
            self._stores[name.id].append(_start(name))
            self._events[name.id].append((start, end))

    def _note_read(self, name: ast.Name) -> None:
        self.read.add(name.id)
        self._events[name.id].append((_start(name), None))

    def assigned_in(self, name: str, body: list[ast.stmt]) -> bool:
        stores = self._stores.get(name, [])
        return bisect.bisect_left(stores, _start(body[0])) < bisect.bisect_left(stores, _end(body[-1]))

    def read_after(self, name: str, body: list[ast.stmt]) -> bool:
        """Whether what `name` holds at the end of `body` may be read further down."""
        events = self._events.get(name, [])
        covered = _end(body[-1])
        for index in range(bisect.bisect_right(events, covered, key=lambda event: event[0]), len(events)):
            position, until = events[index]
            if until:
                covered = max(covered, until)
            elif position >= covered:
                return True
        return False
