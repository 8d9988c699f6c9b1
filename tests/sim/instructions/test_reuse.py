"""The simulator spares repeated work, which must never show."""

import numpy as np
import pytest

import ptxlab
from tests.support.plain_ptx import launch

T = np.arange(32)


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("", T + 5),
        ("mov.u32 %r2, 0;", T + 5),
        ("add.u32 %r1, %r1, 1;", T + 6),
        ("ld.global.u32 %r1, [%mine];", T * 0 + 5),
        ("setp.lt.u32 %p1, %t, 4; @%p1 mov.u32 %r1, 100;", np.where(T < 4, 105, T + 5)),
        ("setp.lt.u32 %p1, %t, 4; @%p1 add.u32 %r2, %r2, 5;", T + 5),
        ("setp.lt.u32 %p1, %t, 4; @%p1 bra ON; mov.u32 %r1, 9; add.u32 %r2, %r1, 5; ON:", np.where(T < 4, T + 5, 14)),
        ("setp.lt.u32 %p1, %t, 4; @%p1 bra ON; mov.u32 %r2, 9; add.u32 %r4, %r1, 5; ON:", T + 5),
    ],
)
def test_a_repeated_instruction_sees_what_came_between(between, expected):
    body = f"mov.u32 %r1, %t; add.u32 %r2, %r1, 5; {between} add.u32 %r3, %r1, 5; st.global.u32 [%mine], %r3;"
    assert launch(body)[0].tolist() == expected.tolist()


def test_the_clock_is_read_each_time():
    out, _ = launch("mov.u32 %r1, %clock; mov.u32 %r2, %clock; sub.u32 %r3, %r2, %r1; st.global.u32 [%mine], %r3;")
    assert out.all()


@pytest.mark.parametrize(("offset", "kind"), [(8, "out-of-bounds"), (-4, "out-of-bounds"), (2, "misaligned")])
def test_each_offset_from_one_address_is_checked(offset, kind):
    loads = "".join(f"ld.global.u32 %r1, [%mine+{each}];\n" for each in (0, 4, offset))
    with pytest.raises(ptxlab.LaunchError) as caught:
        launch(loads, out=np.zeros(33, np.uint32))
    assert (caught.value.findings[0].kind, caught.value.findings[0].line) == (kind, 4)
