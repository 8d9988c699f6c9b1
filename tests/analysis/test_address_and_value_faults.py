"""Faults that are not races, each with its mended twin."""

import numpy as np
import pytest

import ptxlab
from tests.support.cuda_tools import assert_assembles
from tests.support.twins import blamed_line, findings, twin


def cuda(body):
    return f"__global__ void k(int *y, int *x, unsigned *flag) {{\nint t = threadIdx.x;{body}\n}}"


def ptx(body):
    return (
        ".entry k(.param .u64 y, .param .u64 x, .param .u64 flag) { .reg .pred p; .reg .b32 t, r<5>; .reg .b64 a<4>;\n"
        "mov.u32 t, %tid.x; ld.param.u64 a0, [y]; mad.wide.u32 a0, t, 4, a0;"
        f"{body}\n}}"
    )


ALLOCATED = "\nvolatile int *a = (int *)malloc(32), *b = (int *)malloc(32);\nb[0] = 0;"
SUMMED = "\nfor (int d = 16; d > 0; d /= 2) v += __shfl_xor_sync(~0u, v, d);\ny[t] = v;"
TILE = "\n.shared .align 16 .b32 s[32]; mov.u64 a1, s; mad.wide.u32 a1, t, 4, a1; st.shared.u32 [a1], t; bar.sync 0;"
KEPT = "st.global.u32 [a0], r0;"

