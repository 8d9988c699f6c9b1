"""What a front end knows about a kernel beside its PTX text."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ptxlab.base.errors import CompileWarning


@dataclass(frozen=True)
class Param:
    """One parameter, as the source declares it."""

    name: str
    kind: Literal["scalar", "array", "const", "bytes"]
    type: str | None = None  # "f32"; of the elements for an array; None where plain PTX does not show it
    # Python expressions over the scalar parameters and `cdiv`, with constants filled in. None is `:`.
    extents: tuple[str | None, ...] = ()
    default: str | None = None  # a Python expression
    value: object = None  # of a const
    size: int = 0  # of a `.b8 name[N]` parameter
    loaded: bool = False
    stored: bool = False
    atomic: bool = False  # updated by an atomic, which counts as neither a load nor a plain store
    address_taken: bool = False
    guessed: bool = False  # kind and type were read off the PTX's use of it, so other arguments are accepted too
    bounds_index: bool = False  # a scalar that plain PTX compares an index with, as it would an extent
    follows_bound: bool = False  # an array of plain PTX that only threads within such a bound index, by their number
    lanes: int = 1  # elements of `type` in one of the source's: 4 for a `float4*`
    aliased: bool = False  # C++ names its elements by a typedef or a template, as it does words that carry any data
    layout: np.dtype | None = None  # of a struct whose members the source names
    loads: tuple[tuple[int, int], ...] = ()  # the offset and size of each member that the PTX reads from a struct
    symbol: str | None = None  # set where this stands for a module's variable, as one of the card's inputs

    def __repr__(self) -> str:
        return f"Param(name={self.name!r}, kind={self.kind!r}, type={self.type!r})"

    @property
    def may_be_written(self) -> bool:
        return self.stored or self.atomic or self.address_taken


@dataclass(frozen=True)
class Held:
    """A number that a register holds, and the type to read it as."""

    register: str
    type: str


@dataclass(frozen=True)
class Subscript:
    """The element behind a memory instruction. Its registers still hold these values when the instruction runs."""

    array: str
    indices: tuple[Held | int, ...]
    extents: tuple[Held | int | None, ...]  # None: only the size of the array's memory bounds this axis
    # The simulator sets this where the instruction covers the whole word around a narrower element:
    # the register with the element's own address, and its size. Checks then judge the element alone.
    narrow: tuple[str, int] | None = None


@dataclass(frozen=True, eq=False)
class Statement:
    """One copy of a source statement, with the numbers that it can name. Unrolling and inlining make several."""

    calls: tuple[str, ...]  # the kernel, then the helpers that lead to it
    names: dict[str, Held | int | float]


@dataclass(frozen=True)
class ArrayInfo:
    """A variable in memory, as numbers of one type."""

    name: str
    type: str
    shape: tuple[int, ...] | None  # None: dynamic shared memory
    declared: np.dtype | None = None  # its type in C; of a dynamic array, that of an element
    swizzle: int = 0  # in bytes


@dataclass(frozen=True)
class ModuleVariable:
    """A `.const` or `.global` variable, which the host can read and write."""

    name: str
    symbol: str
    space: str
    dtype: np.dtype  # its shape is the array's
    initial: bytes | None  # None without an initialiser: it starts as zeros
    is_typed: bool = True  # or else it is declared as mere bytes
    used: bool = False  # by the kernel at hand

    def fresh(self) -> np.ndarray:
        if self.initial is None:
            return np.zeros((), self.dtype)
        return np.frombuffer(self.initial, self.dtype.base).reshape(self.dtype.shape).copy()


@dataclass(frozen=True)
class ImpliedMap:
    """A tensor map that builder source needs of an array. It is a parameter of the PTX, after the declared ones."""

    array: str
    box: tuple[int, ...]
    swizzle: int


@dataclass
class KernelInfo:
    name: str  # as the source spells it
    entry: str  # as the PTX spells it
    language: Literal["builder", "ptx", "cuda", "triton", "numba"]
    source: str
    params: list[Param]
    source_lines: dict[int, int] = field(default_factory=dict)  # PTX line -> source line
    header_lines: dict[int, str] = field(default_factory=dict)  # PTX line with none -> "line 7 of tile.cuh"
    library_lines: set[int] = field(default_factory=set)  # those of them that no file of the user's led to
    origins: dict[int, str] = field(default_factory=dict)  # PTX line -> what a finding adds: "called from line 12"
    variables: dict[str, str] = field(default_factory=dict)  # register -> the variable it holds
    register_types: dict[str, str] = field(default_factory=dict)  # register -> "s32", where `.reg` says only .b32
    accesses: dict[int, Subscript] = field(default_factory=dict)  # by PTX line
    statements: dict[int, Statement] = field(default_factory=dict)  # by PTX line
    arrays: dict[str, ArrayInfo] = field(default_factory=dict)  # by PTX symbol
    globals: list[ModuleVariable] = field(default_factory=list)
    captured: dict[str, object] = field(default_factory=dict)  # names taken from the notebook
    warnings: list[CompileWarning] = field(default_factory=list)
    maps: list[ImpliedMap] = field(default_factory=list)
    covered: str | None = None  # the first array stored to at an index built from `tid` or `gid`

    @property
    def is_from_compiler(self) -> bool:
        """Its PTX is another compiler's, whose `.loc` lines point into `source`."""
        return self.language not in ("builder", "ptx")

    def __deepcopy__(self, memo: dict[int, object]) -> KernelInfo:
        """It never changes once compiled, so the debugger's snapshots share it."""
        return self
