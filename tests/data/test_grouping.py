import pytest

from recurra.data.grouping import group_rows
from recurra.data.reading import read_table
from recurra.data.values import as_numbers
from recurra.errors import DataError

LONG = "unit;t;x;label\nb;10;1,5;\na;1;7;ok\nb;9;2,125;bad\n b ;11;;bad\n"


def test_a_long_table_becomes_sequences_in_order_of_time(save):
    table = group_rows(read_table(save("a.csv", LONG)), "Unit", "T", ["LABEL"])
    assert table.frame.drop("x").rows() == [("b", ["9", "10", "11"], "bad"), ("a", ["1"], "ok")]
    assert as_numbers(table, "x").to_list() == [[2.125, 1.5, None], [7]]
    assert table.take([1]).locate(0) == "unit 'a' (starting at a.csv line 3)"


def test_without_a_group_each_file_is_a_sequence_in_its_own_order(save):
    table = read_table([save("b.csv", "x,label\n2,p\n1,p\n"), save("a.csv", "x,label\n3,q\n")])
    assert group_rows(table, None, None, ["label"]).frame.to_dicts() == [
        {"file": "b.csv", "x": ["2", "1"], "label": "p"},
        {"file": "a.csv", "x": ["3"], "label": "q"},
    ]


@pytest.mark.parametrize(
    "times",
    [
        ["2024.3.9", "2024.3.10"],
        ["2024.9", "2024.10"],
        ["0.25", "0.5"],
        ["9:30", "10:00"],
        ["31/01/2024", "01/02/2024"],
        ["1711377000000000001", "1711377000000000002"],
    ],
)
def test_steps_are_ordered_by_what_their_times_mean(times):
    assert group_rows(read_table({"t": times[::-1]}), None, "t", []).frame["t"].to_list() == [times]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b;9.0;1;bad", r"a\.csv line 6 repeats the time '9\.0' of a\.csv line 4 in unit 'b'"),
        ("a;2;1;bad", r"'label' varies within unit 'a': it is 'ok' at a\.csv line 3 and 'bad' at a\.csv line 6"),
        (";2;1;bad", r"a\.csv line 6 has no value in 'unit' \(--group\)"),
        ("a;;1;ok", r"a\.csv line 6 has no value in 't' \(--time-column\)"),
        ("a;noon;1;ok", r"a\.csv line 6, column 't': 'noon' is not a number"),
    ],
)
def test_faults_are_named(save, line, message):
    with pytest.raises(DataError, match=message):
        group_rows(read_table(save("a.csv", LONG + line)), "unit", "t", ["label"])
