"""Following a value back."""

import numpy as np

import ptxlab
from ptxlab.analysis.debugger import following, tape
from tests.support.kernels import ENDLESS, example
from tests.support.plain_ptx import source_of


def inputs(why):
    """The elements that the value was made from, as they were before the launch."""
    return {link.element: link.value for link in why.chain if "before the launch" in link.note}


def plain(body, outside=""):
    return ptxlab.compile(source_of(body, outside)).debug(np.arange(64, dtype=np.uint32), grid=1, block=32)


def test_the_store_and_its_loads():
    x = np.arange(1000, dtype=np.float32)
    why = example("saxpy").debug(np.ones(1000, np.float32), x, 3).why("y", 600)
    assert (why.block, why.thread, why.line, why.value, why.complete) == ((2, 0, 0), (88, 0, 0), 5, 1801, True)
    assert inputs(why) == {"x[600]": 600, "y[600]": 1}
    assert [link.instruction.split(".")[0] for link in why.chain] == ["st", "add", "ld", "mul", "ld", "ld"]
    assert "thread 88 of block 2" in repr(why) and "x[600]" in repr(why)


def test_through_shared_memory_from_other_warps():
    a, b = np.random.default_rng(0).integers(0, 9, (2, 32, 32)).astype(np.float32)
    d = example("matmul").debug(np.zeros_like(a), a, b, block=(16, 16))
    why = d.why("C", (20, 3))
    assert (why.block, why.thread, why.value) == ((0, 1, 0), (3, 4, 0), (a @ b)[20, 3])
    assert inputs(why) == {f"A[20, {k}]": a[20, k] for k in range(32)} | {f"B[{k}, 3]": b[k, 3] for k in range(32)}
    assert d.why("C", 20, 3).element == d.why("C", 643).element == "C[20, 3]"


def test_through_atomics_from_other_blocks():
    x = np.arange(100, dtype=np.float32)
    why = example("block_sum").debug(np.zeros(1, np.float32), x, grid=4, block=32).why("total", 0)
    assert why.block == (3, 0, 0) and why.chain[0].value == 4950
    assert inputs(why) == {f"x[{i}]": i for i in range(100)} | {"total[0]": None}


def test_through_shuffles_of_64_bit_values_and_reductions():
    source = """\
def k(y: f64[32], z: s32[32], x: f64[32], w: s32[32]):
    y[tid.x] = shfl_down(x[tid.x], 3) + shfl_xor(x[tid.x], 1)
    z[tid.x] = warp_sum(w[tid.x]) + s32(ballot(tid.x < 40) == 0)
"""
    x, w = np.arange(32.0), np.arange(32, dtype=np.int32)
    d = ptxlab.compile(source).debug(0 * x, 0 * w, x, w, block=32)
    assert inputs(d.why("y", 4)) == {"x[7]": 7, "x[5]": 5}
    assert inputs(d.why("z", 4)) == {f"w[{i}]": i for i in range(32)}


def test_through_calls_local_memory_and_copies():
    outside = """
        .shared .align 16 .u32 tile[32];
        .func (.param .b32 r) keep(.param .b32 a, .reg .b32 unused) {
            .reg .b32 v; .local .b32 slot;
            ld.param.b32 v, [a]; st.local.b32 [slot], v; ld.local.b32 v, [slot]; st.param.b32 [r], v; ret;
        }
    """
    body = """
        mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 4, %r1; ld.global.u32 %r4, [%mine];
        cp.async.ca.shared.global [%r1], [%mine+128], 4; cp.async.wait_all; ld.shared.u32 %r2, [%r1];
        { .param .b32 p, q; st.param.b32 [p], %r2; call (q), keep, (p, %r4); ld.param.b32 %r3, [q]; }
        st.global.u32 [%mine], %r3;
    """
    why = plain(body, outside).why("out_", 5)
    assert inputs(why) == {"out_[37]": 37} and {link.value for link in why.chain} == {37}
    assert {"slot", "tile[5]"} <= {link.element for link in why.chain}


def test_an_element_written_in_pieces_and_a_choice():
    body = """
        ld.global.v2.u32 {%r1, %r2}, [%out+128]; ld.global.u32 %r3, [%out+136]; setp.eq.u32 %p1, %t, 0;
        selp.u32 %r1, %r1, %r3, %p1;
        st.global.u16 [%mine], %r1;
        st.global.u16 [%mine+2], %r2;
    """
    d = plain(body)
    assert d.why("out_", 0).line == 5
    assert set(inputs(d.why("out_", 0))) == {"out_[32]", "out_[33]"}
    assert set(inputs(d.why("out_", 1))) == {"out_[34]", "out_[33]"}


def test_the_last_of_racing_stores_and_what_nothing_wrote():
    d = plain("ld.shared.u32 %r1, [cell]; add.u32 %r1, %r1, %r7;\nst.global.u32 [%out], %r1;", ".shared .u32 cell;")
    why = d.why("out_", 0)
    assert why.thread == (31, 0, 0)
    assert {link.note for link in why.chain} == {"", "nothing wrote it", "nothing wrote %r7"}
    nobody = d.why("out_", 1)
    assert not nobody and (nobody.line, nobody.value, nobody.chain) == (None, 1, [])
    assert "No thread writes" in repr(nobody)


def test_it_answers_for_the_current_moment_and_does_not_move():
    d = example("block_sum").debug(np.zeros(1, np.float32), np.ones(64, np.float32), grid=2, block=32)
    d.select(block=1)
    d.run_to(9, when="stride == 8")
    why = d.why("part", 0)
    assert (why.block, why.value, set(inputs(why))) == ((1, 0, 0), 2, {"x[32]", "x[48]"})
    assert (d.line, d["stride"][0], d.memory("part")[0]) == (9, 8, 2)


def test_a_chain_that_is_cut_short_says_so(monkeypatch):
    d = ptxlab.compile(ENDLESS).debug(np.zeros(1, np.int32), timeout=0.2)
    d.run_to(4, when="y[0] == 100")
    assert d.why("y", 0).complete
    for module, limit in ((following, "MAX_LINKS"), (tape, "BUDGET_BYTES")):
        with monkeypatch.context() as patch:
            patch.setattr(module, limit, 50 if module is following else 50_000)
            why = d.why("y", 0)
        assert not why.complete and why.value == 100 and "not followed" in why.chain[-1].note and not inputs(why)


def test_a_write_by_a_block_that_is_not_recorded_is_still_named(monkeypatch):
    monkeypatch.setattr(tape, "BYTES_PER_LANE", 1 << 30)
    why = example("block_sum").debug(np.zeros(1, np.float32), np.ones(64, np.float32), grid=2, block=32).why("total", 0)
    (other,) = (link for link in why.chain if link.block == (0, 0, 0))
    assert other.line == 13 and not why.complete and "x[40]" in inputs(why)
