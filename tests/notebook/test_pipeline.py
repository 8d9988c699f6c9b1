"""The debugger's tab on kernels with clusters, copies and products."""

import itertools
import re

import pytest

from ptxlab.analysis import pipeline
from tests.analysis import test_asynchronous_faults as faults
from tests.support import lessons

MULTICAST = """
def k(y: f32[2], x: f32[4, 8]):
    tile = shared(f32, 4, 8)
    full = shared(u64, 1)
    mbarrier_init(full[0], 1)
    mbarrier_arrive(full[0], expect=128)
    cluster_sync()
    if cluster_rank == 0:
        tma_load(tile, x[0, 0], full[0], multicast=0b11)
    if cluster_rank == 0 or WAITS:
        mbarrier_wait(full[0], 0)
"""


@pytest.fixture
def lesson(open_card):
    def make(number, cell_id, old="", new="", more="", tail=""):
        flags, source = lessons.cell_of(number, cell_id)
        assert old in source
        return open_card(source.replace(old, new) + tail, f"{flags} {more}")

    return make


def go(card, kind="stay", array="", **command):
    reply = card.request("debug", command={"kind": kind, **command}, rows="variables", array=array)
    assert "error" not in reply, reply
    return reply["result"]


def rows(moment):
    return {row["name"]: row for row in moment["pipeline"]["rows"]}


def spans(row, kind):
    return [(mark["from"], mark["to"]) for mark in row["marks"] if mark["kind"] == kind]


def overlap(first, second):
    return any(a < d and c < b for (a, b), (c, d) in itertools.product(first, second))


@pytest.mark.parametrize("schedule", ["", "--schedule 2"])
@pytest.mark.parametrize("spared", [1, 2])
def test_a_copy_overlaps_a_product_in_one_stage_just_when_the_check_finds_a_race(lesson, spared, schedule):
    card = lesson(17, "matmul", "wgmma_wait(1)", f"wgmma_wait({spared})", schedule)
    stages = [row for row in rows(go(card)).values() if row["group"] == "stages"]
    assert [row["name"] for row in stages] == ["a[0], b[0]", "a[1], b[1]", "a[2], b[2]"]
    assert [(len(spans(row, "fill")), len(spans(row, "product"))) for row in stages] == [(4, 2)] * 3
    assert overlap(spans(stages[0], "product"), spans(stages[1], "product"))
    clashes = any(overlap(spans(row, "fill"), spans(row, "product")) for row in stages)
    assert clashes == ("may still be reading" in card.messages()) == (spared == 2)


def test_events_step_both_ways_and_each_row_says_its_state(lesson):
    card = lesson(16, "stream")
    events, seen = go(card)["pipeline"]["events"], []
    for column in range(events):
        moment = go(card, "event", by=1)
        assert moment["pipeline"]["now"] == column
        seen.append((moment["warp"], moment["step"], {name: row["state"] for name, row in rows(moment).items()}))
    for place in seen[-2:-6:-1]:
        moment = go(card, "event", by=-1)
        assert (moment["warp"], moment["step"]) == place[:2]
    assert [state for state, _ in itertools.groupby(states["full[0]"] for _, _, states in seen)][:4] == [
        "not set up",
        "phase 0: 0 of 1 arrived",
        "phase 0: 1 of 1 arrived, 128 bytes to come",
        "phase 1: 0 of 1 arrived",
    ]
    assert {states["warp 1"] for _, _, states in seen} == {"", "waits for `empty[0]`", "waits for `empty[1]`"}
    assert [mark["label"] for mark in rows(moment)["full[0]"]["marks"] if mark["label"]] == ["0", "1", "2", "3"]


