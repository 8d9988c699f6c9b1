"""Shares a segment's blocks among the CPU's cores, where the order of the blocks cannot matter.

The run loop posts the segment, takes pieces from the front, and waits only for pieces that a helper has begun. Helpers
take them from the back, so that each core keeps much the same warps in its cache, and leave when they have been idle.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Callable
from concurrent import futures
from functools import cache

import numpy as np

from ptxlab.sim.native import jit
from ptxlab.sim.native.assembly import Function
from ptxlab.sim.native.context import Field, Share
from ptxlab.sim.native.moves import field

_MOST_HELPERS = 3
_PIECES = 16
_LEAST_WORK = 1 << 19  # with less, moving the warps' registers between caches costs more than a helper saves
_IDLE_TURNS = 1000  # about a millisecond


def _place(f: Function, name: Share) -> str:
    return f.at(field(f, Field.SHARING, "ptr"), int(name), "i64")


def _read(f: Function, name: Share, type_: str = "i64") -> str:
    return f.new(f"load atomic {type_}, ptr {_place(f, name)} acquire, align 8")


def _post(f: Function, name: Share, value: str) -> None:
    f.do(f"store atomic {value}, ptr {_place(f, name)} release, align 8")


def _give_way(f: Function) -> None:
    f.new(f"call i32 {_read(f, Share.YIELD, 'ptr')}()")


def _take_pieces(f: Function, from_front: bool, after_each: Callable[[], None] = lambda: None) -> None:
    with f.repeat() as leave:
        ticket = _read(f, Share.TICKET)
        low, high = f.new(f"and i64 {ticket}, 65535"), f.new(f"lshr i64 {ticket}, 16")
        leave(f.new(f"icmp uge i64 {low}, {high}"))
        rest = f.new(f"add i64 {ticket}, {1 if from_front else -65536}")
        swap = f.new(f"cmpxchg ptr {_place(f, Share.TICKET)}, i64 {ticket}, i64 {rest} acq_rel monotonic")
        with f.when(f.new(f"extractvalue {{i64, i1}} {swap}, 1")):
            size, warps = _read(f, Share.PIECE_WARPS), _read(f, Share.WARPS)
            first = f.new(f"mul i64 {low if from_front else f.new(f'sub i64 {high}, 1')}, {size}")
            end = f.call("i64", "llvm.umin.i64", ("i64", f.new(f"add i64 {first}, {size}")), ("i64", warps))
            status = f.new(f"call i32 {_read(f, Share.FUNCTION, 'ptr')}(ptr %context, i64 {first}, i64 {end})")
            f.new(f"atomicrmw or ptr {_place(f, Share.STATUSES)}, i32 {f.new(f'shl i32 1, {status}')} monotonic")
            f.new(f"atomicrmw sub ptr {_place(f, Share.UNFINISHED)}, i64 1 release")
            after_each()


def share(f: Function, function: str, warps: str) -> str:
    """Writes the run loop's part. Gives a bit for each `Status` that a piece has ended with."""
    size = _read(f, Share.PIECE_WARPS)
    last = f.new(f"sub i64 {warps}, 1")
    pieces = f.new(f"add i64 {f.new(f'udiv i64 {last}, {size}')}, 1")
    _post(f, Share.FUNCTION, f"ptr {function}")
    _post(f, Share.WARPS, f"i64 {warps}")
    _post(f, Share.STATUSES, "i32 0")
    _post(f, Share.UNFINISHED, f"i64 {pieces}")
    _post(f, Share.TICKET, f"i64 {f.new(f'shl i64 {pieces}, 16')}")
    _take_pieces(f, from_front=True)
    with f.repeat() as leave:
        leave(f.new(f"icmp eq i64 {_read(f, Share.UNFINISHED)}, 0"))
        _give_way(f)
    return _read(f, Share.STATUSES, "i32")


@cache
def help_routine() -> str:
    def write(name: str, declared: set[str]) -> Function:
        f = Function(name, "i32", "ptr %context", declared)
        idle = f.variable("i64", "0")
        with f.repeat() as leave:
            _take_pieces(f, from_front=False, after_each=lambda: f.do(f"store i64 0, ptr {idle}"))
            f.change("i64", idle, "add", "1")
            leave(f.new(f"icmp sgt i64 {f.new(f'load i64, ptr {idle}')}, {_IDLE_TURNS}"))
            _give_way(f)
        f.give("i32 0")
        return f

    return jit.routine(write)


def helper_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores - 1, _MOST_HELPERS) if os.name == "posix" else 0


@cache
def _pool(process: int) -> futures.ThreadPoolExecutor:
    """A forked process needs its own."""
    return futures.ThreadPoolExecutor(_MOST_HELPERS, "ptxlab helper")


class Helpers:
    def __init__(self, context: np.ndarray, blocks: int) -> None:
        self._context, self._table = context, np.zeros(len(Share), np.int64)
        self._table[Share.PIECE_WARPS] = -(-blocks // _PIECES) * context[Field.BLOCK_WARPS]
        self._calls: list[futures.Future | None] = [None] * (helper_count() if blocks > 1 else 0)
        context[Field.SHARING] = self._table.ctypes.data

    def invite(self) -> None:
        """Those that have left, if the run loop has had enough work to share since it was last asked."""
        sharable, self._context[Field.SHARABLE_WORK] = self._context[Field.SHARABLE_WORK], 0
        if sharable < _LEAST_WORK:
            return
        for number, call in enumerate(self._calls):
            if call is None or call.done():
                self._table[Share.YIELD] = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0
                self._context[Field.HAS_HELPERS] = 1
                with contextlib.suppress(RuntimeError):  # no thread can start, and the run loop does it all
                    self._calls[number] = _pool(os.getpid()).submit(self._help)

    def _help(self) -> None:
        jit.entry(help_routine())(self._context.ctypes.data)  # `self` keeps both tables alive meanwhile
