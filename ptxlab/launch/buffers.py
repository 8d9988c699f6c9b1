"""Array arguments laid out as C-ordered buffers, and the results copied back into them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.launch.arguments import Arguments, Array, DeviceArray
from ptxlab.launch.plan import Buffer, DeviceMemory, Launch, Pointer, Structure

Download = Callable[[DeviceMemory], np.ndarray]
Upload = Callable[[DeviceMemory, np.ndarray], None]

_OVERLAP_WORK = 100_000  # NumPy's exact overlap test can take exponential time


def lay_out(
    arrays: Mapping[str, Array], download: Download | None = None, tracked: Collection[str] = ()
) -> tuple[dict[str, Pointer], list[Buffer]]:
    """Buffers for the arrays. With `download`, device arrays are copied to the host.

    A buffer may be the argument's own memory.
    """
    buffers: list[Buffer] = []
    pointers: dict[str, Pointer] = {}
    spans = []
    for name, array in arrays.items():
        if isinstance(array, DeviceArray) and download is None:
            pointers[name] = Pointer(name, len(buffers), 0, array.dtype, array.shape)
            buffers.append(Buffer(array.memory))
        else:
            spans.append(_Span.of(name, array, download))
    for group in _overlapping(spans):
        start = group[0].start
        if len({span.start for span in group}) > 1:  # keep each array as aligned as it was
            start -= start % max(math.gcd(span.dtype.itemsize, 16) for span in group)
        for span in group:
            pointers[span.name] = Pointer(span.name, len(buffers), span.start - start, span.dtype, span.shape)
        buffers.append(Buffer(_join(group, start), any(span.name in tracked for span in group)))
    return pointers, buffers


def on_host(launch: Launch, download: Download) -> Launch:
    """The launch with copies of the arrays that are on a GPU, where those that overlap there still do."""
    if not launch.on_device:
        return launch
    arrays: dict[str, Array] = {}
    for each in launch.pointers:
        data = launch.buffers[each.buffer].data
        is_on_gpu = isinstance(data, DeviceMemory)
        arrays[each.name] = DeviceArray(data, each.dtype, each.shape) if is_on_gpu else array_of(each, data)  # type: ignore[arg-type]
    pointers, buffers = lay_out(arrays, download)

    def moved(argument: Any) -> Any:
        if isinstance(argument, Structure):
            return replace(argument, pointers={at: moved(each) for at, each in argument.pointers.items()})
        return pointers[argument.name] if isinstance(argument, Pointer) else argument

    variables = {symbol: moved(each) for symbol, each in launch.variables.items()}
    return replace(launch, arguments=list(map(moved, launch.arguments)), buffers=buffers, variables=variables)


def on_copies(launch: Launch) -> Launch:
    """Whole buffers are copied, so that arguments that overlap still do."""
    return replace(launch, buffers=[replace(buffer, data=np.array(buffer.data)) for buffer in launch.buffers])


def bytes_of(pointer: Pointer, data: np.ndarray) -> np.ndarray:
    """The part of a buffer's `data`, or of a mask over it, that one argument covers."""
    return data[pointer.offset : pointer.offset + math.prod(pointer.shape) * pointer.dtype.itemsize]


def array_of(pointer: Pointer, data: np.ndarray) -> np.ndarray:
    return bytes_of(pointer, data).view(pointer.dtype).reshape(pointer.shape)


def any_byte(pointer: Pointer, mask: np.ndarray) -> np.ndarray:
    """For each element, whether `mask` is set for one of its bytes."""
    flags, size = np.ascontiguousarray(bytes_of(pointer, mask)), pointer.dtype.itemsize
    hit = flags.view(f"u{size}") != 0 if size in (1, 2, 4, 8) else flags.reshape(-1, size).any(axis=1)
    return np.reshape(hit, pointer.shape)


def check_writable(arguments: Arguments) -> None:
    """Refuse arrays that could not take the results."""
    written = {}
    for name, array in arguments.arrays.items():
        param = arguments.params[name]
        if isinstance(array, DeviceArray):
            if array.memory.read_only and param.may_be_written:  # used in place, so there is no telling afterwards
                raise _unwritable(name)
        elif param.stored or param.atomic:
            if not param.guessed and not _writable(array):
                raise _unwritable(name)
            written[name] = array
    for (first, a), (second, b) in itertools.combinations(written.items(), 2):
        if _layout_key(a) != _layout_key(b) and _share_memory(a, b):
            raise ArgumentError(
                f"`{first}` and `{second}` are both written, and overlap in different layouts; pass a copy of one"
            )


