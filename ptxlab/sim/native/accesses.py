"""The routines with which a warp loads, stores and updates memory. They alone touch it, and only after a bounds check.

Each takes the context, its site's number, the warp, the mask, the addresses and any operands. It gives a `Status`,
and then the elements read.
"""

from __future__ import annotations

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ptxlab.sim.lanes import BITS, WARP
from ptxlab.sim.native import jit, screen
from ptxlab.sim.native.assembly import Function, element_type
from ptxlab.sim.native.context import Field, Site, Status
from ptxlab.sim.native.moves import field, gather, scatter
from ptxlab.sim.native.steps import U32, U64, Kind
from ptxlab.sim.native.traced import BOOL, Node


class Form(NamedTuple):
    kind: Kind
    space: str | None
    is_wide: bool  # its addresses have 64 bits
    size: int
    elements: int
    operands: int
    screens: bool
    manner: screen.Manner | None  # None if the screen need not record it
    update: str | None  # the name of an atomic's `update_routine`

    @property
    def results(self) -> int:
        return self.elements if self.kind in (Kind.LOAD, Kind.ATOMIC) else 0

    @property
    def result(self) -> str:
        elements = [f"<{WARP} x i{8 * self.size}>"] * self.results
        return f"{{{', '.join(('i32', *elements))}}}"


@cache
def access_routine(form: Form) -> str:
    return jit.routine(partial(_Access, form))


def update_routine(update: Node) -> str:
    """One lane's atomic update. It gives false for a NaN, whose bits are for the NumPy engine to choose."""
    bits = element_type(BITS[update.dtype.itemsize])

    def write(name: str, declared: set[str]) -> Function:
        f = Function(name, "i32", f"ptr %place, {bits} %operand0, {bits} %operand1, i64 %isglobal", declared, width=1)
        f.do(f"%old = load {bits}, ptr %place, align 1")

        def resolve(node: Node) -> str:
            scalar = "%" + node.value.name.replace(" ", "")
            if node.dtype == BOOL:
                return f.emit(f.spread(f.pure(f"icmp ne i64 {scalar}, 0"), BOOL).node)
            return f.emit(f.spread(scalar, BITS[node.dtype.itemsize]).view(node.dtype).node)

        new = f.vector(f.emit(update, resolve), update.dtype)
        f.do(f"store {f.typed(new)}, ptr %place, align 1")
        is_number = f.new(f"extractelement {f.typed(new == new)}, i32 0")
        f.give(f"i32 {f.new(f'zext i1 {is_number} to i32')}")
        return f

    return jit.routine(write)


