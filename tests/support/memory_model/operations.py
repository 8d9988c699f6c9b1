"""An execution is a list of operations, in the order in which they happened."""

from dataclasses import dataclass, field

READS, WRITES = ("read", "atomic", "reduction"), ("write", "atomic", "reduction")


@dataclass(eq=False)
class Operation:
    """One thread's fence, part in a barrier or wait, or access to one scalar."""

    kind: str  # one of READS or WRITES, "fence", or "meeting" for what orders by `follows` alone
    thread: int
    block: int
    line: int  # of the PTX
    sem: str = "weak"
    scope: str | None = None
    volatile: bool = False
    futile: bool = False  # a swap in a loop that changed nothing; the manual makes nothing of that
    time: int = 0  # the number of its instruction in the launch
    memory: object = None  # an array, or one block's copy of a shared variable
    start: int = 0
    size: int = 0
    asynchronous: bool = False  # it comes after what its thread has done, but is no part of program order
    reads_from: "Operation | None" = field(
        default=None, repr=False
    )  # the last write, or for a wait the one that ended the phase
    follows: list = field(default_factory=list, repr=False)  # the arrivals at its barrier, or the copies it waited for
    copies: list = field(default_factory=list, repr=False)  # that `cp.async.mbarrier.arrive` tells the mbarrier of

    @property
    def location(self):
        return self.memory, self.start, self.size

    @property
    def bytes(self):
        return [(self.memory, byte) for byte in range(self.start, self.start + self.size)]

    @property
    def strong(self):
        return self.sem != "weak"

    @property
    def releases(self):
        return self.sem in ("release", "acq_rel", "sc")

    @property
    def acquires(self):
        return self.sem in ("acquire", "acq_rel", "sc")
