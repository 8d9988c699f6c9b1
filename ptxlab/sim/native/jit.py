"""Turns LLVM's assembly language into machine code for this CPU. Nothing else imports llvmlite."""

from __future__ import annotations

import ctypes
import hashlib
import re
import threading
import weakref
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from ptxlab.sim.native.assembly import Function

_MODULES_KEPT = 64
# AVX-512's `vpternlog` with a mask and an operand in memory. LLVM 22.1 and earlier can give that the wrong truth table
# (llvm-project #157929), though not with optimisation off.
_MAP_3, _HAS_MASK = (re.escape(bytes(x for x in range(256) if x & 7 in low)) for low in ({3}, range(1, 8)))
_MASKED_TERNARY_LOGIC = re.compile(rb"\x62[" + _MAP_3 + b"].[" + _HAS_MASK + rb"]\x25[\x00-\xbf]", re.DOTALL)
_lock = threading.RLock()


class Module:
    """Its functions can be called for as long as it is held."""

    def __init__(self, text: str) -> None:
        self._context = llvm.create_context()  # the global one would keep every constant ever made
        with _lock:
            if _MASKED_TERNARY_LOGIC.search(self._compile(text, effort=1)):
                self._engine.close()
                self._compile(text, effort=0)
        weakref.finalize(self, _free, self._engine, self._context).atexit = False

    def _compile(self, text: str, effort: int) -> bytes:
        machine = _target().create_target_machine(*host(), opt=effort, jit=True)
        module = llvm.parse_assembly(text, self._context)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        objects: list[bytes] = []
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.set_object_cache(notify_func=lambda _, code: objects.append(code))
        self._engine.finalize_object()
        return objects.pop()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


def _free(*parts: Any) -> None:
    """In order, which the garbage collector would not keep: an engine must go before its context."""
    for part in parts:
        part.close()


@cache
def host() -> tuple[str, str]:
    """The CPU's name and features."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@cache
def _target() -> llvm.Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple())


def text_of(declared: set[str], *functions: Function) -> str:
    return "\n".join((*sorted(declared), *(function.text() for function in functions)))


compiled = lru_cache(maxsize=_MODULES_KEPT)(Module)
_routines: dict[str, Module] = {}


def routine(write: Callable[[str, set[str]], Function]) -> str:
    """The name of a function that all kernels share. `write` takes a name and the module's declarations."""
    declared: set[str] = set()
    text = text_of(declared, write("routine", declared))
    name = f"ptxlab_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    with _lock:
        if name not in _routines:
            module = Module(text)
            llvm.add_symbol(name, module.address("routine"))
            _routines[name] = module
    return name


def entry(routine_name: str) -> Callable[[int], int]:
    """A routine that takes the context. Other Python threads can run during a call."""
    return ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(address_of(routine_name))


def address_of(routine_name: str) -> int:
    return _routines[routine_name].address("routine")
