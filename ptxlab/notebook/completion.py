"""Tab completion of opcodes, modifiers, built-ins and flags inside a `%%ptxkernel` cell."""

from __future__ import annotations

import re
from typing import Any

from IPython.core import completer

from ptxlab.frontend import is_ptx
from ptxlab.ptx import table
from ptxlab.ptx.special import SPECIAL_REGISTERS
from ptxlab.trials.options import flags_help

_MAGIC = "%%ptxkernel"
_MATCHER = "ptxlab.runtime.kernel"


def register(shell: Any) -> None:
    """IPython before 8.6 shows a completer only the current line, so it cannot tell what cell it is in."""
    if not hasattr(completer, "context_matcher"):
        return
    matchers = shell.Completer.custom_matchers
    if all(getattr(matcher, "matcher_identifier", None) != _MATCHER for matcher in matchers):
        matchers.append(completer.context_matcher(identifier=_MATCHER, priority=100)(_match))


def complete(cell: str, before_cursor: str) -> tuple[str, list[str]]:
    """The word being typed at the end of the line `before_cursor`, and what it could become."""
    flags, _, body = cell.lstrip().partition("\n")
    if not flags.startswith(_MAGIC):
        return "", []
    if before_cursor.lstrip().startswith(_MAGIC):
        word = before_cursor.rpartition(" ")[2]
        known = set(re.findall(r"--[a-z][a-z-]+", flags_help())) if word.startswith("-") else set()
        return word, sorted(flag for flag in known if flag.startswith(word))
    if "--cuda" in flags:
        return "", []
    if is_ptx(body):
        word = _last_word(r"[%\w.:]*$", before_cursor)
        found = [*table.complete(word), *(name for name in SPECIAL_REGISTERS if name.startswith(word))]
    else:
        from ptxlab import builder

        word = _last_word(r"(?:[\w.]|::)*$", before_cursor)
        found = builder.complete(word)
    return word, found if word else []


def _last_word(pattern: str, text: str) -> str:
    return re.findall(pattern, text[-200:])[0]


def _match(context: Any) -> Any:
    word, found = complete(context.full_text, context.text_until_cursor)
    return {
        "completions": [completer.SimpleCompletion(text, type="keyword") for text in found],
        "matched_fragment": word,
        # After a dot, Python's attributes and the names of files are only noise.
        "suppress": bool(found) and not word.isidentifier(),
    }
