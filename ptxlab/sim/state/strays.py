"""Words an address that is in no array: the element that it was meant for, or the state space that it belongs to."""

from __future__ import annotations

from ptxlab.sim.state.memory import Memory
from ptxlab.sim.state.regions import WINDOW_BIAS, WINDOWS, Region, space_of


def nearest(memory: Memory, space: str | None, address: int) -> tuple[Region | None, int]:
    """The region that a generic address was most likely meant for, and its offset there."""
    space = space or space_of(address)
    address -= WINDOWS.get(space, 0)
    region = memory.spaces[space].nearest(address)
    return region, address - (region.address if region else 0)


def describe(memory: Memory, space: str | None, given: int, address: int) -> str:
    """`given` is what an instruction on `space` was handed, and `address` the same as a generic address."""
    if memory.explain and space in (None, "global") and (known := memory.explain(address)):
        return known
    region, offset = nearest(memory, space, address)
    if advice := _wrong_space(memory, space, given):
        return f"{space or 'generic'} address {given:#x}, which is {advice}"
    if region is None:
        return f"{space or 'generic'} address {given:#x}, which is in no array"
    if region in memory.heap.usable:
        return memory.heap.describe(address)
    view = region.view_at(offset)
    if region.space == "shared" and not region.size:
        return f"`{view.element(offset)}`, but the launch has no dynamic shared memory; give its bytes with `shared`"
    if 0 <= offset < min(region.size, view.end):
        return f"past the end of `{view.name}`: the access starts at byte {offset} of {region.size}"
    return f"`{view.element(offset)}`, but `{view.name}` has {extents(view.extents or (1,))}"


def extents(shape: tuple[int | str, ...]) -> str:
    if len(shape) > 1:
        return f"the shape {' x '.join(map(str, shape))}"
    return f"{shape[0]} element{'s' * (shape[0] != 1)}"


def _wrong_space(memory: Memory, space: str | None, given: int) -> str | None:
    home, low = space_of(given), given % (1 << 32)
    if space in WINDOWS and (element := _element(memory, space, low ^ WINDOW_BIAS)) and home in (space, "global"):
        return f"the generic address of {element}; convert it with `cvta.to.{space}`, or drop `.{space}`"
    if space not in (None, home) and (element := _element(memory, home, given - WINDOWS.get(home, 0))):
        return f"the generic address of {element} in {home} memory, and no `cvta` makes it a {space} one"
    if home in WINDOWS and space is None and (element := _element(memory, home, low)):
        return f"what `cvta.{home}` makes of an address of {element} that was generic already"
    for meant in WINDOWS if space not in WINDOWS else ():
        if element := _element(memory, meant, given):
            return f"the {meant} address of {element}; the instruction needs `.{meant}`, or `cvta.{meant}` and no space"
    return None


def _element(memory: Memory, space: str, address: int) -> str | None:
    region = memory.spaces[space].nearest(address)
    if region is None or not 0 <= address - region.address < region.size:
        return None
    return f"`{region.element(address - region.address)}`"