def write_back(arguments: Arguments, launch: Launch, results: Sequence[np.ndarray | None], upload: Upload) -> None:
    """Copy `results` into the arguments that the launch changed: all of them, or none."""
    changes: list[tuple[Array, np.ndarray]] = []
    stuck: dict[int, ArgumentError] = {}
    taken = set()
    for pointer in launch.pointers:
        array = arguments.arrays[pointer.name]
        before, after = launch.buffers[pointer.buffer].data, results[pointer.buffer]
        if after is None or after is before or isinstance(before, DeviceMemory):
            continue
        old, new = bytes_of(pointer, before), bytes_of(pointer, after)
        if np.array_equal(old[::4099], new[::4099]) and np.array_equal(old, new):  # a sample mostly settles it
            continue
        if _writable(array):
            changes.append((array, array_of(pointer, after)))
            taken.add(pointer.buffer)
        else:
            stuck[pointer.buffer] = _unwritable(pointer.name)
    for buffer in stuck.keys() - taken:  # a read-only view of a written array changes with it
        raise stuck[buffer]
    for target, values in changes:  # first, since an upload can fail
        if isinstance(target, DeviceArray):
            upload(target.memory, _raw(values))
    try:
        _assign(changes)
    except KeyboardInterrupt:
        _assign(changes)
        raise


def _assign(changes: list[tuple[Array, np.ndarray]]) -> None:
    for target, values in changes:
        if isinstance(target, np.ndarray):
            target[...] = values


@dataclass
class _Span:
    """An array as packed bytes. Spans with equal keys have comparable addresses."""

    name: str
    key: object
    start: int
    data: np.ndarray
    dtype: np.dtype
    shape: tuple[int, ...]

    @staticmethod
    def of(name: str, array: Array, download: Download | None) -> _Span:
        if isinstance(array, DeviceArray):
            assert download is not None
            return _Span(name, "device", array.memory.address, download(array.memory), array.dtype, array.shape)
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        data = _raw(np.ascontiguousarray(array, dtype))
        return _Span(name, _layout_key(array), _address(array), data, dtype, array.shape)

    @property
    def end(self) -> int:
        return self.start + self.data.size


def _raw(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def _layout_key(array: np.ndarray) -> object:
    """Equal for arrays that can share a buffer and still each be C-ordered."""
    if array.flags.c_contiguous:
        return "host" if array.dtype.isnative else array.dtype
    return (_address(array), array.shape, array.strides, array.dtype)


def _overlapping(spans: list[_Span]) -> list[list[_Span]]:
    """Groups in the order of the parameters, so that a launch does not depend on where NumPy put the arrays."""
    groups: list[list[_Span]] = []
    latest: dict[object, list[_Span]] = {}
    for span in sorted(spans, key=lambda span: span.start):
        group = latest.get(span.key)
        if not span.data.size:
            groups.append([span])
        elif group and span.start < max(member.end for member in group):
            group.append(span)
        else:
            latest[span.key] = [span]
            groups.append(latest[span.key])
    order = [span.name for span in spans]
    return sorted(groups, key=lambda group: min(order.index(span.name) for span in group))


def _join(group: list[_Span], start: int) -> np.ndarray:
    if len(group) == 1:
        return group[0].data
    data = np.zeros(max(span.end for span in group) - start, np.uint8)
    for span in group:
        data[span.start - start : span.end - start] = span.data
    return data


def _share_memory(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _writable(array: Array) -> bool:
    if isinstance(array, DeviceArray):
        return not array.memory.read_only
    repeats = array.size and any(n > 1 and stride == 0 for n, stride in zip(array.shape, array.strides, strict=True))
    return not repeats and array.flags.writeable


def _unwritable(name: str) -> ArgumentError:
    return ArgumentError(f"the kernel writes to `{name}`, and that array is read-only or broadcast; pass {name}.copy()")