# By name: the kind, what the message says, and the kernel. All but `misaligned` are errors.
FAULTS = {
    "use after free": (
        "out-of-bounds",
        "reads byte 4 of the 32 bytes that `malloc` gave on line 3, after `free`: thread 0 freed them on line 6",
        cuda(ALLOCATED + "\na[1] = t;\n«free((void *)a);¦»\ny[t] = a[1]; // here"),
    ),
    "freed by another thread": (
        "out-of-bounds",
        "thread 3 freed them",
        cuda("""
__shared__ int *all;
if (t == 0) all = (int *)malloc(128);
__syncthreads();
if (t == «3¦99») free(all);
__syncthreads();
all[t] = t; // here"""),
    ),
    "double free": (
        "out-of-bounds",
        "a second time: thread 0 freed them on line 5",
        cuda(ALLOCATED + "\nfree((void *)a);\nfree((void *)«a¦b»); // here"),
    ),
    "free of the middle": (
        "out-of-bounds",
        "frees a pointer to byte 4 of the 32 bytes",
        cuda(ALLOCATED + "\nfree((void *)(a «+ 1¦»)); // here"),
    ),
    "into the next allocation": (
        "out-of-bounds",
        "writes byte 32 of the 32 bytes that `malloc` gave on line 3",
        cuda(ALLOCATED + "\na[x[«8¦7»]] = 1; // here"),
    ),
    "into the allocation before": ("out-of-bounds", "byte -4 of", cuda(ALLOCATED + "\nb[«-¦»x[1]] = 1; // here")),
    "into malloc's padding": (
        "out-of-bounds",
        "past the end, from byte 4 of the 6 bytes",
        cuda("\nvolatile int *a = (int *)malloc(«6¦8»);\na[1] = t; // here"),
    ),
    "into the next local array": (
        "out-of-bounds",
        "`a[8]`, but `a` has 8 elements",
        cuda("""
float a[8], b[8];
for (int i = 0; i < 8; i++) a[i] = x[i], b[i] = x[i + 8];
y[t] = b[x[1]];
y[t] += a[x[«8¦7»]]; // here"""),
    ),
    "shuffle in a branch": (
        "warp-mask",
        "the branch on line 4 keeps lane 16 from it",
        cuda("\nint v = x[t];\n«if (t < 16)¦»\nv += __shfl_down_sync(~0u, v, 16); // here\ny[t] = v;"),
    ),
    "shuffle in a branch, before correct ones": (
        "warp-mask",
        "the branch on line 4 keeps lane 16 from it",
        cuda("\nint v = x[t];\nif (t < 16)\nv += __shfl_xor_sync(«~0u¦0xffff», v, 1); // here" + SUMMED),
    ),
    "shuffle in a branch, before a loop of them": (
        "warp-mask",
        "the branch on line 3 keeps lane 8 from it",
        """
    v = x[tid.x]
    if tid.x < «8¦32»:
        v += shfl_xor(v, 1)  # here
    d = x[16]
    while d > 0:
        v += shfl_xor(v, d)
        d >>= 1
    y[tid.x] = v""",
    ),
    "vote in a branch, before a barrier": (
        "warp-mask",
        "the branch on line 4 keeps lane 4 from it",
        cuda("\nint v = 0;\nif (t < 4)\nv = __ballot_sync(«~0u¦15», x[t]); // here\n__syncthreads();\ny[t] = v;"),
    ),
    "guarded shuffle": (
        "warp-mask",
        "the guard on line 4 keeps lane 31 from it",
        ptx(f"\nmov.u32 r0, 0; setp.lt.u32 p, t, «31¦32»;\n@p shfl.sync.idx.b32 r0, t, 31, 31, -1; // here\n{KEPT}"),
    ),
    "float4 in an array of floats": (
        "misaligned",
        "`s` is only sure to start at a multiple of 4; declare it with `__align__(16)`",
        cuda("""
__shared__ «¦__align__(16)» int s[128];
unsigned at = __cvta_generic_to_shared(s + 4 * t);
asm volatile("st.shared.v4.b32 [%0], {1, 2, 3, 4};" :: "r"(at) : "memory"); // here
y[t] = s[4 * t + x[1]];"""),
    ),
    "a word in an array of bytes": (
        "misaligned",
        "declare it with `.align 4`",
        ptx("\n.local «¦.align 4» .b8 own[8];\nst.local.u32 [own+4], t; // here"),
    ),
    "unless the address is rounded": (
        "misaligned",
        "multiple of 8",
        ptx("\n.local .b32 own[8]; mov.u64 a1, own+8; «¦and.b64 a1, a1, -8;»\nst.local.u64 [a1], a0; // here"),
    ),
    "rows of ldmatrix": (
        "misaligned",
        "declare it with `.align 16`",
        ptx(
            TILE.replace("16", "«4¦16»")
            + "\nmov.u64 a1, s;\nldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [a1]; // here"
        ),
    ),
    "carry never set": (
        "uninitialized",
        "reads the carry flag, which no `.cc` instruction of this function has set",
        ptx(f"\nadd«¦.cc».u32 r1, t, t;\naddc.u32 r0, t, t; // here\n{KEPT}"),
    ),
    "carry set on one path": (
        "uninitialized",
        "thread 5 reads the carry flag",
        ptx(f"\nsetp.ne.u32 p, t, «5¦99»; @p sub.cc.u32 r1, t, 9;\nsubc.u32 r0, t, t; // here\n{KEPT}"),
    ),
    "generic as shared": (
        "out-of-bounds",
        "the generic address of `s[0]`; convert it with `cvta.to.shared`",
        ptx(TILE + "\ncvta.shared.u64 a1, a1; «¦cvta.to.shared.u64 a1, a1;»\nld.shared.u32 r0, [a1]; // here"),
    ),
    "generic cut to 32 bits": (
        "out-of-bounds",
        "the generic address of `s[0]`; convert it with `cvta.to.shared`",
        cuda("""
__shared__ int s[32];
unsigned at = «(size_t)¦__cvta_generic_to_shared»(s + t);
asm volatile("st.shared.u32 [%0], 1;" :: "r"(at) : "memory"); // here
y[t] = s[t];"""),
    ),
    "shared as generic": (
        "out-of-bounds",
        "the shared address of `s[0]`; the instruction needs `.shared`, or `cvta.shared`",
        ptx(TILE + "\n«¦cvta.shared.u64 a1, a1;»\nld.u32 r0, [a1]; // here"),
    ),
    "converted twice": (
        "out-of-bounds",
        "what `cvta.shared` makes of an address of `s[0]` that was generic already",
        ptx(TILE + "\ncvta.shared.u64 a1, a1; «cvta.shared.u64 a1, a1;¦»\nld.u32 r0, [a1]; // here"),
    ),
    "shared as global": (
        "out-of-bounds",
        "in shared memory, and no `cvta` makes it a global one",
        ptx(TILE + "\ncvta.shared.u64 a1, a1;\nld«.global¦».u32 r0, [a1]; // here"),
    ),
    "global as shared": (
        "out-of-bounds",
        "`y[0]` in global memory, and no `cvta` makes it a shared one",
        ptx("\nld.«shared¦global».u32 r0, [a0]; // here"),
    ),
    "unused lanes of ldmatrix": (
        "out-of-bounds",
        "on sm_75 even the lanes whose rows `ldmatrix` does not use must give a valid address",
        ptx(
            TILE + "\nand.b32 r1, t, «31¦7»; mov.u64 a1, s; mad.wide.u32 a1, r1, 16, a1;"
            "\nldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [a1]; // here"
        ),
    ),
}


