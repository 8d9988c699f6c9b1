"""Source text as editors, slides and other systems save it, made plain."""

from __future__ import annotations

import codecs
import re

_WIDE_SPACES = "\u00a0\u1680\u202f\u205f\u3000\u2028\u2029\x0b\x0c\x85" + "".join(map(chr, range(0x2000, 0x200B)))
_INVISIBLE = "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\u00ad\x1a"
_PLAIN = str.maketrans(_WIDE_SPACES, " " * len(_WIDE_SPACES), _INVISIBLE)


def clean(text: str | bytes) -> str:
    """`text` with `\\n` line ends, ordinary spaces and no invisible marks. Every line keeps its number."""
    if isinstance(text, bytes):
        text = _decode(text)
    if "\r" in text:
        text = re.sub(r"\r+\n|\r", "\n", text)
    if not text.isascii():
        text = text.encode(errors="replace").decode()  # a lone surrogate cannot be parsed or printed
    return text.translate(_PLAIN)


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
