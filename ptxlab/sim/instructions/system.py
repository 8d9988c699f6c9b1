"""The functions that the driver gives to kernels: `vprintf`, `__assertfail`, `malloc` and `free`."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable

import numpy as np

from ptxlab.sim.state.group import Group
from ptxlab.sim.state.machine import State
from ptxlab.sim.state.regions import WINDOWS, space_of

MAX_PRINTED = 1 << 20
_MAX_FIELD = 4096
_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d+)?(?:\.(\*|\d*))?(hh|h|ll|l|j|z|t|L)?([diouxXcspeEfFgGaA%])")
_INTEGER_BITS = {None: 32, "h": 16, "hh": 8}


class _Thread:
    """Reads one thread's view of memory."""

    def __init__(self, state: State, group: Group, lane: int) -> None:
        self._state, self._group, self._lane = state, group, lane

    def rest(self, address: int, at_least: int) -> np.ndarray:
        """The bytes from a generic address to the end of its region."""
        batch, space = self._group.batch, space_of(address)
        region = batch.memory.spaces[space].nearest(address - WINDOWS.get(space, 0))
        offset = address - WINDOWS.get(space, 0) - (region.address if region else 0)
        if region is None or not 0 <= offset <= region.size - at_least:
            fault = f"prints from address {address:#x}, which is in no array; check the format against the arguments"
            self._state.reporter.stop("out-of-bounds", self._group, fault, self._group.lanes == self._lane)
        start = region.stride * (self._lane if space == "local" else self._lane // batch.block_width)
        return region.data[start + offset : start + region.size]

    def string(self, address: int) -> str:
        """One character for each byte, since widths and precisions count bytes."""
        if not address:
            return "(null)"
        return self.rest(address, 1)[:MAX_PRINTED].tobytes().partition(b"\0")[0].decode("latin-1")


class _Arguments:
    """Values packed one after another, each aligned to its own size."""

    def __init__(self, thread: _Thread, address: int) -> None:
        self._thread, self._address = thread, address
        self.taken = 0

    def take(self, code: str) -> int | float:
        size = struct.calcsize("<" + code)
        self._address += -self._address % size + size
        self.taken += 1
        return struct.unpack("<" + code, self._thread.rest(self._address - size, size)[:size].tobytes())[0]

    def format(self, match: re.Match[str]) -> str:
        flags, width, precision, length, conversion = match.groups()
        if conversion == "%":
            return "%"
        width = int(self.take("i") if width == "*" else width or 0)
        flags += "-" * (width < 0)
        precision = None if precision is None else int(self.take("i") if precision == "*" else precision or 0)
        precision = None if precision is None or precision < 0 else min(precision, _MAX_FIELD)
        prefix, body, zero_fills = self._convert(flags, precision, length, conversion)
        width = min(abs(width), _MAX_FIELD)
        if "-" in flags:
            return (prefix + body).ljust(width)
        return (
            prefix + body.rjust(width - len(prefix), "0")
            if zero_fills and "0" in flags
            else (prefix + body).rjust(width)
        )

    def _convert(self, flags: str, precision: int | None, length: str | None, conversion: str) -> tuple[str, str, bool]:
        """The sign or prefix, the digits, and whether the flag `0` may pad between them."""
        if conversion == "s":
            return "", self._thread.string(int(self.take("Q")))[:precision], False
        if conversion == "c":
            return "", chr(int(self.take("I")) & 0xFF), False
        if conversion == "p":
            address = int(self.take("Q"))
            return "", hex(address) if address else "(nil)", False
        plus = "+" if "+" in flags else " " * (" " in flags)
        if conversion in "diouxX":
            width = _INTEGER_BITS.get(length, 64)
            number = int(self.take("Q" if width == 64 else "I")) % (1 << width)
            return *_integer(number, width, flags, plus, precision, conversion), precision is None
        value = self.take("d")
        sign = "-" if math.copysign(1, value) < 0 else plus
        if conversion in "aA" and math.isfinite(value):
            digits = _hexadecimal(abs(value), precision)
            return (sign + "0x", digits, True) if conversion == "a" else (sign + "0X", digits.upper(), True)
        code = {"a": "f", "A": "F"}.get(conversion, conversion)
        return (
            sign,
            f"%{'#' * ('#' in flags)}.{6 if precision is None else precision}{code}" % abs(value),
            math.isfinite(value),
        )


def _integer(number: int, width: int, flags: str, plus: str, precision: int | None, conversion: str) -> tuple[str, str]:
    prefix = ""
    if conversion in "di":
        prefix, number = ("-", (1 << width) - number) if number >> width - 1 else (plus, number)
    digits = "" if precision == 0 == number else format(number, conversion if conversion in "oxX" else "d")
    digits = digits.rjust(precision or 0, "0")
    if "#" in flags and conversion == "o" and not digits.startswith("0"):
        return "", "0" + digits
    return "0" + conversion if "#" in flags and conversion in "xX" and number else prefix, digits


def _hexadecimal(value: float, precision: int | None) -> str:
    mantissa, exponent = value.hex()[2:].split("p")
    if precision is None:
        return f"{mantissa.rstrip('0').rstrip('.') or 0}p{exponent}"
    digits = format(round(float.fromhex(mantissa) * 16 ** min(precision, 13)), "x").zfill(min(precision, 13) + 1)
    return f"{digits[0]}{'.' * bool(precision)}{digits[1:].ljust(precision, '0')}p{exponent}"


def _as_utf8(text: str) -> str:
    return text.encode("latin-1").decode(errors="replace")


def _print(state: State, group: Group, formats: np.ndarray, buffers: np.ndarray) -> np.ndarray:
    reporter = state.reporter
    counts = np.zeros(len(group.lanes), np.int32)
    for place, (lane, format_, buffer) in enumerate(
        zip(group.lanes.tolist(), formats.tolist(), buffers.tolist(), strict=True)
    ):
        if reporter.stdout_length > MAX_PRINTED:
            break
        thread = _Thread(state, group, lane)
        arguments = _Arguments(thread, buffer)
        text = _as_utf8(_CONVERSION.sub(arguments.format, thread.string(format_))) if format_ else ""
        counts[place] = arguments.taken if format_ else -1
        reporter.stdout.append(text)
        reporter.stdout_length += len(text)
        if reporter.stdout_length > MAX_PRINTED:
            reporter.stdout.append(f"\n[output stops here: the simulator keeps {MAX_PRINTED:,} characters]\n")
    return counts


def _fail(state: State, group: Group, messages: np.ndarray, *_: np.ndarray) -> np.ndarray:
    message = _Thread(state, group, int(group.lanes[0])).string(int(messages[0]))
    state.reporter.stop("assert", group, f"fails an assertion: {_as_utf8(message)}")


def _allocate(state: State, group: Group, sizes: np.ndarray) -> np.ndarray:
    place = f"on {state.reporter.line_name(group.op)}"
    return np.array([state.memory.heap.allocate(size, place) for size in sizes.tolist()], np.uint64)


def _free(state: State, group: Group, addresses: np.ndarray) -> np.ndarray:
    reporter = state.reporter
    faults = [
        state.memory.heap.release(address, f"{reporter.lane_name(lane)} freed them on {reporter.line_name(group.op)}")
        for lane, address in zip(group.lanes.tolist(), addresses.tolist(), strict=True)
    ]
    if any(faults):
        reporter.stop("out-of-bounds", group, next(filter(None, faults)), np.array(list(map(bool, faults))))
    return addresses


# Each with the number of its arguments.
FUNCTIONS: dict[str, tuple[Callable[..., np.ndarray], int]] = {
    "vprintf": (_print, 2),
    "__assertfail": (_fail, 5),
    "malloc": (_allocate, 1),
    "free": (_free, 1),
}
