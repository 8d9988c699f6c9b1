"""The typing rules. Nothing here emits an instruction."""

from __future__ import annotations

from ptxlab.base.errors import CompileError
from ptxlab.builder.ir.values import F32, HALF_OF, PRED, S32, S64, U32, U64, Const, Scalar
from ptxlab.ptx.types import TYPES, Type


def with_kind(type_: Type, kind: str) -> Type:
    """The type of that kind and the same width."""
    return TYPES[f"{kind}{type_.bits}"]


def as_number(type_: Type) -> Type:
    return with_kind(type_, "u") if type_.kind == "b" else type_


def is_half(type_: Type) -> bool:
    """Whether PTX holds this float type, or pair of them, as bits."""
    return type_ in HALF_OF or (type_.kind == "f" and type_.bits == 16)


def bounds(type_: Type) -> tuple[int, int]:
    if type_.kind == "s":
        return -(1 << type_.bits - 1), (1 << type_.bits - 1) - 1
    return 0, (1 << type_.bits) - 1


def fits(value: int, type_: Type, by_value: bool = False) -> bool:
    """Whether `type_` holds `value`; unless `by_value`, holding its bits is enough."""
    if by_value or type_ is PRED:
        low, high = bounds(type_)
        return low <= value <= high
    return -(1 << type_.bits - 1) <= value < 1 << type_.bits


def type_of(value: Scalar) -> Type:
    """The type of a value that stands alone."""
    if value.type:
        return value.type
    assert isinstance(value, Const)
    if isinstance(value.value, float):
        return F32
    for type_ in (S32, U32, S64, U64):
        if fits(value.value, type_, by_value=True):
            return type_
    raise CompileError("this whole number does not fit in 64 bits; for a float, write it with a point or an exponent")


def literal_takes(value: Const, type_: Type, by_value: bool = False) -> bool:
    """Whether a literal takes `type_`, that of its destination or of the other operand."""
    return type_.kind in "fx" or (isinstance(value.value, int) and fits(value.value, type_, by_value))


def widened(type_: Type) -> Type:
    """The type that arithmetic on `type_` is done in."""
    if type_.bits > 64:
        raise CompileError(f"there is no arithmetic on {type_}; split it: `lo, hi = mov.b128(v)`")
    return S32 if type_.kind not in "fx" and type_.bits < 32 else as_number(type_)


def common_type(*values: Scalar, by_value: bool = False) -> Type:
    """The type that the operands of one operation are all converted to."""
    types = [value.type for value in values if value.type]
    literals = [value for value in values if isinstance(value, Const) and not value.type]
    result = _balance(types) if types else None
    others = [type_of(value) for value in literals if not (result and literal_takes(value, result, by_value))]
    return _balance(types + others) if others or not result else result


def _balance(types: list[Type]) -> Type:
    floats = [type_ for type_ in types if type_.kind in "fx"]
    if not floats:
        return max(map(widened, types), key=lambda type_: (type_.bits, type_.kind == "u"))
    widest = max(floats, key=lambda type_: type_.bits)
    for other in types:
        if other is widest:
            continue
        if other.kind == "b":
            raise CompileError(
                f"{other} is only bits, so it cannot be used beside {widest}; say what they are: "
                f"`bitcast(T, v)` keeps them and `{widest}(v)` converts them as a number"
            )
        if "x" in (other.kind, widest.kind):
            raise CompileError(f"{widest} and {other} do not mix; use `pack(lo, hi)` or `unpack(v, T)`")
        if other.kind == "f" and other.bits == widest.bits:
            raise CompileError(f"{widest} with {other} needs a cast, since neither holds the other: `f32(v)`")
    return widest


def joined_type(values: list[Scalar], want: Type | None = None) -> Type:
    """The type of a result that comes from one of `values`, as in `a if c else b`."""
    types = {value.type for value in values if value.type}
    literals = [value for value in values if isinstance(value, Const) and not value.type]
    if len(types) == 1:
        (only,) = types
        if not literals or (only.kind == "b" and all(literal_takes(value, only) for value in literals)):
            return only
    if not types and want and want.kind != "b" and all(literal_takes(value, want, by_value=True) for value in literals):
        return want
    return common_type(*values)


def keeps_bits(source: Type, target: Type) -> bool:
    """Whether assignment copies the bits: between `bN` and a float of its width."""
    return source.bits == target.bits and {source.kind, target.kind} in ({"b", "f"}, {"b", "x"})


def assignable(source: Type, target: Type) -> bool:
    """Whether assignment converts `source` to `target` with no cast."""
    if source is target:
        return True
    if "x" in (source.kind, target.kind) or target is PRED or 128 in (source.bits, target.bits):
        return False
    if source.kind == "f":
        return target.kind == "f" and target.bits > source.bits
    if target.kind == "f":
        return source.kind != "b"
    return target.bits >= source.bits or source is S32


def unsigned_makes_constant(symbol: str, type_: Type, limit: int | float) -> bool | None:
    """The fixed result of `v symbol limit` for every `v` of an unsigned type, if there is one."""
    low, high = bounds(type_)
    if symbol in ("==", "!="):
        return None if low <= limit <= high else symbol == "!="
    below = {"<": (low < limit, high < limit), "<=": (low <= limit, high <= limit)}
    at_low, at_high = below[{">=": "<", ">": "<="}.get(symbol, symbol)]
    return at_low == (symbol in below) if at_low == at_high else None
