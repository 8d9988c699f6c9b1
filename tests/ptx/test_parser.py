"""The parser and the printer."""

import contextlib
import re
import subprocess
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pygments.token import Error, Keyword, Name, Number, Text

from ptxlab.base.errors import CompileError
from ptxlab.ptx import check, flow, header, liveness, parse, print_module, table, tree
from ptxlab.ptx.lexer import PtxLexer
from ptxlab.ptx.parser import parse_statements
from ptxlab.ptx.printer import ascii_only, format_instruction, print_with_lines
from ptxlab.ptx.tokens import MAX_CHARACTERS
from tests.support.cuda_tools import assert_assembles, nvcc_ptx

HERE = Path(__file__).parent
HEADER = ".version 8.5 .target sm_80 .address_size 64\n"
GRAMMAR = (HERE / "grammar.ptx").read_text()


@cache
def compiled(option):
    return nvcc_ptx((HERE / "corpus.cu").read_text(), "sm_80", option) if option else GRAMMAR


def operand(text):
    return parse_statements(f"mov.b64 a, {text};")[0].operands[1]


@pytest.mark.parametrize("option", ["", "-lineinfo", "-G"])
def test_print_then_parse_is_the_identity(option):
    module = parse(compiled(option))
    printed = print_module(module)
    assert parse(printed) == module
    assert_assembles(printed, "sm_80")
    assert all("texture" in warning.message for warning in check(module))
    for function in module.functions.values():
        body = flow.flatten(function)
        assert {each.opcode for each in body.instructions if not table.match(each)} <= {"tex"}


def test_constants_have_the_values_that_ptxas_gives_them(tmp_path):
    expressions = [
        *("0x7f", "0XFFU", "017", "0b101", "0", "WARP_SZ * 2", "1 + 2 * 3", "(1 + 2) * 3", "10 - 3 - 2", "-7 / 2"),
        *("-7 % 4", "-7U / 2", "-8 >> 1", "(.u64)-8 >> 1", "~0 >> 60", "(.s64)~0 >> 60", "1 << 63", "1 << 65"),
        *("-1 < 1", "-1 < 1U", "!5", "1 | 2 ^ 3 & 4", "1 && 0 || 2", "0 ? 1 : 2 ? 3 : 4", "(1 ? -1 : 1U) > 0"),
        *("1.5 < 2.", "0xFFFFFFFFFFFFFFFF + 2", "0x1FFFFFFFFFFFFFFFF", "-9223372036854775808", "(-1 % 7) - 9 < 0"),
        *("(-1 & -1) < 0", "- -3", "1 == 1 != 0"),
    ]
    floats = ["1.5", ".5e1", "1e-3", "-0.0", "1.0 / 3.0", "0d4008000000000000 * 2.", "2. - .5"]
    ours = [f"{operand(text).value % 2**64}" for text in expressions]
    our_floats = [f"0d{operand(text).bits:016X}" for text in floats]

    def cubin(integers, doubles):
        data = f".global .u64 a[] = {{{', '.join(integers)}}}; .global .f64 b[] = {{{', '.join(doubles)}}};"
        (tmp_path / "k.ptx").write_text(f"{HEADER}{data} .entry k() {{ ret; }}")
        subprocess.run(["ptxas", "-arch=sm_80", "k.ptx", "-o", "k.cubin"], cwd=tmp_path, check=True)
        return (tmp_path / "k.cubin").read_bytes()

    assert cubin(ours, our_floats) == cubin(expressions, floats) != cubin([*ours[:-1], "77"], our_floats)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%tid.x", tree.Name("%tid", "x")),
        ("0f3F800000", tree.Float(0x3F800000, 32)),
        ("[ %rd1 + -4 ]", tree.Address(tree.Name("%rd1"), -4)),
        ("[4 * 2]", tree.Address(None, 8)),
        ("table+8", tree.Symbol("table", 8)),
        ("table[i+2]", tree.Symbol("table", index=2, index_register="i")),
        ("{a, _}|p", tree.Pair(tree.Vector((tree.Name("a"), tree.Name("_"))), tree.Name("p"))),
        ("!p", tree.Not(tree.Name("p"))),
        ("-a.h1", tree.Negated(tree.Name("a", "h1"))),
    ],
)
def test_operands(text, expected):
    assert operand(text) == expected


