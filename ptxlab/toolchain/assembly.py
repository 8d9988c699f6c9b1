"""What ptxas makes of a kernel: its registers, spills, shared memory and machine code."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Iterable, Sequence
from types import ModuleType

from ptxlab.base.errors import ArgumentError, BackendError, CompileError, Error
from ptxlab.toolchain import tools
from ptxlab.toolchain.occupancy import Occupancy, occupancy
from ptxlab.toolchain.sass import SassLine, disassemble

_FILE = "kernel.ptx"
_OLDEST_TARGET = 75
_RESERVED_SHARED = 1024  # for sm_90 alone, the linker counts the system's share of a block's shared memory too
_TOO_NEW = re.compile(r"Unsupported \.version|not defined for option 'gpu-name'|Unsupported \.target")


class Cubin:
    """A kernel assembled for one architecture."""

    def __init__(self, arch: str, entry: str, cubin: bytes, log: str) -> None:
        self.arch = arch
        self._entry = entry
        self._cubin = cubin
        name = re.escape(entry)
        own = re.search(rf"entry function '{name}'.*?Used [^\n]*", log, re.DOTALL)
        if own is None:
            raise ArgumentError(f"the PTX has no entry named `{entry}`")
        self.registers = _figure("registers", own[0])
        self.shared_bytes = _figure("bytes smem", own[0])
        self.spill_bytes = _spills(log, entry)
        self.stack_bytes = _figure("bytes stack frame", own[0])
        self._barriers = _figure("barriers", own[0])
        # nvJitLink assembles each function apart, so that only its linker knows what callees and shared arrays add.
        if linked := re.search(rf"Function properties for '{name}':\n(.*)", log):
            self.registers = _figure("registers", linked[1])
            reserved = _RESERVED_SHARED if arch.startswith("sm_90") else 0
            self.shared_bytes = max(self.shared_bytes, _figure("bytes smem", linked[1]) - reserved)

    @functools.cached_property
    def instructions(self) -> list[SassLine]:
        return disassemble(self._cubin, self._entry)

    @property
    def sass(self) -> str:
        """The machine code, with the PTX line of each instruction."""
        return "".join(
            f"{line!s:<72} // PTX line {line.ptx_line}\n" if line.ptx_line else f"{line}\n"
            for line in self.instructions
        )

    def occupancy(self, block: int | Sequence[int], shared: int = 0) -> Occupancy:
        try:
            extents = [operator.index(extent) for extent in (block if isinstance(block, Iterable) else [block])]
            valid = 1 <= len(extents) <= 3 and min(extents) > 0 and operator.index(shared) >= 0
        except TypeError:
            valid = False
        if not valid:
            raise ArgumentError(
                f"occupancy needs a block of one to three positive integers and a count of shared bytes, "
                f"not {block!r} and {shared!r}"
            )
        return occupancy(self.arch, math.prod(extents), self.registers, self.shared_bytes + shared, self._barriers)

    def __repr__(self) -> str:
        return (
            f"<Assembly of {self._entry} for {self.arch}: {self.registers} registers, "
            f"{self.spill_bytes} bytes spilled, {self.shared_bytes} bytes of shared memory>"
        )


class Assembly:
    """What ptxas made of a kernel."""

    def __init__(self, cubin: Cubin) -> None:
        self._cubin = cubin
        self.arch, self.registers = cubin.arch, cubin.registers
        self.spill_bytes, self.shared_bytes = cubin.spill_bytes, cubin.shared_bytes

    @property
    def sass(self) -> str:
        return self._cubin.sass

    def occupancy(self, block: int | Sequence[int], shared: int = 0) -> float:
        """The share of a multiprocessor's warps that blocks of this shape can fill, with `shared` dynamic bytes."""
        fit = self._cubin.occupancy(block, shared)
        return fit.warps / fit.max_warps

    def __repr__(self) -> str:
        return repr(self._cubin)


def _figure(unit: str, text: str) -> int:
    match = re.search(rf"(\d+) {unit}", text)
    return int(match[1]) if match else 0


def _spills(log: str, entry: str) -> int:
    other_entries = set(re.findall(r"entry function '(.*?)'", log)) - {entry}
    functions = re.findall(r"Function properties for (\S+)\s.*?(\d+) bytes spill stores", log)
    return sum(int(size) for name, size in functions if name not in other_entries)


def assemble(ptx: str, entry: str, arch: str | None = None) -> Assembly:
    return Assembly(build_cubin(ptx, entry, arch))


def build_cubin(ptx: str, entry: str, arch: str | None) -> Cubin:
    """Assemble for `arch`, by default the PTX's own target. A `CompileError` has a line of the PTX."""
    arch = _own_target(ptx) if arch is None else tools.check_arch(arch)
    product = _assemble(ptx.encode("ascii", "replace"), entry, arch)
    if product.data is None:
        raise _error(product.log, ptx, arch)
    return Cubin(arch, entry, product.data, product.log)


def _own_target(ptx: str) -> str:
    target = re.search(r"\.target\s+(sm_(\d+)[af]?)", ptx)
    return target[1] if target and int(target[2]) >= _OLDEST_TARGET else f"sm_{_OLDEST_TARGET}"


def _assemble(ptx: bytes, entry: str, arch: str) -> tools.Product:
    """ptxas comes first, because like the driver it optimises across calls."""
    product = None
    if ptxas := tools.find_program("ptxas"):
        options = [f"-arch={arch}", "-v", "-lineinfo", f"--entry={entry}"]
        product = tools.run(ptxas, options, {_FILE: ptx}, "kernel.cubin")
        if product.data is not None or not _TOO_NEW.search(product.log):
            return product
    if nvjitlink := tools.load_library("nvjitlink"):
        return _link(nvjitlink, ptx, arch)
    if product is None:
        raise BackendError(tools.missing("ptxas or nvJitLink"))
    return product


def _link(nvjitlink: ModuleType, ptx: bytes, arch: str) -> tools.Product:
    options = [f"-arch={arch}", "-Xptxas=-v", "-verbose", "-lineinfo", "-no-cache"]
    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError:
        return tools.Product(None, f"fatal : '{arch}' is not defined for option 'gpu-name'")

    def read(what: str) -> bytes:
        data = bytearray(getattr(nvjitlink, f"get_{what}_size")(linker))
        if data:
            getattr(nvjitlink, f"get_{what}")(linker, data)
        return bytes(data)

    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx, len(ptx), _FILE)
        nvjitlink.complete(linker)
        return tools.Product(read("linked_cubin"), read("info_log").decode(errors="replace"))
    except nvjitlink.nvJitLinkError as error:
        return tools.Product(None, read("error_log").rstrip(b"\0").decode(errors="replace") or str(error))
    finally:
        nvjitlink.destroy(linker)


def _error(log: str, ptx: str, arch: str) -> Error:
    if "'gpu-name'" in log:
        return BackendError(f"the installed assembler does not know {arch}; choose another, such as sm_80 or sm_90")
    if _TOO_NEW.search(log):
        return BackendError(f"{tools.missing('an assembler as new as the PTX')}\n{log.strip()}")
    if re.search(r"higher than default SM version|cannot be compiled (for|to)", log):
        target = _own_target(ptx)
        return ArgumentError(f"the kernel's target is {target}, so it cannot be assembled for {arch}; choose {target}")
    if located := re.search(r"line (\d+); (?:error|fatal)\s*: (.*)", log):
        return CompileError(f"ptxas: {located[2].strip()}", int(located[1]), source=ptx)
    return CompileError("\n".join(line for line in log.splitlines() if not re.match(r"(ptxas )?info", line)))
