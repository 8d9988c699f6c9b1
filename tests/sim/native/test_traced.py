"""Compiled arithmetic gives NumPy's bits."""

import random

import numpy as np
import pytest

from ptxlab.sim.native import jit
from ptxlab.sim.native.traced import Untraceable, named
from tests.support import traced_forms
from tests.support.instructions import form

LEFT_TO_NUMPY = {"fns"}
# Each leans on something that is built from simpler parts, or that LLVM leaves undefined.
HARD = """div.s32 rem.s64 div.u16 shr.s64 shl.b16 bfe.s32 fma.rn.f32 fma.rn.ftz.f32 fma.rn.f64 fma.rz.f64 div.rp.f64
sqrt.rm.f64 add.rn.f16x2 fma.rn.bf16 cvt.rn.f16.f64 cvt.f32.f16 cvt.rzi.u64.f32 cvt.rz.f32.s64 min.NaN.f32"""


def test_a_sample_of_each_opcode():
    forms = traced_forms.candidates()
    random.Random(0).shuffle(forms)
    for each in [*{each.opcode: each for each in forms}.values(), *forms[:100]]:
        assert traced_forms.check(each) or each.opcode in LEFT_TO_NUMPY or each.pick("e4m3x2", "e5m2x2"), str(each)


@pytest.mark.parametrize("features", ["the host's", "the least"])
def test_the_hard_ones(features, monkeypatch):
    if features == "the least":  # no fused multiply-add and no rounding of vectors, so that LLVM calls the C library
        monkeypatch.setattr(jit, "host", lambda: ("generic", ""))
    for mnemonic in HARD.split():
        assert traced_forms.check(form(mnemonic)), mnemonic


@pytest.mark.parametrize("use", [bool, np.asarray, lambda x: x.view(np.uint8), lambda x: x + np.arange(32)])
def test_what_depends_on_other_lanes_or_on_bytes_is_refused(use):
    with pytest.raises(Untraceable):
        use(named("x", np.dtype(np.uint32)))
