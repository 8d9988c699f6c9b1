"""Turns LLVM's assembly language into machine code for this CPU. Nothing else imports llvmlite."""

from __future__ import annotations

import ctypes
import hashlib
import threading
from collections.abc import Callable
from functools import cache, lru_cache

import llvmlite.binding as llvm

from ptxlab.sim.native.assembly import Function

_MODULES_KEPT = 64
_lock = threading.RLock()


class Module:
    """Its functions can be called for as long as it is held."""

    def __init__(self, text: str) -> None:
        with _lock:
            machine = _target().create_target_machine(*host(), opt=1, jit=True)
            self._context = llvm.create_context()  # which would otherwise keep every constant ever made
            module = llvm.parse_assembly(text, self._context)
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_instruction_combine_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
            self._engine = llvm.create_mcjit_compiler(module, machine)
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def __del__(self) -> None:
        if hasattr(self, "_engine"):
            self._engine.close()  # before its context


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
