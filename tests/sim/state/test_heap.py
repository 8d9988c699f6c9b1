"""`malloc` and `free`."""

import numpy as np
import pytest

import ptxlab
from ptxlab.sim.state import heap
from tests.support.plain_ptx import launch

DECLARATIONS = ".extern .func (.param .b64 r) malloc(.param .b64 n); .extern .func free(.param .b64 p);"
ROUNDS = """
mov.u32 %r1, 0;
again: call (%rd1), malloc, ({size}); call free, (%rd1);
add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 40; @%p1 bra again;
setp.ne.u64 %p1, %rd1, 0; selp.u32 %r1, 1, 0, %p1; st.global.u32 [%mine], %r1;
"""


def test_threads_get_memory_of_their_own_even_after_others_free_theirs():
    body = """
    call (%rd1), malloc, (1000); st.u32 [%rd1+996], 0; call free, (%rd1);
    call (%rd1), malloc, (1000); st.u32 [%rd1+996], %g; bar.sync 0; ld.u32 %r1, [%rd1+996]; call free, (%rd1);
    st.global.u32 [%mine], %r1;
    """
    out, run = launch(body, DECLARATIONS, grid=3, block=64)
    assert (out == np.arange(192)).all()
    assert not run.findings


def test_a_full_heap_gives_null_and_freeing_makes_room():
    out, _ = launch(ROUNDS.format(size=3 << 20), DECLARATIONS, block=3, check=False)
    assert out.tolist() == [1, 1, 0]


def test_the_total_is_limited(monkeypatch):
    monkeypatch.setattr(heap, "MAX_ALLOCATED", 1 << 20)
    with pytest.raises(ptxlab.BackendError, match="bytes in all"):
        launch(ROUNDS.format(size=1 << 16), DECLARATIONS, block=1)


def test_freeing_twice_stops_the_launch():
    with pytest.raises(ptxlab.LaunchError, match="a second time"):
        launch("call (%rd1), malloc, (4); call free, (%rd1); call free, (%rd1);", DECLARATIONS)
