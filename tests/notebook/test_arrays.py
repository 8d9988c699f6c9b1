import base64
import json
import struct

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as hnp

from ptxlab.notebook.arrays import UNWRITTEN, WRONG, ArrayPages
from ptxlab.trials.report import Output


def shown(after, **masks):
    arrays, before = ArrayPages(), np.zeros_like(after)
    [described] = arrays.describe({"y": Output("y", "t", before, after, np.ones(after.shape, bool), **masks)})
    return arrays, described


def samples(picture, key):
    return np.frombuffer(base64.b64decode(picture[key]), np.uint8)


@pytest.mark.parametrize(
    ("value", "texts"),
    [
        (np.float32(-0.1), ["-0.1", "0x" + struct.pack(">f", -0.1).hex().upper(), "10111101110011001100110011001101"]),
        (np.int8(-2), ["-2", "0xFE", "11111110"]),
        (np.uint64(2**64 - 1), ["18446744073709551615", "0x" + "F" * 16, "1" * 64]),
        (ml_dtypes.bfloat16(1), ["1", "0x3F80", "0011111110000000"]),
    ],
)
def test_radixes(value, texts):
    arrays, _ = shown(np.array([value]))
    assert [arrays.page("y", 0, 0, radix)["actual"][0][0] for radix in ("dec", "hex", "bits")] == texts


def test_an_expected_fraction_is_not_shown_as_the_integer_that_it_would_be_cut_to():
    arrays, _ = shown(np.int32([2]), expected=np.array([2.5]), wrong=np.array([True]))
    assert arrays.page("y", 0, 0, "hex")["expected"] == [["2.5"]]


@pytest.mark.parametrize("shape", [(1 << 21,), (1500, 1501), (3, 700, 701)])
def test_a_large_array_is_sent_small_and_keeps_its_one_wrong_element(shape):
    after = np.zeros(shape, np.float32)
    after.flat[-12345] = 9
    _, described = shown(after, expected=np.zeros(shape), wrong=after != 0)
    assert len(json.dumps(described)) < 60_000
    assert np.count_nonzero(samples(described["picture"], "marks") & WRONG) in (1, 2)
    assert described["firstWrong"] == divmod(after.size - 12345, shape[-1])
    assert any("9.0" in row for row in described["page"]["actual"])


def test_a_plot_keeps_a_spike_and_leaves_out_what_has_no_value():
    after = np.ones(100_000)
    after[[5, 777]] = np.nan, -50
    unwritten = np.arange(after.size) >= 50_000
    after[unwritten] = 1e9
    picture = shown(after, unwritten=unwritten)[1]["picture"]
    assert (picture["low"], picture["high"]) == ("-50", "1")
    assert np.array_equal(samples(picture, "actual") == 255, samples(picture, "marks") == UNWRITTEN)


@pytest.mark.parametrize("ends", [["16777215", "16777220"], ["1", "1.0001"], ["0.333", "2.5e+12"]])
def test_the_ends_of_a_scale_can_be_told_apart(ends):
    picture = shown(np.array(ends, float), unwritten=np.zeros(2, bool))[1]["picture"]
    assert [picture["low"], picture["high"]] == ends


def test_the_page_stays_where_the_reader_left_it_unless_the_array_has_shrunk_past_it():
    arrays, _ = shown(np.arange(100))
    arrays.page("y", 0, 90, "hex")
    small = np.arange(10, dtype=np.uint8)
    [described] = arrays.describe({"y": Output("y", "u8", small, small, small > 99)})
    assert described["page"]["actual"] == [[f"0x{value:02X}" for value in small]]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    hnp.arrays(
        hnp.floating_dtypes(endianness="<") | hnp.integer_dtypes(endianness="<") | hnp.boolean_dtypes(),
        hnp.array_shapes(min_dims=0, max_dims=4, max_side=9),
    )
)
def test_any_array_gives_strict_json_whose_page_reads_back(after):
    _, described = shown(after)
    json.dumps(described, allow_nan=False)
    page = described["page"]
    for label, row in zip(page["rowLabels"], page["actual"], strict=True):
        index = tuple(map(int, label.split(", "))) if label else ()
        assert row == [str(value) for value in np.atleast_1d(after[index])]
