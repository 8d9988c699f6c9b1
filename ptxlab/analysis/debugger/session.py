"""A place in a launch: a warp and a moment. Slow work is sliced, so that a notebook can show progress and cancel."""

from __future__ import annotations

import math

import numpy as np

from ptxlab.analysis.debugger import following
from ptxlab.analysis.debugger.arrays import ArrayTable, ElementTypes
from ptxlab.analysis.debugger.names import Lanes
from ptxlab.analysis.debugger.replay import Replay
from ptxlab.analysis.debugger.trace import Trace, flags, line_starts
from ptxlab.analysis.debugger.why import Why
from ptxlab.analysis.lines import source_lines
from ptxlab.base.errors import ArgumentError, Dim3, Finding, editor_line
from ptxlab.launch.plan import Launch, Steps
from ptxlab.ptx.effects import Unit
from ptxlab.ptx.tree import Address
from ptxlab.sim.lanes import WARP
from ptxlab.sim.state.layout import ravel
from ptxlab.sim.state.regions import RANK_SHIFT, WINDOWS, space_of


class Session:
    """Call `open` first. `step` counts the instructions that the warp has issued by the moment `time`."""

    def __init__(self, launch: Launch, schedule: int | None = None) -> None:
        self.launch = launch
        self.replay = Replay(launch, schedule)
        self.lines = source_lines(launch)
        self.step = self.time = 0
        self._anchor = 0, 0  # the step and the moment that the warp was selected at

    def open(self, timed_out_at: int | None = None) -> Steps[None]:
        trace, types = Trace(0), ElementTypes()
        yield from self.replay.survey(
            [trace, types] if self.launch.info.language != "builder" else [trace], timed_out_at
        )
        self.arrays = ArrayTable(self.replay, types)
        self._adopt(trace)

    @property
    def block(self) -> int:
        return self.trace.first_thread // self.replay.layout.block_width

    @property
    def warp(self) -> int:
        return self.trace.first_thread % self.replay.layout.block_width // WARP

    @property
    def lanes(self) -> Lanes:
        return Lanes(self.replay, self.trace, self.step, self.time)

    @property
    def ptx_line(self) -> int | None:
        site = self.trace.site(self.step)
        return site.op.line if site else None

    @property
    def active(self) -> np.ndarray:
        return flags(self.trace.active[self.step] if self.step < len(self.trace) else 0)

    def select(self, block: int, warp: int) -> Steps[None]:
        first_thread = block * self.replay.layout.block_width + warp * WARP
        trace = self.trace
        if first_thread != trace.first_thread:
            trace = Trace(first_thread)
            yield from self.replay.watch(trace, *self.replay.span(block))
        self._adopt(trace)

    def __repr__(self) -> str:
        head = f"Debugger of {self.launch.info.name}: block {self.block}, warp {self.warp}"
        line = self.lines.get(self.ptx_line or 0)
        if line is None or self.ptx_line is None:
            return f"{head}, {'has left the kernel' if self.step else 'never starts'}"
        source, ptx = self.launch.info.source.split("\n"), self.launch.ptx.split("\n")
        shown = editor_line(self.launch.info.source, self.ptx_line, is_ptx=True)
        lines = [
            f"{head}, after {self.step:,} of its {self.trace.issued:,} instructions",
            f"  line {editor_line(self.launch.info.source, line)}: {source[line - 1].strip()}",
            f"  PTX line {shown}: {' '.join(ptx[self.ptx_line - 1].split())}",
            f"  lanes: {''.join('#' if each else '.' for each in self.active)}",
        ]
        return "\n".join(lines)

    def move(self, step: int) -> None:
        """To just before a step of the warp, or to the end of the launch once the warp has none left."""
        step = max(0, min(step, self.trace.issued))
        time = self.trace.times[step] - 1 if step < self.trace.issued else self.replay.end
        self.step, self.time = self._anchor if step == self._anchor[0] else (step, time)

    def move_to_time(self, time: int) -> None:
        self.step, self.time = self._anchor = self.trace.step_at(time), time

    def move_by_line(self, direction: int) -> None:
        starts = self.line_starts
        index = starts.searchsorted(self.step, "right" if direction > 0 else "left") - (direction < 0)
        self.move(0 if index < 0 else int(starts[index]) if index < len(starts) else self.trace.issued)

    def visit(self, block: Dim3, thread: Dim3, time: int, ptx_line: int | None) -> Steps[int]:
        """Goes to just before a thread's last run of a PTX line, up to instruction `time`. Gives the thread's lane."""
        warp, lane = divmod(ravel(thread, self.launch.block), WARP)
        yield from self.select(self.replay.layout.block_number(block), warp)
        trace, time = self.trace, min(time, self.replay.end + 1)
        steps = trace.steps_through((op.line == ptx_line for _, op in trace.sites), trace.step_at(time))
        steps = steps[np.asarray(trace.active)[steps] >> lane & 1 != 0]
        self.move_to_time(trace.times[steps[-1]] - 1 if len(steps) else max(0, time - 1))
        return lane

    def visit_finding(self, finding: Finding) -> Steps[int]:
        if finding.block is None or finding.thread is None:
            raise ArgumentError("this finding names no thread")
        stands = finding.kind in ("timeout", "deadlock")
        time = self.replay.end + 1 if stands else finding.time
        return self.visit(finding.block, finding.thread, time, None if stands else finding.ptx_line)

    def starts_of(self, line: int) -> np.ndarray:
        """The steps at which the warp comes to a source line."""
        here = self.trace.steps_through(self.lines[op.line] == line for _, op in self.trace.sites)
        return np.intersect1d(here, self.line_starts, assume_unique=True)

    def memory(self, name: str, time: int | None = None, block: int | None = None) -> np.ndarray:
        """Not a copy. `block` is another of the warp's cluster."""
        time = self.time if time is None else time
        lanes = Lanes(self.replay, self.trace, self.step, time)
        return self.arrays.read(self.arrays[name], lanes, time, block)

    def why(self, name: str, index: tuple[object, ...], time: int, block: int | None = None) -> Steps[Why]:
        """Of the element as it is at a moment or, if nothing has written it by then, as it ends."""
        element = self.arrays.element(name, index)
        thread = self.trace.first_thread + (0 if block is None else block - self.block) * self.replay.layout.block_width
        for moment in dict.fromkeys((time, self.replay.end)):
            write = yield from following.last_write(self.replay, element, thread, moment)
            if write.time:
                break
        view = element.array.view
        flat = (
            element.lane * math.prod(view.shape) + (view.swizzled(element.offset) - view.offset) // view.dtype.itemsize
        )
        value = self.memory(name, moment, block).reshape(-1)[flat]
        if not write.time:
            return Why(element.name, value, None)
        follower = yield from following.record(self.replay, self.arrays, self.lines, write.thread, write.time)
        root = follower.of_element(element, write)
        if root.value is None and root.name == element.name:
            root.value = value
        return Why(element.name, value, root, follower.complete, source=self.launch.info.source)

    def why_held(self, name: str, lane: int) -> Steps[Why]:
        """Of a variable or a register in one lane, as it is now."""
        lanes, thread = self.lanes, self.trace.first_thread + lane
        values, place = lanes[name], lanes.place_of(name)
        if np.ma.getmaskarray(values)[lane]:
            return Why(name, None, None, reason=f"{self.replay.layout.thread_name(thread)} has not set `{name}`")
        value = values.data[lane]
        if not isinstance(place, tuple):
            return Why(name, value, None, reason=f"`{name}` = {value!s} comes with the launch, or is a constant")
        follower = yield from following.record(self.replay, self.arrays, self.lines, thread, self.time)
        root = follower.of_register(*place[:2], thread, value.tobytes())
        return Why(
            name, value, root, follower.complete, f"`{name}` = {value!s} was set too long ago", self.launch.info.source
        )

    def next_access(self, lane: int) -> tuple[str, int, int] | None:
        """The array, the flat index nearest to it, and the block in which a lane is about to load or store."""
        lanes = self.lanes
        operands = lanes.site.op.instruction.operands if lanes.site else ()
        address = next((each for each in operands if isinstance(each, Address) and each.base and not each.extra), None)
        if address is None or address.base is None or lanes.site is None:
            return None
        if lanes.site.op.instruction.opcode == "tcgen05" and lanes.site.op.effects.space is None:
            return None
        held = lanes.find(address.base.name) if address.base.name in lanes.site.op.reads else None
        if (machine := lanes.machine()) is None:
            return None
        memory, space = machine.memory, lanes.site.op.effects.space
        if lanes.site.op.effects.unit is Unit.OUTBOUND and address is not operands[0]:
            space = "shared"
        base = memory.address_of(lanes.frame, address.base.name) if held is None else int(held.data[lane])
        place = (base + address.offset) % (1 << 32 if space in WINDOWS else 1 << 64)
        home = space or space_of(place)
        place -= 0 if space else WINDOWS.get(home, 0)
        block, size = self.block, self.replay.layout.cluster_size
        if home == "shared" and size > 1 and (rank := place >> RANK_SHIFT) < size:
            block, place = block - block % size + rank, place - (rank << RANK_SHIFT)
        region = memory.spaces[home].nearest(place)
        found = None if region is None else self.arrays.nearest(region, place - region.address, lane)
        return found and (*found, block)

    def _adopt(self, trace: Trace) -> None:
        replay = self.replay
        if trace is not getattr(self, "trace", None):
            trace.close(replay.end, replay.at(replay.end) if replay.failure else None)
            self.trace, self.line_starts = trace, line_starts(trace, self.launch.info, self.lines)
        self.move_to_time(self.time)
