"""Seeded random programs: a skeleton of synchronisation that cannot deadlock, and probes that ask what it orders.

A probe is a few accesses to a word of its own, by threads that the skeleton nearby involves. So one program puts dozens
of questions, and a race on one word hides none on another.
"""

import random
from dataclasses import dataclass

import numpy as np

import ptxlab
from tests.support.plain_ptx import source_of

BLOCK, GRID, WORDS = 96, 2, 256
_CANDIDATES = (0, 1, 2, 17, 33, 34, 70, 96, 97, 130)
_SEMANTICS = {
    "ld": ("relaxed", "acquire", "acquire"),
    "st": ("relaxed", "release", "release"),
    "red": ("relaxed", "release"),
    "atom": ("relaxed", "relaxed", "acquire", "release", "acq_rel", "acq_rel"),
}
_BASES = {"global": "%out", "shared": "%rd4"}


@dataclass(eq=False)
class Step:
    """One line. `%p1` is true in its threads."""

    text: str
    threads: list
    is_probe: bool = False
    polls_by_swapping: bool = False


class Program:
    FIRST_LINE = 4

    def __init__(self, seed):
        self._rng = rng = random.Random(seed)
        self._actors = sorted(rng.sample(_CANDIDATES[: rng.choice((7, 10, 10))], rng.randint(3, 6)))
        self._living = list(self._actors)
        self._words, self._barriers = iter(range(1, WORDS)), list(range(1, 16))
        self._flags = [(space, next(self._words)) for space in ("global", "global", "shared")]
        self._lock_word = next(self._words)
        self._scopes = rng.choice((("gpu",), ("gpu", "sys"), ("cta", "cluster", "gpu", "gpu", "sys")))
        self._sc, self._volatile, self._copies = (rng.random() < 0.3 for _ in range(3))
        self._members = [each for each in self._actors if each < BLOCK][: rng.randint(2, 3)]  # of the mbarrier
        self._turns = dict.fromkeys(self._members, 0)  # its arrivals and waits so far
        self._unmet = []  # barriers that one warp has arrived at
        self.steps = []
        motifs = [self._flag, self._polled_flag, self._lock, self._ticket, self._stray, self._block_barrier]
        motifs += [self._named_barrier, self._warp_barrier, self._mbarrier, self._shuffle_or_exit]
        motifs = rng.sample(motifs, rng.randint(1, 5)) + [self._await_copies] * self._copies
        for _ in range(rng.randint(3, 12)):
            rng.choice(motifs)()
        self._add_probes()

    def text(self):
        roles = (f"setp.eq.u32 %p1, %g, {thread}; @%p1 mov.u32 %r9, {self._mask([thread])};" for thread in self._actors)
        lines = [
            f"mov.u64 %rd4, s; mov.u32 %r9, 0; {' '.join(roles)} setp.eq.u32 %p1, %t, 0;",
            f"@%p1 mbarrier.init.shared.b64 [s], {max(1, len(self._members))}; bar.sync 0;",
        ]
        for number, step in enumerate(self.steps):
            prelude = f"and.b32 %r1, %r9, {self._mask(step.threads)}; setp.ne.u32 %p1, %r1, 0;"
            value = f"mad.lo.u32 %r3, %g, 7, {number + 1}; cvt.u64.u32 %rd3, %r3;"
            lines.append(f"{prelude} {value * ('3;' in step.text)} {step.text.replace('LABEL', f'L{number}')}")
        source = source_of("\n".join(lines), f".shared .align 16 .u64 s[{WORDS}];")
        return source.replace(".version 8.3", ".version 8.6")

    def launch(self, schedule=None, timeout=120):
        out = np.zeros(WORDS, np.uint64)
        kernel = ptxlab.compile(self.text())
        return kernel.launch(out, grid=GRID, block=BLOCK, backend="sim", schedule=schedule, timeout=timeout)

    def step_at(self, line):
        return self.steps[line - self.FIRST_LINE]

    def _mask(self, threads):
        return sum(1 << self._actors.index(thread) for thread in threads)

    def _some(self, most=1):
        return self._rng.sample(self._living, min(len(self._living), self._rng.randint(1, most)))

    def _access(self, opcode, space, word, operation="add", semantics=None):
        """A strong access to the low half of a word."""
        rng = self._rng
        semantics = semantics or f"{rng.choice(_SEMANTICS[opcode])}.{rng.choice(self._scopes)}"
        address = f"[{_BASES[space]}+{8 * word}]"
        return {
            "ld": f"ld.{semantics}.{space}.u32 %r2, {address};",
            "st": f"st.{semantics}.{space}.u32 {address}, {0 if operation == 'clear' else '%r3'};",
            "red": f"red.{semantics}.{space}.add.u32 {address}, 1;",
            "atom": f"atom.{semantics}.{space}."
            + {
                "add": f"add.u32 %r2, {address}, 1;",
                "look": f"add.u32 %r2, {address}, 0;",
                "take": f"cas.b32 %r2, {address}, 0, 1;",
                "clear": f"exch.b32 %r2, {address}, 0;",
            }[operation],
        }[opcode]

    def _fence(self, threads, chance=0.65):
        rng = self._rng
        if rng.random() < chance:
            semantics = rng.choice(("acq_rel",) * 4 + ("acquire", "release") + ("sc",) * 6 * self._sc)
            scope = rng.choice(self._scopes)
            legacy = semantics == "sc" and scope == "gpu"
            self.steps.append(Step("@%p1 membar.gl;" if legacy else f"@%p1 fence.{semantics}.{scope};", threads))

    def _do(self, threads, *access):
        self.steps.append(Step(f"@%p1 {self._access(*access)}", threads))

    def _loop(self, threads, body, **facts):
        """`body` sets `%p2` to go round again."""
        self.steps.append(Step(f"@!%p1 bra LABEL_end; LABEL: {body} @%p2 bra LABEL; LABEL_end:", threads, **facts))

    def _flag(self):
        rng, writers, readers = self._rng, self._some(), self._some(2)
        flag = rng.choice(self._flags)
        self._fence(writers)
        self._do(writers, rng.choice(("st", "st", "atom", "red")), *flag)
        if rng.random() < 0.4:
            self._do(rng.choice((writers, self._some())), rng.choice(("st", "atom", "red")), *flag)
        for _ in range(rng.choice((1, 1, 2))):
            self._do(readers, rng.choice(("ld", "ld", "atom", "red")), *flag)
        self._fence(readers)

    def _polled_flag(self):
        rng, writer, word = self._rng, self._some(), next(self._words)
        readers = [each for each in self._some(3) if each not in writer]
        semantics = "volatile" if self._volatile else None

        def publish():
            self._fence(writer)
            self._do(writer, "st" if semantics else rng.choice(("st", "atom", "red")), "global", word, "add", semantics)

        def poll():
            look = self._access("ld" if semantics else rng.choice(("ld", "atom")), "global", word, "look", semantics)
            self._loop(readers, f"{look} setp.eq.u32 %p2, %r2, 0;")
            self._fence(readers)

        for part in rng.sample((publish, poll), 2):
            part()

    def _lock(self):
        threads, word = self._some(3), self._lock_word
        take = self._access("atom", "global", word, "take")
        self._loop(threads, f"{take} setp.ne.u32 %p2, %r2, 0;", polls_by_swapping=True)
        self._fence(threads)
        self._fence(threads)
        self._do(threads, self._rng.choice(("st", "atom")), "global", word, "clear")

    def _ticket(self):
        threads, flag = self._some(4), self._rng.choice(self._flags)
        self._fence(threads)
        self._do(threads, "atom", *flag)
        self._fence(threads)

    def _stray(self):
        self._fence(self._some(3), 0.5)
        self._do(self._some(2), self._rng.choice(list(_SEMANTICS)), *self._rng.choice(self._flags))

    def _block_barrier(self):
        text = self._rng.choice(("barrier.sync 0;", "barrier.red.or.pred %p2, 0, %p1;"))
        self.steps.append(Step(text, list(self._living)))

    def _named_barrier(self):
        def join(warp, how, number):
            threads = [each for each in self._living if each % BLOCK // 32 == warp]
            guard = f"shr.u32 %r1, %t, 5; setp.eq.u32 %p1, %r1, {warp};"
            self.steps.append(Step(f"{guard} @%p1 barrier.{how} {number}, 64;", threads))

        if self._unmet and self._rng.random() < 0.7:
            join(*self._unmet.pop(self._rng.randrange(len(self._unmet))))
        elif self._barriers:
            (first, second), number = self._rng.sample(range(3), 2), self._barriers.pop()
            how = self._rng.choice(("arrive", "sync"))
            join(first, how, number)
            if how == "sync":
                join(second, how, number)
            else:
                self._unmet.append((second, "sync", number))

    def _among_lanes(self, text):
        mask = self._rng.choice((0xFFFFFFFF, 0xFFFF, 0x55555555, 0x20003, 0x6, 0x3))
        threads = [each for each in self._living if mask >> each % 32 & 1]
        guard = f"shr.u32 %r1, {mask:#x}, %lane; and.b32 %r1, %r1, 1; setp.ne.u32 %p1, %r1, 0;"
        self.steps.append(Step(f"{guard} @%p1 {text} {mask:#x};", threads))

    def _warp_barrier(self):
        self._among_lanes("bar.warp.sync")

    def _shuffle_or_exit(self):
        leaver = self._some()
        if self._rng.random() < 0.3 and len(self._living) > 2 and leaver[0] not in self._members:
            self.steps.append(Step("@%p1 exit;", leaver))
            self._living.remove(leaver[0])
        else:
            self._among_lanes(self._rng.choice(("vote.sync.any.pred %p2, %p1,", "shfl.sync.idx.b32 %r2, %g, 1, 31,")))

    def _mbarrier(self):
        """Members arrive and wait by turns, so one may arrive for the next phase before another has seen the last."""
        rng, turns = self._rng, self._turns
        for _ in range(rng.randint(2, 6) * bool(turns)):
            thread = rng.choice([each for each, turn in turns.items() if not turn % 2 or turn <= min(turns.values())])
            phase, waits = divmod(turns[thread], 2)
            turns[thread] += 1
            semantics = ".relaxed.cta" * (rng.random() < 0.2)
            if waits:
                wait = f"mbarrier.test_wait.parity{semantics}.shared.b64 %p2, [s], {phase % 2};"
                self._loop([thread], f"{wait} not.pred %p2, %p2;")
                self._fence([thread], 0.5 * bool(semantics))
                continue
            self._fence([thread], 0.5 * bool(semantics))
            if self._copies and rng.random() < 0.5:
                self.steps.append(Step("@%p1 cp.async.mbarrier.arrive.shared.b64 [s];", [thread]))
            self.steps.append(Step(f"@%p1 mbarrier.arrive{semantics}.shared.b64 %rd5, [s];", [thread]))

    def _await_copies(self):
        threads = self._some(4)
        for _ in range(self._rng.randint(1, 3)):
            which = self._rng.choice(("commit_group", "commit_group", "wait_group 0", "wait_group 1", "wait_all"))
            self.steps.append(Step(f"@%p1 cp.async.{which};", threads))

    def _add_probes(self):
        rng, skeleton = self._rng, self.steps
        gaps = [[] for _ in range(len(skeleton) + 1)]
        for _ in range(min(40, 2 * len(skeleton))):
            space, word = rng.choice(("global", "global", "shared")), next(self._words)
            gap = neighbour = rng.randrange(len(skeleton))
            for _ in range(rng.choice((2, 2, 3, 4))):
                involved = skeleton[neighbour].threads or self._actors
                threads = involved if rng.random() < 0.15 else [rng.choice(involved)]
                gaps[gap].append(Step(f"@%p1 {self._probe(space, word)}", threads, is_probe=True))
                neighbour = min(gap + rng.randrange(6), len(skeleton) - 1)
                gap = neighbour + 1
        self.steps = [*gaps[0], *(each for step, gap in zip(skeleton, gaps[1:], strict=True) for each in (step, *gap))]

    def _probe(self, space, word):
        rng, roll = self._rng, self._rng.random()
        if roll < 0.15:
            return self._access(rng.choice(list(_SEMANTICS)), space, word)
        if roll < 0.35 and self._copies:
            words = (word, next(self._words)) if space == "shared" else (next(self._words), word)
            return f"cp.async.ca.shared.global [%rd4+{8 * words[0]}], [%out+{8 * words[1]}], 4;"
        size, volatile = rng.choice((4, 4, 4, 4, 1, 8)), ".volatile" * (self._volatile and rng.random() < 0.5)
        address = f"[{_BASES[space]}+{8 * word + rng.choice((0, 0, 0, 8 - size))}]"
        if rng.random() < 0.45:
            return f"ld{volatile}.{space}.b{8 * size} %rd2, {address};"
        return f"st{volatile}.{space}.b{8 * size} {address}, %rd3;"
