import contextlib
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ptxlab import ArgumentError
from ptxlab.launch.reading import MAX_TEXT_BYTES, read_values

ROW, TABLE = [1, 2.5, -3], [[1, 2.5], [-3, 4]]


def as_file(text):
    return text.encode() if isinstance(text, str) else text


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,2.5,-3", ROW),
        ("1, 2.5, -3,", ROW),
        (" 1  2.5 \u22123 ", ROW),
        ("1;2.5;-3", ROW),
        ("1; 2,5; -3", ROW),
        ("1\t2.5\t-3", ROW),
        ("1\r\n2.5\r\n\r\n-3\r\n", ROW),
        ("value\n1\n2.5\n-3", ROW),
        ("[1, 2.5,\n -3]", ROW),
        ("(1,2.5,-3)", ROW),
        ("{1.0f, 2.5f, -3.f};", ROW),
        ("x = np.array([1, 2.5, -3])", ROW),
        ("array([ 1. ,  2.5, -3. ], dtype=float32)", ROW),
        ("1, 2.5, -3  # three values", ROW),
        ("1,2.5,-3".encode("utf-16"), ROW),
        ("\ufeff1,\u00a02.5,-3".encode(), ROW),
        ("0x10 0b11 1e2 007 true -inf", [16, 3, 100, 7, 1, -np.inf]),
        ("1,2", [1, 2]),
        ("100,200,300", [100, 200, 300]),
        ("[[1, 2.5], [-3, 4]]", TABLE),
        ("[[ 1.   2.5]\n [-3.   4. ]]", TABLE),
        ("[1 2.5; -3 4]", TABLE),
        ('Results 2025\n\n"a","b"\n"1","2.5"\n-3,4\n,\n', TABLE),
        ("sep=;\na;b\n1;2,5\n-3;4", TABLE),
        (",a,b\n0,1,2.5\n1,-3,4", TABLE),
        (",0,1\n0,1,2.5\n1,-3,4", TABLE),
        (npy(np.asfortranarray(TABLE).astype(">f8")), TABLE),
    ],
)
def test_forms(text, values):
    result = read_values(as_file(text), np.float32)
    assert result.dtype == np.float32 and result.tolist() == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,000", "`1,000` is ambiguous"),
        ("1,5 2,5", "`1,5` is ambiguous"),
        ("1;6.000", "`6.000` is ambiguous"),
        ('"1,234",5', "`1,234` is ambiguous"),
        ("value\n1,5\n2,5", "line 2: .*ambiguous"),
        ("1,2\n3", "line 2 has 1 values"),
        ("1,,3", "empty value"),
        ("1\n2\nthree", "line 3: `three` is not a number"),
        ("value\nn/a\n2", "line 2: `n/a`"),
        ("#DIV/0!,2\n3,4", "line 1: `#DIV/0!`"),
        ("[1, 2, ..., 9]", "left values out"),
        ("[[1, 2], 3]", "outside the rows"),
        ("[[1, 2], [3, 4]", "brackets do not match"),
        ("", "no numbers"),
        ("a,b", "no numbers"),
        ("1 256", r"`values\[1\]` = 256 is out of range for u8"),
        ("1.5", "not a whole number"),
        ("1e999", "too large"),
        (b"PK\x03\x04\0", "save a spreadsheet as CSV"),
        (npy(np.array([{}], object)), "pickled"),
        (npy(np.array(["a"])), "real numbers"),
        (npy(np.zeros(9))[:-1], "damaged"),
        (npy(np.zeros(9))[:20], "damaged"),
        (b"0" * (MAX_TEXT_BYTES + 1), "8 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(text, message):
    with pytest.raises(ArgumentError, match=message):
        read_values(as_file(text), np.uint8)


def test_only_a_file_has_a_header_and_what_is_skipped_is_told():
    with pytest.raises(ArgumentError, match="line 1: `l` is not a number"):
        read_values("l\n2\n3", np.int32)
    for data, values, told in [
        (b"1\n2", [1, 2], []),
        (b"l\n2\n3", [2, 3], ["line 1 (`l`) as a header"]),
        (b"Title\n\n,a\n0,5\n1,6", [5, 6], ["lines 1 to 3 (`, a`) as a header", "the first column as an index"]),
    ]:
        skipped = []
        assert read_values(data, np.int32, skipped).tolist() == values and skipped == told


def test_64_bit_integers_are_exact():
    assert read_values(f"1, {2**64 - 1}", np.uint64).tolist() == [1, 2**64 - 1]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(arrays(np.float64, st.tuples(st.integers(2, 4), st.integers(2, 4))), st.sampled_from(",; \t"))
def test_what_numpy_saves_is_read_back(table, separator):
    file = io.StringIO()
    np.savetxt(file, table, delimiter=separator, header="made by a test")
    assert np.array_equal(read_values(file.getvalue(), np.float64), table, equal_nan=True)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text('019.,;-e[]() \t\n"#xa', max_size=14))
def test_any_text_gives_values_or_an_argument_error(text):
    with contextlib.suppress(ArgumentError):
        assert read_values(text, np.float32).size


def test_matlabs_rows_without_spaces_and_thousands_with_them():
    assert read_values("[1,2,3;4,5,6]", np.int32).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert read_values("[1.5,2;3,4]", np.float32).tolist() == [[1.5, 2], [3, 4]]
    assert read_values("1 100 200", np.int32).tolist() == [1, 100, 200]
    for text in ("[1,2;3,4]", "1 000\n2 000", "5;1\u202f250\u202f000"):
        with pytest.raises(ArgumentError, match="ambiguous"):
            read_values(text, np.float32)