def found(source):
    return findings(source, grid=1, block=32)


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_named_at_its_line(name):
    kind, words, text = FAULTS[name]
    source, severity = twin(text, mended=False), "warning" if kind == "misaligned" else "error"
    (finding,) = found(source)
    assert (finding.kind, finding.severity, finding.line) == (kind, severity, blamed_line(source)), finding
    assert words in finding.message


@pytest.mark.parametrize("name", FAULTS)
def test_the_mended_twin_is_clean(name):
    source = twin(FAULTS[name][2], mended=True)
    assert found(source) == []
    if source.startswith(".entry"):
        assert_assembles(ptxlab.compile(source).ptx)


def test_a_shuffle_in_a_branch_is_traced_through_the_calls_of_a_debug_build():
    source = twin(FAULTS["shuffle in a branch, before correct ones"][2], mended=False)
    kernel = ptxlab.compile(source, cuda=True, options=["-G"])
    with pytest.warns(ptxlab.KernelWarning, match="the branch on line 4"):
        run = kernel.launch(*np.zeros((3, 32), np.int32), grid=1, block=32, backend="sim")
    assert [finding.line for finding in run.findings] == [blamed_line(source)]


def test_lanes_may_meet_from_the_two_arms_of_a_branch():
    arms = "\nif (t < 16) y[t] = __shfl_xor_sync(~0u, t, 16);\nelse x[t] = __shfl_xor_sync(~0u, 2 * t, 16);"
    assert found(cuda(arms)) == []
    (finding,) = found(cuda(arms + "\nif (t == 9) return;\ny[t] = __shfl_xor_sync(~0u, t, 1);"))
    assert finding.line == 6 and "the branch on line 5 keeps lane 9" in finding.message


@pytest.mark.parametrize(
    "address", ["mov.u64 a2, s; mad.wide.u32 a2, t, 16, a2;", "setp.lt.u32 p, t, 8; @p mov.u64 a2, s;"]
)
def test_from_sm_80_the_unused_lanes_of_ldmatrix_may_hold_anything(address):
    source = ptx(f"{TILE}\n{address} ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{r0}}, [a2]; {KEPT}")
    assert found(source)
    assert found(f".version 7.0 .target sm_80 .address_size 64 {source}") == []


BYTES = """def k(y: u8[3], i: s32):
    s = shared(u8, 3)
    if tid.x == 0:
        y[0] = 9
        s[2] = 0
    if tid.x == 1:
        s[0] = 1
        y[1] = atomic_add(s[0], 1)
    atomic_add(y[i], 1)"""


@pytest.mark.parametrize("pasted", [False, True])
def test_a_byte_atomic_is_judged_by_its_byte_however_the_ptx_came(pasted):
    kernel = ptxlab.compile(ptxlab.compile(BYTES).ptx if pasted else BYTES)
    y = np.zeros(3, np.uint8)
    assert kernel.launch(y, 2, grid=1, block=32, backend="sim").findings == []
    assert y.tolist() == [9, 1, 32]
    with pytest.raises(ptxlab.LaunchError, match=r"`y\[3\]`, but `y` has 3 elements"):
        kernel.launch(y, 3, grid=1, block=32, backend="sim")
    with pytest.warns(ptxlab.KernelWarning, match=r"`y\[0\]`"):
        kernel.launch(y, 0, grid=1, block=32, backend="sim")


@pytest.mark.parametrize(("old", "new"), [(", 8;", ", 16;"), ("bfi.b32", "lop3.b32")])
def test_a_swap_that_may_change_more_than_the_byte_is_judged_by_its_word(old, new):
    text = ptxlab.compile("def k(y: u8[3]):\n    atomic_add(y[2], 1)").ptx.replace(old, new)
    with pytest.raises(ptxlab.LaunchError, match="past the end of `y`"):
        ptxlab.compile(text).launch(np.zeros(3, np.uint8), grid=1, block=1, backend="sim")
