"""The Layout tab's pictures, against the manual's formulas and against what kernels really get."""

import numpy as np
import pytest

import ptxlab
from tests.support import hopper, kernels, lessons

LDMATRIX = """
def k(y: u32[32, 4], x: u16[32, PITCH]):
    tile = shared(u16, 32, PITCH)
    for j in range(8):
        tile[tid.x, j] = x[tid.x, j]
    sync()
    y[tid.x, 0], y[tid.x, 1], y[tid.x, 2], y[tid.x, 3] = ldmatrix.sync.aligned.m8n8.x4{}.shared.b16(tile[tid.x, 0])
"""


def pictures(card, word):
    entries = card.request("layouts")["result"]
    index = next(at for at, each in enumerate(entries) if word in each["title"])
    parts = enumerate(entries[index]["parts"])
    return {name.split()[0]: card.request("layout", index=index, part=part)["result"] for part, name in parts}


def holders(fragment):
    """By panel, row and column: the lane, the register, and the place in that register."""
    return {
        (number, panel["firstRow"] + cell["row"], cell["column"] + at): (cell["lane"], cell["register"], at)
        for number, panel in enumerate(fragment["panels"])
        for cell in panel["cells"]
        for at in range(cell["width"])
    }


def lesson_card(open_card, number, cell_id):
    flags, source = lessons.cell_of(number, cell_id)
    return open_card(source, flags)


def test_only_a_kernel_with_such_instructions_has_the_tab_or_the_chart(open_card):
    card = open_card(kernels.example_source("saxpy"))
    assert not card.state("code")["hasLayouts"] and "cluster" not in card.settings
    assert card.request("debug", command={"kind": "stay"}, rows="variables", array="")["result"]["pipeline"] is None
    assert lesson_card(open_card, 11, "one-tile").state("code")["hasLayouts"]


def test_the_fragments_of_mma(open_card):
    found = pictures(lesson_card(open_card, 11, "one-tile"), "mma")
    assert holders(found["A"]) == {(0, r, c): (r % 8 * 4 + c // 2, r // 8, c % 2) for r, c in np.ndindex(16, 8)}
    assert holders(found["B"]) == {(0, r, c): (c * 4 + r // 2, 0, 0) for r, c in np.ndindex(8, 8)}
    assert found["C"]["panels"] == found["D"]["panels"] and found["C"]["registers"] != found["D"]["registers"]


def test_the_accumulator_of_wgmma_is_where_the_builder_says(open_card):
    flags, source = lessons.cell_of(17, "product")
    card = open_card(source.replace("= value", "= tid.x"), flags)
    held, signed = holders(pictures(card, "wgmma")["D"]), card.card.report.arrays["C"]
    assert {place[1:]: lane for place, (lane, _, _) in held.items()} == dict(np.ndenumerate(signed))
    assert held[1, 25, 5] == (38, 3, 0)


def test_a_load_from_tensor_memory_gives_each_lane_a_row(open_card):
    held = holders(pictures(lesson_card(open_card, 17, "blackwell"), "tcgen05.ld")["tensor"])
    assert held == {(0, row, column): (row, column, 0) for row, column in np.ndindex(32, 16)}


@pytest.mark.parametrize(("turn", "pitch", "ways"), [("", 8, 1), (".trans", 64, 8), ("", 32, 4), (".trans", 72, 1)])
def test_ldmatrix_gives_lanes_what_is_drawn_with_the_conflicts_that_the_profile_counts(open_card, turn, pitch, ways):
    x = np.arange(32 * pitch, dtype=np.uint16).reshape(32, pitch)
    card = open_card(LDMATRIX.format(turn), '--block 32 --args "x=x"', {"x": x, "PITCH": pitch})
    found, got = pictures(card, "ldmatrix"), card.card.report.arrays["y"].view(np.uint16).reshape(32, 4, 2)
    held = holders(found["matrix"])
    assert len(held) == 256
    for (matrix, row, column), (lane, register, _) in held.items():
        assert x[8 * matrix + row, column] in got[lane, register]
    assert {cell["ways"] for cell in found["rows"]["cells"]} == {ways}
    line = str(card.request("layouts")["result"][0]["ptxLine"])
    assert card.request("profile")["result"]["ptxLines"][int(line)][-1] == 4 * (ways - 1)


@pytest.mark.parametrize(("swizzle", "ways"), [(0, 8), (32, 1), (64, 1), (128, 1)])
def test_a_box_is_drawn_where_its_bytes_lie(open_card, swizzle, ways):
    x = np.arange(16 * 64, dtype=np.int16).reshape(16, 64)
    box = (16, (swizzle or 128) // 2)
    lying = hopper.loaded_box(ptxlab.compile(hopper.show_box(2)), x, box, (0, 0), swizzle=swizzle).ravel()
    arguments = f"out=np.zeros(2048, 'u1'), map=ptxlab.tensor_map(x, {box}, {swizzle}), size={lying.nbytes}, x0=0, x1=0"
    (tile,) = pictures(open_card(hopper.show_box(2), f'--block 1 --args "{arguments}"', {"x": x}), "tensor").values()
    assert len(tile["cells"]) == lying.size // 8
    for cell in tile["cells"]:
        assert lying[cell["byte"] // 2] == x[cell["row"], cell["column"] * tile["perChunk"]]
        assert (cell["byte"], cell["ways"]) == (tile["lines"][cell["line"]] + 16 * cell["slot"], ways)


def test_a_copy_a_product_and_a_declaration_agree_on_a_tile_even_if_the_launch_hangs(open_card):
    flags, source = lessons.cell_of(17, "product")
    card = open_card(source + "\n    mbarrier_wait(full[0], 1)", flags)
    assert "no thread can go on" in card.messages()
    tiles = pictures(card, "tensor")["box"], pictures(card, "wgmma")["A"], pictures(card, "array a")["in"]
    assert tiles[0]["cells"] == tiles[1]["cells"] == tiles[2]["cells"] != []


def test_a_tile_that_is_never_touched_has_no_picture(open_card):
    card = open_card(lessons.cell_of(16, "fetch")[1].replace("tid.x == 0", "tid.x == 99"), "--block 32")
    assert [each["parts"] for each in card.request("layouts")["result"]] == [[]]
