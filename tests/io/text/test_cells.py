from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from fastsgd.core.errors import DataError


@pytest.fixture
def column(read):
    """The type and the values of a column x of these cells."""

    def column(cells, use="any", separator="\t", **options):
        content = "".join(f"{n}{separator}{cell}\n" for n, cell in [("n", "x"), *enumerate(cells)])
        result = read(content, columns={"x": use}, **options)
        return result.types[1], result.table["x"]

    return column


@pytest.mark.parametrize(
    ("cells", "type", "values"),
    [
        (["1", "+2", "-3", "None"], "int64", [1, 2, -3, None]),
        (["1234567890123456789", "+1"], "int64", [1234567890123456789, 1]),
        (["1", "2.5", "1e3", "inf"], "double", [1, 2.5, 1000, np.inf]),
        (["1,234.5", "12,000", "0.5"], "double", [1234.5, 12000, 0.5]),
        (["1.234,5", "12.000", "0,5"], "double", [1234.5, 12000, 0.5]),
        (["1\u00a0234,5", "1'000"], "double", [1234.5, 1000]),
        (["\u22121.5", "(2.5)", "3.5-"], "double", [-1.5, -2.5, -3.5]),
        (["$1,200.50", "-$3", "4"], "double", [1200.5, -3, 4]),
        (["TRUE", "false", ""], "bool", [True, False, None]),
        (["", "NA"], "null", [None, None]),
    ],
)
def test_values_are_typed(column, cells, type, values):
    assert column(cells) == (type, values)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12", "100"],
        ["12345678", "1234e567", "87654321"],
        ["12345678"] * 30 + ["a73ee510"],
        ["1" * 25, "2" * 25],
        ["12:30", "13:45"],
        ["1.2.10", "1.3.11"],
        ["192.168.1.1", "10.0.0.1"],
        ["2", "3", "4", "5more"] * 10,
        ["36 months", "60 months"] * 10,
        ["yes", "no", "None"],
        ["0x10", "0x11"],
    ],
)
def test_codes_and_categories_stay_as_written(column, cells):
    assert column(cells) == ("string", cells)


@pytest.mark.parametrize(
    ("cells", "line"),
    [
        (["1", "2", "oops", "4"], 4),
        (["1.5", "#DIV/0!", "2"], 3),
        ([*map(str, range(30)), *["unknown"] * 25], 32),
        (["1.5 kg", "2 kg", "3 kg"], 2),
        (["1.5", "2.5", "0,5"], 4),
        (["2024-01-02", "2024-02-30", "2024-03-01"], 3),
    ],
)
def test_a_stray_value_is_an_error_and_not_a_change_of_type(column, cells, line):
    with pytest.raises(DataError, match=f'line {line}, column "x": .*categorical'):
        column(cells)
    assert column(cells, "string")[1] == cells


def test_given_missing_values_replace_the_usual_ones_in_text(column):
    assert column(["NA", "EU", "-"], na_values=["-"])[1] == ["NA", "EU", None]
    assert column(["1", "gone", "NA"], na_values="gone")[1] == [1, None, None]


@pytest.mark.parametrize("skip_bad", [False, True])
def test_a_number_with_two_readings_needs_the_decimal_mark(column, skip_bad):
    for cells, separator in ((["1,234", "5"], "\t"), (["1.234", "5"], ";")):
        with pytest.raises(DataError, match=r'line 2, column "x": "1.234" may have.*decimal=","'):
            column(cells, separator=separator, skip_bad=skip_bad)
    assert column(["1,234"], decimal=",")[1] == column(["1.234"])[1] == [1.234]
    assert column(["1,234"], decimal=".")[1] == column(["1.234"], decimal=",")[1] == [1234]


def test_a_decimal_comma_may_show_only_far_into_the_file(column):
    assert column(["1"] * 60_000 + ["2,5"], "number", ";")[1][-2:] == [1, 2.5]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d-%m-%Y",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d %b %Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%Y-%m-%dT%H:%M:%S.%f",
        "%Y-%m-%dT%H:%M:%S%z",
        "%Y-%m-%d %H:%M:%S.%f UTC",
        "%a, %d %b %Y %H:%M:%S %z",
        "%d/%b/%Y:%H:%M:%S %z",
    ],
)
def test_dates_equal_pythons(column, form):
    start = datetime(1970, 1, 1, tzinfo=timezone(timedelta(hours=-3.5)))
    seconds = np.random.default_rng(0).uniform(0, 2e9, 300)
    cells = [(start + timedelta(seconds=value)).strftime(form) for value in seconds]
    parsed = [datetime.strptime(cell, form) for cell in cells]
    expected = [time if time.tzinfo else time.replace(tzinfo=UTC) for time in parsed]
    written = expected if "%z" in form or "UTC" in form else parsed
    kind = "timestamp[us, tz=UTC]" if written is expected else "timestamp[us]"
    assert column([*cells, ""]) == (kind, [*written, None])
    assert column(cells, "number")[1] == [time.timestamp() for time in expected]


def test_the_order_of_day_and_month_is_found_or_asked_for(column):
    february, january = datetime(2024, 2, 1), datetime(2024, 1, 2)
    with pytest.raises(DataError, match=r'line 3, column "x": "01/02/2024" may have.*day_first=True'):
        column(["01/01/2024", "01/02/2024"], skip_bad=True)
    assert column(["01/02/2024"], day_first=True)[1] == [february]
    assert column(["01/02/2024"], day_first=False)[1] == [january]
    assert column(["01/02/2024"] * 30_000 + ["13/02/2024"])[1][0] == february
    with pytest.raises(DataError, match=r"line 4.*not a date with the day first"):
        column(["13/01/2024", "14/01/2024", "01/15/2024"])


def test_one_column_with_commas_does_not_settle_what_points_mean_in_another(read):
    rows = 'kg,tags\n6.096,"3,7"\n3.158,12\n'
    with pytest.raises(DataError, match=r'"6.096" may have a decimal mark or a thousands separator'):
        read(rows, columns={"kg": "number"})
    assert read(rows.replace("3.158", "3.1").replace("6.096", "6.5"), columns={"kg": "number"}).table[
        "kg"
    ] == [6.5, 3.1]
    assert read('n,a,b\n6.096,"3,7","0,5"\n3.158,12,1\n').table["n"] == [6096, 3158]


def test_truth_values_are_zero_and_one_as_numbers(column):
    assert column(["true", "False", "NA"], "number")[1] == [1, 0, None]
