"""Text that is not PTX, and PTX that is older or newer than the table. ptxas judges each."""

import re

import numpy as np
import pytest

import ptxlab
from ptxlab.ptx import parse, print_module
from ptxlab.toolchain import tools
from tests.support.cuda_tools import assert_assembles, run_ptxas

LINE = 7  # of the body


def module(body="", version="7.0", target="sm_80", head="", after=""):
    return f""".version {version}
.target {target}
.address_size 64
.entry k(.param .u64 y) {head} {{
.reg .u32 %r<3>; .reg .u64 %y; .reg .f64 %d; .reg .b32 %b;
ld.param.u64 %y, [y];
{body}
st.global.u32 [%y], 5; ret;
}}
{after}"""


def rejection(text):
    assert run_ptxas(text).returncode
    with pytest.raises(ptxlab.CompileError) as caught:
        ptxlab.compile(text)
    return caught.value


def simulate(text):
    y = np.zeros(2, np.uint32)
    ptxlab.compile(text).launch(y, grid=1, block=1, backend="sim")
    return y


@pytest.mark.parametrize("version", ["7.0", "9.3"])
@pytest.mark.parametrize(
    ("statement", "nearest"),
    [
        ("shflbfly.b32 %r1, %r2, 1, 31;", "shfl.bfly"),
        ("ld_global.u32 %r1, [%y];", "ld.global"),
        ("addd.u32 %r1, %r2, 1;", "add"),
        ("MOV.u32 %r1, 1;", "mov"),
        ("load.global.u32 %r1, [%y];", "ld"),
        ("wgmm.fence.sync.aligned;", "wgmma"),
        ("multiply.u32 %r1, %r2, 3;", "mul"),
    ],
)
def test_an_opcode_that_nobody_knows(statement, nearest, version):
    error = rejection(module(statement, version))
    assert error.line == LINE and re.fullmatch(
        rf"there is no instruction `\w+`; did you mean `{nearest}`\?", error.message
    )


def test_a_wrong_form_in_new_ptx_gets_the_tables_advice():
    assert "mul.lo.s32" in rejection(module("mul.s32 %r1, %r2, 3;", "9.3")).message


def test_a_new_form_on_an_old_target_gets_ptxas_words():
    assert "sm_80" in rejection(module("add.u8x4 %b, %b, %b;", "9.3")).message


def test_an_unknown_opcode_behind_a_mistake_that_only_ptxas_sees():
    assert rejection(module("tex.nonsense.b32 %r1;\nqqq.u32 %r1;")).line == LINE


def test_a_form_that_only_ptxas_knows_is_left_to_a_gpu():
    text = module("add.u8x4 %b, %b, %b;", "9.3", "sm_120a")
    assert_assembles(text, "sm_120a")
    (warning,) = ptxlab.compile(text)._record.info.warnings
    assert "ptxas takes it" in warning.message


def test_without_ptxas_nothing_is_promised(monkeypatch):
    for finder in ("find_program", "load_library"):
        monkeypatch.setattr(tools, finder, lambda name: None)
    text = module("shflbfly.b32 %r1, %r2, 1, 31;")
    (warning,) = ptxlab.compile(text)._record.info.warnings
    assert "not an instruction that ptxlab knows" in warning.message and "`shfl.bfly`" in warning.message
    with pytest.raises(ptxlab.BackendError, match="unknown") as caught:
        simulate(text)
    assert "GPU" not in warning.message + str(caught.value)
    with pytest.raises(ptxlab.CompileError, match="`add`"):
        ptxlab.compile(module("addd.u32 %r1, %r2, 1;"))


@pytest.mark.parametrize(
    "statement",
    [
        "for (int i = 0; i < 4; i++) { add.u32 %r1, %r1, 1; }",
        "if (%r1 < 4) ret;",
        "while (1) {}",
        "int i = 0;",
        "return;",
        "%r1 = %r2 + 1;",
        "%r1 += 1;",
        "%r1++;",
        "++%r1;",
        "y[0] = 1;",
        "*y = 1;",
        "v.x = 1;",
        "__syncthreads();",
        'printf("%d", %r1);',
        "__shared__ float tile[32];",
    ],
)
def test_c_is_called_c(statement):
    error = rejection(module(statement))
    assert (error.line, error.column) == (LINE, 1) and error.message.startswith("this is C, not PTX")


def test_c_outside_a_function():
    assert "this is C" in rejection(module(after="int twice(int x) { return 2 * x; }")).message


def test_ptx_that_only_looks_like_c():
    text = module("bra for; for: mov.u32 %r1, (1); pmevent (1); else: add.u32 %r1, %r1, --1;")
    assert_assembles(text)
    ptxlab.compile(text)


SOURCE_SECTION = """.file 1 "k.py"
.file 2 "k.ir"
.nv_intermediate_source_section { .code_block {
.ir_name: "TileIR"
.sourceFileName: 2
.source_begin
#map = { /* " .entry other() café
.source_end
} }"""


@pytest.mark.parametrize(
    "parts",
    [
        {"version": "9.3", "head": ".language 3"},
        {"version": "9.3", "head": '.maxntid 32 .language "cuda c++", 1', "after": '.func f() .language "ptx" {}'},
        {"version": "9.3", "body": '.pragma "mma_throughput";'},
        {"version": "9.4", "head": ".minperctamemory 2048"},
        {"version": "9.4", "body": ".loc 1 1 1\n.loc_intermediate 2 3 4", "after": SOURCE_SECTION},
        {
            "version": "9.5",
            "target": "sm_107f",
            "after": '.metadata_section { .metadata_domain 1 .metadata 1 { "a", .b32 0 } }',
        },
    ],
    ids=["language", "languages", "pragma", "block memory", "intermediate source", "metadata"],
)
def test_the_newest_directives_run(parts):
    text = module(**parts)
    for each in (ptxlab.compile(text).ptx, print_module(parse(text))):
        assert_assembles(each, parts.get("target", "sm_90"))
    assert simulate(text)[0] == 5


@pytest.mark.parametrize("head", [".language 3", ".minperctamemory 2048"])
def test_they_need_their_version(head):
    assert "needs `.version 9." in rejection(module(head=head, version="9.0")).message


def test_a_newer_instruction_is_refused_by_name():
    text = module("clmad.lo.u64 %y, %y, %y, %y;", "9.3")
    assert_assembles(text)
    with pytest.raises(ptxlab.BackendError, match="carry-less"):
        simulate(text)


def test_map_f64_to_f32_leaves_doubles_whole_as_ptxas_does():
    body = "mov.f64 %d, 1.0; ld.global.f64 %d, [%y]; add.f64 %d, %d, 1e-12; st.global.f64 [%y+8], %d;"
    kernel = ptxlab.compile(module(body, "2.3", "sm_10, map_f64_to_f32"))
    y = np.ones(2)
    kernel.launch(y, grid=1, block=1, backend="sim")
    assert y[1] == 1 + 1e-12 and "DADD" in kernel.assemble("sm_80").sass
    assert "before sm_13" in rejection(module(target="sm_80, map_f64_to_f32")).message


def test_a_fence_that_only_ptxas_13_0_takes_is_a_warning():
    (warning,) = ptxlab.compile(module("fence.acquire.gpu;"))._record.info.warnings
    assert warning.line == LINE and "sm_90" in warning.message


def test_the_builders_asm_is_judged_too():
    with pytest.raises(ptxlab.CompileError, match=r"line 2: .*no instruction `frobnicate`"):
        ptxlab.compile('def k():\n    asm("frobnicate.b32;")')
