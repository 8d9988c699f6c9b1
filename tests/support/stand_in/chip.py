"""The stand-in's compiler and processor: ptxas judges a module, and ptxlab's simulator runs its kernels."""

import functools
import math
import re
from dataclasses import dataclass, field

import numpy as np

from ptxlab import sim
from ptxlab.base.errors import LaunchError
from ptxlab.base.info import KernelInfo, Param
from ptxlab.launch.plan import Buffer, Launch, Pointer, Structure
from ptxlab.ptx.parser import parse
from ptxlab.ptx.tree import Module
from ptxlab.ptx.types import TYPES
from tests.support.cuda_tools import run_ptxas

PTX_VERSIONS = {12020: (8, 2), 12040: (8, 4), 12080: (8, 7), 13000: (9, 0), 13090: (9, 0)}  # by driver
FAULT_CODES = {"out-of-bounds": 700, "misaligned": 716, "assert": 710, "trap": 719}


class Status(Exception):
    """A call's CUresult, other than success, and the data that it returns even so."""

    def __init__(self, code, data=b"", printed=("", "")):
        self.code, self.data, self.printed = code, data, printed


@dataclass
class Entry:
    ptx: str
    module: Module
    name: str
    parameter_sizes: list
    registers: int
    static_shared: int
    max_threads: int
    required_block: tuple | None
    variables: dict = field(default_factory=dict)  # the addresses of those that the host has asked for
    cooperative: bool = False
    cluster: tuple | None = None
    objects: dict = field(default_factory=dict)  # textures and surfaces: by handle, an address and a `Sampling`


@functools.lru_cache(maxsize=256)
def compile_module(ptx, capability, driver_version):
    """The module's entries by name."""
    version = re.search(r"\.version\s+(\d+)\.(\d+)", ptx)
    major, minor = PTX_VERSIONS[driver_version]
    if version and (int(version[1]), int(version[2])) > (major, minor):
        log = f"ptxas application ptx input, line 1; fatal   : Unsupported {version[0]}; "
        log += f"current version is '{major}.{minor}'"
        raise Status(222, log.encode() + b"\0")
    result = run_ptxas(ptx, f"sm_{capability}" + "a" * (f".target sm_{capability}a" in ptx), "-v")
    if result.returncode:
        raise Status(218, result.stderr.replace("kernel.ptx", "application ptx input").encode() + b"\0")
    module = parse(ptx)
    usage = re.findall(r"entry function '(.*?)'.*?Used (\d+) registers([^\n]*)", result.stderr, re.DOTALL)
    return {name: _entry(ptx, module, name, int(registers), rest) for name, registers, rest in usage}


def _entry(ptx, module, name, registers, usage):
    function = module.functions[name]
    sizes = [TYPES[param.type].size * param.vector * math.prod(param.shape) for param in function.params]
    shared = re.search(r"(\d+) bytes smem", usage)
    bounds = {each.name: (*map(int, each.arguments), 1, 1)[:3] for each in function.directives if "ntid" in each.name}
    warps = 4 * (16384 // (-(-registers // 8) * 256))
    threads = min(1024, 32 * warps, *map(math.prod, bounds.values()))
    return Entry(ptx, module, name, sizes, registers, int(shared[1]) if shared else 0, threads, bounds.get("reqntid"))


def run_kernel(entry, grid, block, shared, parameters, allocations):
    """Yield until the kernel ends, which may be never, and return what it printed."""
    used = []

    def pointer(name, address):
        base = next((base for base, data in allocations.items() if 0 <= address - base < data.size), None)
        if base is None:
            return None
        used.extend([base] * (base not in used))
        extent = allocations[base].size - (address - base)
        return Pointer(name, used.index(base), address - base, np.dtype(np.uint8), (extent,))

    def argument(name, data):
        stored = allocations.get(int.from_bytes(data, "little"), np.zeros(0, np.uint8)).tobytes()[::-1]
        if len(stored) == 128 and (array := pointer(name, int.from_bytes(stored[:8], "little"))):  # a map in memory
            return Structure(stored, {0: array}, in_memory=True)
        data = data[::-1] if len(data) == 128 and ".bulk.tensor" in entry.ptx else data  # as the driver encodes a map
        words = {at: int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data) - 7, 8)}
        textures = {at: entry.objects[word][1] for at, word in words.items() if word in entry.objects}
        words |= {at: entry.objects[words[at]][0] for at in textures}
        return Structure(
            data, {at: found for at, word in words.items() if (found := pointer(name, word))}, (), textures
        )

    variables = {symbol: pointer(symbol, address) for symbol, address in entry.variables.items()}
    arguments = [argument(f"p{index}", value) for index, value in enumerate(parameters)]
    params = [Param(f"p{index}", "bytes") for index in range(len(arguments))]
    info = KernelInfo(entry.name, entry.name, "ptx", entry.ptx, params)
    buffers = [Buffer(allocations[base]) for base in used]
    launch = Launch(
        entry.ptx, entry.module, info, grid, block, shared, arguments, buffers, None, variables, entry.cooperative
    )
    launch.cluster = entry.cluster
    try:
        outcome = yield from sim.simulate(launch)
    except LaunchError as error:
        finding = error.findings[0]
        while finding.kind not in FAULT_CODES:  # a deadlock
            yield
        printed = error.stdout, _assertion_report(finding, entry.ptx)
        raise Status(FAULT_CODES[finding.kind], printed=printed) from None
    for base, data in zip(used, outcome.buffers, strict=True):
        allocations[base][:] = data
    return outcome.stdout


def _assertion_report(finding, ptx):
    """What the real driver prints. The line is the one 32-bit argument of the call to `__assertfail`."""
    if finding.kind != "assert":
        return ""
    line = re.findall(r"st\.param\.b32\s.*, (\d+);", "\n".join(ptx.split("\n")[: finding.ptx_line]))[-1]
    block, thread = (",".join(map(str, place)) for place in (finding.block, finding.thread))
    text = finding.message.partition("assertion: ")[2]
    return f"kernel.cu:{line}: kernel: block: [{block}], thread: [{thread}] Assertion `{text}` failed.\n"
