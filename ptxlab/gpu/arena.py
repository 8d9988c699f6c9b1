"""Memory that the notebook and the worker share. It has no file name, so it goes when they do, however they end."""

from __future__ import annotations

import contextlib
import mmap
import os
import sys
import tempfile
from collections.abc import Iterator

from ptxlab.base.errors import BackendError


def attach(key: int | str, size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=str(key))
    return mmap.mmap(int(key), size)


class Arena:
    """The notebook's end. The worker must inherit `descriptors`."""

    def __init__(self) -> None:
        self.descriptors = () if sys.platform == "win32" else (_nameless_file(),)

    @contextlib.contextmanager
    def reserve(self, size: int) -> Iterator[tuple[int | str, mmap.mmap]]:
        """`size` bytes for one launch, and the key with which the worker attaches to them."""
        key: int | str = self.descriptors[0] if self.descriptors else f"ptxlab-{os.urandom(16).hex()}"
        try:
            self._resize(size)
            memory = attach(key, size)
        except OSError as error:
            raise BackendError(f"cannot share {size:,} bytes with the GPU worker: {error}") from None
        try:
            yield key, memory
        finally:
            with contextlib.suppress(BufferError):  # after Ctrl-C in mid-copy, the traceback holds a view
                memory.close()
                self._resize(0)

    def _resize(self, size: int) -> None:
        for descriptor in self.descriptors:
            os.ftruncate(descriptor, size)

    def close(self) -> None:
        descriptors, self.descriptors = self.descriptors, ()
        for descriptor in descriptors:
            os.close(descriptor)


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):  # unlike /dev/shm, which containers keep small, it can use all memory
        with contextlib.suppress(OSError):
            return os.memfd_create("ptxlab")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
