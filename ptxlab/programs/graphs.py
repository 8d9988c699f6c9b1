"""CUDA graphs: work that is recorded once, with the order among its parts, and run many times."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxlab.launch.plan import Steps
from ptxlab.programs.sources import Place
from ptxlab.programs.streams import Event, Stream
from ptxlab.programs.wire import Call

Action = Callable[[Stream], Steps[None] | None]


@dataclass(frozen=True, eq=False)
class Node:
    action: Action
    call: Call  # that recorded it, and that its findings name
    after: tuple[Node, ...]


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)  # each after those that it depends on
    handles: dict[Node, int] = field(default_factory=dict)  # of those that the program has been told of


class Origin(NamedTuple):
    """Where a capture began."""

    stream: Stream
    thread: int
    place: Place
    is_relaxed: bool = False


@dataclass(eq=False)
class Capture:
    """The streams that add to a graph and run nothing, each with the nodes that its next one will follow."""

    origin: Origin
    graph: Graph
    tails: dict[Stream, tuple[Node, ...]]
    events: dict[Event, tuple[Node, ...]] = field(default_factory=dict)
    is_spoilt: bool = False

    def add(self, stream: Stream, action: Action, call: Call) -> None:
        self.graph.nodes.append(Node(action, call, self.tails[stream]))
        self.tails[stream] = (self.graph.nodes[-1],)

    def wait(self, stream: Stream, event: Event) -> None:
        self.tails[stream] = tuple(dict.fromkeys((*self.tails.get(stream, ()), *self.events[event])))

    def unjoined(self) -> Iterable[Stream]:
        """The streams with work that the first has not waited for."""
        joined = set(self.tails[self.origin.stream])
        for node in reversed(self.graph.nodes):
            joined.update(node.after if node in joined else ())
        return (stream for stream, tail in self.tails.items() if not joined.issuperset(tail))
