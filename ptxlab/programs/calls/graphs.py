"""Capturing, building and launching graphs. Each branch runs in a stream of its own, so branches can race."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator, Sequence

from ptxlab.launch.plan import Steps
from ptxlab.programs.calls import copies
from ptxlab.programs.calls.execution import dim3
from ptxlab.programs.calls.table import Int, call, function_at
from ptxlab.programs.device import Device, Failure
from ptxlab.programs.graphs import Action, Capture, Graph, Node, Origin
from ptxlab.programs.launching import Configuration, launch
from ptxlab.programs.streams import Clock, Stream, join

_RELAXED = 2  # `cudaStreamCaptureModeRelaxed`
_NON_BLOCKING = 1


class GraphExec:
    """An executable graph. It keeps the nodes that its graph had when it was made."""

    def __init__(self, device: Device, nodes: Sequence[Node]) -> None:
        self._device = device
        self._branches: dict[Node, Stream | None] = {}  # None is the stream that the graph is launched in
        self._last: Clock = {}  # a launch follows the one before, whatever their streams
        ends: set[Node] = set()
        for node in nodes:
            before = next((each for each in node.after if each in ends), None)
            if before or not self._branches:
                self._branches[node] = self._branches[before] if before else None
            else:
                self._branches[node] = device.streams.create("another branch of its graph", _NON_BLOCKING)
            ends -= {before}
            ends.add(node)

    def run(self, stream: Stream) -> Steps[None]:
        device, own = self._device, self._device.call
        device.issue(stream)
        join(stream.clock, self._last)
        start, done = dict(stream.clock), dict[Node, Clock]()
        try:
            for node, branch in self._branches.items():
                device.call, branch = node.call, branch or stream
                for clock in (start, *(done[each] for each in node.after)):
                    join(branch.clock, clock)
                yield from node.action(branch) or ()
                done[node] = dict(branch.clock)
        finally:
            device.call = own
            for clock in done.values():
                join(stream.clock, clock)
            self._last = dict(stream.clock)


@call("cudaStreamBeginCapture")
def begin_capture(device: Device, stream: Stream, mode: Int) -> None:
    if stream is device.streams.default:
        fault = "cannot capture the default stream; make one with `cudaStreamCreate`"
        device.refuse("capture", fault, "StreamCaptureUnsupported")
    if capture := device.capture_of(stream):
        device.refuse("capture", f"is given a stream that is captured since {capture.origin.place}", "IllegalState")
    device.captures.append(
        Capture(Origin(stream, device.call.thread, device.place, mode == _RELAXED), Graph(), {stream: ()})
    )


@call("cudaStreamEndCapture")
def end_capture(device: Device, stream: Stream, out: int) -> None:
    if (capture := device.capture_of(stream)) is None:
        device.refuse("capture", f"is given {stream.name}, which is not being captured", "IllegalState")
    if stream is not capture.origin.stream:
        device.spoil(capture, f"needs {capture.origin.stream.name}, in which it began", "StreamCaptureUnmatched")
    device.captures.remove(capture)
    device.give(out, 0)
    if capture.is_spoilt:
        raise Failure("StreamCaptureInvalidated")
    for other in capture.unjoined():
        fault = (
            f"comes before {stream.name} has waited for {other.name}; add `cudaEventRecord` and `cudaStreamWaitEvent`"
        )
        device.refuse("capture", fault, "StreamCaptureUnjoined")
    device.give(out, device.new_handle(capture.graph))


@call("cudaStreamIsCapturing")
def is_capturing(device: Device, stream: Stream, out: int) -> None:
    capture = device.capture_of(stream)
    device.give(out, 0 if capture is None else 1 + capture.is_spoilt, 4)


@call("cudaGraphCreate")
def create(device: Device, out: int) -> None:
    device.give(out, device.new_handle(Graph()))


@call("cudaGraphDestroy")
def destroy(device: Device, graph: int) -> None:
    device.destroy(graph, Graph)


@call("cudaGraphGetNodes")
def get_nodes(device: Device, handle: int, out: int, count: int) -> None:
    graph = device.behind(handle, Graph)
    room = int.from_bytes(device.read(count, 8), "little") if out else len(graph.nodes)
    for at in range(room if out else 0):
        device.give(out + 8 * at, _handle(device, graph, graph.nodes[at]) if at < len(graph.nodes) else 0)
    device.give(count, min(room, len(graph.nodes)))


def _handle(device: Device, graph: Graph, node: Node) -> int:
    if node not in graph.handles:
        graph.handles[node] = device.new_handle(node)
    return graph.handles[node]


@contextlib.contextmanager
def _adding(device: Device) -> Iterator[Stream]:
    """A stream whose one piece of work becomes the node. Each `cudaGraphAdd...Node` starts with the same four words."""
    out, handle, dependencies, count = device.call.words[:4]
    graph, stream = device.behind(handle, Graph), Stream("its graph", _NON_BLOCKING)
    words = struct.unpack(f"<{count}Q", device.read(dependencies, 8 * count)) if count else ()
    after = tuple(device.behind(word, Node) for word in words)
    if any(each not in graph.handles for each in after):
        device.refuse("bad-handle", "is given a node of another graph to depend on")
    capture = Capture(Origin(stream, device.call.thread, device.place, is_relaxed=True), graph, {stream: after})
    device.captures.append(capture)
    try:
        yield stream
    finally:
        device.captures.remove(capture)
    device.give(out, _handle(device, graph, graph.nodes[-1]))


def _add(device: Device, action: Action) -> None:
    with _adding(device) as stream:
        device.defers(stream, action)


@call("cudaGraphAddEmptyNode")
def add_empty(device: Device) -> None:
    _add(device, lambda _: None)


@call("cudaGraphAddChildGraphNode")
def add_child(device: Device) -> None:
    _add(device, GraphExec(device, device.behind(device.call.words[4], Graph).nodes).run)


@call("cudaGraphAddKernelNode")
def add_kernel(device: Device) -> Steps[None]:
    abi = device.abi
    data = device.read(device.call.words[4], abi.size("kernel_node"))
    function, shared, arguments, extra = (
        abi.number("kernel_node", name, data) for name in ("func", "sharedMemBytes", "kernelParams", "extra")
    )
    if extra:
        device.unsupported("a kernel node's `extra`")
    grid, block = (dim3(abi.field("kernel_node", name, data)) for name in ("gridDim", "blockDim"))
    with _adding(device) as stream:
        yield from launch(device, function_at(device, function), Configuration(grid, block, shared, stream), arguments)


@call("cudaGraphAddMemcpyNode")
def add_copy(device: Device) -> None:
    with _adding(device) as stream:
        copies.memcpy_3d(device, device.call.words[4], stream)


@call("cudaGraphAddMemcpyNode1D")
def add_linear_copy(device: Device) -> None:
    to, from_, size, direction = device.call.words[4:8]
    with _adding(device) as stream:
        copies.memcpy(device, to, from_, size, direction % 2**32, stream)


@call("cudaGraphAddMemsetNode")
def add_fill(device: Device) -> None:
    data = device.read(device.call.words[4], device.abi.size("fill_node"))
    to, pitch, value, size, width, height = (
        device.abi.number("fill_node", name, data)
        for name in ("dst", "pitch", "value", "elementSize", "width", "height")
    )
    if size not in (1, 2, 4):
        raise Failure("InvalidValue")
    if len(set(value.to_bytes(4, "little")[:size])) > 1:
        device.unsupported("a memset node whose value has different bytes")
    with _adding(device) as stream:
        copies.memset_2d(device, to, pitch, value & 0xFF, width * size, height, stream)


@call("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def instantiate(device: Device, out: int, graph: int) -> None:
    device.give(out, device.new_handle(GraphExec(device, device.behind(graph, Graph).nodes)))


@call("cudaGraphExecDestroy")
def destroy_instance(device: Device, instance: int) -> None:
    device.destroy(instance, GraphExec)


@call("cudaGraphUpload")
def upload(device: Device, instance: int) -> None:
    device.behind(instance, GraphExec)


@call("cudaGraphLaunch")
def launch_graph(device: Device, instance: int, stream: Stream) -> Steps[None]:
    return device.behind(instance, GraphExec).run(stream)
