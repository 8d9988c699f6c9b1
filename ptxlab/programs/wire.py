"""The line to a running program's shim: its calls come in, and orders about its memory go out."""

from __future__ import annotations

import contextlib
import mmap
import os
import select
import socket
import struct
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

STAGE_BYTES = 4 << 20
SHARED_BYTES = 8 << 30  # a sparse file, of which only what is touched takes memory
PAGE = mmap.PAGESIZE

_REQUEST = struct.Struct("<64sQ12QQ64Q")
_COMMAND = struct.Struct("<5Q")


class _Order(IntEnum):
    RETURN, READ, WRITE, MAP, UNMAP, PROTECT, MEASURE, PRINT = range(8)


class Call(NamedTuple):
    name: str
    thread: int
    words: tuple[int, ...]
    frames: tuple[int, ...]


class Gone(Exception):
    """The program has ended."""


class BadAddress(Exception):
    """The program has no such memory."""


class Wire:
    """Both processes map one file. Bytes pass through its start, and the rest is managed and pinned memory."""

    def __init__(self) -> None:
        self.socket, self._theirs = socket.socketpair()
        self._file = os.memfd_create("ptxlab")
        os.ftruncate(self._file, SHARED_BYTES)
        self._map = mmap.mmap(self._file, SHARED_BYTES)
        self.shared = np.frombuffer(self._map, np.uint8)
        self.files = (self._theirs.fileno(), self._file)  # for the program to inherit
        self.on_waiting: tuple[int, Callable[[], bool]] | None = None  # the program's output, and what drains it

    def started(self) -> None:
        self._theirs.close()

    def close(self) -> None:
        self.socket.close()
        self._theirs.close()
        self.discard(0, SHARED_BYTES)
        os.close(self._file)

    def receive(self) -> Call:
        name, thread, *numbers = _REQUEST.unpack(self._take(_REQUEST.size))
        return Call(name.rstrip(b"\0").decode(), thread, tuple(numbers[:12]), tuple(numbers[13 : 13 + numbers[12]]))

    def reply(self, value: int, callback: tuple[int, int, int] = (0, 0, 0)) -> None:
        """`callback` is a function for the program to call before it goes on, with its first and third arguments."""
        self._send(_Order.RETURN, value, *callback)

    def read(self, address: int, size: int) -> np.ndarray:
        if size > STAGE_BYTES and not self._order(_Order.READ, (address + size - 1) % 2**64, 1):
            raise BadAddress(address + size - 1)  # before room is made for a size that is a mistake
        data = np.empty(size, np.uint8)
        for start in range(0, size, STAGE_BYTES):
            part = data[start : start + STAGE_BYTES]
            if not self._order(_Order.READ, address + start, len(part)):
                raise BadAddress(address + start)
            part[:] = self.shared[: len(part)]
        return data

    def write(self, address: int, data: np.ndarray) -> None:
        self._hand_over(_Order.WRITE, address, data)

    def print(self, text: str) -> None:
        """Through the program's own `stdout`, so that the two keep their order."""
        with contextlib.suppress(BadAddress):
            self._hand_over(_Order.PRINT, 0, np.frombuffer(text.encode(errors="replace"), np.uint8))

    def map(self, address: int, size: int, offset: int) -> bool:
        return bool(self._order(_Order.MAP, address, size, offset))

    def unmap(self, address: int, size: int, offset: int) -> None:
        self._order(_Order.UNMAP, address, size)
        self.discard(offset, size)

    def discard(self, offset: int, size: int) -> None:
        with contextlib.suppress(OSError):  # it only saves memory
            self._map.madvise(mmap.MADV_REMOVE, offset, size)

    def protect(self, start: int, end: int, reads: bool = True, writes: bool = True) -> None:
        """Says what the host may do with the whole pages around a range of addresses."""
        first = start // PAGE * PAGE
        self._order(_Order.PROTECT, first, end - first, mmap.PROT_READ * reads | mmap.PROT_WRITE * writes)

    def measure(self, address: int) -> int:
        """The size of what `malloc` or `new` gave at exactly that address; 0 if it is not known."""
        return self._order(_Order.MEASURE, address, 0)

    def _hand_over(self, order: _Order, address: int, data: np.ndarray) -> None:
        for start in range(0, len(data), STAGE_BYTES):
            part = data[start : start + STAGE_BYTES]
            self.shared[: len(part)] = part
            if not self._order(order, address + start, len(part)):
                raise BadAddress(address + start)

    def _order(self, order: _Order, address: int, size: int, extra: int = 0) -> int:
        self._send(order, address, size, extra, 0)
        while order is _Order.PRINT and self.on_waiting:
            output, drain = self.on_waiting
            if self.socket.fileno() in select.select([self.socket.fileno(), output], [], [])[0]:
                break
            if not drain():
                self.on_waiting = None
        return int.from_bytes(self._take(8), "little")

    def _send(self, *words: int) -> None:
        try:
            self.socket.sendall(_COMMAND.pack(*words), socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise Gone from None

    def _take(self, size: int) -> bytes:
        data = b""
        with contextlib.suppress(ConnectionError):
            while len(data) < size and (more := self.socket.recv(size - len(data))):
                data += more
        if len(data) < size:
            raise Gone
        return data
