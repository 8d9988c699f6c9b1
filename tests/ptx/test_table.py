"""The table against ptxas: every form assembles where the table says, and nowhere lower."""

import re
from collections import defaultdict
from functools import cache

import pytest

from ptxlab.ptx import header, table
from ptxlab.ptx.describe import meaning_of
from ptxlab.ptx.notation import OLDEST_TARGET, OLDEST_VERSION, forms
from ptxlab.ptx.parser import parse_statements
from ptxlab.ptx.types import TYPES
from tests.support.cuda_tools import assert_assembles
from tests.support.ptx_forms import header_for, instruction_text, kernel_text, operands_for, our_error, ptxas_errors

TARGETS = [20, 30, 32, 35, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100]
LAST_MINOR = {2: 3, 3: 2, 4: 3, 5: 0, 6: 5, 7: 8, 8: 8, 9: 4}
VERSIONS = [(major, minor) for major, last in LAST_MINOR.items() for minor in range(last + 1)]


@cache
def spellings():
    return list(table.spellings())


@cache
def lines_by_header():
    groups = defaultdict(list)
    for opcode, modifiers, signature in spellings():
        if opcode != "call" and "param::func" not in modifiers:  # they need functions; test_checker.py has `call`
            groups[header_for(signature)].append(instruction_text(opcode, modifiers, operands_for(signature)))
    return groups


def instruction(text):
    return parse_statements(text)[0]


def accepted(lines, target, version):
    errors = ptxas_errors(lines, target, version)
    return [line for index, line in enumerate(lines) if index not in errors]


def test_every_form_assembles_at_its_target_and_version():
    assert sum(map(len, lines_by_header().values())) > 10_000
    for (target, version), lines in lines_by_header().items():
        errors = ptxas_errors(lines, target, version, generate_code=True)
        assert not {lines[index]: message for index, message in errors.items()}, (target, version)


def test_the_forms_for_a_functions_parameters_assemble_in_one():
    lines = [
        instruction_text(opcode, modifiers, operands_for(signature)).replace("%u64_9", {"ld": "a", "st": "d"}[opcode])
        for opcode, modifiers, signature in spellings()
        if "param::func" in modifiers
    ]
    function = ".visible .func (.param .align 16 .b8 d[32]) k(.param .align 16 .b8 a[32])"
    assert lines
    assert_assembles(kernel_text(lines).replace(".entry k(.param .b64 in_param)", function))


def test_no_form_assembles_for_a_lower_target():
    for (target, version), lines in lines_by_header().items():
        if (number := header.target_number(target)) > OLDEST_TARGET:
            lower = f"sm_{TARGETS[TARGETS.index(number) - 1]}"
            assert not accepted(lines, lower, max(version, header.lowest_version(lower))), target


def test_no_form_assembles_with_a_lower_version():
    for (target, version), lines in lines_by_header().items():
        if version > max(OLDEST_VERSION, header.lowest_version(target)):
            assert not accepted(lines, target, VERSIONS[VERSIONS.index(version) - 1]), version


def test_the_checker_accepts_the_forms_and_holds_them_to_their_target():
    for (target, version), lines in lines_by_header().items():
        assert not {line: error for line in lines[::7] if (error := our_error(line, target, version))}
        if header.target_number(target) > 75:
            line = next(each for each in lines if not is_one_way_fence(each))
            assert "needs sm_" in our_error(line, "sm_75", VERSIONS[-1])


def is_one_way_fence(line):
    """ptxas 13.0 takes these on any target, so they get only a warning."""
    return re.match(r"fence\.(acquire|release)\.\w+ ", line)


@cache
def specific_lines():
    """ptxas takes one `.cta_group` in a kernel."""
    groups = defaultdict(list)
    for opcode, modifiers, signature in table.spellings(specific=True):
        text = instruction_text(opcode, modifiers, operands_for(signature))
        groups[*header_for(signature), "cta_group::2" in modifiers].append(text)
    return groups


def test_the_forms_for_one_chip_assemble_there_and_not_for_a_portable_target():
    assert sum(map(len, specific_lines().values())) > 1000
    for (target, version, _), lines in specific_lines().items():
        assert not {lines[index]: message for index, message in ptxas_errors(lines, target, version).items()}
        assert not {line: error for line in lines[::7] if (error := our_error(line, target, version))}
        assert not accepted(lines[::7], target[:-1], version)
        assert f"needs {target}" in our_error(lines[0], target[:-1], version)


