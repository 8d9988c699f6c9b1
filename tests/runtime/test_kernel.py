import re

import numpy as np
import pytest

import ptxlab
from tests.support.kernels import COPY, RACY, example, example_source


def test_what_a_kernel_shows():
    kernel = example("saxpy")
    assert kernel.name == "saxpy" and ".entry saxpy" in kernel.ptx
    assert [(p.name, p.kind, p.type) for p in kernel.params][1:3] == [("x", "array", "f32"), ("a", "scalar", "f32")]
    assert {r.name for r in kernel.registers} == set(re.findall(r"%[a-z]+\d+", kernel.ptx))
    assert [r.type for r in kernel.registers if r.variable == "i"] == ["s32"]
    assert (kernel.last_run, kernel.outputs) == (None, {})
    assert "__global__" in kernel.to_cuda() and kernel.assemble("sm_80").registers > 0


def test_only_the_documented_names_are_public():
    def public(value):
        return {name for name in dir(value) if not name.startswith("_")}

    kernel = example("saxpy")
    run = kernel.launch(np.ones(1, np.float32), np.ones(1, np.float32))
    assert public(run) == {"backend", "checked", "findings", "stdout", "time_ms"}
    methods = {"specialize", "launch", "to_cuda", "assemble", "profile", "debug"}
    assert public(kernel) - methods == {"name", "ptx", "params", "registers", "last_run", "outputs"}
    assert all(hasattr(ptxlab, name) for name in ptxlab.__all__)


def test_specialize_keeps_earlier_consts_and_the_original():
    kernel = ptxlab.compile("def k(y: s32[1], A: const = 1, B: const = 2):\n    y[0] = C * A + B", constants={"C": 10})
    results = []
    for each in (kernel.specialize(A=3).specialize(B=4), kernel):
        y = np.zeros(1, np.int32)
        each.launch(y)
        results.append(y.item())
    assert results == [34, 12]
    with pytest.raises(ptxlab.ArgumentError, match="no const parameter `y`; it has A, B"):
        kernel.specialize(y=1)


def test_defaults_see_constants_of_the_cell_and_of_the_caller():
    kernel = ptxlab.compile("N = 3\ndef k(y: s32[1], a: s32 = N * 2 + M):\n    y[0] = a", constants={"M": 1})
    y = np.zeros(1, np.int32)
    kernel.launch(y)
    assert y[0] == 7


def test_load(tmp_path):
    kernel = example("saxpy")
    (tmp_path / "a.ptxk").write_text(example_source("saxpy"), encoding="utf-16", newline="\r\n")
    (tmp_path / "a.ptx").write_text(kernel.ptx)
    assert ptxlab.load(tmp_path / "a.ptxk").ptx == ptxlab.load(str(tmp_path / "a.ptx")).ptx == kernel.ptx
    assert ".target sm_90" in ptxlab.load(tmp_path / "a.ptxk", arch="sm_90").ptx


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (COPY, {"entry": "other"}, "no kernel `other`"),
        ("// doubles\n__global__ void k(float *y) {}", {}, "line 2: .*--cuda"),
        (".version 7.0\n.target sm_75\n.address_size 64", {}, "no kernel here"),
        (".entry a() { ret; }\n.entry b() { ret; }", {}, r"several kernels \(a, b\)"),
        (".entry first() { ret; }", {"entry": "frist"}, "did you mean `first`"),
    ],
)
def test_compile_errors(source, options, message):
    with pytest.raises(ptxlab.CompileError, match=message):
        ptxlab.compile(source, **options)


def test_wrong_calls_say_what_to_do():
    kernel, y = ptxlab.compile(COPY), np.ones(2, np.float32)
    for call, message in [
        (lambda: ptxlab.compile(COPY, arch="ampere"), "not a known target"),
        (lambda: ptxlab.compile("examples/saxpy.ptxk"), "use ptxlab.load"),
        (lambda: kernel.launch(y, y, n=2), "`n` without its name"),
        (lambda: kernel[1, 2](y, x=y), "`x` without its name"),
        (lambda: kernel.profile(y, y, T="f32"), r"specialize\(T="),
    ]:
        with pytest.raises(ptxlab.ArgumentError, match=message):
            call()


def test_a_schedule_may_be_a_numpy_integer():
    y = np.ones(2, np.float32)
    assert ptxlab.compile(COPY).launch(y, y, schedule=np.int64(3)).checked


def test_a_warning_points_at_the_callers_line():
    kernel, arrays = ptxlab.compile(RACY), (np.zeros(1, np.int32), np.arange(2, dtype=np.int32))
    with pytest.warns(ptxlab.KernelWarning) as caught:
        kernel.launch(*arrays)
        kernel[1, 2](*arrays)
    assert [warning.filename for warning in caught] == [__file__] * 2
