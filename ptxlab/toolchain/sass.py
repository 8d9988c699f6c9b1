"""Machine code as text, each instruction tied to its line of PTX."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ptxlab.base.errors import BackendError
from ptxlab.toolchain import tools

_SECTION = re.compile(r"^\s*\.section\s+\.text\.([^,]+),.*$", re.MULTILINE)
_LINE = re.compile(
    r'^\s*//## File ".nv_debug_ptx_txt[^"]*", line (?P<ptx_line>\d+)'
    r"|^\s*/\*(?P<address>[0-9a-f]+)\*/\s+(?P<instruction>.*?)\s*;"
    r"|^(?!\.text\.)(?P<label>[^\s/]+:)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class SassLine:
    address: int | None  # None for a label
    text: str
    ptx_line: int | None

    def __str__(self) -> str:
        return self.text if self.address is None else f"    /*{self.address:04x}*/  {self.text} ;"


def disassemble(cubin: bytes, entry: str) -> list[SassLine]:
    """The code of `entry`, then that of the functions which it calls."""
    program = tools.find_program("nvdisasm")
    if program is None:
        raise BackendError(tools.missing("nvdisasm"))
    listing = tools.run(program, ["-c", "-gp"], {"kernel.cubin": cubin})
    if listing.data is None:
        raise BackendError(f"nvdisasm failed; it may be older than the assembler:\n{listing.log.strip()}")
    _, *parts = _SECTION.split(listing.data.decode(errors="replace"))
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    reached = [sections.pop(entry)]
    for text in reached:  # which grows, by the functions that it names
        reached.extend(sections.pop(name) for name in re.findall(r"\(([\w$]+)\)", text) if name in sections)
    return [line for text in reached for line in _read_section(text)]


def _read_section(text: str) -> list[SassLine]:
    lines = []
    ptx_line = None
    for match in _LINE.finditer(text):
        if match["ptx_line"]:
            ptx_line = int(match["ptx_line"]) or None
        elif match["label"]:
            lines.append(SassLine(None, match["label"], None))
        else:
            lines.append(SassLine(int(match["address"], 16), " ".join(match["instruction"].split()), ptx_line))
    # What follows the last instruction only pads the section to a cache line.
    while lines and (lines[-1].address is None or lines[-1].text == "NOP"):
        lines.pop()
    return lines
