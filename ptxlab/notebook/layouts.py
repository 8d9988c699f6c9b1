"""Fragments and tiles as the Layout tab draws them. `js/src/layout/protocol.ts` has the shapes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from ptxlab.analysis.layouts import first_tiles, has_layout
from ptxlab.analysis.lines import source_lines
from ptxlab.analysis.profile.rules import BANK_BYTES, BANKS
from ptxlab.base.info import ArrayInfo
from ptxlab.launch.plan import Launch, Steps
from ptxlab.notebook.result import Json
from ptxlab.ptx.symbols import cpp_name
from ptxlab.ptx.types import TYPES
from ptxlab.sim.code.ops import Holding, Op
from ptxlab.sim.lanes import WARP, WARPGROUP
from ptxlab.sim.machine import lay_out
from ptxlab.sim.state.events import Tile
from ptxlab.sim.values.descriptors import CHUNK, Swizzle

_LINE = BANKS * BANK_BYTES // CHUNK  # chunks, once round the banks
_MOST_ROWS, _MOST_CHUNKS, _MOST_CELLS_ACROSS = 16, 8, 16
_TILE_TITLES = {"box": "box", "rows": "rows", "the copy": "source"}


class Layouts:
    """Of one launch. `listed` has an entry for each instruction or array, which has a picture for each of its parts."""

    def __init__(self) -> None:
        self.listed: list[Json] = []
        self._pictures: list[list[Callable[[], Json]]] = []

    def find(self, launch: Launch, schedule: int | None) -> Steps[None]:
        layout, lines = lay_out(launch, schedule), source_lines(launch)
        ops = sorted((op for op in layout.program.ops() if has_layout(op.instruction)), key=lambda op: op.line)
        tiles = yield from first_tiles(layout, ops)
        for op in ops:
            parts = {f"{role} in registers": partial(_fragment, op, role, held) for role, held in op.matrices.items()}
            for role, tile in tiles.get(op, {}).items():
                parts[f"{_TILE_TITLES.get(role, role)} in shared memory"] = partial(_touched_tile, tile)
            self._add(op.instruction.mnemonic, op.line, lines[op.line], dict(sorted(parts.items())))
        for array in launch.info.arrays.values():
            if array.swizzle:
                self._add(f"the array {array.name}", None, None, {"in shared memory": partial(_declared_tile, array)})

    def picture(self, index: int, part: int) -> Json:
        return self._pictures[index][part]()

    def _add(self, title: str, ptx_line: int | None, line: int | None, parts: dict[str, partial[Json]]) -> None:
        self.listed.append({"title": title, "ptxLine": ptx_line, "line": line, "parts": list(parts)})
        self._pictures.append(list(parts.values()))


def _fragment(op: Op, role: str, holding: Holding) -> Json:
    """A panel for each matrix of the stack, or for each warp of a warpgroup."""
    fragment, (rows, columns) = holding.fragment, holding.fragment.shape[-2:]
    per_register = fragment.positions.shape[1] // len(holding.registers)
    owners = np.full(fragment.shape, -1).reshape(-1, rows, columns)
    lane, element = np.indices(fragment.positions.shape)
    owners.put(fragment.positions, element // per_register * WARP + lane)
    is_stack, warps = len(fragment.shape) == 3, WARPGROUP // WARP if op.effects.whole_warpgroup else 1
    panels: list[Json] = []
    for warp, (number, matrix) in itertools.product(range(warps), enumerate(owners)):
        cells = [cell for row, line in enumerate(matrix.tolist()) for cell in _runs(row, line, warp)]
        title = f"warp {warp}" if warps > 1 else f"{'product' if op.instruction.opcode == 'mma' else role} {number}"
        panels.append({"title": title if is_stack or warps > 1 else "", "firstRow": warp * rows, "cells": cells})
    shown = max(cell["column"] + cell["width"] for cell in panels[0]["cells"])
    holders = "threads of a warpgroup" if warps > 1 else "lanes of a warp"
    what = f"{f'{len(owners)} matrices of ' if len(owners) > 1 else ''}{warps * rows} \u00d7 {columns}"
    count = len(holding.registers)
    caption = (
        f"{what} elements of {fragment.bits} bits, in {count} register{'s' * (count > 1)} of each of the {holders}."
    )
    if role == "tensor memory":
        caption += " Rows are lanes of tensor memory, counted from the address."
    return {
        "kind": "fragment",
        "name": role,
        "caption": caption + f" The first {shown} columns are drawn." * (shown < columns),
        "holder": "thread" if warps > 1 else "lane",
        "registers": [name.partition("@")[0] if name else "a constant" for name in holding.registers],
        "rows": rows,
        "columns": shown,
        "panels": panels,
    }


def _runs(row: int, owners: list[int], warp: int) -> list[Json]:
    """Neighbours in one register are one cell."""
    cells, column = [], 0
    for owner, run in itertools.groupby(owners):
        width = len(list(run))
        if owner >= 0:
            register, lane = divmod(owner, WARP)
            cells.append(
                {"row": row, "column": column, "width": width, "lane": warp * WARP + lane, "register": register}
            )
        column += width
    return cells[:_MOST_CELLS_ACROSS]


def _touched_tile(tile: Tile) -> Json:
    region, (rows, across) = tile.region, tile.chunks.shape
    chunks, name = tile.chunks % (region.stride // CHUNK), cpp_name(region.views[0].name).name
    if tile.role == "rows":
        caption = "The row addresses that the first warp gives: a column for each 8 \u00d7 8 matrix."
        return _tile(name, chunks, region.address, 0, caption)
    axes = "K" if tile.turned else "M" if tile.role == "A" else "N"
    caption = f"{rows} rows of {across * tile.per_chunk} elements, {_under(tile.swizzle)}, on the first run."
    caption += f" There is a row for each step along {axes}." * (tile.role in ("A", "B"))
    return _tile(name, chunks, region.address, tile.per_chunk, caption)


def _declared_tile(array: ArrayInfo) -> Json:
    assert array.shape is not None
    swizzle, (rows, columns) = Swizzle(array.swizzle), array.shape[-2:]
    chunks = swizzle.apply(np.arange(0, rows * array.swizzle, CHUNK)).reshape(rows, -1) // CHUNK
    caption = f"{rows} rows of {columns} elements, {_under(swizzle)}."
    return _tile(array.name, chunks, 0, CHUNK // TYPES[array.type].size, caption)


def _under(swizzle: Swizzle) -> str:
    return f"under a swizzle of {swizzle.span} bytes" if swizzle.lines > 1 else "with no swizzle"


def _tile(name: str, chunks: np.ndarray, address: int, per_chunk: int, caption: str) -> Json:
    """`chunks` count from `address`. Columns are labelled by their first elements, or else as matrices."""
    shown = chunks[:_MOST_ROWS, :_MOST_CHUNKS]
    lines, slots = np.divmod(shown + address // CHUNK, _LINE)
    used, numbers = np.unique(lines, return_inverse=True)
    numbers = numbers.reshape(shown.shape)
    cells = [
        {"row": row, "column": column, "byte": int(chunk) * CHUNK}
        | {"line": int(numbers[row, column]), "slot": int(slots[row, column]), "ways": _ways(shown, row, column)}
        for (row, column), chunk in np.ndenumerate(shown)
    ]
    return {
        "kind": "tile",
        "name": name,
        "caption": caption + " Only its corner is drawn." * (shown.size < chunks.size),
        "rows": shown.shape[0],
        "columns": shown.shape[1],
        "perChunk": per_chunk,
        "lines": (used * _LINE * CHUNK - address).tolist(),
        "cells": cells,
    }


def _ways(chunks: np.ndarray, row: int, column: int) -> int:
    """The passes that the banks need for eight rows of a column, which is what is read together."""
    together = np.unique(chunks[row - row % 8 :, column][:8])
    return int(np.unique(together % _LINE, return_counts=True)[1].max())
