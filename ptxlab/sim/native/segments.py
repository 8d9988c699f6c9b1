"""Compiles each segment into a function that takes a range of warps through it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ptxlab.sim.lanes import BITS, WARP
from ptxlab.sim.native import screen
from ptxlab.sim.native.accesses import Form, access_routine, update_routine
from ptxlab.sim.native.assembly import Function, element_type
from ptxlab.sim.native.context import Field, Row, Status
from ptxlab.sim.native.driver import SEGMENT_PARAMETERS, pending_at, row_of, send
from ptxlab.sim.native.moves import field, gather, of_warp
from ptxlab.sim.native.plan import ACCESSES, Plan, Segment, set_flag
from ptxlab.sim.native.steps import U32, U64, Input, Kind, Step, qualified
from ptxlab.sim.native.traced import BOOL, Node, walk
from ptxlab.sim.state.scheduler import PATIENCE, QUIET_ROUNDS

_MIXER = 0x5851F42D4C957F2D  # any odd number with bits all over


class SegmentFunction(Function):
    """A warp's registers and position change only once it is through, so it can start the segment again."""

    def __init__(self, plan: Plan, segment: Segment, declared: set[str]) -> None:
        super().__init__(f"segment{segment.number}", "i32", SEGMENT_PARAMETERS, declared)
        self._plan, self._segment = plan, segment
        self._values: dict[str, Any] = {}  # of the registers met so far
        self._given: dict[str, Any] = {}
        self._placed: set[str] = set()
        for name in (Field.FRAMES, Field.INPUTS, Field.READY, Field.BLOCKS, Field.ALIVE):  # outside the loop
            field(self, name, "ptr")
        places = {each: pending_at(self, str(each.number)) for each in (segment, *segment.successors)}
        sums = [self.variable("i64", "0"), self.variable(self.type(U64), "zeroinitializer")] if segment.op.loop else []
        with self.count("%first", "%end") as self._warp:
            here = self.at(places[segment], self._warp, "i32")
            mask = self.new(f"load i32, ptr {here}")
            with self.when(self.new(f"icmp ne i32 {mask}, 0")):
                self._frame = self.at(field(self, Field.FRAMES, "ptr"), self._warp, f"[{plan.frame_size} x i8]")
                self._lanes = self._active = self.flags(mask)
                for step in segment.steps:
                    self._run(step)
                self._keep()
                if sums:
                    self._digest(mask, *sums)
                self.do(f"store i32 0, ptr {here}")
                self._move_on(mask, places)
        if sums:
            self._end_round(*sums)
        self.give("i32 0")

    def _stop_if(self, condition: str, status: Status, detail: int | None = None) -> None:
        with self.when(self.call("i1", "llvm.expect.i1", ("i1", condition), ("i1", "false"))):
            self.do(f"store i64 {self._warp}, ptr {self.at('%context', int(Field.WARP), 'i64')}")
            if detail is not None:
                self.do(f"store i64 {detail}, ptr {self.at('%context', int(Field.DETAIL), 'i64')}")
            self.give(f"i32 {int(status)}")

    def _run(self, step: Step) -> None:
        self._active = self._lanes
        if step.guard:
            self._doubt_unset([node.value.name for node in walk(step.guard) if node.operation == "input"])
            self._active = self._lanes & self._value(step.guard)
        self._doubt_unset(self._plan.reads[step])
        if step.kind is Kind.FORGET and step.address:
            self._active = self._active & (self._value(step.address) != 0)
        else:
            self._place_symbols(step, step.guard is None)
        for flag in map(set_flag, step.unsets):
            self._values[flag] = self._register(flag) & ~self._active
        self._given = {"members": self.spread(self.mask(self._active), U32), "lane": self.lane_numbers()}
        if step.faults:
            self._stop_if(self.any(self._active & self._value(step.faults)), Status.FAULT)
        if step.undefined and self._plan.mode.screens:
            self._stop_if(self.any(self._active & self._value(step.undefined)), Status.DOUBT)
        if step.kind in ACCESSES:
            self._access(step)
        elif step.kind in (Kind.SHUFFLE, Kind.VOTE, Kind.WARP_BARRIER):
            self._meet(step)
        results = {name: self._value(node) for name, node in step.results.items()}
        results |= {set_flag(name): np.ones(1, BOOL) for name in results if name in self._plan.maybe_unset}
        for name, values in results.items():
            self._values[name] = np.where(self._active, values, self._register(name)) if step.guard else values

    def _doubt_unset(self, names: list[str]) -> None:
        for name in names:
            if name in self._plan.maybe_unset and not isinstance(flags := self._register(set_flag(name)), np.ndarray):
                self._stop_if(self.any(self._active & ~flags), Status.DOUBT)

    def _place_symbols(self, step: Step, is_sure: bool) -> None:
        """Stops for Python to give an address to each variable that the step needs, at first or second hand."""
        for name in step.inputs("register"):
            if name in self._plan.recomputed and name not in self._values:
                self._place_symbols(self._plan.recomputed[name], is_sure)
        for name in step.inputs("symbol"):
            if name not in self._placed:
                number = self._plan.inputs.index(Input("symbol", name))
                is_missing = self.pure(f"icmp eq i64 {self._input(number, 'i64')}, 0")
                is_needed = "true" if is_sure else self.any(self._active)
                self._stop_if(self.new(f"and i1 {is_missing}, {is_needed}"), Status.UNPLACED, number)
                self._placed |= {name} if is_sure else set()

    def _value(self, node: Node) -> Any:
        return self.vector(self.emit(node, self._resolve), node.dtype)

    def _resolve(self, node: Node) -> str:
        source: Input = node.value
        if source.kind in ("register", "given"):
            values = self._register(source.name) if source.kind == "register" else self._given[source.name]
            return self.argument(values.view(node.dtype))[1]
        number = self._plan.inputs.index(source)
        if source.kind not in ("thread", "block"):
            return self.argument(self.spread(self._input(number, element_type(node.dtype)), node.dtype))[1]
        block = self.pure(f"zext i32 {self.pure(f'load i32, ptr {of_warp(self, Field.BLOCKS, self._warp)}')} to i64")
        table = self._input(number, "ptr")
        if source.kind == "block":
            return self.argument(self.spread(self.pure(f"load i32, ptr {self.at(table, block, 'i32')}"), U32))[1]
        within = self.pure(f"sub i64 {self._warp}, {self.pure(f'mul i64 {block}, {field(self, Field.BLOCK_WARPS)}')}")
        return self.pure(f"load {self.type(U32)}, ptr {self.at(table, within, f'[{WARP} x i32]')}, align 4")

    def _input(self, number: int, type_: str) -> str:
        return self.pure(f"load {type_}, ptr {self.at(field(self, Field.INPUTS, 'ptr'), number, 'i64')}")

    def _register(self, name: str) -> Any:
        if name not in self._values:
            if name in self._plan.recomputed:
                self._values[name] = self._value(self._plan.recomputed[name].results[name])
            elif name in self._plan.slots:
                self._values[name] = self._held(name)
            else:  # a guarded write to a register that nothing reads
                self._values[name] = np.zeros(1, self._plan.dtypes[name])
        return self._values[name]

    def _held(self, name: str) -> Any:
        offset, dtype = self._plan.slots[name]
        place = self.at(self._frame, offset)
        if dtype == BOOL:
            return self.flags(self.new(f"load i32, ptr {place}"))
        return self.vector(self.new(f"load {self.type(dtype)}, ptr {place}, align 32"), dtype)

    def _keep(self) -> None:
        written = {name for step in self._segment.steps for name in step.results}
        unset = {name for step in self._segment.steps for name in step.unsets}
        names = (self._segment.kept & written) | set(map(set_flag, written | unset))
        for name in sorted(names & self._plan.slots.keys()):
            offset, dtype = self._plan.slots[name]
            merged = np.where(self._lanes, self._values[name], self._held(name))
            value = f"i32 {self.mask(merged)}" if dtype == BOOL else self.typed(merged)
            self.do(f"store {value}, ptr {self.at(self._frame, offset)}, align {4 if dtype == BOOL else 32}")

    def _move_on(self, mask: str, places: dict[Segment, str]) -> None:
        segment, taken = self._segment, self.mask(self._active)
        if segment.target:
            send(self, places[segment.target], str(segment.target.number), self._warp, taken)
        if segment.kind is Kind.EXIT:
            self.change("i32", of_warp(self, Field.ALIVE, self._warp), "xor", taken)
        if segment.onward:
            rest = self.new(f"xor i32 {mask}, {taken}") if segment.kind in (Kind.BRANCH, Kind.EXIT) else mask
            send(self, places[segment.onward], str(segment.onward.number), self._warp, rest)

    def _access(self, step: Step) -> None:
        assert step.address is not None
        plan, mask = self._plan, self.mask(self._active)
        manner = screen.manner_of(step) if step in plan.tracked else None
        shape = step.address.dtype == U64, step.size, step.count, len(step.operands)
        form = Form(
            step.kind,
            step.space,
            *shape,
            plan.mode.screens,
            manner,
            update_routine(step.update) if step.update else None,
        )
        arguments = [("ptr", "%context"), ("i64", str(plan.sites.index(step))), ("i64", self._warp), ("i32", mask)]
        arguments += [self.argument(self._value(node)) for node in (step.address, *step.operands)]
        result = self.call(form.result, access_routine(form), *arguments)
        status = self.new(f"extractvalue {form.result} {result}, 0")
        self.give_if(self.new(f"icmp ne i32 {status}, 0"), f"i32 {status}")
        for number in range(form.results):
            values = self.new(f"extractvalue {form.result} {result}, {number + 1}")
            self._given[f"element {number}"] = self.vector(values, BITS[step.size])
        if plan.mode.screens and plan.has_barriers and step.space in ("global", "shared", None):
            self.change("i32", of_warp(self, Field.TOUCHED, self._warp), "or", mask)

    def _meet(self, step: Step) -> None:
        """Takes only the case in which the lanes have one mask, and it names them and no other lane that is alive."""
        assert step.address is not None
        masks, members = self._value(step.address), self.mask(self._active)
        alive = self.new(f"load i32, ptr {of_warp(self, Field.ALIVE, self._warp)}")
        first = self.spread(self.first_of(masks, members)[1], U32)
        is_odd = (masks != first) | (masks & self.spread(alive, U32) != self._given["members"])
        self._stop_if(self.any(self._active & is_odd), Status.DOUBT)
        operands = list(map(self._value, step.operands))
        if step.kind is Kind.VOTE:
            self._given["ayes"] = self.spread(self.mask(self._active & operands[0]), U32)
        elif step.kind is Kind.SHUFFLE:
            sources = operands[1] & WARP - 1
            if self._plan.mode.screens:
                self._stop_if(self.any(self._active & (self._given["members"] >> sources & 1 == 0)), Status.DOUBT)
            offered = self.variable(*self.argument(np.where(self._active, operands[0], 0)))
            (self._given["element 0"],) = gather(self, offered, sources, self._active, U32, unit=4)
        elif self._plan.mode.screens:
            touched = self.new(f"load i32, ptr {of_warp(self, Field.TOUCHED, self._warp)}")
            with self.when(self.new(f"icmp eq i32 {self.new(f'or i32 {touched}, {alive}')}, {members}")):
                epoch = self.new(f"add i32 {field(self, Field.BARRIERS, 'i32')}, 1")
                self.do(f"store i32 {epoch}, ptr {of_warp(self, Field.WARP_EPOCHS, self._warp)}")

    def _digest(self, mask: str, lanes: str, digest: str) -> None:
        """Adds the warp to two hashes: of the lanes that go round the loop, and of the registers that it changes."""
        assert self._segment.op.loop is not None
        self.change("i64", lanes, "xor", self.new(f"zext i32 {mask} to i64"))
        self.change("i64", lanes, "xor", self.new(f"shl i64 {self._warp}, 32"))
        self.change("i64", lanes, "mul", str(_MIXER))
        self.change("i64", lanes, "xor", self.new(f"lshr i64 {self.new(f'load i64, ptr {lanes}')}, 29"))
        for name in (qualified(self._segment.frame, name) for name in self._segment.op.loop.writes):
            if name in self._segment.live and name in self._plan.slots:
                values = self._register(name).astype(U64)
                mixed = np.where(self._lanes, values + (values << self._plan.slots[name].offset // 4 % 29 + 1), 0)
                self.change(self.type(U64), digest, "add", self.argument(mixed)[1])

    def _end_round(self, lanes: str, digest: str) -> None:
        """The scheduler rests a loop that the same lanes go round for long, or that leaves its registers unchanged."""
        vector = self.new(f"load {self.type(U64)}, ptr {digest}")
        now = {
            Row.LANES: self.new(f"load i64, ptr {lanes}"),
            Row.DIGEST: self.call("i64", f"llvm.vector.reduce.add.v{WARP}i64", (self.type(U64), vector)),
        }
        row, same = row_of(self, str(self._segment.number)), {}
        for name, value in now.items():
            place = self.at(row, int(name), "i64")
            same[name] = self.new(f"icmp eq i64 {self.new(f'load i64, ptr {place}')}, {value}")
            self.do(f"store i64 {value}, ptr {place}")
        place = self.at(row, int(Row.ROUNDS), "i64")
        more = self.new(f"add i64 {self.new(f'load i64, ptr {place}')}, 1")
        rounds = self.new(f"select i1 {same[Row.LANES]}, i64 {more}, i64 0")
        self.do(f"store i64 {rounds}, ptr {place}")
        may_idle = self.new(f"and i1 {same[Row.DIGEST]}, {self.new(f'icmp uge i64 {rounds}, {QUIET_ROUNDS}')}")
        self.give_if(may_idle, f"i32 {int(Status.DOUBT)}")
        assert self._segment.onward is not None
        for inner in self._plan.segments[self._segment.onward.number : self._segment.number]:
            if inner.op.loop:
                self._end_streak(inner)
        with self.when(self.new(f"icmp uge i64 {rounds}, {PATIENCE}")):
            self._end_streak(self._segment)
            self.give(f"i32 {int(Status.RESTS)}")

    def _end_streak(self, end: Segment) -> None:
        self.do(f"store i64 0, ptr {self.at(row_of(self, str(end.number)), int(Row.LANES), 'i64')}")
