"""Writes down what the simulator's threads do, one thread and one scalar at a time."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass
from unittest import mock

import numpy as np

from ptxlab import analysis
from ptxlab.ptx.tree import Address, Integer
from ptxlab.sim.state.events import Observer
from tests.support.memory_model.meaning import is_memory_fence, meaning
from tests.support.memory_model.operations import READS, WRITES, Operation


@dataclass
class _Mbarrier:
    expected: int
    pending: int
    ended_by: Operation  # what ended the last phase, or else the `init`
    transactions: int = 0

    def update(self, operation, modifiers, count):
        if "async" in modifiers:
            self.pending -= "noinc" in modifiers
        elif "complete_tx" in modifiers or "expect_tx" in modifiers:
            self.transactions += count if "expect_tx" in modifiers else -count
            count = 1
        if "async" not in modifiers and ("arrive" in modifiers or "arrive_drop" in modifiers):
            self.pending -= count
            self.expected -= count * ("arrive_drop" in modifiers)
        if self.pending == self.transactions == 0:
            self.pending, self.ended_by = self.expected, operation


class Recorder(Observer):
    def start(self, layout):
        self.operations = []
        self._last_write = {}  # by byte
        self._mbarriers = {}  # by location
        self._arrivals = defaultdict(list)  # by thread and barrier, of `bar.arrive`
        self._copy_groups = defaultdict(lambda: [[]])  # by thread; the last is not yet committed

    def _add(self, kind, lane, line=0, **fields):
        thread = self.batch.first_thread + lane
        block = thread // self.batch.block_width
        self.operations.append(Operation(kind, thread, block, line, time=self.batch.time, **fields))
        return self.operations[-1]

    def issue(self, op, group, guard):
        instruction, modifiers = op.instruction, op.instruction.modifiers
        acting = group.lanes if guard is None else group.lanes[np.broadcast_to(guard, group.lanes.shape)]
        if is_memory_fence(instruction):
            for lane in acting.tolist():
                self._add("fence", lane, instruction.line, **meaning(instruction))
        elif instruction.opcode == "cp" and {"commit_group", "wait_group", "wait_all"} & set(modifiers):
            for lane in acting.tolist():
                self._commit_or_wait(instruction, lane)
        elif instruction.opcode == "mbarrier" and not {"test_wait", "try_wait"} & set(modifiers):
            self._counts = _last_operand(instruction, group)

    def _commit_or_wait(self, instruction, lane):
        groups = self._copy_groups[self.batch.first_thread + lane]
        if "wait_group" not in instruction.modifiers:
            groups.append([])
        if "commit_group" not in instruction.modifiers:
            left = 1 + (instruction.operands[0].value if instruction.operands else 0)
            self._add("meeting", lane, instruction.line, follows=[copy for each in groups[:-left] for copy in each])

    def access(self, access):
        instruction, region = access.op.instruction, access.region
        if region.space not in ("global", "shared"):
            return
        kind = {"load": "read", "store": "write", "atomic": "reduction"}[access.kind]
        kind = "atomic" if instruction.opcode == "atom" else kind
        parts = 2 if any(each.endswith("x2") for each in instruction.modifiers) and access.kind == "atomic" else 1
        size, fields = access.size // parts, meaning(instruction)
        memory = (region.space, region.address, self.batch.first_block if region.space == "shared" else 0)
        indices = np.broadcast_to(access.index, access.lanes.shape)
        for lane, index in zip(access.lanes.tolist(), indices.tolist(), strict=True):
            for element in range(access.count * parts):
                start = index * access.size + element * size
                operation = self._add(kind, lane, instruction.line, memory=memory, start=start, size=size, **fields)
                self._communicate(operation)
                if instruction.opcode in ("cp", "mbarrier"):
                    self._note_special(operation, instruction, lane)

    def _communicate(self, operation):
        if operation.kind in READS:
            writes = {self._last_write.get(byte) for byte in operation.bytes}
            operation.reads_from = writes.pop() if len(writes) == 1 else None  # pieces of several are not observed
        if operation.kind in WRITES:
            self._last_write |= dict.fromkeys(operation.bytes, operation)

    def _note_special(self, operation, instruction, lane):
        modifiers, groups = instruction.modifiers, self._copy_groups[operation.thread]
        if instruction.opcode == "cp" and "mbarrier" not in modifiers:
            operation.asynchronous = True
            groups[-1].append(operation)
        elif "init" in modifiers:
            self._mbarriers[operation.location] = _Mbarrier(self._counts[lane], self._counts[lane], operation)
        elif (mbarrier := self._mbarriers.get(operation.location)) is None:
            return
        elif operation.kind == "read":  # a wait that succeeds learns nothing of the phase under way
            operation.reads_from = mbarrier.ended_by
        elif instruction.opcode == "cp":
            operation.copies = [copy for each in groups for copy in each]
            mbarrier.update(operation, modifiers, 1)
        else:
            mbarrier.update(operation, modifiers, self._counts[lane])

    def arrive(self, lanes, barrier):
        for lane in lanes.tolist():
            self._arrivals[self.batch.first_thread + lane, barrier].append(self._add("meeting", lane))

    def rendezvous(self, rendezvous):
        waited = np.ones(len(rendezvous.lanes), bool) if rendezvous.waited is None else rendezvous.waited
        arrivals = defaultdict(list)
        members = list(zip(rendezvous.lanes.tolist(), rendezvous.sets.tolist(), waited.tolist(), strict=True))
        for lane, key, waits in members:
            earlier = self._arrivals[self.batch.first_thread + lane, rendezvous.barrier]
            arrivals[key].append(self._add("meeting", lane) if waits else earlier.pop(0))
        completions = {}  # one for all who leave, so that a barrier of n threads has 2n edges
        for lane, key, waits in members:
            if waits:
                follows = [completions[key]] if key in completions else arrivals[key]
                completions.setdefault(key, self._add("meeting", lane, follows=follows))


def _last_operand(instruction, group):
    """An mbarrier instruction's count, by lane."""
    operand = instruction.operands[-1]
    if isinstance(operand, Address | Integer):
        return defaultdict(lambda: operand.value if isinstance(operand, Integer) else 1)
    return dict(
        zip(group.lanes.tolist(), np.broadcast_to(group[operand.name], group.lanes.shape).tolist(), strict=True)
    )


@contextlib.contextmanager
def recorded():
    """A `Recorder` that watches, beside the checks, each launch made inside. It keeps the last."""
    recorder, checks = Recorder(), analysis.checks
    with mock.patch.object(analysis, "checks", lambda: [recorder, *checks()]):
        yield recorder
