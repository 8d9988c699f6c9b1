"""SASS instructions and registers that ptxas gives the builder's PTX, against nvcc's for the same kernel in CUDA C++.

Needs nvcc, ptxas and nvdisasm; no GPU. Arguments are architectures.
The target is at most 1.15 for both geometric means.
"""

import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import ptxlab
from ptxlab.toolchain.tools import find_program

EXAMPLES = Path(__file__).parents[1] / "examples"

# The examples of the same names, as a CUDA programmer would write them. nvcc keeps its defaults, so it fuses.
CUDA = {path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("cuda/*.cu"))}

ROLLED = {loop: f'_Pragma("unroll 1") {loop}' for loop in ("for (int t = 0", "for (int j = start")}

# The first is the target's comparison. nvcc unrolls some loops, which flatters the builder; the second stops it.
# ptxas turns no `div` or `rem` by a constant into a shift, as nvcc does; the third shows what that costs.
VARIANTS = {
    "as written": ({}, {}),
    "nvcc not unrolling": ({}, ROLLED),
    "that, and >> and & for // and %": ({"// 2": ">> 1", "% 16": "& 15"}, ROLLED),
}


def edited(text, edits):
    for old, new in edits.items():
        text = text.replace(old, new)
    return text


@cache
def cost(source, arch, cuda):
    """Instructions, without the padding after the last, and registers."""
    if cuda:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "k.cu").write_text(source)
            subprocess.run([find_program("nvcc"), "-ptx", f"-arch={arch}", "k.cu"], cwd=folder, check=True)
            source = Path(folder, "k.ptx").read_text()
    assembly = ptxlab.compile(source, arch=arch).assemble(arch)
    opcodes = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+\s+)?(\w+)", str(assembly.sass))
    assert opcodes, "no SASS was found"
    return sum(opcode != "NOP" for opcode in opcodes), assembly.registers


def compare(arch, variant):
    our_edits, their_edits = VARIANTS[variant]
    print(f"{arch}, {variant}\n{'':<12}{'SASS':>6}{'nvcc':>6}{'registers':>12}{'nvcc':>6}")
    ratios = []
    for name, cuda in CUDA.items():
        ours = cost(edited((EXAMPLES / f"{name}.ptxk").read_text(), our_edits), arch, False)
        theirs = cost(edited(cuda, their_edits), arch, True)
        ratios.append((ours[0] / theirs[0], ours[1] / theirs[1]))
        print(f"{name:<12}{ours[0]:>6}{theirs[0]:>6}{ours[1]:>12}{theirs[1]:>6}")
    instructions, registers = map(geometric_mean, zip(*ratios, strict=True))
    print(f"{'ratio':<12}{instructions:>12.2f}{registers:>18.2f}\n")


if __name__ == "__main__":
    for arch in sys.argv[1:] or ["sm_90"]:
        for variant in VARIANTS:
            compare(arch, variant)
