from types import SimpleNamespace

import pytest

import ptxlab
from ptxlab import gpu
from ptxlab.launch.result import Execution
from ptxlab.launch.shape import LaunchShape
from ptxlab.notebook.code import describe_code
from ptxlab.notebook.highlight import text_of
from ptxlab.notebook.result import describe_run

SCOPED = """.entry k() {
    .reg .b32 t, unused;
    mov.u32 t, %tid.x;  /* a comment
    over two lines */
    {
        .reg .f32 t;
        mov.f32 t, 0f3F800000;
    }
    add.u32 t, t, 1;
}"""


def run_on(backend, **fields):
    info = ptxlab.compile("def k():\n    pass")._record.info
    return describe_run(Execution(backend, info, LaunchShape((2, 1, 1), (8, 4, 1), 0), **fields))


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(gpu, "chosen_device", lambda: SimpleNamespace(name="T4"))


def test_a_gpu_run_shows_its_time_and_bandwidth(device):
    texts = [fact["text"] for fact in run_on("gpu", time_ms=0.05, bytes_moved=12_000_000)["facts"]]
    assert texts == ["GPU (T4)", "grid 2, block 8\u00d74", "50.0 \u00b5s", "240.0 GB/s", "not checked"]


def test_both_back_ends_agree_or_show_the_first_difference(device):
    assert run_on("both")["facts"][-1]["text"] == "they agree"
    result = run_on("both", difference="first at y[3]")
    assert result["facts"][-1]["text"] == "they differ" and result["messages"][0]["text"] == "first at y[3]"


def test_a_flood_of_printing_is_cut_and_says_so():
    lines = run_on("sim", stdout="x\n" * 100_000)["stdout"].split("\n")
    assert len(lines) == 501 and "more characters" in lines[-1]


@pytest.mark.parametrize(
    ("source", "cuda"),
    [
        ("def k(y: f32[32]):\n\n    v = y[tid.x]\n    y[tid.x] = v * v", False),
        ("__global__ void k(float *y) {\n\n    float v = y[threadIdx.x];\n    y[threadIdx.x] = v * v;\n}", True),
    ],
)
def test_a_heading_has_the_number_of_its_source_line(source, cuda):
    rows = describe_code(ptxlab.compile(source, cuda=cuda)._record)["rows"]
    headings = {row["source"]: text_of(row["tokens"]).strip("/ ") for row in rows if row.get("heading")}
    assert [headings[3], headings[4]] == [line.strip() for line in source.split("\n")[2:4]]
    assert not any(".loc" in text_of(row["tokens"]) for row in rows)


def test_hand_written_ptx_keeps_its_lines_and_tells_scoped_registers_apart():
    kernel = ptxlab.compile(SCOPED)
    code = describe_code(kernel._record)
    header, *rows = code["rows"]
    assert header["line"] is None and text_of(header["tokens"]).startswith(".version")
    assert [(row["line"], text_of(row["tokens"])) for row in rows] == list(enumerate(SCOPED.split("\n"), 1))
    assert rows[8]["tokens"].count("rt") == 2
    registers = [register for declaration in code["declarations"] for register in declaration["registers"]]
    assert [(each["name"], each["writes"], each["reads"]) for each in registers] == [
        ("t", [3, 9], [9]),
        ("unused", [], []),
        ("t", [7], []),
    ]
