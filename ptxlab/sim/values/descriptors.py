"""Where a matrix lies in shared memory, by its descriptor and its swizzle. Everything moves in chunks of 16 bytes."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

CHUNK = 16
ADDRESS_MASK = 0x3FFFF  # what a descriptor holds of an address
_LINE_BITS = 7  # a line is 128 bytes: once round the banks


class Swizzle(NamedTuple):
    """Within each `span` bytes, pieces of `atom` bytes change places, in another way on each line."""

    span: int = CHUNK
    atom: int = CHUNK

    @property
    def lines(self) -> int:
        """After which the pattern repeats."""
        return self.span // self.atom

    def apply(self, addresses: np.ndarray, first_line: int = 0) -> np.ndarray:
        return addresses ^ ((addresses >> _LINE_BITS) - first_line) % self.lines * self.atom


_WGMMA_SWIZZLES = {0: Swizzle(), 2: Swizzle(128), 4: Swizzle(64), 6: Swizzle(32)}  # by the top three bits
_SWIZZLES = {**_WGMMA_SWIZZLES, 1: Swizzle(128, 32)}


class Descriptor(NamedTuple):
    start: int
    leading: int  # the "leading dimension byte offset"
    stride: int  # the "stride dimension byte offset"
    first_line: int  # the "base offset"
    swizzle: Swizzle


def decode(bits: int, is_blackwell: bool) -> Descriptor | None:
    """None if it is not valid."""
    swizzle = _SWIZZLES.get(bits >> 61 if is_blackwell else bits >> 61 & 6)
    if swizzle is None or (is_blackwell and bits >> 46 & 7 != 1):
        return None
    start, leading, stride = ((bits >> shift) * CHUNK & ADDRESS_MASK for shift in (0, 16, 32))
    return Descriptor(start, leading, stride, bits >> 49 & 7, swizzle)


@lru_cache(maxsize=256)
def chunk_addresses(descriptor: Descriptor, across: int, along: int, is_transposed: bool) -> np.ndarray:
    """An `across` x `along` table, whose second axis is K.

    Plainly, a chunk holds elements of one row of A or column of B, so `across` counts those, and `along` chunks.
    Transposed, it holds one element of each of several, so `across` counts chunks, and `along` elements.
    """
    start, leading, stride, first_line, swizzle = descriptor
    i, k = np.ogrid[:across, :along]
    width, rows = swizzle.span // CHUNK, 8 * CHUNK // swizzle.atom
    if width == 1:  # squares of 8 chunks
        places = (
            i * stride + k % 8 * CHUNK + k // 8 * leading
            if is_transposed
            else i % 8 * CHUNK + i // 8 * stride + k * leading
        )
    elif is_transposed:
        places = i % width * CHUNK + i // width * leading + k % rows * swizzle.span + k // rows * stride
    else:
        places = i % 8 * swizzle.span + i // 8 * stride + k * CHUNK
    return swizzle.apply(start + places, first_line)


def unpack(chunks: np.ndarray, bits: int, count: int) -> np.ndarray:
    """The first `count` elements of each chunk, along a new last axis."""
    data = np.ascontiguousarray(chunks)[..., None].view(np.uint8)
    if bits >= 8:
        return data.view(f"u{bits // 8}")
    digits = np.unpackbits(data, axis=-1, count=count * bits, bitorder="little").reshape(*chunks.shape, count, bits)
    return np.packbits(digits, axis=-1, bitorder="little")[..., 0]
