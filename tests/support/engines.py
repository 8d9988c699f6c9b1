"""Runs one launch under each engine, and seeded random kernels whose threads share memory, rightly or wrongly.

To check many: `python -m tests.support.engines FIRST COUNT`.
"""

import os
import random
import sys
from collections import Counter
from unittest import mock

import numpy as np

import ptxlab
from ptxlab import analysis, sim
from ptxlab.base.errors import LaunchError
from ptxlab.launch.plan import finish
from ptxlab.sim.native.tier import tally
from ptxlab.sim.state import layout


def engine(name):
    return mock.patch.dict(os.environ, PTXLAB_ENGINE=name)


def small_batches(lanes=256):
    return mock.patch.multiple(layout, _BATCH_LANES=lanes, _SERIAL_BATCH_LANES=lanes)


def all_that_shows(launch, check):
    try:
        outcome = finish(sim.simulate(launch, analysis.checks() if check else ()))
    except LaunchError as error:
        return {"error": error.findings, "printed": error.stdout}
    return {
        "findings": outcome.findings,
        "printed": outcome.stdout,
        "buffers": [each.tobytes() for each in outcome.buffers],
        "written": {number: each.tobytes() for number, each in outcome.written.items()},
        "touched": {(n, kind): x.tobytes() for n, kinds in outcome.touched.items() for kind, x in kinds.items()},
    }


def under_both(launch, check):
    """Asserts that the engines agree. Gives what they showed, and what compiled code did of it."""
    with engine("numpy"):
        expected = all_that_shows(launch, check)
    before = tally.copy()
    with engine("compiled"):
        found = all_that_shows(launch, check)
    assert found == expected
    return expected, tally - before


