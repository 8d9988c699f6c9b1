"""The compiled run loop, which takes the lowest ready segment as the scheduler takes the lowest rank."""

from __future__ import annotations

from functools import cache, partial

from ptxlab.sim.native import cores, jit
from ptxlab.sim.native.assembly import Function
from ptxlab.sim.native.context import Field, Row, Status
from ptxlab.sim.native.moves import field, of_warp

SEGMENT_PARAMETERS = "ptr %context, i64 %first, i64 %end"
LEAST_SHARED_WORK = 2000
_CALL_WEIGHT = 16  # of going through a segment at all, in warps


def row_of(f: Function, segment: str) -> str:
    return f.at(field(f, Field.SEGMENTS, "ptr"), segment, f"[{len(Row)} x i64]")


def pending_at(f: Function, segment: str) -> str:
    return f.at(field(f, Field.PENDING, "ptr"), f.pure(f"mul i64 {segment}, {field(f, Field.WARPS)}"), "i32")


def send(f: Function, pending: str, segment: str, warp: str, mask: str) -> None:
    """Lanes go to stand at a segment."""
    f.change("i32", f.at(pending, warp, "i32"), "or", mask)
    ready = f.at(field(f, Field.READY, "ptr"), segment)
    is_news = f.new(f"icmp eq i8 {f.new(f'load atomic i8, ptr {ready} monotonic, align 1')}, 0")
    with f.when(f.new(f"select i1 {is_news}, i1 {f.new(f'icmp ne i32 {mask}, 0')}, i1 false")):
        f.do(f"store atomic i8 1, ptr {ready} monotonic, align 1")


def fact(f: Function, row: str, name: Row, type_: str = "i64") -> str:
    return f.new(f"load {type_}, ptr {f.at(row, int(name), 'i64')}")


@cache
def run_routine() -> str:
    return jit.routine(_write_run)


@cache
def barrier_routine() -> str:
    return jit.routine(_write_barrier)


@cache
def stopping_routine(status: Status) -> str:
    return jit.routine(partial(_write_stop, status))


def _write_stop(status: Status, name: str, declared: set[str]) -> Function:
    f = Function(name, "i32", SEGMENT_PARAMETERS, declared)
    f.give(f"i32 {int(status)}")
    return f


def _write_run(name: str, declared: set[str]) -> Function:
    f = Function(name, "i32", "ptr %context", declared)
    time, fuel, current, barriers = (
        f.at("%context", int(each), "i64") for each in (Field.TIME, Field.FUEL, Field.SEGMENT, Field.BARRIERS)
    )
    ready, count = field(f, Field.READY, "ptr"), field(f, Field.SEGMENT_COUNT)
    until, warps = field(f, Field.UNTIL), field(f, Field.WARPS)
    cursor = f.variable("i64", "0")
    with f.repeat() as leave:
        segment = f.new(f"load i64, ptr {cursor}")
        leave(f.new(f"icmp eq i64 {segment}, {count}"))
        f.change("i64", cursor, "add", "1")
        with f.when(f.new(f"icmp ne i8 {f.new(f'load i8, ptr {f.at(ready, segment)}')}, 0")):
            row, before = row_of(f, segment), f.new(f"load i64, ptr {time}")
            after = f.new(f"add i64 {before}, {fact(f, row, Row.LENGTH)}")
            f.do(f"store i64 {segment}, ptr {current}")
            is_over = f.new(f"icmp sgt i64 {fact(f, row, Row.ROOM)}, {f.new(f'sub i64 {until}, {before}')}")
            f.give_if(is_over, f"i32 {int(Status.AT_LIMIT)}")
            work = f.new(f"mul i64 {fact(f, row, Row.WEIGHT)}, {warps}")
            _run_segment(f, row, warps, work)
            f.do(f"store i8 0, ptr {f.at(ready, segment)}")
            f.do(f"store i64 {after}, ptr {time}")
            f.do(f"store i64 {fact(f, row, Row.RESUME)}, ptr {cursor}")
            f.change("i64", barriers, "add", fact(f, row, Row.IS_BARRIER))
            f.change("i64", fuel, "sub", f.new(f"add i64 {work}, {_CALL_WEIGHT}"))
            is_spent = f.new(f"icmp slt i64 {f.new(f'load i64, ptr {fuel}')}, 0")
            pauses = f.new(f"icmp ne i64 {fact(f, row, Row.PAUSES)}, 0")
            f.give_if(f.new(f"or i1 {is_spent}, {pauses}"), f"i32 {int(Status.PAUSED)}")
    f.give(f"i32 {int(Status.DONE)}")
    return f


