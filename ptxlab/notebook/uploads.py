"""A file on its way from the page, in pieces. The other end is `js/src/upload.ts`."""

from __future__ import annotations

from dataclasses import dataclass, field

from ptxlab.launch.reading import size_problem


@dataclass
class Upload:
    key: float  # tells it from an earlier choice, whose pieces may still be coming
    name: str
    size: int
    data: bytearray = field(default_factory=bytearray)
    failure: str | None = None

    def __post_init__(self) -> None:
        self.failure = size_problem(self.size, is_npy=self.name.lower().endswith(".npy"))

    @property
    def is_waiting(self) -> bool:
        return self.failure is None and len(self.data) < self.size

    def add(self, piece: memoryview | None, failure: str | None) -> None:
        if piece:
            self.data += piece
        else:
            self.failure = f"the browser could not read it ({failure or 'it is shorter than it was'}); choose it again"
