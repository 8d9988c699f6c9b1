"""Our spelling of what people bring along from CUDA C++, Numba, Triton and Python."""

from __future__ import annotations

import re

from ptxlab.builder import limits

MODULES = ("numba", "cuda", "math", "np", "numpy", "tl", "torch", "libdevice")
_MODULES = re.compile(rf"^(?:(?:{'|'.join(MODULES)})\.)+")

_WRITE = {
    "tid": "threadIdx",
    "ctaid": "blockIdx",
    "ntid": "blockDim",
    "nctaid": "gridDim",
    "gid.x": "grid",
    "ctaid.x": "program_id",
    "nctaid.x * ntid.x": "gridsize",
    "32": "warpSize warpsize WARP_SZ",
    "tid.x // 32": "warpid",
    "sync()": "syncthreads sync_threads barrier",
    "return": "ret",
    "for i in range(n)": "enumerate zip prange",
    "range(n - 1, -1, -1)": "reversed",
    "total += x[i]": "sum",
    "a // b, a % b": "divmod",
    "sin(x) / cos(x)": "tan",
    "log(x) / log(10)": "log10",
    "atomic_add(x[i], 1)": "atomic_inc",
    "sync_warp()": "syncwarp",
    "fence()": "threadfence",
    'fence(scope="cta")': "threadfence_block",
    'fence(scope="sys")': "threadfence_system",
    "shared(f32, 256)": "shared.array",
    "local(f32, 8)": "local.array zeros empty",
    "print": "printf",
    "a ** 2": "pow power",
    "exp(x)": "expf",
    "log(x)": "logf",
    "min": "fmin minimum",
    "max": "fmax maximum",
    "abs": "fabs",
    "popc": "popcll",
    "clz": "clzll",
    "v != v": "isnan",
    "abs(v) == inf": "isinf",
    "cvt.rni.f32.f32(v)": "round rint",
    "cvt.rzi.f32.f32(v)": "trunc",
    "a if condition else b": "where",
    "3.141592653589793": "pi",
    "True": "true",
    "False": "false",
    "activemask.b32()": "activemask",
    "bitcast(u32, v)": "float_as_uint float_as_int",
    "bitcast(f32, v)": "uint_as_float int_as_float",
    "shfl_idx(v, lane)": "shfl shfl_sync",
    "pred": "bool bool_ boolean",
    "f16": "half float16 float2half",
    "bf16": "bfloat16",
    "f32": "float float32 half2float",
    "f64": "double float64",
    "const": "constexpr",
    "atomic_cas(x[i], expected, new)": "atomicCAS atomic.cas atomic.compare_and_swap",
    **{f"s{bits}": f"i{bits} int{bits} int{bits}_t" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits} uint{bits}_t" for bits in (8, 16, 32, 64)},
    **{f"shfl_{way}(v, n)": f"shfl_{way}_sync" for way in ("down", "up", "xor")},
    **{f"{vote}(p)": f"{vote}_sync" for vote in ("ballot", "any", "all")},
    **{
        f"atomic_{op}(x[i], v)": f"atomic{op.title()} atomic.{op} atomic.{op}_"
        for op in ("add", "sub", "min", "max", "exch", "and", "or", "xor")
    },
}
_OURS = {theirs: ours for ours, spellings in _WRITE.items() for theirs in spellings.split()}
_OURS |= {"int": "s32", "unsigned": "u32", "uint": "u32", "long": "s64", "size_t": "u64"}

# Tried on a line that Python cannot parse.
_FOREIGN_SYNTAX = {
    r"__global__|__device__|^\s*#include": "this looks like CUDA C++: add `--cuda` (`cuda=True` in the API)",
    r"^\s*%%": "leave out the `%%` line: it belongs at the very top of a notebook cell",
    r"[(,]\s*(in|lambda|global|from|is)\s*:|^\s*(in|lambda|global|from|is)\s*[=\[]": (
        "a Python keyword cannot be a name: add an underscore, as in `in_`"
    ),
    r":\s*(const\s+)?[a-z]+\d*\s*(\*|\[\s*\])\s*[,)]": "an array is `x: f32[n]`, or `x: f32[:]` for any length",
    r"\"\s*:\s*(:\s*)?\"[=+]?[hrlfd]\"": 'there are no constraints: `d = asm("add.s32 $0, $1, 1;", a, out=s32)`',
    r"^\s*\w+\([^()]*\)\s*[-+*]?=(?!=)": "an index takes square brackets: `x[i] = v`",
    r"__shared__": "write `tile = shared(f32, 256)`",
    r"&&": "write `and` for `&&`",
    r"\|\|": "write `or` for `||`",
    r"\w(\+\+|--)\s*([;)]|$)": "write `i += 1` or `i -= 1`",
    r"^\s*for\s*\(.*;": "write `for i in range(start, stop, step):`",
    r"\belse\s+if\b": "write `elif`",
    r"^\s*(const |unsigned )*(int|float|double|unsigned|auto|bool)\s+\w": "write `i = ...` or `i: s32 = ...`",
    r"\?.*:": "write `a if condition else b`",
    r"\b\d+\.\d*f\b|\b\d+[uU]\b": "a literal has no suffix: write `1.0` or `u32(1)`",
    r"^\s*//|;\s*//": "a comment starts with `#`",
    r"!(?!=)": "write `not` for `!`",
    r"[(,]\s*&\w": "an element needs no `&`: write `atomic_add(x[i], v)` or `addr(x[i])`",
    r"[(,=]\s*%[a-z]": "a special register has no `%` here: write `tid.x`",
    r"^\s*@?[a-z]+(\.\w+)+\s+[%\[\w]": "an instruction is a call that returns its destination: `d = add.s32(a, b)`",
    r"\{\s*$": "a block starts with `:` and is indented",
}


def our_spelling(name: str, builtins: set[str]) -> str | None:
    """What to write for `threadIdx.x`, `cuda.grid`, `__syncthreads`, `math.sqrt` or `sqrtf`."""
    bare = _MODULES.sub("", name).lstrip("_")
    stem, dot, axis = bare.partition(".")
    if axis in ("x", "y", "z") and stem in _OURS:
        return _OURS[stem] + dot + axis
    for word in (bare, bare.removesuffix("f")):
        if word in _OURS:
            return _OURS[word]
        if word in builtins and word != name:
            return word
    return None


def for_syntax_error(message: str, line: str) -> str:
    if "too many nested" in message or "too many levels" in message:
        return limits.too_deep().message
    if "integer string conversion" in message:
        return limits.too_large().message
    code = line[:400] if line.lstrip().startswith("#") else line[:400].partition("#")[0]
    fix = next((fix for pattern, fix in _FOREIGN_SYNTAX.items() if re.search(pattern, code)), None)
    return f"{re.split(r'[.] (?:Perhaps|Maybe)', message)[0]}; {fix}" if fix else message
