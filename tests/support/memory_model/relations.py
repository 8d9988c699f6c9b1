"""The manual's relations over one execution. Numbers are its sections."""

from collections import defaultdict

from tests.support.memory_model.operations import WRITES


def _includes(operation, other):
    """8.5. Each block is a cluster of its own, and there is one GPU."""
    return operation.scope in ("gpu", "sys") or operation.block == other.block


def morally_strong(x, y):
    """8.7."""
    in_program_order = x.thread == y.thread and not x.asynchronous and not y.asynchronous
    in_scope = x.strong and y.strong and _includes(x, y) and _includes(y, x)
    return (in_program_order or in_scope) and ("fence" in (x.kind, y.kind) or x.location == y.location)


def observed(read):
    """8.9.2: the writes that precede a read in observation order."""
    while (write := read.reads_from) is not None and morally_strong(write, read):
        yield write
        read = write


def release_heads(write, earlier):
    """8.8: the first operation of each release pattern that `write` ends. `earlier` precede it in program order."""
    if write.strong:
        for first in (*earlier, write):
            if first.releases and (first.kind == "fence" or first.location == write.location):
                yield first


def acquire_reads(last, earlier):
    """8.8: the read of each acquire pattern that `last` ends. That of a reduction starts none."""
    if last.acquires:
        for read in (*earlier, last):
            is_strong_read = read.strong and read.kind in ("read", "atomic")
            if is_strong_read and (last.kind == "fence" or read.location == last.location):
                yield read


class Causality:
    """8.9.5. A set of operations is an integer, with a bit for each."""

    def __init__(self, operations):
        self._bit = {operation: number for number, operation in enumerate(operations)}
        self._before = {}  # in base causality order
        self._observers = defaultdict(list)
        self._heads = {}
        self._fences = []
        latest, strong = {}, defaultdict(list)  # by thread
        for operation in operations:
            earlier = strong[operation.thread]
            self._heads[operation] = list(release_heads(operation, earlier)) if operation.kind in WRITES else []
            direct = {*self._synchronizing_with(operation, earlier), latest.get(operation.thread)} - {None}
            self._before[operation] = 0
            for other in direct:
                self._before[operation] |= self._before[other] | 1 << self._bit[other]
            for copy in self._copies_awaited(operation, earlier):
                self._before[operation] |= 1 << self._bit[copy]
            for write in observed(operation):
                self._observers[write].append(operation)
            if not operation.asynchronous:
                latest[operation.thread] = operation
            if operation.strong:
                earlier.append(operation)
            if operation.sem == "sc":
                self._fences.append(operation)

    def _synchronizing_with(self, last, earlier):
        """8.9.4. Fence-SC order is that in which the fences ran."""
        if last.sem == "sc":
            yield from (fence for fence in self._fences if morally_strong(fence, last))
        yield from last.follows
        for write in {write for read in acquire_reads(last, earlier) for write in observed(read)}:
            yield from (first for first in self._heads[write] if morally_strong(first, last))

    def _copies_awaited(self, last, earlier):
        """8.9.1.1: their arrival is ordered with them, and with no other instruction of their thread."""
        return {copy for read in acquire_reads(last, earlier) for write in observed(read) for copy in write.copies}

    def _in_base_order(self, x, y):
        return self._before[y] >> self._bit[x] & 1

    def precedes(self, x, y):
        return self._in_base_order(x, y) or any(self._in_base_order(z, y) for z in self._observers[x])


def unordered_conflicts(operations):
    """8.7.1: each conflict outside causality order, as (earlier, later), in the order of the later ones."""
    causality, accesses, writes = Causality(operations), defaultdict(list), defaultdict(list)
    for later in operations:
        conflicting = accesses if later.kind in WRITES else writes
        for earlier in dict.fromkeys(each for byte in later.bytes for each in conflicting[byte]):
            if not causality.precedes(earlier, later):
                yield earlier, later
        for byte in later.bytes:
            accesses[byte].append(later)
            if later.kind in WRITES:
                writes[byte].append(later)


def data_races(operations):
    return [pair for pair in unordered_conflicts(operations) if not morally_strong(*pair)]