def _run_segment(f: Function, row: str, warps: str, work: str) -> None:
    function, statuses = fact(f, row, Row.FUNCTION, "ptr"), f.variable("i32", "0")
    sharable_work = f.new(f"mul i64 {work}, {fact(f, row, Row.IS_SHARABLE)}")
    with f.when(f.new(f"icmp sgt i64 {sharable_work}, {LEAST_SHARED_WORK}")):
        f.change("i64", f.at("%context", int(Field.SHARABLE_WORK), "i64"), "add", work)
        with f.when(f.new(f"icmp ne i64 {field(f, Field.HAS_HELPERS)}, 0")):
            f.do(f"store i32 {cores.share(f, function, warps)}, ptr {statuses}")
    found = f.new(f"load i32, ptr {statuses}")
    f.give_if(f.new(f"icmp uge i32 {found}, {1 << Status.DOUBT}"), f"i32 {int(Status.DOUBT)}")
    # Warps that stopped in a piece stop again here, and then in their order.
    with f.when(f.new(f"icmp ne i32 {found}, {1 << Status.DONE}")):
        status = f.new(f"call i32 {function}(ptr %context, i64 0, i64 {warps})")
        f.give_if(f.new(f"icmp ne i32 {status}, 0"), f"i32 {status}")


def _write_barrier(name: str, declared: set[str]) -> Function:
    """It lets blocks through only if each is there with all its lanes or with none."""
    f = Function(name, "i32", SEGMENT_PARAMETERS, declared)
    segment, block_warps = field(f, Field.SEGMENT), field(f, Field.BLOCK_WARPS)
    onward = fact(f, row_of(f, segment), Row.ONWARD)
    here, there = pending_at(f, segment), pending_at(f, onward)
    epoch = f.new(f"add i32 {field(f, Field.BARRIERS, 'i32')}, 1")
    for is_moving in (False, True):
        with f.count("%first", "%end", block_warps) as start:
            end = f.new(f"add i64 {start}, {block_warps}")
            present, absent, unshown = (f.variable("i32", "0") for _ in range(3))
            with f.count(start, end) as warp:
                places = f.at(here, warp, "i32"), of_warp(f, Field.ALIVE, warp), of_warp(f, Field.TOUCHED, warp)
                mask, alive, touched = (f.new(f"load i32, ptr {place}") for place in places)
                f.change("i32", present, "or", mask)
                f.change("i32", absent, "or", f.new(f"xor i32 {mask}, {alive}"))
                f.change("i32", unshown, "or", f.new(f"and i32 {touched}, {f.new(f'xor i32 {alive}, -1')}"))
            present, absent, unshown = (
                f.new(f"icmp ne i32 {f.new(f'load i32, ptr {each}')}, 0") for each in (present, absent, unshown)
            )
            with f.when(present):
                if not is_moving:
                    f.give_if(absent, f"i32 {int(Status.UNEVEN)}")
                    f.give_if(unshown, f"i32 {int(Status.DOUBT)}")  # a barrier orders nothing of a thread that has left
                    continue
                with f.count(start, end) as warp:
                    send(f, there, onward, warp, f.new(f"load i32, ptr {f.at(here, warp, 'i32')}"))
                    for place in (f.at(here, warp, "i32"), of_warp(f, Field.TOUCHED, warp)):
                        f.do(f"store i32 0, ptr {place}")
                    f.do(f"store i32 {epoch}, ptr {of_warp(f, Field.BLOCK_EPOCHS, warp)}")
    f.give("i32 0")
    return f
