"""PTX's types, and the NumPy types that hold their values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ptxlab.base.errors import BackendError

NO_BFLOAT16 = (
    "NumPy needs the ml_dtypes package for `bf16` values, and it is not here (a browser has none); "
    "pass `f32` or `u16`, and convert in the kernel"
)

# pred, bits, unsigned, signed, float, and "x" for packed or alternate formats, which NumPy holds as bits
Kind = Literal["p", "b", "u", "s", "f", "x"]


@dataclass(frozen=True)
class Type:
    name: str
    kind: Kind
    bits: int

    def __repr__(self) -> str:
        return self.name

    @property
    def size(self) -> int:
        """Bytes in memory; a `pred` takes one."""
        return (self.bits + 7) // 8

    @property
    def is_integer(self) -> bool:
        return self.kind in "bus"

    @property
    def dtype(self) -> np.dtype:
        """The dtype of an array of this type, as users see it."""
        if self.name == "bf16":
            try:
                import ml_dtypes
            except ImportError:
                raise BackendError(NO_BFLOAT16) from None
            return np.dtype(ml_dtypes.bfloat16)
        if self.kind == "p":
            return np.dtype(bool)
        if self.bits == 128:
            return np.dtype("V16")
        return np.dtype(f"{ {'s': 'i', 'f': 'f'}.get(self.kind, 'u') }{self.size}")

    def has_dtype(self, dtype: np.dtype) -> bool:
        """Spares loading ml_dtypes, which a browser lacks."""
        return dtype.name == "bfloat16" if self.name == "bf16" else self.dtype == dtype


def _all_types() -> dict[str, Type]:
    integer_kinds: tuple[Kind, ...] = ("b", "u", "s")
    packed = {"f16x2": 32, "bf16x2": 32, "f32x2": 64, "tf32": 32, "u16x2": 32, "s16x2": 32, "e4m3x2": 16, "e5m2x2": 16}
    packed |= {"e2m1x2": 8, "e2m3x2": 16, "e3m2x2": 16, "ue8m0x2": 16}
    types = [
        Type("pred", "p", 1),
        *(Type(f"{kind}{bits}", kind, bits) for kind in integer_kinds for bits in (8, 16, 32, 64)),
        Type("b128", "b", 128),
        *(Type(f"f{bits}", "f", bits) for bits in (16, 32, 64)),
        Type("bf16", "f", 16),
        *(Type(name, "x", bits) for name, bits in packed.items()),
    ]
    return {type_.name: type_ for type_ in types}


TYPES = _all_types()


def type_name(dtype: np.dtype) -> str:
    """PTX's name for a dtype, or NumPy's if it has none."""
    return next((t.name for t in TYPES.values() if t.kind in "usfp" and t.has_dtype(dtype)), str(dtype))
