"""Small kernels, and a way to run one as a cell would."""

import ptxlab
from ptxlab.launch.plan import finish
from ptxlab.trials.options import parse_flags
from ptxlab.trials.trial import Trial, compile_cell
from tests.support.cuda_tools import ROOT

COPY = """
def copy(y: T[n], x: T[n], n: s32 = 100, T: const = f32):
    if gid.x < n:
        y[gid.x] = x[gid.x]
"""

RACY = """
def racy(total: s32[1], x: s32[n], n: s32 = 100):
    if gid.x < n:
        total[0] += x[gid.x]
"""

SHIFT = """
def shift(y: f32[n], x: f32[n], n: s32 = 100):
    if gid.x < n:
        y[gid.x] = 1
        y[gid.x] = x[gid.x + 1]
"""

ENDLESS = """
def endless(y: s32[1]):
    while True:
        y[0] += 1
"""


def example_source(name):
    return (ROOT / "examples" / f"{name}.ptxk").read_text()


def example(name):
    return ptxlab.compile(example_source(name))


def trial(source, flags="", **names):
    options = parse_flags(flags)
    return Trial(compile_cell(source, options, names), options, names)


def run_cell(source, flags="", **names):
    return finish(trial(source, flags, **names).steps())
