"""How much the builder takes on. Each limit is low enough to be reached within a second."""

from __future__ import annotations

from ptxlab.base.errors import CompileError

SOURCE_CHARACTERS = 200_000
NESTING = 100  # expressions, blocks and helper calls inside one another
COPIES = 10_000  # of unrolled loop bodies and inlined helpers
INSTRUCTIONS = 40_000
STEPS = 120_000  # statements and expressions, after unrolling and inlining
CONSTANT_BITS = 1024  # of a whole number while it is being folded
LOCALS = 1000  # in one function
TUPLE_ITEMS = 256
TEXT_CHARACTERS = 10_000
ARRAYS = 500  # shared and local
SHARED_BYTES = 48 * 1024
TILE_BYTES = 227 * 1024
LOCAL_BYTES = 512 * 1024
PRINTED_VALUES = 32  # vprintf's own limit


class LimitError(CompileError):
    """Source that is past one of the limits."""


def too_deep() -> LimitError:
    return LimitError(f"this is nested too deeply (the limit is {NESTING} levels); give the inner parts names")


def too_long(limit: int, what: str) -> LimitError:
    return LimitError(
        f"unrolling and inlining make this kernel too long (the limit is {limit:,} {what}); loop with `range` instead"
    )


def too_large() -> LimitError:
    return LimitError(f"this constant is too large (the limit is {CONSTANT_BITS} bits, and 64 in a register)")
