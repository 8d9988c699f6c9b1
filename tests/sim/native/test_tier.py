"""When a launch moves to compiled code, and what keeps it from that."""

import dataclasses
import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ptxlab
from ptxlab import sim
from ptxlab.launch.plan import Buffer, Launch, finish
from ptxlab.sim.native import jit, tier
from ptxlab.sim.native.tier import tally
from ptxlab.sim.state.events import Observer
from tests.support.engines import engine, small_batches

EXAMPLES = Path(__file__).parents[3] / "examples"
LOOP = """
def loop(out: u32[32], rounds: u32):
    v = u32(tid.x)
    for _ in range(rounds):
        v = v * 3 + 1
    out[tid.x] = v
"""


def loop_launch(rounds, timeout=60):
    return ptxlab.compile(LOOP)._plan(np.zeros(32, np.uint32), rounds, timeout=timeout)


def test_a_long_launch_moves_by_itself():
    out, rounds = np.zeros(32, np.uint32), 10**7  # minutes for NumPy
    with engine(""):
        run = ptxlab.compile(LOOP).launch(out, rounds, backend="sim", timeout=60)
    power = pow(3, rounds, 2**33)
    assert run.checked and out.tolist() == [(lane * power + power // 2) % 2**32 for lane in range(32)]


def test_small_launches_import_no_compiler():
    script = f"""
import sys, numpy as np, ptxlab
kernel = ptxlab.load({str(EXAMPLES / "saxpy.ptxk")!r})
for _ in range(20):
    kernel.launch(np.zeros(1000, "f"), np.ones(1000, "f"), backend="sim")
assert not [name for name in sys.modules if name.startswith(("llvmlite", "ptxlab.sim.native.code"))]
"""
    with engine(""):
        subprocess.run([sys.executable, "-c", script], check=True, cwd=EXAMPLES.parent)


@pytest.mark.parametrize("lack", ["llvmlite", "a thread", "a compiler that works"])
def test_numpy_goes_on_without(lack, monkeypatch):
    if lack == "llvmlite":
        monkeypatch.setattr(tier, "has_llvmlite", lambda: False)
    elif lack == "a thread":
        closed = ThreadPoolExecutor()
        closed.shutdown()
        monkeypatch.setattr(tier, "_compiler", functools.cache(lambda: closed))
    else:
        monkeypatch.setattr(jit, "compiled", None)
    monkeypatch.setattr(tier, "_FIRST_COMPILE_SECONDS", 0)
    before = tally.copy()
    with engine(""):
        outcome = finish(sim.simulate(loop_launch(20_000)))
    assert outcome.buffers[0].view(np.uint32)[0] == pow(3, 20_000, 2**33) // 2 and tally == before


def test_no_compiling_starts_that_the_timeout_has_no_room_for(monkeypatch):
    monkeypatch.setattr(tier, "_COMPILE_SECONDS", 0.12)
    monkeypatch.setattr(tier, "_FIRST_COMPILE_SECONDS", 0)
    monkeypatch.setattr(tier, "_Job", None)
    with engine(""), pytest.raises(ptxlab.LaunchError, match="still running"):
        finish(sim.simulate(loop_launch(10**7, timeout=0.3)))


def test_the_setting_is_checked(monkeypatch):
    with engine("llvm"), pytest.raises(ptxlab.ArgumentError, match="PTXLAB_ENGINE is `llvm`; set it to one of auto"):
        finish(sim.simulate(loop_launch(1)))
    monkeypatch.setattr(tier, "has_llvmlite", lambda: False)
    with engine("compiled"), pytest.raises(ptxlab.BackendError, match="`fast` extra"):
        finish(sim.simulate(loop_launch(1)))


def test_compiled_code_pauses_and_times_out():
    slices = 0
    with engine("compiled"), pytest.raises(ptxlab.LaunchError, match=r"after 0.3 s.*thread 0 and 31 more are running"):
        for _ in sim.simulate(loop_launch(2**32 - 1, timeout=0.3)):
            slices += 1
    assert slices > 1


def test_what_is_unknown_stays_with_numpy():
    @dataclasses.dataclass
    class Novel(Launch):
        feature: int = 0

    def trials(launch, *observers, schedule=None):
        before = tally["trials"]
        with engine("compiled"):
            finish(sim.simulate(launch, observers, schedule))
        return tally["trials"] - before

    launch = loop_launch(3)
    assert trials(launch) == trials(Novel(**vars(launch))) == 1
    assert trials(Novel(**vars(launch), feature=2)) == trials(launch, Observer()) == trials(launch, schedule=1) == 0
    novel_buffer = dataclasses.make_dataclass("Novel", [("feature", object, None)], bases=(Buffer,))
    assert trials(dataclasses.replace(launch, buffers=[novel_buffer(launch.buffers[0].data, feature=np.ones(3))])) == 0
    assert trials(ptxlab.compile("def k():\n    cp.async.wait_all()", arch="sm_80")._plan()) == 0


def debugged(name, source, *arrays):
    """What the debugger shows at places in the first batch and in later ones."""
    seen = []
    with engine(name), small_batches():
        debugger = ptxlab.compile(source).debug(*(each.copy() for each in arrays), grid=12, block=64)
        for block, steps in ((0, 20), (5, 33), (11, 400), (9, 12), (9, 61)):
            debugger.select(block=block, warp=1)
            debugger.back(10**6)
            debugger.step(min(steps, debugger._record.trace.issued - 1))
            seen += [debugger.line, debugger._record.time, debugger.active.tolist(), debugger["base"].tolist()]
            seen += [debugger["v"].tolist(), debugger.memory("y").tolist(), debugger.memory("s").tolist()]
        try:
            debugger.finish()
        except ptxlab.LaunchError as error:
            seen += [error.findings, debugger.block]
        return [*seen, debugger["v"].tolist(), debugger.memory("y").tolist(), str(debugger.why("y", 70))]


@pytest.mark.parametrize("last", ["base + tid.x", "base + tid.x + 1"])
def test_the_debugger_replays_in_compiled_code(last):
    source = f"""
def k(y: s32[768]):
    s = shared(s32, 64)
    base = ctaid.x * 64
    v = y[base + tid.x]
    for i in range(20):
        s[tid.x] = v
        sync()
        if v & 1:
            v += s[63 - tid.x]
        sync()
    y[{last}] = v
"""
    y = np.arange(768, dtype=np.int32)
    before = tally["instructions in turns"]
    assert debugged("compiled", source, y) == debugged("numpy", source, y)
    assert tally["instructions in turns"] - before > 400
