"""The race check against the manual's memory model, as `tests/support/memory_model` writes it out."""

from collections import Counter

import pytest

from tests.support.cuda_tools import assert_assembles
from tests.support.memory_model import data_races, recorded
from tests.support.memory_model.comparison import compare
from tests.support.memory_model.differences import stricter_races, unordered_volatile_pairs
from tests.support.memory_model.mutation import study
from tests.support.memory_model.programs import Program
from tests.support.plain_ptx import launch

pytestmark = pytest.mark.filterwarnings("ignore::ptxlab.KernelWarning")

WRITE, READ = "st.global.u32 [%out], 1;", "ld.global.u32 %r1, [%out];"
FENCE = "fence.acq_rel.gpu;"
SET, GET = "st.relaxed.gpu.global.u32 [%out+4], 1;", "ld.relaxed.gpu.global.u32 %r1, [%out+4];"
RELEASE, ACQUIRE = SET.replace("relaxed", "release"), GET.replace("relaxed", "acquire")
BUMP = "atom.global.add.u32 %r1, [%out+4], 1;"
COPY, COPIED = "cp.async.ca.shared.global [s+8], [%out+8], 4;", "ld.shared.u32 %r1, [s+8];"
COMMIT = "cp.async.commit_group;"
ARRIVE = "mbarrier.arrive.shared.b64 _, [s];"
WAIT = "mbarrier.test_wait.parity.shared.b64 %p2, [s], 0;"


def execution(*turns):
    """Each turn is a thread and what it does. Threads 0 and 1 are of one block, and 64 of the other."""
    lines = ["setp.eq.u32 %p1, %t, 0; @%p1 mbarrier.init.shared.b64 [s], 1; bar.sync 0;"]
    for number, (thread, text) in enumerate(turns):
        lines.append(f"setp.ne.u32 %p1, %g, {thread}; @%p1 bra skip{number}; {text} skip{number}:")
    with recorded() as recorder:
        _, run = launch("\n".join(lines), ".shared .u64 s[2];", grid=2, block=64)
    return recorder.operations, [each for each in run.findings if each.kind == "race"]


def to_block(text):
    return text.replace("gpu", "cta")


# By name: whether the manual calls it a race, and the turns.
LITMUS = {
    "nothing between": (True, (0, WRITE), (1, READ)),
    "two reads": (False, (0, READ), (64, READ)),
    "release and acquire": (False, (0, WRITE + RELEASE), (64, ACQUIRE + READ)),
    "no release": (True, (0, WRITE + SET), (64, ACQUIRE + READ)),
    "no acquire": (True, (0, WRITE + RELEASE), (64, GET + READ)),
    "the acquire comes first": (True, (64, ACQUIRE), (0, WRITE + RELEASE), (64, READ)),
    "written after the release": (True, (0, RELEASE + WRITE), (64, ACQUIRE + READ)),
    "fences": (False, (0, WRITE + FENCE + SET), (64, GET + FENCE + READ)),
    "block fences in a block": (False, (0, WRITE + to_block(FENCE) + SET), (1, GET + to_block(FENCE) + READ)),
    "a block fence between blocks": (True, (0, WRITE + to_block(FENCE) + SET), (64, GET + FENCE + READ)),
    "block atomics between blocks": (True, (0, to_block(SET)), (64, GET)),
    "a strong write after the release": (False, (0, WRITE + RELEASE + SET), (64, ACQUIRE + READ)),
    "another's write after the release": (True, (0, WRITE + RELEASE), (1, SET), (64, ACQUIRE + READ)),
    "another's atomic after the release": (False, (0, WRITE + RELEASE), (1, BUMP), (64, ACQUIRE + READ)),
    "a strong read before the acquire": (False, (0, WRITE + RELEASE), (64, GET), (1, SET), (64, ACQUIRE + READ)),
    "red reads nothing": (True, (0, WRITE + RELEASE), (64, "red.global.add.u32 [%out+4], 1;" + FENCE + READ)),
    "an observed write comes first": (False, (0, BUMP), (64, BUMP + "st.global.u32 [%out+4], 0;")),
    "mixed sizes": (True, (0, "st.relaxed.gpu.global.u64 [%out], 1;"), (64, GET)),
    "a copy not waited for": (True, (0, COPY + COPIED)),
    "a copy waited for": (False, (0, COPY + "cp.async.wait_all;" + COPIED)),
    "the newest group is left out": (True, (0, COPY + COMMIT + "cp.async.wait_group 1;" + COPIED)),
    "an older group is not": (False, (0, COPY + COMMIT + COMMIT + "cp.async.wait_group 1;" + COPIED)),
    "an mbarrier": (False, (0, WRITE + ARRIVE), (1, WAIT + READ)),
    "an mbarrier leaves copies out": (True, (0, COPY + ARRIVE), (1, WAIT + COPIED)),
    "unless told of them": (False, (0, COPY + "cp.async.mbarrier.arrive.shared.b64 [s];" + ARRIVE), (1, WAIT + COPIED)),
    "which tells of nothing else": (
        True,
        (0, WRITE + COPY + "cp.async.mbarrier.arrive.noinc.shared.b64 [s];"),
        (1, WAIT + READ),
    ),
    "the next phase": (
        True,
        (0, ARRIVE + "mbarrier.expect_tx.shared.b64 [s], 4;" + WRITE + ARRIVE),
        (1, WAIT + READ),
    ),
}


