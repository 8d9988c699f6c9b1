"""A stand-in for a lane vector, which records what NumPy is asked to do with it as a graph of `Node`s.

The functions of `sim/values/` give each lane a result that depends on that lane alone, and look at whole vectors only
to take short cuts. So such a look is answered as if some other lane needed the general path. Anything not listed here
raises, and leaves the instruction to NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ptxlab.sim.lanes import BITS, WARP, as_bits
from ptxlab.sim.native.loops import BORROWED, float64_loop

BOOL, F16, F32, F64, I32, I64 = map(np.dtype, ("?", "f2", "f4", "f8", "i4", "i8"))
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_PRIMITIVES = {
    **dict.fromkeys(("add", "subtract", "multiply"), "iuf"),
    **dict.fromkeys(COMPARISONS, "biuf"),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), "biu"),
    **dict.fromkeys(("divide", "sqrt", "rint", "trunc", "floor", "ceil"), "f"),
}


class Untraceable(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Node:
    """`operation` on `operands`. A "constant" has its bits as `value`, an "input" its name, a "loop" its `Loop`."""

    operation: str
    dtype: np.dtype
    operands: tuple[Node, ...] = ()
    value: Any = None


def walk(*roots: Node) -> Iterator[Node]:
    """Each node once, after its operands."""
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((operand, False) for operand in reversed(node.operands))]


def node_of(value: Any) -> Node:
    if isinstance(value, Traced):
        return value.node
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise Untraceable
    return Node("constant", array.dtype, value=int(as_bits(array.reshape(1))[0]))


def named(name: object, dtype: np.dtype) -> Any:
    if dtype.kind not in "biuf":
        raise Untraceable
    return Traced([Node("input", dtype, value=name)], dtype)


def _apply(operation: str, dtype: np.dtype, *operands: Any) -> Any:
    return Traced([Node(operation, dtype, tuple(map(node_of, operands)))], dtype)


def _as(value: Any, dtype: np.dtype) -> Any:
    if isinstance(value, Traced):
        return value.astype(dtype)
    return Traced([node_of(np.array(value, dtype) if type(value) is int else np.asarray(value).astype(dtype))], dtype)


class Traced(NDArrayOperatorsMixin):
    def __init__(self, cell: list[Node], dtype: np.dtype) -> None:
        self._cell = cell  # views share it, so that they see each other's writes
        self.dtype, self.itemsize = dtype, dtype.itemsize

    @property
    def node(self) -> Node:
        (held,) = self._cell
        return held if held.dtype == self.dtype else Node("view", self.dtype, (held,))

    def view(self, dtype: Any) -> Any:
        dtype = np.dtype(dtype)
        if dtype.itemsize != self.itemsize or (dtype == BOOL) != (self.dtype == BOOL) or dtype.kind not in "biuf":
            raise Untraceable
        return Traced(self._cell, dtype)

    def copy(self) -> Any:
        return Traced([self.node], self.dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = np.dtype(dtype)
        if dtype.kind not in "biuf":
            raise Untraceable
        if dtype == self.dtype:
            return self.copy() if copy else self
        if dtype == BOOL:
            return self != 0
        if self.dtype == F16:
            return _from_half(self.view(np.uint16)).astype(dtype)
        return _to_half(self.astype(F64)) if dtype == F16 else _apply("cast", dtype, self)

    def clip(self, low: Any, high: Any) -> Any:
        return np.minimum(np.maximum(self, low), high)

    def fused(self, *operands: Any) -> Any:
        """IEEE's fused multiply-add of three values of this one's type."""
        return _apply("fma", self.dtype, *(_as(each, self.dtype) for each in operands))

    def __setitem__(self, which: Any, value: Any) -> None:
        if not isinstance(which, Traced) or which.dtype != BOOL or isinstance(value, Traced):
            raise Untraceable
        self._cell[0] = _where(which, _as(value, self.dtype), self).node

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, dtype: Any = None) -> Any:
        if method != "__call__":
            raise Untraceable
        given = [type(each) if type(each) in (int, float) else node_of(each).dtype for each in inputs]
        signature = (None,) * ufunc.nin + (dtype and np.dtype(dtype),) * ufunc.nout
        dtypes = ufunc.resolve_dtypes((*given, *(None,) * ufunc.nout), signature=signature)
        operands, name = list(map(_as, inputs, dtypes)), ufunc.__name__
        if name in COMPARISONS and dtypes[0] != dtypes[1]:  # one int64 and one uint64
            signs = [each < 0 if each.dtype.kind == "i" else np.False_ for each in operands]
            by_sign = ufunc(*(-_as(sign, I32) for sign in signs))
            return _where(signs[0] | signs[1], by_sign, ufunc(*map(as_bits, operands)))
        if dtypes[0] == F16 and dtypes[-1] == BOOL:
            return ufunc(*(each.astype(F32) for each in operands))
        if F16 in dtypes or dtypes[0].kind not in _PRIMITIVES.get(name, "biuf"):
            raise Untraceable
        if name in BORROWED and dtypes[0] == F64:
            return Traced([Node("loop", F64, (operands[0].node,), float64_loop(ufunc))], F64)
        return _apply(name, dtypes[-1], *operands) if name in _PRIMITIVES else _COMPOSED[name](*operands)

    def __array_function__(self, function: Callable, types: object, args: tuple, kwargs: dict) -> Any:
        return _FUNCTIONS[function](*args, **kwargs)

    def __array__(self, *args: object, **kwargs: object) -> np.ndarray:
        raise Untraceable

    def __bool__(self) -> bool:
        raise Untraceable

    # The looks at a whole vector. Some lanes are true and some false; one is a NaN, and one the least of its type.

    def __len__(self) -> int:
        return WARP

    def any(self) -> bool:
        return True

    def all(self) -> bool:
        return False

    def argmax(self) -> Any:
        return _Extreme(math.nan if self.dtype.kind == "f" else np.iinfo(self.dtype).max)

    def argmin(self) -> Any:
        return _Extreme(math.nan if self.dtype.kind == "f" else np.iinfo(self.dtype).min)

    def item(self, place: _Extreme) -> float:
        return place.value


@dataclass
class _Extreme:
    value: float


def _where(condition: Any, a: Any, b: Any) -> Any:
    dtype = np.result_type(*(each.dtype if isinstance(each, Traced) else each for each in (a, b)))
    return _apply("where", dtype, _as(condition, BOOL), _as(a, dtype), _as(b, dtype))


def _sign_bit(a: Any) -> int:
    return 1 << 8 * a.itemsize - 1


def _with_bits(a: Any, change: Callable[[Any], Any]) -> Any:
    return change(as_bits(a)).view(a.dtype)


def _absolute(a: Any) -> Any:
    return _with_bits(a, lambda bits: bits & _sign_bit(a) - 1) if a.dtype.kind == "f" else _where(a < 0, -a, a)


def _extreme(prefers: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda a, b: _where(prefers(a, b) | (a != a) if a.dtype.kind == "f" else prefers(a, b), a, b)


def _shift(direction: str) -> Callable[[Any, Any], Any]:
    def shift(a: Any, count: Any) -> Any:
        top = 8 * a.itemsize - 1
        shifted = _apply(direction, a.dtype, a, np.minimum(as_bits(count), top).view(a.dtype))
        return shifted if (direction, a.dtype.kind) == ("right", "i") else _where(as_bits(count) > top, 0, shifted)

    return shift


def _toward_zero(a: Any, b: Any) -> Any:
    """The quotient of integers. It is 0 if `b` is, and no lane can trap."""
    if a.dtype.kind not in "iu":
        raise Untraceable
    negates = b == -1 if a.dtype.kind == "i" else np.False_
    divisor = _where((b == 0) | negates, 1, b)
    if a.itemsize <= 4 and b.node.operation != "constant":  # exact, and CPUs divide vectors of floats only
        quotient = (a.astype(F64) / divisor.astype(F64)).astype(a.dtype)
    else:
        quotient = _apply("quotient", a.dtype, a, divisor)
    return _where(b == 0, 0, _where(negates, -a, quotient))


def _remainder(a: Any, b: Any) -> Any:
    return _where(b == 0, 0, a - _toward_zero(a, b) * b)


def _floor_divide(a: Any, b: Any) -> Any:
    return _toward_zero(a, b) - ((_remainder(a, b) != 0) & ((a < 0) != (b < 0))).astype(a.dtype)


def _power_of_two(exponent: Any) -> Any:
    return (exponent.astype(I64) + 1023 << 52).view(F64)


def _ldexp(x: Any, exponent: Any) -> Any:
    if x.dtype != F64:
        raise Untraceable
    if exponent.node.operation == "constant" and exponent.node.value < 1000:
        return x * 2.0**exponent.node.value
    for _ in range(2):  # steps that are exact, or whose result is too small to matter
        step = _where(exponent > 1023, 1023, _where(exponent < -1022, -969, exponent * 0))
        x, exponent = x * _power_of_two(step), exponent - step
    return x * _power_of_two(exponent.clip(-1022, 1023))


def _frexp(x: Any) -> tuple[Any, Any]:
    if x.dtype != F64:
        raise Untraceable
    is_tiny, is_special = np.abs(x) < 2.0**-1022, (x == 0) | ~np.isfinite(x)
    bits = as_bits(_where(is_tiny, x * 2.0**64, x))
    exponent = (bits >> 52 & 0x7FF).astype(I32) - _where(is_tiny, np.int32(1022 + 64), 1022)
    fraction = (bits & 0x800FFFFF_FFFFFFFF | 1022 << 52).view(F64)
    return _where(is_special, x, fraction), _where(is_special, 0, exponent)


def _next_after(x: Any, goal: Any) -> Any:
    stepped = _with_bits(x, lambda bits: _where((goal > x) == (x > 0), bits + 1, bits - 1))
    least = np.copysign(np.finfo(x.dtype).smallest_subnormal, goal)
    return _where(np.isnan(x) | np.isnan(goal), x + goal, _where(x == goal, goal, _where(x == 0, least, stepped)))


# Halves stay integers in compiled code, since most CPUs would need library calls to convert them.


def _from_half(bits: Any) -> Any:
    wide = bits.astype(np.uint32)
    magnitude = (wide & 0x7FFF) << 13
    finite = as_bits(magnitude.view(F32) * 2.0**112)
    return (_where(wide & 0x7C00 == 0x7C00, magnitude | 0x7F800000, finite) | (wide & 0x8000) << 16).view(F32)


def _to_half(x: Any) -> Any:
    exponent = ((as_bits(x) >> 52 & 0x7FF).astype(I32) - 1023).clip(-14, 16)
    code = np.fmin(np.rint(np.abs(x) * _power_of_two(10 - exponent)) + (exponent + 14) * 1024, 0x7C00)
    bits = _where(np.isnan(x), 0x7E00, code.astype(I32)).astype(np.uint16)
    return (bits | (as_bits(x) >> 48).astype(np.uint16) & 0x8000).view(F16)


_COMPOSED: dict[str, Callable[..., Any]] = {
    "negative": lambda a: _with_bits(a, lambda bits: bits ^ _sign_bit(a) if a.dtype.kind == "f" else 0 - bits),
    "absolute": _absolute,
    "invert": lambda a: a ^ ~np.zeros(1, a.dtype),
    "minimum": _extreme(np.less),
    "maximum": _extreme(np.greater),
    "fmin": lambda a, b: _where((a < b) | (b != b), a, b),
    "left_shift": _shift("left"),
    "right_shift": _shift("right"),
    "floor_divide": _floor_divide,
    "fmod": _remainder,
    "bitwise_count": lambda a: _apply("population", a.dtype, np.abs(a)).astype(BITS[1]),
    "reciprocal": lambda a: _apply("divide", a.dtype, np.ones(1, a.dtype), a),
    "isnan": lambda a: a != a,
    "isinf": lambda a: np.abs(a) == math.inf,
    "isfinite": lambda a: np.abs(a) < math.inf,
    "signbit": lambda a: as_bits(a) >= _sign_bit(a),
    "copysign": lambda a, b: _with_bits(np.abs(a), lambda bits: bits | as_bits(b) & _sign_bit(b)),
    "sign": lambda a: _where(a > 0, 1, _where(a < 0, -1, _where(a == 0, 0, a))),
    "ldexp": _ldexp,
    "frexp": _frexp,
    "nextafter": _next_after,
}
_FUNCTIONS: dict[Callable, Callable[..., Any]] = {np.where: _where, np.clip: Traced.clip, np.count_nonzero: lambda a: 1}
