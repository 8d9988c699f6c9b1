"""Setting apart the objects of a depot."""

from ptxlab.ptx.depot import split_depot
from ptxlab.ptx.flow import flatten
from ptxlab.ptx.parser import parse
from ptxlab.ptx.tree import Address, Name

# As in a debug build: bytes at 5 have their address taken, and the temporaries after them do not.
FUNCTION = """.version 7.0 .target sm_80 .address_size 64 .entry k() {
    .local .align 16 .b8 __local_depot0[32]; .reg .b64 %SP, %SPL, %rd1;
    mov.u64 %SPL, __local_depot0; cvta.local.u64 %SP, %SPL;
    add.u64 %rd1, %SP, 5;
    st.u8 [%SP+6], 1; st.u64 [%SP+8], %rd1; st.v2.u64 [%SP+16], {%rd1, %rd1}; st.u64 [%SP+24], %rd1;
}"""


def test_every_access_stays_aligned_within_its_object():
    body = flatten(parse(FUNCTION).functions["k"])
    assert [each.shape for each in split_depot(body)] == [(5,), (3,), (8,), (16,)]
    assert [each.operands[0] for each in body.instructions[-4:]] == [
        Address(Name(f"__local_depot0+{start}"), offset) for start, offset in ((5, 1), (8, 0), (16, 0), (16, 8))
    ]
