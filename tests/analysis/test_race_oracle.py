"""The race check against textbook vector clocks, on seeded random programs of accesses, barriers and fences."""

import random
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pytest

from ptxlab.analysis.races.shadow import Shadow
from ptxlab.sim.state import layout
from tests.support.plain_ptx import launch

BLOCK, THREADS = 96, 192
ACTORS = (0, 1, 17, 33, 70, 96, 97, 130)
DATA_BYTES, FLAGS = 16, (16, 20)


@dataclass
class Step:
    opcode: str
    ptx: str = ""
    places: dict = field(default_factory=dict)  # thread -> byte
    space: str = "global"
    size: int = 4
    order: str | None = None
    cohort: object = None  # thread -> a key that those who meet share, or None


BARRIERS = [
    Step("bar", "bar.sync 0;", cohort=lambda t: t // BLOCK),
    Step("bar", "bar.warp.sync -1;", cohort=lambda t: t // 32),
    Step(
        "bar",
        "and.b32 %r1, %lane, 1; shl.b32 %r1, 0x55555555, %r1; bar.warp.sync %r1;",
        cohort=lambda t: (t // 32, t % 2),
    ),
    Step(
        "bar",
        "setp.lt.u32 %p1, %lane, 16; @%p1 bar.warp.sync 0xFFFF;",
        cohort=lambda t: t // 32 if t % 32 < 16 else None,
    ),
    Step(
        "bar",
        "setp.ge.u32 %p1, %t, 32; @%p1 bar.sync 1, 64;",
        cohort=lambda t: t // BLOCK if t % BLOCK >= 32 else None,
    ),
]
ORDERS = {
    "ld": ("relaxed", "acquire"),
    "st": ("relaxed", "release"),
    "atom": ("relaxed", "acquire", "release", "acq_rel"),
}


def random_step(rng):
    roll = rng.random()
    if roll < 0.1:
        return rng.choice(BARRIERS)
    threads = sorted(rng.sample(ACTORS, rng.choice((1, 1, 2, 3))))
    if roll < 0.2:
        return Step("fence", "fence.acq_rel.gpu;", dict.fromkeys(threads, 0))
    space, opcode = rng.choice(("global", "global", "shared")), rng.choice(("ld", "st", "atom"))
    if roll < 0.55:
        size, order, places = 4, rng.choice(ORDERS[opcode]), {thread: rng.choice(FLAGS) for thread in threads}
    else:
        size, order = (4, "relaxed") if opcode == "atom" else (rng.choice((1, 4, 8)), None)
        places = {thread: rng.randrange(0, DATA_BYTES, size) for thread in threads}
    operands = {"ld": "%rd2, [%rd1]", "st": "[%rd1], %rd3", "atom": "%r2, [%rd1], 1"}[opcode]
    name = f"{opcode}{f'.{order}.gpu' if order else ''}.{space}{'.or' * (opcode == 'atom')}.b{size * 8}"
    return Step(opcode, f"{name} {operands};", places, space, size, order)


def ptx_line(step):
    if not step.places:
        return step.ptx
    choices = "".join(
        f"setp.eq.u32 %p1, %g, {thread}; @%p1 mov.u64 %rd1, {byte}; " for thread, byte in step.places.items()
    )
    base = "%out" if step.space == "global" else "%rd4"
    return f"mov.u64 %rd1, -1; {choices} setp.ne.u64 %p1, %rd1, -1; add.u64 %rd1, %rd1, {base}; @%p1 {step.ptx}"


def racing_steps(steps, batches):
    """In the order they run, the steps with an access that some earlier conflicting access does not precede."""
    clocks = np.eye(THREADS, dtype=int)
    fenced, seen = np.zeros_like(clocks), np.zeros_like(clocks)
    released = defaultdict(lambda: np.zeros(THREADS, int))
    history, racing = defaultdict(list), []
    for batch in batches:
        for number, step in enumerate(steps):
            if step.cohort:
                for key in {step.cohort(thread) for thread in batch} - {None}:
                    members = [thread for thread in batch if step.cohort(thread) == key]
                    for vectors in (clocks, fenced, seen):
                        vectors[members] = vectors[members].max(axis=0)
            for thread, byte in step.places.items():
                if thread not in batch:
                    continue
                clock, memory = clocks[thread], thread // BLOCK if step.space == "shared" else "global"
                if step.opcode == "fence":
                    fenced[thread] = clock[:] = np.maximum(clock, seen[thread])
                    continue
                if step.order and step.opcode != "st":
                    target = clock if step.order in ("acquire", "acq_rel") else seen[thread]
                    np.maximum(target, released[memory, byte], out=target)
                if step.opcode != "ld":
                    offered = clock if step.order in ("release", "acq_rel") else fenced[thread] * bool(step.order)
                    own = released[memory, byte, thread] = np.maximum(released[memory, byte, thread], offered)
                    kept = released[memory, byte] if step.opcode == "atom" else own
                    released[memory, byte] = np.maximum(kept, offered) * bool(step.order)
                for cell in range(byte, byte + step.size):
                    for other, time, earlier in history[memory, cell]:
                        conflicts = (step.opcode, earlier.opcode) != ("ld", "ld") and not (step.order and earlier.order)
                        if conflicts and clock[other] < time:
                            racing.append(number)
                    history[memory, cell].append((thread, clock[thread], step))
            clocks[batch, batch] += 1
    return racing


def check_seed(seed, monkeypatch):
    rng = random.Random(seed)
    batches = [range(THREADS)] if seed % 2 else [range(BLOCK), range(BLOCK, THREADS)]
    monkeypatch.setattr(layout, "_BATCH_LANES", len(batches[0]))
    monkeypatch.setattr(Shadow, "BACKLOG_LIMIT", rng.choice((40, 1 << 20)))
    # Races are mostly thrown out, so that long programs hang on subtle orderings.
    steps = []
    for _ in range(60):
        longer = [*steps, random_step(rng)]
        if not racing_steps(longer, batches) or rng.random() < 0.06:
            steps = longer
    expected = [number + 3 for number in racing_steps(steps, batches)]
    body = "\n".join(["mov.u64 %rd4, s; cvt.u64.u32 %rd3, %g;", *map(ptx_line, steps)])
    _, run = launch(body, ".shared .u64 s[4];", grid=2, block=BLOCK, out=np.zeros(4, np.uint64))
    found = [finding.line for finding in sorted(run.findings, key=lambda each: each.time) if finding.kind == "race"]
    assert found[:1] == expected[:1], body
    assert set(found) <= set(expected), body
    return bool(found)


@pytest.mark.filterwarnings("ignore::ptxlab.KernelWarning")
def test_the_first_race_is_the_same_and_none_is_invented(monkeypatch):
    verdicts = [check_seed(seed, monkeypatch) for seed in range(60)]
    assert 15 < sum(verdicts) < 45
