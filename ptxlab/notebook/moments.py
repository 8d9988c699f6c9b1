"""A warp at one moment, as the debugger's tab shows it. `Moment` in `js/src/debug/protocol.ts`."""

from __future__ import annotations

import math

import numpy as np

from ptxlab.analysis.debugger.names import register_type
from ptxlab.analysis.debugger.session import Session
from ptxlab.analysis.debugger.why import Why
from ptxlab.notebook.result import Json
from ptxlab.ptx.constants import WARP_SIZE
from ptxlab.ptx.types import TYPES, type_name

_ROWS = 120
_RECENT_STEPS = 2000
_PICTURED_STEPS = 400
_BARRIERS = ("bar", "barrier")


def describe_place(session: Session) -> Json:
    trace, step, setup = session.trace, session.step, session.replay.layout
    failure, stands = session.replay.failure, step < len(trace)
    threads = range(trace.first_thread, trace.first_thread + int((~session.lanes.absent).sum()))
    return {
        "block": session.block,
        "blocks": setup.grid_size,
        "warp": session.warp,
        "warps": math.ceil(setup.block_size / WARP_SIZE),
        "threads": [setup.thread_name(thread) for thread in threads],
        "step": step,
        "steps": trace.issued,
        "ptxLine": session.ptx_line,
        "line": session.lines.get(session.ptx_line or 0),
        "active": trace.active[step] if stands else 0,
        "enabled": trace.enabled[step] if stands else 0,
        "failure": failure.findings[0].message if failure and session.time == session.replay.end else "",
        "timeline": _timeline(session),
    }


def _timeline(session: Session) -> Json:
    """The steps around this one. The window turns by halves, so it stays put while one steps."""
    trace, half = session.trace, _PICTURED_STEPS // 2
    first = max(0, min((session.step - half // 2) // half * half, len(trace) - _PICTURED_STEPS))
    window = slice(first, first + _PICTURED_STEPS)
    ops = [trace.sites[visit].op for visit in trace.visits[window]]
    return {
        "first": first,
        "active": trace.active[window].tolist(),
        # A branch that is not taken is no idle instruction.
        "enabled": [(trace.active if op.targets else trace.enabled)[at] for at, op in enumerate(ops, first)],
        "barriers": [at for at, op in enumerate(ops) if op.instruction.opcode in _BARRIERS],
    }


def variable_rows(session: Session) -> list[Json]:
    lanes = session.lanes
    given = {param.name for param in session.launch.info.params}
    axes = [f"tid.{axis}" for axis, size in zip("xyz", session.launch.block, strict=True) if size > 1]
    names = [*axes, *sorted(lanes.variables(), key=given.__contains__)]
    rows = [_row(name, "", lanes[name]) for name in names[:_ROWS]]
    return [row for row in rows if any(row["values"])]


def register_rows(session: Session) -> list[Json]:
    """What the next instruction reads, then the others, the last written first."""
    lanes, trace, info = session.lanes, session.trace, session.launch.info
    frame, known = lanes.frame, lanes.frame.routine.body.registers
    recent = (
        trace.sites[visit] for visit in reversed(trace.visits[max(0, session.step - _RECENT_STEPS) : session.step])
    )
    written = [name for site in recent if site.frame.storage == frame.storage for name in site.op.writes]
    reads = lanes.site.op.reads if lanes.site else ()
    names = dict.fromkeys((*written[:1], *reads, *written, *known))
    shown = [name for name in names if name in known and (name in reads or trace.set_lanes(frame, name, session.step))]
    return [
        _row(name, info.variables.get(name, ""), lanes.register(frame, name, register_type(info, frame.routine, name)))
        | {"isRead": name in reads}
        for name in shown[:_ROWS]
    ]


def _row(name: str, variable: str, values: np.ma.MaskedArray) -> Json:
    data = values.data
    if data.dtype.itemsize >= 8 and data.dtype.kind in "uV":  # most often an address
        texts = [hex(int.from_bytes(each.tobytes(), "little")) for each in data]
    else:
        texts = [str(each) for each in (data.tolist() if data.dtype.kind in "iub" else data)]
    unset = np.ma.getmaskarray(values).tolist()
    shown = ["" if masked else text for text, masked in zip(texts, unset, strict=True)]
    return {"name": name, "variable": variable, "type": type_name(data.dtype), "values": shown}


def touched_element(session: Session, lane: int) -> tuple[str, int, int] | None:
    """The array, the flat index and the block in which a lane is about to load or store."""
    lanes, element = session.lanes, session.launch.info.accesses.get(session.ptx_line or 0)
    if element is None or element.array not in session.arrays.by_name or (lanes.site and lanes.site.op.effects.remote):
        return session.next_access(lane)
    array = session.arrays[element.array]
    indices = [
        each if isinstance(each, int) else lanes.register(lanes.frame, each.register, TYPES[each.type]).data[lane]
        for each in element.indices
    ]
    shape = array.view.shape if len(indices) == len(array.view.shape) else (math.prod(array.view.shape),)
    if len(indices) != len(shape) or not math.prod(shape):
        return None
    flat = int(
        np.ravel_multi_index(
            [max(0, min(int(each), size - 1)) for each, size in zip(indices, shape, strict=True)], shape
        )
    )
    return element.array, flat + lane * math.prod(shape) * (array.space == "local"), session.block


def describe_why(why: Why) -> Json:
    links = [
        {
            "depth": depth,
            "opens": opens,
            "result": link.result(),
            "instruction": link.instruction,
            "line": link.line,
            "who": link.thread_name,
        }
        for link, depth, opens in why.rows
    ]
    return {"summary": why.summary() + ("" if why.complete else " Its history is cut short."), "links": links}