class _Generator:
    """Most statements are safe by themselves, so that what goes wrong is one missing barrier or one odd index."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.block, self.grid = rng.choice([32, 48, 64, 96, 128]), rng.choice([1, 2, 5, 9])
        self.daring = rng.choice([0, 0, 0.03, 0.1])
        self.loops = 0

    def dares(self):
        return self.rng.random() < self.daring

    def value(self):
        return self.rng.choice(
            ["a", "b", "(a + b)", "(a * 3 + t)", "(b ^ g)", "(a >> 2)", "(a // 3)", "x[g]", "x[(a & 63) % n]", "t", "7"]
            + ["c"]
            + ["(a // (b & 3))"] * self.dares()
        )

    def near(self):
        size = self.block
        choices = [f"(t + 1) % {size}", f"{size - 1} - t", f"(t ^ 1) % {size}", "t // 2", "0", f"(a & 255) % {size}"]
        return "t + 1" if self.dares() else self.rng.choice(choices)

    def condition(self):
        return self.rng.choice(["t < 20", "t & 1 == 0", "a & 2 != 0", "ctaid.x == 1", "t >= 32", "a > b", "g % 7 == 0"])

    def own(self):
        """A statement that any thread may run at any time."""
        rng, value = self.rng, self.value
        index = rng.choice(["g + 1", "t", "g // 2", "n - 1 - g"]) if self.dares() else "g"
        return rng.choice(
            [
                [f"a += {value()}"],
                [f"b = {value()} - b"],
                [f"c = {value()}"],
                [f"y[{index}] = {value()}"],
                [f"a += y[{index}]"],
                [f"bytes_[{index}] = u8({value()})"],
                [f"mine[{value()} & 3] = a", "b += mine[t & 3]"],
                [f"atomic_add(sums[{value()} & 3], f32({value()}) * 0.37)"],
                [f"b += atomic_add(counts[{value()} & 7], 1)"],
                [f"atomic_max(counts[8], {value()})"],
                [f"a ^= atomic_exch(counts[9], {value()})"],
                [f"a += s32(sin(f32({value()} & 15)) * 100.0)"],
                [f"a += s32(sqrt(f32({value()} & 1023)))"],
                ["if g % 61 == 5:", "    print(a)"],
                ["a += counts[1]" if self.dares() else "a += 1"],
            ]
        )

    def together(self):
        """A statement for the whole block."""
        rng, value = self.rng, self.value

        def barrier(text="sync()"):
            return [] if self.dares() else [text]

        in_warp = "t ^ 32" if self.dares() and self.block == 64 else "t ^ 5"
        return rng.choice(
            [
                [f"s[t] = {value()}", *barrier(), f"a += s[{self.near()}]", *barrier()],
                [f"s[t] = {value()}", *barrier("sync_warp()"), f"b += s[{in_warp}]", *barrier("sync_warp()")],
                [f"y[g] = {value()}", *barrier(), f"a += y[g - t + ({self.near()})]", *barrier()],
                ["s[t] = 0", *barrier(), f"b += atomic_add(s[{self.near()}], a)", *barrier(), "a += s[t]"],
                [f"a += shfl_xor(b, {rng.choice([1, 2, 8])})"],
                [f"b += s32(ballot({self.condition()}))"],
                [f"a += shfl_down(a, {rng.choice([1, 16])})" if self.block % 32 == 0 or self.dares() else "a += 2"],
            ]
        )

    def statements(self, depth, is_uniform):
        rng, lines = self.rng, []
        for _ in range(rng.randint(1, 3 if depth else 5)):
            roll, name = rng.random(), f"i{self.loops}"
            if roll < 0.3 and (is_uniform or self.dares()):
                lines += self.together()
            elif roll < 0.65 or depth == 2:
                lines += self.own()
            elif roll < 0.82:
                for opening in [f"if {self.condition()}:", "else:"][: rng.randint(1, 2)]:
                    lines += [opening, *_indented(self.statements(depth + 1, False))]
            elif roll < 0.97:
                self.loops += 1
                bound = rng.choice(["3", "ctaid.x % 3", "t % 4", "a & 3"])
                inner = self.statements(depth + 1, is_uniform and bound[0] in "3c")
                if bound[0] in "ta" and rng.random() < 0.4:
                    inner += [f"if {self.condition()}:", "    break"]
                lines += [f"for {name} in range({bound}):", *_indented(inner)]
            else:
                lines += [f"if {self.condition()}:", "    return"]
        return lines

    def source(self):
        opening = [f"s = shared(s32, {self.block})", "mine = local(s32, 4)", "t, g = tid.x, gid.x", "a, b = x[g], t"]
        opening += ["c = 1"]
        opening += [f"mine[{index}] = 0" for index in range(4) if not self.dares()]
        opening += ["if g >= n - 9:", "    return"] * (self.rng.random() < 0.2)
        body = [*opening, *self.statements(0, True), *self.statements(0, True), "y[g] += a ^ b"]
        head = "def k(y: s32[n], x: s32[n], bytes_: u8[n], sums: f32[4], counts: s32[10], n: s32):"
        return "\n".join([head, *_indented(body)])


def _indented(lines):
    return [f"    {line}" for line in lines]


def random_launch(seed):
    generator, rng = _Generator(seed), np.random.default_rng(seed)
    n = generator.block * generator.grid
    y, x = rng.integers(-50, 1000, (2, n), np.int32)
    arrays = y.copy(), x.copy(), np.zeros(n, np.uint8), np.zeros(4, np.float32), np.zeros(10, np.int32)
    launch = ptxlab.compile(generator.source())._plan(*arrays, grid=generator.grid, block=generator.block)
    launch.buffers[0].track_writes = launch.buffers[seed % len(arrays)].track_touches = True
    return launch


def compare(seeds):
    """Counts the launches by how they ended and by what compiled code did of them."""
    counts = Counter()
    for seed in seeds:
        launch = random_launch(seed)
        for check in (False, True):
            try:
                with small_batches():
                    shown, done = under_both(launch, check)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}, check={check}:\n{launch.info.source}") from error
            ending = "error" if "error" in shown else "findings" if shown["findings"] else "clean"
            counts[check, ending, "compiled" if done["launches"] or done["faults"] else "numpy"] += 1
    return counts


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for key, number in sorted(compare(range(first, first + count)).items()):
        print(*key, number)
