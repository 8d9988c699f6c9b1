"""Source text as editors, slides and other systems save it, made plain."""

from __future__ import annotations

import re

_WIDE_SPACES = "\u00a0\u1680\u202f\u205f\u3000\u2028\u2029\x0b\x0c\x85" + "".join(map(chr, range(0x2000, 0x200B)))
_INVISIBLE = "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\u00ad\x1a"
_PLAIN = str.maketrans(_WIDE_SPACES, " " * len(_WIDE_SPACES), _INVISIBLE)


def clean(text: str | bytes) -> str:
    """`text` with `\\n` line ends, ordinary spaces and no invisible marks. Every line keeps its number."""
    if not text:  # for which the decoder logs a warning
        return ""
    if isinstance(text, bytes):
        from bs4 import UnicodeDammit  # slow to import, and a cell is text already

        text = UnicodeDammit(text, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\r" in text:
        text = re.sub(r"\r+\n|\r", "\n", text)
    if not text.isascii():
        text = text.encode(errors="replace").decode()  # a lone surrogate cannot be parsed or printed
    return text.translate(_PLAIN)