def test_each_mark_leads_to_its_own_line_and_warp(lesson):
    card = lesson(17, "blackwell")
    for row in rows(go(card)).values():
        for mark in row["marks"]:
            moment = go(card, "event", column=mark["from"], thread=mark["thread"])
            assert (moment["line"], moment["warp"]) == (mark["line"], mark["thread"] // 32)


def test_a_deadlock_shows_who_waits_and_what_the_mbarrier_lacks(lesson):
    moment = go(lesson(16, "miscount"), "finding", index=0, array="full")
    assert rows(moment)["warp 0"]["state"] == "waits for `full[0]`"
    assert spans(rows(moment)["warp 0"], "wait")[0][1] is None
    assert moment["memoryNotes"] == ["`full[0]` is an mbarrier, phase 0: 1 of 1 arrived, 96 bytes unexpected"]


def test_a_warp_stands_at_a_barrier_until_the_others_come(lesson):
    for bug, state in (("lap & 1", ""), ("0", "is at a barrier")):
        card = lesson(
            16, "stream", "lap & 1)\n            total", f"{bug})\n            total", "--block 96", "\n    sync()"
        )
        moment = go(card, "run", by=1, breakpoints=[])
        first, last = spans(rows(moment)["warp 2"], "barrier")
        assert first[0] == first[1] and (last[1] is None) == bool(state) and rows(moment)["warp 2"]["state"] == state


@pytest.mark.parametrize("waits", [True, False])
def test_each_block_of_a_multicast_ends_its_own_copy(open_card, waits):
    card = open_card(MULTICAST, "--grid 4 --block 1 --cluster 2", {"WAITS": waits})
    ends = [spans(rows(go(card, "select", block=block, warp=0))["tile"], "fill")[0][1] for block in range(4)]
    assert [end is not None for end in ends] == [True, waits] * 2


def test_a_long_launch_is_cut_and_says_so(lesson, monkeypatch):
    monkeypatch.setattr(pipeline, "MOST_EVENTS", 200)
    chart = go(lesson(16, "stream", "s32 = 6", "s32 = 60"), "event", column=120)["pipeline"]
    assert not any(mark["isEndless"] for row in chart["rows"] for mark in row["marks"])
    assert "goes on" in chart["cut"] and chart["first"] < chart["now"] == 120 < chart["stop"] == chart["first"] + 100


def test_a_finding_in_another_blocks_memory_opens_that_memory(lesson):
    card = lesson(15, "swap")
    moment = go(card, "finding", index=0)
    assert (moment["block"], moment["memory"]["name"]) == (0, "part in block 1")
    assert moment["memory"]["page"]["actual"][0][:2] == ["32", "33"]
    command = {"kind": "why", "array": "part in block 1", "index": 3, "atEnd": False}
    why = card.request("debug", command=command, rows="variables", array="")["result"]["why"]
    assert why["summary"].startswith("`part[3]` = 35 was written by thread 3 of block 1")


def test_a_finding_in_a_swizzled_tile_opens_at_the_element_that_it_names(lesson):
    card = lesson(16, "column", "mbarrier_wait(full[0], 0)", "if tid.x != 3: return")
    moment = go(card, "finding", index=0)
    assert "`tile[3, 5]`" in moment["note"] and moment["element"] == 3 * 32 + 5
    assert float(moment["memory"]["page"]["actual"][3][5]) == card.card.report.setup.values["x"][3, 5]


@pytest.mark.parametrize(
    ("fault", "array", "element"),
    [
        ("no proxy fence before wgmma", "a", 0),
        ("tensor memory freed while it is read", "tensor memory", 32 * 512),
        ("a multicast over a tile that the other block still reads", "a in block 1", 0),
    ],
)
def test_a_finding_at_a_whole_tile_opens_at_the_element_that_it_names(open_card, fault, array, element):
    source = faults.HEAD + re.sub("«(.*?)¦.*?»", r"\1", (faults.FAULTS | faults.CLUSTER_FAULTS)[fault][2])
    moment = go(open_card(source, "--block 128 --grid 2" + " --cluster 2" * ("block" in array)), "finding", index=0)
    assert (moment["memory"]["name"], moment["element"]) == (array, element)


def test_the_cluster_is_an_input(lesson):
    card = lesson(15, "ranks")
    card.settings["cluster"].value = "3"
    assert card.cells() == ["30", "31", "32"] * 2
