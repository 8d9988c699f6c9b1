"""The simulated device as one program sees it: all that lasts from one runtime call to the next."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np

from ptxlab.base.errors import Finding, Severity
from ptxlab.programs.building import Executable
from ptxlab.programs.graphs import Action, Capture
from ptxlab.programs.guards import Guards
from ptxlab.programs.kernels import Function, Module
from ptxlab.programs.memory import HEAP_ADDRESS, Allocation, Memory, Texture
from ptxlab.programs.places import Places
from ptxlab.programs.report import ProgramFinding, ProgramReport
from ptxlab.programs.sources import Place, SourceFile
from ptxlab.programs.streams import LEGACY, PER_THREAD, Clock, Stream, Streams, Touch, Work, join
from ptxlab.programs.wire import PAGE, BadAddress, Call, Wire
from ptxlab.sim.state.access import VERBS
from ptxlab.sim.state.heap import Heap
from ptxlab.sim.state.regions import Space

T = TypeVar("T")

_FIRST_HANDLE = 0x1F00 << 32
_SPELLINGS = {"cudaHostAlloc": "cuda(?:HostAlloc|MallocHost)"}  # the header's template for the one calls the other
_NAMED_BY = re.compile(r"&\s*\(?\s*([A-Za-z_](?:\w|\.|->|\[[^\]]*\])*)|(\w+)\s*(?:\(|=|\{)")


@dataclass(frozen=True)
class Settings:
    check: bool = True
    schedule: int | None = None
    timeout: float | None = None  # for the whole program
    keeps_launches: bool = False


class Failure(Exception):
    """A call returns this error, such as "InvalidValue" for `cudaErrorInvalidValue`."""


class Stopped(Exception):
    """The program cannot go on, and a finding says why."""


class Device:
    def __init__(self, built: Executable, wire: Wire, settings: Settings, report: ProgramReport) -> None:
        assert built.abi is not None
        self.built, self.abi, self.wire, self.settings, self.report = built, built.abi, wire, settings, report
        self.places, self.memory, self.streams = Places(built), Memory(wire), Streams()
        self.guards = Guards(wire, self.streams)
        self.heap = Heap(Space("global"), HEAP_ADDRESS)
        self.call = Call("", 0, (), ())  # the one being answered
        self.callback = (0, 0, 0)  # for the program to run as that call returns
        self.functions: dict[int, Function] = {}  # by the address of the host's stub
        self.symbols: dict[int, tuple[Module, str]] = {}  # by the address of the host's shadow
        self.textures: dict[int, Texture] = {}  # by handle
        self.captures: list[Capture] = []  # under way
        self.values: dict[Hashable, Any] = {}  # limits, flags and the like, which calls only set and get
        self.last_errors: dict[int, str] = {}  # by thread
        self.unchecked: dict[int, list[ProgramFinding]] = {}  # by thread: failed launches that it has not asked about
        self.fault: str | None = None  # of a kernel; the host learns of it when it next waits
        self.is_broken = False  # it has learnt
        self.printed: list[tuple[Place, str]] = []  # by kernels, and not yet shown
        self.started = time.monotonic()
        self.seconds_saved = 0.0  # by not simulating a launch again
        self._handles: dict[int, Any] = {}
        self._numbers = itertools.count(_FIRST_HANDLE, 16)
        self._own_streams: dict[int, Stream] = {}  # by thread
        self._callers: dict[tuple[Place, str], list[tuple[int, ...]]] = {}  # of a line that makes a call more than once
        self._reported: set[tuple[str, str, SourceFile, int | None]] = set()

    @property
    def name(self) -> str:
        """Of the call, as the source spells it."""
        return re.sub(r"(?:_v\d)?(?:_pt(?:ds|sz))?$", "", self.call.name)

    @property
    def is_async(self) -> bool:
        return self.name.endswith("Async") or self.name.startswith("cudaGraph")

    @property
    def place(self) -> Place:
        return self.places.of(self.call.frames)

    def name_in_source(self, otherwise: str) -> str:
        """What the calling line calls the thing that it makes: `d_x` in `cudaMalloc(&d_x, n)`."""
        code = self.place.code
        if calls := list(re.finditer(rf"\b{_SPELLINGS.get(self.name, self.name)}\b", code)):
            callers = self._callers.setdefault((self.place, self.name), [])
            if len(calls) > 1 and self.call.frames not in callers:
                callers.append(self.call.frames)
            call = calls[callers.index(self.call.frames) % len(calls) if callers else 0]
            found = _NAMED_BY.search(code, call.end())
            return found[1] if found and found[1] else otherwise
        declared = re.search(r"vector\s*<.*>\s*(\w+)", code)
        return declared[1] if declared else otherwise

    def note(self, finding: ProgramFinding) -> bool:
        """Keeps one finding of a kind for each line, and says whether this one is new."""
        key = (
            finding.finding.kind,
            finding.finding.severity,
            finding.file,
            finding.finding.line or -(finding.finding.ptx_line or 0),
        )
        if is_new := key not in self._reported:
            self._reported.add(key)
            self.report.findings.append(finding)
        return is_new

    def find(self, kind: str, message: str, severity: Severity = "error", place: Place | None = None) -> None:
        place = place or self.place
        self.note(ProgramFinding(Finding(kind, severity, message, place.line), place.file))

    def refuse(self, kind: str, fault: str, error: str = "InvalidValue") -> NoReturn:
        """The call is a mistake. `fault` continues its name."""
        self.find(kind, f"`{self.name}` {fault}")
        raise Failure(error)

    def unsupported(self, what: str) -> NoReturn:
        self.find("unsupported", f"{what} is not simulated, so the program stops here; it can run on a GPU")
        raise Stopped

    def new_handle(self, thing: object) -> int:
        handle = next(self._numbers)
        self._handles[handle] = thing
        return handle

    def behind(self, handle: int, kind: type[T]) -> T:
        thing = self._handles.get(handle)
        if isinstance(thing, kind):
            return thing
        why = f"that {thing} destroyed" if isinstance(thing, Place) else "that was never created"
        article = "an" if kind.__name__[0] in "AEIOU" else "a"
        self.refuse("bad-handle", f"is given {article} {_noun(kind)} {why}", "InvalidResourceHandle")

    def destroy(self, handle: int, kind: type[T]) -> T:
        thing, self._handles[handle] = self.behind(handle, kind), self.place
        return thing

    def every(self, kind: type[T]) -> list[T]:
        return [each for each in self._handles.values() if isinstance(each, kind)]

    def stream(self, handle: int = 0) -> Stream:
        if handle == PER_THREAD or (not handle and self.call.name.endswith(("_ptds", "_ptsz"))):
            if self.call.thread not in self._own_streams:
                self._own_streams[self.call.thread] = self.streams.create("its thread's default stream")
            return self._own_streams[self.call.thread]
        return self.streams.default if handle in (0, LEGACY) else self.behind(handle, Stream)

    def read(self, address: int, size: int) -> bytes:
        """What an argument points to."""
        mapped = self._mapped(address, size)
        return (self.wire.read(address, size) if mapped is None else mapped).tobytes()

    def write(self, address: int, data: bytes) -> None:
        if (mapped := self._mapped(address, len(data))) is None:
            self.wire.write(address, np.frombuffer(data, np.uint8))
        else:
            mapped.data[:] = data

    def give(self, address: int, number: int, size: int = 8) -> None:
        self.write(address, number.to_bytes(size, "little", signed=number < 0))

    def read_text(self, address: int) -> str:
        text = b""
        while b"\0" not in text:
            text += self.read(address + len(text), PAGE - (address + len(text)) % PAGE)
        return text.partition(b"\0")[0].decode(errors="replace")

    def lasting_text(self, text: str) -> int:
        """The address of a string that the program may keep."""
        if ("text", text) not in self.values:
            allocation = self.memory.allocate("text", len(text.encode()) + 1, "a message", None)
            assert allocation is not None
            allocation.data.data[:] = text.encode() + b"\0"
            self.values["text", text] = allocation.address
        return self.values["text", text]

    def _mapped(self, address: int, size: int) -> np.ndarray | None:
        allocation = self.memory.find(address)
        if allocation is None or allocation.kind == "registered":
            return None
        if allocation.is_on_device or allocation.freed or not allocation.address <= address <= allocation.end - size:
            raise BadAddress(address)
        return allocation.data[address - allocation.address :][:size]

    def capture_of(self, stream: Stream) -> Capture | None:
        return next((each for each in self.captures if stream in each.tails), None)

    def defers(self, stream: Stream, action: Action) -> bool:
        """Whether the stream is being captured, in which case `action` is now a node of its graph."""
        if capture := self.capture_of(stream):
            if capture.is_spoilt:
                raise Failure("StreamCaptureInvalidated")
            capture.add(stream, action, self.call)
        return capture is not None

    def spoil(self, capture: Capture, fault: str, error: str = "StreamCaptureUnsupported") -> NoReturn:
        capture.is_spoilt = True
        self.refuse("capture", f"spoils the capture from {capture.origin.place}: it {fault}", error)

    def refuse_in_a_capture(self) -> None:
        """For a call that allocates or frees, which is not safe while its thread captures a stream."""
        for each in self.captures:
            if each.origin.thread == self.call.thread and not each.origin.is_relaxed:
                self.spoil(each, "cannot be part of a graph; call it before or after")

    def issue(self, stream: Stream, what: str | None = None) -> Work:
        for capture in self.captures:
            if stream in capture.tails:
                self.unsupported(f"capturing `{self.name}`")
            if stream is self.streams.default and any(each.is_blocking for each in capture.tails):
                fault = "uses the default stream; give it the captured one, with the `Async` form of a copy"
                self.spoil(capture, fault, "StreamCaptureImplicit")
        return self.streams.issue(stream, what or f"`{self.name}`", self.place)

    def touch(self, allocation: Allocation, touch: Touch | None) -> None:
        """Holds some work's use of an allocation against other streams', and keeps the host off it."""
        if touch is None or not self.settings.check:
            return
        if race := self.streams.note(allocation, touch):
            (other, byte), work = race, touch.work
            self.find(
                "stream-race",
                f"{work.what} in {work.stream.name} {VERBS[touch.kind]} byte {byte:,} of `{allocation.name}`, which "
                f"{other.work.what} on {other.work.place} {VERBS[other.kind]} in {other.work.stream.name}, and nothing "
                "orders the two; use one stream, or `cudaEventRecord` and `cudaStreamWaitEvent`",
            )
        if allocation.offset is not None:
            self.guards.add(allocation, touch)

    def wait(self, *clocks: Clock) -> None:
        """The host waits for that work, sees what kernels have printed, and learns if one has failed."""
        for clock in clocks:
            join(self.streams.host, clock)
        self.guards.lift()
        self.show_printed()
        if self.fault:
            self.is_broken = True
            raise Failure(self.fault)

    def wait_for_all(self) -> None:
        self.wait(*(each.clock for each in self.streams.all))

    def show_printed(self) -> None:
        if self.printed:
            self.wire.print("".join(text for _, text in self.printed))
            self.printed.clear()


def _noun(kind: type) -> str:
    return re.sub(r"\B(?=[A-Z])", " ", kind.__name__).lower()
