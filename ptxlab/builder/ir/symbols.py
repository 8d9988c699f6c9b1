"""Names from the source as names in PTX."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ptxlab.ptx.tokens import RESERVED_NAMES

# ptxas crashes on an entry named A7. The last two are for `print` and `assert`.
_RESERVED = (*RESERVED_NAMES, "A7", "vprintf", "__assertfail")


def identifier(name: str) -> str:
    """`name` in ASCII."""
    return re.sub(r"[^0-9A-Za-z_$]", lambda letter: f"u{ord(letter[0]):04x}", name)


class Symbols:
    """Hands out ASCII names, each once, and none that is reserved."""

    def __init__(self, reserved: Iterable[str] = _RESERVED) -> None:
        self._taken = set(reserved)
        self._repeats: dict[str, int] = {}

    def __contains__(self, symbol: str) -> bool:
        return symbol in self._taken

    def claim(self, name: str) -> str:
        stem = symbol = identifier(name)
        while symbol in self._taken:
            self._repeats[stem] = self._repeats.get(stem, 1) + 1
            symbol = f"{stem}_{self._repeats[stem]}"
        self._taken.add(symbol)
        return symbol
