"""Builds `shim.cpp` once for each release of CUDA, and reads that release's layouts and numbers from it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import platform
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from ptxlab.base.errors import BackendError
from ptxlab.launch.plan import Steps
from ptxlab.programs.processes import run_tools

_OBJECT, _TABLES = "shim.o", "shim.json"
_WORDS = [f"a{number}" for number in range(12)]


class Abi:
    """The runtime's structs and enumerations. A struct goes by its member's name in `described.cpp`."""

    def __init__(self, tables: dict[str, Any]) -> None:
        self._fields: dict[str, tuple[int, int]] = tables["fields"]  # "launch.gridDim.x" -> offset and size
        self.numbers: dict[str, dict[str, int]] = tables["enums"]  # by the enumeration's name
        self.names = {enum: {value: name for name, value in each.items()} for enum, each in self.numbers.items()}

    def size(self, struct: str) -> int:
        return self._fields[struct][1]

    def field(self, struct: str, name: str, data: bytes) -> bytes:
        offset, size = self._fields[f"{struct}.{name}"]
        return data[offset : offset + size]

    def number(self, struct: str, name: str, data: bytes) -> int:
        return int.from_bytes(self.field(struct, name, data), "little")

    def pack(self, struct: str, values: Mapping[str, int | bytes | tuple[int, ...]]) -> bytes:
        """Members that this release lacks are left out, and those that `values` lacks are zero."""
        data = bytearray(self.size(struct))
        for name, value in values.items():
            offset, size = self._fields.get(f"{struct}.{name}", (0, 0))
            if size and not isinstance(value, bytes):
                parts = value if isinstance(value, tuple) else (value,)
                value = b"".join(each.to_bytes(size // len(parts), "little", signed=each < 0) for each in parts)
            if size and isinstance(value, bytes):
                data[offset : offset + size] = value.ljust(size, b"\0")
        return bytes(data)


def provide(nvcc: str, folder: Path) -> Steps[tuple[Path, Abi]]:
    """Put the shim's object file into `folder`, from the user's cache if it is there."""
    sources = {name: (resources.files(__package__) / name).read_bytes() for name in ("shim.cpp", "described.cpp")}
    compiler = Path(nvcc).resolve()
    key = hashlib.sha256(f"{sources} {compiler} {compiler.stat().st_mtime} {platform.machine()}".encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ptxlab", f"shim-{key.hexdigest()[:16]}")
    try:
        shutil.copyfile(cache / _OBJECT, folder / _OBJECT)
        return folder / _OBJECT, Abi(json.loads((cache / _TABLES).read_bytes()))
    except (OSError, ValueError):
        pass
    for name, source in sources.items():
        (folder / name).write_bytes(source)
    for built in (yield from run_tools(*(([nvcc, "-c", "-g", "-O1", name], folder) for name in sources))):
        if built.data is None:
            raise BackendError(f"nvcc cannot compile ptxlab's stand-in for the CUDA runtime\n{built.log}")
    tables = _read_tables(folder / "described.o")
    with contextlib.suppress(OSError):  # with no cache it is built each time
        cache.mkdir(parents=True, exist_ok=True)
        for name, data in ((_OBJECT, (folder / _OBJECT).read_bytes()), (_TABLES, json.dumps(tables).encode())):
            with tempfile.NamedTemporaryFile(dir=cache, delete=False) as file:
                file.write(data)
            os.replace(file.name, cache / name)
    return folder / _OBJECT, Abi(tables)


def stubs(names: Iterable[str]) -> str:
    """C that forwards each of those functions. Passing on more words than a call has does no harm."""
    parameters, words = ", ".join(f"u64 {each}" for each in _WORDS), ", ".join(_WORDS)
    lines = ["typedef unsigned long u64;", "u64 ptxlab_call(const char *, const u64 *);"]
    lines += [f'u64 {name}({parameters}) {{ return ptxlab_call("{name}", (u64[]){{{words}}}); }}' for name in names]
    return "\n".join(lines) + "\n"


def _read_tables(path: Path) -> dict[str, Any]:
    from elftools.elf.elffile import ELFFile

    tables: dict[str, Any] = {"fields": {}, "enums": {}}
    with path.open("rb") as file:
        top = next(ELFFile(file).get_dwarf_info().iter_CUs()).get_top_DIE()
        described = next(die for die in top.iter_children() if _name(die) == "Described")
        for name, type_, _ in _members(described):
            _describe(name, type_, 0, tables)
    return tables


def _describe(name: str, type_: Any, offset: int, tables: dict[str, Any]) -> None:
    tables["fields"][name] = offset, _size(type_)
    if type_.tag == "DW_TAG_enumeration_type":
        values = {_name(each): each.attributes["DW_AT_const_value"].value for each in type_.iter_children()}
        tables["enums"][_name(type_)] = values
    for member, inner, start in _members(type_):
        _describe(f"{name}.{member}", inner, offset + start, tables)


def _members(die: Any) -> Iterator[tuple[str, Any, int]]:
    for each in die.iter_children():
        if each.tag == "DW_TAG_member":
            location = each.attributes.get("DW_AT_data_member_location")
            yield _name(each), _type(each), location.value if location else 0


def _type(die: Any) -> Any:
    die = die.get_DIE_from_attribute("DW_AT_type")
    return _type(die) if die.tag in ("DW_TAG_typedef", "DW_TAG_const_type") else die


def _size(type_: Any) -> int:
    if type_.tag != "DW_TAG_array_type":
        return type_.attributes["DW_AT_byte_size"].value if "DW_AT_byte_size" in type_.attributes else 8
    bounds = next(type_.iter_children()).attributes
    count = bounds["DW_AT_count"].value if "DW_AT_count" in bounds else bounds["DW_AT_upper_bound"].value + 1
    return count * _size(_type(type_))


def _name(die: Any) -> str:
    return die.attributes["DW_AT_name"].value.decode() if "DW_AT_name" in die.attributes else ""