@pytest.mark.parametrize("name", LITMUS)
def test_the_oracle_and_the_check_answer_as_the_manual_does(name):
    racy, *turns = LITMUS[name]
    operations, findings = execution(*turns)
    assert (bool(data_races(operations)), bool(findings)) == (racy, racy)


def volatile(text):
    return text.replace(".global", ".volatile.global")


def wide(text):
    return text.replace("u32 %r1", "u64 %rd1").replace("u32", "u64")


FLAG_AT_8 = RELEASE.replace("+4", "+8"), ACQUIRE.replace("+4", "+8")
RESET = "st.global.u32 [%out+4], 0;"
# The last turn is asked about, after the others have raced. By name: whether it races, and the turns.
SEQUELS = {
    "a wider read acquires nothing": (True, (0, WRITE + FLAG_AT_8[0]), (64, wide(FLAG_AT_8[1])), (64, READ)),
    "nor does a narrower one": (True, (0, WRITE + wide(FLAG_AT_8[0])), (64, FLAG_AT_8[1]), (64, READ)),
    "a wider store ends a release sequence": (
        True,
        (0, WRITE + RELEASE.replace("+4", "+12")),
        (1, wide(SET.replace("+4", "+8"))),
        (64, ACQUIRE.replace("+4", "+12")),
        (64, READ),
    ),
    "a volatile read observes": (False, (0, volatile(WRITE)), (1, volatile(READ)), (1, volatile(WRITE[:-2] + "2;"))),
    "only what came before it": (True, (1, volatile(READ)), (0, volatile(WRITE)), (1, volatile(WRITE[:-2] + "2;"))),
    "an atomic passes on its thread's weak write": (False, (0, RESET + BUMP), (64, BUMP), (64, RESET)),
    "and no other thread's": (True, (0, RESET), (1, BUMP), (64, BUMP), (64, RESET)),
}


@pytest.mark.parametrize("name", SEQUELS)
def test_they_answer_as_the_manual_does_after_a_race(name):
    racy, *turns = SEQUELS[name]
    operations, findings = execution(*turns)
    last = operations[-1].line
    by_the_oracle = [*data_races(operations), *unordered_volatile_pairs(operations)]
    assert any(later.line == last for _, later in by_the_oracle) == racy
    assert any(finding.ptx_line == last for finding in findings) == racy


def test_named_difference_fence_sc_order_does_not_count():
    operations, findings = execution((0, WRITE + "fence.sc.gpu;"), (64, "fence.sc.gpu;" + READ))
    assert not data_races(operations)
    assert stricter_races(operations) and findings


def test_named_difference_volatile_data_races():
    operations, findings = execution((0, WRITE.replace("st", "st.volatile")), (1, READ.replace("ld", "ld.volatile")))
    assert not data_races(operations)
    assert unordered_volatile_pairs(operations) and findings


def test_named_difference_a_swap_that_changes_nothing_releases_nothing():
    swap = "again: atom.release.gpu.global.cas.b32 %r1, [%out+4], 9, 1; setp.eq.u32 %p2, %r1, 9; @%p2 bra again;"
    operations, findings = execution((0, WRITE + swap), (64, ACQUIRE + READ))
    assert not data_races(operations)
    for operation in operations:
        operation.futile = operation.kind == "atomic"
    assert stricter_races(operations) and findings


def test_they_agree_on_random_programs():
    counts = sum(map(compare, range(50)), Counter())
    assert min(counts["racy programs"], counts["clean programs"]) > 30
    assert min(counts["racy words"], counts["clean words"]) > 400


def test_random_programs_are_valid_ptx():
    for seed in range(8):
        assert_assembles(Program(seed).text())


@pytest.mark.parametrize(
    "name",
    [
        "examples/spin_lock",
        "course/last_out-answer",
        "course/scan-answer",
        "cooperation/chained_blocks",
        "cooperation/group_of_warps",
        "cub/block_scan",
        "tensor/mma_pipeline",
        "tensor/split_barrier",
    ],
)
def test_racy_mutants_get_a_finding_and_originals_no_error(name):
    counts, faults = study(name, most=4)
    assert not faults
    assert counts["racy: error"] + counts["racy: warning"]
