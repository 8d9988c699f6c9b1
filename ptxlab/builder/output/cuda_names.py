"""Names and types as CUDA C++ spells them."""

from __future__ import annotations

import re

from ptxlab.builder.ir.symbols import Symbols, identifier
from ptxlab.ptx.types import Type

_RESERVED = """
    alignas alignof and_eq asm assert auto bitand bitor bool case catch char char8_t char16_t char32_t compl concept
    const const_cast consteval constexpr constinit co_await co_return co_yield decltype default delete do double
    dynamic_cast enum explicit export extern false float friend goto inline int long mutable namespace new noexcept
    not_eq nullptr operator or_eq private protected public register reinterpret_cast requires short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true typedef typeid typename typeof union
    unsigned using virtual void volatile wchar_t xor xor_eq and break class continue else for if not or return try while
    main std printf errno stdin stdout stderr linux unix threadIdx blockIdx blockDim gridDim warpSize size_t dim3 half
    half2 uint ulong ushort signgam daylight timezone NULL EOF NAN INFINITY BUFSIZ FILE nv offsetof va_list
    MAXFLOAT SNAN NZERO BYTE_ORDER MAX_INPUT
"""
_LOOKS_RESERVED = re.compile(
    r"_[A-Z_].*|(M|FP|CUDA\w*|SEEK|EXIT|HUGE|CLOCKS?)_.*|[A-Z0-9_]+_(MAX|MIN|BIT|WIDTH|ENDIAN|VERSION)|cuda[A-Z].*"
    r"|nv_(half|bfloat16)2?|(u?int\d+|float|double|key|id|div|mode|time|clock|off|ptrdiff)_t"
)
_VECTOR_TYPE = re.compile(r"(u?(char|short|int|long|longlong)|float|double)[1-4]")

# nvcc declares these with C linkage in every file, so a kernel of the same name cannot be `extern "C"`.
_C_LIBRARY = """
    abort abs acos acosh alloca asin asinh atan atan2 atanh atof atoi basename bsearch calloc cbrt ceil clock copysign
    cos cosh cospi div erf erfc erfinv exit exp exp2 exp10 expm1 fabs ffs finite floor fma fmax fmin fmod free frexp
    gamma getc getline hypot index isalpha isdigit isinf isnan j0 j1 jn labs ldexp lgamma llmax llmin log log2 log10
    log1p logb malloc max memchr memcmp memcpy memmove memset min modf nan nextafter norm norm3d normcdf pow putc puts
    qsort rand random realloc remainder remove rename rewind rint rnorm round rsqrt scalb scanf select sin sincos sinh
    sinpi sqrt strcat strcmp strcpy strlen system tan tanh tgamma time tolower toupper trunc umax umin y0 y1 yn
    atol bcopy bzero clock64 erfcinv erfcx fadd fdim fdiv fdivide ffma fmul fread fsqrt fsub fwrite getchar ilogb
    isalnum islower isspace isupper llabs llrint llround lrint lround nanosleep nearbyint nextdown nextup norm4d
    normcdfinv putchar rcbrt remquo rhypot roundeven scalbn significand sincospi srand strncmp strncpy strnlen strtol
"""

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long", 128: "__int128"}
_OTHERS = {"pred": "bool", "f32": "float", "f64": "double", "s8": "signed char"}
HALVES = {"f16": "__half", "f16x2": "__half2", "bf16": "__nv_bfloat16", "bf16x2": "__nv_bfloat162"}


class CNames(Symbols):
    def __init__(self) -> None:
        super().__init__(_RESERVED.split())

    def claim(self, name: str) -> str:
        stem = identifier(re.sub(r"[%$\]]", "", name).translate(str.maketrans("[.@", "___"))) or "v"
        is_unusable = stem[0].isdigit() or _LOOKS_RESERVED.fullmatch(stem) or _VECTOR_TYPE.fullmatch(stem)
        return super().claim(f"v_{stem}" if is_unusable else stem)


def is_in_c_library(name: str) -> bool:
    return bool({name, name.removesuffix("f"), name.removesuffix("l")} & set(_C_LIBRARY.split()))


def value_type(type_: Type) -> str:
    """Of a parameter or an array's element."""
    return HALVES.get(type_.name) or _OTHERS.get(type_.name) or _integer(type_.bits, type_.kind == "s")


def register_type(type_: Type) -> str:
    """Of the variable that stands for a register. Inline asm has no constraint for `bool` or `char`."""
    if type_.kind == "p":
        return "int"
    return value_type(type_) if type_.name in ("f32", "f64") else _integer(max(type_.bits, 16), type_.kind == "s")


def _integer(bits: int, signed: bool) -> str:
    return _INTEGERS[bits] if signed else f"unsigned {_INTEGERS[bits]}"


def constraint(type_: Type) -> str:
    by_name = {"pred": "r", "f32": "f", "f64": "d"}
    return by_name.get(type_.name) or {8: "h", 16: "h", 32: "r", 64: "l", 128: "q"}[type_.bits]


def string(data: bytes) -> str:
    """A string literal. Octal escapes have a fixed length, so the character after one cannot join it."""
    simple = {ord("\n"): "\\n", ord("\t"): "\\t", ord('"'): '\\"', ord("\\"): "\\\\", ord("?"): "\\?"}
    return (
        '"' + "".join(simple.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in data) + '"'
    )


def comment(text: str) -> str:
    """A line comment. A backslash at its end would swallow the next line."""
    return "// " + re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], text).rstrip("\\ ").replace("??/", "?? /")
