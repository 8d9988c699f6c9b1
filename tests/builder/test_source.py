"""Source as other programs save it compiles like clean source."""

import re
import textwrap

import pytest

from ptxlab.base.errors import CompileError
from ptxlab.base.source import clean
from ptxlab.builder import build

CLEAN = '# café\ndef k(x: f32[4]):\n    if tid.x < 4:\n        x[tid.x] = ld.global.f32(x[0]) - 1\n    print("a")\n'
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "utf-8 bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "tabs": CLEAN.replace("    ", "\t"),
    "tabs and spaces": CLEAN.replace("        x", "\t\tx"),
    "common indent": textwrap.indent(CLEAN, "  ", lambda line: line[0] != "#"),
    "non-breaking spaces": CLEAN.replace(" ", "\u00a0"),
    "zero-width spaces": CLEAN.replace(".", ".\u200b"),
    "typographic marks": CLEAN.replace('"a"', "\u201ca\u201d").replace("-", "\u2212"),
}


def without_comments(source):
    ptx, info = build(source)
    return re.sub("//.*", "", ptx), info.source_lines


@pytest.mark.parametrize("way", SAVED)
def test_it_compiles_like_clean_source(way):
    assert without_comments(SAVED[way]) == without_comments(CLEAN)


def test_cleaning_keeps_every_line_its_number():
    assert clean("a\r\nb\x0cc\u2028d\r\r\n\re") == "a\nb c d\n\ne"


def test_strings_and_comments_are_not_rewritten():
    ptx, _ = build('def k():\n    print("ld.global.f32(x) \u2212")  # and.b32(1)')
    assert "'ld.global.f32(x) \\u2212\\n'" in ptx


def test_a_column_counts_the_characters_as_written():
    with pytest.raises(CompileError) as error:
        build("  def k(é: s32):\n  \té = and.b32(é, nope)")
    assert (error.value.line, error.value.column) == (2, 19)