def test_hoppers_products_are_refused_on_blackwell_as_ptxas_does():
    line = "wgmma.fence.sync.aligned;"
    assert not accepted([line], "sm_100a", (8, 6))
    assert "needs sm_90a, but the target is sm_100a" in our_error(line, "sm_100a", (8, 6))
    assert ".target sm_90a " in header.add_header(f".entry k() {{ {line} }}")


def test_match_finds_each_signature_again():
    registers = {f"%{name}_{number}": type_ for name, type_ in TYPES.items() for number in range(60)}
    for opcode, modifiers, signature in spellings()[::3]:
        if opcode != "call":
            text = instruction_text(opcode, modifiers, operands_for(signature))
            assert table.match(instruction(text), registers) == signature, text


@pytest.mark.parametrize(
    ("text", "slots"),
    [
        ("mad.wide.s32 a, b, c, d;", "write s64 1, read s32 1, read s32 1, read s64 1"),
        ("mov.b64 {a, b}, c;", "write b32 2, read b64 1"),
        ("st.v4.u8.global [a], {b, c, d, e};", "address u8 1, read u8 4"),
        ("ld.global.b32 {a}, [b];", "write b32 1, address b32 1"),
        ("dp4a.u32.s32 a, b, c, d;", "write s32 1, read u32 1, read s32 1, read s32 1"),
        ("call (a), f, (b, c);", "write None 0, label None 1, read None 0"),
    ],
)
def test_slots_follow_the_operands(text, slots):
    assert ", ".join(f"{each.role} {each.type} {each.count}" for each in table.match(instruction(text)).slots) == slots


@pytest.mark.parametrize("text", ["add.s32 a, b;", "mul.s32 a, b, c;", "tex.cube.v4.f32.f32 a, [t, {b}];", "zork a;"])
def test_match_gives_none_for_what_the_table_lacks(text):
    assert table.match(instruction(text)) is None


@pytest.mark.parametrize(
    ("mnemonic", "advice"),
    [
        ("mul.u32", "needs .lo, .hi or .wide"),
        ("mul.u32.lo", "write `mul.lo.u32`"),
        ("ld.gloabl.f32", "`ld.global.f32`"),
        ("add.rn.rn.f32", "has .rn twice"),
        ("and.u32", "`and.b32`"),
        ("cvt.s32.f32", "needs .rni, .rzi, .rmi or .rpi"),
        ("ld.shared.v4.f64", "cannot have .shared with .v4 with .f64"),
        ("setp.lt.b32", "`setp.lt.s32`"),
        ("add", "needs a type"),
    ],
)
def test_a_wrong_spelling_gets_the_nearest_right_one(mnemonic, advice):
    opcode, *modifiers = mnemonic.split(".")
    with pytest.raises(table.FormError) as caught:
        table.signatures(opcode, tuple(modifiers))
    assert advice in str(caught.value)


def test_explain_covers_the_instruction_its_modifiers_and_its_guard():
    assert table.explain(instruction("@!p mul.hi.u32 a, b, c;")) == (
        "Multiplies two integers. Here .hi keeps the high half of the product; .u32 is a 32-bit unsigned integer. "
        "It runs only in threads where p is false."
    )
    assert "tests for greater, unsigned" in table.explain(instruction("setp.hi.u32 p, a, b;"))
    assert table.explain(instruction("mov.b64 {a, b}, c;")).startswith("Unpacks")
    assert "texture" in table.explain(instruction("tex.1d.v4.f32.s32 a, [t, {b}];"))


def test_every_optional_modifier_has_a_meaning():
    patterns = [(form.opcode, pattern) for rows in forms().values() for form in rows for pattern in form.patterns]
    choices = {
        (opcode, word) for opcode, pattern in patterns for each in pattern if each.optional for word in each.words
    }
    assert not [choice for choice in choices if not meaning_of(*choice)]


def test_completion_goes_one_word_at_a_time():
    assert table.complete("sh") == ["shf", "shfl", "shl", "shr"]
    assert table.complete("mul.wide.") == ["mul.wide.s16", "mul.wide.s32", "mul.wide.u16", "mul.wide.u32"]
    assert table.complete("ld.shared:") == ["ld.shared::cluster", "ld.shared::cta"]
    assert table.complete("mul.wide.s32.") == table.complete("zork.") == []
