"""The names and types of a CUDA source, read from the DWARF that a debug build leaves in its PTX."""

from __future__ import annotations

import inspect
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from ptxlab.ptx.layout import notes, opaque, pointee, pointer_to
from ptxlab.ptx.types import TYPES

_SECTION = re.compile(r"\.section\s+(\.debug_(?:info|abbrev))\s*\{([^}]*)\}")
_DATA = re.compile(r"^\s*\.b(\d+)\s+([^\n/]*)", re.MULTILINE)
_KINDS = {2: "b", 4: "f", 5: "i", 6: "i", 7: "u", 8: "u", 16: "u"}  # by DW_ATE encoding
_HALVES = {"__half": "f16", "__nv_bfloat16": "bf16"}
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type")
_STRUCTS = ("DW_TAG_structure_type", "DW_TAG_class_type")
_LOCAL_MEMORY = 6  # a DW_AT_address_class

DIE = Any


@dataclass(frozen=True)
class Declaration:
    name: str  # empty for an unnamed parameter
    dtype: np.dtype  # as `ptxlab.ptx.layout` describes
    in_memory: bool = False  # of a local: it is not held in a register


@dataclass
class Declarations:
    parameters: dict[str, list[Declaration]] = field(default_factory=dict)  # by the function's symbol
    variables: dict[str, Declaration] = field(default_factory=dict)  # by symbol
    locals: defaultdict[str, list[Declaration]] = field(default_factory=lambda: defaultdict(list))  # by function


def read_declarations(debug_ptx: str) -> Declarations:
    sections = {f"{name[1:]}_sec": _section(name, body) for name, body in _SECTION.findall(debug_ptx)}
    found = Declarations()
    if sections:
        absent = dict.fromkeys(list(inspect.signature(DWARFInfo).parameters)[1:])
        for unit in DWARFInfo(DwarfConfig(True, "x64", 8), **absent | sections).iter_CUs():
            _collect(unit.get_top_DIE(), "", found, _Types())
    return found


def _section(name: str, body: str) -> DebugSectionDescriptor:
    """Labels become zero: symbols are told by their linkage names, and addresses are not needed."""
    data = bytearray()
    for bits, values in _DATA.findall(body):
        for value in map(str.strip, values.split(",")):
            number = int(value, 0) if value[0] in "-0123456789" else 0
            data += (number % (1 << int(bits))).to_bytes(int(bits) // 8, "little")
    return DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)


def _collect(scope: DIE, function: str, found: Declarations, types: _Types) -> None:
    for die in scope.iter_children():
        symbol = _text(die, "MIPS_linkage_name") or _text(die, "linkage_name")
        if die.tag == "DW_TAG_subprogram" and symbol:
            found.parameters[symbol] = [types.declaration(each) for each in _children(die, "formal_parameter")]
            _collect(die, symbol, found, types)
        elif die.tag == "DW_TAG_variable" and symbol:
            found.variables[symbol] = types.declaration(die)
        elif die.tag in ("DW_TAG_variable", "DW_TAG_formal_parameter"):
            found.locals[function].append(types.declaration(die))
        elif die.tag in ("DW_TAG_lexical_block", "DW_TAG_inlined_subroutine", "DW_TAG_namespace"):
            _collect(die, function, found, types)


class _Types:
    def __init__(self) -> None:
        self._known: dict[int, np.dtype] = {}

    def declaration(self, die: DIE) -> Declaration:
        in_memory = _value(die, "address_class") == _LOCAL_MEMORY
        if "DW_AT_abstract_origin" in die.attributes:
            die = die.get_DIE_from_attribute("DW_AT_abstract_origin")
        return Declaration(_text(die, "name"), self.of(die), in_memory)

    def of(self, user: DIE) -> np.dtype:
        """The type that `user` refers to."""
        if "DW_AT_type" not in user.attributes:
            return opaque(0)
        die = user.get_DIE_from_attribute("DW_AT_type")
        if die.offset not in self._known:
            self._known[die.offset] = opaque(_value(die, "byte_size") or 0)  # what a struct's pointers to itself see
            self._known[die.offset] = self._convert(die)
        return self._known[die.offset]

    def _convert(self, die: DIE) -> np.dtype:
        name, size = _text(die, "name"), _value(die, "byte_size")
        if die.tag in _POINTERS:
            return pointer_to(self.of(die))
        if die.tag == "DW_TAG_array_type":
            element = self.of(die)
            shape = tuple(max(0, _value(each, "count") or 0) for each in _children(die, "subrange_type"))
            return np.dtype((element.base, shape + element.shape)) if element.itemsize and all(shape) else element
        if die.tag == "DW_TAG_base_type" and size in (1, 2, 4, 8) and _value(die, "encoding") in _KINDS:
            return np.dtype(f"{_KINDS[_value(die, 'encoding')]}{size}", metadata={"name": name})
        if die.tag == "DW_TAG_enumeration_type" and "DW_AT_type" not in die.attributes:
            return np.dtype(f"i{size}")
        if die.tag in _STRUCTS:
            return TYPES[_HALVES[name]].dtype if name in _HALVES else self._struct(die, size or 0)
        if die.tag == "DW_TAG_typedef" and self.of(die).kind in "iu" and pointee(self.of(die)) is None:
            return np.dtype(self.of(die).str, metadata={**notes(self.of(die)), "alias": name})
        return self.of(die) if "DW_AT_type" in die.attributes else opaque(size or 0)

    def _struct(self, die: DIE, size: int) -> np.dtype:
        fields: dict[str, tuple[np.dtype, int]] = {}
        for member in _children(die, "member", "inheritance"):
            if "DW_AT_bit_size" in member.attributes:
                return opaque(size)
            location, dtype = _value(member, "data_member_location"), self.of(member)
            if location is None or not dtype.itemsize:  # a static member, or an array of no length
                continue
            if isinstance(location, list):
                location = DWARFExprParser(die.cu.structs).parse_expr(location)[0].args[0]
            if member.tag == "DW_TAG_inheritance":
                fields |= {name: (each[0], location + each[1]) for name, each in (dtype.fields or {}).items()}
            else:
                fields[_text(member, "name") or f"_{location}"] = dtype, location
        if any(offset + dtype.itemsize > size for dtype, offset in fields.values()):
            return opaque(size)
        formats, offsets = ([each[part] for each in fields.values()] for part in (0, 1))
        layout = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
        return np.dtype(layout, metadata={"name": _text(die, "name")})  # type: ignore[call-overload]


def _children(die: DIE, *tags: str) -> Iterator[DIE]:
    return (child for child in die.iter_children() if str(child.tag).removeprefix("DW_TAG_") in tags)


def _value(die: DIE, attribute: str) -> Any:
    found = die.attributes.get(f"DW_AT_{attribute}")
    return None if found is None else found.value


def _text(die: DIE, attribute: str) -> str:
    return (_value(die, attribute) or b"").decode(errors="replace")
