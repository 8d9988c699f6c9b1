"""CUDA C++: the compiler's PTX, with the names, types and lines of the source."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ptxlab import toolchain
from ptxlab.base.errors import CompileError, CompileWarning
from ptxlab.base.info import KernelInfo, Param
from ptxlab.frontend.plain import check_inline_asm, tie_lines
from ptxlab.frontend.unit import Unit
from ptxlab.frontend.variables import name_arrays
from ptxlab.launch.structs import pointer_param
from ptxlab.ptx.layout import pointee, scalar_type
from ptxlab.ptx.parser import parse
from ptxlab.ptx.symbols import cpp_name
from ptxlab.toolchain.cuda import Compiled
from ptxlab.toolchain.diagnostics import NoInstance
from ptxlab.toolchain.dwarf import Declaration, read_declarations
from ptxlab.toolchain.flags import read_options

_NVIDIAS_HEADER = re.compile(r"(?i)(?:nvidia|cuda[-\d.]*|targets)[/\\].*include[/\\]|__nv_nvrtc")
_NO_NAMES = "the source does not compile with `-G`, which tells its names and types, so those of the PTX are used"


def read(source: str, arch: str | None, options: Sequence[str], folder: Path | None, instance: str | None) -> Unit:
    """`instance` is a template kernel to instantiate."""
    flags = read_options(options)
    flags.folders[:0] = [folder.resolve()] if folder else []
    try:
        compiled = toolchain.compile_cuda(source, arch, flags, instance)
    except NoInstance:  # the source may have it all the same, in a namespace that was left out
        unit = read(source, arch, options, folder, None)
        if not unit.has(str(instance)):
            raise
        return unit
    return unit_of(compiled, source, instance)


def unit_of(compiled: Compiled, source: str, instance: str | None = None, checked: bool = False) -> Unit:
    """`checked` says that ptxas has taken the PTX already."""
    ptx = compiled.ptx
    try:
        module = parse(ptx)
    except CompileError as error:  # the compiler copies inline `asm` without reading it
        raise CompileError(
            f"in the PTX made from this source: {error.message}", error.line, error.column, ptx
        ) from None
    info = KernelInfo("", "", "cuda", source, [])
    tie_lines(module, info, lambda file: file == toolchain.SOURCE_NAME, _NVIDIAS_HEADER)
    if not checked and re.search(r"\b(?:asm|__asm|__asm__)\b", source):
        check_inline_asm(module, ptx, info)
    if not compiled.debug_ptx and not checked:
        info.warnings.append(CompileWarning(_NO_NAMES, 1))
    declarations = read_declarations(compiled.debug_ptx)
    name_arrays(module, declarations, info)
    aliases = {instance: compiled.instance} if instance and compiled.instance else {}
    return Unit(ptx, module, info, aliases, _Refiner(declarations.parameters))


class _Refiner:
    def __init__(self, parameters: dict[str, list[Declaration]]) -> None:
        self._parameters = {cpp_name(symbol).signature: each for symbol, each in parameters.items()}

    def __call__(self, entry: str, params: list[Param]) -> list[Param]:
        """`params` as the source declares them."""
        declared = self._parameters.get(cpp_name(entry).signature, [])
        if len(declared) != len(params):
            return [replace(param, name=param.name.removeprefix(f"{entry}_")) for param in params]
        uses, is_template = Counter(each.name for each in declared), "<" in cpp_name(entry).instance
        refined = []
        for index, (param, each) in enumerate(zip(params, declared, strict=True)):
            name = f"{each.name}_{index}" if uses[each.name] > 1 else each.name  # a pack's parameters share one name
            refined.append(_refine(replace(param, name=name if each.name else param.name, aliased=is_template), each))
        return refined


def _refine(param: Param, declaration: Declaration) -> Param:
    dtype = declaration.dtype
    if (target := pointee(dtype)) is not None and param.kind != "bytes":
        return pointer_param(replace(param, type=param.type if param.kind == "array" else None), target)
    type_ = scalar_type(dtype) if dtype.names is None else None
    if type_ is not None and (param.kind != "bytes" or param.size == type_.size):
        return Param(param.name, "scalar", type_.name, bounds_index=param.bounds_index)
    return replace(param, layout=dtype) if dtype.names is not None and dtype.itemsize == param.size else param
