import random
import subprocess
from pathlib import Path

import pytest

from ptxlab.base.errors import BackendError
from ptxlab.toolchain import ARCHITECTURES, tools
from ptxlab.toolchain.occupancy import occupancy


def random_case(generator, arch):
    threads = generator.choice([generator.randint(1, 1100), 32 * generator.randint(1, 8)])
    registers = generator.randint(0, generator.choice([32, 64, 255]))
    shared = generator.randint(0, generator.choice([0, 5_000, 50_000, 240_000]))
    return arch, threads, registers, shared, generator.choice([0, 1, 1, 2, 5, 16])


def test_agrees_with_nvidias_calculator(tmp_path):
    source, oracle = Path(__file__).with_name("occupancy_oracle.cpp"), tmp_path / "oracle"
    includes = [f"-I{folder}" for folder in tools.header_folders()]
    subprocess.run(["g++", "-std=c++17", *includes, source, "-o", oracle], check=True)
    generator = random.Random(0)
    cases = [random_case(generator, arch) for arch in ARCHITECTURES for _ in range(5000)]
    questions = "".join(f"{arch[3:-1]} {arch[-1]} {' '.join(map(str, rest))}\n" for arch, *rest in cases)
    answers = subprocess.run([oracle], input=questions, capture_output=True, text=True, check=True).stdout
    limits = set()
    for case, answer in zip(cases, answers.splitlines(), strict=True):
        ours = occupancy(*case)
        assert f"{ours.blocks} {ours.max_warps}" == answer, case
        limits.add(ours.limit)
    assert limits == {"warps", "blocks", "registers", "shared memory", "barriers"}


def test_architecture_names():
    assert occupancy("sm_90a", 256, 64, 0, 1) == occupancy("sm_90", 256, 64, 0, 1)
    with pytest.raises(BackendError, match="not known for sm_70"):
        occupancy("sm_70", 256, 32, 0, 0)