class _Access(Function):
    def __init__(self, form: Form, name: str, declared: set[str]) -> None:
        self.width, self._form, self._bits = WARP, form, BITS[form.size]
        dtype = U64 if form.is_wide else U32
        parameters = ["ptr %context", "i64 %number", "i64 %warp", "i32 %mask", f"{self.type(dtype)} %addresses"]
        parameters += [f"{self.type(self._bits)} %operand{number}" for number in range(form.operands)]
        super().__init__(name, form.result, ", ".join(parameters), declared)
        self._site = self.at(field(self, Field.SITES, "ptr"), "%number", f"[{len(Site)} x i64]")
        self._active = self.flags("%mask")
        offsets = self._own_copy(self._checked(self.vector("%addresses", dtype)))
        if form.kind is Kind.FORGET:
            self._forget(offsets)
            return
        if form.screens and form.kind is not Kind.STORE and form.space not in ("const", "param"):
            self._doubt_unwritten(offsets)
        if form.manner:
            self._record(offsets, form.manner)
        data = self._fact(Site.DATA, "ptr")
        operands = [self.vector(f"%operand{number}", self._bits) for number in range(form.operands)]
        found = []
        if form.kind is Kind.LOAD:
            found = gather(self, data, offsets, self._active, self._bits, form.elements)
        elif form.kind is Kind.STORE:
            scatter(self, data, offsets, self._active, operands)
        else:
            found = [self._update(data, offsets, operands)]
        marks = [Site.WRITTEN] * (form.kind is not Kind.LOAD) + [Site.TOUCHED] * (form.space in ("global", None))
        for mark in marks:
            with self.when(self.new(f"icmp ne ptr {(flags := self._fact(mark, 'ptr'))}, null")):
                ones = np.ones(form.size, np.uint8).view(self._bits)
                scatter(self, flags, offsets, self._active, [ones] * form.elements)
        result = "zeroinitializer"
        for number, values in enumerate(found, 1):
            result = self.new(f"insertvalue {form.result} {result}, {self.typed(values)}, {number}")
        self.give(f"{form.result} {result}")

    def _fact(self, fact: Site, type_: str = "i64") -> str:
        return self.pure(f"load {type_}, ptr {self.at(self._site, int(fact), 'i64')}")

    def _stop_if(self, condition: str, status: Status) -> None:
        result = self.new(f"insertvalue {self._form.result} poison, i32 {int(status)}, 0")
        self.give_if(condition, f"{self._form.result} {result}")

    def _checked(self, addresses: Any) -> Any:
        """Offsets into the bound region. Regions are under 2 GB with all their copies."""
        base, limit = (
            self.spread(self._fact(fact, element_type(addresses.dtype)), addresses.dtype)
            for fact in (Site.BASE, Site.LIMIT)
        )
        offsets = addresses - base
        narrow = offsets.astype(U32)
        strays = self._active & ((offsets >= limit) | (narrow & self._form.size * self._form.elements - 1 != 0))
        with self.when(self.any(strays)):
            _, address = self.first_of(addresses.astype(U64), self.mask(strays))
            for place, value in ((Field.DETAIL, "%number"), (Field.WARP, "%warp"), (Field.ADDRESS, address)):
                self.do(f"store i64 {value}, ptr {self.at('%context', int(place), 'i64')}")
            self._stop_if("true", Status.UNBOUND)
        return narrow

    def _own_copy(self, offsets: Any) -> Any:
        if self._form.space in ("shared", None):
            block = self.new(f"load i32, ptr {self.at(field(self, Field.BLOCKS, 'ptr'), '%warp', 'i32')}")
            start = self.new(f"mul i32 {block}, {self._fact(Site.BLOCK_STRIDE, 'i32')}")
            offsets = offsets + self.spread(start, U32)
        if self._form.space in ("local", None):
            lanes = self.spread(self.new("trunc i64 %warp to i32"), U32) * WARP + self.lane_numbers()
            offsets = offsets + lanes * self.spread(self._fact(Site.LANE_STRIDE, "i32"), U32)
        return offsets

    def _doubt_unwritten(self, offsets: Any) -> None:
        written = self._fact(Site.WRITTEN, "ptr")
        starts_unset = self.new(f"icmp ne i64 {self._fact(Site.STARTS_UNSET)}, 0")
        with self.when(self.new(f"and i1 {starts_unset}, {self.new(f'icmp ne ptr {written}, null')}")):
            for flags in gather(self, written, offsets, self._active, self._bits, self._form.elements):
                self._stop_if(self.any(self._active & (flags == 0)), Status.DOUBT)

    def _forget(self, offsets: Any) -> None:
        """Clears the flags of each lane's whole copy, which starts at its offset."""
        with self.count(0, self._fact(Site.LANE_STRIDE), 8) as step:
            places = offsets + self.spread(self.new(f"trunc i64 {step} to i32"), U32)
            scatter(self, self._fact(Site.WRITTEN, "ptr"), places, self._active, [np.zeros(1, U64)])
        self.give(f"{self._form.result} zeroinitializer")

    def _record(self, offsets: Any, manner: screen.Manner) -> None:
        with self.when(self.new(f"icmp ne ptr {(shadow := self._fact(Site.SHADOW, 'ptr'))}, null")):
            shift = self._fact(Site.CELL_SHIFT, "i32")
            cells = offsets >> self.spread(shift, U32)
            parts = self.new(f"lshr i64 {self._form.size * self._form.elements}, {self._fact(Site.CELL_SHIFT)}")
            with self.count(0, parts) as part:
                arguments = [("ptr", "%context"), ("ptr", shadow), ("i64", "%warp"), ("i32", "%mask")]
                arguments.append(self.argument(cells + self.spread(self.new(f"trunc i64 {part} to i32"), U32)))
                clash = self.call("i32", screen.record_routine(manner), *arguments)
                self._stop_if(self.new(f"icmp ne i32 {clash}, 0"), Status.DOUBT)

    def _update(self, data: str, offsets: Any, operands: list[Any]) -> Any:
        """One lane at a time, in order."""
        bits, vector = element_type(self._bits), self.type(self._bits)
        found, left = self.variable(vector, "zeroinitializer"), self.variable("i32", "%mask")
        places = self.variable(*self.argument(offsets))
        held = [self.variable(*self.argument(each)) for each in (operands * 2)[:2]]
        with self.repeat() as leave:
            mask = self.new(f"load i32, ptr {left}")
            leave(self.new(f"icmp eq i32 {mask}, 0"))
            self.change("i32", left, "and", self.new(f"sub i32 {mask}, 1"))
            lane = self.new(f"zext i32 {self.call('i32', 'llvm.cttz.i32', ('i32', mask), ('i1', 'true'))} to i64")
            offset = self.new(f"load i32, ptr {self.at(places, lane, 'i32')}")
            place = self.at(data, self.new(f"zext i32 {offset} to i64"))
            self.do(f"store {bits} {self.new(f'load {bits}, ptr {place}, align 1')}, ptr {self.at(found, lane, bits)}")
            mine = [(bits, self.new(f"load {bits}, ptr {self.at(each, lane, bits)}")) for each in held]
            is_number = self.call(
                "i32", str(self._form.update), ("ptr", place), *mine, ("i64", self._fact(Site.IS_GLOBAL))
            )
            self._stop_if(self.new(f"icmp eq i32 {is_number}, 0"), Status.DOUBT)
        return self.vector(self.new(f"load {vector}, ptr {found}"), self._bits)
