"""The Python expressions in flags, defaults and extents."""

from __future__ import annotations

import ast
import contextlib
import functools
import math
import re
import sys
from collections.abc import Mapping
from types import CodeType
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError, Error, did_you_mean
from ptxlab.ptx.types import TYPES

Names = Mapping[str, Any]


def cdiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded up."""
    return a // b + (a % b != 0)


_ALWAYS: dict[str, object] = {**TYPES, "np": np, "cdiv": cdiv, "inf": math.inf, "nan": math.nan}
_ALWAYS["ptxlab"] = sys.modules["ptxlab"]  # for `ptxlab.tensor_map`; it is still being imported
# Python's keywords that C and PTX allow as names of parameters, `in` above all.
_KEYWORDS = ("as", "def", "del", "from", "global", "in", "is", "lambda", "pass", "with", "yield")
_MARK = "_keyword_"

MAX_BITS = 4096  # of a power or a shift, which Python would work on for gigabytes


def _grown(base: Any, exponent: Any, is_shift: bool) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and base:
        bits = exponent if is_shift else exponent * (abs(base).bit_length() - 1)
        if bits > MAX_BITS:
            raise OverflowError(f"the number has over {MAX_BITS:,} bits, which is the limit")
    return base << exponent if is_shift else base**exponent


class _GuardGrowth(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.op, ast.LShift | ast.Pow):
            return node
        operands = [node.left, node.right, ast.Constant(isinstance(node.op, ast.LShift))]
        return ast.Call(ast.Name(_grown.__name__, ast.Load()), operands, [])


def evaluate(text: str, what: str, *scopes: Names) -> Any:
    """The value of `text`. A name comes from the first scope that has it; `what` names the text in errors."""
    code, names = _compile(text, what)
    known: dict[str, Any] = {_grown.__name__: _grown}
    for name in names:
        for scope in (*scopes, _ALWAYS):
            if name in scope:
                known[name] = scope[name]
                break
    try:
        with np.errstate(all="ignore"):
            return eval(code, known)
    except NameError as error:
        public = (name for scope in (*scopes, _ALWAYS) for name in scope if not name.startswith("_"))
        hint = did_you_mean(error.name or "", public)
        raise ArgumentError(f"{what}: `{error.name}` is not defined in `{text}`{hint}") from None
    except Error:
        raise
    except Exception as error:
        raise ArgumentError(f"{what}: `{text}` raised {type(error).__name__}: {error}") from None


def free_names(text: str) -> tuple[str, ...]:
    return _compile(text, "an expression")[1]


def parse_call(text: str, what: str) -> ast.Call:
    """`text` as the arguments of a call."""
    call = _parse(f"f({text}\n)", text, what).body
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise ArgumentError(f"{what}: the brackets in `{text}` do not match")
    return call


def _parse(code: str, text: str, what: str) -> ast.Expression:
    try:
        return ast.parse(code, mode="eval")
    except SyntaxError as error:
        with contextlib.suppress(SyntaxError):
            return _parse_keywords_as_names(code)
        sides = re.fullmatch(r"\d+(x\d+)+", code)  # as the status line writes a shape
        why = f"; write {code.replace('x', ',')}" if sides else f" ({error.msg})"
        raise ArgumentError(f"{what}: `{text}` is not valid Python{why}") from None
    except (ValueError, RecursionError, MemoryError):
        raise ArgumentError(f"{what}: `{text[:60]}` is too deeply nested, or is not text") from None


def _parse_keywords_as_names(code: str) -> ast.Expression:
    pattern = rf"""("[^"]*"|'[^']*')|(?<![\w.])(?:{"|".join(_KEYWORDS)})\b"""
    tree = ast.parse(re.sub(pattern, lambda match: match[1] or _MARK + match[0], code), mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = node.id.removeprefix(_MARK)
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = node.arg.removeprefix(_MARK)
    return tree


@functools.lru_cache(maxsize=1024)
def _compile(text: str, what: str) -> tuple[CodeType, tuple[str, ...]]:
    tree = _parse(text.strip(), text, what)
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    try:
        code = compile(ast.fix_missing_locations(_GuardGrowth().visit(tree)), what, "eval")
    except (SyntaxError, RecursionError) as error:
        raise ArgumentError(f"{what}: `{text}` is not valid Python ({error})") from None
    looked_up = _global_names(code)  # has attributes too, but not a comprehension's own variables
    names = (node.id for node in nodes if node.id in looked_up)
    return code, tuple(dict.fromkeys(names))


def _global_names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_global_names(c) for c in code.co_consts if isinstance(c, CodeType)))
