"""Turns the return addresses of a call into the line of the user's source that made it."""

from __future__ import annotations

import os
import subprocess

from ptxlab.programs.building import Executable
from ptxlab.programs.sources import Place

_LIBRARIES_START = 1 << 40  # the executable lies below, and shared libraries above


class Places:
    """`addr2line` comes with the linker, so it is wherever the program could be built."""

    def __init__(self, built: Executable) -> None:
        self._built = built
        self._files = {built.full_name(file): file for file in built.files}
        self._known: dict[int, Place | None] = {}
        self._reader: subprocess.Popen[str] | None = None

    def of(self, frames: tuple[int, ...]) -> Place:
        """The innermost place in one of the program's own files."""
        own = (self._at(address) for address in frames if 0 < address < _LIBRARIES_START)
        return next(filter(None, own), Place(self._built.files[0]))

    def close(self) -> None:
        if self._reader is not None:
            self._reader.kill()
            self._reader.communicate()

    def _at(self, address: int) -> Place | None:
        if address not in self._known:
            self._known[address] = None
            for text in self._ask(address):
                path, _, line = text.partition(" (discriminator")[0].strip().rpartition(":")
                if (file := self._files.get(os.path.normpath(path))) and line.isdecimal() and int(line):
                    self._known[address] = Place(file, int(line), len(self._files) > 1)
                    break
        return self._known[address]

    def _ask(self, address: int) -> list[str]:
        """The answer has a line for each inlined call, so a second question, of address 0, marks its end."""
        if self._reader is None:
            command, pipe = ["addr2line", "-a", "-i", "-e", str(self._built.path)], subprocess.PIPE
            self._reader = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, errors="replace", start_new_session=True
            )
        assert self._reader.stdin and self._reader.stdout
        print(hex(address), 0, sep="\n", file=self._reader.stdin, flush=True)
        read, lines = self._reader.stdout.readline, []
        read()
        while (line := read()) and not line.startswith("0x"):
            lines.append(line)
        read()
        return lines