@pytest.mark.parametrize(
    ("body", "line", "column", "message"),
    [
        ("add.u32 a, b, c\nret;", 3, 16, "expected `;`"),
        ("add.u32 a, b c;", 3, 14, "expected `,` or `;`"),
        ("/* two\nlines */ add.u32 a, , c;", 4, 21, "expected an operand"),
        ("ld.u32 a, [b-4];", 3, 13, "`+-`"),
        ("ld.u32 a, [b+c];", 3, 14, "`add`"),
        ("mov.f32 a, 0f3F80;", 3, 12, "8 hex digits"),
        ("mov.u32 a, 1/0;", 3, 13, "divides by zero"),
        ("mov.u32 a, " + "9" * 5000 + ";", 3, 12, "64 bits"),
        (".reg .f23 a;", 3, 6, "did you mean `.f32`?"),
        (".rge .f32 a;", 3, 1, "did you mean `.reg`?"),
        ("mov.u32 \u00e9, 1;", 3, 9, "U+00E9"),
        ("# a comment", 3, 1, "`//`"),
        ("/* open", 3, 1, "never ends"),
        ("{", 2, 12, "never closed"),
        ("{" * 1000, 3, 101, "nested more than 100"),
        ("mov.u32 a, " + "(" * 1000, 3, 111, "nested more than 100"),
        (".func f() { " * 1000, 3, None, "nested more than 100"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_syntax_errors_name_the_place(body, line, column, message):
    with pytest.raises(CompileError) as caught:
        parse(f"{HEADER}.entry k() {{\n{body}\n}}")
    assert message in caught.value.message
    assert (caught.value.line, caught.value.column) == (line, column or caught.value.column)


def test_text_past_the_limit_is_refused():
    with pytest.raises(CompileError, match="the limit is"):
        parse(" " * (MAX_CHARACTERS + 1))


def test_the_deepest_nesting_passes_every_stage():
    module = parse(f"{HEADER}.entry k() {'{' * 100} .reg .b32 a<4000000000>; mov.b32 a7, 1; {'}' * 100}")
    assert check(module) == []
    assert list(flow.flatten(module.functions["k"]).registers) == ["a7"]
    assert parse(print_module(module)) == module


def test_the_printed_layout():
    module = parse(
        f"{HEADER}.visible .entry k(.param .u32 n) {{ .reg .pred p; and.b32 a,b,4294967295; end: @!p bra end; }}"
    )
    body = module.functions["k"].body
    body.insert(1, tree.Comment("caf\u00e9\nret;"))
    text, lines = print_with_lines(module)
    assert text.splitlines()[4:] == [
        ".visible .entry k(",
        "    .param .u32 n",
        ")",
        "{",
        "    .reg .pred p;",
        "",
        "    // caf\\xe9",
        "    // ret;",
        "    and.b32 a, b, 0xFFFFFFFF;",
        "",
        "end:",
        "    @!p bra end;",
        "}",
    ]
    assert [lines[id(each)] for each in body] == [9, 11, 13, 15, 16]


def test_non_ascii_comments_are_escaped_for_ptxas():
    text = f"{HEADER}.entry k() {{ ret; }} // caf\u00e9"
    assert ascii_only(text).isascii()  # ptxas 13.0 refuses any other character
    assert_assembles(ascii_only(text))


NAMES = st.builds(tree.Name, st.sampled_from(["%r1", "a", "$L_1"]), st.sampled_from([None, "x", "b0"]))
OFFSETS = st.integers(-(2**31), 2**31)
SCALARS = st.one_of(
    NAMES,
    st.builds(tree.Integer, st.integers(1 - 2**63, 2**64 - 1)),
    st.builds(tree.Float, st.integers(0, 2**32 - 1), st.sampled_from([32, 64])),
    st.builds(tree.Symbol, st.just("table"), OFFSETS),
    st.builds(tree.Address, st.none() | NAMES, OFFSETS),
    st.builds(tree.Not, NAMES),
    st.builds(tree.Pair, NAMES, NAMES),
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(SCALARS | st.builds(tree.Vector, st.tuples(SCALARS, SCALARS)), max_size=4))
def test_any_instruction_survives_printing(operands):
    instruction = tree.Instruction("ld", ("shared::cta", "2d"), tuple(operands))
    assert parse_statements(format_instruction(instruction)) == [instruction]


PIECES = re.findall(r"\s+|[%\w$]+|\.\w+|.", re.sub("//.*", "", GRAMMAR))
EDITS = st.tuples(st.integers(0, len(PIECES) - 1), st.sampled_from(["", *sorted(set(PIECES))]) | st.text(max_size=2))


def survives(text):
    """Only `CompileError` may escape, and what passes the checker must pass every later stage."""
    with contextlib.suppress(CompileError):
        module = parse(header.add_header(text))
        check(module, text)
        assert parse(print_module(module)) == module or not text.isascii()
        for function in module.functions.values():
            body = flow.flatten(function)
            assert liveness.liveness(body).peak <= len(body.registers)
            assert all(map(table.explain, body.instructions))


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(EDITS, min_size=1, max_size=3))
def test_damaged_ptx_gives_only_compile_errors(edits):
    pieces = list(PIECES)
    for place, piece in edits:
        pieces[place] = piece
    survives("".join(pieces))


@pytest.mark.parametrize("option", ["", "-lineinfo"])
def test_the_lexer_knows_every_token(option):
    tokens = list(PtxLexer(stripnl=False).get_tokens(compiled(option)))
    assert "".join(text for _, text in tokens) == compiled(option)
    assert not [text for kind, text in tokens if kind in (Error, Text)]
    opcodes = [each.opcode for f in parse(compiled(option)).functions.values() for each in flow.flatten(f).instructions]
    assert [text for kind, text in tokens if kind is Keyword] == opcodes


def test_the_lexer_tells_the_parts_of_an_instruction_apart():
    kinds = {text: kind for kind, text in PtxLexer().get_tokens("a: @!%p1 st.shared::cta.f32 [%tid.x], 0f3F800000;")}
    assert [kinds[text] for text in ("a", "%p1", "st", ".shared::cta", ".f32", "%tid.x", "0f3F800000")] == [
        *(Name.Label, Name.Variable, Keyword, Name.Attribute, Keyword.Type, Name.Builtin, Number.Float)
    ]
