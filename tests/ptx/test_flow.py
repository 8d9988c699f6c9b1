"""Flattening, liveness and headers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxlab.base.errors import CompileError
from ptxlab.ptx import flow, header, liveness, parse
from ptxlab.ptx.printer import format_instruction
from ptxlab.ptx.special import SPECIAL_REGISTERS
from tests.support.cuda_tools import assert_assembles, run_ptxas
from tests.support.ptx_forms import header_for, ptxas_errors, register_for


def body_of(text):
    """`text` starts at line 1."""
    return flow.flatten(parse(f".version 8.5 .target sm_80 .entry k() {{ {text} }}").functions["k"])


def texts(body):
    return [format_instruction(each) for each in body.instructions]


def test_names_in_nested_scopes_become_unique():
    body = body_of(".reg .u32 t; { .reg .f32 t; L: neg.f32 t, t; bra L; } L: { .local .b8 t[4]; st.u8 [t], 0; bra L; }")
    assert texts(body) == ["neg.f32 t@2, t@2;", "bra L@2;", "st.u8 [t@3], 0;", "bra L;"]
    assert body.labels == {"L@2": 0, "L": 2}
    assert [type_.name for type_ in body.registers.values()] == ["u32", "f32"]
    assert body.variables["t@3"].shape == (4,)


def test_a_block_does_not_capture_a_name_of_the_module():
    body = body_of(".reg .b64 a; { .reg .b64 g; mov.b64 g, 1; } mov.b64 a, g;")
    assert texts(body) == ["mov.b64 g@2, 1;", "mov.b64 a, g;"]


def test_vector_registers_become_scalars():
    body = body_of(".reg .v2 .f32 v<9>; ld.v2.f32 v1, [v2.r]; mov.f32 v1.g, %tid.g;")
    assert texts(body) == ["ld.v2.f32 {v1.x, v1.y}, [v2.x];", "mov.f32 v1.y, %tid.y;"]
    assert list(body.registers) == ["v1.x", "v1.y", "v2.x", "v2.y"]
    assert flow.writes(body.instructions[1]) == ["v1.y"]


@pytest.mark.parametrize(
    ("text", "writes", "reads"),
    [
        ("@!g setp.eq.u32 p|q, a, 1;", "p q", "g a"),
        ("st.v2.u32 [a+4], {b, c};", "", "a b c"),
        ("mov.b64 {a, _}, b;", "a", "b"),
        ("bar.sync a;", "", "a"),
        ("bar.red.popc.u32 a, b, !p;", "a", "b p"),
        ("call (a), f, (b);", "a", "f b"),
        ("call f, (b);", "", "f b"),
        ("tex.1d.v4.f32.s32 {a, b}, [t, {c}];", "a b", "t c"),
    ],
)
def test_reads_and_writes(text, writes, reads):
    instruction = body_of(text).instructions[0]
    assert (flow.writes(instruction), flow.reads(instruction)) == (writes.split(), reads.split())


def test_successors():
    body = body_of("t: .branchtargets a, b; brx.idx i, t; a: @p bra b; @p ret; exit; b: bra a;")
    assert flow.successors(body) == [(1, 4), (4, 2), (5, 3), (5,), (1,)]


def reachable(following, start, stop_at):
    seen, stack = set(), [start]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            stack += [] if node == len(following) or stop_at(node) else following[node]
    return seen


SIZE = 8
STEPS = ["@p bra L{};", "bra L{};", "@p ret;", "mov.b32 a, b;", "mov.b32 b, 1;", "@p mov.b32 b, a;"]
PROGRAMS = st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, SIZE)), min_size=SIZE, max_size=SIZE)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(PROGRAMS)
def test_read_before_written_agrees_with_its_definition(steps):
    lines = [f"L{index}: {step.format(target)}" for index, (step, target) in enumerate(steps)]
    body = body_of(".reg .b32 a, b; .reg .pred p; " + "\n".join(lines) + f" L{SIZE}:")
    following = flow.successors(body)

    def read_first(name):
        ends = {i for i, each in enumerate(body.instructions) if name in flow.writes(each) and not each.guard}
        seen = reachable(following, 0, ends.__contains__) - {SIZE}
        return any(name in flow.reads(body.instructions[index]) for index in seen)

    assert liveness.read_before_written(body) == set(filter(read_first, "abp"))


def test_a_value_stays_live_round_a_loop():
    result = liveness.liveness(
        body_of(""".reg .b32 step, i, t, unused; .reg .pred p; mov.b32 step, 3;
        mov.b32 i, 0;
        loop: add.u32 t, i, step;
        mul.lo.u32 i, t, 2;
        setp.lt.u32 p, i, 99;
        @p bra loop;
        mov.b32 t, 5;
        ret;""")
    )
    assert result.ranges == {"step": [(1, 6)], "i": [(2, 6)], "t": [(3, 4), (7, 7)], "unused": [], "p": [(5, 6)]}
    assert (result.peak, result.peak_line) == (3, 6)


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("", ".version 6.3 .target sm_75"),
        ("cvt.f32.bf16 a, h;", ".version 7.1 .target sm_80"),
        ("mov.u32 a, %cluster_ctarank;", ".version 7.8 .target sm_90"),
    ],
)
def test_a_bare_entry_gets_the_lowest_header_on_its_first_line(line, start):
    bare = f"// no .version here\n.entry k() {{ .reg .b32 a; .reg .b16 h;\n{line} }}"
    text = header.add_header(bare)
    assert text == f"{start} .address_size 64 {bare}"
    assert header.add_header(text) == text
    assert_assembles(text)


def test_an_error_in_a_bare_entry_keeps_its_column():
    with pytest.raises(CompileError) as caught:
        header.add_header(".entry k() { ? }")
    assert (caught.value.line, caught.value.column) == (1, 14)


@pytest.mark.parametrize("target", [name for name in header.TARGETS if header.target_number(name) >= 75])
def test_lowest_versions_of_targets(target):
    major, minor = header.lowest_version(target)
    lower = f"{major}.{minor - 1}" if minor else {7: "6.5", 8: "7.8", 9: "8.8"}[major]
    arch = target.replace("sm", "compute").replace("101", "110")
    template = f".version {{}} .target {target} .address_size 64 .entry k() {{{{ ret; }}}}"
    assert_assembles(template.format(f"{major}.{minor}"), arch)
    assert run_ptxas(template.format(lower), arch).returncode != 0


def test_special_registers_assemble_where_they_say():
    groups = {}
    for name, register in SPECIAL_REGISTERS.items():
        line = f"mov.{register.type} {register_for(register.type, 1)}, {name}{'.x' * register.is_vector};"
        groups.setdefault(header_for(register), []).append(line)
    assert not [errors for key, lines in groups.items() if (errors := ptxas_errors(lines, *key))]
