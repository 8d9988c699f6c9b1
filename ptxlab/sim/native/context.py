"""The tables that Python and compiled code share. Each is an array of 64-bit words, which may be addresses."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import NamedTuple


class Mode(NamedTuple):
    """What the code is compiled for."""

    screens: bool = False  # it makes sure that the checks would find nothing
    keeps_registers: bool = False  # even those that nothing will read


class _Numbered(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Status(_Numbered):
    """Why compiled code returns. A warp that has not finished its segment has changed nothing that matters."""

    DONE = auto()
    PAUSED = auto()  # its fuel has run out, or Python asked to see the segment's end
    AT_LIMIT = auto()  # the next segment would go past `UNTIL`
    UNBOUND = auto()  # access number `DETAIL` points outside the region that it is bound to, at `ADDRESS`
    UNPLACED = auto()  # input number `DETAIL` is a variable that has no address yet
    CALLBACK = auto()
    FOREIGN = auto()
    UNEVEN = auto()  # only part of a block is at a barrier
    RESTS = auto()  # the same lanes have gone round a loop so often that the scheduler lets the others run
    FAULT = auto()  # the NumPy engine should stop the launch in this segment
    DOUBT = auto()  # only the NumPy engine can say what happens


class Field(_Numbered):
    """Of the context, which every compiled function takes."""

    TIME = auto()
    UNTIL = auto()
    FUEL = auto()
    SEGMENT = auto()
    WARP = auto()
    DETAIL = auto()
    ADDRESS = auto()
    WARPS = auto()
    BLOCK_WARPS = auto()
    FIRST_THREAD = auto()
    BARRIERS = auto()  # passed so far by any block or warp, which is the screen's clock
    SEGMENT_COUNT = auto()
    SHARABLE_WORK = auto()  # the part of the spent fuel that cores could share
    HAS_HELPERS = auto()
    # Addresses of tables. The first four have a row for each segment, input or access.
    SEGMENTS = auto()
    READY = auto()  # bytes: whether any lane stands at the segment
    INPUTS = auto()
    SITES = auto()
    PENDING = auto()  # for each segment and warp, the mask of the lanes that stand there
    FRAMES = auto()  # this and the rest have a row for each warp
    ALIVE = auto()
    BLOCKS = auto()
    TOUCHED = auto()  # the lanes that have accessed memory since their last block barrier
    BLOCK_EPOCHS = auto()  # `BARRIERS` just after the last barrier of the block
    WARP_EPOCHS = auto()
    SHARING = auto()  # the `Share` table


class Row(_Numbered):
    """Of a segment."""

    FUNCTION = auto()
    LENGTH = auto()
    ROOM = auto()  # that it needs before `UNTIL`
    WEIGHT = auto()
    RESUME = auto()  # the lowest segment that may be ready after it
    ONWARD = auto()
    IS_BARRIER = auto()
    PAUSES = auto()
    IS_SHARABLE = auto()  # its blocks may run in any order
    ROUNDS = auto()  # this and the next two follow a loop that might be waiting for another thread
    LANES = auto()
    DIGEST = auto()


class Share(_Numbered):
    """Of the segment that several cores are working on."""

    TICKET = auto()  # the range of pieces that nobody has taken, in two fields of 16 bits
    UNFINISHED = auto()
    STATUSES = auto()
    FUNCTION = auto()
    WARPS = auto()
    PIECE_WARPS = auto()  # whole blocks
    YIELD = auto()  # the address of `sched_yield`


class Site(_Numbered):
    """Of an instruction that accesses memory: the region that it last pointed into."""

    BASE = auto()
    LIMIT = auto()  # offsets below it are inside. It is 0 until the site is bound
    DATA = auto()
    BLOCK_STRIDE = auto()
    LANE_STRIDE = auto()
    WRITTEN = auto()  # a flag for each byte, or 0
    IS_GLOBAL = auto()
    SHADOW = auto()  # the screen's word for each cell, or 0
    CELL_SHIFT = auto()
    STARTS_UNSET = auto()  # a byte that is not `WRITTEN` holds no value
    TOUCHED = auto()  # a flag for each byte that this kind of access has touched, or 0
