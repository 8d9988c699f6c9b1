"""The parameters that an exercise states, which then decide its cases in place of the student's own."""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Mapping
from dataclasses import replace

from ptxlab.base.errors import ArgumentError, CompileError
from ptxlab.base.info import Param
from ptxlab.frontend import Request
from ptxlab.launch.arguments import const_names, entry_params
from ptxlab.launch.casting import describe
from ptxlab.launch.scope import declaration
from ptxlab.ptx.types import TYPES
from ptxlab.runtime.compiled import CompiledKernel


class WrongSignature(Exception):
    """The message says how a kernel's parameters differ from the exercise's."""


def read_signature(text: str) -> CompiledKernel:
    """An empty kernel with these parameters, which may be given with `def name(...):` around them."""
    if not isinstance(text, str):
        raise ArgumentError(f'signature is text such as "y: f32[n], x: f32[n], n: s32", and got {describe(text)}')
    wrapped = re.fullmatch(r"\s*(?:def\s+)?\w*\s*\((.*)\)\s*:?\s*", text, re.DOTALL)
    parameters = (wrapped[1] if wrapped else text).strip()
    star = "*, " if re.match(r"\w", parameters) and not re.search(r",\s*[*/]\s*(,|$)", parameters) else ""
    try:
        return CompiledKernel(
            Request(f"def exercise({star}{parameters}\n): pass")
        )  # after `*`, any of them may have a default
    except CompileError as error:
        raise ArgumentError(f"signature: {error.message}") from None


def conform(kernel: CompiledKernel, stated: CompiledKernel, consts: Mapping[str, object]) -> CompiledKernel:
    """`kernel` with the stated extents, defaults and `const` values; `consts` come before those."""
    wanted = const_names(stated.info)
    for name in set(wanted) - set(const_names(kernel.info)):
        raise WrongSignature(f"it has no `{name}: const`")
    if consts.keys() & wanted:
        stated = stated.specialize({name: consts[name] for name in consts.keys() & wanted})
    values = {**{param.name: param.value for param in stated.info.params if param.kind == "const"}, **consts}
    try:
        kernel = kernel.specialize(values) if values else copy.copy(kernel)
    except CompileError as error:
        raise WrongSignature(f"with its constants, the kernel does not compile: {error}") from None
    _compare(kernel, stated)
    params = dict(kernel.params)
    for want in entry_params(stated.info):
        has = params[want.name]
        uses = {"loaded": has.loaded, "stored": has.stored, "atomic": has.atomic, "address_taken": has.address_taken}
        params[want.name] = replace(want, **uses)  # type: ignore[arg-type]
    kernel.info, kernel.params = replace(kernel.info, params=list(params.values())), params
    return kernel


def _compare(kernel: CompiledKernel, stated: CompiledKernel) -> None:
    for name in {param.name for param in entry_params(stated.info)}.intersection(const_names(kernel.info)):
        raise WrongSignature(f"its `{name}` is a const")
    pairs = itertools.zip_longest(entry_params(stated.info), entry_params(kernel.info))
    for position, (want, has) in enumerate(pairs):
        if want is None:
            raise WrongSignature(f"it has `{has.name}` as well")
        if has is None or has.name != want.name:
            raise WrongSignature(f"it has `{has.name}` in place of `{want.name}`" if has else f"it lacks `{want.name}`")
        if kernel.info.language == "builder":
            found, fits = _declared(has), _declared(has) == _declared(want)
        elif kernel.info.language == "cuda":
            found = f"{has.type}{'*' * (has.kind == 'array')}"
            fits = has.kind == want.kind and has.type in (want.type, None)
        else:  # plain PTX declares only a width
            given, needed = (each.entry.params[position] for each in (kernel, stated))
            found, fits = f".{given.type}", not given.shape and TYPES[given.type].bits == TYPES[needed.type].bits
        if not fits:
            raise WrongSignature(f"its `{want.name}` is {found}, not {_declared(want)}")


def _declared(param: Param) -> str:
    return declaration(param) if param.kind == "array" else str(param.type)
